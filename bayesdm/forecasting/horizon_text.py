"""A shelf life in words."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr


def time_text(value: Any) -> str:
    if np.asarray(value).dtype.kind == "M":
        return str(np.datetime_as_string(value, "D"))
    return f"{np.round(value, 1):.10g}"


def summary_text(result: xr.Dataset) -> str:
    """A sentence for each series. Sites nested in populations leave pairs that are no series."""
    dims = result["horizon"].dims
    lines = []
    for index in np.ndindex(result["horizon"].shape):
        one = result.isel(dict(zip(dims, index, strict=True)))
        if one["cause"] == "no forecast":
            continue
        label = "".join(f"{dim} {one[dim].item()}: " for dim in dims)
        values = {str(name): variable.to_numpy() for name, variable in one.items()}
        lines.append(f"{label}{_sentence(values)} {_length(values, result.attrs['origin_rule'])}")
    return "\n".join(lines) or "No time has a forecast."


def _length(one: Mapping[str, Any], origin_rule: str) -> str:
    bound = "at least " if one["cause"] == "not reached" else ""
    units = " years" if one["origin"].dtype.kind == "M" else ""
    return (
        f"The shelf life is {bound}{time_text(one['shelf_life'])}{units}, counted from "
        f"{time_text(one['origin'])}, {origin_rule}."
    )


def _sentence(one: Mapping[str, Any]) -> str:
    horizon, until = time_text(one["horizon"]), time_text(one["at_least_until"])
    if one["cause"] == "range":
        return f"The horizon is {horizon}, when a driver leaves the training range."
    if one["cause"] == "width" and np.isnan(one["at_least_until"]):
        return f"The horizon is {horizon}: the interval is too wide from the start."
    if one["cause"] == "width":
        units = " years" if one["horizon"].dtype.kind == "M" else ""
        error = f"Monte Carlo error {one['horizon_mcse']:.2g}{units}"
        return f"The horizon is {horizon}, when the interval grows too wide ({error})."
    if np.isnan(one["projected_horizon"]):
        return f"Useful at least until {until}."
    return (
        f"Useful at least until {until}; the trend points to {time_text(one['projected_horizon'])}."
    )
