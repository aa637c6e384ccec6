"""Calling a kernel's entry point on threads, or on an executor's workers."""

import contextlib
import ctypes
import functools
import itertools
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.codegen import job as layout
from symsoc.compiling.library import Library, load

_MOST_TASKS = 16
_POINTERS = {name for kind, name, _ in layout.FIELDS if kind.endswith("*")}


def aligned(size: int) -> Array:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size]


def _address(array: Array) -> int:
    # The buffer protocol is three times as fast as `ctypes.data`, which shows in a solve of a millisecond.
    quick = array.flags.writeable and array.size
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if quick else array.ctypes.data


class Call:
    """A Job, with the arrays that it points to kept alive."""

    def __init__(self, library: Library, uses_blas: bool) -> None:
        self.library, self.uses_blas = library, uses_blas
        self.job = layout.Job()
        self.fields: dict[str, Any] = {}
        self.signals = np.zeros(64, np.int64)
        self.address = ctypes.addressof(self.job)
        self._scratch = np.empty(0)
        self.job.signals = self.signals.ctypes.data

    def set(self, **fields: Any) -> None:
        for name, value in fields.items():
            if name not in _POINTERS:
                setattr(self.job, name, value)
            elif value is not self.fields.get(name):
                assert value is None or value.flags.c_contiguous
                setattr(self.job, name, None if value is None else _address(value))
        self.fields |= fields

    def run(self, entry: str, threads: int, brief: bool, watch: Callable[[], None] | None = None) -> None:
        """Unless the call is `brief`, this thread only waits, so that it can show progress and hear Ctrl-C.

        Threads are started anew each time: there is no pool that a fork could leave broken.
        """
        size = self.library["scratch_size"](self.address, 0)
        if len(self._scratch) < threads * size:
            limits.require_memory(
                threads * size, f"{self.job.steps:,} steps of this model", "Use fewer steps or threads."
            )
            self._scratch = aligned(threads * size)
            self.job.scratch = self._scratch.ctypes.data
        self.job.scratch_size, self.job.threads = size, threads
        self.signals[:] = 0
        function = functools.partial(self.library[entry], self.address)
        if threads == 1 and brief and not self.uses_blas:
            function(0)
            return
        started = []
        try:
            with single_threaded_blas() if self.uses_blas else contextlib.nullcontext():
                for number in range(brief, threads):
                    thread = threading.Thread(target=function, args=(number,), daemon=True)
                    thread.start()
                    started.append(thread)
                if brief:
                    function(0)
                for thread in started:
                    while thread.is_alive():
                        thread.join(0.1)
                        if watch:
                            watch()
        except BaseException:
            self.signals[layout.STOP] = 1
            for thread in started:
                thread.join()
            raise

    def sample_on(self, executor: Executor, text: str) -> None:
        """Fills `sums` as `run("sample")` would. Each worker compiles the text for its own processor."""
        shares, size = self.job.shares, self.job.sums_size
        fields = {name: value for name, value in self.fields.items() if name != "sums"}
        edges = np.linspace(0, shares, min(shares, _MOST_TASKS) + 1).astype(int).tolist()
        tasks = [
            executor.submit(_sample_shares, text, self.uses_blas, fields, *part) for part in itertools.pairwise(edges)
        ]
        try:
            self.fields["sums"][: shares * size] = np.concatenate([task.result() for task in tasks])
        finally:
            for task in tasks:
                task.cancel()


def _sample_shares(text: str, uses_blas: bool, fields: dict[str, Any], first: int, last: int) -> Array:
    call = Call(load(text), uses_blas)
    size = fields["sums_size"]
    sums = aligned(fields["shares"] * size)
    call.set(**fields | {"sums": sums, "first_share": first, "last_share": last})
    call.run("sample", threads=1, brief=True)
    return sums[first * size : last * size]


def single_threaded_blas() -> Any:
    """BLAS's own threads would compete with ours, and could change the order of its sums."""
    return _blas_controller().limit(limits=1, user_api="blas")


@functools.cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
