"""The range map that a threshold cuts from a prediction."""

from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.options import Options
from bayesdm.support.labels import with_levels
from bayesdm.validate.thresholds import (
    Threshold,
    choose_threshold,
    describe_threshold,
    threshold_draws,
)

RANGE_OUTPUTS = dict.fromkeys(("in_range", "probability"), Output(dtype=np.float32))


@for_each_level
def range_map(
    idata: xr.DataTree,
    new: NewData,
    threshold: Threshold = "auto",
    *,
    group: Any = None,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Cut a prediction into range and non-range, and say how sure each cell is.

    Parameters
    ----------
    idata
        A fit of presence against absence or background.
    new
        Layers or a table. Dask-backed layers give a lazy result.
    threshold
        "auto" maximises the true skill statistic (TSS) that the fit expects, but keeps the range
        at least as large as the share of sites occupied. "tss" maximises it on the training data.
        "p10" leaves out the tenth of the presences with the lowest predictions. Or give a number.
        The rules allow for `bias()` and for imperfect detection.
    group, include_group, include_field, component, random_seed, cores, progressbar
        As in `predict`.

    Returns
    -------
    xarray.Dataset
        `in_range` is 1 where the posterior mean reaches the threshold, and else 0. `probability`
        is the share of draws that reach their own threshold, so it allows for the uncertainty of
        that too; it is NaN for a model with a single estimate. The attribute `threshold` holds the
        value for the mean.

    References
    ----------
    Allouche, Tsoar and Kadmon (2006), Journal of Applied Ecology 43, for the true skill statistic.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> layers = bd.datasets.virtual_landscape((6, 8))
    >>> bd.range_map(fit, layers, "p10").attrs["threshold_rule"]
    'the 10th percentile of the training presences'
    """
    fit = Fit(idata, Options.among(locals()))
    cut = RangeCut.of(fit, threshold)
    result = map_rows(
        partial(_in_range, fit.linear_predictor, cut),
        fit.design,
        new,
        RANGE_OUTPUTS,
        fit.options,
        values_per_row=fit.n_draws,
        warn_beyond_range=True,
    )
    return cut.labelled(result)


@dataclass(frozen=True)
class RangeCut:
    """The threshold of the mean prediction, and that of each draw if there are several."""

    of_mean: float
    of_draws: np.ndarray | None
    rule: str

    @classmethod
    def of(cls, fit: Fit, threshold: Threshold) -> Self:
        of_mean = choose_threshold(fit, threshold)
        of_draws = threshold_draws(fit, threshold) if fit.n_draws > 1 else None
        return cls(of_mean, of_draws, describe_threshold(fit, threshold))

    def __call__(self, draws: np.ndarray) -> dict[str, np.ndarray]:
        cuts = self.of_draws
        sureness = np.nan * draws[:, 0] if cuts is None else (draws >= cuts).mean(axis=1)
        return {
            "in_range": draws.mean(axis=1, dtype=float) >= self.of_mean,
            "probability": sureness,
        }

    def labelled(self, result: xr.Dataset) -> xr.Dataset:
        inside = with_levels(result["in_range"], {0: "outside", 1: "inside"})
        result["in_range"].attrs = inside.attrs | {"long_name": "Range"}
        result["probability"].attrs["long_name"] = "Probability of being in range"
        return result.assign_attrs(threshold=self.of_mean, threshold_rule=self.rule)


def _in_range(predictor: LinearPredictor, cut: RangeCut, rows: Rows) -> dict[str, np.ndarray]:
    return cut(predictor(rows, "response"))
