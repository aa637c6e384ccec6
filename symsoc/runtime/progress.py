"""The progress bar, which appears only once a run has proved long."""

import sys
import time
from typing import Any

_DELAY = 1.0  # seconds


class Progress:
    """`wanted` None: only in a terminal or a notebook."""

    def __init__(self, wanted: bool | None, label: str) -> None:
        watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
        self._due = 0.0 if wanted else time.monotonic() + _DELAY if wanted is None and watched else float("inf")
        self._label = label
        self._bar: Any = None

    def show(self, done: float, note: str = "") -> None:
        """`done` is the share of the work, from 0 to 1."""
        if self._bar is None and time.monotonic() >= self._due:
            from tqdm import tqdm

            self._bar = tqdm(total=1.0, desc=self._label, bar_format="{l_bar}{bar}| {elapsed}<{remaining}{postfix}")
        if self._bar is not None:
            if note:
                self._bar.set_postfix_str(note, refresh=False)
            self._bar.update(min(done, 1.0) - self._bar.n)

    def close(self, finished: bool) -> None:
        if self._bar is not None:
            self._bar.update((1.0 - self._bar.n) * finished)
            self._bar.close()
