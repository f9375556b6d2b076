"""From records and layers to the table that a model is fitted on."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.geo.coordinates import CRS_COLUMN, crs_column
from bayesdm.geo.extraction import cell_values
from bayesdm.geo.grid import Grid
from bayesdm.geo.layers import ensure_layers
from bayesdm.geo.resampling import METHODS_FOR_CLASSES
from bayesdm.records.background import Background
from bayesdm.records.drawing import Cells, distortion_columns, draw_background, shares, split_bias
from bayesdm.records.meaning import (
    AREA_COLUMN,
    CELL_COLUMN,
    ONE_PER_CELL_COLUMN,
    QUADRATURE_COLUMNS,
    THINNED_KM_COLUMN,
    THINNING_COLUMNS,
    UNTHINNED_COLUMN,
)
from bayesdm.records.occurrences import leave_out, read_occurrences
from bayesdm.records.placing import layers_by_year, record_rows, unwanted_records
from bayesdm.records.quality import UNCERTAINTY_COLUMN
from bayesdm.records.taxa import species_column, species_names
from bayesdm.records.thinned import (
    check_thinning_by_distance,
    keeps_one_per_cell,
    unthinned_shares,
)
from bayesdm.support.labels import layer_levels, listing
from bayesdm.support.nodata import refuse_nodata_codes
from bayesdm.support.warning import held_warnings

_DESCRIBING = ("long_name", "units")


def training_table(
    occurrences: Any,
    layers: Any,
    *,
    background: Background | Mapping[str, Any] | None = None,
    survey: Any = None,
    by: str | None = None,
    one_per_cell: bool | None = None,
    max_uncertainty_km: float | None = None,
    random_seed: int | None = 0,
    **reading: Any,
) -> pd.DataFrame:
    """Join records to the layers' values, and add background points to presences alone.

    Parameters
    ----------
    occurrences
        Presences or a presence-absence survey, as `read_occurrences` takes them, in any CRS.
    layers
        As `open_layers` returns or takes them. With a ``time`` dimension each record takes the
        values of its year, and the background follows the records' years.
    background
        The design of the background. By default at least 10,000 cells, spread evenly.
    survey
        Presences and absences of the same species, to be fitted together with the records. For a
        file that needs options, pass what `read_occurrences` makes of it.
    by
        The column of species, to make one table for ``fit(table, by=...)``. They share one
        background, whose rows have no species.
    one_per_cell
        Keep one record in each cell (and year of the layers), a presence if there is one. By
        default presences alone are reduced so, and models then fit whether a cell has any record.
        A survey keeps every row, as do records that come with their own background.
    max_uncertainty_km
        Leave out records whose stated uncertainty is wider. By default three times the side of a
        cell; ``math.inf`` keeps all.
    random_seed
        Chooses the background.
    **reading
        Passed to `read_occurrences`: ``x``, ``y``, ``crs``, ``presence``, ``year``, ``species``...

    Returns
    -------
    pandas.DataFrame
        ``presence`` (1 or 0), ``x`` and ``y`` in the layers' CRS, ``year`` if the records have one,
        ``quadrature_area`` and ``one_per_cell`` if the zeros are background, ``crs``, and layers.
        ``attrs["left_out"]`` counts the records not used, by reason.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((30, 40))[["bio1", "bio12"]]
    >>> records = bd.datasets.virtual_occurrences(bd.datasets.virtual_landscape((30, 40)), 20)
    >>> list(bd.training_table(records, layers))
    ['presence', 'x', 'y', 'quadrature_area', 'one_per_cell', 'crs', 'bio1', 'bio12']
    """
    if not isinstance(background, Background | Mapping | None):
        raise TypeError(
            "background is a design, such as Background(n=5000) or {'target_group': True}, not "
            f"{type(background).__name__}. For points of your own, add them to the records as "
            "pseudo-absences."
        )
    records = _read_records(occurrences, by, reading)
    if background is not None and AREA_COLUMN in records:
        records = leave_out(records, {"pseudo-absence": (records["presence"] == 0).to_numpy()})
        records = records.drop(columns=AREA_COLUMN)
    has_zeros = _has_zeros(records, background)
    design = background if isinstance(background, Background) else Background(**(background or {}))
    layers, bias = split_bias(design, ensure_layers(layers))
    given_layers = layers
    layers, years = layers_by_year(layers, records)
    if clash := set(layers) & {"presence", AREA_COLUMN, CRS_COLUMN, *records.columns}:
        raise ValueError(f"The table has its own {listing(clash)}, so rename or drop that layer.")
    is_survey = has_zeros and AREA_COLUMN not in records
    records = records.assign(presence=records.get("presence", 1))
    grid = Grid.of(layers)
    one_per_cell = keeps_one_per_cell(records, one_per_cell, grid, has_zeros)
    if is_spaced := THINNED_KM_COLUMN in records and not is_survey:
        check_thinning_by_distance(records, by, years is not None)
    unwanted = unwanted_records(records, grid, design, max_uncertainty_km)
    table, cells = record_rows(records, layers, years, one_per_cell, unwanted, by)
    attrs = _attrs(table, layers)
    if not has_zeros:
        if UNTHINNED_COLUMN in table:
            raise ValueError(
                "These records are from a table that was thinned by distance, and do not say how. "
                "Pass what thin_records gave."
            )
        table = table.drop(columns=list(QUADRATURE_COLUMNS), errors="ignore")
        rng = np.random.default_rng(random_seed)
        drawing = _with_own_group(design, occurrences, reading)
        drawn, areas = draw_background(drawing, layers, bias, table, cells, rng, by)
        rows = _background_rows(drawn, layers, years, table, rng)
        table = pd.concat([table, rows], ignore_index=True).assign(**{AREA_COLUMN: areas})
        table = table.assign(**distortion_columns(design, grid, cells))
        if is_spaced:
            table[UNTHINNED_COLUMN] = unthinned_shares(records, table, grid, one_per_cell)
        elif one_per_cell:
            table[ONE_PER_CELL_COLUMN], attrs[ONE_PER_CELL_COLUMN] = 1, True
        if by is not None:
            shape = (*grid.shape, layers.sizes.get("time", 1))
            table[CELL_COLUMN] = np.ravel_multi_index(tuple(np.hstack([cells, drawn])), shape)
    if not is_survey:
        attrs["background"] = design.to_dict() | {"points": int((table["presence"] == 0).sum())}
        attrs["bookkeeping"] += [name for name in QUADRATURE_COLUMNS if name in table]
    if attrs["crs"]:
        table[CRS_COLUMN] = crs_column(attrs["crs"], len(table))
        attrs["bookkeeping"].append(CRS_COLUMN)
    for name, layer in layers.items():
        table[name] = _as_column(table[name], layer)
    table = table[["presence", "x", "y", *attrs["bookkeeping"], *layers]]
    table.attrs = attrs
    if survey is None:
        return table
    sites = _read_survey(survey, by, reading)
    surveyed = training_table(sites, given_layers, by=by, max_uncertainty_km=max_uncertainty_km)
    return _joined(table, surveyed)


def _read_records(source: Any, by: str | None, reading: Mapping[str, Any]) -> pd.DataFrame:
    """The records; with `by`, those of several species, each under one name."""
    if by is None:
        return read_occurrences(source, **reading)
    keep = [by, *np.atleast_1d(reading.get("keep", ())).tolist()]
    records = read_occurrences(source, **{"species": "all", **reading, "keep": keep})
    if species_column(records) == by:
        records[by] = species_names(records[by])
    is_record = records["presence"] == 1 if AREA_COLUMN in records else True
    return leave_out(records, {"no species": (records[by].isna() & is_record).to_numpy()})


def _with_own_group(design: Background, source: Any, reading: Mapping[str, Any]) -> Background:
    """`target_group=True` stands for all the species of the records' own source."""
    if design.target_group is not True:
        return design
    with held_warnings():  # said once already
        group = read_occurrences(source, **{**reading, "species": "all", "presence": False})
    return replace(design, target_group=group)


