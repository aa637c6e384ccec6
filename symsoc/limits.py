"""The sizes past which symsoc refuses at once, before it allocates anything."""

import contextlib
import functools
import math
import os
import sys
from pathlib import Path, PurePosixPath

from symsoc.errors import TooLargeError

STATES = 5_000
CONTROLS = 1_000
NOISES = 5_000
TERMS = 300_000  # distinct subexpressions in all of a problem's formulas
DEPTH = 200  # of operations inside one another: SymPy walks a formula by recursion
COUPLED_CONTROLS = 30  # in one ellipsoid with cross terms
SET_CONSTRAINTS = 500
STEPS = 1_000_000
SERIES_LENGTH = 1_000_000
MESH_STATES = 3

_MEMBERSHIP, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def require_at_most(size: int, limit: int, what: str, fix: str) -> None:
    if size > limit:
        raise TooLargeError(f"{size:,} {what} is past the limit of {limit:,}. {fix}")


def require_memory(numbers: float, what: str, fix: str) -> None:
    """Refuse what would take more than half of the memory that this process may use."""
    needed = 8 * numbers
    if needed > 1e6 and needed > (allowed := _memory() / 2):
        raise TooLargeError(f"{what} would need {needed / 1e9:,.1f} GB, and the limit is {allowed / 1e9:.1f} GB. {fix}")


def _memory() -> float:
    if sys.platform == "win32":
        return 16e9
    import resource

    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    return min(
        [
            physical,
            _container_limit("memory", "memory.max", "memory.limit_in_bytes"),
            *(cap for cap in caps if cap != resource.RLIM_INFINITY),
        ]
    )


def cores() -> int:
    """How many cores this process may keep busy."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return math.ceil(min(allowed, _container_limit("cpu", "cpu.max", "cpu.cfs_quota_us", "cpu.cfs_period_us")))


@functools.cache
def _container_limit(controller: str, unified_file: str, *older_files: str) -> float:
    """The tightest limit of this process's control group and of those above it. Two numbers are a quota and its period.

    A container may see its own group as the root, so a folder that is not there is passed over.
    """
    found = [math.inf]
    for line in _MEMBERSHIP.read_text().splitlines() if os.access(_MEMBERSHIP, os.R_OK) else []:
        _, controllers, path = line.split(":", 2)
        if controllers and controller not in controllers.split(","):
            continue
        root, names = (_GROUPS / controller, older_files) if controllers else (_GROUPS, (unified_file,))
        group = PurePosixPath(path.lstrip("/"))
        for folder in (group, *group.parents):
            with contextlib.suppress(OSError, ValueError):  # no limit is written "max", or else -1
                amount, *period = (int(word) for name in names for word in (root / folder / name).read_text().split())
                found.append(amount / math.prod(period) if amount > 0 else math.inf)
    return min(found)
