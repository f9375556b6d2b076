"""A weighted mixture of models. It stands here since its weights come from cross-validation."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.families.ordinal import Ordinal
from bayesdm.families.point_process import PointProcess
from bayesdm.formula.design import Design
from bayesdm.formula.preparation import Training
from bayesdm.models.composite.dynamic_occupancy import DynamicOccupancy
from bayesdm.models.composite.parts import (
    assemble_whole,
    combined_training,
)
from bayesdm.models.sampling import Sampling
from bayesdm.models.specification import Specification
from bayesdm.models.weights import prevalence_weights, record_prevalence
from bayesdm.observation.model import ObservationModel
from bayesdm.posterior.composites import as_member, with_components, with_observation_model
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.members import Members, with_odds_times
from bayesdm.posterior.observations import observed_kind
from bayesdm.posterior.observed import kinds_of_density
from bayesdm.posterior.options import Options
from bayesdm.records.meaning import has_background
from bayesdm.validate import stacking
from bayesdm.validate.folding import planned_folds
from bayesdm.validate.lending import choose_lender, model_of_spread
from bayesdm.validate.refitting import written_specification
from bayesdm.validate.trials import (
    SharedRows,
    Trial,
    held_out_columns,
    named_models,
    shared_rows,
    shared_weights,
)

_DRAWS = 1000
# The component that is fitted only to lend its spread.
_SPREAD = "(spread)"
# Unless the user sets them. Weights need only the folds' mean predictions and densities.
_FOLD_CHAINS, _FOLD_DRAWS = 4, 50


@dataclass(frozen=True, repr=False)
class Ensemble(Specification):
    """Several models, weighted by how well they predict held-out rows together.

    Each draw comes from one member, as often as its weight says, so an interval includes the
    members' disagreement. A member with a single estimate borrows its spread from a member with a
    posterior that outweighs it or is as flexible, or else from a BART fitted for that purpose.
    `component=` picks a member, and `ensemble_weights` lists them.

    Parameters
    ----------
    members
        Two or more specifications with one response, in a list or by name.
    method, folds, column, block_km
        The folds on which the weights are found, as in `make_folds`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"rain": range(60), "height": [i + i % 7 for i in range(60)]})
    >>> model = bd.Ensemble({"flat": bd.Linear("height ~ 1"), "line": bd.Linear("height ~ rain")})
    >>> fit = model.fit(table, chains=1, tune=20, draws=200, random_seed=1, progressbar=False)
    >>> bd.ensemble_weights(fit).round(1).to_dict()
    {'flat': 0.0, 'line': 1.0}

    References
    ----------
    Yao, Vehtari, Simpson and Gelman (2018), doi:10.1214/17-BA1091.
    """

    title = "a stacked ensemble"
    citation = "Yao et al. 2018"

    members: Any
    method: str = "auto"
    folds: int = 5
    column: str | None = None
    block_km: float | None = None

    def __post_init__(self) -> None:
        listed = list(self.members.values()) if isinstance(self.members, Mapping) else self.members
        are_models = isinstance(listed, Sequence) and len(listed) > 1
        if not are_models or not all(isinstance(model, Specification) for model in listed):
            raise TypeError(
                "An ensemble does its own fitting, so it takes two or more specifications, such as "
                "{'bart': bayesdm.BART(formula), 'forest': bayesdm.RandomForest(formula)}."
            )
        if any(isinstance(model, DynamicOccupancy) for model in listed):
            raise ValueError(
                "An ensemble cannot mix the histories of DynamicOccupancy. Compare the models with "
                "bayesdm.cross_validate, and keep the best."
            )
        object.__setattr__(self, "members", named_models(self.members))
        super().__post_init__()
        self._check_number("folds", 2, whole=True)
        self._check_number("block_km", 0, strict=True)

    @property
    def observation_model(self) -> ObservationModel | None:
        """That of the first member, with which the others must agree in what they measure."""
        return getattr(next(iter(self.members.values())), "observation_model", None)

    def prepare(self, table: pd.DataFrame) -> Training:
        rows = shared_rows(self.members, table)
        labelled = rows.table.set_axis(table.index[rows.table.index])
        term = Members(tuple(self.members), tuple(rows.designs.values()))
        training = self._training(term, labelled[rows.is_complete])
        return replace(training, partial_rows=tuple(labelled.index[~rows.is_complete]))

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        rows, rng = shared_rows(self.members, table), np.random.default_rng(sampling.random_seed)
        family, trial = _family(list(rows.designs.values())), self._trial(rows, sampling, rng)
        held_out = pd.DataFrame(held_out_columns(trial.run()))
        labelled, seeds = (
            rows.table.set_axis(table.index[rows.table.index]),
            rng.spawn(len(self.members)),
        )
        fits = [
            Fit(model.fit_with(labelled[rows.is_fitted(name)], sampling.replace(random_seed=seed)))
            for (name, model), seed in zip(self.members.items(), seeds, strict=True)
        ]
        complete, table = rows.table[rows.is_complete], labelled[rows.is_complete]
        stack = _stack(held_out, list(self.members), fits, table)
        written = dict(zip(self.members, map(written_specification, fits), strict=True))
        names, weights, factors = list(self.members), stack.weights, stack.odds_factors
        if (lender := choose_lender(fits, weights)) is None:
            model = model_of_spread(fits, family)
            lender, weights, factors = len(fits), np.append(weights, 0), [*factors, 1.0]
            fits.append(Fit(model.fit_with(table, sampling.replace(random_seed=rng.spawn(1)[0]))))
            names.append(_SPREAD)
        designs = tuple(fit.whole_design for fit in fits)
        term = Members(tuple(names), designs, tuple(factors), lender, widens=True)
        units = observed_kind(fits[0]).one_row_each(fits[0], complete).index
        whole = assemble_whole(
            self.replace(members=written),
            self._training(term, table.iloc[complete.index.get_indexer(units)]),
            _draws(weights, fits, lender, rng),
            draw_kind="stacked",
        )
        if (means := stack.held_out_mean.reindex(units)).notna().all():
            whole["training"]["held_out_mean"] = xr.DataArray(means.to_numpy(), dims="obs")
        whole["stacking"] = xr.Dataset(
            {"weight": ("member", stack.weights)},
            {"member": np.array(list(self.members), object)},
            {"folds": trial.folds.description, "criterion": stack.criterion},
        )
        if (observation := fits[0].observation_model) and observation.unit:
            read = [*(name for fit in fits for name in fit.given_table), self.column]
            given = table[list(dict.fromkeys(filter(None, read)))]
            with_observation_model(whole, observation, given)
        members = {name: as_member(fit.idata) for name, fit in zip(names, fits, strict=True)}
        is_relative = _is_relative(designs, table)
        return record_prevalence(with_components(whole, members), 0.5 if is_relative else None)

    def with_fewer_averaged_trees(self) -> Self:
        members = {name: model.with_fewer_averaged_trees() for name, model in self.members.items()}
        return self.replace(members=members)

    def _trial(self, rows: SharedRows, sampling: Sampling, rng: np.random.Generator) -> Trial:
        table, first = rows.table, next(iter(rows.designs.values()))
        plan = planned_folds(table, first, self.method, self.folds, self.column, self.block_km, rng)
        run = {
            "chains": sampling.chains or _FOLD_CHAINS,
            "draws": sampling.draws or _FOLD_DRAWS,
            "tune": sampling.tune,
            "thin": sampling.thin,
        }
        options = Options(cores=sampling.cores, progressbar=sampling.progressbar)
        seeds = rng.integers(2**63, size=plan.number)
        return Trial(self.members, rows, plan, seeds, run, options)

    def _training(self, term: Members, table: pd.DataFrame) -> Training:
        family = _family(term.designs)
        like = next((d for d in term.designs if d.family == family), None)
        like = like or replace(term.designs[0], size=None)
        reserved = (*like.reserved, *filter(None, [self.column]))
        like = replace(like, reserved=reserved, weights=shared_weights(term.designs))
        return combined_training(term, like, family, table)


@for_each_level
def ensemble_weights(idata: xr.DataTree) -> pd.Series:
    """The weight of each member of a fitted `Ensemble`. Its `attrs` say how they were found.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Ensemble([bd.Logistic("presence ~ bio1"), bd.Logistic("presence ~ 1")], folds=2)
    >>> fit = model.fit(bd.datasets.virtual_survey(100), chains=1, tune=20, draws=20, random_seed=0)
    >>> bd.ensemble_weights(fit).attrs["criterion"]
    'log score'
    """
    if "stacking" not in Fit(idata).idata.children:
        raise ValueError("This fit has no members. Fit bayesdm.Ensemble.")
    weights = idata["stacking"]["weight"].to_series()
    weights.attrs = dict(idata["stacking"].attrs)
    return weights


class _Stack(NamedTuple):
    weights: np.ndarray
    odds_factors: list[float]
    held_out_mean: pd.Series  # by position in the table
    criterion: str


def _stack(
    held_out: pd.DataFrame, names: list[str], fits: list[Fit], table: pd.DataFrame
) -> _Stack:
    by_model = held_out.pivot(index="row", columns="model")
    y, counts = (by_model[column][names[0]].to_numpy() for column in ("observed", "weight"))
    predicted, log_density = (by_model[c][names].to_numpy() for c in ("predicted", "log_density"))
    designs, factors = [fit.whole_design for fit in fits], [1.0] * len(fits)
    if designs[0].family.is_binary and designs[0].unit is None:
        if _is_relative(designs, table):
            # Both classes count alike, and in all as often as twice the presences.
            counts = prevalence_weights(y, counts, 0.5) * 2 * np.average(y, weights=counts)
        factors, predicted = _on_one_scale(fits, predicted, y, counts)
        # Where cells fill up, a suitability's odds are not proportional to those of a record.
        _, chances = _on_one_scale(fits, by_model["calibrated"][names].to_numpy(), y, counts)
        log_density = stacking.binary_log_density(y, chances)
    # A probability and a density cannot be compared.
    if np.isnan(log_density).any() or len(kinds_of_density(*designs)) > 1:
        criterion = "squared error"
        weights = stacking.weights_by_squared_error(predicted - y[:, None], counts)
    else:
        criterion, weights = "log score", stacking.weights_by_log_score(log_density, counts)
    thinned = [i for i, fit in enumerate(fits) if _models_thinning(fit)]
    if thinned and _is_relative(designs, table):
        # One record a cell is flatter than the intensity, so calibrating on those inflates every
        # member. A point process allows for that, and its own level is restored.
        excess = factors[max(thinned, key=weights.__getitem__)]
        factors = [factor / excess for factor in factors]
        predicted = with_odds_times(predicted, 1 / excess)
    return _Stack(weights, factors, pd.Series(predicted @ weights, by_model.index), criterion)


def _on_one_scale(
    fits: list[Fit], predicted: np.ndarray, y: np.ndarray, counts: np.ndarray
) -> tuple[list[float], np.ndarray]:
    """The factor on each member's odds, and the predictions (row, member) with those applied."""
    factors = [
        stacking.calibrating_factor(y, own, counts) if fit.is_relative else 1.0
        for fit, own in zip(fits, predicted.T, strict=True)
    ]
    return factors, np.column_stack(list(map(with_odds_times, predicted.T, factors)))


