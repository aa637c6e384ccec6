"""`save`, `load` and `export_c`."""

import ctypes
import dataclasses
import functools
import json
import pickle
import re
import subprocess

import numpy as np
import pytest
import sympy as sp
import sympy.stats
from sympy.codegen.cfunctions import log1p

import symsoc
from benchmarks import cases
from symsoc.codegen import c_export
from symsoc.results import storage
from tests.fixtures.make import STATES, TIMES, solutions
from tests.support import ROOT, a, problem, run_python, t, u, v, y

FIXTURES = sorted((ROOT / "tests" / "fixtures").glob("*.npz"))


@functools.cache
def solved(name):
    return solutions()[name]()


@pytest.mark.parametrize("name", solutions())
def test_a_saved_solution_is_whole_in_a_process_with_no_compiler(name, tmp_path, monkeypatch):
    solution = solved(name)
    path = solution.save(tmp_path / "new folder" / "a.npz")
    monkeypatch.setenv("CC", "no-such-compiler")
    code = "import sys, symsoc; from tests.fixtures.make import *"
    code += "; print(symsoc.load(sys.argv[1]).control(TIMES, STATES).tolist())"
    assert json.loads(run_python(code, path)) == solution.control(TIMES, STATES).tolist()
    loaded = symsoc.load(path)
    assert str(loaded) == str(solution)
    assert np.array_equal(loaded.history.cost, solution.history.cost) and np.array_equal(loaded.times, solution.times)
    assert all(loaded.multipliers[relation] == value for relation, value in solution.multipliers.items())
    assert all(loaded.coefficients[symbol] == value for symbol, value in solution.coefficients.items())
    if name == "surface":
        assert np.array_equal(loaded.adjoint(TIMES, STATES)[1], solution.adjoint(TIMES, STATES)[1])


def exported(solution, folder, times, states):
    source, library = solution.export_c(folder / "a.c", name="steer"), folder / "a.so"
    subprocess.run(
        [
            "cc",
            "-std=c99",
            "-Wall",
            "-Wextra",
            "-pedantic",
            "-Werror",
            "-O1",
            "-shared",
            "-fPIC",
            source,
            "-o",
            library,
            "-lm",
        ],
        check=True,
    )
    controls = np.empty_like(solution.control(times, states))
    for time, state, control in zip(times, np.array(states, float), controls, strict=True):
        ctypes.CDLL(str(library)).steer(ctypes.c_double(time), state.ctypes, control.ctypes)
    return controls


@pytest.mark.parametrize("name", solutions())
def test_the_exported_c_matches(name, tmp_path):
    rng, tolerance = np.random.default_rng(0), 1e-5 if name == "neural" else 1e-12
    times, states = (
        np.append(TIMES, [0.4, 0.25, -1, 2, *rng.random(96)]),
        np.vstack([STATES, rng.normal(size=(100, 2))]),
    )
    np.testing.assert_allclose(
        exported(solved(name), tmp_path, times, states),
        solved(name).control(times, states),
        rtol=tolerance,
        atol=tolerance,
    )


def test_exporting_a_large_gain_matrix(tmp_path):
    solution = symsoc.solve(symsoc.Problem(**cases.dense_linear(20)), symsoc.Riccati())
    states = np.random.default_rng(0).normal(size=(5, 20))
    np.testing.assert_allclose(exported(solution, tmp_path, TIMES, states), solution.control(TIMES, states), atol=1e-12)
    with pytest.raises(symsoc.ProblemError, match="C identifier"):
        solution.export_c(tmp_path / "b.c", name="f(); system")


@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: path.stem)
def test_files_of_every_release_still_open(path, no_compiler):
    loaded, expected = symsoc.load(path), json.loads(path.with_suffix(".json").read_text())
    np.testing.assert_allclose(
        loaded.control(TIMES, STATES), expected["control"], atol=1e-5 if "neural" in path.stem else 1e-12
    )
    assert loaded.cost == expected["cost"]
    assert loaded.plot().axes


def test_there_is_a_fixture_of_every_kind():
    assert {path.stem.rpartition("_")[0] for path in FIXTURES} == set(solutions())


