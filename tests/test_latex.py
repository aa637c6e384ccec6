import shutil
import subprocess

import pytest
import sympy as sp
import sympy.stats

import symsoc
from benchmarks import cases
from examples import paper
from symsoc.equations.names import name_latex
from tests.support import GENERAL, a, problem, u, x

HOSTILE = [
    "lambda",
    "σ",
    "k_{xx}",
    r"\dot{x}",
    "a b",
    'q"uote',
    "new\nline",
    r"\input{/dev/null}",
    "50%",
    "a_b_c^",
    "x}",
    "$#&~",
    "温度",
    "x_1^2",
]


def hostile():
    symbols = [sp.Symbol(name) for name in HOSTILE]
    cost = u**2 + x**2 * sum(s**2 for s in symbols) + sp.Function("f%g")(sp.Symbol("t"))
    return problem(running_cost=cost, parameters=dict.fromkeys([*symbols, sp.Function("f%g")], 1))


def long_lines():
    return problem(
        drift=[sum(sp.sin(i * x + u) ** 2 for i in range(1, 15)) / (1 + a)],
        parameters={a: sympy.stats.Uniform("w", 0, 1)},
    )


PROBLEMS = {
    "example_1": lambda: paper.example_1()[0],
    "example_2": lambda: paper.example_2()[0],
    "example_3": lambda: paper.example_3(2),
    "general": lambda: symsoc.Problem(**GENERAL),
    "hostile": hostile,
    "long_lines": long_lines,
    "means": lambda: symsoc.Problem(**cases.bryson_denham().spec),
    "ball": lambda: symsoc.Problem(**cases.ball().spec),
    "hjb": lambda: symsoc.Problem(**cases.hjb_100().spec),
    "dense": lambda: symsoc.Problem(**cases.dense_linear(30)),
    "chain": lambda: symsoc.Problem(**cases.chain(60)),
}


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("name", PROBLEMS)
def test_the_document_compiles_and_fits_the_page(name, tmp_path):
    symsoc.derive(PROBLEMS[name]()).save(tmp_path / "a.tex")
    run = subprocess.run(
        ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "a.tex"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0, run.stdout[-1500:]
    assert "Overfull \\hbox" not in run.stdout
    assert "(1 page" in run.stdout or "(2 pages" in run.stdout


def test_harmless_names_stay_mathematics_and_commands_become_text():
    assert [name_latex(name) for name in ("σ", "k_{xx}", r"\dot{x}", "alpha_1", "x₁")] == [
        r"\sigma",
        "k_{xx}",
        r"\dot{x}",
        r"\alpha_{1}",
        "x_{1}",
    ]
    assert r"\input" not in symsoc.derive(hostile()).latex()


def test_large_models_are_written_with_indices_and_matrices():
    chain, dense = (symsoc.derive(PROBLEMS[name]()).latex() for name in ("chain", "dense"))
    assert "x_{i+1}" in chain
    assert r"A^\top Y" in dense
    assert max(len(chain), len(dense)) < 6000


def test_parts_and_notebook_display():
    eq = symsoc.derive(problem())
    assert eq.latex("gradient").count(r"\begin{align*}") == 1
    assert "Riccati" in eq._repr_latex_()
    assert "State equation" in problem()._repr_latex_()
    with pytest.raises(symsoc.ProblemError, match="one of"):
        eq.latex("adjoints")
