"""Selling a million shares in an hour (Almgren and Chriss), in a trader's own units."""

import pictures
import sympy as sp

import symsoc

t, q, S, v = sp.symbols("t q S v")  # minutes; shares still held; price; rate of selling
sigma, permanent, temporary, spread, aversion = sp.symbols("sigma gamma eta epsilon lambda")

problem = symsoc.Problem(
    time=t,
    horizon=60,
    states=[q, S],
    controls=[v],
    initial=[1e6, 50],
    drift=[-v, -permanent * v],
    diffusion=[[0], [sigma]],
    running_cost=v * (50 - S + spread + temporary * v) + aversion * sigma**2 * q**2,  # shortfall, plus risk
    terminal_constraints=[sp.Eq(q, 0)],  # no noise reaches q, so it needs no Mean
    parameters={sigma: 0.12, permanent: 2.5e-7, temporary: 2.5e-6, spread: 1 / 16, aversion: 1e-6},
)
solution = symsoc.solve(problem)
print(solution)

urgency = sp.sqrt(aversion * sigma**2 / temporary)
exact = 1e6 * urgency * sp.cosh(urgency * (60 - t)) / sp.sinh(urgency * 60)
print(f"Distance from the closed form: {solution.error(exact):.1e}")
for parameter, (slope, error) in solution.sensitivities.items():
    print(f"d cost / d {parameter} = {slope:.5g} ± {error:.1g}")
pictures.save(solution.plot(exact=exact), "order_execution")
