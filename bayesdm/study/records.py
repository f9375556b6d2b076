"""The rows of each species, and the design of their background."""

import warnings
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.geo.coordinates import coordinate_columns, point_coordinates
from bayesdm.geo.crs import layers_crs, parse_crs
from bayesdm.records.meaning import with_meaning
from bayesdm.records.taxa import species_column, species_name, species_names
from bayesdm.study import schema
from bayesdm.study.mistakes import Mistakes
from bayesdm.study.sources import Sources, legends
from bayesdm.support.labels import plain_label, require_names, warn_of_like_labels
from bayesdm.support.warning import warn

if TYPE_CHECKING:  # `bayesdm init` reads records, and has no use for models
    from bayesdm.study.plan import StudyPlan

_COLUMN_KEYS = ("x", "y", "presence", "year", "species_column", "species_columns", "keep", "ignore")


def likely_species_column(rows: pd.DataFrame) -> str | None:
    """The column whose name says that it holds species, if it holds several."""
    name = species_column(rows)
    return name if name and species_names(rows[name]).nunique() > 1 else None


def read_species(
    plan: "StudyPlan", key: str, mistakes: Mistakes
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame | None]:
    """The rows of every species in a file, and an empty table with the columns they will give.

    `key` names the file's table in the study. A file of one species gives it an empty name.
    """
    section = getattr(plan.study, key)
    if section is None or mistakes.under(key):
        return {}, None
    with mistakes.at(key, "source"):
        rows = plan.sources.rows(section.source, section)
    if not mistakes.under(key):
        _check_columns(rows, section, key, mistakes)
    if mistakes.under(key):
        return {}, None
    with mistakes.at(key):
        if isinstance(section, schema.Table):
            rows = described(rows, section, plan.layers)
        with mistakes.at(key, "species"):
            species = _by_column(plan, rows, section) or _by_species(rows, section)
        if mistakes.under(key):
            return {}, None
        columns = next(iter(species.values())) if section.species_columns else rows
        if isinstance(section, schema.RecordsSection):
            with warnings.catch_warnings(action="ignore"):  # each species gives its own
                columns = occurrences(columns, section).assign(presence=1)
        return species, columns.iloc[:0]
    return {}, None


def occurrences(rows: pd.DataFrame, section: schema.RecordsSection) -> pd.DataFrame:
    reading = section.given("x", "y", "crs", "presence", "year", "keep", "include", "decimal")
    if section.species_columns:
        reading["presence"] = "presence"
    return bd.read_occurrences(rows, species="all", **reading)


def _check_columns(
    rows: pd.DataFrame, section: schema.RowsSection, key: str, mistakes: Mistakes
) -> None:
    naming = section.given(*_COLUMN_KEYS)
    for setting, value in naming.items():
        if not isinstance(value, bool):
            names = value if isinstance(value, list) else [value]
            mistakes.require((key, setting), names, list(rows), "column")
    if section.crs is not None:
        with mistakes.at(key, "crs"):
            parse_crs(section.crs)
    if section.species_column is not None and section.species_columns:
        mistakes.add((key, "species_columns"), "Give this or `species_column`, not both.")
    if section.has_species:
        return
    if section.species not in (None, ["all"]):
        mistakes.add((key, "species"), "Name the column that holds these in `species_column`.")
    elif key != "table" and not section.species and (column := likely_species_column(rows)):
        mistakes.add(
            (key, "species_column"),
            "The records are of several species. Model each with "
            f'species_column = "{column}", or pool them with species = "all".',
        )


