"""What a distance sampling model says of detection."""

import numpy as np
import xarray as xr

from bayesdm.observation.distance_sampling import Distances
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.summary import check_probability, summarise
from bayesdm.posterior.units import ObservedUnits

_DISTANCES = 61


@for_each_level
def detection_function(idata: xr.DataTree, ci_prob: float = 0.9) -> xr.Dataset:
    """The chance of finding a group at each distance, averaged over the groups at the sites.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` over `distance`. Over `band`, with its ends `near` and
        `far`: the `count` of groups, and as `observed`, its share of those that the fit
        puts there. `share_found` is that of all the groups within reach, with its interval.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"near": [0, 100] * 40, "far": [100, 200] * 40, "count": [2, 2] * 40})
    >>> model = bd.DistanceSampling(bd.GLM("count ~ 1"), bd.GLM("count ~ 1"), bands=("near", "far"))
    >>> fit = model.fit(rows.assign(site=rows.index // 2), chains=1, thin=2, random_seed=1)
    >>> bd.detection_function(fit)["share_found"].round(1).item()
    0.4
    """
    check_probability(ci_prob)
    fit = Fit(idata)
    if not isinstance(model := fit.observation_model, Distances):
        raise ValueError("This fit has no distances. Fit bayesdm.DistanceSampling.")
    sites = ObservedUnits.for_checks(fit)
    found = model.detections(sites.survey)
    distances = np.linspace(0, found.outer, _DISTANCES)
    curve = sites.apply("mean_chance", distances)
    share = summarise(sites.apply("share_found"), ci_prob)

    edges, counts = found.edges, found.counts(sites.survey.y)
    present = sites.apply("groups").sum(axis=0).mean() * model.width(edges[:-1], edges[1:])
    result = xr.Dataset(
        {name: ("distance", v) for name, v in summarise(curve, ci_prob).items()},
        {"distance": distances, "near": ("band", edges[:-1]), "far": ("band", edges[1:])},
        {"long_name": "probability of detection", "ci_prob": ci_prob},
    )
    result["distance"].attrs["units"] = model.distance_unit
    return result.assign(
        count=("band", counts),
        observed=("band", counts / present),
        share_found=share["mean"],
        share_found_lower=share["lower"],
        share_found_upper=share["upper"],
    )
