"""How a model's forecasts fare as they age, found by refitting it to the early years."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forecasting.checks import check_forecast
from bayesdm.forecasting.forecasts import forecast
from bayesdm.forecasting.horizon import shelf_life
from bayesdm.formula.columns import require_columns
from bayesdm.models.specification import Specification
from bayesdm.posterior.new_data import with_index_columns
from bayesdm.posterior.spacing import evenly_spaced
from bayesdm.posterior.summary import check_probability
from bayesdm.support.parallel import run_tasks
from bayesdm.support.times import YEAR, as_times, from_text

MOST_ORIGINS = 4
# Two dates this share of a year more than whole years apart, as across a leap day, count as whole.
_LEAP = 0.003


def skill_by_lead(
    model: Specification,
    table: pd.DataFrame,
    time: str = "year",
    origins: Sequence[Any] | None = None,
    ci_prob: float = 0.9,
    *,
    response_scale: Any = None,
    threshold: float | None = None,
    draws: int | None = None,
    tune: int | None = None,
    chains: int | None = None,
    thin: int | None = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """Fit a model to the rows up to each origin, forecast the later rows, and score them by lead.

    The later rows' predictors are taken as known, so the scores leave out errors in the drivers.

    Parameters
    ----------
    time
        The column of years, other numbers or dates. Leads between dates are rounded up to years.
    origins
        The last time of each fit. By default up to four, from the middle time to the last but one.
    response_scale, threshold
        As in `shelf_life`.
    draws, tune, chains, thin
        Passed to every fit.

    Returns
    -------
    xarray.Dataset
        Over `lead`, pooled over the origins, and from `n` forecasts:

        - `skill`: as in `check_forecast`, so above 0 is better than the training responses alone.
          `skill_by_origin` has that of each fit, and its scatter shows how much years differ.
        - `coverage`: the share of the observations within the `ci_prob` interval.
        - `ratio`: the mean width of that interval, over the response's range.
        - `within_shelf_life`: the share of the forecasts that pass the limits of `shelf_life`.

        `skill_lasts` is the longest lead up to which there was always skill, and `stated_life` the
        longest up to which most forecasts were within their shelf life. Where either is the last
        lead, it is only a lower bound.

    References
    ----------
    Tashman (2000). Out-of-sample tests of forecasting accuracy. International Journal of
    Forecasting 16.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2012), "warmth": range(12)})
    >>> years["growth"] = [0, 2, 1, 4, 3, 6, 5, 8, 7, 10, 9, 12]
    >>> model = bd.Linear("growth ~ warmth")
    >>> scores = bd.skill_by_lead(model, years, origins=[2008], chains=2, draws=100)
    >>> scores["skill_lasts"].item()
    3
    """
    if not isinstance(model, Specification):
        raise TypeError("This refits a model, so give the specification, such as BART(...).")
    check_probability(ci_prob)
    rows: Any = with_index_columns(table)
    require_columns(rows, [time])
    rows = rows.assign(**{time: as_times(from_text(rows[time]), time)}).reset_index(drop=True)
    design = model.prepare(rows).design
    if any(p.name == time and p.levels is not None for p in design.predictors):
        raise ValueError(
            f"The model has a level for each {time!r}, and so none for a later one. Write "
            f"walk({time}) or (1|{time}) in its place."
        )
    score = partial(
        _scores,
        model.in_family(design.family),
        rows,
        time,
        {"draws": draws, "tune": tune, "chains": chains, "thin": thin},
        {"response_scale": response_scale, "threshold": threshold},
        ci_prob,
        random_seed,
    )
    ends = list(_origins(np.unique(rows[time]), origins, time))
    parts = run_tasks(score, ends, cores, progressbar, "Refitting")
    result = _by_lead(pd.concat(parts), ci_prob)
    attrs = {"time": time, "ci_prob": ci_prob, "threshold": parts[0].attrs["threshold"]}
    return result.assign_attrs(attrs, unit="years" if rows[time].dtype.kind == "M" else time)


def _origins(times: np.ndarray, given: Sequence[Any] | None, name: str) -> np.ndarray:
    if len(times) < 3:
        raise ValueError(f"This needs at least three values of {name!r}: two to fit, one to score.")
    if given is None:
        later = times[(len(times) - 1) // 2 : -1]
        return later[evenly_spaced(len(later), MOST_ORIGINS)]
    ends: Any = np.atleast_1d(given)
    ends = np.unique(as_times(pd.to_datetime(ends) if times.dtype.kind == "M" else ends, "origins"))
    if not len(ends) or ends[0] < times[1] or ends[-1] >= times[-1]:
        raise ValueError(
            f"An origin must leave two times to fit and one to score, so choose from {times[1]} "
            f"to {times[-2]}."
        )
    # A lead is counted from the last time that was seen.
    return np.unique(times[np.searchsorted(times, ends, "right") - 1])


def _scores(
    model: Specification,
    table: pd.DataFrame,
    time: str,
    sampling: Mapping[str, Any],
    rule: Mapping[str, Any],
    ci_prob: float,
    seed: int,
    origin: Any,
) -> pd.DataFrame:
    """A row for each later observation that could be scored."""
    idata, later = model.refit(table[table[time] <= origin], seed, **sampling), table[time] > origin
    options: dict[str, Any] = {"random_seed": seed, "cores": 1, "progressbar": False}
    scores = check_forecast(idata, table[later], time, **options)[
        ["weight", "pit", "crps", "crps_climatology"]
    ]
    future = forecast(idata, table[later], time, ci_prob=ci_prob, levels=(), **options)
    # Places seldom repeat in a survey, so each row is judged as a series of one step.
    alone = future.expand_dims(step=[0]).assign_attrs(time="step")
    life = shelf_life(alone, min_run=1, origin=0, **rule).squeeze("step", drop=True)
    scores = scores.assign(ratio=life["ratio"], is_useful=life["cause"] == "not reached")
    rows = scores.to_dataframe().reset_index().dropna(subset="pit")
    lead = rows[time] - origin
    lead = np.ceil(lead / YEAR - _LEAP).clip(1) if lead.dtype.kind == "m" else lead.round(6)
    rows = rows[list(scores)].assign(lead=lead, origin=origin)
    rows.attrs = {"threshold": life.attrs["threshold"]}
    return rows


def _by_lead(rows: pd.DataFrame, ci_prob: float) -> xr.Dataset:
    rows = rows.assign(is_inside=abs(rows["pit"] - 0.5) <= ci_prob / 2).reset_index(drop=True)
    names = ["crps", "crps_climatology", "is_inside", "ratio", "is_useful"]
    weighted = rows[names].mul(rows["weight"], axis=0).assign(weight=rows["weight"], n=1)
    each = weighted.astype(float).groupby([rows["origin"], rows["lead"]]).sum().to_xarray()
    pooled = each.sum("origin")
    result = xr.Dataset(
        {
            "n": pooled["n"].astype(int),
            "skill": 1 - pooled["crps"] / pooled["crps_climatology"],
            "coverage": pooled["is_inside"] / pooled["weight"],
            "ratio": pooled["ratio"] / pooled["weight"],
            "within_shelf_life": pooled["is_useful"] / pooled["weight"],
            "skill_by_origin": 1 - each["crps"] / each["crps_climatology"],
        }
    )
    return result.assign(
        skill_lasts=_holds_until(result["skill"] > 0),
        stated_life=_holds_until(result["within_shelf_life"] > 0.5),
    )


def _holds_until(holds: xr.DataArray) -> Any:
    """The last lead before the first at which it fails, or 0."""
    return holds["lead"].to_numpy()[np.logical_and.accumulate(holds.to_numpy())].max(initial=0)
