"""The one test of divergence, and saying where it began."""

from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.errors import SolveError
from symsoc.runtime.noise import Noise
from symsoc.runtime.paths import Paths

_OVERFLOW = 1e100  # no true quantity is this large, and its square is still finite
_BLOW_UP = 100  # times its usual size


def diverged(values: Any, usual: Any = np.inf, axis: Any = None) -> Any:
    """Whether any value is NaN, has overflowed, or is far past the size that is `usual` for it, if that is known."""
    limit = min(_BLOW_UP * usual or np.inf, _OVERFLOW)
    return not abs(values) < limit if isinstance(values, float) else ~np.all(np.abs(values) < limit, axis=axis)


def divergence(paths: Paths, rows: Array, noise: Noise, what: str, advice: str) -> SolveError:
    advice = advice or "Check that the equations stay in the domain of their functions, or bound the controls."
    return SolveError(f"{what}: {_first_fault(paths, rows, noise)}. {advice}")


def _first_fault(paths: Paths, rows: Array, noise: Noise) -> str:
    model, times = paths.instance.model, paths.grid.times
    for n, i in np.argwhere(~np.isfinite(rows))[:1]:
        name = (
            f"the control {model.shown(model.controls[i % len(model.controls)])}"
            if paths.law.holds_controls
            else "a weight"
        )
        return f"{name} is {rows[n, i]} at t = {times[n]:g}"
    if noise.supplied is None:
        few = min(noise.paths, max(2**24 // (len(times) * len(model.states)), 1))
        states, _ = paths.trace(rows, Noise(noise.key, few, noise.replicates * (few == noise.paths), noise.iteration))
        for n, i in np.argwhere(diverged(states, axis=0))[:1]:
            return f"the state {model.shown(model.states[i])} overflows, or is undefined, at t = {times[n]:g}"
    n, i = np.unravel_index(np.argmax(np.abs(rows)), rows.shape)
    if not paths.law.holds_controls:
        return (
            f"the cost or its gradient is out of range, with weights as large as {rows[n, i]:.3g} at t = {times[n]:g}"
        )
    name = model.shown(model.controls[i % len(model.controls)])
    return f"the cost or its gradient is out of range, with the control {name} = {rows[n, i]:.3g} at t = {times[n]:g}"
