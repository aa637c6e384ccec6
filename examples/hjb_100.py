"""The 100-dimensional Hamilton-Jacobi-Bellman problem of Han, Jentzen and E, whose optimal cost is 4.5902."""

import matplotlib.pyplot as plt
import pictures
import sympy as sp

import symsoc

t = sp.Symbol("t")
x, u = sp.symbols("x1:101"), sp.symbols("u1:101")

problem = symsoc.Problem(
    time=t,
    horizon=1,
    states=x,
    controls=u,
    initial=[0] * 100,
    drift=[2 * control for control in u],
    diffusion=sp.sqrt(2) * sp.eye(100),
    running_cost=sum(control**2 for control in u),
    terminal_cost=sp.log((1 + sum(state**2 for state in x)) / 2),
)
print(symsoc.derive(problem).latex("adjoint"))
solution = symsoc.solve(problem, symsoc.Adaptive(tolerance=0.02), policy=symsoc.Neural())
print(solution)
print(f"With no control: {symsoc.evaluate(problem, [0] * 100)}")

figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
solution.plot_control(axes[0])
solution.plot_costs(axes[1])
pictures.save(figure, "hjb_100")
