"""The fits of many species, made ready to be added up at new rows."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import xarray as xr

from bayesdm.formula.columns import Predictor, level_positions
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import Source
from bayesdm.formula.terms.term import Effect
from bayesdm.models.levels import affordable_draws
from bayesdm.posterior.combined import Combined, HeldPredictor
from bayesdm.posterior.community.joint import CommunityFit, JointPredictor
from bayesdm.posterior.fit import Fit, level_fits
from bayesdm.posterior.levels import failed_levels, has_levels
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.observations import observed
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.effects import work_shared_by_species
from bayesdm.posterior.species.views import is_community
from bayesdm.support.checks import check_count
from bayesdm.support.labels import Label, listing
from bayesdm.support.parallel import run_threads
from bayesdm.validate.thresholds import Threshold, describe_threshold, threshold_draws

type Fits = xr.DataTree | Mapping[Any, xr.DataTree | bool]

_MOST_DRAWS = 1000


@dataclass(frozen=True)
class _Rule:
    """How one species is counted."""

    # (draw,): the prediction from which it counts as present, or None to count its chance.
    threshold: np.ndarray | None
    words: str

    def presence(self, predictor: LinearPredictor, rows: Rows) -> np.ndarray:
        """(row, draw): its share of the richness, from 0 to 1."""
        family = predictor.design.family
        if self.threshold is not None:
            return predictor(rows, "response") >= self.threshold
        if family.is_binary:
            return predictor(rows, "response")
        return family.chance_above_zero(predictor(rows), predictor.parameters(rows))


class _Species(NamedTuple):
    predictor: LinearPredictor
    draws: int
    rule: _Rule
    is_in_community: bool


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
class Assemblage(ABC):
    """It holds arrays and no fit, so it can be sent to a Dask worker."""

    design: Design
    rules: tuple[_Rule, ...]
    draws: int
    # For each species that has no fit because it never varied: whether it was found everywhere.
    constants: tuple[bool, ...]

    @property
    @abstractmethod
    def values_per_row(self) -> int: ...

    @property
    def attrs(self) -> dict[str, Any]:
        rules = " or ".join(dict.fromkeys(rule.words for rule in self.rules))
        count = len(self.rules) + len(self.constants)
        rule = f"The sum over {count:,} species, draw by draw, of {rules}."
        if everywhere := sum(self.constants):
            rule += f" {everywhere:,} found at every site count as present everywhere."
        return {"species": count, "draws": self.draws, "rule": rule}

    def presences(self, rows: Rows) -> Iterator[np.ndarray]:
        """(row, draw) for one species after another."""
        for rule, (predictor, own) in zip(self.rules, self._predictors(rows), strict=True):
            yield rule.presence(predictor, own)[:, : self.draws]
        for is_found in self.constants:
            yield np.full((len(rows), self.draws), is_found)

    def survey_quantiles(self, surveys: int, rng: np.random.Generator) -> np.ndarray:
        """(species, survey, draw), uniform: a survey finds a species whose chance exceeds it."""
        if any(rule.threshold is not None for rule in self.rules):
            raise ValueError(
                "survey=True needs each species' probability of presence, and these are cut at a "
                "threshold. Leave out survey, or for fits to surveys leave out threshold."
            )
        return rng.random((len(self.rules) + len(self.constants), surveys, self.draws), np.float32)

    @abstractmethod
    def _predictors(self, rows: Rows) -> Iterator[tuple[LinearPredictor, Rows]]:
        """Each species' predictor, with the rows as it reads them."""


@dataclass(frozen=True)
class _Separate(Assemblage):
    predictors: tuple[LinearPredictor, ...]
    are_independent: bool

    @property
    def values_per_row(self) -> int:
        """Each species may read a few values of its own, such as its groups."""
        return self.draws + 2 * len(self.rules)

    def survey_quantiles(self, surveys: int, rng: np.random.Generator) -> np.ndarray:
        if not self.are_independent:
            raise ValueError("For survey=True, give the whole fit of the Community.")
        return super().survey_quantiles(surveys, rng)

    def _predictors(self, rows: Rows) -> Iterator[tuple[LinearPredictor, Rows]]:
        for position, one in enumerate(self.predictors):
            yield one, HeldPredictor(position, self.design.predictors, one).own_rows(rows)


@dataclass(frozen=True)
class _Joint(Assemblage):
    predictor: JointPredictor
    noise_loadings: np.ndarray  # (species, factor, draw)

    @property
    def values_per_row(self) -> int:
        return self.predictor.values_per_row

    def survey_quantiles(self, surveys: int, rng: np.random.Generator) -> np.ndarray:
        """The species of one survey share their site's noise."""
        quantiles, loadings = super().survey_quantiles(surveys, rng), self.noise_loadings
        noise = rng.standard_normal((surveys, *loadings.shape[1:]))
        own = rng.standard_normal((len(loadings), surveys, self.draws))
        own *= np.sqrt(1 - np.square(loadings).sum(axis=1, keepdims=True))
        latents = own + np.einsum("skd,rkd->srd", loadings, noise)
        quantiles[: len(loadings)] = self.predictor.least_chances(latents, rng)
        return quantiles

    def _predictors(self, rows: Rows) -> Iterator[tuple[LinearPredictor, Rows]]:
        return ((one, rows) for one in self.predictor.at(rows))


