"""Darwin Core archives: tables whose columns and links are described in a file meta.xml.

The format is that of the Darwin Core text guide, https://dwc.tdwg.org/text/.
"""

import codecs
import io
import re
import zipfile
from collections.abc import Collection
from importlib.resources.abc import Traversable
from pathlib import PurePosixPath
from typing import NoReturn
from xml.etree import ElementTree

import pandas as pd

from bayesdm.support.archives import members, named_file
from bayesdm.support.delimited import TextLayout, read_rows

# What a sample shares with the station or cruise that is its parent, unless it states its own.
_INHERITED = re.compile(r"decimalL.*|coordinate.*|geodeticDatum|eventDate|year|month|day|.*Depth.*")
_KEY = ""  # no term has this name


class _WithoutDoctype(ElementTree.TreeBuilder):
    """Entities can blow a small file up to fill the memory, and only a DOCTYPE declares them."""

    def doctype(self, *_: object) -> NoReturn:
        raise ElementTree.ParseError("it has a DOCTYPE")


def folder_in(archive: zipfile.ZipFile) -> Traversable | None:
    """The folder of a zip file that holds a meta.xml, if there is one."""
    found = [name for name in members(archive) if PurePosixPath(name).name == "meta.xml"]
    return zipfile.Path(archive, min(found, key=len).removesuffix("meta.xml")) if found else None


def read_archive(
    folder: Traversable,
    sheet: str | None,
    decimal: str | None,
    labels: Collection[str],
) -> pd.DataFrame:
    """The occurrences, or the table named by `sheet`, with the columns of the core beside them."""
    try:
        parser = ElementTree.XMLParser(target=_WithoutDoctype())
        root = ElementTree.fromstring((folder / "meta.xml").read_bytes(), parser)
    except ElementTree.ParseError as error:
        raise ValueError(f"The archive's meta.xml cannot be read: {error}.") from error
    if (core := root.find("{*}core")) is None:
        raise ValueError("The archive's meta.xml describes no core table. Unzip it first.")
    parts = [core, *root.findall("{*}extension")]
    if sheet:
        by_file = {location: part for part in parts for location in _locations(part)}
        chosen = by_file[named_file(sheet, list(by_file))]
    else:
        chosen = next((part for part in parts if _kind(part) == "Occurrence"), core)

    def read(part: ElementTree.Element) -> pd.DataFrame:
        paths = [PurePosixPath(name) for name in _locations(part)]
        is_inside = all(re.fullmatch(r"(?!\.\.)[^/\\:]+", step) for p in paths for step in p.parts)
        if not (paths and is_inside and all((folder / str(path)).is_file() for path in paths)):
            raise ValueError(f"The archive lacks the {_kind(part)} table that its meta.xml lists.")
        files = [_read_file(folder / str(path), part, decimal, labels) for path in paths]
        return _with_defaults(pd.concat(files, ignore_index=True), part)

    table = _with_parent_events(read(core)) if _kind(core) == "Event" else read(core)
    if chosen is not core:
        table = _joined(read(chosen), table)
    return table.drop(columns=_KEY, errors="ignore")


def _short(term: str) -> str:
    return re.split("[/#:]", term.strip())[-1]


def _kind(part: ElementTree.Element) -> str:
    return _short(part.get("rowType", ""))


def _locations(part: ElementTree.Element) -> list[str]:
    return [(location.text or "").strip() for location in part.findall("{*}files/{*}location")]


def _read_file(
    source: Traversable,
    part: ElementTree.Element,
    decimal: str | None,
    labels: Collection[str],
) -> pd.DataFrame:
    path = source.name
    delimiter = part.get("fieldsTerminatedBy", ",").replace(r"\t", "\t")
    quote = part.get("fieldsEnclosedBy", '"')
    if len(delimiter) != 1 or len(quote) > 1:
        raise ValueError(f"meta.xml gives {path} a separator or quote that is not one character.")
    above = int(part.get("ignoreHeaderLines") or 0)
    with io.TextIOWrapper(source.open("rb"), _encoding(part)) as file:
        layout = TextLayout.known(file, delimiter, quote, above)
        positions = _positions(part, layout.header)
        if max(positions.values(), default=0) >= layout.widest:
            raise ValueError(f"{path} has fewer columns than meta.xml describes.")
        links = {_KEY, "id", "eventID", "parentEventID", *labels}
        as_text = [position for name, position in positions.items() if name in links]
        rows = read_rows(file, layout, as_text, decimal, path)
    return rows[list(positions.values())].set_axis(list(positions), axis=1)


