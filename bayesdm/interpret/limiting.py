"""The predictor that holds the prediction down most in each cell."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import level_positions
from bayesdm.formula.rows import Rows
from bayesdm.interpret.grids import encode_value, levels_in
from bayesdm.interpret.perturbation import Perturber
from bayesdm.posterior.addends import addends
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.observations import observed
from bayesdm.posterior.options import Options
from bayesdm.posterior.prediction import quantity_name
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise
from bayesdm.support.labels import label_coordinate, listing, require_names, with_levels
from bayesdm.validate.effort import EffortWeights

NO_FACTOR = "(none)"
# Predictions that differ by less than this many roundings are equal.
ROUNDINGS = 32
# Predictions held at once: one for each row, candidate and draw.
MOST_VALUES = 2**24
# Within a hurdle, what an offset adds differs a little from draw to draw.
_DRAWS_OF_AN_OFFSET = 20


@for_each_level
def limiting_factor(
    idata: xr.DataTree,
    layers: NewData,
    *,
    predictors: list[str] | None = None,
    reference: Mapping[str, Any] | None = None,
    target: Any = None,
    keep_probabilities: bool = False,
    ci_prob: float = 0.9,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Map the predictor that holds the prediction down most, and how sure that is.

    Each predictor in turn is moved from the cell's value to its reference value. In each draw,
    the one whose move raises the prediction most is limiting; if no move raises it, none is.
    Predictors that tie share the draw. The map shows the answer given by most draws.

    Parameters
    ----------
    idata
        A fit.
    layers
        Layers, which may have a time dimension, or a table. Dask-backed layers give a lazy result.
    predictors
        The candidates; by default all.
    reference
        Values by name, in place of the defaults: the mean among the presences, or the most common
        level of a category or two-valued predictor. For a numeric response, the rows above its
        mean, net of any offset, stand for the presences.
    target
        For three or more classes, the one whose probability is limited.
    keep_probabilities
        Add `probabilities`, with a value for every candidate and for none.
    ci_prob, group, include_group, include_field, component, random_seed
        As in `predict`.

    Returns
    -------
    xarray.Dataset
        `factor`, a categorical layer in which 0 is none and 1 the first candidate; `probability`,
        the share of draws that agree, which is NaN for a model with a single estimate; and
        `gain_mean`, `gain_sd`, `gain_lower` and `gain_upper`, the rise of the expected response
        when that factor is moved. The attribute `reference` lists the values used.

    References
    ----------
    Elith, Kearney and Phillips (2010), Methods in Ecology and Evolution 1:330-342.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> cold = bd.datasets.virtual_survey(1).assign(bio1=6)
    >>> bd.limiting_factor(fit, cold)["factor"].item()  # The first predictor.
    1.0
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    names = _candidates(fit, predictors)
    output = _target_class(fit, target)
    positions = [fit.position(name) for name in names]
    values = _reference_values(fit, positions, reference or {}, output)
    labels = [NO_FACTOR, *names]
    variables = ["factor", "probability", *(f"gain_{name}" for name in STATISTICS)]
    outputs = dict.fromkeys(variables, Output())
    if keep_probabilities:
        outputs["probabilities"] = Output({"predictor": label_coordinate(labels)})
    result = map_rows(
        _LargestGain(Perturber.of(fit, positions), positions, values, output, fit.n_draws, ci_prob),
        fit.design,
        layers,
        outputs,
        fit.options,
        values_per_row=len(labels) * fit.n_draws,
        warn_beyond_range=True,
    )
    result["factor"] = with_levels(result["factor"], dict(enumerate(labels)))
    long_names = [NO_FACTOR, *(fit.design.predictors[k].long_name for k in positions)]
    are_telling = all(long_names) and len(set(long_names)) == len(labels)
    result["factor"].attrs["long_names"] = json.dumps(long_names if are_telling else labels)
    result["factor"].attrs["long_name"] = "Limiting factor"
    result["probability"].attrs["long_name"] = "Probability that it is the limiting factor"
    result["gain_mean"].attrs["long_name"] = f"Gain in {quantity_name(fit)}"
    return result.assign_attrs(ci_prob=ci_prob, reference=_in_words(fit, positions, values))


def _candidates(fit: Fit, predictors: list[str] | None) -> list[str]:
    chosen = [predictors] if isinstance(predictors, str) else predictors
    names = list(dict.fromkeys(fit.predictor_names if chosen is None else chosen))
    if not names:
        raise ValueError("A limiting factor needs at least one predictor to choose from.")
    return names


def _target_class(fit: Fit, target: Any) -> int | None:
    if not fit.class_coords:
        if target is not None:
            raise ValueError("target applies only to a response with three or more classes.")
        return None
    classes = fit.design.classes or ()
    [position] = level_positions([target], classes)
    if target is None or np.isnan(position):
        raise ValueError(f"Say which class is limited: target= one of {listing(classes)}.")
    return int(position)


def _reference_values(
    fit: Fit, positions: list[int], given: Mapping[str, Any], output: int | None
) -> list[float]:
    require_names(given, fit.design.names, "predictor")
    found = observed(fit)
    response, weights = found.as_mapped, found.counts
    if weigh := EffortWeights.of(fit, fit.table):
        weights = weights * weigh(fit.table, found.y)
    response = _net_of_offset(fit, found.rows, response)
    is_known = ~np.isnan(response) & (weights > 0)
    typical = np.average(response[is_known], weights=weights[is_known])
    is_present = is_known & (response > typical if output is None else response == output)
    values = []
    for position in positions:
        predictor, training = fit.design.predictors[position], found.rows.x[position]
        is_counted = is_present & ~np.isnan(training)
        present, counts = training[is_counted], weights[is_counted]
        if predictor.name in given:
            values.append(encode_value(predictor, given[predictor.name]))
        elif len(present) == 0:
            raise ValueError(
                f"{predictor.name!r} is missing at every presence. Give it a value in reference=."
            )
        elif levels_in(predictor, training) is None:
            values.append(float(np.average(present, weights=counts)))
        else:
            values.append(float(pd.Series(counts).groupby(present).sum().idxmax()))
    return values


def _net_of_offset(fit: Fit, rows: Rows, response: np.ndarray) -> np.ndarray:
    """Or rows of much effort would pass for good habitat."""
    for addend in addends(fit.thinned(_DRAWS_OF_AN_OFFSET)):
        if addend.role == "offset":
            with np.errstate(divide="ignore"):
                return fit.link.exact_inverse(fit.link(response) - addend(rows).mean(axis=1))
    return response


def _in_words(fit: Fit, positions: list[int], values: list[float]) -> str:
    chosen = zip((fit.design.predictors[position] for position in positions), values, strict=True)
    return ", ".join(
        f"{p.name} = {f'{value:.6g}' if p.levels is None else p.levels[int(value)]}"
        for p, value in chosen
    )


@dataclass(frozen=True)
class _LargestGain:
    """Finds, for a block of rows, which move to a reference value gains most."""

    perturber: Perturber
    positions: list[int]
    values: list[float]
    output: int | None
    n_draws: int
    ci_prob: float

    def __call__(self, rows: Rows) -> dict[str, np.ndarray]:
        size = max(MOST_VALUES // ((len(self.positions) + 1) * self.n_draws), 1)
        parts = [self._compare(rows[start : start + size]) for start in range(0, len(rows), size)]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _at_references(self, rows: Rows) -> np.ndarray:
        """(1 + candidate, row, draw) on the link scale, starting with the rows as they are."""
        ordinary = self.perturber.predictor(rows)
        etas = [ordinary]
        for position, value in zip(self.positions, self.values, strict=True):
            # A value that is unknown, as CART allows, cannot be said to limit.
            moved = np.where(np.isnan(rows.x[position]), np.nan, value)
            etas += [eta for _, eta in self.perturber(rows, ordinary, position, [moved])]
        return np.array([eta if self.output is None else eta[:, self.output] for eta in etas])

    def _compare(self, rows: Rows) -> dict[str, np.ndarray]:
        # Links increase, so the winner is the same as on the response scale, which can saturate.
        eta = self._at_references(rows)
        best = eta.max(axis=0)
        wins = eta >= best - ROUNDINGS * np.finfo(eta.dtype).eps * np.maximum(np.abs(best), 1)
        wins[1:] &= ~wins[0]
        votes = wins.astype(np.float32)
        probabilities = np.vecdot(votes, 1 / votes.sum(axis=0)).T.astype(float)
        probabilities /= probabilities.sum(axis=1, keepdims=True)
        factor = probabilities.argmax(axis=1)
        if self.n_draws == 1:
            probabilities[:] = np.nan
        response = self.perturber.predictor.mean
        gain = response(eta[factor, np.arange(len(rows))]) - response(eta[0])
        return {
            "factor": factor,
            "probability": probabilities.max(axis=1),
            "probabilities": probabilities,
            **{f"gain_{k}": v for k, v in summarise(gain, self.ci_prob).items()},
        }
