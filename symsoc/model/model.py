"""The canonical form of a problem. Every later stage starts from it."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Literal, TypeAlias

import sympy as sp

from symsoc.limits import MESH_STATES
from symsoc.model.features import SURE, Feature
from symsoc.model.polynomial import Terms
from symsoc.model.renaming import Renaming
from symsoc.model.series import Series

# Where a mean is measured: over each step, at the end of each step, or at the horizon.
Site = Literal["during", "after", "terminal"]
Value: TypeAlias = float | sp.Expr | Series | None


@dataclass(frozen=True)
class MeanTerm:
    """`symbol` stands for the expectation of `inner`, which may hold the symbols of earlier means."""

    symbol: sp.Symbol
    inner: sp.Expr
    site: Site


@dataclass(frozen=True)
class MeanConstraint:
    """`excess`, a function of means, time and parameters, must be zero (`equality`) or at most zero."""

    relation: sp.Basic  # as the user wrote it
    excess: sp.Expr
    equality: bool
    site: Site
    bare: frozenset[sp.Symbol]  # written without Mean, which is right only where no noise arrives


@dataclass(frozen=True)
class SetConstraint:
    """A polynomial in the controls, of degree 1 or 2, that must be zero (`equality`) or at most zero."""

    relation: sp.Basic
    terms: Terms
    equality: bool


@dataclass(frozen=True)
class Draw:
    """A random variable that is drawn once a path."""

    symbol: sp.Symbol
    distribution: sp.Basic  # its arguments may hold canonical parameters


_PLAIN = {"names", "time", "states", "controls", "values", "horizon", "initial", "drift", "noises", "bounds"}
_PLAIN |= {"running_cost", "terminal_cost"}
_FEATURE_OF = {
    "diffusion": Feature.NOISE,
    "draws": Feature.RANDOM_VARIABLES,
    "random_parameters": Feature.RANDOM_PARAMETERS,
    "control_set": Feature.CONTROL_SET,
    "means": Feature.MEANS,
    "constraints": Feature.MEANS,
}


@dataclass(frozen=True, eq=False)
class Model:
    names: Renaming
    time: sp.Symbol
    states: tuple[sp.Symbol, ...]
    controls: tuple[sp.Symbol, ...]
    values: dict[sp.Symbol, Value]  # by parameter
    draws: tuple[Draw, ...]
    random_parameters: frozenset[sp.Symbol]
    horizon: sp.Expr
    initial: tuple[sp.Expr, ...]
    drift: tuple[sp.Expr, ...]
    diffusion: dict[tuple[int, int], sp.Expr]  # by (state, noise); zeros are left out
    noises: int
    running_cost: sp.Expr
    terminal_cost: sp.Expr
    bounds: tuple[tuple[sp.Expr | None, sp.Expr | None], ...]
    control_set: tuple[SetConstraint, ...]
    means: tuple[MeanTerm, ...]
    constraints: tuple[MeanConstraint, ...]

    @cached_property
    def features(self) -> frozenset[Feature]:
        """A field that `_FEATURE_OF` does not know fails here, so that no solver can pass over it."""
        present = {_FEATURE_OF[f.name] for f in fields(self) if f.name not in _PLAIN and getattr(self, f.name)}
        derived = {Feature.CONTROL_SET: self.has_control_set, Feature.MANY_STATES: len(self.states) > MESH_STATES}
        return frozenset(present | set(filter(derived.get, derived)))

    def evidence(self, feature: Feature) -> str | None:
        return "" if feature in self.features else None

    @property
    def is_random(self) -> bool:
        return not self.features <= SURE

    @property
    def has_control_set(self) -> bool:
        return bool(self.control_set) or any(side is not None for pair in self.bounds for side in pair)

    def shown(self, expr: sp.Basic) -> sp.Basic:
        """The expression in the user's own symbols, with each Mean written out."""
        return self.names.restore(expr)
