"""The sizes past which symsoc refuses at once, before it allocates anything."""

import os
import sys

from symsoc.errors import TooLargeError

STATES = 5_000
CONTROLS = 1_000
NOISES = 5_000
TERMS = 300_000  # distinct subexpressions in all of a problem's formulas
COUPLED_CONTROLS = 30  # in one ellipsoid with cross terms
SET_CONSTRAINTS = 500
STEPS = 1_000_000
SERIES_LENGTH = 1_000_000
MESH_STATES = 3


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
    return min([physical, *(cap for cap in caps if cap != resource.RLIM_INFINITY)])
