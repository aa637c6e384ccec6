"""Random variables as piecewise-linear functions of one standard normal, so that kernels need only one generator."""

from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.errors import ProblemError

PIECES = 2048
_REACH = 6.5  # beyond the largest normal that a kernel draws

# SymPy's distributions in SciPy's terms. The others are inverted numerically from their density.
_IN_SCIPY: dict[str, Callable[..., Any]] = {
    "Normal": lambda stats, mean, std: stats.norm(mean, std),
    "LogNormal": lambda stats, mean, std: stats.lognorm(std, scale=np.exp(mean)),
    "Uniform": lambda stats, left, right: stats.uniform(left, right - left),
    "Exponential": lambda stats, rate: stats.expon(scale=1 / rate),
    "Gamma": lambda stats, k, theta: stats.gamma(k, scale=theta),
    "Beta": lambda stats, alpha, beta: stats.beta(alpha, beta),
    "ChiSquared": lambda stats, k: stats.chi2(k),
    "StudentT": lambda stats, nu: stats.t(nu),
    "Weibull": lambda stats, alpha, beta: stats.weibull_min(beta, scale=alpha),
}


def quantile_table(distribution: Any, name: Any) -> Array:
    """Knots, values and slopes, PIECES of each, for a distribution whose arguments are numbers."""
    from scipy import special

    try:
        if hasattr(distribution, "dict") or distribution.set.is_iterable:
            values, masses = _atoms(distribution)
            knots = special.ndtri(np.clip(np.cumsum(masses) - masses, 1e-15, 1 - 1e-15))
            table = np.pad([knots, values, 0 * values], [(0, 0), (0, PIECES - len(values))], mode="edge")
        else:
            knots = np.linspace(-_REACH, _REACH, PIECES + 1)
            values = _quantiles(distribution, special.ndtr(knots))
            table = np.array([knots[:-1], values[:-1], np.diff(values) / np.diff(knots)])
        if not np.all(np.isfinite(table)):
            raise ValueError("its arguments are out of range")
    except (TypeError, ValueError, RuntimeError) as error:
        raise ProblemError(
            f"The random variable {name} cannot be drawn: {error}. Check its arguments, or write it as a function of a "
            "Normal or Uniform one."
        ) from error
    return table.ravel()


def _atoms(distribution: Any) -> tuple[Array, Array]:
    if hasattr(distribution, "dict"):
        masses = {float(value): float(mass) for value, mass in distribution.dict.items()}
    else:
        masses = {}
        for value in distribution.set:
            masses[float(value)] = float(distribution.pdf(value))
            if len(masses) > PIECES or sum(masses.values()) > 1 - 1e-11:
                break
    if len(masses) > PIECES:
        raise ValueError(f"it takes more than {PIECES} values")
    values, weights = np.array(sorted(masses.items())).T
    return values, weights


def _quantiles(distribution: Any, levels: Array) -> Array:
    from scipy import stats

    kind = type(distribution).__name__.removesuffix("Distribution")
    if kind in _IN_SCIPY:
        return _IN_SCIPY[kind](stats, *map(float, distribution.args)).ppf(levels)
    from scipy.stats.sampling import NumericalInversePolynomial

    point = sp.Dummy(real=True)
    density = sp.lambdify(point, distribution.pdf(point), ["scipy", "numpy"])
    support = float(distribution.set.inf), float(distribution.set.sup)
    sizes = np.geomspace(1e-12, 1e12, 20_001)
    probes = np.concatenate([sizes, -sizes, support[0] + sizes])
    probes = probes[(support[0] < probes) & (probes < support[1])]
    with np.errstate(all="ignore"):
        centre = probes[np.nanargmax(density(probes) * np.abs(probes))]
        shape = type("Density", (), {"pdf": staticmethod(lambda x: float(np.nan_to_num(density(np.float64(x)))))})
        return NumericalInversePolynomial(shape(), center=centre, domain=support).ppf(levels)
