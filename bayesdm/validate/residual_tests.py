"""Tests of quantile residuals. Each says what is amiss, and what would mend it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.special import chdtr, chdtrc, gammaincc, ndtr, ndtri

from bayesdm.families.family import Family
from bayesdm.validate.autocorrelation import Neighbourhood

# Six tests at this level raise a false alarm on about one right model in twenty.
SIGNIFICANT = 0.01
# In a large table any departure is significant, so it must also be big enough to matter: a ratio
# to what was expected, a correlation, and the shift of a residual in sds.
_NOTABLE_RATIO, _NOTABLE_TAIL, _NOTABLE_CORRELATION, _NOTABLE_SHIFT = 1.1, 1.5, 0.02, 0.1
# The share of the residuals at each end that is the tail.
_TAIL = 0.02
# A few residuals beyond this are a fault of the tail, and not of the dispersion.
_LARGEST_RESIDUAL = 4
_LEAST_CHANCE = 1e-12
_BINS, _FEWEST_IN_A_BIN, _FEWEST_TIMES = 5, 10, 3
_SIGN_FLIPS, _FLIPS_AT_ONCE = 1000, 50
_ADD = "Add the predictors, groups or field that the model lacks"


class Finding(NamedTuple):
    statistic: float = np.nan
    p_value: float = np.nan
    # What is amiss and its remedy; empty if the test is passed or does not apply.
    advice: str = ""


def _finding(statistic: float, p_value: float, is_notable: bool, advice: str) -> Finding:
    has_failed = is_notable and p_value < SIGNIFICANT
    return Finding(float(statistic), min(float(p_value), 1), advice if has_failed else "")


@dataclass(frozen=True)
class Residuals:
    """Arrays are (observation,)."""

    family: Family
    # Whether the response is a class, which has no dispersion or tail of its own.
    is_class: bool
    y: np.ndarray
    # The chances of less than what was observed, of no more, and of zero (or NaN).
    below: np.ndarray
    at_most: np.ndarray
    zero_chance: np.ndarray
    predictors: Mapping[str, np.ndarray]
    around: Neighbourhood | None
    times: np.ndarray | None
    has_field: bool
    # Whether it is a model of repeat surveys or a community, which take few families and no Hurdle.
    is_restricted: bool
    rng: np.random.Generator

    @cached_property
    def quantile(self) -> np.ndarray:
        """Uniform under a right model (Dunn and Smyth 1996)."""
        quantile = self.below + self.rng.random(len(self.y)) * (self.at_most - self.below)
        return quantile.clip(_LEAST_CHANCE, 1 - _LEAST_CHANCE)

    @cached_property
    def normal(self) -> np.ndarray:
        return ndtri(self.quantile)

    @cached_property
    def steady(self) -> np.ndarray:
        """`normal` averaged over its randomisation, whose noise would hide patterns; centred."""
        low, high = (ndtri(end.clip(0, 1)) for end in (self.below, self.at_most))
        drop = (np.exp(-(low**2) / 2) - np.exp(-(high**2) / 2)) / np.sqrt(2 * np.pi)
        mass = self.at_most - self.below
        values = np.divide(drop, mass, out=self.normal.copy(), where=mass > 1e-6)
        values = values.clip(-_LARGEST_RESIDUAL, _LARGEST_RESIDUAL)
        return values - values.mean()


def dispersion(residuals: Residuals) -> Finding:
    """The mean square of the normal residuals, which should be 1."""
    if residuals.is_class:
        return Finding()
    count, family = len(residuals.y), residuals.family
    squares = np.minimum(residuals.normal**2, _LARGEST_RESIDUAL**2).sum()
    ratio, p_value = squares / count, 2 * min(chdtr(count, squares), chdtrc(count, squares))
    remedy = "Choose a family with a heavier tail, or add what the model lacks."
    if ratio < 1:
        other = "" if residuals.is_restricted else ", or choose a family with its own dispersion"
        remedy = f"Look for rows that are copies{other}."
    elif residuals.is_restricted:
        remedy = f"{_restricted_remedy(family)}."
    elif family.needs_size:
        remedy = "Give each row an intercept of its own, with (1|row)."
    elif family.is_discrete and not family.parameters:
        remedy = "Use family='negative_binomial'."
    how, width = ("more", "narrow") if ratio > 1 else ("less", "wide")
    advice = (
        f"The observations scatter {how} than the model expects (the residuals' variance is "
        f"{ratio:.2f}, not 1), so its intervals are too {width}. {remedy}"
    )
    return _finding(ratio, p_value, _is_far_from_one(ratio), advice)


def zeros(residuals: Residuals) -> Finding:
    """The number of zeros, over the number expected."""
    chance, found = residuals.zero_chance.clip(0, 1), np.count_nonzero(residuals.y == 0)
    if np.isnan(chance).any() or not (found or chance.any()):
        return Finding()
    expected, sd = max(chance.sum(), _LEAST_CHANCE), np.sqrt(chance @ (1 - chance))
    p_value = 2 * ndtr(-max(abs(found - expected) - 0.5, 0) / max(sd, 0.5))
    remedy = "Model the zeros apart, with Hurdle"
    remedy += (
        " or a zero-inflated family." if found > expected and residuals.family.is_discrete else "."
    )
    if residuals.family.has_extra_zeros:
        remedy = "Give the zeros predictors of their own, as the presence part of a Hurdle does."
    if residuals.is_restricted or residuals.family.needs_size:
        remedy = f"{_restricted_remedy(residuals.family) if found > expected else _ADD}."
    advice = f"There are {found:,} zeros, where the model expects {expected:,.0f}. {remedy}"
    # Where most rows are zeros, it is the others whose number is off.
    others = (len(chance) - found + 0.5) / (len(chance) - expected + 0.5)
    is_notable = _is_far_from_one(found / expected) or _is_far_from_one(others)
    return _finding(found / expected, p_value, is_notable, advice)


def tail(residuals: Residuals) -> Finding:
    """How far the most extreme 2% lie beyond where they should start, over what is expected.

    On the scale of minus the log of its tail chance, each excess is a standard exponential.
    """
    from scipy.stats import binom

    if residuals.is_class:
        return Finding()
    quantile, count = residuals.quantile, len(residuals.y)
    high, low = (np.log(_TAIL / chance).clip(0).sum() for chance in (1 - quantile, quantile))
    excess, numbers = max(high, low), np.arange(1, count + 1)
    p_value = 2 * binom.pmf(numbers, count, _TAIL) @ gammaincc(numbers, excess) if excess else 1
    ratio = excess / (count * _TAIL)
    remedy = _restricted_remedy if residuals.is_restricted else _heavier_tail
    advice = (
        f"The {'highest' if high > low else 'lowest'} observations are more extreme than the "
        f"model allows ({ratio:.1f} times the expected excess), so a few rows sway it. Check them "
        f"for errors. {remedy(residuals.family)}."
    )
    return _finding(ratio, p_value, ratio > _NOTABLE_TAIL, advice)


def _restricted_remedy(family: Family) -> str:
    return "Use family='negative_binomial'" if family.name == "poisson" else _ADD


def _heavier_tail(family: Family) -> str:
    """A remedy that this response can take, and that the model does not have already."""
    own = getattr(family, "above_zero", family)
    if family.is_gaussian:
        return "Use family='student_t', or for positive amounts 'lognormal'"
    if family.link.is_log and family.is_discrete:
        if "alpha" not in own.parameters:
            return "Use family='negative_binomial', or give each row an intercept with (1|row)"
    elif family.link.is_log and own.has_extra_zeros:
        return "Use a Hurdle, whose amounts learn how heavy their tail is"
    elif family.link.is_log and "Q" not in own.parameters:
        return "For the amounts, use family='generalised_gamma'"
    return "Add what the model lacks, or give each row an intercept with (1|row)"


def curves(residuals: Residuals) -> Finding:
    """How far the mean residual differs between fifths of a predictor, for the worst of them."""
    found = {name: _shift(residuals.steady, x) for name, x in residuals.predictors.items()}
    if not (tested := {name: pair for name, pair in found.items() if pair is not None}):
        return Finding()
    name = min(tested, key=lambda name: tested[name][1])
    shift, p_value = tested[name]
    advice = (
        f"The residuals rise and fall with {name}, so the model misses the shape of its effect. "
        f"Give it a freer curve, with s({name}) or more trees."
    )
    return _finding(shift, p_value * len(tested), shift > _NOTABLE_SHIFT, advice)


def _shift(values: np.ndarray, x: np.ndarray) -> tuple[float, float] | None:
    """The root mean square of the bins' means, in sds, and its p-value."""
    values, bins = values[~np.isnan(x)], quantile_bins(x[~np.isnan(x)], _BINS)
    sizes, sums, squares = (np.bincount(bins, weights) for weights in (None, values, values**2))
    if np.count_nonzero(kept := sizes >= _FEWEST_IN_A_BIN) < 2 or not values.std():
        return None
    sizes, sums = sizes[kept], sums[kept]
    # In a bin of absences alone the residuals are tiny and alike, so the variance has a floor.
    variances = np.maximum(squares[kept], sizes * values.var())
    shift = np.sqrt(np.sum(sums**2 / sizes) / sizes.sum()) / values.std()
    return shift, chdtrc(len(sizes) - 1, np.sum(sums**2 / variances))


