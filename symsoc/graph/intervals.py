"""Bounds on a function of time over whole intervals, so that nothing can hide between samples."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from symsoc.arrays import Array
from symsoc.graph.evaluation import operation
from symsoc.graph.nodes import Node, walk

Range = tuple[Any, Any]  # the lowest and the highest value, for each interval

_TOPS = {"sin": np.pi / 2, "cos": 0.0}


def enclose(outputs: Sequence[Node], start: Array, end: Array, arrays: Mapping[str, Any]) -> list[Range]:
    """The range of each output while the input `t` runs from each start to its end. It may be wider than the truth."""
    ranges: dict[Node, Range] = {}
    with np.errstate(all="ignore"):
        for node in walk(outputs):
            ranges[node] = (start, end) if node.op == "input" else _range(node, [ranges[a] for a in node.args], arrays)
    return [(low + 0 * start, high + 0 * start) for low, high in map(ranges.__getitem__, outputs)]


def _hull(*values: Any) -> Range:
    stacked = np.broadcast_arrays(*values)
    return np.fmin.reduce(stacked), np.fmax.reduce(stacked)


def _magnitude(low: Any, high: Any) -> Range:
    return np.maximum(np.maximum(low, -high), 0), np.maximum(-low, high)


def _range(node: Node, args: list[Range], arrays: Mapping[str, Any]) -> Range:
    if node.op == "const":
        return node.data, node.data
    if node.op == "sum":
        offset, terms = node.data[0], list(zip(node.data[1], args, strict=True))
        return offset + sum(c * a[c < 0] for c, a in terms), offset + sum(c * a[c > 0] for c, a in terms)
    if node.op in ("mul", "gated"):
        if node.args[0] is node.args[1]:
            return _hull(*np.square(_magnitude(*args[0])))
        return _hull(*(a * b for a in args[0] for b in args[1]))
    if node.op == "where":
        (a_low, a_high), (b_low, b_high), then, otherwise = args
        always, never = a_high < b_low, ~np.less(a_low, b_high)
        low, high = (
            np.where(always, then[i], np.where(never, otherwise[i], _hull(*then, *otherwise)[i])) for i in (0, 1)
        )
        return low, high
    if node.op == "gather":
        return _stretch(arrays[node.data[0]][node.data[1] :], *args[0])
    if node.op == "search":
        return _hull(*(operation(node)(arrays, args[0][0], args[1][0], end) for end in args[2]))
    return _function_range(node, args)


def _stretch(array: Array, first: Any, last: Any) -> Range:
    first, last = (np.nan_to_num(index).astype(np.intp).clip(0, len(array) - 1) for index in (first, last))
    if np.array_equal(first, last):
        return array[first], array[first]
    pairs = np.column_stack([first, last]).ravel()  # reduceat leaves the last index out
    return _hull(*(pick.reduceat(array, pairs)[::2] for pick in (np.minimum, np.maximum)), array[last])


def _function_range(node: Node, args: list[Range]) -> Range:
    """The values at the corners, widened by each turning point and pole in between."""
    function, name, (low, high) = operation(node), node.data or node.op, args[0] if args else (0, 0)
    if name in ("fabs", "cosh"):
        return _hull(*map(function, _magnitude(low, high)))
    if name in ("sqrt", "log"):
        low = np.where(high < 0, low, np.maximum(low, 0))
    values = (
        [function(*(arg[side] for arg in args)) for side in (0, 1)] if len(args) != 1 else [*map(function, (low, high))]
    )
    spans_zero = (low <= 0) & (high >= 0)

    def passes(point: float, period: float) -> Any:
        return np.floor((high - point) / period) > np.floor((low - point) / period)

    if name in _TOPS:
        values += [np.where(passes(_TOPS[name] + turn, 2 * np.pi), np.cos(turn), np.nan) for turn in (0, np.pi)]
    elif name in ("recip", "tan"):
        pole = spans_zero if name == "recip" else passes(np.pi / 2, np.pi)
        values += [np.where(pole, side, np.nan) for side in (-np.inf, np.inf)]
    elif name in ("pow", "atan2"):
        values += [function(low, args[1][1]), function(high, args[1][0])]
        values += [np.where(spans_zero, function(zero, end), np.nan) for zero in (0.0, -0.0) for end in args[1]]
    return _hull(*values)
