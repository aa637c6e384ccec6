"""Random variables as piecewise-linear functions of one standard normal, so that kernels need only one generator."""

import functools
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import sympy as sp

from symsoc.arrays import Array
from symsoc.errors import ProblemError

PIECES = 2048
_REACH = 6.5  # beyond the largest normal that a kernel draws
_NEGLIGIBLE = 1e-12  # of the probability, in each tail of a discrete variable
_MOST_MISSING = 1e-6  # of a density's mass
_MOST_MOVED = 128  # knots
_MOST_TRIED = 10 * PIECES  # values of a discrete variable, in looking for the likely ones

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
    # These may be infinite at an end of their range, which the inversion cannot take.
    "Arcsin": lambda stats, a, b: stats.arcsine(a, b - a),
    "BetaPrime": lambda stats, alpha, beta: stats.betaprime(alpha, beta),
    "F": lambda stats, d1, d2: stats.f(d1, d2),
    "PowerFunction": lambda stats, alpha, a, b: stats.powerlaw(alpha, a, b - a),
}
_DISCRETE_IN_SCIPY: dict[str, Callable[..., Any]] = {
    "Poisson": lambda stats, rate: stats.poisson(rate),
    "Binomial": lambda stats, n, p, *_: stats.binom(n, p),
}


def quantile_table(distribution: Any, name: Any) -> Array:
    """Knots, values and slopes, PIECES of each, for a distribution whose arguments are numbers."""
    from scipy import special

    try:
        if _kind(distribution) in _DISCRETE_IN_SCIPY or hasattr(distribution, "dict") or distribution.set.is_iterable:
            values, masses = _atoms(distribution)
            knots = special.ndtri(np.clip(np.cumsum(masses) - masses, 1e-15, 1 - 1e-15))
            table = np.pad([knots, values, 0 * values], [(0, 0), (0, PIECES - len(values))], mode="edge")
        else:
            knots, values = _knots(_quantile_function(distribution))
            table = np.array([knots[:-1], values[:-1], np.diff(values) / np.diff(knots)])
        if not np.all(np.isfinite(table)):
            raise ValueError("its arguments are out of range")
    except (TypeError, ValueError, RuntimeError) as error:
        raise ProblemError(
            f"The random variable {name} cannot be drawn: {error}. Check its arguments, or write it as a function of a "
            "Normal or Uniform one; or, if it has humps far apart, as b*first + (1 - b)*second with b from "
            "sympy.stats.Bernoulli."
        ) from error
    return table.ravel()


def _knots(quantile: Callable[[Array], Array]) -> tuple[Array, Array]:
    """Evenly spaced, but for those that move from the far tails to a leap: a line would fill the gap between humps."""
    from scipy.special import ndtr

    knots = np.linspace(-_REACH, _REACH, PIECES + 1)
    for moved in range(_MOST_MOVED + 1):
        middles = (knots[:-1] + knots[1:]) / 2
        values, masses = quantile(ndtr(knots)), np.diff(ndtr(knots))
        misplaced = masses * np.abs(quantile(ndtr(middles)) - (values[:-1] + values[1:]) / 2)
        worst, spread = np.argmax(misplaced), masses @ np.abs(values[1:] - np.median(values))
        if moved == _MOST_MOVED or not misplaced[worst] > _MOST_MISSING * spread:
            break
        knots = np.delete(np.insert(knots, worst + 1, middles[worst]), -2 if moved % 2 else 1)
    return knots, values


def _kind(distribution: Any) -> str:
    return type(distribution).__name__.removesuffix("Distribution")


def _atoms(distribution: Any) -> tuple[Array, Array]:
    from scipy import stats

    if (kind := _kind(distribution)) in _DISCRETE_IN_SCIPY:
        arguments = list(map(float, distribution.args))
        known = _DISCRETE_IN_SCIPY[kind](stats, *arguments)
        first, last = int(known.ppf(_NEGLIGIBLE)), int(known.isf(_NEGLIGIBLE))
        counts = np.arange(first, min(last, first + PIECES) + 1.0)
        masses: dict[float, float] = {}
        # A Binomial may give each success and each failure a value of its own.
        drawn = counts * arguments[2] + (arguments[0] - counts) * arguments[3] if kind == "Binomial" else counts
        for value, mass in zip(drawn, known.pmf(counts), strict=True):
            masses[value] = masses.get(value, 0.0) + mass
    elif hasattr(distribution, "dict"):
        masses = {float(value): float(mass) for value, mass in distribution.dict.items()}
    else:
        masses, total = {}, 0.0
        for value in itertools.islice(distribution.set, _MOST_TRIED):
            total += (mass := float(distribution.pdf(value)))
            if total > _NEGLIGIBLE:
                masses[float(value)] = mass
            if len(masses) > PIECES or total > 1 - 10 * _NEGLIGIBLE:
                break
        else:
            _require_whole(total)
    if len(masses) > PIECES:
        raise ValueError(f"it takes more than {PIECES} values")
    values, weights = np.array(sorted(masses.items())).T
    return values, weights


def _quantile_function(distribution: Any) -> Callable[[Array], Array]:
    from scipy import stats

    if (kind := _kind(distribution)) == "UniformSum":
        return functools.partial(_uniform_sum, int(distribution.n))
    if kind in _IN_SCIPY:
        return _IN_SCIPY[kind](stats, *map(float, distribution.args)).ppf
    from scipy.integrate import quad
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
        pdf = shape().pdf
        inverse = NumericalInversePolynomial(shape(), center=centre, domain=support)
        # The inversion stops where the density all but vanishes, and scales what it has found to 1.
        edges = inverse.ppf(np.linspace(0.25, 0.75, 65))
        _require_whole(2 * sum(quad(pdf, *piece, epsabs=_NEGLIGIBLE)[0] for piece in itertools.pairwise(edges)))
        return inverse.ppf


def _require_whole(mass: float) -> None:
    if not abs(mass - 1) <= _MOST_MISSING:
        raise ValueError(f"the mass found is {mass:.7g}, so its density has humps far apart, or does not sum to 1")


def _uniform_sum(count: int, levels: Array) -> Array:
    """Its density is a B-spline. SymPy's formula for it is a sum that cancels."""
    from scipy.interpolate import BSpline

    cdf = BSpline.basis_element(np.arange(count + 1.0)).antiderivative()
    low, width = np.zeros_like(levels), count / 2
    while width > np.spacing(float(count)):
        low, width = np.where(cdf(low + width) < levels, low + width, low), width / 2
    return low
