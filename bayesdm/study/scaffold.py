"""Writing a first study file, for the user's own files or for simulated ones."""

import os
from pathlib import Path
from typing import Any

import jinja2
import pandas as pd
import tomli_w
import xarray as xr
from pydantic import ValidationError

import bayesdm as bd
from bayesdm.formula.factors import quoted
from bayesdm.records.occurrences import describe_counts
from bayesdm.records.taxa import species_names
from bayesdm.study import schema
from bayesdm.study.records import likely_species_column, occurrences
from bayesdm.study.sources import VIRTUAL_YEARS, Sources
from bayesdm.support.files import atomic_path
from bayesdm.support.labels import layer_levels

_EXAMPLE_FOLDER = "example_data"
_CHANGING = ["bio1", "bio12"]
_FEWEST_YEARS = 3


def write_study_file(
    out: Path,
    records_file: Path,
    rasters: list[str],
    reading: dict[str, Any],
    opening: dict[str, Any],
    overwrite: bool,
    future: dict[str, Any] | None = None,
) -> str:
    """Write a study file for records and layers that can be joined, and say what they hold."""
    _refuse_existing(out, overwrite)
    reading = {key: value for key, value in reading.items() if value is not None}
    try:
        section = schema.Occurrences(source=str(records_file), **reading)
    except ValidationError:
        raise ValueError("--decimal takes a point or a comma.") from None
    here = Sources(Path.cwd())
    rows = here.rows(section.source, section)
    layers = here.layers(schema.Rasters(source=rasters, **opening))
    if out.resolve() in here.opened:
        raise ValueError(f"{out} is among the files to study. Choose another --out.")
    try:
        records = occurrences(rows, section)
    except ValueError as error:
        if "may be a survey" not in str(error):
            raise
        raise ValueError(f"{error} Here, name it with --amount, or else delete it.") from None
    # With one background point: this only shows whether the records lie on the layers.
    is_survey = "presence" in records and not records["presence"].all()
    table = bd.training_table(records, layers, background=None if is_survey else {"n": 1})
    species_column = likely_species_column(rows)
    species = species_names(rows[species_column]).nunique() if species_column else 0
    summary = _summary(len(rows), table, layers, species)
    years = _surveyed_years(table) if is_survey else []
    amount, terms = reading.get("presence"), _further_terms(is_survey, years)
    if amount and not is_survey:
        raise ValueError(f"{amount!r} is never zero, so these are no survey. Leave out --amount.")
    if amount and table[amount].nunique() == 2:  # It tells only presence from absence.
        amount = None
    loader = jinja2.PackageLoader("bayesdm.study")
    environment = jinja2.Environment(loader=loader, trim_blocks=True, keep_trailing_newline=True)
    environment.filters["toml"] = _toml
    text = environment.get_template("study.toml").render(
        name="example" if future else records_file.name.partition(".")[0] or "study",
        summary=summary,
        records=_seen_from(out, str(records_file)),
        reading=reading,
        species_column=species_column,
        is_survey=is_survey,
        rasters=[_seen_from(out, source) for source in rasters],
        years=years,
        has_times="time" in layers.dims,
        family=_family(table[amount]) if amount else None,
        formula=_formula(amount, [*(quoted(str(name)) for name in layers), *terms]),
        curved=_formula(amount, [*(_curved(str(name), layers[name]) for name in layers), *terms]),
        opening={
            key: value if key == "crs" else _seen_from(out, value)
            for key, value in opening.items()
            if value
        },
        future=future,
    )
    with atomic_path(out) as scratch:
        scratch.write_text(text, "utf-8")
    return summary


def write_example(out: Path, overwrite: bool) -> str:
    """Write the virtual species as a CSV file and GeoTIFFs, and a study file that reads them."""
    folder = out.parent / _EXAMPLE_FOLDER
    for path in (out, folder):
        _refuse_existing(path, overwrite)
    layers = bd.datasets.virtual_landscape().drop_vars("region")
    future = bd.datasets.virtual_landscape(years=VIRTUAL_YEARS)
    for name in layers:
        bd.write_raster(layers[[name]], folder / "layers" / f"{name}.tif")
    for year in VIRTUAL_YEARS:
        bd.write_raster(future[_CHANGING].sel(time=year), folder / "future" / f"{year}.tif")
    records = bd.datasets.virtual_occurrences(layers).set_axis(["longitude", "latitude"], axis=1)
    with atomic_path(folder / "occurrences.csv") as scratch:
        records.round(4).to_csv(scratch, index=False)
    projection = {
        "sources": {year: f"{_EXAMPLE_FOLDER}/future/{year}.tif" for year in VIRTUAL_YEARS},
        "unchanged": [name for name in layers if name not in _CHANGING],
    }
    rasters = [str(folder / "layers")]
    return write_study_file(
        out, folder / "occurrences.csv", rasters, {}, {}, overwrite, future=projection
    )


def _refuse_existing(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise FileExistsError(f"{path} exists. Choose another --out, or pass --overwrite.")


def _summary(read: int, table: pd.DataFrame, layers: xr.Dataset, species: int) -> str:
    kinds = f" of {species:,} species" if species else ""
    left_out = dict(table.attrs["left_out"])
    if species:  # Records of different species may share a cell.
        left_out.pop("duplicate", None)
    unused = f" Left out: {describe_counts(left_out)}." if left_out else ""
    return (
        f"{read:,} records{kinds}, on {len(layers):,} layers of {layers.sizes['y']:,} x "
        f"{layers.sizes['x']:,} cells.{unused}"
    )


def _surveyed_years(table: pd.DataFrame) -> list[int]:
    """Empty, unless every row has one and there are enough to learn how the years differ."""
    if "year" not in table or table["year"].isna().any():
        return []
    years = sorted(map(int, table["year"].unique()))
    return years if len(years) >= _FEWEST_YEARS else []


def _further_terms(is_survey: bool, years: list[int]) -> list[str]:
    """Presences alone get no field, which would take up where people looked."""
    if not is_survey:
        return []
    return ["(1|year)", "field()", "field(time=year)"] if years else ["field()"]


def _family(amounts: pd.Series) -> str:
    if amounts.dtype.kind not in "iuf":
        raise ValueError(f"--amount takes a column of numbers, and {amounts.name!r} holds text.")
    return "tweedie" if (amounts % 1 > 0).any() else "negative_binomial"


def _formula(amount: str | None, terms: list[str]) -> str:
    return f"{quoted(amount or 'presence')} ~ {' + '.join(terms)}"


def _curved(name: str, layer: xr.DataArray) -> str:
    return quoted(name) if layer_levels(layer) else f"{quoted(name)} + I({quoted(name)}**2)"


def _seen_from(study_file: Path, source: str) -> str:
    """A path given from the working folder, as the study file must give it."""
    is_fixed = os.path.isabs(source) or source.startswith("~")
    start = study_file.parent.resolve()
    return Path(source if is_fixed else os.path.relpath(source, start)).as_posix()


def _toml(value: Any) -> str:
    if isinstance(value, list):
        return f"[{', '.join(map(_toml, value))}]"
    return tomli_w.dumps({"v": value}).removeprefix("v = ").strip()