def _models_thinning(fit: Fit) -> bool:
    """Whether this is a point process of records that were reduced to one in each cell."""
    return fit.has_posterior and isinstance(fit.family, PointProcess) and fit.family.one_per_cell


def _is_relative(designs: Sequence[Design], table: pd.DataFrame) -> bool:
    """Whether the table holds background, with no survey to make a probability of it."""
    has_survey = any(design.family.has_survey for design in designs)
    first = designs[0]
    return first.family.is_binary and not has_survey and has_background(table, first.response)


def _family(designs: Sequence[Design]) -> Family:
    """The members' own, if they agree. A Gaussian one, as a forest is, goes with any other."""
    families = [design.family for design in designs]
    if families[0].is_multiclass:
        raise ValueError("An ensemble takes two classes or numbers. Model each class on its own.")
    if any(isinstance(family, Ordinal) and not family.are_numbers for family in families):
        raise ValueError(
            "An ensemble averages ordered classes as numbers. Give them as numbers, such as "
            f"table[{designs[0].response!r}].cat.codes."
        )
    if any(family.has_survey for family in families):
        if not all(family.has_survey for family in families):
            raise ValueError(
                "Only a point process can tell the table's records from its survey. Give every "
                "member family='point_process'."
            )
        return families[0]
    if families[0].is_binary:
        return family_named("bernoulli", "logit")
    others = [family for family in families if not family.is_gaussian]
    # A truncated count's eta is not the log of its expected value, which is what draws mix.
    agree = len(set(map(type, others))) == 1 and others[0].expects_its_mean
    return others[0] if agree else family_named("gaussian")


def _draws(
    weights: np.ndarray, fits: list[Fit], lender: int, rng: np.random.Generator
) -> xr.Dataset:
    """For each draw, its member and which of that member's draws it is."""
    counts, sources = stacking.share_out(weights, _DRAWS), []
    for count, fit in zip(counts, fits, strict=True):
        source = fit if fit.has_posterior else fits[lender]
        chains, draws = map(len, source.sample_coords.values())
        # All chains at a few draws, so that predicting can skip the other draws.
        spread = np.linspace(0, draws - 1, -(-count // chains)).round().astype(int)
        sources.append((spread[:, None] + draws * np.arange(chains)).ravel()[:count])
    variables = {"member": np.repeat(range(len(fits)), counts), "source": np.concatenate(sources)}
    order = rng.permutation(_DRAWS)
    return xr.Dataset(
        {name: (("chain", "draw"), values[None, order]) for name, values in variables.items()},
        {"chain": [0], "draw": np.arange(_DRAWS)},
    )
