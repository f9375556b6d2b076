"""Checking a forecast against what happened, and against its own assumptions."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forecasting.forecasts import forecast
from bayesdm.forecasting.horizon import is_map, shelf_life
from bayesdm.forecasting.horizon_text import summary_text
from bayesdm.forecasting.noise import sd_column, with_noise_columns
from bayesdm.forecasting.observations import new_observation
from bayesdm.forecasting.propagation import Piece, Propagator
from bayesdm.forecasting.request import Request, read_request
from bayesdm.posterior.blocks import Output
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import map_levels
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.observations import observed
from bayesdm.posterior.summary import check_probability
from bayesdm.validate.held_out import calibrated

_OBSERVED, _WEIGHT, _UNIFORM = "observed response", "case weight", "uniform number"
_FEWEST_REPLICATES = 2**15
# Under a log link, the CRPS is integrated up to this many times the largest response.
_FARTHEST = 10


def check_forecast(
    idata: xr.DataTree,
    table: pd.DataFrame,
    time: str | None = None,
    env_noise: Mapping[str, Any] | None = None,
    levels: Sequence[float] = (0.5, 0.8, 0.9, 0.95),
    **options: Any,
) -> xr.Dataset:
    """Score the forecast of held-out rows, whose responses `table` holds.

    Further options are those of `forecast` that set the drivers, groups, draws and seed.

    Returns
    -------
    xarray.Dataset
        For each row: `observed` and its case `weight`; `pit`, its probability integral transform,
        which is randomised for a discrete response;
        `crps`; and `crps_climatology`, that of the training responses
        taken as the forecast. Over the `n` rows that could be scored: `coverage` by `level`, the
        share of `pit` in the central interval; and `skill`, one less the ratio of the mean scores.
        Under a log link, a draw counts as at most ten times the largest response.

    References
    ----------
    Gneiting and Raftery (2007). Strictly proper scoring rules, prediction, and estimation. JASA
    102.
    Czado, Gneiting and Held (2009). Predictive model assessment for count data. Biometrics 65.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2040), "warmth": range(40)})
    >>> past = years[:10].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8, 7, 9])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=2, draws=100, tune=50, random_seed=0)
    >>> later = years[10:15].assign(growth=[10, 11, 13, 12, 14])
    >>> bool(bd.check_forecast(fit, later, "year")["skill"] > 0.5)
    True
    """
    if not isinstance(table, pd.DataFrame):
        raise TypeError("Held-out data is a table of drivers and responses, as in training.")
    for level in levels:
        check_probability(level)
    request, new = read_request(idata, table, time, env_noise, **options)
    # Random numbers of its own, since simulated data may have come from the very same seed.
    uniform = np.random.default_rng([request.options.random_seed, *b"pit"]).random(len(table))
    assign: Any = new.assign
    result = map_levels(partial(_score, request), idata, assign(**{_UNIFORM: uniform}))
    scored = result.where(result["pit"].notnull())
    dims = [dim for dim in scored["pit"].dims if dim != idata.attrs.get("by")]
    nominal = xr.DataArray(list(levels), {"level": list(levels)}, "level")
    is_inside = (abs(scored["pit"] - 0.5) <= nominal / 2).where(scored["pit"].notnull())
    weights = scored["weight"].fillna(0)
    means = scored[["crps", "crps_climatology"]].weighted(weights).mean(dims)
    return result.assign(
        n=scored["pit"].count(dims),
        coverage=is_inside.weighted(weights).mean(dims),
        skill=1 - means["crps"] / means["crps_climatology"],
    )


def _score(request: Request, idata: xr.DataTree, table: Any) -> xr.Dataset:
    fit = Fit(idata, request.options)
    if fit.observation_model and not fit.observation_model.maps_the_response:
        raise ValueError(
            f"This forecast is of {fit.subject}, which a visit does not show. Score "
            "held-out visits with bayesdm.evaluate."
        )
    outputs = dict.fromkeys(("observed", "weight", "pit", "crps", "crps_climatology"), Output())
    found, training = observed(fit, table), observed(fit)
    if not training.has_one_family:
        raise ValueError(
            "This fit has no distribution for a new observation, so its forecast cannot be scored. "
            "Score its means with bayesdm.evaluate."
        )
    y = np.where(found.is_scored, found.observed_mean, np.nan)
    table = table.assign(**{_OBSERVED: y, _WEIGHT: 1.0 if found.weights is None else found.weights})
    scores = partial(_scores, fit, training.observed_mean[training.is_scored])
    return request.run(scores, lambda _: outputs, fit, table, [_OBSERVED, _WEIGHT, _UNIFORM])


def _scores(
    fit: Fit, climatology: np.ndarray, propagator: Propagator, piece: Piece
) -> dict[str, np.ndarray]:
    extra = piece.rows[:: propagator.futures].extra
    y, mixture = extra[_OBSERVED], piece.mixture
    if mixture.family.is_binary:
        p = calibrated(fit, mixture.moments()["mean"].mean(axis=1))
        less, at_most, crps = y * (1 - p), 1 - (1 - y) * p, (p - y) ** 2
    else:
        mixture = mixture.thinned(propagator.stride)
        less, at_most = new_observation(mixture).tail_chances(y)
        mixture = mixture.with_enough_points(_FEWEST_REPLICATES // mixture.eta.shape[2] + 1)
        rows = (mixture.of_rows([row]) for row in range(len(y)))
        rng = np.random.default_rng(fit.random_seed)
        samples: Iterator[np.ndarray] = (row.simulate(rng).reshape(1, -1) for row in rows)
        if mixture.family.link.is_log:
            # One draw from the far tail of a walk would otherwise swamp every score.
            samples = map(np.minimum, samples, _FARTHEST * np.fmax(y, climatology.max()))
        crps = np.concatenate(list(map(sample_crps, samples, y[:, None])))
    return {
        "observed": y,
        "weight": extra[_WEIGHT],
        "pit": np.where(np.isnan(crps), np.nan, less + extra[_UNIFORM] * (at_most - less)),
        "crps": crps,
        "crps_climatology": sample_crps(climatology[None], y),
    }


def sample_crps(sample: np.ndarray, y: np.ndarray) -> np.ndarray:
    """The continuous ranked probability score of each row of `sample` as a forecast of `y`."""
    count = sample.shape[1]
    half_spread = np.sort(sample, axis=1) @ (2 * np.arange(count) - count + 1) / count**2
    return np.abs(sample - y[:, None]).mean(axis=1) - half_spread


def horizon_sensitivity(
    idata: xr.DataTree,
    new: NewData,
    time: str | None = None,
    env_noise: Mapping[str, Any] | None = None,
    factors: Sequence[float] = (0, 0.5, 1, 1.5, 2),
    *,
    response_scale: Any = None,
    threshold: float | None = None,
    min_run: int = 2,
    interval: str | None = None,
    within_range: bool | None = None,
    origin: Any = None,
    **options: Any,
) -> xr.Dataset:
    """The shelf life with every sd in `env_noise` multiplied by each of `factors`.

    The named options are those of `shelf_life`, and any others go to `forecast`.

    Returns
    -------
    xarray.Dataset
        As from `shelf_life`, with a first dimension `noise_factor`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2040), "warmth": range(40)})
    >>> past = years[:10].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8, 7, 9])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=2, draws=100, tune=50, random_seed=0)
    >>> lives = bd.horizon_sensitivity(fit, years[10:], "year", {"warmth": 1}, factors=[0, 5])
    >>> bool(lives["shelf_life"][1] < lives["shelf_life"][0])
    True
    """
    if not env_noise or len(factors) == 0:
        raise ValueError("There is no noise to vary. Give env_noise, such as {'bio1': 0.5}.")
    request, new = read_request(
        idata, new, time, ensemble=options.get("ensemble"), component=options.get("component")
    )
    noisy = with_noise_columns(new, env_noise, request.time)
    options.setdefault("levels", ())
    rule: dict[str, Any] = {"interval": interval, "within_range": within_range, "origin": origin}
    results = []
    for factor in factors:
        scaled = {name: factor * noisy[sd_column(name)] for name in env_noise}
        future = forecast(idata, new, request.time, scaled, **options)
        results.append(shelf_life(future, response_scale, threshold, min_run, **rule))
    result = xr.concat(results, pd.Index(factors, name="noise_factor"))
    return result if is_map(result) else result.assign_attrs(summary=summary_text(result))
