"""What one step of a study writes: files, and a record of them for the report."""

import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.study.calls import Calls
from bayesdm.study.failures import Failure, failure_of
from bayesdm.study.folder import Folder, Record
from bayesdm.support.files import atomic_path

if TYPE_CHECKING:
    from bayesdm.geo.writing import Aside


@dataclass(frozen=True)
class StepOutput:
    """Writes the files of a step, which are named by its record's stem and a suffix."""

    folder: Folder
    record: Record
    progressbar: bool = False
    failed_pictures: list[Failure] = field(default_factory=list)

    def note(self, **facts: Any) -> None:
        self.record.facts |= facts

    def noted[T](self, function: Callable[..., T], **options: Any) -> Callable[..., T]:
        """`function` with these options. The report's methods list them, and its defaults."""
        return Calls(self.record.settings).noted(function, **options)

    def path(self, ending: str) -> Path:
        return self.folder.root / f"{self.record.stem}{ending}"

    def table(self, table: pd.DataFrame, suffix: str = "") -> list[dict[Any, Any]]:
        """Write a CSV file, and return its rows."""
        self.file(f"{suffix}.csv", as_csv(table))
        return table.to_dict("records")

    def raster(self, result: xr.Dataset, aside: "Aside | None" = None, suffix: str = "") -> None:
        from bayesdm.geo.writing import write_maps

        with self._writing(f"{suffix}.tif") as path:
            write_maps(result, path, self.progressbar, aside)

    def fit(self, idata: xr.DataTree) -> None:
        with self._writing(".nc") as path:
            bd.save(idata, path)

    def figure(self, draw: Callable[[], Any], suffix: str = "") -> None:
        """Write as a PNG the Axes that `draw` returns. If that fails, the step still goes on."""
        try:
            from bayesdm.study.pictures import picture_of

            picture = picture_of(draw)
            self.record.figures[suffix] = picture.panels
            self.file(f"{suffix}.png", picture.png)
        except Exception as error:
            self.failed_pictures.append(failure_of(error))

    def file(self, ending: str, content: bytes) -> None:
        with self._writing(ending) as path, atomic_path(path) as scratch:
            scratch.write_bytes(content)

    def _writing(self, ending: str) -> AbstractContextManager[Path]:
        return self.folder.writing(self.record, f"{self.record.stem}{ending}")


def as_csv(table: pd.DataFrame) -> bytes:
    return inert(table).to_csv(index=False).encode()


def inert(table: pd.DataFrame) -> pd.DataFrame:
    """The table with an apostrophe before any text that a spreadsheet would run as a formula."""
    table = table.copy()
    for position, dtype in enumerate(table.dtypes):
        if dtype.kind == "O":
            table.isetitem(position, table.iloc[:, position].astype(object).map(_inert).to_numpy())
    return table.rename(columns=_inert)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and re.match(r"\s*[=+\-@]|[\t\r]", cell) else cell


def write_summary(folder: Folder, name: str, content: bytes) -> None:
    """Write a file about the whole run."""
    StepOutput(folder, Record(name)).file("", content)
