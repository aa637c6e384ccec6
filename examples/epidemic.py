"""The least distancing that keeps mean infections under a cap, when the contact rate is noisy and not well known."""

import pictures
import sympy as sp
import sympy.stats

import symsoc

t, s, i, u = sp.symbols("t s i u")  # days; susceptible and infected shares; the cut in contacts
beta, gamma, sigma, cap = sp.symbols("beta gamma sigma c")
infections = (1 - u) * s * i
limit = symsoc.Mean(i) <= cap

problem = symsoc.Problem(
    time=t,
    horizon=120,
    states=[s, i],
    controls=[u],
    initial=[0.99, 0.01],
    drift=[-beta * infections, beta * infections - gamma * i],
    diffusion=[[-sigma * s * i], [sigma * s * i]],
    running_cost=u**2,
    terminal_cost=20 * i,
    bounds={u: (0, 0.8)},
    constraints=[limit],
    parameters={beta: sympy.stats.Uniform("beta_0", 0.27, 0.33), gamma: 0.1, sigma: 0.03, cap: 0.1},
)
solution = symsoc.solve(problem, symsoc.Adaptive(tolerance=1e-2))
print(solution)
print(f"Largest mean share infected: {solution.simulate(20_000).states[:, :, 1].mean(axis=0).max():.4f}")

figure = solution.plot()
figure.axes[1].axhline(0.1, color="k", ls=":", lw=1)
pictures.save(figure, "epidemic")
