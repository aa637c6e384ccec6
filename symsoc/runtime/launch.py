"""Calling a kernel's entry point on threads, or on an executor's workers."""

import _thread
import contextlib
import ctypes
import functools
import itertools
import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from typing import Any

import numpy as np

from symsoc import limits
from symsoc.arrays import Array
from symsoc.codegen.spec import SIGNALS, Field
from symsoc.compiling.library import Entry, Library, Program, load

_MOST_TASKS = 16
_WATCH_EVERY = 0.1  # seconds
_TYPES: dict[str, Any] = {"long long": ctypes.c_int64, "unsigned long long": ctypes.c_uint64, "double": ctypes.c_double}


def aligned(size: int) -> Array:
    """Zeros that start on a cache line."""
    memory = np.zeros(size + 8)
    start = -memory.ctypes.data % 64 // 8
    return memory[start : start + size]


def _address(array: Array) -> int:
    # The buffer protocol is three times as fast as `ctypes.data`, which shows in a solve of a millisecond.
    quick = array.flags.writeable and array.size
    return ctypes.addressof(ctypes.c_char.from_buffer(array.data)) if quick else array.ctypes.data


@functools.cache
def _struct(fields: tuple[Field, ...]) -> tuple[Any, dict[str, bool]]:
    """The Job's type, and whether each field is a pointer."""
    members = [(name, _TYPES.get(kind, ctypes.c_void_p)) for kind, name, _ in fields]
    return type("Job", (ctypes.Structure,), {"_fields_": members}), {f.name: f.kind.endswith("*") for f in fields}


class Call:
    """A kernel's Job, with the arrays that it points to kept alive."""

    def __init__(self, library: Library, program: Program, struct: tuple[Field, ...]) -> None:
        self.library, self._program, self._struct = library, program, struct
        job_type, self.is_pointer = _struct(struct)
        self.job, self.signals, self._scratch = job_type(), np.zeros(64, np.int64), np.empty(0)
        self.fields: dict[str, Any] = {}
        self.address = ctypes.addressof(self.job)
        self.job.signals = _address(self.signals)

    def __contains__(self, name: str) -> bool:
        return name in self.is_pointer

    def set(self, **fields: Any) -> None:
        """A name that the struct lacks is a KeyError."""
        for name, value in fields.items():
            if not self.is_pointer[name]:
                setattr(self.job, name, value)
            elif value is not self.fields.get(name):
                assert value is None or value.flags.c_contiguous
                setattr(self.job, name, None if value is None else _address(value))
        self.fields |= fields

    @contextlib.contextmanager
    def using(self, **fields: Any) -> Iterator[None]:
        """Sets fields for one run, and not for the next caller's."""
        before = {name: self.fields.get(name, None if self.is_pointer[name] else 0) for name in fields}
        try:
            self.set(**fields)
            yield
        finally:
            self.set(**before)

    def run(self, entry: str, threads: int, brief: bool, watch: Callable[[], None] | None = None) -> None:
        """Unless the call is `brief`, this thread only waits, so that it can show progress and hear Ctrl-C.

        Threads are started anew each time: there is no pool that a fork could leave broken.
        """
        size = self.library["scratch_size"](self.address, 0)
        if len(self._scratch) < threads * size:
            limits.require_memory(threads * size, "The tape of this many steps", "Use fewer `steps` or `threads`.")
            self._scratch = aligned(threads * size)
            self.job.scratch = self._scratch.ctypes.data
        self.job.scratch_size, self.job.threads = size, threads
        self.signals[:] = 0
        if threads == 1 and brief and not self._program.uses_blas:
            self.library[entry](self.address, 0)
            return
        with single_threaded_blas() if self._program.uses_blas else contextlib.nullcontext():
            self._run_on_threads(self.library[entry], threads, brief, watch)

    def _run_on_threads(self, function: Entry, threads: int, joins_in: bool, watch: Callable[[], None] | None) -> None:
        """Ctrl-C may end any wait, so each thread holds its own references to the job and to all that it points at.

        `threading.Thread` does not serve: before Python 3.13, an interrupted `join` marks a running thread as dead.
        """
        job, finished, bell = type(self.job).from_buffer_copy(self.job), [], queue.SimpleQueue[int]()

        def work(number: int, _held: object) -> None:
            function(ctypes.addressof(job), number)
            finished.append(number)
            bell.put(number)

        def wait(watch: Callable[[], None] | None) -> None:
            while len(finished) < started:
                with contextlib.suppress(queue.Empty):
                    bell.get(timeout=_WATCH_EVERY)
                if watch:
                    watch()

        started = 0
        try:
            for number in range(joins_in, threads):
                _thread.start_new_thread(work, (number, (dict(self.fields), self._scratch, self.signals)))
                started += 1
            if joins_in:
                function(ctypes.addressof(job), 0)
            wait(watch)
        except BaseException:
            self.signals[SIGNALS["STOP"]] = 1
            wait(None)
            raise

    def sample_on(self, executor: Executor) -> None:
        """Fills `sums` as `run("sample")` would. Each worker compiles the text for its own processor."""
        shares, size = self.job.shares, self.job.sums_size
        fields = {name: value for name, value in self.fields.items() if name != "sums"}
        edges = np.linspace(0, shares, min(shares, _MOST_TASKS) + 1).astype(int).tolist()
        tasks = [
            executor.submit(_sample_shares, self._program, self._struct, fields, *part)
            for part in itertools.pairwise(edges)
        ]
        try:
            self.fields["sums"][: shares * size] = np.concatenate([task.result() for task in tasks])
        finally:
            for task in tasks:
                task.cancel()


def _sample_shares(program: Program, struct: tuple[Field, ...], fields: dict[str, Any], first: int, last: int) -> Array:
    call = Call(load(program), program, struct)
    size = fields["sums_size"]
    sums = aligned(fields["shares"] * size)
    call.set(**fields | {"sums": sums, "first_share": first, "last_share": last})
    call.run("sample", threads=1, brief=True)
    return sums[first * size : last * size]


class _BlasLimit:
    """The limit belongs to the process, so solves that overlap share it: the first sets it, and the last lifts it."""

    def __init__(self) -> None:
        self._lock, self._holders, self._limit = threading.Lock(), 0, contextlib.ExitStack()

    def __enter__(self) -> None:
        controller = _blas_controller()
        with self._lock:
            if not self._holders:
                self._limit.enter_context(controller.limit(limits=1, user_api="blas"))
            self._holders += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._holders -= 1
            if not self._holders:
                self._limit.close()


_BLAS_LIMIT = _BlasLimit()


def single_threaded_blas() -> contextlib.AbstractContextManager[None]:
    """BLAS's own threads would compete with ours, and could change the order of its sums."""
    return _BLAS_LIMIT


@functools.cache
def _blas_controller() -> Any:
    import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()
