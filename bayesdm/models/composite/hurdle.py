"""Whether there is any, and how much where there is."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families import FAMILIES, family_named
from bayesdm.families.hurdle import HurdleFamily
from bayesdm.formula.columns import encode_numbers, require_columns
from bayesdm.formula.factors import columns_of
from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training, require_table
from bayesdm.formula.response import check_response
from bayesdm.formula.terms.field.term import Field
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.smooth import Smooth
from bayesdm.formula.terms.term import Term
from bayesdm.models.chains import Plan
from bayesdm.models.composite.composed import ComposedSpecification
from bayesdm.models.composite.parts import (
    Prepared,
    PreparedPart,
    combined_training,
    with_row_labels,
)
from bayesdm.models.composite.together import piloted_together, sample_together
from bayesdm.models.sampling import Sampling
from bayesdm.observation.hurdle import ZerosAndAmounts
from bayesdm.observation.poisson_link import GroupsAndWeights
from bayesdm.observation.survey import Survey
from bayesdm.posterior.diagnostics import warn_if_unreliable
from bayesdm.posterior.mapped import Mapped
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.support.labels import listing
from bayesdm.support.nodata import without_nodata_codes
from bayesdm.support.warning import warn

_JOINT_RUN = {"chains": 4, "tune": 75, "draws": 250, "thin": 4}


@dataclass(frozen=True, repr=False)
class Hurdle(ComposedSpecification):
    """A model of zeros and one of positive amounts, also called a delta model.

    A prediction is the expected amount, zeros included. `component="presence"` gives the chance
    of any, and `component="amount"` the expected amount where there is some.

    Parameters
    ----------
    presence
        A `BART` or a regression, which is fitted to whether the amount is above zero. Its response
        is the amount's own column, or a two-valued one that agrees with it.
    amount
        A `BART` or a `GLM`, which is fitted to the positive amounts. Its family is
        "generalised_gamma", "gamma" or "lognormal"; or "poisson" or "negative_binomial", which are
        cut off at zero. By default whole numbers are negative binomial, and others are generalised
        gamma, which learns how heavy their tail is.
    link
        "poisson" gives the Poisson-link delta model. `presence` is then the log of the expected
        number of groups, and `amount` the log of the amount in one. An offset, in either part or
        in both, multiplies the number of groups, so more effort finds some more often, and more.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> tows = pd.DataFrame({"depth": range(40), "kg": [0, 0, 1.5, 2.5] * 10})
    >>> model = bd.Hurdle(bd.Logistic("kg ~ depth"), bd.GLM("kg ~ depth", family="gamma"))
    >>> fit = model.fit(tows, random_seed=1, progressbar=False)
    >>> round(float(bd.predict(fit, tows, progressbar=False)["mean"].mean()))
    1

    References
    ----------
    Cragg (1971), doi:10.2307/1909582; Thorson (2018), doi:10.1139/cjfas-2017-0266.
    """

    title = "a hurdle model of zeros and positive amounts"

    presence: Any
    amount: Any
    link: str | None = None

    def __post_init__(self) -> None:
        self._check_choice("link", (None, "poisson"))
        super().__post_init__()
        if self.presence.family not in (None, "bernoulli"):
            raise ValueError(
                f"The presence part is two-valued, not {self.presence.family}. Leave its family "
                "out, and put the model of the amounts second."
            )
        if self.amount.family:
            _above_zero(self.amount.family)
        if self.link:
            _check_poisson_link(self.presence, self.amount)

    @property
    def response(self) -> str:
        return self.amount.response

    def alike_for(self, responses: pd.Series) -> Self:
        return self.replace(amount=self._amount_model(encode_numbers(responses)))

    @property
    def observation_model(self) -> ZerosAndAmounts:
        return GroupsAndWeights() if self.link else ZerosAndAmounts()

    def plans(self, prepared: Prepared) -> dict[str, Plan]:
        return {name: part.model.plan(part.training) for name, part in prepared.parts.items()}

    def piloted_plans(self, prepared: Prepared) -> dict[str, Plan]:
        if self.link:
            return piloted_together(prepared, self.plans(prepared), _joint_run(prepared))
        plans = self.plans(prepared).items()
        return {name: plan.piloted_alone(prepared.parts[name].model.sweeps) for name, plan in plans}

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        prepared = self.prepared(table)
        if self.link:
            options = sampling.for_data(prepared.whole).settled(**_joint_run(prepared))
            fit = self.assemble(prepared, sample_together(prepared, self.plans(prepared), options))
            if not sampling.bulk:
                warn_if_unreliable(fit)
            return fit
        # A draw of one part goes with the same draw of the other, so both need as many.
        sampling = sampling.replace(chains=sampling.chains or 4, draws=sampling.draws or 250)
        rngs = np.random.default_rng(sampling.for_data(prepared.whole).random_seed).spawn(2)
        fits = {
            name: part.model.fit_prepared(part.training, sampling.replace(random_seed=rng))
            for (name, part), rng in zip(prepared.parts.items(), rngs, strict=True)
        }
        return self.assemble(prepared, fits)

    def prepared(self, table: pd.DataFrame) -> Prepared:
        if self.link and _offsets(self.amount):
            return self._with_effort_on_groups().prepared(table)
        _require_effort_once(self.presence, self.amount)
        flag, response = self.presence.response, self.response
        require_table(table)
        require_columns(table, [flag, response])
        given = with_bookkeeping(without_nodata_codes(table, [response]), [flag, response])
        amounts = encode_numbers(given[response])
        _require_zeros_and_amounts(amounts, response)
        presence_model, amount_model = (
            self.presence.replace(family="bernoulli", **({"link": "cloglog"} if self.link else {})),
            self._amount_model(amounts),
        )

        # Rows are known by their positions while each part leaves out those that it cannot use.
        table = given.reset_index(drop=True)
        # The zeros' rows are there for the design alone, which must reach every place.
        filled = np.where(amounts <= 0, amounts[amounts > 0].min(), amounts)
        amount = amount_model.prepare(table.assign(**{response: filled}))
        if flag == response:
            table = table.assign(**{flag: np.sign(amounts).clip(0)}).dropna(subset=flag)
        # Gaps in what only the amounts need may follow the catch, and would bias the presence.
        presence = presence_model.prepare(table)
        _require_agreement(presence, amounts, response, given.index)
        kept = np.intersect1d(presence.table.index, amount.table.index)
        is_positive = np.isin(amount.table.index, kept[amounts[kept] > 0])
        amount = _with_own_ranges(amount.subset(np.flatnonzero(is_positive)))

        partial_rows = tuple(given.index[presence.table.index.difference(kept)])
        if (pooled := _with_empty_levels_pooled(amount_model, amount)) is not amount_model:
            return self.replace(amount=pooled).prepared(given)

        among_amounts = amount.table.index.get_indexer(presence.table.index)
        y = np.where(
            among_amounts < 0, np.where(presence.y == 1, np.nan, 0), amount.y[among_amounts]
        )
        presence, amount = (with_row_labels(part, given.index) for part in (presence, amount))
        rows = given.iloc[kept]
        rows.attrs = presence.table.attrs
        whole = replace(_whole_training(presence, amount, rows), partial_rows=partial_rows)
        parts = {
            "presence": PreparedPart(self.presence, presence_model, presence),
            "amount": PreparedPart(amount_model, amount_model, amount, among_amounts),
        }
        return Prepared(self.observation_model, Survey.of(presence.table, y, None), parts, whole)

    def _with_effort_on_groups(self) -> Self:
        presence, amount = self.presence.parsed_formula, self.amount.parsed_formula
        effort = _offsets(self.amount)
        return self.replace(
            presence=self.presence.with_formula(_with_offsets(presence, effort)),
            amount=self.amount.with_formula(_with_offsets(amount, ())),
        )

    def _amount_model(self, amounts: np.ndarray) -> Any:
        are_counts = not (self.link or np.any(amounts % 1 > 0))
        family = self.amount.family or ("negative_binomial" if are_counts else "generalised_gamma")
        return self.amount.replace(family=_above_zero(family))


def _above_zero(amount: str) -> str:
    """The name of a family of positive amounts. A count's is cut off at zero."""
    name = f"truncated_{amount}" if f"truncated_{amount}" in FAMILIES else amount
    family = family_named(name)
    if family.link.is_log and np.any(list(family.faults(np.zeros(1)).values())):
        return name
    raise ValueError(
        f"The amounts must be positive, which the {amount} family is not. Use "
        "family='generalised_gamma', 'gamma', 'lognormal', 'poisson' or 'negative_binomial'."
    )


