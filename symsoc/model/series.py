"""Parameters that are data over time."""

from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.errors import ProblemError
from symsoc.model.reading import is_sparse

# By how much of the horizon the times may fall short of it: at least this, and a few roundings of their own type.
_LEAST_SLACK, _ROUNDINGS = 1e-9, 4


class Series:
    """A parameter given as data: arrays, lists or pandas columns.

    With kind "linear", values are joined by straight lines. With kind "step", a value holds on [t_i, t_i+1), and the
    last for one more interval; `times` may also list all n + 1 edges.
    """

    def __init__(self, times: Any, values: Any, kind: str) -> None:
        if kind not in ("linear", "step"):
            raise ProblemError(f'The kind of a Series is "linear" or "step", not {kind!r}.')
        self.kind = kind
        self.times, self.values = _column(times, "times"), _column(values, "values")
        self.slack, own_type = _LEAST_SLACK, np.asarray(times).dtype
        if own_type in (np.float16, np.float32):
            # The decimals that were meant: as a double, float32's 0.3 would start its step after t = 0.3.
            self.times = _column(self.times.astype(own_type).astype(str).astype(float), "times")
            self.slack = _ROUNDINGS * float(np.finfo(own_type).eps)
        has_edges = kind == "step" and len(self.times) == len(self.values) + 1
        if len(self.times) != len(self.values) and not has_edges:
            raise ProblemError(
                f"A Series has {len(self.times)} times and {len(self.values)} values. Give one time for each value"
                + (", or one more to close the last interval." if kind == "step" else ".")
            )
        if len(self.times) < 2:
            raise ProblemError("A Series needs at least two times. For a constant, give the number itself.")
        gaps = np.diff(self.times)
        if np.any(gaps <= 0):
            row = int(np.argmax(gaps <= 0))
            raise ProblemError(
                f"The times of a Series must increase, but {self.times[row]:g} is followed by "
                f"{self.times[row + 1]:g}. Sort the rows by time and drop repeated ones."
            )
        self.end = float(self.times[-1] + (gaps[-1] if kind == "step" and not has_edges else 0))

    def __repr__(self) -> str:
        return f"Series({len(self.values)} {self.kind} values on [{self.times[0]:g}, {self.end:g}])"

    def pieces(self) -> tuple[Array, Array, Array]:
        """Where each piece starts, its value there, and its slope."""
        if self.kind == "step":
            return self.times[: len(self.values)], self.values, np.zeros_like(self.values)
        return self.times[:-1], self.values[:-1], np.diff(self.values) / np.diff(self.times)


def _column(given: Any, name: str) -> Array:
    given = given.toarray() if is_sparse(given) else given
    raw = np.ma.filled(given.astype(float), np.nan) if np.ma.isMaskedArray(given) else np.asarray(given)
    if sum(size > 1 for size in raw.shape) > 1 or not raw.size:
        raise ProblemError(f"The {name} of a Series must be one column of numbers, but their shape is {raw.shape}.")
    raw = raw.ravel()
    limits.require_at_most(
        raw.size, limits.SERIES_LENGTH, "rows in a Series", "Average the data over longer intervals."
    )
    if raw.dtype.kind in "mM" or any(hasattr(raw[0], a) for a in ("isoformat", "total_seconds", "to_timestamp")):
        raise ProblemError(
            f"The {name} of a Series are timestamps, whose unit in the problem is unknown. Convert them to numbers "
            "first, for example to hours: (times - times.min()) / pandas.Timedelta(hours=1)"
        )
    if raw.dtype.kind in "US" or (raw.dtype.kind == "O" and any(isinstance(v, (str, bytes)) for v in raw)):
        raise ProblemError(
            f"The {name} of a Series hold text, such as {next(str(v) for v in raw if isinstance(v, (str, bytes)))!r}. "
            "Convert them first: pandas.to_numeric(column), or pandas.read_csv(..., decimal=',') for decimal commas."
        )
    try:
        column = raw.astype(complex)
    except TypeError as error:
        raise ProblemError(f"The {name} of a Series must all be numbers: fill or drop the missing ones.") from error
    bad = ~np.isfinite(column) | (column.imag != 0)
    if bad.any():
        row = int(np.argmax(bad))
        raise ProblemError(
            f"Row {row} of the {name} of a Series is {raw[row]}, which is no finite real number. Fill or drop that row."
        )
    column = column.real.copy()
    column.flags.writeable = False
    return column
