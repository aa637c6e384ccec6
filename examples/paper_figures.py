"""Redraws the paper's five figures, and prints each run's error and time beside the paper's cost counts.

The counts are of single steps: K N (L M + Q) for the grid by (3.27), and K N for single samples by (3.36).
"""

import dataclasses
import time

import matplotlib.pyplot as plt
import numpy as np
import pictures
import sympy as sp
from paper import T, example_1, example_2, example_3, t, x, x0

import symsoc


def run(name, problem, solver, count, error, **options):
    symsoc.solve(problem, dataclasses.replace(solver, iterations=1), **options)  # compiles
    start = time.perf_counter()
    solution = symsoc.solve(problem, solver, **options)
    seconds = time.perf_counter() - start
    print(f"{name:<34}{count:>10.1e}{seconds:>10.3f}{1e9 * seconds / count:>11.2f}{error(solution):>10.1e}")
    return solution


def at_points(solution):
    return solution.times[:-1], solution.control(solution.times[:-1])[:, 0]


def rms_from(curve):
    return lambda solution: np.sqrt(np.mean((at_points(solution)[1] - curve(solution.times[:-1])) ** 2))


def figure_1():
    problem, exact = example_1()
    curve = sp.lambdify(t, exact.subs({T: 1, x0: -0.8}))
    solver = symsoc.Grid(points=50, samples=1000, paths=1000, iterations=1000, rate=0.1)
    grid = run("Example 1, grid", problem, solver, 1000 * 20 * (50 * 1000 + 1000), rms_from(curve), steps=20)
    single = run("Example 1, K = 2e7", problem, symsoc.SGD(2e7, rate=1e-3), 2e7 * 20, rms_from(curve), steps=20)
    figure, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
    ax.plot(grid.times, curve(grid.times), "r-", label="exact (4.37)")
    ax.plot(*at_points(grid), "kx", label="grid")
    ax.plot(*at_points(single), "bo", mfc="none", ms=9, label="single samples")
    ax.set(xlabel="$t$", ylabel="$u$", title="Example 1")
    ax.legend(frameon=False)
    pictures.save(figure, "figure_1")


def figures_2_and_3():
    problem, exact = example_2()
    curve = sp.lambdify(t, exact.subs(T, 1))
    limit = symsoc.solve(problem, symsoc.Grid(), steps=20)  # what the scheme tends to on these steps
    figure, axes = plt.subplots(2, 2, figsize=(9, 6), layout="constrained", sharex=True, sharey=True)
    counts, solutions = [1e5, 1e6, 1e7, 1e8], []
    for count, ax in zip(counts, axes.flat, strict=True):
        solver = symsoc.SGD(count, rate=100 / count)  # the paper gives no rate
        solutions.append(run(f"Example 2, K = {count:.0e}", problem, solver, count * 20, rms_from(curve), steps=20))
        ax.plot(limit.times, curve(limit.times), "r-", label="exact")
        ax.plot(*at_points(solutions[-1]), "k^", mfc="none", label="single samples")
        ax.set(xlabel="$t$", ylabel="$u$", title=f"$K = 10^{{{np.log10(count):.0f}}}$")
    axes[0, 0].legend(frameon=False)
    pictures.save(figure, "figure_2")

    figure, ax = plt.subplots(figsize=(5.5, 4), layout="constrained")
    ax.loglog(counts, [rms_from(curve)(s) for s in solutions], "k^-", label="from the exact control")
    from_limit = rms_from(lambda times: limit.control(times)[:, 0])
    ax.loglog(counts, [from_limit(s) for s in solutions], "bo-", label="from the scheme's limit on 20 steps")
    ax.set(xlabel="iterations $K$", ylabel="RMS error", title="Example 2")
    ax.legend(frameon=False, loc="lower left")
    pictures.save(figure, "figure_3")


def figure_4_or_5(case):
    problem, points = example_3(case), 21
    exact = symsoc.solve(problem, symsoc.Riccati())
    times, states = np.meshgrid(np.arange(10) / 10, np.linspace(-1, 1, points))

    def surface(solution):
        return solution.control(times.ravel(), states.ravel()).reshape(times.shape)

    def error(solution):
        return np.sqrt(np.mean((surface(solution) - surface(exact)) ** 2))

    policy = symsoc.Surface(points, {x: (-1, 1)})
    count = 1e5 * points * 10 * 11 / 2  # a path from every mesh point, to the horizon
    found = run(
        f"Example 3, case {case}, K = 1e5", problem, symsoc.SGD(1e5, rate=1e-3), count, error, policy=policy, steps=10
    )
    figure, axes = plt.subplots(1, 2, figsize=(9, 4), layout="constrained", subplot_kw={"projection": "3d"})
    for ax, solution, title in zip(axes, (found, exact), ("single samples", "exact (4.41)"), strict=True):
        ax.plot_surface(times, states, surface(solution), cmap="viridis")
        ax.set(xlabel="$t$", ylabel="$x$", zlabel="$u$", zlim=(-1.5, 1.5), title=f"Case {case}: {title}")
        ax.view_init(20, 35)
        ax.set_box_aspect(None, zoom=0.85)
    pictures.save(figure, f"figure_{3 + case}")


print(f"{'':<34}{'count':>10}{'seconds':>10}{'ns a count':>11}{'RMS error':>10}")
figure_1()
figures_2_and_3()
figure_4_or_5(1)
figure_4_or_5(2)
