"""The design of a background: how many points, and where they may fall."""

import math
import os
from dataclasses import dataclass, fields
from numbers import Integral, Real
from typing import Any

from bayesdm.support.checks import check_count

_FEWEST_DEFAULT_POINTS, _DEFAULT_RATIO = 10_000, 5


@dataclass(frozen=True)
class Background:
    """How `training_table` draws background points: distinct cells with data and no record.

    The points are spread evenly, and a cell's chance is proportional to its area on the ground.
    The limits and weights below combine. Given by file names, a design is plain data:
    ``Background(**design.to_dict())``.

    Parameters
    ----------
    n, ratio
        The number of points, or the number for each presence. By default 10,000 or five for each
        presence, whichever is more; or every cell if there are fewer.
    buffer_km
        Only cells within this distance of a record, over the ground. A narrow buffer flattens the
        niche, so a point process and `MaxEnt` need nine records in ten to have another within it.
    polygon
        Only cells inside these polygons: a GIS file, a GeoDataFrame, or a shapely geometry in the
        layers' CRS. Records outside them are left out too.
    exclude_km
        Only cells further than this from every record. It is for classifiers, since it would
        exaggerate the niche of a point process or `MaxEnt`.
    bias
        Sampling effort per unit area, which multiplies a cell's chance: the name of one of the
        layers (which is then no predictor), a raster file or a DataArray, on any grid. NaN counts
        as no effort. A cell is drawn once at most, so the default number of points falls if the
        cells of greatest effort would run out.
    target_group
        Records of species that are collected in the same way, as `read_occurrences` takes them,
        or True for all the species in the records' own file. Only their cells are used, each in
        proportion to its number of records, which measures the effort there.

    References
    ----------
    Phillips et al. (2009), Sample selection bias and presence-only distribution models.
    Ecological Applications 19, 181-197.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.Background(n=500, buffer_km=200).to_dict()
    {'n': 500, 'buffer_km': 200}
    """

    n: int | None = None
    ratio: float | None = None
    buffer_km: float | None = None
    polygon: Any = None
    exclude_km: float | None = None
    bias: Any = None
    target_group: Any = None

    def __post_init__(self) -> None:
        if self.target_group is False:
            object.__setattr__(self, "target_group", None)
        if self.n is not None and self.ratio is not None:
            raise ValueError("Give the background's size as n or as ratio, not both.")
        if self.n is not None:
            check_count("n", self.n)
        _check_positive("ratio", self.ratio)
        _check_positive("buffer_km", self.buffer_km)
        _check_positive("exclude_km", self.exclude_km or None)
        if (self.exclude_km or 0) >= (self.buffer_km or math.inf):
            raise ValueError("exclude_km must be less than buffer_km, or no cell is left.")

    def to_dict(self) -> dict[str, Any]:
        """The settings that were given. Data held in memory are only named by their type."""
        given = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: _plain(value) for name, value in given.items() if value is not None}

    def size(self, presences: int) -> int:
        """The number of points to draw, if there are so many cells."""
        if self.ratio is not None:
            return max(1, round(self.ratio * presences))
        return self.n or max(_FEWEST_DEFAULT_POINTS, _DEFAULT_RATIO * presences)


def _check_positive(name: str, value: Any) -> None:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if value is not None and not (is_number and 0 < value < math.inf):
        raise ValueError(f"{name} must be a number above 0, not {value!r}.")


def _plain(value: Any) -> Any:
    if value is True:
        return value
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, Real):
        return int(value) if isinstance(value, Integral) else float(value)
    return f"<{type(value).__name__}>"
