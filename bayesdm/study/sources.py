"""Opening what a study file names: files beside it, or the example data sets."""

import os
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.dimensions import extra_dims, years_as_time, years_of
from bayesdm.geo.path_patterns import escaped
from bayesdm.geo.raster_files import find_rasters
from bayesdm.study import schema
from bayesdm.support.labels import label_key, layer_levels, listing, require_names, with_levels
from bayesdm.support.tables import read_cells, read_table

DATASET = "dataset:"
VIRTUAL_YEARS = (2025, 2040, 2055, 2070, 2085, 2100)


def _examples(*names: str) -> dict[str, Callable[[], Any]]:
    """Each is looked up when it is used, so that other studies need not import them."""
    return {name: partial(_example, name) for name in names}


def _example(name: str) -> Any:
    return getattr(bd.datasets, name)()


TABLES = _examples(
    "joshua_tree_occurrences", "joshua_tree_flowering", "pacific_cod_tows", "hubbard_brook_visits"
) | {
    "virtual_occurrences": lambda: bd.datasets.virtual_occurrences(bd.datasets.virtual_landscape())
}
LAYERS = _examples(
    "virtual_landscape",
    "joshua_tree_climate",
    "joshua_tree_layers",
    "pacific_cod_layers",
    "hubbard_brook_layers",
) | {"virtual_future": lambda: bd.datasets.virtual_landscape(years=VIRTUAL_YEARS)}
POLYGONS = _examples("virtual_regions", "us_states")
_PRISM = "weather layers that Jeremy B. Yoder derived from PRISM, for 2018 to 2022"
# What the methods of a report say of the example data, and the paper that they cite.
_ORIGINS = {
    "virtual_occurrences": ("They are simulated from a known niche", ""),
    "virtual_landscape": ("The layers are simulated", ""),
    "virtual_future": ("The layers are simulated", ""),
    "joshua_tree_flowering": ("They are records of flowering", "Yoder et al. 2024"),
    "joshua_tree_occurrences": (
        "They were compiled by Jeremy B. Yoder from doi:10.5061/dryad.6s67t, iNaturalist and "
        "field notes",
        "",
    ),
    "joshua_tree_layers": (f"These are {_PRISM}", "Yoder et al. 2024"),
    "joshua_tree_climate": (f"These are the means of {_PRISM}", "Yoder et al. 2024"),
    "pacific_cod_tows": (
        "They are tows of a trawl survey of Queen Charlotte Sound by Fisheries and Oceans Canada, "
        "as published in the R package sdmTMB (pcod)",
        "",
    ),
    "pacific_cod_layers": ("The depths are from the R package sdmTMB (qcs_grid)", ""),
    "hubbard_brook_visits": (
        "They are point counts at Hubbard Brook Experimental Forest by Rodenhouse and Sillett "
        "(2019, doi:10.6073/pasta/faca2b2cf2db9d415c39b695cc7fc217), as published in the R package "
        "spOccupancy (hbef2015)",
        "",
    ),
    "hubbard_brook_layers": (
        "The elevations are from the National Elevation Dataset, as published in the R package "
        "spOccupancy (hbefElev)",
        "",
    ),
}
PROVENANCE = {f"{DATASET}{name}": origin for name, origin in _ORIGINS.items()}


@dataclass(frozen=True)
class Sources:
    """Opens sources whose paths start from `folder`. `labels` are columns of groups or levels."""

    folder: Path
    labels: Collection[str] = ()
    # Files and folders, both as named and where their links lead. No result may replace them.
    opened: set[Path] = field(default_factory=set)

    def path(self, text: str) -> Path:
        path = self.folder / os.path.expanduser(text)
        self.opened.update([path, path.resolve()])
        return path

    def rows(self, source: str, section: schema.RowsSection) -> pd.DataFrame:
        if source.startswith(DATASET):
            return _dataset(source, TABLES)
        # Of occurrences only a few columns are used, so the others need not be valid numbers.
        read = read_table if isinstance(section, schema.Table) else read_cells
        options: dict[str, Any] = section.model_dump(include={"sheet", "decimal", "encoding"})
        return read(self.path(source), labels=self.labels, **options)

    def polygons(self, source: str) -> Any:
        if source.startswith(DATASET):
            return _dataset(source, POLYGONS)
        from bayesdm.geo.polygons import read_polygons

        return read_polygons(self.path(source))

    def area(self, section: schema.Rasters) -> Any:
        return self.polygons(section.area) if isinstance(section.area, str) else section.area

    def layers(self, section: schema.Rasters, like: xr.Dataset | None = None) -> xr.Dataset:
        """The layers on the grid that their section names, or else on that of `like`."""
        source: Any = section.source
        if isinstance(source, dict):
            source = {key: [self._rasters(text) for text in part] for key, part in source.items()}
        else:
            source = [self._rasters(text) for text in source]
        options = section.given("categorical", "rename", "crs", "nodata", "resampling")
        options["area"] = self.area(section)
        if section.like or like is not None:
            options["like"] = self._rasters(section.like) if section.like else like
        return years_as_time(bd.open_layers(source, **options))

    def _rasters(self, text: str) -> Any:
        if text.startswith(DATASET):
            return _dataset(text, LAYERS)
        pattern: Any = self.path(text)
        if not pattern.exists():
            # The study's own folder is no pattern, even if its name has brackets.
            pattern = os.path.join(escaped(self.folder), os.path.expanduser(text))
        for file in map(Path, find_rasters(pattern)):
            self.opened.update([file, file.resolve()])
        return pattern


def _dataset(source: str, choices: Mapping[str, Callable[[], Any]]) -> Any:
    name = source.removeprefix(DATASET)
    require_names([name], choices, "such data set as")
    return choices[name]()


def legends(layers: xr.Dataset) -> dict[str, dict[int, Any]]:
    """The label of each code, for each categorical layer."""
    return {str(name): found for name, layer in layers.items() if (found := layer_levels(layer))}


def with_legends(layers: xr.Dataset, known: Mapping[str, Mapping[int, Any]]) -> xr.Dataset:
    """Give layers that have no labels of their own those of the layers that were fitted."""
    own = legends(layers)
    # A layer that was only named as categorical has its codes for labels.
    labelled = [name for name in own if list(own[name]) != list(own[name].values())]
    bare = [name for name in known if name in layers and name not in labelled]
    return layers.assign({name: with_levels(layers[name], known[name]) for name in bare})


def noise_by_step(sd: float | dict[str, float], layers: xr.Dataset) -> Any:
    """One sd, or from a table by year, that of each time of the layers."""
    if not isinstance(sd, dict):
        return sd
    years = [label_key(year) for year in years_of(layers["time"]).values]
    if lacking := [year for year in dict.fromkeys(years) if year not in sd]:
        raise ValueError(f"There is no sd for {listing(lacking)}. Give one for each year.")
    return [sd[year] for year in years]


def with_fixed(layers: xr.Dataset, fixed: Mapping[str, float | str]) -> xr.Dataset:
    """The layers with these values in every cell, such as one unit of effort."""
    any_map = next(iter(layers.values())).isel(
        dict.fromkeys(extra_dims(layers), 0), drop=True, missing_dims="ignore"
    )
    for name, value in fixed.items():
        is_label = isinstance(value, str)
        layer = xr.full_like(any_map, 0 if is_label else value, float).drop_attrs(deep=False)
        layers = layers.assign({name: with_levels(layer, {0: value}) if is_label else layer})
    return layers
