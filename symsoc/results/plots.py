"""Figures of a solution. Each function draws on the axes that it is given, and none shows anything."""

from collections.abc import Callable
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.control.controller import Controller
from symsoc.estimates.simulation import Simulation
from symsoc.results.storage import Labels
from symsoc.solvers.outcome import History

MOST_CURVES = 4


def new_axes(count: int = 1) -> list[Any]:
    import matplotlib.pyplot as plt

    return list(plt.subplots(1, count, figsize=(4.4 * count + 0.6, 3.5), layout="constrained", squeeze=False)[1][0])


def label(name: list[str]) -> str:
    """As mathematics if Matplotlib can set it, and else as plain text."""
    from matplotlib.mathtext import MathTextParser

    try:
        MathTextParser("path").parse(f"${name[1]}$")
    except ValueError:
        return name[0].replace("$", r"\$")
    return f"${name[1]}$"


def _few(count: int) -> list[int]:
    return np.unique(np.linspace(0, count - 1, min(count, MOST_CURVES)).round().astype(int)).tolist()


def _finish(ax: Any, across: str, names: list[list[str]], noun: str, title: str) -> None:
    some = f" ({MOST_CURVES} of {len(names)})" * (len(names) > MOST_CURVES)
    ax.set(xlabel=across, ylabel=label(names[0]) if len(names) == 1 else noun + some, title=title)
    ax.margins(x=0)
    if len(ax.get_legend_handles_labels()[0]) > 1:
        ax.legend(frameon=False, fontsize="small")


def control_curves(
    ax: Any, controller: Controller, labels: Labels, error: float | None, exact: Callable[..., Array] | None
) -> None:
    horizon, breaks = controller.horizon, controller.breaks[:2000]
    times = np.unique(np.concatenate([np.linspace(0, horizon, 801), breaks, breaks - 1e-9 * horizon]).clip(0, horizon))
    values = controller(times)
    # The bound is on the root mean square over time, so the band has that half-width everywhere.
    band = (error or 0) * np.sqrt(np.mean(np.sum(values**2, axis=1)))
    for number, i in enumerate(_few(controller.controls)):
        (line,) = ax.plot(times, values[:, i], label=label(labels.controls[i]))
        if band:
            ax.fill_between(times, values[:, i] - band, values[:, i] + band, color=line.get_color(), alpha=0.25, lw=0)
        if exact:
            ax.plot(times, exact(times, np.array([labels.start]))[:, i], "k--", lw=1, label=None if number else "exact")
    _finish(ax, label(labels.time), labels.controls, "controls", "Control" + ", with its error band" * bool(band))


def feedback_map(
    ax: Any, controller: Controller, labels: Labels, states: Array | None, exact: Callable[..., Array] | None
) -> None:
    """The first control over time and one state, or over two states at mid-time. The others follow their median."""
    horizon, start = controller.horizon, np.array(labels.start)
    if states is None:
        low, high, median = start - np.maximum(np.abs(start), 1), start + np.maximum(np.abs(start), 1), start
    else:
        low, high = np.quantile(states, [0.002, 0.998], axis=(0, 1))
        margin = 0.05 * np.where(high > low, high - low, np.maximum(np.abs(high), 1))
        low, high, median = low - margin, high + margin, np.median(states[:, states.shape[1] // 2], axis=0)
    over_time = len(start) != 2
    across = np.linspace(0, horizon, 101) if over_time else np.linspace(low[1], high[1], 101)
    first, second = np.meshgrid(across, np.linspace(low[0], high[0], 101))
    points = np.tile(median, (first.size, 1))
    points[:, 0] = second.ravel()
    if not over_time:
        points[:, 1] = first.ravel()
    times = first.ravel() if over_time else np.array([horizon / 2])
    values, name = controller(times, points)[:, 0].reshape(first.shape), label(labels.controls[0])
    title = (
        "Feedback"
        + ("" if over_time else f" at {label(labels.time)} = {horizon / 2:g}")
        + ", other states at their median" * (len(start) > 2)
    )
    if ax.name == "3d":
        ax.plot_surface(first, second, values, cmap="viridis", rcount=40, ccount=40)
        ax.set_zlabel(name)
        if exact:
            ax.plot_wireframe(
                first, second, exact(times, points)[:, 0].reshape(first.shape), color="k", lw=0.4, rcount=10, ccount=10
            )
    else:
        filled = ax.contourf(first, second, values, levels=16, cmap="viridis")
        ax.figure.colorbar(filled, ax=ax, label=name)
        if exact:
            ax.contour(
                first,
                second,
                exact(times, points)[:, 0].reshape(first.shape),
                filled.levels,
                colors="w",
                linestyles="--",
                linewidths=0.8,
            )
            title += "; dashed: exact"
    ax.set(xlabel=label(labels.time if over_time else labels.states[1]), ylabel=label(labels.states[0]), title=title)


def state_fans(ax: Any, simulation: Simulation, labels: Labels, which: list[int] | None) -> None:
    chosen = _few(len(labels.states)) if which is None else which
    bands = np.quantile(simulation.states[:, :, chosen], [0.05, 0.25, 0.5, 0.75, 0.95], axis=0)
    ranges = bands.max(axis=(0, 1)) - bands.min(axis=(0, 1))
    # States in different units would hide one another, so each is then shown relative to its own largest size.
    sizes = np.abs(bands).max(axis=(0, 1))
    scaled = sizes.max() > 20 * ranges[ranges > 0].min(initial=np.inf) and len(chosen) > 1
    for column, i in enumerate(chosen):
        size = sizes[column] if scaled and sizes[column] else 1
        band = bands[:, :, column] / size
        (line,) = ax.plot(simulation.times, band[2], label=label(labels.states[i]) + f" / {size:.3g}" * bool(scaled))
        for low, high in ((0, 4), (1, 3)):
            ax.fill_between(simulation.times, band[low], band[high], color=line.get_color(), alpha=0.18, lw=0)
    names = labels.states if which is None else [labels.states[i] for i in which]
    _finish(ax, label(labels.time), names, "states", "States" + ": median, 50% and 90% bands" * labels.noisy)


def cost_histogram(ax: Any, simulation: Simulation) -> None:
    costs = simulation.costs
    low, high = np.quantile(costs, [0.001, 0.999])
    margin = 0 if high - low > 1e-9 * abs(high) else 0.05 * (abs(high) or 1)
    ax.hist(costs, bins=50, range=(low - margin, high + margin), density=True, alpha=0.7)
    ax.axvline(costs.mean(), color="k", lw=1, ls="--", label=f"mean {costs.mean():.4g}")
    ax.set(xlabel="cost of a path", ylabel="density", title="Distribution of the cost")
    ax.legend(frameon=False)


def convergence(ax: Any, history: History) -> None:
    moved = history.change > 0
    if moved.any():
        ax.semilogy(history.iteration[moved], history.change[moved], marker="." if moved.sum() < 60 else None, lw=1)
    ax.set(xlabel="iteration", ylabel="relative change of the control", title="Convergence")
