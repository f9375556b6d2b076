"""Finding the records in a download's zip file, among its notes and lists of codes."""

import re
import zipfile
from pathlib import PurePosixPath

from bayesdm.support.labels import listing, require_names

_TABLE = re.compile(r".+\.(csv|tsv|txt)", re.IGNORECASE)
# What GBIF, OBIS, eBird, iNaturalist and ALA pack beside the records. Each can be had by name.
_BESIDE_THE_RECORDS = re.compile(
    r"readme.*|.*citations?|terms_of_use|rights|licen[cs]e|doi|headings|protocols|.*codes"
    r"|ebd_.*_(sampling|unvetted|provisional)|verbatim|multimedia|.*measurementorfact"
    r"|dnaderiveddata",
    re.IGNORECASE,
)


def members(archive: zipfile.ZipFile) -> list[str]:
    """The names of the files, without the hidden copies that a Mac adds."""
    return [name for name in archive.namelist() if not re.search(r"(^|/)(\.[^/]|__MACOSX)", name)]


def table_in(archive: zipfile.ZipFile, sheet: str | None, file_name: str) -> str:
    """The name of the table that `sheet` asks for, or else of the one that holds the records."""
    tables = list(filter(_TABLE.fullmatch, members(archive)))
    if sheet:
        return named_file(sheet, tables)
    stems = {name: PurePosixPath(name).stem.lower() for name in tables}
    likely = [name for name in tables if stems[name] == "occurrence"]
    likely = likely or [name for name in tables if not _BESIDE_THE_RECORDS.fullmatch(stems[name])]
    if len(likely := likely or tables) == 1:
        return likely[0]
    if not likely:
        raise ValueError(f"{file_name} holds no .csv, .tsv or .txt file. Unzip it first.")
    raise ValueError(f"{file_name} holds the tables {listing(likely)}. Choose one with sheet=.")


def named_file(sheet: str, names: list[str]) -> str:
    """The file of this name, which may lack its folder and suffix."""
    short = [
        name for name in names if sheet in (PurePosixPath(name).name, PurePosixPath(name).stem)
    ]
    if len(short) == 1:
        return short[0]
    require_names([sheet], names, "table")
    return sheet
