"""Whether there is any, and how much where there is."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families import family_named
from bayesdm.formula.columns import encode_numbers, require_columns
from bayesdm.formula.preparation import Training
from bayesdm.formula.response import check_response
from bayesdm.formula.terms.hurdle import HurdleProduct
from bayesdm.models.composite.parts import (
    as_two_valued,
    assemble_whole,
    combined_training,
    only_rows,
    require_planned,
    shown_parameters,
    written_out,
)
from bayesdm.models.sampling import Sampling
from bayesdm.models.specification import Specification
from bayesdm.posterior.composites import with_components
from bayesdm.records.meaning import with_bookkeeping

COMPONENTS = ("presence", "amount")
# The family of the positive amounts, by the family that was asked for.
_ABOVE_ZERO = {
    "gamma": "gamma",
    "poisson": "truncated_poisson",
    "truncated_poisson": "truncated_poisson",
    "negative_binomial": "truncated_negative_binomial",
    "truncated_negative_binomial": "truncated_negative_binomial",
}
_FEWEST_AMOUNTS = 2


@dataclass(frozen=True, repr=False)
class Hurdle(Specification):
    """A model of zeros and one of positive amounts, also called a delta model.

    A prediction is the expected amount, zeros included. `component="presence"` gives the chance
    of any, and `component="amount"` the expected amount where there is some.

    Parameters
    ----------
    presence
        A `BART` or a regression, which is fitted to whether the amount is above zero. Its response
        is the amount's own column, or a two-valued one that agrees with it.
    amount
        A `BART` or a `GLM`, which is fitted to the positive amounts. Its family is "gamma", or
        "poisson" or "negative_binomial", which are cut off at zero. By default whole numbers are
        negative binomial, and others gamma.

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
    Cragg (1971), doi:10.2307/1909582.
    """

    title = "a hurdle model of zeros and positive amounts"
    is_product = True

    presence: Any
    amount: Any

    def __post_init__(self) -> None:
        super().__post_init__()
        require_planned(self.presence, "presence")
        require_planned(self.amount, "amount")
        if self.presence.family not in (None, "bernoulli"):
            raise ValueError(
                f"The presence part is two-valued, not {self.presence.family}. Leave its family "
                "out, and put the model of the amounts second."
            )
        if self.amount.family not in (None, *_ABOVE_ZERO):
            raise ValueError(
                f"The amounts must be positive, which the {self.amount.family} family is not. Use "
                "family='gamma', 'poisson' or 'negative_binomial'."
            )

    @property
    def response(self) -> str:
        return self.amount.response

    def prepare(self, table: pd.DataFrame) -> Training:
        return self._prepared(table)[0]

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        whole, parts = self._prepared(table)
        # A draw of one part goes with the same draw of the other, so both need as many.
        sampling = sampling.replace(chains=sampling.chains or 4, draws=sampling.draws or 250)
        rngs = np.random.default_rng(sampling.random_seed).spawn(len(parts))
        fits = {
            name: model.fit_prepared(training, sampling.replace(random_seed=rng))
            for name, (model, training), rng in zip(COMPONENTS, parts, rngs, strict=True)
        }
        shown = [shown_parameters(name, fit) for name, fit in fits.items()]
        posterior = xr.merge(shown, compat="identical", join="exact", combine_attrs="override")
        stored = self.replace(
            presence=written_out(self.presence, parts[0][1].design),
            amount=written_out(parts[1][0], parts[1][1].design),
        )
        return with_components(assemble_whole(stored, whole, posterior), fits)

    def _prepared(self, table: pd.DataFrame) -> tuple[Training, list[tuple[Any, Training]]]:
        """The whole model's rows, and each part's model and rows."""
        flag, response = self.presence.response, self.response
        require_columns(table, [flag, response])
        given = with_bookkeeping(table, [flag, response])
        amounts = encode_numbers(given[response])
        if (amounts > 0).sum() < _FEWEST_AMOUNTS or not (amounts == 0).any():
            raise ValueError(
                f"A hurdle needs zeros and at least {_FEWEST_AMOUNTS} positive amounts, and "
                f"{response!r} has {(amounts == 0).sum():,} and {(amounts > 0).sum():,}. Without "
                "zeros, fit the amount part alone."
            )
        # Rows are known by their positions while each part leaves out those that it cannot use.
        table = given.reset_index(drop=True)
        presence_model, amount_model = as_two_valued(self.presence), self._amount_model(amounts)
        # The zeros' rows are there for the design alone, which must reach every place.
        filled = table.assign(**{response: np.where(amounts <= 0, np.nanmax(amounts), amounts)})
        if flag == response:
            table = table.assign(**{flag: np.sign(amounts).clip(0)})
        amount = amount_model.prepare(filled)
        presence = presence_model.prepare(table.loc[amount.table.index])
        kept = presence.table.index.to_numpy()
        presence = replace(presence, table=presence.table.set_axis(given.index[kept]))
        _require_agreement(presence, amounts[kept], response)
        positive = np.isin(amount.table.index, kept) & (amounts[amount.table.index] > 0)
        amount = _with_own_ranges(only_rows(amount, np.flatnonzero(positive)))
        amount = replace(amount, table=amount.table.set_axis(given.index[amount.table.index]))
        rows = given.iloc[kept]
        rows.attrs = presence.table.attrs
        whole = _whole_training(presence, amount, rows)
        return whole, [(presence_model, presence), (amount_model, amount)]

    def _amount_model(self, amounts: np.ndarray) -> Any:
        are_counts = not np.any(amounts % 1 > 0)
        family = self.amount.family or ("negative_binomial" if are_counts else "gamma")
        return self.amount.replace(family=_ABOVE_ZERO[family])


def _with_own_ranges(training: Training) -> Training:
    """The amounts say nothing of conditions where none was found."""
    predictors = tuple(
        replace(p, low=float(np.nanmin(x)), high=float(np.nanmax(x)))
        if p.levels is None and not np.isnan(x).all()
        else p
        for p, x in zip(training.design.predictors, training.rows.x, strict=True)
    )
    return replace(training, design=replace(training.design, predictors=predictors))


def _whole_training(presence: Training, amount: Training, table: pd.DataFrame) -> Training:
    term = HurdleProduct(COMPONENTS, (presence.design, amount.design))
    if presence.design.weights != amount.design.weights:
        raise ValueError("Give both parts of a hurdle the same weights, or neither any.")
    family = family_named("hurdle_" + amount.design.family.name.removeprefix("truncated_"))
    whole = combined_training(term, amount.design, family, table)
    check_response(whole.design, table, whole.y)
    return whole


def _require_agreement(presence: Training, amounts: np.ndarray, response: str) -> None:
    design = presence.design
    if (differs := (presence.y == 1) != (amounts > 0)).any():
        raise ValueError(
            f"{design.response!r} and {response!r} disagree in row "
            f"{presence.table.index[differs.argmax()]} on whether there was any. Correct it, or "
            f"give both parts the response {response!r}."
        )
