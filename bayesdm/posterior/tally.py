"""What the user must be told about the rows that were predicted, counted block by block."""

import threading
from collections import Counter
from typing import Any

import numpy as np

from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.support.labels import listing
from bayesdm.support.warning import warn

# A random sample of a landscape leaves a few cells beyond its range; more than this is news.
NOTABLE_EXTRAPOLATION = 0.05


class Tally:
    """Counts unseen categories, extrapolation and new groups; reports once all rows are in."""

    def __init__(
        self, design: Design, total: int, warn_beyond_range: bool, projected: slice
    ) -> None:
        self.design = design
        self.total = total
        self.warn_beyond_range = warn_beyond_range
        self.projected = projected
        self._lock = threading.Lock()
        self._counts = Counter[str]()
        self._unseen = Counter[str]()
        self._known = Counter[str]()
        self.attrs: dict[str, Any] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        # Another process sees only some of the blocks, so there each block reports for itself.
        return Tally, (self.design, 0, self.warn_beyond_range, self.projected)

    def add(self, rows: Rows, unseen: Counter[str]) -> None:
        usable = self.design.usable(rows)
        beyond = usable & self.design.beyond_range(rows.x).any(axis=0)
        is_new = [flags for term in self.design.terms for flags in term.in_new_groups(rows)]
        new_group = np.count_nonzero(usable & np.any(is_new, axis=0))
        bridged = (i for i, p in enumerate(self.design.predictors) if p.may_be_missing)
        known = {self.design.names[i]: np.count_nonzero(~np.isnan(rows.x[i])) for i in bridged}
        with self._lock:
            self._unseen.update(unseen)
            self._known.update(known)
            self._counts.update(
                rows=len(rows),
                usable=int(usable[self.projected].sum()),
                beyond=int(beyond[self.projected].sum()),
                new=int(new_group),
            )

    def report_if_complete(self) -> None:
        with self._lock:
            if self._counts["rows"] < max(self.total, 1):
                return
            counts, unseen, known = self._counts, self._unseen, self._known
            self._counts, self._unseen, self._known = Counter(), Counter(), Counter()
        share = counts["beyond"] / max(counts["usable"], 1)
        self.attrs = {"extrapolated_share": share}
        if self.design.group_columns:
            self.attrs["new_group_rows"] = counts["new"]
        for layer, cells in unseen.items():
            warn(
                f"{cells:,} cells of layer {layer!r} have a category that the training data "
                "lacked, and are NaN in the result."
            )
        empty = [name for name, count in known.items() if count == 0]
        if self.warn_beyond_range and self.total > 1 and counts["usable"] and empty:
            warn(
                f"No cell has a value of {listing(empty)}, so all are predicted as the training "
                "rows that lacked it. If that is not meant, check the layer's file and extent."
            )
        if self.warn_beyond_range:
            warn_of_extrapolation(counts["beyond"], counts["usable"])


def warn_of_extrapolation(beyond: int, cells: int) -> None:
    if (share := beyond / max(cells, 1)) > NOTABLE_EXTRAPOLATION:
        warn(
            f"{share:.0%} of {cells:,} cells lie beyond the training range of a "
            "predictor, where the model has no evidence. bayesdm.novelty maps them."
        )
