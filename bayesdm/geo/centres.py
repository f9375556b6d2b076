"""Cell centres that agree to the last bit between files.

xarray matches cells by exact coordinates, so `future - now` drops every cell that differs at all.
"""

import base64
from fractions import Fraction
from typing import Any

import numpy as np

from bayesdm.geo.grid import SLACK, Grid

_NAMESPACE = "BAYESDM"
_LARGEST_DENOMINATOR = 100_000


def regular_centres(edge: float, step: float, count: int) -> np.ndarray:
    """The centres along an axis. A step of 0.008333333333 is read as the 1/120 that it rounds."""
    start = _simple_fraction(edge, 1e-6 * abs(step))
    half = _simple_fraction(step, 1e-9 * abs(step)) / 2
    # Python's integers are exact, so each centre is rounded once, wherever its file begins.
    odd = np.arange(1, 2 * count, 2).astype(object)
    numerators = start.numerator * half.denominator + odd * (half.numerator * start.denominator)
    return (numerators / (start.denominator * half.denominator)).astype(float)


def unrounded_centres(stored: np.ndarray) -> np.ndarray:
    """Centres in single precision as the round ones that they stand for, if there are such."""
    if len(stored) < 2:
        return stored
    first, step = float(stored[0]), (float(stored[-1]) - float(stored[0])) / (len(stored) - 1)
    error = 2 * float(np.spacing(abs(stored).max()))
    # A round step is 0.3, or a part of a degree such as 1/120.
    for simple in (float(f"{step:.3g}"), 1 / (round(1 / step) or 1)) if step else ():
        edge = (round(2 * first / simple) - 1) * simple / 2
        if abs((centres := regular_centres(edge, simple, len(stored))) - stored).max() <= error:
            return centres
    return stored


def _simple_fraction(value: float, tolerance: float) -> Fraction:
    simple = Fraction(value).limit_denominator(_LARGEST_DENOMINATOR)
    return simple if abs(simple - value) <= tolerance else Fraction(value)


def read_centres(file: Any) -> dict[str, np.ndarray]:
    """The coordinates of an open raster: those stored in it, if they still fit its transform."""
    centres, tags = _from_transform(file), file.tags(ns=_NAMESPACE)
    for axis, size in zip("xy", file.res, strict=True):
        stored = np.frombuffer(base64.b64decode(tags.get(axis, "")), "<f8")
        if len(stored) == len(centres[axis]) and abs(stored - centres[axis]).max() < SLACK * size:
            centres[axis] = stored
    return centres


def write_centres(file: Any, grid: Grid) -> None:
    """Store the coordinates that the raster's transform would not give back exactly."""
    for axis, centres in _from_transform(file).items():
        if not np.array_equal(exact := getattr(grid, axis), centres):
            text = base64.b64encode(exact.astype("<f8").tobytes()).decode()
            file.update_tags(ns=_NAMESPACE, **{axis: text})


def _from_transform(file: Any) -> dict[str, np.ndarray]:
    transform = file.transform
    return {
        "y": regular_centres(transform.f, transform.e, file.height),
        "x": regular_centres(transform.c, transform.a, file.width),
    }
