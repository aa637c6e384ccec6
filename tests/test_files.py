"""`save`, `load` and `export_c`."""

import ctypes
import functools
import json
import pickle
import subprocess

import numpy as np
import pytest

import symsoc
from benchmarks import cases
from tests.fixtures.make import STATES, TIMES, solutions
from tests.support import ROOT, a, problem, run_python, u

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
