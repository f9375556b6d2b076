"""Uncertain drivers: what the user says of them, and the points that stand for that noise."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from bayesdm.formula.factors import Factor, transformed
from bayesdm.formula.rows import Rows, history_label
from bayesdm.formula.sources import CellSource
from bayesdm.formula.terms.offset import Offset
from bayesdm.formula.terms.term import Term
from bayesdm.observation.seasons import history_columns
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.new_data import NewData
from bayesdm.support.labels import listing, require_names
from bayesdm.support.times import as_times

type Correlation = pd.DataFrame | Mapping[tuple[str, str], float]


def sd_column(predictor: str) -> str:
    return f"noise sd of {predictor}"


def with_noise_columns(new: NewData, env_noise: Mapping[str, Any], time: str | None) -> NewData:
    """`new` with a column or layer of sds for each noisy predictor."""
    if not isinstance(env_noise, Mapping):
        raise TypeError(
            "env_noise maps predictors to sds, such as {'bio1': 0.5}. For correlated noise add "
            "env_correlation=, and for several climate models use ensemble=."
        )
    assign: Any = new.assign
    return assign(**{sd_column(name): _sds(new, name, sd, time) for name, sd in env_noise.items()})


def _sds(new: NewData, name: str, sd: Any, time: str | None) -> Any:
    is_table = isinstance(new, pd.DataFrame)
    if isinstance(sd, str):
        require_names([sd], new.columns if is_table else new.variables)
        return new[sd]
    if isinstance(sd, xr.DataArray) and isinstance(new, xr.Dataset):
        require_names(map(str, sd.dims), new.dims, "dimension")
        return xr.align(new, sd, join="exact")[1]
    if isinstance(sd, xr.DataArray | Mapping):
        by_time = sd.to_series() if isinstance(sd, xr.DataArray) else pd.Series(sd)
        sd = _at_times(new, name, by_time, time)
    elif isinstance(sd, pd.Series) and not (is_table and sd.index.equals(new.index)):
        sd = _at_times(new, name, sd, time)
    values = np.asarray(sd, float)
    if not (np.isfinite(values) & (values >= 0)).all():
        raise ValueError(f"The noise of {name!r} is an sd, so it must be finite and at least 0.")
    if values.ndim == 0:
        return float(values)
    length = len(new) if isinstance(new, pd.DataFrame) else new.sizes.get(time)
    if values.shape != (length,):
        raise ValueError(
            f"The noise of {name!r} has {values.size} values, but needs one for each "
            f"{'row' if is_table else 'time'}. Give one number, or a Series indexed by time."
        )
    return values if is_table else (time, values)


def _at_times(new: NewData, name: str, sd: pd.Series, time: str | None) -> np.ndarray:
    if time is None:
        raise ValueError(f"The noise of {name!r} varies by time, so name the times with time=.")
    if sd.index.has_duplicates:
        raise ValueError(
            f"The noise of {name!r} repeats a time. Give one sd for each time, or name a column."
        )
    times = as_times(new[time].to_numpy(), time)
    found = pd.Index(as_times(sd.index, f"the index of the noise of {name}")).get_indexer(times)
    if (found < 0).any():
        raise ValueError(
            f"The noise of {name!r} has no sd for {listing(times[found < 0])}. Add it."
        )
    return sd.to_numpy(float)[found]


@dataclass(frozen=True)
class Noise:
    """Normal noise on some predictors, as sets of quasi-random points."""

    names: list[str]
    positions: list[int]
    # For each predictor, the factors that are undefined below some value.
    restricted: list[list[Factor]]
    # (set, predictor, point). Each set has exactly mean 0, sd 1 and the correlation asked for.
    points: np.ndarray
    # The terms that read these predictors; and those of them that do so through `encode`.
    reached_terms: tuple[Term, ...] = ()
    encoded_terms: tuple[Term, ...] = ()
    # Of all the predictors, in the order of `Rows.x`.
    all_names: tuple[str, ...] = ()

    @classmethod
    def none(cls, sets: int) -> "Noise":
        return cls([], [], [], np.zeros((sets, 0, 1)))

    @property
    def count(self) -> int:
        return self.points.shape[2]

    def perturb(self, rows: Rows, which: int) -> Rows:
        """Each row once for each point of one set. A point moves all of a row's history."""
        inputs = {label: a.repeat(self.count, axis=0) for label, a in rows.inputs.items()}
        x = np.repeat(rows.x[:, :, None], self.count, axis=2)
        for i, (name, position) in enumerate(zip(self.names, self.positions, strict=True)):
            x[position] = self._moved(i, which, rows.x[position], rows.extra[sd_column(name)])
            if (history := rows.inputs.get(history_label(position))) is not None:
                sds = (rows.extra[each] for each in history_columns(rows.extra, [sd_column(name)]))
                moved = [self._moved(i, which, *pair) for pair in zip(history.T, sds, strict=False)]
                inputs[history_label(position)] = np.column_stack([a.ravel() for a in moved])
        x = x.reshape(len(x), len(rows) * self.count)
        for term in self.encoded_terms:
            inputs |= term.encode(
                CellSource(dict(zip(self.all_names, x, strict=True)), x.shape[1], {})
            )
        return Rows(x, inputs)

    def _moved(self, i: int, which: int, values: np.ndarray, sds: np.ndarray) -> np.ndarray:
        """(row, point): the values of the noisy predictor `i`."""
        sd, z = sds[:, None], self.points[which, i]
        if (sd < 0).any():
            raise ValueError(f"The noise of {self.names[i]!r} is an sd, so it may not be negative.")
        for factor in self.restricted[i]:
            transformed(factor, values)
        if self.restricted[i]:
            lowest = max(factor.bound or 0 for factor in self.restricted[i])
            z = _truncated(z, values[:, None] - lowest, sd)
        return values[:, None] + sd * z


