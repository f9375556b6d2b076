"""The fits of many species, made ready to be added up at new rows."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, cast

import numpy as np
import xarray as xr

from bayesdm.formula.columns import Predictor, level_positions
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.term import Effect
from bayesdm.models.levels import affordable_draws
from bayesdm.posterior.combined import Combined, HeldPredictor
from bayesdm.posterior.fit import Fit, level_fits
from bayesdm.posterior.levels import has_levels
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.observations import observed
from bayesdm.posterior.options import Options
from bayesdm.support.checks import check_count
from bayesdm.support.labels import Label, listing
from bayesdm.support.parallel import run_threads
from bayesdm.validate.thresholds import Threshold, describe_threshold, threshold_draws

type Fits = xr.DataTree | Mapping[Any, xr.DataTree | bool]

_MOST_DRAWS = 1000


@dataclass(frozen=True)
class _Species:
    predictor: LinearPredictor
    draws: int
    # (draw,): the prediction from which it counts as present, or None to count its chance.
    threshold: np.ndarray | None
    # How it is counted, in words.
    rule: str

    def presence(self, rows: Rows) -> np.ndarray:
        """(row, draw): its share of the richness, from 0 to 1."""
        family = self.predictor.design.family
        if self.threshold is not None:
            return self.predictor(rows, "response") >= self.threshold
        if family.is_binary:
            return self.predictor(rows, "response")
        eta, parameters = self.predictor(rows), self.predictor.parameters(rows)
        return family.chance_above_zero(eta, parameters)


@dataclass(frozen=True)
class _EverySpecies(Combined):
    """Reads new data for all the species at once."""

    kind = "community"

    def encode(self, source: Source) -> dict[str, np.ndarray]:
        """Species mostly read the same values, which a long table cannot afford a copy of each."""
        inputs, last = {}, dict[str, np.ndarray]()
        for position, design in enumerate(self.designs):
            for label, values in (pair for t in design.terms for pair in t.encode(source).items()):
                if label not in last or not np.array_equal(values, last[label], equal_nan=True):
                    last[label] = values
                inputs[f"{position}/{label}"] = last[label]
        return inputs

    def effect(self, fit: Any) -> Effect:
        raise TypeError("Species share no linear predictor.")


@dataclass(frozen=True)
class Community:
    """It holds arrays and no fit, so it can be sent to a Dask worker."""

    design: Design
    species: tuple[_Species, ...]
    draws: int
    # For each species that has no fit because it never varied: whether it was found everywhere.
    constants: tuple[bool, ...]

    @classmethod
    def of(
        cls, fits: Fits, threshold: Threshold | None, draws: int | None, options: Options
    ) -> Self:
        trees = _by_name(fits)
        if draws is None:
            draws = min(affordable_draws(len(trees)), _MOST_DRAWS)
        check_count("draws", draws, least=2)
        # Fits in the first two saved formats have no random stream of their own.
        seeds = np.random.SeedSequence(options.random_seed).generate_state(len(trees))

        def read(task: tuple[Label, int]) -> _Species | bool:
            name, seed = task
            if isinstance(tree := trees[name], bool):
                return tree
            try:
                fit = Fit(tree, options.replace(random_seed=seed, cores=1))
                return _species(fit, threshold, draws)
            except ValueError as error:
                raise ValueError(f"For the species {name!r}: {error}") from error

        tasks = list(zip(trees, seeds.tolist(), strict=True))
        found = run_threads(read, tasks, options.cores, options.progressbar, "Reading fits")
        fitted = {n: one for n, one in zip(trees, found, strict=True) if isinstance(one, _Species)}
        species, constants = list(fitted.values()), (one for one in found if isinstance(one, bool))
        if not species:
            raise ValueError("Richness needs a fit of at least one species. Add one.")
        if len({one.draws == 1 for one in species}) > 1:
            raise ValueError(
                "Some of these fits have a posterior and others a single estimate, so their sum "
                "has no interval. Fit every species with one kind of model."
            )
        designs = tuple(one.predictor.design for one in species)
        terms = (_EverySpecies(tuple(map(str, fitted)), designs),)
        design = replace(designs[0], predictors=_common_predictors(designs), terms=terms)
        return cls(design, tuple(species), min(one.draws for one in species), tuple(constants))

    @property
    def values_per_row(self) -> int:
        """Each species may read a few values of its own, such as its groups."""
        return self.draws + 2 * len(self.species)

    @property
    def attrs(self) -> dict[str, Any]:
        rules = " or ".join(dict.fromkeys(one.rule for one in self.species))
        count = len(self.species) + len(self.constants)
        rule = f"The sum over {count:,} species, draw by draw, of {rules}."
        if everywhere := sum(self.constants):
            rule += f" {everywhere:,} found at every site count as present everywhere."
        return {"species": count, "draws": self.draws, "rule": rule}

    def presences(self, rows: Rows) -> Iterator[np.ndarray]:
        """(row, draw) for one species after another."""
        for position, one in enumerate(self.species):
            own = HeldPredictor(position, self.design.predictors, one.predictor).own_rows(rows)
            yield one.presence(own)[:, : self.draws]
        for is_found in self.constants:
            yield np.full((len(rows), self.draws), is_found)


def _by_name(fits: Fits) -> Mapping[Any, xr.DataTree | bool]:
    if isinstance(fits, xr.DataTree) and has_levels(fits):
        constants = dict(json.loads(fits.attrs.get("constant", "[]")))
        failed = [name for name, _ in json.loads(fits.attrs.get("failed", "[]"))]
        if unknown := [name for name in failed if name not in constants]:
            raise ValueError(
                f"The fit of {listing(unknown)} failed, so the richness would be too low. "
                "attrs['failed'] gives the cause. To count only the species that were fitted, "
                "pass bayesdm.level_fits(fits)."
            )
        return level_fits(fits) | constants
    if isinstance(fits, Mapping) and not isinstance(fits, xr.DataTree) and fits:
        return cast(Mapping[Any, xr.DataTree | bool], fits)
    raise ValueError(
        "Richness needs a fit for each species. Give the result of fit(table, by='species') or "
        "fit(table, species=[...]), or a dict of fits by name."
    )


def _species(fit: Fit, threshold: Threshold | None, draws: int) -> _Species:
    fit = fit.thinned(draws)
    if threshold is None and fit.is_relative:
        threshold = "auto"
    if threshold is None:
        return _Species(fit.linear_predictor, fit.n_draws, None, _chance_rule(fit))
    cuts = threshold_draws(fit, threshold)
    if fit.family.is_binary:
        rule = f"whether it reaches its threshold ({describe_threshold(fit, threshold)})"
    else:
        rule = f"whether its expected response reaches {threshold:g}"
    return _Species(fit.linear_predictor, fit.n_draws, cuts, rule)


def _chance_rule(fit: Fit) -> str:
    family = fit.family
    if family.is_binary:
        return "its probability of presence"
    if family.has_zeros and observed(fit).has_density:
        return (
            f"the probability that its {'count' if family.is_discrete else 'amount'} is above zero"
        )
    raise ValueError(
        f"The {family} family gives no probability of presence. Give the threshold= from which a "
        "species counts as present."
    )


def _common_predictors(designs: Sequence[Design]) -> tuple[Predictor, ...]:
    """Each predictor with the range, or the levels, that every species has seen."""
    common: dict[str, Predictor] = {}
    for own in (predictor for design in designs for predictor in design.predictors):
        known = common.get(own.name, own)
        if (known.levels is None) != (own.levels is None):
            raise ValueError(
                f"{own.name!r} is a category for some species and a number for others."
            )
        known = replace(known, may_be_missing=known.may_be_missing and own.may_be_missing)
        if known.levels is None or own.levels is None:
            known = replace(known, low=max(known.low, own.low), high=min(known.high, own.high))
        else:
            is_shared = ~np.isnan(level_positions(known.levels, own.levels))
            levels = tuple(
                level for level, kept in zip(known.levels, is_shared, strict=True) if kept
            )
            known = replace(known, levels=levels, high=len(levels) - 1)
        common[own.name] = known
    return tuple(common.values())
