"""Stored values that only stand in for missing ones: codes, and flags beyond a valid range."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.geo.lazy import lazy_map
from bayesdm.support.warning import warn

#: Values that mean nodata by custom, in files that fail to say so.
USUAL_NODATA: tuple[float, ...] = (-9999.0, -32767.0, -32768.0, -99999.0, -2147483648.0)
_FILL_VALUES = (-2147483647.0, 1e20)  # of unwritten netCDF integers, and of climate models
#: Attributes that declare a nodata value and that neither GDAL nor xarray applies.
_OTHER_NODATA_NAMES = ("fill_value", "FillValue", "_Fillvalue", "nodata_value", "NoData", "missing")
VALID_RANGE_NAMES = ("valid_range", "valid_min", "valid_max")
_HUGE = 1e30  # stand-ins such as -3.4e38 and 9.97e36 seldom equal the declared value exactly
_NUMBER = re.compile(r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?")


def masked(layer: xr.DataArray, nodata: tuple[float, ...] | None) -> xr.Variable:
    """An unpacked layer as floats, with NaN for the codes that it declares or `nodata` names."""
    if layer.dtype.kind not in "biuf":
        raise ValueError(
            f"Layer {layer.name!r} holds {layer.dtype}, not numbers. Give a categorical layer "
            "as whole-number codes, with categorical={name: {code: label}}."
        )
    stored, dtype = layer.encoding, np.result_type(layer.dtype, np.float32)
    # xarray misses a code that is declared as text, or as a double for cells of single precision.
    notes = [stored.get("_FillValue"), stored.get("missing_value")]
    notes += map(layer.attrs.get, _OTHER_NODATA_NAMES)
    declared = [code for note in notes for code in _numbers_in(note) if not np.isnan(code)]
    usual, packed = [*USUAL_NODATA, *_FILL_VALUES], _packed_type(layer)
    if packed.kind in "iu" and packed.itemsize in (2, 4):  # in a byte, 255 is often data
        usual.append(np.iinfo(packed).max)
    named = _as_read([*(nodata or ()), *declared], stored, dtype)
    guessed = _as_read([] if declared or nodata == () else usual, stored, dtype)
    variable = lazy_map(partial(_blank, str(layer.name), named, guessed), layer.variable, dtype)
    variable.encoding = {key: stored[key] for key in ("preferred_chunks",) if key in stored}
    if stored.get("has_legend") or "flag_values" in layer.attrs:
        variable.encoding["has_legend"] = True
    if nodata == () or stored.get("codes_are_data"):
        variable.encoding["codes_are_data"] = True
    return variable


def _as_read(codes: list[float], stored: Mapping, dtype: np.dtype) -> np.ndarray:
    """The codes after scale and offset. Huge ones are left out, as they are always masked."""
    return _unpack(np.array([code for code in codes if abs(code) < _HUGE]), stored).astype(dtype)


def _blank(name: str, named: np.ndarray, guessed: np.ndarray, values: np.ndarray) -> np.ndarray:
    values = np.asarray(values, named.dtype)
    low, high = np.fmin.reduce(values, None, initial=0), np.fmax.reduce(values, None, initial=0)
    if max(-low, high) > _HUGE:
        values = np.where((np.abs(values) > _HUGE) & np.isfinite(values), np.nan, values)
    for code in (*named, *guessed):
        slack = 2e-7 * abs(code)  # unpacking may round the last bit
        if low - slack <= code <= high + slack and (found := abs(values - code) <= slack).any():
            values = np.where(found, np.nan, values)
            if code not in named:
                warn(
                    f"Layer {name!r} holds {code:g} and declares no nodata value, so those "
                    "cells are read as nodata. Pass nodata=[] to open_layers if they are data."
                )
    return values


def _numbers_in(note: Any) -> np.ndarray:
    """The numbers of an attribute, which GDAL and some netCDF files give as text like {0,250}."""
    if isinstance(note, str | bytes):
        words = _NUMBER.findall(str(note))
        return np.array(words, float if re.search("[.eE]", "".join(words)) else int)
    values = np.ravel(note)
    return values if values.dtype.kind in "iuf" else np.empty(0)


def within_valid_ranges(layers: xr.Dataset) -> xr.Dataset:
    """Mask the flags for cloud, water and the like that unpacked layers have beyond their range."""
    limited = {
        name: _within_valid_range(layer)
        for name, layer in layers.items()
        if layer.attrs.keys() & VALID_RANGE_NAMES
    }
    return layers.assign(limited) if limited else layers


def _within_valid_range(layer: xr.DataArray) -> xr.Variable:
    if layer.dtype.kind not in "iuf":
        return layer.variable
    notes = [layer.attrs.get(name) for name in VALID_RANGE_NAMES]
    both, *ends = map(_numbers_in, notes)
    if len(both) == 2:
        ends = [both[:1], both[1:]]
    if not (given := [end for end in ends if len(end)]):
        return layer.variable
    packed, limit_type = _packed_type(layer), given[0].dtype
    limits = np.array([-np.inf, np.inf])
    for side, end in enumerate(ends):
        if len(end):
            limits[side] = end[0]
    if "_Unsigned" in layer.encoding and packed.kind == "u" and limits[1] < 0:
        # Unsigned cells have their limits written as signed numbers, as -6 for 250.
        limits[np.isfinite(limits) & (limits < 0)] += 2 ** (8 * packed.itemsize)
    if not limits[0] < limits[1]:
        return layer.variable
    # Zarr's JSON and GDAL's tags have lost the type that marks limits as packed. But -1 to 1 is
    # no range of packed numbers.
    is_typed = any(isinstance(note, np.ndarray | np.generic) for note in notes)
    if not is_typed and limit_type.kind == "i" and np.ptp(limits) > 2:
        limit_type = packed
    if _are_packed(limits[np.isfinite(limits)], limit_type, packed, layer.encoding):
        limits = np.sort(_unpack(limits, layer.encoding))
    rounding = 2e-7 * (np.abs(limits) + abs(layer.encoding.get("add_offset", 0)))
    low, high = limits[0] - rounding[0], limits[1] + rounding[1]
    dtype = np.result_type(layer.dtype, np.float32)
    variable = lazy_map(partial(_blank_beyond, layer.name, low, high), layer.variable, dtype)
    variable.encoding = layer.encoding
    # Packed limits would be taken for true ones in a file written from these values.
    variable.attrs = {
        key: note for key, note in layer.attrs.items() if key not in VALID_RANGE_NAMES
    }
    return variable


def _packed_type(layer: xr.DataArray) -> np.dtype:
    """The type of the stored numbers. Classic netCDF has signed types only, and `_Unsigned`."""
    dtype = np.dtype(layer.encoding.get("dtype", layer.dtype))
    kind = {"true": "u", "false": "i"}.get(str(layer.encoding.get("_Unsigned")).lower())
    return np.dtype(f"{kind}{dtype.itemsize}") if kind and dtype.kind in "iu" else dtype


def _are_packed(limits: np.ndarray, given: np.dtype, packed: np.dtype, stored: Mapping) -> bool:
    """Whether limits are in packed units: by their type, as CF says, or else by their size."""
    if given.itemsize == packed.itemsize and (given.kind == "f") == (packed.kind == "f"):
        return True
    if packed.kind not in "iu" or (limits % 1 != 0).any():
        return False
    storable = np.array([np.iinfo(packed).min, np.iinfo(packed).max], float)
    low, high = np.sort(_unpack(storable, stored))
    slack = (high - low) / 100
    fit_packed = ((limits >= storable[0]) & (limits <= storable[1])).all()
    fit_unpacked = ((limits >= low - slack) & (limits <= high + slack)).all()
    # A scale that was fitted to the data has many digits, and true limits may well lie outside.
    scale = float(stored.get("scale_factor", 1))
    is_round = np.isclose(float(f"{scale:.2e}"), scale, rtol=1e-6, atol=0)
    return bool(fit_packed and not fit_unpacked and is_round)


def _unpack(codes: np.ndarray, stored: Mapping) -> np.ndarray:
    return codes.astype(float) * stored.get("scale_factor", 1) + stored.get("add_offset", 0)


def _blank_beyond(name: Any, low: float, high: float, values: np.ndarray) -> np.ndarray:
    if (invalid := (values < low) | (values > high)).any():
        warn(
            f"Layer {name!r} has values outside the valid range that its file declares, and they "
            "are read as nodata. If they are data, pass xarray.open_dataset(file) as the layers."
        )
    return np.where(invalid, np.nan, values)