def _truncated(z: np.ndarray, centre: np.ndarray, sd: np.ndarray) -> np.ndarray:
    """The same quantiles of a normal that is cut off `centre` below its mean."""
    above = special.ndtr(centre / np.where(sd > 0, sd, np.inf))
    return -special.ndtri(special.ndtr(-z) * above)


def make_noise(
    fit: Fit,
    names: list[str],
    correlation: Correlation | None,
    sets: int,
    count: int,
    random_seed: int,
) -> Noise:
    """Independent sets of at least `count` scrambled Sobol' points; one point without noise."""
    design, positions = fit.design, [fit.position(name) for name in names]
    if labelled := [name for name in names if design.predictors[design.position(name)].levels]:
        raise ValueError(f"{listing(labelled)} holds categories, which take no sd. Use ensemble=.")
    root = _correlation_root(names, correlation)
    if not names:
        return Noise.none(sets)
    # Such as an offset, whose column is also a predictor.
    encoded = [
        term
        for term in design.terms
        if term.role != "group"
        and set(term.columns) & set(names)
        and set(term.columns) <= set(design.names)
    ]
    reached = [
        term for term in design.terms if term in encoded or set(term.predictors) & set(names)
    ]
    terms = fit.design.all_terms
    factors = [factor for term in terms for product in term.products for factor in product]
    factors += [term.factor for term in terms if isinstance(term, Offset)]
    restricted = [
        [f for f in factors if f.column == name and f.bound is not None] for name in names
    ]
    generators = np.random.default_rng(random_seed).spawn(sets)
    points = root @ np.array([_standard_points(len(names), count, rng) for rng in generators])
    return Noise(
        names, positions, restricted, points, tuple(reached), tuple(encoded), tuple(design.names)
    )


def _standard_points(dimensions: int, count: int, rng: np.random.Generator) -> np.ndarray:
    from scipy.stats import qmc

    doublings = int(np.ceil(np.log2(max(count, 4 * dimensions))))
    z = special.ndtri(qmc.Sobol(dimensions, seed=rng).random_base2(doublings).T + 2.0**-31)
    z -= z.mean(axis=1, keepdims=True)
    # With exact first and second moments, a linear model's variance has no error from the points.
    left, _, right = np.linalg.svd(z, full_matrices=False)
    return left @ right * np.sqrt(z.shape[1])


def _correlation_root(names: list[str], correlation: Correlation | None) -> np.ndarray:
    matrix = np.eye(len(names))
    pairs: Any = correlation.stack() if isinstance(correlation, pd.DataFrame) else correlation
    pairs = {} if pairs is None else pairs
    if not (hasattr(pairs, "keys") and all(np.shape(pair) == (2,) for pair in dict(pairs))):
        raise ValueError("env_correlation is a DataFrame, or such as {('bio1', 'bio12'): -0.4}.")
    given: dict[frozenset[str], float] = {}
    for pair, value in pairs.items():
        require_names(pair, names, "predictor in env_noise named")
        expected = given.setdefault(frozenset(pair), 1 if pair[0] == pair[1] else value)
        if not np.isclose(value, expected):
            raise ValueError("env_correlation must be symmetric, with ones on its diagonal.")
        i, j = map(names.index, pair)
        matrix[i, j] = matrix[j, i] = value
    variances, axes = np.linalg.eigh(matrix)
    if (variances < -1e-8).any():
        raise ValueError(
            "No noise can have the correlations in env_correlation. Each must lie from -1 to 1, "
            "and together they must form a positive semi-definite matrix."
        )
    return axes * np.sqrt(variances.clip(0)) @ axes.T
