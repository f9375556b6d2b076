"""Refusing files that GDAL would open without a word and then misread."""

import os
import re
from collections import Counter
from typing import Any

import numpy as np

from bayesdm.support.labels import listing

_HEADER = re.compile(
    r"\s*(ncols|nrows|[xy]ll|cellsize|d[xy]\s|nodata|(north|south|east|west|rows|cols|null|type|multiplier)\s*:)",
    re.I,
)
_NUMERALS = str.maketrans("", "", "0123456789+-.,eE \t\n\x1a\0")
_FRACTIONAL_WORDS = {"nan", "NaN", "NAN", "-nan", "inf", "-inf", "Inf", "-Inf", "null"}


def check_raster(file: Any) -> None:
    if not file.count:
        raise ValueError(
            f"{file.name} holds several datasets ({listing(file.subdatasets)}). "
            "Extract those you need, as with gdal_translate -sds."
        )
    if file.transform.b or file.transform.d:
        raise ValueError(f"{file.name} has a rotated grid. Turn it north up, as with gdalwarp.")
    if file.transform.is_identity:
        raise ValueError(f"{file.name} is not georeferenced: it does not say where its cells lie.")
    if not os.path.isfile(file.name):
        return
    if file.driver in ("AAIGrid", "GRASSASCIIGrid"):
        _check_ascii_grid(file)
    elif file.driver in ("ENVI", "EHdr", "RRASTER"):
        _check_raw_size(file)


def _check_ascii_grid(file: Any) -> None:
    """GDAL reads any word as 0, and one extra cell in a row shifts all the later rows."""
    known = _FRACTIONAL_WORDS if file.dtypes[0].startswith("float") else set()
    lengths = Counter[int]()
    with open(file.name, encoding="latin-1") as lines:
        for number, line in enumerate(lines, 1):
            cells = line.rstrip("\x1a\0").split()
            if not lengths and _HEADER.match(line):
                if cells[0].lower().startswith("nodata"):
                    _refuse_words(file, cells[1:], number, known | {"nan", "NaN"})
            elif cells:
                lengths[len(cells)] += 1
                if line.translate(_NUMERALS) or "-" in cells or "." in cells:
                    _refuse_words(file, cells, number, known)
    total = sum(length * count for length, count in lengths.items())
    # Some programs wrap long rows, so lines need not be rows.
    is_ragged = lengths.total() == file.height and len(lengths) > 1
    is_turned = file.width != file.height > 1 and lengths == {file.height: file.width}
    if total != file.width * file.height or is_ragged or (is_turned and file.width % file.height):
        raise ValueError(
            f"The header of {file.name} gives {file.height:,} rows of {file.width:,} columns, but "
            f"it holds {total:,} cells in {lengths.total():,} lines of {listing(lengths)}. Its "
            "rows would be sheared. Correct ncols and nrows, or export the file again."
        )


def _refuse_words(file: Any, cells: list[str], line: int, known: set[str]) -> None:
    for cell in set(cells) - known:
        if cell.translate(_NUMERALS) or cell in ("-", "."):
            raise ValueError(
                f"{file.name} has {cell!r} in line {line:,}, which would be read as 0. Write "
                "missing cells as a number such as -9999, and give that as the NODATA_value."
            )


def _check_raw_size(file: Any) -> None:
    """Bare cells beside a header: GDAL reads the missing end of an ENVI file as zeros."""
    header = file.tags(ns="ENVI")
    if header.get("file_compression", "0") != "0" or file.tags(1, "IMAGE_STRUCTURE").get("NBITS"):
        return
    cells = next((name for name in file.files if name.lower().endswith(".gri")), file.name)
    needed = file.count * file.height * file.width * np.dtype(file.dtypes[0]).itemsize
    needed += int(header.get("header_offset", 0))
    size = os.path.getsize(cells)
    # An ESRI header may ask for padding, which rasterio does not report.
    if size < needed or (file.driver == "RRASTER" and size > needed):
        raise ValueError(
            f"{cells} is damaged or cut short, or its header is another file's: it has {size:,} "
            f"bytes, and the header describes {needed:,}. Copy or download both again."
        )
