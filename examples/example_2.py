"""The paper's Example 2, with three states: by single samples, and on the grid that the paper calls prohibitive."""

import matplotlib.pyplot as plt
import pictures
from paper import example_2

import symsoc

problem, exact = example_2()
print(symsoc.derive(problem))

solvers = [symsoc.SGD(iterations=1e6), symsoc.Grid(), symsoc.Adaptive()]
figure, axes = plt.subplots(1, 3, figsize=(13, 3.5), layout="constrained", sharey=True)
for solver, ax in zip(solvers, axes, strict=True):
    solution = symsoc.solve(problem, solver)
    print(solution)
    solution.plot(ax=ax, exact=exact)
    ax.set_title(f"{type(solver).__name__}: error {solution.error(exact):.1e}")
pictures.save(figure, "example_2")