def assemblage_of(
    fits: Fits, threshold: Threshold | None, draws: int | None, options: Options
) -> Assemblage:
    if is_community(fits) and options.component is None:
        return _joint(CommunityFit(cast(xr.DataTree, fits), options), threshold, draws)
    trees = _by_name(fits)
    draws = _most_draws(draws, len(trees))
    # Fits in the first two saved formats have no random stream of their own.
    seeds = np.random.SeedSequence(options.random_seed).generate_state(len(trees))

    def read(task: tuple[Label, int]) -> _Species | bool:
        name, seed = task
        if isinstance(tree := trees[name], bool):
            return tree
        with _naming(name):
            fit = Fit(tree, options.replace(cores=1))
            # The species of a community share what their factors draw at new places.
            fit = (fit if fit.is_in_community else fit.with_options(random_seed=seed)).thinned(
                draws
            )
            return _Species(
                fit.linear_predictor, fit.n_draws, _rule(fit, threshold), fit.is_in_community
            )

    tasks = list(zip(trees, seeds.tolist(), strict=True))
    found = run_threads(read, tasks, options.cores, options.progressbar, "Reading fits")
    fitted = {n: one for n, one in zip(trees, found, strict=True) if isinstance(one, _Species)}
    if not fitted:
        raise ValueError("Richness needs a fit of at least one species. Add one.")
    predictors, counts, rules, are_joint = zip(*fitted.values(), strict=True)
    if len({count == 1 for count in counts}) > 1:
        raise ValueError(
            "Some of these fits have a posterior and others a single estimate, so their sum "
            "has no interval. Fit every species with one kind of model."
        )
    designs = tuple(one.design for one in predictors)
    terms = (_EverySpecies(tuple(map(str, fitted)), designs),)
    design = replace(designs[0], predictors=_common_predictors(designs), terms=terms)
    constants = tuple(one for one in found if isinstance(one, bool))
    return _Separate(design, rules, min(counts), constants, predictors, sum(are_joint) < 2)


@work_shared_by_species()
def _joint(community: CommunityFit, threshold: Threshold | None, draws: int | None) -> _Joint:
    constants = tuple(_constants(community.idata).values())
    community = community.thinned(_most_draws(draws, len(community.species) + len(constants)))
    fit, rules = community.sites, []
    if threshold is None and not fit.is_relative:
        rules = [_rule(fit, None)] * len(community.species)
    for name, tree in () if rules else level_fits(community.idata).items():
        with _naming(name):
            rules.append(_rule(Fit(tree, fit.options), threshold))
    joint = community.predictor, community.noise_loadings
    return _Joint(fit.design, tuple(rules), fit.n_draws, constants, *joint)


def _most_draws(draws: int | None, species: int) -> int:
    draws = min(affordable_draws(species), _MOST_DRAWS) if draws is None else draws
    check_count("draws", draws, least=2)
    return draws


@contextmanager
def _naming(species: Label) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise ValueError(f"For the species {species!r}: {error}") from error


def _constants(fits: xr.DataTree) -> dict[Label, bool]:
    constants = dict(json.loads(fits.attrs.get("constant", "[]")))
    if unknown := [name for name in failed_levels(fits) if name not in constants]:
        raise ValueError(
            f"The fit of {listing(unknown)} failed, so the richness would be too low. "
            "attrs['failed'] gives the cause. To count only the species that were fitted, "
            "pass bayesdm.level_fits(fits)."
        )
    return constants


def _by_name(fits: Fits) -> Mapping[Any, xr.DataTree | bool]:
    if isinstance(fits, xr.DataTree) and has_levels(fits):
        return level_fits(fits) | _constants(fits)
    if isinstance(fits, Mapping) and not isinstance(fits, xr.DataTree) and fits:
        return cast(Mapping[Any, xr.DataTree | bool], fits)
    raise ValueError(
        "Richness needs a fit for each species. Give the result of fit(table, by='species') or "
        "fit(table, species=[...]), or a dict of fits by name."
    )


def _rule(fit: Fit, threshold: Threshold | None) -> _Rule:
    if threshold is None and fit.is_relative:
        threshold = "auto"
    if threshold is None:
        return _Rule(None, _chance_rule(fit))
    cuts = threshold_draws(fit, threshold)
    if fit.family.is_binary:
        rule = f"whether it reaches its threshold ({describe_threshold(fit, threshold)})"
    else:
        rule = f"whether its expected response reaches {threshold:g}"
    return _Rule(cuts, rule)


def _chance_rule(fit: Fit) -> str:
    family = fit.family
    if family.is_binary:
        return "its probability of presence"
    if family.has_zeros and (fit.is_in_community or observed(fit).has_one_family):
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