def quantile_bins(x: np.ndarray, count: int) -> np.ndarray:
    """Each value's bin, from 0. Bins hold about equally many, and equal values stay together."""
    _, positions, sizes = np.unique(x, return_inverse=True, return_counts=True)
    middles = (sizes.cumsum() - sizes / 2) / max(len(x), 1)
    return np.unique((middles * count).astype(int), return_inverse=True)[1][positions]


def space(residuals: Residuals) -> Finding:
    """Moran's I among each place's nearest neighbours."""
    if (around := residuals.around) is None:
        return Finding()
    means = around.place_means(residuals.steady)
    morans_i = around.morans_i(residuals.steady)
    p_value = _sign_flip_test(means - means.mean(), lambda z: around.weights @ z, residuals.rng)
    design_effect = getattr(residuals.family, "design_effect", 1)
    advice = spatial_advice(morans_i, residuals.has_field, design_effect)
    return _finding(morans_i, p_value, morans_i >= _NOTABLE_CORRELATION, advice)


def spatial_advice(morans_i: float, has_field: bool, design_effect: float) -> str:
    result = "so its intervals are likely too narrow"
    if design_effect > 1:
        result = "for which its intervals have been widened"
    remedy = "A field() in BART or GLM would model it."
    if has_field:
        remedy = "It may change with time, as field(time=year) allows."
    return (
        f"Nearby residuals are alike (Moran\N{RIGHT SINGLE QUOTATION MARK}s I {morans_i:.2f}). The "
        f"model misses a spatial pattern, {result}. {remedy}"
    )


