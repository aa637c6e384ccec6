"""What a problem may hold beyond a drift and a cost. Each solver lists what it supports, and the rest is refused."""

from collections.abc import Callable
from enum import Enum

from symsoc import limits
from symsoc.errors import ProblemError


class Feature(Enum):
    NOISE = "noise"
    RANDOM_VARIABLES = "random variables"
    RANDOM_PARAMETERS = "random parameters"
    CONTROL_SET = "`bounds` or `constraints` on the controls"
    MEANS = "a Mean, or a constraint on a state"
    MANY_STATES = f"more than {limits.MESH_STATES} states"
    # These two take work to find, so a Model does not list them: ask `Instance.evidence`.
    NONLINEARITY = "a problem that is not linear-quadratic"
    DISCONTINUITY = "a discontinuity"


# None if a problem lacks the feature. Else a sentence on where it shows, which may be empty.
Evidence = Callable[[Feature], str | None]

SURE = frozenset({Feature.CONTROL_SET, Feature.MEANS, Feature.MANY_STATES})  # with only these, one path is enough
LINEAR_QUADRATIC = frozenset({Feature.NOISE, Feature.RANDOM_VARIABLES, Feature.MANY_STATES})
PATH_GRADIENTS = SURE | LINEAR_QUADRATIC | {Feature.RANDOM_PARAMETERS, Feature.NONLINEARITY}
PATHS = PATH_GRADIENTS | {Feature.DISCONTINUITY}


def first_unsupported(supports: frozenset[Feature], evidence: Evidence) -> str | None:
    for feature in Feature:
        if feature not in supports and (found := evidence(feature)) is not None:
            return f"{feature.value}: {found}" if found else f"{feature.value}."
    return None


def require_support(name: str, supports: frozenset[Feature], evidence: Evidence, fix: Callable[[], str] = str) -> None:
    if lacking := first_unsupported(supports, evidence):
        raise ProblemError(f"{name} cannot take {lacking} {fix()}".rstrip())
