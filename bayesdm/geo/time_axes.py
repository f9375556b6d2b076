"""The time axis of a netCDF file or of xarray data, whatever its name and its units."""

import re
import warnings
from collections.abc import Hashable

import numpy as np
import pandas as pd
import xarray as xr

_TIME_NAMES = {"time", "times", "date", "dates", "year", "years"}
_MONTHS_SINCE = re.compile(
    r"(?:common_|calendar[_ ])?(month|mon|year|yr)s? since\s+(-?\d+)(?:-(\d+)(?:-(\d+))?)?", re.I
)
_DIGIT_FORMATS = {6: "%Y%m", 7: "%Y%j", 8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M"}
_WRITTEN_OUT = re.compile(r"(day|month|year) as %Y", re.I)  # CDO's absolute time


def with_time_named(layers: xr.Dataset, in_file: bool = False) -> xr.Dataset:
    """Call the one axis of dates `time`. In a file an axis of years counts too."""
    found = {
        coordinate.dims[0]: name
        for name, coordinate in layers.coords.items()
        if coordinate.ndim == 1
        and (name in layers.dims or coordinate.dims[0] not in layers.coords)
        and (holds_dates(coordinate) or (in_file and _is_called_time(name, coordinate)))
    }
    if len(found) != 1 or "time" in layers.indexes or "time" in layers.data_vars:
        return layers
    [(dim, name)] = found.items()
    if "time" in layers.dims and dim != "time":
        return layers
    if name != "time":  # another variable called "time" is then the start of the forecast
        layers = layers.drop_vars("time", errors="ignore")
    steps = layers[name].variable
    layers = layers.drop_vars([name]).rename({} if dim == "time" else {dim: "time"})
    return layers.assign_coords(time=("time", steps.values, steps.attrs))


def holds_dates(coordinate: xr.DataArray | xr.Variable) -> bool:
    if coordinate.dtype.kind != "O":
        return coordinate.dtype.kind == "M"
    return any(hasattr(value, "calendar") for value in coordinate.values.flat[:1])


def _is_called_time(name: Hashable, coordinate: xr.DataArray | xr.Variable) -> bool:
    said = {str(name).lower(), coordinate.attrs.get("standard_name")}
    return coordinate.dtype.kind in "iuf" and bool(said & _TIME_NAMES)


def with_dates(layers: xr.Dataset, origin: str) -> xr.Dataset:
    """Turn the coordinates that hold dates as numbers into dates."""
    axes = layers.coords.variables
    decoded = {name: _decoded(name, axis, origin) for name, axis in axes.items()}
    changed = {name: axis for name, axis in decoded.items() if axis is not axes[name]}
    return layers.assign_coords(changed) if changed else layers


def dates_in_digits(numbers: np.ndarray) -> np.ndarray | None:
    """The dates of numbers such as 201801, 2018031 (day 31) or 20180131, if they all are."""
    if not numbers.size or not ((numbers % 1 == 0) & (numbers > 0) & (numbers < 1e15)).all():
        return None
    texts = numbers.astype("int64").astype(str).ravel()
    lengths = {len(text) for text in texts}
    if len(lengths) > 1 or (form := _DIGIT_FORMATS.get(lengths.pop())) is None:
        return None
    dates = pd.to_datetime(texts, format=form, errors="coerce")
    is_likely = (dates.year >= 1500) & (dates.year <= 2500)  # 120001 may be years before present
    return dates.to_numpy().reshape(numbers.shape) if is_likely.all() else None


def _decoded(name: Hashable, axis: xr.Variable, path: str) -> xr.Variable:
    """A coordinate as dates, if its units or its digits show that it holds them."""
    units = str(axis.attrs.get("units", "")).strip()
    if axis.dtype.kind not in "iuf":
        return axis
    if not re.search(r" since | as %Y", units, re.I):
        dates = dates_in_digits(axis.values) if _is_called_time(name, axis) else None
        return axis if dates is None else xr.Variable(axis.dims, dates)
    axis = axis.copy(deep=False)
    attrs = {key: note for key, note in axis.attrs.items() if key not in ("units", "calendar")}
    try:
        if match := _MONTHS_SINCE.match(units):
            return xr.Variable(axis.dims, _months_since(axis.values, *match.groups()), attrs)
        if match := _WRITTEN_OUT.match(units):
            return xr.Variable(axis.dims, _written_out(axis.values, match[1].lower()), attrs)
        if units.lower().startswith("week"):
            axis, units = axis.copy(data=axis.values * 7.0), re.sub(r"^\w+", "days", units)
        axis.attrs["units"] = re.sub(r"^\w+ \w+", lambda words: words[0].lower(), units)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", xr.SerializationWarning)  # on turning to cftime
            return xr.coders.CFDatetimeCoder().decode(axis.to_base_variable(), name).load()
    except (ValueError, OverflowError) as error:
        raise ValueError(
            f"The units of {name!r} in {path}, {units!r}, give no dates. Open the file with "
            "xarray.open_dataset(file, decode_times=False), give it years with assign_coords, "
            "and pass that as the layers."
        ) from error


def _months_since(steps: np.ndarray, unit: str, year: str, month: str, day: str) -> np.ndarray:
    """Months and years of the calendar, as their writers mean them, not of a fixed length."""
    length = 1 if unit.lower().startswith("m") else 12
    origin = 12 * int(year) + max(int(month or 1), 1) - 1
    months = origin + np.round(steps.astype(float) * length, 2)  # 1/12 is stored rounded
    return _dates(np.floor(months), max(int(day or 1), 1) - 1, months % 1)


def _written_out(steps: np.ndarray, unit: str) -> np.ndarray:
    """Numbers such as 20150131.5, 201501 or 2015."""
    digits = np.floor(steps).astype(int)
    digits = {"day": digits, "month": digits * 100 + 1, "year": digits * 10_000 + 101}[unit]
    months = digits // 10_000 * 12 + np.maximum(digits // 100 % 100, 1) - 1
    return _dates(months, np.maximum(digits % 100, 1) - 1, steps % 1 / 31 * (unit == "day"))


def _dates(months: np.ndarray, days: np.ndarray | int, share: np.ndarray) -> np.ndarray:
    """Dates from months since the year 0, and the days and the share of a month after those."""
    if not np.isfinite(months).all():
        raise ValueError("A step is missing.")
    if not ((months >= 12) & (months < 12 * 10_000)).all():  # palaeoclimates keep plain years
        return (months // 12).astype(int)
    first = (months - 12 * 1970).astype("int64").astype("datetime64[M]")
    length = ((first + np.timedelta64(1, "M")).astype("datetime64[D]") - first).astype(int)
    after = np.minimum(days, length - 1) + share * length
    return first.astype("datetime64[s]") + np.round(after * 86_400).astype("timedelta64[s]")
