"""Keeping work, so that a second solve of a problem does no algebra."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

T = TypeVar("T")
_MOST_ENTRIES = 256


class Remembering:
    def __init__(self) -> None:
        self._memory: dict[Hashable, Any] = {}

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        try:
            return self._memory[key]
        except KeyError:
            pass
        if len(self._memory) >= _MOST_ENTRIES:
            self._memory.clear()
        return self._memory.setdefault(key, compute())