def time(residuals: Residuals) -> Finding:
    """The correlation between residuals at one time, and at half the weight, at the next."""
    if residuals.times is None:
        return Finding()
    is_known = ~np.isnan(residuals.times)
    times, positions = np.unique(residuals.times[is_known], return_inverse=True)
    values = residuals.steady[is_known]
    if len(times) < _FEWEST_TIMES or not values.any():
        return Finding()
    at_time = sparse.csr_array((np.ones(len(values)), (positions, np.arange(len(values)))))
    adjacent = sparse.diags_array([0.5, 1, 0.5], offsets=[-1, 0, 1], shape=(len(times),) * 2)

    def of_neighbours(z: np.ndarray) -> np.ndarray:
        return (adjacent @ (at_time @ z))[positions] - z

    pairs = of_neighbours(np.ones(len(values))).sum()
    correlation = values @ of_neighbours(values) / (pairs * np.mean(values**2))
    advice = (
        f"Residuals that are close in time are alike (correlation {correlation:.2f}), so the "
        "intervals of trends and totals are too narrow. Add (1|year) or walk(year), or for one "
        "series, ar1=."
    )
    p_value = _sign_flip_test(values, of_neighbours, residuals.rng)
    return _finding(correlation, p_value, correlation >= _NOTABLE_CORRELATION, advice)


def _sign_flip_test(
    values: np.ndarray, of_neighbours: Callable[[np.ndarray], np.ndarray], rng: np.random.Generator
) -> float:
    """The chance of so much likeness between neighbours, if each value had a random sign.

    Shuffling would assume one variance everywhere, which counts and presences do not have.
    """
    likeness, as_high = values @ of_neighbours(values), 0
    for _ in range(_SIGN_FLIPS // _FLIPS_AT_ONCE):
        flipped = values[:, None] * rng.choice([-1.0, 1.0], (len(values), _FLIPS_AT_ONCE))
        as_high += int(((flipped * of_neighbours(flipped)).sum(axis=0) >= likeness).sum())
    return (as_high + 1) / (_SIGN_FLIPS + 1)


def _is_far_from_one(ratio: float) -> bool:
    return not 1 / _NOTABLE_RATIO < ratio < _NOTABLE_RATIO


TESTS = {test.__name__: test for test in (dispersion, zeros, tail, curves, space, time)}
