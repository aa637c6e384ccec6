"""Clocks, and the rows that every benchmark reports."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent


class Row(NamedTuple):
    feature: str
    problem: str
    seconds: float
    peer: str = ""
    peer_seconds: float | None = None

    @property
    def ratio(self):
        return self.peer_seconds / self.seconds if self.peer_seconds else None

    def __str__(self):
        peer = (
            [self.peer, duration(self.peer_seconds), f"{self.ratio:.1f}" if self.ratio < 100 else f"{self.ratio:,.0f}"]
            if self.ratio
            else [""] * 3
        )
        return f"| {' | '.join([self.feature, self.problem, duration(self.seconds), *peer])} |"


def duration(seconds):
    unit, size = next(pair for pair in (("s", 1), ("ms", 1e-3), ("µs", 1e-6), ("ns", 0)) if seconds >= pair[1])
    return f"{seconds / (size or 1e-9):.3g} {unit}"


def once(function):
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def best(function, repeats=3):
    """The shortest of a few runs, after one that compiles and warms up. A run of over a second is not repeated."""
    function()
    first = once(function)
    return first if first > 1 else min([first, *(once(function) for _ in range(repeats - 1 + 10 * (first < 0.01)))])


def each(function, seconds=0.15):
    """Seconds for one repetition, where function(n) makes n of them, from runs that last about `seconds`."""
    function(1)
    count = 1
    while (taken := once(lambda count=count: function(count))) < seconds / 5:
        count *= 4
    count = max(int(count * seconds / taken), 1)
    return min(once(lambda: function(count)) for _ in range(3)) / count


def in_new_processes(code, runs):
    """Runs the code that many times on one cache that starts empty. Returns each run's seconds and output."""
    with tempfile.TemporaryDirectory() as cache:
        results = []
        for _ in range(runs):
            start, environment = time.perf_counter(), os.environ | {"SYMSOC_CACHE_DIR": cache}
            run = subprocess.run(
                [sys.executable, "-c", code], cwd=ROOT, env=environment, stdout=subprocess.PIPE, text=True, check=True
            )
            results.append((time.perf_counter() - start, run.stdout))
        return results