def _read_survey(survey: Any, by: str | None, reading: Mapping[str, Any]) -> pd.DataFrame:
    """The records' options apply to the survey too, except those that describe their file."""
    kept = {name: reading[name] for name in ("keep", "include") if name in reading}
    if reading.get("year") is False:
        kept["year"] = False
    sites = _read_records(survey, by, kept)
    if "presence" not in sites or sites["presence"].all() or AREA_COLUMN in sites:
        raise ValueError(
            "survey= needs presences and true absences. Name the column that tells them apart, "
            "with survey=bayesdm.read_occurrences(file, presence=...)."
        )
    return sites


def _joined(records: pd.DataFrame, survey: pd.DataFrame) -> pd.DataFrame:
    """The survey's rows below the others. They stand for no area, which is what marks them."""
    if AREA_COLUMN not in records:
        raise ValueError("survey= goes with presences alone. Join two surveys with pandas.concat.")
    table = pd.concat([records, survey.filter(list(records.columns))], ignore_index=True)
    table = table.astype(dict.fromkeys(records.select_dtypes("category"), "category"))
    left_out = {f"survey: {reason}": count for reason, count in survey.attrs["left_out"].items()}
    table.attrs = records.attrs | {"left_out": records.attrs["left_out"] | left_out}
    return table


