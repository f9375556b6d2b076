"""Numbers such as -9999, which stand in a table for a missing value."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.support.warning import warn

_NINES = [99, 99.9, 99.99, 999, 999.9, 999.99, 9999, 9999.9, 9999.99, 99999, 999999, 9999999]
_INTEGER_LIMITS = [-32768, -32767, -(2**31), 1 - 2**31, 32767, 65535, 2**31 - 1, 2**32 - 1]
_BYTE_LIMITS = [-128, 255]
# As float32, because a code that came from a raster has been rounded to that.
_CODES = np.array([*np.negative(_NINES), *_NINES[3:], *_INTEGER_LIMITS, -8888], np.float32)
# ICES writes -9 for a gap. These are often real values too, so they need more evidence.
_SMALL_CODES = np.array([-9, -9.9, -9.99], np.float32)
_FREEZING_SEA = -2  # °C, the least value of anything that surveys with those codes measure
_FLOAT_FILL = 9.9e19  # climate models write 1e20, netCDF 9.97e36 and GDAL -3.4e38


def is_nodata_code(values: np.ndarray, known: tuple[float, float] | None = None) -> np.ndarray:
    """Whether each value is a customary code that lies far from the real values.

    Those are the other values, and the range `known` from elsewhere, such as a model's training.
    """
    is_code = _is_large_code(values, known)
    with np.errstate(over="ignore"):
        suspect = np.isin(values.astype(np.float32), _SMALL_CODES)
    if suspect.any():
        real = np.append(values[~suspect & ~is_code & np.isfinite(values)], known or ())
        is_code |= suspect & _small_code_stands_apart(int(suspect.sum()), real)
    return is_code


def _small_code_stands_apart(count: int, real: np.ndarray) -> bool:
    """Whether -9 is no part of the distribution of the other values, as a cold day would be."""
    levels, repeats = np.unique(real, return_counts=True)
    if len(levels) < 2 or levels[0] < _FREEZING_SEA:
        return False
    gap = levels[0] + 9
    if levels[0] == 0 and repeats[0] > max(5, repeats[1:].max()):  # as counts and catches end
        return True
    if count == 1:
        return bool(gap > 3 * np.ptp(levels))
    is_pile = count >= 3 * np.median(repeats) and len(levels) >= 10
    return bool(is_pile or gap > 3 * np.diff(levels[: len(levels) // 2 + 1]).max())


def _is_large_code(values: np.ndarray, known: tuple[float, float] | None) -> np.ndarray:
    with np.errstate(over="ignore"):
        is_huge = np.isfinite(values) & (np.abs(values) >= _FLOAT_FILL)
        suspect = np.isin(values.astype(np.float32), _CODES) | is_huge
    if not suspect.any():
        return suspect
    real = np.append(values[~suspect & np.isfinite(values)], known or ())
    if not len(real):
        return suspect & (values <= -999)
    codes = [
        code
        for code, count in zip(*np.unique(values[suspect], return_counts=True), strict=True)
        if _stands_apart(code, count, real.min() if code < 0 else real.max())
    ]
    return np.isin(values, codes)


def _stands_apart(code: float, count: int, nearest: float) -> bool:
    if count == 1 and 0 < code < 9999:  # one site in a table may well have 999 of something
        return False
    # Ocean depths come near to -9999, but they do not pile up on it.
    reach = 0.9 if count > 1 and code <= -9999 else 0.5
    return bool(nearest / code < reach)


def refuse_nodata_codes(values: np.ndarray, layer: Any) -> None:
    """Raise if a layer's values hold a code that its file does not declare."""
    if len(codes := values[is_nodata_code(values) | _is_byte_code(values)]):
        raise ValueError(
            f"Layer {layer!r} holds {codes.min():g}, which looks like a code for nodata. Mask it "
            f"with open_layers(..., nodata={codes.min():g}), or pass nodata=[] if it is data."
        )


def _is_byte_code(values: np.ndarray) -> np.ndarray:
    """Whether each value is the end of a byte's range, far from others such as percentages."""
    suspect = np.isin(values, _BYTE_LIMITS)
    real = values[~suspect & np.isfinite(values)]
    is_apart = suspect.sum() > 1 and len(real) and np.ptp(real) > 0 and abs(real).max() <= 100
    return suspect & bool(is_apart and not (real % 1).any())


def ends_in_large_code(values: np.ndarray) -> bool:
    """A quick test for many cells: whether the least or the greatest is a code such as -9999."""
    ends = np.array([np.fmin.reduce(values, None), np.fmax.reduce(values, None)], np.float32)
    return bool(np.isin(ends[(ends <= -999) | (ends >= 9999)], _CODES).any() or ends[1] == 255)


def _writes_minus_nine(table: pd.DataFrame) -> bool:
    """Whether -9 is plainly a code in some column, which settles it for the doubtful ones."""
    numbers = table.select_dtypes("number").to_numpy(float, na_value=np.nan)
    return any((values[is_nodata_code(values)] == -9).any() for values in numbers.T)


def without_nodata_codes(
    table: pd.DataFrame,
    columns: Iterable[Any],
    known: Mapping[Any, tuple[float, float]] | None = None,
) -> pd.DataFrame:
    """The table with NaN for the codes in these columns, and a warning if there were any."""
    mended, found = {}, []
    for name in columns:
        if table[name].dtype.kind not in "iuf":
            continue
        values = table[name].to_numpy(float, na_value=np.nan)
        limits = (known or {}).get(name, ())
        is_code = is_nodata_code(values, limits or None)
        others = np.append(values[~is_code & (values != -9)], limits)
        if (values[~is_code] == -9).any() and not (others < 0).any() and _writes_minus_nine(table):
            is_code |= values == -9
        if is_code.any():
            mended[name] = table[name].mask(is_code)
            codes = " and ".join(f"{code:.7g}" for code in np.unique(values[is_code])[:3])
            found.append(f"{codes} in {name!r} ({is_code.sum():,} rows)")
    if found:
        warn(f"Codes for nodata are taken as missing values: {', '.join(found)}.")
    return table.assign(**mended) if mended else table
