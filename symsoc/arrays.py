"""The array type that the numerical stages share."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
