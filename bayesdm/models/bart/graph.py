"""Fitting BART by PGBART, which needs the PyMC graph."""

from collections.abc import Mapping
from typing import Any

import xarray as xr

from bayesdm.formula.preparation import Training
from bayesdm.graph.sampling import GRAPH_LOCK, sample
from bayesdm.models.additive import AdditiveSpecification
from bayesdm.models.graph.whole import build_with_own_step, fit_of_model


def fit_by_pgbart(
    spec: AdditiveSpecification, training: Training, options: Mapping[str, Any]
) -> xr.DataTree:
    """`options` are those that `Sampling.settled` gives."""
    with GRAPH_LOCK:
        model = build_with_own_step(spec, training)
    run = {name: value for name, value in options.items() if name != "thin"}
    kept = [rv.name for rv in model.free_RVs]
    trace = sample(model, pgbart={"sweeps": options["thin"]}, var_names=kept, **run)
    fit = fit_of_model(spec, trace, training)
    fit["posterior"].attrs["thin"] = options["thin"]
    return fit
