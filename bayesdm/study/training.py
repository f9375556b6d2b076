"""From the rows of one species to the table that its models are fitted to."""

from typing import Any

import numpy as np
import pandas as pd

import bayesdm as bd
from bayesdm.geo.area import Area
from bayesdm.geo.coordinates import point_coordinates
from bayesdm.geo.crs import layers_crs
from bayesdm.geo.extraction import points_on_grid
from bayesdm.geo.grid import Grid
from bayesdm.records.meaning import AREA_COLUMN
from bayesdm.records.occurrences import leave_out
from bayesdm.records.placing import layers_by_year, record_rows, unwanted_records
from bayesdm.study import schema
from bayesdm.study.calls import Calls
from bayesdm.study.plan import StudyPlan
from bayesdm.study.records import occurrences
from bayesdm.support.warning import held_warnings


def training_table(plan: StudyPlan, species: str, rows: pd.DataFrame, calls: Calls) -> pd.DataFrame:
    study = plan.study
    if study.occurrences:
        table = _from_occurrences(plan, study.occurrences, species, rows, calls)
    else:
        table = _with_background(plan, _within_area(plan, rows))
    if study.background:  # as the study file has it, free of this machine's paths
        table.attrs["background"] |= study.background.given()
    for name, polygons in plan.regions.items():
        labelling = study.regions[name].given("column", "nearest_km")
        table = bd.label_points(table, polygons, name=name, **labelling)
    table = table.copy(deep=False)
    labels = table.attrs.get("labels", {})
    named = {name: labels.get(name, {}) | label.attrs for name, label in study.labels.items()}
    table.attrs["labels"] = labels | named
    return table


def surveyed_sites(table: pd.DataFrame) -> int:
    """Of a survey that stands beside records and their background."""
    return int(table[AREA_COLUMN].isna().sum()) if AREA_COLUMN in table else 0


def _from_occurrences(
    plan: StudyPlan, section: schema.Occurrences, species: str, rows: pd.DataFrame, calls: Calls
) -> pd.DataFrame:
    seed = plan.study.random_seed
    records = _within_area(plan, occurrences(rows, section))
    sizes = _recorded_size(plan, records, section)
    if section.thin_km:
        is_dated = "year" in records and plan.layers is not None and "time" in plan.layers
        thin = calls.noted(bd.thin_records, distance_km=section.thin_km, by_year=is_dated)
        records = thin(records, layers=plan.layers, random_seed=seed)
    options: dict[str, Any] = section.given("one_per_cell", "max_uncertainty_km")
    if plan.study.survey and species in plan.surveys:
        options["survey"] = _within_area(
            plan, occurrences(plan.surveys[species], plan.study.survey)
        )
    join = calls.noted(bd.training_table, background=plan.background, **options)
    table = join(records, plan.layers, random_seed=seed)
    table.attrs |= sizes
    return table


def _recorded_size(
    plan: StudyPlan, records: pd.DataFrame, section: schema.Occurrences
) -> dict[str, Any]:
    """The AOO and EOO of the usable records, before thinning takes 2 km squares from them."""
    layers: Any = plan.layers
    if (crs := layers_crs(layers)) is None:
        return {}
    design = plan.background or bd.Background()
    unwanted = unwanted_records(records, Grid.of(layers), design, section.max_uncertainty_km)
    with held_warnings():  # The training table gives them.
        usable, _ = record_rows(records, *layers_by_year(layers, records), False, unwanted, None)
        found = usable.loc[usable["presence"] == 1] if "presence" in usable else usable
        if found.empty:
            return {}
        places = pd.DataFrame({axis: found[axis].to_numpy() for axis in "xy"})
        return {"recorded_size": bd.recorded_range_size(places, crs).to_series().to_dict()}


def _with_background(plan: StudyPlan, rows: pd.DataFrame) -> pd.DataFrame:
    if plan.background_rows is None:
        return rows
    background = _within_area(plan, plan.background_rows)
    if AREA_COLUMN not in background:  # The records' areas were those of another background.
        rows = rows.drop(columns=AREA_COLUMN, errors="ignore")
    table = pd.concat([rows, background], ignore_index=True)[list(rows)]
    # Joining categories of different levels would leave bare codes, read as numbers.
    table = table.astype(dict.fromkeys(rows.select_dtypes("category"), "category"))
    table.attrs = rows.attrs | {"background": {"points": len(background)}}
    return table


def _within_area(plan: StudyPlan, rows: pd.DataFrame) -> pd.DataFrame:
    """The rows in the study area, if there is one and they have coordinates."""
    if plan.area is None or plan.layers is None or not rows.attrs["coordinates"]:
        return rows
    grid = Grid.of(plan.layers)
    x, y = points_on_grid(*point_coordinates(rows), grid)
    is_outside: np.ndarray = grid.locate(x, y)[0] < 0
    if polygons := Area.on(grid, plan.area).polygons:
        is_outside = polygons.find(x, y, grid.crs) < 0
    if is_outside.all():
        raise ValueError(
            f"All {len(rows):,} records are outside the study area. Check layers.area, and the "
            "records' CRS and the order of their coordinates."
        )
    return leave_out(rows, {"outside the study area": is_outside})