def _encoding(part: ElementTree.Element) -> str:
    try:
        encoding = codecs.lookup(part.get("encoding") or "UTF-8").name
    except LookupError as error:
        raise ValueError(f"The archive's meta.xml names an {error}.") from error
    return "utf-8-sig" if encoding == "utf-8" else encoding


def _positions(part: ElementTree.Element, header: list[str]) -> dict[str, int]:
    """The column of each name. Those that meta.xml leaves out keep their headings."""
    positions: dict[str, int] = {}
    # Where two vocabularies have a term of the same name, Darwin Core's is used.
    fields = sorted(
        part.findall("{*}field[@index]"), key=lambda f: "/dwc/" not in f.get("term", "")
    )
    for field in fields:
        positions.setdefault(_short(field.get("term", "")), int(field.attrib["index"]))
    for position, heading in enumerate(header):
        if heading.strip() and position not in positions.values():
            positions.setdefault(heading.strip(), position)
    for key in part.findall("{*}id[@index]") + part.findall("{*}coreid[@index]"):
        if (position := int(key.attrib["index"])) not in positions.values():
            positions.setdefault("id", position)
        positions[_KEY] = position
    return dict(sorted(positions.items(), key=lambda item: item[1]))


def _with_defaults(table: pd.DataFrame, part: ElementTree.Element) -> pd.DataFrame:
    fields = [field for field in part.findall("{*}field") if field.get("default")]
    defaults = {_short(field.get("term", "")): field.get("default") for field in fields}
    return _filled(table, pd.DataFrame(defaults, table.index))


def _filled(table: pd.DataFrame, other: pd.DataFrame) -> pd.DataFrame:
    """The table with the further columns of `other`, and with its values in the gaps."""
    shared = other.columns.intersection(table.columns)
    mended = {name: table[name].astype(object).fillna(other[name]) for name in shared}
    return pd.concat([table.assign(**mended).infer_objects(), other.drop(columns=shared)], axis=1)


def _rows_of(table: pd.DataFrame, key: str, wanted: pd.Series) -> pd.DataFrame:
    """For each of the `wanted` keys, the table's row, which is empty if there is none."""
    keyed = table.dropna(subset=key).drop_duplicates()
    keyed.index = pd.Index(keyed[key].str.strip())
    if keyed.index.has_duplicates:
        raise ValueError(
            f"The archive's core has different rows with the id "
            f"{keyed.index[keyed.index.duplicated()][0]!r}, so other rows cannot be joined to it."
        )
    return keyed.reindex(wanted.str.strip()).set_axis(wanted.index)


def _joined(extension: pd.DataFrame, core: pd.DataFrame) -> pd.DataFrame:
    if _KEY not in extension or _KEY not in core:
        raise ValueError(
            "The archive's meta.xml gives no id and coreid by which to join its tables."
        )
    return _filled(extension, _rows_of(core, _KEY, extension[_KEY]))


def _with_parent_events(events: pd.DataFrame) -> pd.DataFrame:
    key = "eventID" if "eventID" in events else _KEY
    if "parentEventID" not in events or key not in events:
        return events
    inherited = list(filter(_INHERITED.fullmatch, events.columns))
    ancestors, filled = events["parentEventID"], events
    for _ in range(20):  # no survey is nested deeper, and an event may name itself as its parent
        if ancestors.isna().all():
            break
        parents = _rows_of(events, key, ancestors)
        filled, ancestors = _filled(filled, parents[inherited]), parents["parentEventID"]
    return filled
