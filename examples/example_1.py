"""The paper's Example 1: its equations, the default solve, and the paper's own single-sample solve."""

import pictures
from paper import example_1

import symsoc

problem, exact = example_1()
equations = symsoc.derive(problem)
print(equations.latex())
print(f"Wrote {equations.save(pictures.path('example_1.tex'))}\n")

solution = symsoc.solve(problem)
print(solution)
print(f"  distance from (4.37): {solution.error(exact):.1e}\n")

single_sample = symsoc.solve(problem, symsoc.SGD(iterations=2e7, rate=1e-3), steps=20)
print(single_sample)
print(f"  distance from (4.37): {single_sample.error(exact):.1e}\n")

pictures.save(solution.plot(exact=exact), "example_1")
