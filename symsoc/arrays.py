"""The array type that the numerical stages share."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
TINY = 1e-300  # keeps a denominator from being zero
