"""Reading a table as people save it: CSV, TSV, a GBIF download, a spreadsheet or a GIS file."""

import csv
import gzip
import io
import os
import re
import zipfile
from collections.abc import Collection
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.support.archives import table_in
from bayesdm.support.darwin_core import folder_in, read_archive
from bayesdm.support.delimited import MISSING, read_delimited
from bayesdm.support.headers import (
    LINES_TO_JUDGE_BY,
    header_position,
    refuse_table_above,
    with_header,
)
from bayesdm.support.labels import label_key, listing, require_names
from bayesdm.support.numbers import PLACEHOLDERS, with_numbers
from bayesdm.support.stacked import one_table, refuse_record_as_header, without_units

_VECTOR_SUFFIXES = {".gpkg", ".shp", ".geojson", ".json", ".fgb", ".kml", ".gml"}
_UNREAD_SUFFIXES = {".xls", ".ods", ".tar", ".tgz", ".bz2", ".rds", ".rda", ".rdata", ".parquet"}
_TOTAL = re.compile(r"(grand |sub-?)?totals?:?", re.IGNORECASE)
_SUMMARY = re.compile(rf"{_TOTAL.pattern}|(sum|mean|average):?", re.IGNORECASE)


def read_table(
    path: str | os.PathLike[str],
    *,
    sheet: str | None = None,
    decimal: str | None = None,
    encoding: str = "utf-8-sig",
    labels: Collection[str] = (),
) -> pd.DataFrame:
    """Read a table, finding its separator, its header and its decimal mark.

    Parameters
    ----------
    path
        Delimited text (also as ``.gz``), a download's ``.zip``, a Darwin Core archive (zipped
        or as a folder), ``.xlsx``, or a GIS file such as a GeoPackage, which gives a GeoDataFrame.
    sheet
        The sheet of a workbook, the layer of a GeoPackage, the file in a ``.zip``, or one of the
        tables stacked in a text file. By default the first sheet or layer, or a zip's records.
    decimal
        ``"."`` or ``","``. Needed only when the numbers do not show which it is, as with 1,234.
    encoding
        That of a text file, such as ``"cp1252"`` or ``"utf-16"``.
    labels
        Columns that name groups or categories, in which 1.1 and 1.10 are different.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pathlib, tempfile
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     path = pathlib.Path(folder, "ponds.csv")
    ...     _ = path.write_text("Spring survey\\n\\npond;depth\\nMill;1,5\\nMoor;0,75\\n")
    ...     bd.read_table(path)["depth"].tolist()
    [1.5, 0.75]
    """
    cells = read_cells(path, sheet, decimal, encoding, labels)
    return with_numbers(cells, cells.columns, decimal, labels)


def read_cells(
    path: str | os.PathLike[str],
    sheet: str | None,
    decimal: str | None,
    encoding: str,
    labels: Collection[str] = (),
) -> pd.DataFrame:
    """The table below the file's header. Numbers that need a second look are still text."""
    path = Path(path).expanduser()
    if not (path.is_file() or (path / "meta.xml").is_file()):
        raise FileNotFoundError(f"There is no file {str(path.absolute())!r}.")
    suffix = path.suffix.lower()
    if suffix in _VECTOR_SUFFIXES:
        return read_features(path, sheet)
    if suffix in _UNREAD_SUFFIXES or path.name.lower().endswith(".tar.gz"):
        raise ValueError(f"{path.name} is in a format that is not read. Save it as .xlsx or .csv.")

    def read_text(stream: Any, part: str | None) -> pd.DataFrame:
        with io.TextIOWrapper(stream, encoding) as file:
            return _below_header(*read_delimited(file, decimal, labels, path.name), part, path.name)

    try:
        if path.is_dir():
            return _tidied(read_archive(path, sheet, decimal, labels), path.name)
        if suffix in (".xlsx", ".xlsm"):
            return _below_header(*_read_sheet(path, sheet), None, path.name)
        if suffix != ".zip":
            return read_text(gzip.open(path) if suffix == ".gz" else path.open("rb"), sheet)
        with zipfile.ZipFile(path) as archive:
            if folder := folder_in(archive):
                return _tidied(read_archive(folder, sheet, decimal, labels), path.name)
            if any(name.lower().endswith(".shp") for name in archive.namelist()):
                return read_features(path, sheet)
            # `sheet` names a file, or else one of the tables that are stacked in the only file.
            is_alone = len(archive.namelist()) == 1
            member = table_in(archive, None if is_alone else sheet, path.name)
            return read_text(archive.open(member), sheet if is_alone else None)
    except UnicodeError as error:
        raise ValueError(
            f"{path.name} is not {encoding.removesuffix('-sig')} text. Save it as UTF-8, or name "
            "its encoding: encoding='cp1252' for Excel's CSV on Windows, encoding='utf-16' for "
            "its Unicode text."
        ) from error
    except (pd.errors.ParserError, csv.Error, zipfile.BadZipFile, EOFError) as error:
        raise ValueError(
            f"{path.name} is damaged, has a quotation mark that is not closed, or holds several "
            f"tables under different headers: {error}"
        ) from error


