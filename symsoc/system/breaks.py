"""The times on which steps must fall: where a formula switches branch, and all through a narrow pulse.

Both are found by bounding the formulas over intervals. Samples alone miss an hour in a year.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.graph import nodes as g
from symsoc.graph.evaluation import Evaluator
from symsoc.graph.intervals import enclose
from symsoc.graph.nodes import Level, Node
from symsoc.system.switches import switches_in
from symsoc.system.system import TIME
from symsoc.system.values import Values

_CELLS_AT_ONCE, _MOST_OPEN_CELLS = 1 << 10, 1 << 20
_CELLS = 256  # of the horizon: what is wider than one of these, steps of equal length will find
_SHARE = 0.02  # of a function's whole mass about its median, that one cell may leave in doubt
_MOST_HALVINGS, _MOST_LEAVES = 30, 1 << 16
_GRADING = 4.5
_ROUNDING, _BESIDE = 1e-9, 1e-11


def _split(start: Array, end: Array, parts: int) -> tuple[Array, Array]:
    edges = np.linspace(start, end, parts + 1, axis=1)
    return edges[:, :-1].ravel(), edges[:, 1:].ravel()


def find_breaks(values: Values, roots: Sequence[Node], horizon: float, law: Array | None = None) -> Array:
    """Of all that the roots hold of time and parameters alone."""
    timed = [node for node in g.walk(roots, lambda n: n.level <= Level.TIME) if node.level == Level.TIME]
    baked, data = values.bake(timed, "set")
    varying, arrays = [node for node in dict.fromkeys(baked) if TIME in g.walk([node])], {"set": data, "law": law}
    edges = [series.times for series in values.series.values() if series.kind == "step"]
    leaps = np.concatenate([*edges, _switching_times(varying, horizon, arrays)])
    cells = np.union1d(np.linspace(0, horizon, _CELLS + 1), leaps.clip(0, horizon))
    start, end = cells[:-1] + _BESIDE * horizon, cells[1:] - _BESIDE * horizon
    wide = start < end
    pulses = (_pulses(node, values.system.evaluator([node]), arrays, start[wide], end[wide]) for node in varying)
    return np.concatenate([leaps, *pulses])


def _switching_times(varying: Sequence[Node], horizon: float, arrays: dict[str, Any]) -> Array:
    switches = [node for node in switches_in(varying, Level.TIME) if TIME in g.walk([node])]
    if not switches:
        return np.empty(0)
    evaluator = Evaluator(switches)
    start, end, found = np.zeros(1), np.array([horizon]), []
    while len(start):
        start, end = _split(start, end, max(_CELLS_AT_ONCE // len(start), 2))
        before, after = (np.nan_to_num(evaluator.table(len(t), t=[t], **arrays)) for t in (start, end))
        changed = np.any(before != after, axis=1)
        limits.require_at_most(
            int(changed.sum()), limits.STEPS, "or more switches in the functions of time", "Average over the fast ones."
        )
        in_doubt = np.any([low < high for low, high in enclose(switches, start, end, arrays)], axis=0)
        narrow = end - start <= np.maximum(np.spacing(end), np.spacing(horizon) / _CELLS)
        found.append(end[changed & narrow])
        # Two sides that are equal in truth stay in doubt everywhere, and must be given up.
        still_open = (changed | in_doubt & (in_doubt.sum() <= _MOST_OPEN_CELLS)) & ~narrow
        start, end = start[still_open], end[still_open]
    return np.concatenate(found)


def _pulses(node: Node, evaluator: Evaluator, arrays: dict[str, Any], first: Array, last: Array) -> Array:
    """Edges that resolve each narrow pulse of the node, within the cells from `first` to `last`."""

    def at(times: Array) -> Array:
        return np.nan_to_num(evaluator.table(len(times), t=[times], **arrays)[:, 0], posinf=0, neginf=0)

    start, end, suspects, level = first, last, 1, None
    for _ in range(_MOST_HALVINGS):
        heights, ((low, high),) = at((start + end) / 2), enclose([node], start, end, arrays)
        is_first, level = level is None, np.median(heights) if level is None else level
        allowed = _SHARE * float((np.abs(heights - level) + _ROUNDING * abs(level)) @ (end - start))
        with np.errstate(invalid="ignore"):
            doubt = (high - low) * (end - start)
        if is_first:
            suspect = doubt > allowed
            suspects = max(int(suspect.sum()), 1)
        cell = np.searchsorted(first, start, side="right") - 1
        rough = suspect[cell] & (doubt > allowed / suspects)
        if not rough.any() or len(start) > _MOST_LEAVES:
            break
        middles = (start + end)[rough] / 2
        start, end = np.sort(np.append(start, middles)), np.sort(np.append(end, middles))
    if len(start) == len(first):
        return np.empty(0)
    # Bounds can be loose. A cell holds a pulse only if its samples truly leave the line between its ends.
    middles, cell = (start + end) / 2, np.searchsorted(first, start, side="right") - 1
    line = np.interp(middles, np.column_stack([first, last]).ravel(), np.column_stack([at(first), at(last)]).ravel())
    pulsed = np.isin(cell, cell[np.abs(at(middles) - line) * (last - first)[cell] > allowed])
    return _graded(np.union1d(start[pulsed], end[pulsed]), last[-1])


def _graded(edges: Array, horizon: float) -> Array:
    """With more edges, until no cell is much longer than its neighbour: a pulse's foot would hide in a long one."""
    edges = edges[np.diff(edges, prepend=0) > _ROUNDING * horizon]
    edges = np.concatenate([[0], edges[edges < horizon * (1 - _ROUNDING)], [horizon]])
    while True:
        widths = np.diff(edges, prepend=-np.inf, append=np.inf)
        steep = widths[1:-1] > _GRADING * np.minimum(widths[:-2], widths[2:])
        if not steep.any():
            return edges
        edges = np.union1d(edges, (edges[:-1] + edges[1:])[steep] / 2)
