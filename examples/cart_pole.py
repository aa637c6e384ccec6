"""Swinging up a cart-pole that hangs at rest: open-loop without noise, then by a network in gusts."""

import matplotlib.pyplot as plt
import pictures
import sympy as sp
from sympy.physics import mechanics

import symsoc

t = mechanics.dynamicsymbols._t
x, angle, force = mechanics.dynamicsymbols("x theta F")  # the angle is 0 when the pole hangs
cart, bob, length, gravity = sp.symbols("M m l g")

tip = sp.Matrix([x + length * sp.sin(angle), -length * sp.cos(angle)])
energy = cart * x.diff(t) ** 2 / 2 + bob * tip.diff(t).dot(tip.diff(t)) / 2 - bob * gravity * tip[1]
frame, point = mechanics.ReferenceFrame("N"), mechanics.Point("P")
point.set_vel(frame, x.diff(t) * frame.x)
lagrange = mechanics.LagrangesMethod(energy, [x, angle], forcelist=[(point, force * frame.x)], frame=frame)
lagrange.form_lagranges_equations()

calm = symsoc.Problem(
    time=t,
    horizon=2.5,
    states=[x, angle, x.diff(t), angle.diff(t)],
    controls=[force],
    initial=[0, 0, 0, 0],
    drift=lagrange.rhs(),
    running_cost=1 + sp.cos(angle) + x**2 / 10 + force**2 / 200,
    terminal_cost=5 * (1 + sp.cos(angle)) + (x.diff(t) ** 2 + angle.diff(t) ** 2) / 10,
    bounds={force: (-15, 15)},
    parameters={cart: 1, bob: 0.3, length: 0.5, gravity: 9.81},
)
plan = symsoc.solve(calm, symsoc.Adaptive(tolerance=1e-2))
print(plan)
print(f"Height at the end: {-sp.cos(plan.simulate(1).states[0, -1, 1]):.2f} pole lengths")

gusty = calm.replace(diffusion=[[0], [0], [0], [0.5]])
print(f"That plan in gusts: {symsoc.evaluate(gusty, plan)}")
solution = symsoc.solve(gusty, symsoc.Adaptive(tolerance=2e-2), policy=symsoc.Neural())
print(solution)
upright = sp.lambdify(angle, sp.cos(angle) < -0.9)(solution.simulate(2000).states[:, -1, 1])
print(f"Upright at the end: {upright.mean():.1%} of paths")

figure, axes = plt.subplots(1, 3, figsize=(14, 3.6), layout="constrained")
plan.plot_states(axes[0], states=[x, angle])
solution.plot_states(axes[1], states=[x, angle])
solution.plot_costs(axes[2])
axes[0].set_title("Open-loop, without noise")
pictures.save(figure, "cart_pole")