def _offsets(model: Any) -> tuple[Term, ...]:
    return tuple(term for term in model.parsed_formula.terms if term.role == "offset")


def _with_offsets(formula: Formula, offsets: tuple[Term, ...]) -> Formula:
    others = (term for term in formula.terms if term.role != "offset")
    return replace(formula, terms=(*others, *offsets))


def _joint_run(prepared: Prepared) -> dict[str, Any]:
    """A round with a field in time is long, and moves that field several times already."""
    fields = (
        term for part in prepared.parts.values() for term in part.training.design.terms_of(Field)
    )
    return _JOINT_RUN | ({"thin": 1} if any(term.timeline for term in fields) else {})


def _check_poisson_link(presence: Any, amount: Any) -> None:
    if presence.link not in (None, "cloglog") or getattr(presence, "named_case", None):
        raise ValueError(
            "link='poisson' gives the presence part the cloglog link. Make that part a BART or a "
            "GLM, with no link of its own."
        )
    if amount.family and family_named(amount.family).is_discrete:
        raise ValueError(
            "link='poisson' is for weights. For counts, fit 'negative_binomial' alone."
        )
    if "pgbart" in (presence.asked_sampler, amount.asked_sampler):
        raise ValueError("link='poisson' is sampled by backfitting. Leave out sampler='pgbart'.")
    if len({_offsets(presence), _offsets(amount)} - {()}) > 1:
        raise ValueError("The parts have different offsets, and effort acts once. Keep one.")


