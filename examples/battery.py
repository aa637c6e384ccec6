"""Trading a battery against a column of hourly prices, with limits on its power and its charge."""

import numpy as np
import pictures
import sympy as sp

import symsoc

# Made-up prices for one day, per MWh. A pandas column would serve as well.
prices = np.array(
    [62, 55, 51, 49, 52, 64, 88, 112, 104, 81, 60, 42, 31, 28, 35, 54, 83, 128, 151, 139, 108, 87, 74, 66]
)

t, charge, power = sp.symbols("t E P")  # hours; MWh; MW into the battery
price, wear, hours = sp.symbols("p w T")

problem = symsoc.Problem(
    time=t,
    horizon=hours,
    states=[charge],
    controls=[power],
    initial=[2],
    drift=[power],
    running_cost=price * power + wear * power**2,
    bounds={power: (-1, 1)},
    constraints=[charge >= 0, charge <= 4],
    terminal_constraints=[sp.Eq(charge, 2)],
    parameters={price: symsoc.Series(np.arange(24), prices, "step"), wear: 8, hours: 24},
)
solution = symsoc.solve(problem)
print(solution)

# A week of data runs on the same compiled kernel.
week = symsoc.Series(np.arange(168), np.tile(prices, 7), "step")
print(f"A week's profit: {-symsoc.solve(problem, parameters={price: week, hours: 168}).cost:.1f}")
pictures.save(solution.plot(), "battery")
