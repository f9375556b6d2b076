"""From a row for each site, with a column for each visit, to a row for each visit."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.support.labels import label_key, listing, require_names
from bayesdm.support.warning import warn


def visits_from_wide(
    wide: pd.DataFrame, per_visit: str | Sequence[str], site: str | None = None
) -> pd.DataFrame:
    """The table that `Occupancy` takes, from one laid out as for R's unmarked.

    Parameters
    ----------
    wide
        A row for each site. What changes between visits has numbered columns, such as `y.1`,
        `y_2` or `date3`. The other columns are repeated for each visit.
    per_visit
        The stems of the numbered columns, the response first. A visit whose response is empty
        was not made, and gets no row. The response's columns may be headed by bare numbers.
    site
        The column that names the sites. By default a new one, "site", holds the table's index.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> wide = pd.DataFrame({"elevation": [310, 520], "y.1": [0, 1], "y.2": [1, None]})
    >>> bd.visits_from_wide(wide, "y")
       site  elevation  visit    y
    0     0        310      1  0.0
    1     0        310      2  1.0
    2     1        520      1  1.0
    """
    stems = [per_visit] if isinstance(per_visit, str) else list(per_visit)
    if isinstance(wide.columns, pd.MultiIndex):  # pandas' pivot of several columns gives (y, 1)
        wide = wide.set_axis([".".join(filter(None, map(label_key, n))) for n in wide], axis=1)
    if site is not None and site in wide.index.names and site not in wide:
        wide = wide.reset_index(site)
    numbered = {stem: _numbered_columns(wide, stem, stem == stems[0]) for stem in stems}
    numbers = sorted(numbered[stems[0]])
    for stem, columns in numbered.items():
        if sorted(columns) != numbers:
            raise ValueError(
                f"{stems[0]!r} has the visits {listing(numbers)}, but {stem!r} has "
                f"{listing(sorted(columns))}. Give each a column for every visit."
            )
    sites = wide.drop(columns=[name for columns in numbered.values() for name in columns.values()])
    if site is None and "site" not in sites:
        sites.insert(0, "site", wide.index.to_flat_index())
    site = site or "site"
    require_names([site], sites.columns)
    if (repeated := sites[site][sites[site].duplicated()]).size:
        raise ValueError(
            f"Several rows have the {site} {listing(repeated.unique())}. Give each its own name."
        )
    if taken := sorted({"visit", *stems} & set(sites.columns)):
        raise ValueError(f"The table already has a column {listing(taken)}. Rename it.")
    sites = sites.reset_index(drop=True)
    each_visit = [
        sites.assign(visit=n, **{s: wide[numbered[s][n]].set_axis(sites.index) for s in stems})
        for n in numbers
    ]
    visits = pd.concat(each_visit).sort_index(kind="stable").dropna(subset=stems[0])
    visits.attrs = dict(wide.attrs)
    if unvisited := len(np.setdiff1d(sites.index, visits.index)):
        visits.attrs["left_out"] = {**wide.attrs.get("left_out", {}), "never visited": unvisited}
        warn(f"Left out {unvisited:,} of {len(wide):,} sites, which have no {stems[0]!r} at all.")
    return visits.reset_index(drop=True)


def _numbered_columns(wide: pd.DataFrame, stem: str, may_be_bare: bool) -> dict[int, Any]:
    def headed(start: str) -> list[tuple[int, Any]]:
        pattern = re.compile(rf"{start}(\d+)", re.IGNORECASE)
        return [(int(hit[1]), name) for name in wide if (hit := pattern.fullmatch(label_key(name)))]

    matches = headed(rf"{re.escape(stem)}[._ -]?") or (headed("") if may_be_bare else [])
    columns = dict(matches)
    if not columns or len(columns) < len(matches):
        raise ValueError(
            f"{stem!r} needs one column for each visit, such as {stem}.1 and {stem}.2, but the "
            f"table has {listing(wide.columns)}."
        )
    return columns