def _require_effort_once(presence: Any, amount: Any) -> None:
    if presence.parsed_formula.has("offset") and amount.parsed_formula.has("offset"):
        raise ValueError(
            "Both parts of the hurdle have an offset, and their product would count the effort "
            "twice. Give Hurdle link='poisson', under which effort acts once on both; or keep the "
            "offset in the amount part alone."
        )


def _require_zeros_and_amounts(amounts: np.ndarray, response: str) -> None:
    zeros, distinct = np.sum(amounts == 0), len(np.unique(amounts[amounts > 0]))
    if not zeros or distinct < 2:
        raise ValueError(
            f"A hurdle needs zeros and at least 2 different positive amounts, and {response!r} has "
            f"{zeros:,} and {distinct:,}. Fit the {'presence' if zeros else 'amount'} part alone."
        )


def _with_empty_levels_pooled(model: Any, training: Training) -> Any:
    """A level where nothing was caught would take its amount from a wide prior, and so be huge."""
    design = training.design
    products = [p for term in design.terms_of(LinearTerm) for p in term.products]
    for predictor, x in zip(design.predictors, training.rows.x, strict=True):
        empty = [level for code, level in enumerate(predictor.levels or ()) if code not in x]
        uses = [p for p in products if predictor.name in columns_of((p,))]
        if not (empty and uses):
            continue
        problem = f"No amount is above zero where {predictor.name!r} is {listing(empty)}"
        if max(map(len, uses)) > 1:
            raise ValueError(f"{problem}. Merge such a level with another, or drop its products.")
        formula, term = design.formula.without([predictor.name]), Grouped(predictor.name)
        warn(f"{problem}, so the amount part pools its levels, as {term}.")
        formula = replace(formula, terms=(*formula.terms, term), has_intercept=True)
        return model.with_formula(formula)
    return model


def _with_own_ranges(training: Training) -> Training:
    """The amounts say nothing of conditions where none was found."""
    predictors = tuple(
        replace(p, low=float(np.nanmin(x)), high=float(np.nanmax(x)))
        if p.levels is None and not np.isnan(x).all()
        else p
        for p, x in zip(training.design.predictors, training.rows.x, strict=True)
    )
    design = replace(training.design, predictors=predictors)
    terms = tuple(
        term.learn(design, training.table, training.rows.x) if isinstance(term, Smooth) else term
        for term in design.terms
    )
    return replace(training, design=replace(design, terms=terms))


def _whole_training(presence: Training, amount: Training, table: pd.DataFrame) -> Training:
    term = Mapped(ZerosAndAmounts().mapped, (presence.design, amount.design))
    if presence.design.weights != amount.design.weights:
        raise ValueError("Give both parts of a hurdle the same weights, or neither any.")
    family = HurdleFamily.of(amount.design.family)
    whole = combined_training(term, amount.design, family, table)
    check_response(whole.design, table, whole.y)
    return whole


def _require_agreement(
    presence: Training, amounts: np.ndarray, response: str, labels: pd.Index
) -> None:
    design, positions = presence.design, presence.table.index
    differs = np.where(presence.y == 1, amounts[positions] == 0, amounts[positions] > 0)
    if differs.any():
        raise ValueError(
            f"{design.response!r} and {response!r} disagree in row "
            f"{labels[positions[differs.argmax()]]} on whether there was any. Correct it, or "
            f"give both parts the response {response!r}."
        )
