"""Hedging a call with the stock alone, when its variance is random and correlated with it (Heston's model)."""

import matplotlib.pyplot as plt
import pictures
import sympy as sp

import symsoc

t, S, v, W, delta = sp.symbols("t S v V Delta")  # price; its variance; the hedge's gains; shares held
kappa, theta, xi, rho, strike = sp.symbols("kappa theta xi rho K")
shortfall = sp.Max(S - strike, 0) - W

problem = symsoc.Problem(
    time=t,
    horizon=0.5,
    states=[S, v, W],
    controls=[delta],
    initial=[100, 0.04, 0],
    drift=[0, kappa * (theta - v), 0],
    # Two independent Brownian motions make the correlated pair.
    diffusion=sp.sqrt(v) * sp.Matrix([[S, 0], [xi * rho, xi * sp.sqrt(1 - rho**2)], [delta * S, 0]]),
    terminal_cost=symsoc.Mean(shortfall**2) - symsoc.Mean(shortfall) ** 2,
    parameters={kappa: 2, theta: 0.04, xi: 0.3, rho: -0.7, strike: 100},
)

# Black and Scholes's delta at the present variance, shifted and widened by two tuned numbers.
shift, widening = sp.symbols("a b")
deviation = sp.sqrt((v + 1e-3) * (0.51 - t))


def black_scholes(shift, widening):
    return (1 + sp.erf((sp.log(S / strike) / (widening * deviation) + deviation * (0.5 + shift)) / sp.sqrt(2))) / 2


rule = symsoc.Ansatz(black_scholes(shift, widening), {shift: 0, widening: 1})
solution = symsoc.solve(problem, symsoc.Adaptive(tolerance=3e-3), policy=rule)
print(solution)
print(f"Variance with no hedge:      {symsoc.evaluate(problem, 0)}")
print(f"With Black and Scholes's:    {symsoc.evaluate(problem, black_scholes(0, 1))}")
print(f"Tuned, and traded weekly:    {symsoc.evaluate(problem, solution, hold=1 / 52)}")

figure, axes = plt.subplots(1, 2, figsize=(10, 3.6), layout="constrained")
solution.plot_control(axes[0])
solution.plot_states(axes[1], states=[W])
pictures.save(figure, "heston_hedge")
