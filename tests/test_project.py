"""The repository itself: its generated files, its examples, its docs and the direction of its imports."""

import ast
import graphlib
import re
import subprocess
import sys

import pytest

from tests.support import ROOT

# A stage imports only earlier ones.
STAGES = [
    "errors",
    "arrays",
    "files",
    "limits",
    "graph",
    "model",
    "equations",
    "system",
    "problem",
    "control",
    "schemes",
    "codegen",
    "kernels",
    "compiling",
    "runtime",
    "policies",
    "estimates",
    "solvers",
    "results",
    "api",
    "sweeping",
]


def imports():
    """For each module of the package, the modules of it that it imports: in functions, and for types alone, too."""
    paths = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in (ROOT / "symsoc").rglob("*.py")}
    found = {}
    for module, path in paths.items():
        statements = [node for node in ast.walk(ast.parse(path.read_text())) if isinstance(node, ast.ImportFrom)]
        named = {name for s in statements for a in s.names for name in (s.module, f"{s.module}.{a.name}")}
        found[module] = named & paths.keys()
    return found


def test_imports_run_one_way():
    for module, used in imports().items():
        if not (stage := module.split(".")[1]).startswith("__"):
            assert all(STAGES.index(other.split(".")[1]) <= STAGES.index(stage) for other in used), module


def test_no_import_cycle_within_a_folder():
    assert list(graphlib.TopologicalSorter(imports()).static_order())  # a cycle raises


def test_the_generated_files_are_fresh(tmp_path):
    subprocess.run([sys.executable, ROOT / "generated" / "refresh.py", tmp_path], check=True)
    fresh, kept = (
        {path.relative_to(root): path.read_text() for path in root.glob("example*/*")}
        for root in (tmp_path, ROOT / "generated")
    )
    assert fresh.keys() == kept.keys()
    stale = [str(name) for name in fresh if fresh[name] != kept[name]]
    assert not stale, "run: python generated/refresh.py"


# The examples that are quick enough, and something that each must print.
OUR_WARNINGS = re.compile(r"(Convergence|Runtime|User)Warning")
EXAMPLES = {
    "example_1": r"distance from \(4.37\): \d.\de-04",
    "example_2": r"cost +5\.41",
    "order_execution": r"closed form: \d.\de-04",
    "epidemic": r"infected: 0\.(100|099)",
    "battery": r"cost +-412\.6",
    "pd_gains": r"k_p +11\.",
    "cart_pole": r"(?s)Height at the end: (1\.00|0\.99).*Upright at the end: ([5-9]\d|100)\.",
}


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_runs(name, tmp_path):
    run = subprocess.run(
        [sys.executable, ROOT / "examples" / f"{name}.py", tmp_path],
        capture_output=True,
        text=True,
    )
    assert run.returncode == 0 and not OUR_WARNINGS.search(run.stderr), run.stderr
    assert re.search(EXAMPLES[name], run.stdout), run.stdout
    assert (tmp_path / f"{name}.png").stat().st_size > 5000


PAGES = [
    path for path in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if "```python" in path.read_text()
]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_code_in_the_docs_runs(page, tmp_path):
    (tmp_path / "page.py").write_text("\n".join(re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL)))
    run = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0 and not OUR_WARNINGS.search(run.stderr), run.stderr


def test_the_links_in_the_docs_lead_somewhere():
    for page in [ROOT / "README.md", *(ROOT / "docs").glob("*.md")]:
        for target in re.findall(r"\]\((?!http|#)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), f"{page.name}: {target}"


def test_the_notebook_shows_mathematics():
    import nbclient
    import nbformat

    notebook = nbclient.execute(nbformat.read(ROOT / "docs" / "equations.ipynb", 4))
    shown = [
        output
        for cell in notebook.cells
        for output in cell.get("outputs", [])
        if "text/latex" in output.get("data", {})
    ]
    assert len(shown) >= 3