def described(rows: pd.DataFrame, section: schema.Table, layers: xr.Dataset | None) -> pd.DataFrame:
    """A ready table, marked with its coordinates, its categories and the columns that `.` skips."""
    rows = with_meaning(rows)
    table = pd.DataFrame(rows.drop(columns="geometry", errors="ignore"))
    names = (
        (section.x, section.y)
        if section.x or section.y
        else coordinate_columns(rows, crs=section.crs)
    )
    crs = None
    if names:
        crs = point_coordinates(rows, names[0], names[1], section.crs)[2]
    elif "geometry" in rows and not {"x", "y"} & set(rows):
        names = ("x", "y")
        table["x"], table["y"], crs = point_coordinates(rows, crs=section.crs)
    if layers is not None:
        crs = crs or layers_crs(layers)
        for name in legends(layers).keys() & set(table):
            table[name] = _labelled(table[name], legends(layers)[name])
    skipped = [*rows.attrs.get("bookkeeping", ()), *section.ignore, section.species_column]
    table.attrs = rows.attrs | {
        "coordinates": list(names),
        "crs": crs and crs.to_wkt(),
        "bookkeeping": [name for name in skipped if name],
    }
    return table


def _labelled(column: pd.Series, legend: dict[int, Any]) -> pd.Series:
    """The column of a categorical layer as categories, whether it holds codes or labels."""
    found = set(column.dropna())
    holds_codes = not found <= set(legend.values())
    labels = {one: plain_label(legend.get(one, one) if holds_codes else one) for one in found}
    return column.astype(object).map(labels).astype("category")


def _by_column(
    plan: "StudyPlan", rows: pd.DataFrame, section: schema.RowsSection
) -> dict[str, pd.DataFrame]:
    """From a wide table: the rows with each species' column in turn as the response."""
    names = section.species_columns
    if not names:
        return {}
    require_names(wanted_species(section, names), names, "species")
    response = min(plan.responses, default="presence") if plan.study.table else "presence"
    shared = rows.drop(columns=names)
    return {name: shared.assign(**{response: rows[name]}) for name in names}


def _by_species(rows: pd.DataFrame, section: schema.RowsSection) -> dict[str, pd.DataFrame]:
    if section.species_column is None:
        return {"": rows}
    names = species_names(rows[section.species_column]).replace("", None)
    if unnamed := names.isna().sum():
        warn(f"Rows left out for naming no species: {unnamed:,}.")
    found = {str(name): part for name, part in rows.groupby(names)}
    if not found:
        raise ValueError(f"Column {section.species_column!r} is empty.")
    warn_of_like_labels(found, section.species_column)
    require_names(wanted_species(section, found), found, "species")
    return found


def wanted_species(section: Any, found: Iterable[str]) -> list[str]:
    if section.species is None or not section.has_species:
        return list(found)
    return list(map(str if section.species_columns else species_name, section.species))


def background_design(
    plan: "StudyPlan", section: schema.BackgroundSection, mistakes: Mistakes
) -> "bd.Background | None":
    """The design, holding the contents of the files that it names."""
    records, layers, sources = plan.study.occurrences, plan.layers, plan.sources
    settings = section.given()
    if section.polygon:
        with mistakes.at("background", "polygon"):
            settings["polygon"] = sources.polygons(section.polygon)
    if (group := settings.pop("target_group", None)) and records:
        with mistakes.at("background", "target_group"):
            source = records.source if group is True else group
            settings["target_group"] = _target_group(source, records, sources)
    if section.bias and layers is not None and section.bias not in layers:
        with mistakes.at("background", "bias"):
            if not (path := sources.path(section.bias)).exists():
                require_names([section.bias], layers, "file or layer")
            settings["bias"] = str(path)
    with mistakes.at("background"):
        return bd.Background(**settings)
    return None


def _target_group(source: str, records: schema.Occurrences, sources: Sources) -> pd.DataFrame:
    """Where the group was looked for. The study's own file is read as [occurrences] says."""
    if sources.path(source).resolve() != sources.path(records.source).resolve():
        records = schema.Occurrences(source=source)
    reading = records.given("x", "y", "crs", "decimal", "include")
    rows = sources.rows(source, records)
    return bd.read_occurrences(rows, species="all", presence=False, year=False, **reading)
