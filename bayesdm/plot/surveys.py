"""Plots of what surveys give: detection histories, and detection by distance."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesdm.plot import layout, style


def histories(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot `bayesdm.check_histories`: the sites with each history, as found and as simulated.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> visits = pd.DataFrame({"site": sorted([*range(60)] * 2), "seen": [1, 1, 1, 0, 0, 0] * 20})
    >>> model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ 1"))
    >>> fit = model.fit(visits, chains=1, draws=200, random_seed=1)
    >>> bd.plot.histories(bd.check_histories(fit)).get_ylabel()
    'Sites'
    """
    if "history" not in getattr(result, "dims", ()):
        raise TypeError("plot.histories takes what bayesdm.check_histories returns.")
    layout.require_dims(result["mean"], ["history"])
    places = np.arange(result.sizes["history"])
    ax = style.axes(ax, (np.clip(1.5 + 0.35 * len(places), 5.5, 11), 3.6))
    label = f"Simulated: {100 * result.attrs['ci_prob']:g}% interval"
    ax.vlines(places, result["lower"], result["upper"], style.SKY, linewidth=7, label=label)
    ax.plot(places, result["observed"], "o", color="black", markersize=4, label="Observed")
    ax.set_xticks(places, result["history"].values, rotation=90 if len(places) > 16 else 0)
    ax.set(xlabel="Detection history", ylabel="Sites")
    # One history often has most of the sites, and would flatten the others.
    ax.set_yscale("symlog", linthresh=10)
    ax.yaxis.set_major_formatter("{x:g}")
    ax.set_ylim(bottom=-0.5)
    ax.legend(frameon=False)
    return ax


def detection_function(result: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot `bayesdm.detection_function` over the distances at which groups were found.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"near": [0, 100] * 40, "far": [100, 200] * 40, "count": [2, 2] * 40})
    >>> model = bd.DistanceSampling(bd.GLM("count ~ 1"), bd.GLM("count ~ 1"), bands=("near", "far"))
    >>> fit = model.fit(rows.assign(site=rows.index // 2), chains=1, thin=2, random_seed=1)
    >>> bd.plot.detection_function(bd.detection_function(fit)).get_xlabel()
    'Distance (m)'
    """
    if "share_found" not in getattr(result, "variables", ()):
        raise TypeError("plot.detection_function takes what bayesdm.detection_function returns.")
    layout.require_dims(result["mean"], ["distance"])
    ax, distance, near = style.axes(ax, (5.5, 3.6)), result["distance"], result["near"]
    bars: dict[str, Any] = {"align": "edge", "color": "0.85", "edgecolor": "0.5"}
    ax.bar(near, result["observed"], result["far"] - near, label="Share found", **bars)
    label = f"Fitted, with {100 * result.attrs['ci_prob']:g}% interval"
    ax.fill_between(distance, result["lower"], result["upper"], color=style.SKY, alpha=0.5)
    ax.plot(distance, result["mean"], color="black", label=label)
    ax.set(xlabel=f"Distance ({distance.attrs['units']})", ylabel="Probability of detection")
    ax.set(xlim=(0, float(distance[-1])), ylim=(0, 1.2 * ax.get_ylim()[1]))
    ax.legend(frameon=False, loc="upper right")
    return ax
