"""Predictions of all the species of a community, from one evaluation of its factors."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import require_columns
from bayesdm.formula.encoding import encode_response
from bayesdm.formula.rows import Rows
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.community.conditional import Conditioned
from bayesdm.posterior.community.joint import CommunityFit, JointPredictor, Known
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.summary import STATISTICS

type Summary = Callable[[LinearPredictor, Rows], Mapping[str, np.ndarray]]

# Conditioning holds every species' draws at once, so it takes few rows at a time.
_VALUES_AT_ONCE = 2**23


def summarise_species(
    community: CommunityFit,
    new: NewData,
    summary: Summary,
    coords: Mapping[str, Any],
    given: Sequence[str] | None,
) -> xr.Dataset:
    """The `summary` of each species that is not given, whose further axes are `coords`."""
    fit, by, names = community.sites, community.by, community.coords[community.by]
    compute = partial(_of_each, community.predictor, summary)
    extra: tuple[str, ...] = ()
    if given is not None:
        conditioned = Conditioned.of(community, given)
        names, extra = names[conditioned.others], conditioned.columns
        compute = partial(_given_others, conditioned, summary)
        if isinstance(new, pd.DataFrame):
            require_columns(new, extra)
            designs = (replace(fit.design, response=name) for name in extra)
            new = new.assign(**{one.response: encode_response(one, new) for one in designs})
    result = map_rows(
        compute,
        fit.design,
        new,
        dict.fromkeys(STATISTICS, Output({by: names, **coords})),
        fit.options,
        values_per_row=community.predictor.values_per_row,
        extra=extra,
        warn_beyond_range=True,
    )
    if (share := result.attrs.get("extrapolated_share")) is not None:
        result = result.assign_coords(extrapolated_share=(by, np.full(len(names), share)))
    return result.transpose(by, ...).assign_attrs(by=by)


def _of_each(predictor: JointPredictor, summary: Summary, rows: Rows) -> dict[str, np.ndarray]:
    return _joined((summary(one, rows) for one in predictor.at(rows)), partial(np.stack, axis=1))


def _given_others(conditioned: Conditioned, summary: Summary, rows: Rows) -> dict[str, np.ndarray]:
    size = max(_VALUES_AT_ONCE // conditioned.noise_loadings[:, 0].size, 1)
    design = conditioned.predictor.design

    def of_block(block: Rows) -> Mapping[str, np.ndarray]:
        return summary(LinearPredictor(design, {"eta": Known(conditioned(block))}), block)

    blocks = (rows[start : start + size] for start in range(0, len(rows), size))
    return _joined(map(of_block, blocks), np.concatenate)


def _joined(parts: Iterator[Mapping[str, np.ndarray]], join: Any) -> dict[str, np.ndarray]:
    listed = list(parts)
    return {name: join([part[name] for part in listed]) for name in STATISTICS}