def test_a_loaded_solution_serves_as_a_guess_and_in_evaluate(tmp_path):
    stated = problem(drift=[a * u], parameters={a: 1})
    solution = symsoc.solve(stated, policy=symsoc.Surface())
    loaded = symsoc.load(solution.save(tmp_path / "a.npz"))
    assert symsoc.evaluate(stated, loaded).cost == solution.cost
    assert symsoc.solve(stated, policy=symsoc.Affine(), guess=loaded).error(solution) < 0.02
    assert np.array_equal(loaded.attach(stated).simulate(5).states, solution.simulate(5).states)
    with pytest.raises(symsoc.ProblemError, match="attach"):
        loaded.simulate(5)


class Trap:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_damaged_and_foreign_files(tmp_path):
    whole, path = FIXTURES[0].read_bytes(), tmp_path / "a.npz"
    np.savez(tmp_path / "foreign.npz", x=[1])
    np.savez(tmp_path / "pickled.npz", header=np.array([Trap(tmp_path / "sprung")], object))
    flipped = whole[:2000] + bytes([whole[2000] ^ 1]) + whole[2001:]
    for content in (
        b"",
        b"text",
        whole[: len(whole) // 2],
        flipped,
        pickle.dumps(Trap(tmp_path / "sprung")),
        *((tmp_path / name).read_bytes() for name in ("foreign.npz", "pickled.npz")),
    ):
        path.write_bytes(content)
        with pytest.raises(symsoc.ProblemError, match="damaged, or is not"):
            symsoc.load(path)
    assert not (tmp_path / "sprung").exists()


def test_a_file_from_a_later_release(tmp_path):
    np.savez(tmp_path / "a.npz", header=np.frombuffer(b'{"format": "symsoc solution", "version": 99}', np.uint8))
    with pytest.raises(symsoc.ProblemError, match="Upgrade symsoc"):
        symsoc.load(tmp_path / "a.npz")


def test_a_crash_during_save_leaves_the_older_file(tmp_path, monkeypatch):
    solution, path = symsoc.load(FIXTURES[0]), tmp_path / "a.npz"
    older = solution.save(path).read_bytes()

    def crash(file, **arrays):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(np, "savez", crash)
    with pytest.raises(OSError, match="disk full"):
        solution.save(path)
    assert path.read_bytes() == older and list(tmp_path.iterdir()) == [path]


@pytest.mark.parametrize(
    "value",
    [
        3,
        symsoc.Series([0, 0.3, 1], [1, 4], "step"),
        symsoc.Series(np.float32([0, 1 - 1e-7]), [1, 4], "linear"),
        v * sp.Piecewise((sp.pi, (t > 0.3) & (t < sp.Rational(2, 3))), (sp.Max(log1p(t), 0.1 + 0.2), True)),
        sp.Integral(sp.exp(sp.sin(y)), (y, 0, 2)) + sp.Mod(t, 0.5) + sp.Heaviside(t - 0.2),
    ],
    ids=["number", "steps", "float32", "formula", "integral"],
)
def test_attach_uses_the_values_that_were_solved_for(value, tmp_path):
    def stated():
        return problem(drift=[a * u], parameters={a: 1, v: 2})

    solution = symsoc.solve(stated(), symsoc.SGD(200, 0.1), steps=10, parameters={"a": value})
    twice_saved = symsoc.load(symsoc.load(solution.save(tmp_path / "a.npz")).save(tmp_path / "b.npz"))
    for source in (solution, twice_saved):
        assert np.array_equal(source.attach(stated()).simulate(5).states, solution.simulate(5).states)
    assert twice_saved.attach(stated(), {a: 0.5}).cost == symsoc.evaluate(stated(), solution, parameters={a: 0.5}).cost


def test_attach_refuses_a_value_that_a_file_cannot_hold(tmp_path):
    stated, values = problem(drift=[a * u], parameters={a: 1}), {a: sympy.stats.Uniform("z", 2, 3)}
    solution = symsoc.solve(stated, symsoc.SGD(200, 0.1), parameters=values)
    loaded = symsoc.load(solution.save(tmp_path / "a.npz"))
    with pytest.raises(symsoc.ProblemError, match=r"value of a that cannot be restored.*parameters=\{a: "):
        loaded.attach(stated)
    assert loaded.attach(stated, values).cost == solution.attach(stated).cost == solution.cost


def rewritten(source, path, change):
    arrays = dict(np.load(source))
    header = json.loads(arrays.pop("header").tobytes())
    change(header, arrays)
    np.savez(path, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)
    return path


@pytest.mark.parametrize("tree", [["sympify", "1"], ["sin", "1 + 1"], ["float", "1"], ["parameter", "gone"]], ids=str)
def test_no_text_in_a_saved_value_reaches_sympy(tree, tmp_path):
    path = rewritten(FIXTURES[0], tmp_path / "a.npz", lambda header, _: header.update(parameters={"a": tree}))
    with pytest.raises(symsoc.ProblemError, match="cannot be restored"):
        symsoc.load(path).attach(problem(parameters={a: 1}))


MISFITS = {
    "narrow rows": lambda _, arrays: arrays.update({"control.rows": arrays["control.rows"][:, :-1]}),
    "reversed knots": lambda _, arrays: arrays.update({"control.knots": arrays["control.knots"][::-1]}),
    "other horizon": lambda _, arrays: arrays.update({"control.knots": arrays["control.knots"] * 2}),
    "fewer states": lambda header, _: header["control"].update(states=1),
    "more controls": lambda header, _: header["labels"]["controls"].append(["w", "w"]),
}


@pytest.mark.parametrize("misfit", MISFITS)
@pytest.mark.parametrize("source", FIXTURES, ids=lambda path: path.stem)
def test_arrays_that_do_not_fit_the_header(source, misfit, tmp_path):
    with pytest.raises(symsoc.ProblemError, match="damaged"):
        symsoc.load(rewritten(source, tmp_path / "a.npz", MISFITS[misfit]))


def test_a_lost_row_does_not_pass_for_a_stepwise_control(tmp_path):
    def drop_a_row(_, arrays):
        arrays["control.rows"] = arrays["control.rows"][1:]

    source = symsoc.solve(problem(), symsoc.Riccati()).save(tmp_path / "a.npz")
    with pytest.raises(symsoc.ProblemError, match="shape of control rows"):
        symsoc.load(rewritten(source, tmp_path / "b.npz", drop_a_row))


def test_violations_are_an_optional_entry(tmp_path):
    contents = storage.read(FIXTURES[0])
    assert contents.violations is None
    path = storage.write(tmp_path / "a.npz", dataclasses.replace(contents, violations={u <= 1: np.float32(0.5)}))
    assert storage.read(path).violations == {"u <= 1": 0.5}


@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_saving_over_a_file_keeps_its_mode(mode, tmp_path):
    solution, path = symsoc.load(FIXTURES[0]), tmp_path / "a.npz"
    solution.save(path).chmod(mode)
    assert solution.save(path).stat().st_mode & 0o777 == mode


def test_every_name_that_is_accepted_compiles(tmp_path):
    """The candidates are all the words in math.h and in an exported file. Each is declared as the export would."""
    solution = symsoc.load(FIXTURES[0])
    command = ["cc", "-D_GNU_SOURCE", solution.export_c(tmp_path / "a.c")]
    text = subprocess.run([*command, "-E", "-P", "-dD"], capture_output=True, text=True, check=True).stdout
    names = sorted(set(re.findall(r"\b[A-Za-z]\w*", text)))
    names = [name for name in names if not name.startswith("control_")]  # these change with the name
    accepted = [name for name in names if not re.fullmatch(c_export.RESERVED, name)]
    assert {"fmax", "log2", "M_PI"} <= set(names) - set(accepted) and "control" in accepted
    with command[-1].open("a") as file:
        file.writelines(f"void {name}(double t, const double *x, double *u);\n" for name in accepted)
    subprocess.run([*command, "-fsyntax-only"], check=True)
    with pytest.raises(symsoc.ProblemError, match=r"C identifier.*'fmax'"):
        solution.export_c(tmp_path / "a.c", name="fmax")
