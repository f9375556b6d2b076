"""A term that a community's factors share, as one species sees it through its loadings."""

import json
from collections.abc import Callable, Hashable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.formula.columns import Predictor
from bayesdm.formula.lines import line_matrix
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.bias import Bias
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.offset import Offset
from bayesdm.formula.terms.term import Effect, Term
from bayesdm.posterior.species.views import FACTOR_FOREST, FACTORS, SITES
from bayesdm.support.streams import digest

_DONE = ContextVar[dict[Hashable, Any]]("done")


def is_shared(term: Term) -> bool:
    """Whether it belongs to the factors, and is neither a species' own nor the same for all."""
    return not isinstance(term, LinearTerm | Offset | Bias)


@contextmanager
def work_shared_by_species() -> Iterator[None]:
    """Within it, `once` remembers its results, so that a community's species share them."""
    token = _DONE.set(_DONE.get({}))
    try:
        yield
    finally:
        _DONE.reset(token)


def once[T](fit: Any, key: Hashable, work: Callable[[], T]) -> T:
    """The result of `work`, which may depend on the fit's draws and seed but not its species."""
    done, labels = _DONE.get({}), (own.tobytes() for own in fit.sample_coords.values())
    key = key, fit.idata[FACTORS].attrs["identity"], fit.random_seed, *labels
    if key not in done:
        done[key] = work()
    return done[key]


def factor_group(fit: Any, name: str = FACTORS) -> xr.Dataset:
    """A group at the fit's draws, since the user may have selected from the posterior alone."""
    group = fit.idata[name].to_dataset()
    group = group.expand_dims([dim for dim in fit.sample_coords if dim not in group.dims])
    is_aligned = all(np.array_equal(group[dim], own) for dim, own in fit.sample_coords.items())
    return group if is_aligned else group.sel(fit.sample_coords)


def draws_last(array: xr.DataArray) -> np.ndarray:
    """(..., draw), where draws run through the first chain and then the next."""
    values = array.transpose(..., "chain", "draw").to_numpy()
    draws = array.sizes["chain"] * array.sizes["draw"]
    return np.ascontiguousarray(values.reshape(*values.shape[:-2], draws))


def factor_fits(fit: Any) -> Iterator[Any]:
    """Each factor as a `Fit` of the formula's terms, given that of a species or of the sites."""
    group, sites = factor_group(fit), fit.idata[SITES].to_dataset()
    count = group.sizes["factor"]
    for k in range(count):
        identity = str(digest(json.dumps([sites.attrs["identity"], k])))
        groups = {
            "posterior": group.isel(factor=k, drop=True),
            "training": sites.assign_attrs(identity=identity),
        }
        if FACTOR_FOREST in fit.idata.children:
            forest = fit.idata[FACTOR_FOREST].to_dataset()
            groups["forest"] = forest.isel(tree=np.split(np.arange(forest.sizes["tree"]), count)[k])
        factor = xr.DataTree.from_dict(groups)
        factor.attrs = dict(fit.idata.attrs)
        yield type(fit)(factor, fit.options)


def factor_effects(fit: Any, term: Term, method: str = "effect") -> tuple[Effect, ...]:
    """What the term's `method` makes of each factor's draws."""
    return once(fit, (term, method), lambda: tuple(map(getattr(term, method), factor_fits(fit))))


def species_effect(fit: Any, term: Term, method: str) -> Effect:
    group, effects = factor_group(fit), factor_effects(fit, term, method)
    loadings = draws_last(group["loading"])
    if term.is_main:
        predictors = fit.design.predictors[: len(term.predictors)]
        return TreesAndLines(effects, loadings, predictors, draws_last(group["line"]))
    is_known = type(effects[0]).unseen_variance is Effect.unseen_variance
    return (LoadedEffect if is_known else LoadedRandomEffect)(effects, loadings)


def species_variance(fit: Any, term: Term) -> np.ndarray | None:
    """As `Term.variance`. The factors are independent."""
    each = (term.variance(factor, fit.rows, fit.weights) for factor in factor_fits(fit))
    return _weighted_sum(each, draws_last(factor_group(fit)["loading"]) ** 2)


def _weighted_sum(values: Iterable[np.ndarray | None], weights: np.ndarray) -> Any:
    total = None
    for each, weight in zip(values, weights, strict=True):
        if each is None:
            return None
        total = each * weight if total is None else np.add(total, each * weight, out=total)
    return total


@dataclass(frozen=True)
class LoadedEffect(Effect):
    effects: tuple[Effect, ...]
    loadings: np.ndarray  # (factor, draw)

    def __call__(self, rows: Rows) -> np.ndarray:
        return _weighted_sum((effect(rows) for effect in self.effects), self.loadings)

    def expected(self, rows: Rows) -> np.ndarray:
        return _weighted_sum((effect.expected(rows) for effect in self.effects), self.loadings)

    def drift_variance(self, rows: Rows) -> np.ndarray | None:
        return self._variance(lambda effect: effect.drift_variance(rows))

    def averaged_variance(self, rows: Rows) -> np.ndarray | None:
        return self._variance(lambda effect: effect.averaged_variance(rows))

    def _variance(self, of_factor: Callable[[Effect], np.ndarray | None]) -> np.ndarray | None:
        return _weighted_sum(map(of_factor, self.effects), self.loadings**2)


class LoadedRandomEffect(LoadedEffect):
    """Of a term that is drawn afresh at new places or groups, which forecasts give a part to."""

    def unseen_variance(self, rows: Rows) -> np.ndarray | None:
        return self._variance(lambda effect: effect.unseen_variance(rows))


@dataclass(frozen=True)
class TreesAndLines(LoadedEffect):
    """The data cannot tell a species' lines from the trees beside them, so they are one term."""

    predictors: tuple[Predictor, ...]
    lines: np.ndarray  # (column, draw)

    def __call__(self, rows: Rows) -> np.ndarray:
        values = super().__call__(rows)
        values += line_matrix(self.predictors, rows.x) @ self.lines
        return values

    def expected(self, rows: Rows) -> np.ndarray:
        return self(rows)
