"""The parts of a forecast's variance: what they are called, and how large each is."""

import numpy as np
import xarray as xr

from bayesdm.forecasting.propagation import Piece, Propagator
from bayesdm.formula.terms.term import posterior_name
from bayesdm.posterior.addends import member_means, shares_of

_LABELS = {
    "param_var": "Parameters",
    "env_var": "Drivers",
    "group_var": "New group",
    "field_var": "Spatial field",
    "drift_var": "Drift in time",
    "linear_var": "Linear terms",
    "model_var": "Disagreement of models",
    "temporal_var": "Autocorrelation",
    "residual_var": "Residual",
}


def variance_parts(forecast: xr.Dataset) -> dict[str, str]:
    """The variables that hold a forecast's parts, in order, and each one's label."""
    names = (str(name) for name in forecast.data_vars)
    return {
        name: _LABELS.get(name, name.removesuffix("_var").replace("_", " ").capitalize())
        for name in names
        if name.endswith("_var") and name != "total_var"
    }


def part_names(propagator: Propagator) -> list[str]:
    names = ["param_var", "env_var", *map(_name, propagator.labels_with_parts)]
    if propagator.member_of_draw is not None:
        names.append("model_var")
    if propagator.last_errors is not None:
        names.append("temporal_var")
    return [*names, "residual_var"]


def divide_variance(
    propagator: Propagator, piece: Piece, moments: dict[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """(unit,) for each of `part_names`, from the moments of the piece's mixture."""
    mean = moments["mean"]
    parts = {name: np.zeros(len(mean)) for name in part_names(propagator)}
    parts |= {
        "env_var": moments["env"].mean(axis=1),
        "residual_var": moments["residual"].mean(axis=1),
    }
    centres = member_means(mean, propagator.member_of_draw)
    if "model_var" in parts:
        parts["model_var"] = centres.var(axis=1)
    # Terms add up on the link scale, so their variances there divide what they cause together.
    within = np.square(mean - centres).mean(axis=1)
    for name, share in _shares_of_draws(propagator, piece).items():
        parts[name] += share * within
    if piece.unseen:
        shares = shares_of(np.array(list(piece.unseen.values())))
        for label, share in zip(piece.unseen, shares, strict=True):
            parts[_name(label)] += (share * moments["unseen"]).mean(axis=1)
    if propagator.last_errors is not None:
        parts |= propagator.last_errors.variances(np.asarray(piece.mixture.parameters)[:, 0])
    return parts


def _name(label: str) -> str:
    return posterior_name(label, "var")


def _shares_of_draws(propagator: Propagator, piece: Piece) -> dict[str, np.ndarray]:
    """(unit,): how the variance over the draws divides between the addends and the rest."""
    if not propagator.addends[0]:
        return {"param_var": np.ones(1)}
    rows = propagator.central_rows(piece.rows)
    rest = piece.mixture.eta[:, 0]
    if piece.mixture.eta.shape[1] > 1:
        rest = np.hstack([predictor.expected(rows) for predictor in propagator.predictors])
    values = {}
    for batches in zip(*propagator.addends, strict=True):
        shapes = ((len(rows), size) for size in propagator.batch_sizes)
        draws = map(np.broadcast_to, (addend(rows) for addend in batches), shapes)
        values[_name(batches[0].label)] = np.hstack(list(draws))
    values = {"param_var": rest - sum(values.values())} | values
    deviations = (each - member_means(each, propagator.member_of_draw) for each in values.values())
    variances = np.array([np.square(each).mean(axis=1) for each in deviations])
    return dict(zip(values, shares_of(variances), strict=True))