def _below_header(
    header: list[str], rows: pd.DataFrame, part: str | None, file_name: str
) -> pd.DataFrame:
    refuse_record_as_header(header, rows, file_name)
    header, rows, units = without_units(header, rows)
    header, rows = one_table(header, rows, part, file_name)
    table = _tidied(with_header(rows, header, file_name), file_name)
    if units:
        table.attrs["labels"] = {name: {"units": units[name]} for name in table if name in units}
    return table


def read_features(path: str | os.PathLike[str], layer: str | None = None) -> Any:
    """A GIS file as a GeoDataFrame."""
    import geopandas
    from pyogrio.errors import DataLayerError, DataSourceError
    from shapely.errors import GEOSException

    try:
        with np.errstate(invalid="ignore"):  # NaN coordinates are dealt with where they are used
            return geopandas.read_file(Path(path).expanduser(), layer=layer)
    except GEOSException as error:
        raise ValueError(
            f"{path} has a broken shape, such as an outline that is not closed or has NaN for a "
            f"corner. Mend it in a GIS. GEOS says: {error}"
        ) from error
    except (DataLayerError, DataSourceError) as error:
        raise ValueError(f"{path} cannot be read as a GIS file: {error}") from error


def _read_sheet(path: Path, sheet: str | None) -> tuple[list[str], pd.DataFrame]:
    # openpyxl says which cells are merged only in a mode that takes far more memory.
    with zipfile.ZipFile(path) as parts:
        is_merged = any(b"mergeCell " in parts.read(part) for part in parts.namelist())
    with pd.ExcelFile(path, engine="openpyxl", engine_kwargs={"read_only": not is_merged}) as book:
        require_names([sheet] if sheet else [], book.sheet_names, "sheet")
        read = partial(pd.read_excel, book, header=None, dtype=object, na_filter=False)
        tops = {}
        for name in [sheet] if sheet else book.sheet_names:
            top = read(name, nrows=LINES_TO_JUDGE_BY).map(str).to_numpy().tolist()
            if (start := header_position(top)) is not None:
                tops[name] = top[: start + 1]
        if not tops:
            raise ValueError(f"{path.name} has no row that names two or more columns.")
        name, top = next(iter(tops.items()))
        refuse_table_above(top, path.name)
        if len(alike := [one for one in tops if {*tops[one][-1], ""} == {*top[-1], ""}]) > 1:
            raise ValueError(
                f"The sheets {listing(alike)} of {path.name} have the same columns. Choose one "
                "with sheet=, or put all their rows on one sheet."
            )
        rows = read(name)
        for span in book.book[name].merged_cells.ranges if is_merged else ():
            first, column = span.min_row - 1, span.min_col - 1
            if len(top) <= first < len(rows) and column < rows.shape[1]:
                rows.iloc[first : span.max_row, column] = rows.iat[first, column]
        return top[-1], rows.iloc[len(top) :]


def _tidied(table: pd.DataFrame, file_name: str) -> pd.DataFrame:
    """Text trimmed, without blank rows, or the headers that joining files leaves among the rows."""
    for name, column in table.items():
        if column.dtype.kind == "O":
            table[name] = _trimmed(column)
    # Only a row that is blank or a header in its first cell needs a look at the others.
    first = table.iloc[:, 0]
    doubtful = table[first.isna() | first.isin([*PLACEHOLDERS, first.name])]
    is_blank = (doubtful.isna() | doubtful.isin(PLACEHOLDERS)).all(axis=1)
    is_header = (doubtful.astype(object).map(label_key) == list(table.columns)).all(axis=1)
    table = table.drop(doubtful.index[is_blank | is_header])
    if table.empty:
        raise ValueError(f"{file_name} has no rows below its header.")
    _refuse_summaries(table, file_name)
    return table.infer_objects().reset_index(drop=True)


def _refuse_summaries(table: pd.DataFrame, file_name: str) -> None:
    last, first = table.iloc[-1].dropna().iloc[0], table.iloc[:, 0]
    if _SUMMARY.fullmatch(str(last)):
        raise ValueError(f"{file_name} ends in a row {last!r}, which is no record. Delete it.")
    for label, count in first.value_counts().items() if first.dtype.kind == "O" else ():
        if (_SUMMARY if count == 1 else _TOTAL).fullmatch(str(label)):
            raise ValueError(f"{file_name} has a row {label!r}, which is no record. Delete it.")


def _trimmed(column: pd.Series) -> pd.Series:
    """Text without the spaces round it, and NaN for the ways of writing a missing value."""
    texts = {cell for cell in column.unique().tolist() if isinstance(cell, str)}
    if texts.isdisjoint(MISSING) and all(text == text.strip() for text in texts):
        return column
    column = column.map(lambda cell: cell.strip() if isinstance(cell, str) else cell)
    return column.mask(column.isin(MISSING))
