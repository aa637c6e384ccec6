"""Writes the equations and kernels of the paper's examples into this folder, or into the one that is named."""

import sys
from pathlib import Path

import symsoc

HERE = Path(__file__).parent
sys.path.insert(0, str(HERE.parent / "examples"))

from paper import example_1, example_2, example_3  # noqa: E402

SINGLE_SAMPLE = symsoc.SGD(iterations=1, rate=1e-3)
EXAMPLES = {
    "example_1": (example_1()[0], None, [SINGLE_SAMPLE, symsoc.Grid(), symsoc.Adaptive()]),
    "example_2": (example_2()[0], None, [SINGLE_SAMPLE]),
    "example_3_case_1": (example_3(1), symsoc.Surface(), [SINGLE_SAMPLE]),
    "example_3_case_2": (example_3(2), symsoc.Surface(), [symsoc.Grid()]),
}

if __name__ == "__main__":
    root = Path(sys.argv[1]) if len(sys.argv) > 1 else HERE
    for name, (problem, policy, solvers) in EXAMPLES.items():
        symsoc.derive(problem).save(root / name / "equations.tex")
        for solver in solvers:
            symsoc.emit(problem, root / name, solver, policy)