def _has_zeros(records: pd.DataFrame, background: Any) -> bool:
    """Whether the records come with absences, or with background points of their own."""
    if "presence" not in records or records["presence"].all():
        return False
    if not records["presence"].any():
        raise ValueError("Every record is an absence. Check which column says presence.")
    if background is not None:
        raise ValueError(
            "These records include absences, so they need no background. Leave out background=, "
            "or pass the presences alone."
        )
    return True


def _background_rows(
    cells: Cells,
    layers: xr.Dataset,
    years: pd.Index | None,
    records: pd.DataFrame,
    rng: np.random.Generator,
) -> pd.DataFrame:
    grid = Grid.of(layers)
    rows = pd.DataFrame({"presence": 0, "x": grid.x[cells.columns], "y": grid.y[cells.rows]})
    if years is not None:
        rows["year"] = years[cells.times].astype(int)
    elif "year" in records:
        # With the records' own mix of years, the year says nothing about presence.
        counts = records["year"].value_counts(dropna=False, sort=False)
        rows["year"] = rng.permutation(counts.index.repeat(shares(len(rows), counts.to_numpy())))
    return rows.join(cell_values(layers, *cells))


def _as_column(values: pd.Series, layer: xr.DataArray) -> pd.Series:
    """Labels in place of a categorical layer's codes; numbers as they are, once checked."""
    levels = layer_levels(layer)
    if levels is None:
        if not layer.encoding.get("codes_are_data"):
            refuse_nodata_codes(values.to_numpy(float), layer.name)
        if layer.encoding.get("has_legend"):  # as land cover has, but also tree cover in percent
            raise ValueError(
                f"Layer {layer.name!r} has a colour table or legend, so it may hold classes. Name "
                "the layers that do in open_layers' categorical=, or pass [] if none does."
            )
        return values
    if unknown := set(values.unique()) - set(levels):
        raise ValueError(
            f"Layer {layer.name!r} holds the codes {listing(sorted(unknown))}, which have no "
            "label. Add them to categorical=, or name them in nodata=."
        )
    labels = pd.CategoricalDtype(list(dict.fromkeys(levels.values())))
    return values.astype(int).map(levels).astype(labels).cat.remove_unused_categories()


def _attrs(records: pd.DataFrame, layers: xr.Dataset) -> dict[str, Any]:
    crs = Grid.of(layers).crs
    own = (*QUADRATURE_COLUMNS, *THINNING_COLUMNS, CRS_COLUMN, UNCERTAINTY_COLUMN)
    kept = [name for name in records.attrs["bookkeeping"] if name not in own]
    methods = {name: layer.attrs.get("resampling", "nearest") for name, layer in layers.items()}
    averaged = [name for name in methods if methods[name] not in METHODS_FOR_CLASSES]
    return {
        "coordinates": ["x", "y"],
        "crs": crs.to_wkt() if crs else records.attrs["crs"],
        "labels": {
            name: {key: str(value) for key, value in layer.attrs.items() if key in _DESCRIBING}
            for name, layer in layers.items()
        },
        **({"averaged": averaged} if averaged else {}),
        "left_out": records.attrs["left_out"],
        "bookkeeping": ["year", *kept] if "year" in records else kept,
    }
