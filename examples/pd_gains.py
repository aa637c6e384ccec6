"""Tuning the gains of a PD rule for an upright pendulum with a weak motor, then exporting it as C."""

import pictures
import sympy as sp

import symsoc

t, angle, speed, torque = sp.symbols("t theta omega tau")
proportional, derivative, gusts = sp.symbols("k_p k_d sigma")

problem = symsoc.Problem(
    time=t,
    horizon=4,
    states=[angle, speed],
    controls=[torque],
    initial=[0.3, 0],
    drift=[speed, 4 * sp.sin(angle) + torque],
    diffusion=[[0], [gusts]],
    running_cost=angle**2 + speed**2 / 10 + torque**2 / 50,
    bounds={torque: (-3, 3)},
    parameters={gusts: 0.3},
)
rule = symsoc.Ansatz(-proportional * angle - derivative * speed, {proportional: 8, derivative: 1})
solution = symsoc.solve(problem, policy=rule)
print(solution)
for interval in (0.02, 0.1, 0.3):
    print(f"Sampled every {interval} s: {symsoc.evaluate(problem, solution, hold=interval)}")
print(f"Wrote {solution.export_c(pictures.path('pd_control.c'), name='pd_control')}")
pictures.save(solution.plot(), "pd_gains")
