"""Cooling a noisy rod on 50 nodes with three heaters that saturate, beside the Riccati answer without limits."""

import matplotlib.pyplot as plt
import numpy as np
import pictures
import sympy as sp

import symsoc

nodes, diffusivity = 50, 0.01
positions = np.arange(1, nodes + 1) / (nodes + 1)
t, x, u = sp.Symbol("t"), sp.symbols(f"x1:{nodes + 1}"), sp.symbols("u1:4")
padded = [0, *x, 0]  # both ends are held at zero
coupling = diffusivity * (nodes + 1) ** 2

unlimited = symsoc.Problem(
    time=t,
    horizon=1,
    states=x,
    controls=u,
    initial=np.sin(np.pi * positions) + np.sin(2 * np.pi * positions),
    drift=[coupling * (padded[i] - 2 * padded[i + 1] + padded[i + 2]) + u[3 * i // nodes] for i in range(nodes)],
    diffusion=sp.eye(nodes) / 2,
    running_cost=sum(state**2 for state in x) / nodes + sum(control**2 for control in u) / 100,
)
exact = symsoc.solve(unlimited, symsoc.Riccati())
problem = unlimited.replace(bounds=dict.fromkeys(u, (-2, 2)))
solution = symsoc.solve(problem, symsoc.Adaptive(tolerance=1e-2), policy=symsoc.Affine(), guess=exact)
print(solution)
print(f"Riccati, with no limits: {exact.cost:.5f}")
print(f"Riccati, clipped:        {symsoc.evaluate(problem, exact)}")

path = solution.simulate(1)
figure, (left, right) = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
figure.colorbar(
    left.pcolormesh(path.times, positions, path.states[0].T, cmap="RdBu_r", vmin=-2, vmax=2), label="temperature"
)
left.set(xlabel="$t$", ylabel="position", title="One path")
right.plot(path.times[:-1], path.controls[0], label=["$u_1$", "$u_2$", "$u_3$"])
right.set(xlabel="$t$", title="Its heaters")
right.legend(frameon=False)
pictures.save(figure, "heat_equation")
