"""From a row for each site, with a column for each visit, to a row for each visit."""

import re
from collections.abc import Sequence
from itertools import pairwise, product
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.support.labels import label_key, listing, require_names
from bayesdm.support.warning import warn


def visits_from_wide(
    wide: pd.DataFrame,
    per_visit: str | Sequence[str],
    site: str | None = None,
    *,
    seasons: int | Sequence[int] | None = None,
    per_season: str | Sequence[str] = (),
    bands: Sequence[float] | None = None,
) -> pd.DataFrame:
    """The table that a model of repeated visits takes, from one laid out as for R's unmarked.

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
    seasons
        For `DynamicOccupancy`: the seasons in order, or how many. They go in the column "season".
        Visits are numbered on through one season and then the next, or by season and then visit,
        as `y20031` or `y031` is the first of 2003.
    per_season
        The stems of columns that are numbered by season. A season that a site missed then keeps
        one row for them, with an empty response.
    bands
        For `DistanceSampling`: the edges of the bands, which go in "near" and "far". The columns
        are numbered outwards, and on through any further visits; or are headed like `(0,50]`.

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
    >>> bd.visits_from_wide(wide, "y", seasons=[2020, 2021])["season"].tolist()
    [2020, 2021, 2020]
    """
    stems = [per_visit] if isinstance(per_visit, str) else list(per_visit)
    if isinstance(wide.columns, pd.MultiIndex):  # pandas' pivot of several columns gives (y, 1)
        wide = wide.set_axis([".".join(filter(None, map(label_key, n))) for n in wide], axis=1)
    if site is not None and site in wide.index.names and site not in wide:
        wide = wide.reset_index(site)
    if bands is not None:
        wide = _with_numbered_bands(wide, stems[0], bands)
    numbered = {stem: _numbered_columns(wide, stem, stem == stems[0]) for stem in stems}
    numbers = sorted(numbered[stems[0]])
    for stem, columns in numbered.items():
        if sorted(columns) != numbers:
            raise ValueError(
                f"{stems[0]!r} has the visits {listing(numbers)}, but {stem!r} has "
                f"{listing(sorted(columns))}. Give each a column for every visit."
            )
    yearly = [per_season] if isinstance(per_season, str) else list(per_season)
    if yearly and seasons is None:
        raise ValueError("per_season needs the seasons, as in seasons=range(1999, 2008).")
    seasons = range(1, seasons + 1) if isinstance(seasons, int) else seasons
    labels = [] if seasons is None else list(seasons)
    times: dict[int, Any] = {n: {"visit": n} for n in numbers}
    times = _times(numbers, labels, stems[0]) if labels else times
    if bands is not None:
        if labels:
            raise ValueError("Give seasons or bands, not both. Convert one season at a time.")
        times = _bands(numbers, bands, stems[0])
    for stem in yearly:
        by_season = _by_season(_numbered_columns(wide, stem, False), labels, stem)
        numbered[stem] = {n: by_season[time["season"]] for n, time in times.items()}
    sites = wide.drop(columns=[name for columns in numbered.values() for name in columns.values()])
    if site is None and "site" not in sites:
        sites.insert(0, "site", wide.index.to_flat_index())
    site = site or "site"
    require_names([site], sites.columns)
    if (repeated := sites[site][sites[site].duplicated()]).size:
        raise ValueError(
            f"Several rows have the {site} {listing(repeated.unique())}. Give each its own name."
        )
    if taken := sorted({*times[numbers[0]], *numbered} & set(sites.columns)):
        raise ValueError(f"The table already has a column {listing(taken)}. Rename it.")
    sites = sites.reset_index(drop=True)
    each_visit = [
        sites.assign(
            **time, **{s: wide[own[n]].set_axis(sites.index) for s, own in numbered.items()}
        )
        for n, time in times.items()
    ]
    visits = pd.concat(each_visit).sort_index(kind="stable")
    is_kept = is_made = visits[stems[0]].notna()
    if yearly:
        is_missed = ~is_made.groupby([visits.index, visits["season"]]).transform("any")
        is_visited = is_made.groupby(level=0).transform("any")
        is_kept = is_made | (is_missed & is_visited & (visits["visit"] == 1))
    visits = visits[is_kept]
    visits.attrs = dict(wide.attrs)
    if unvisited := len(np.setdiff1d(sites.index, visits.index)):
        visits.attrs["left_out"] = {**wide.attrs.get("left_out", {}), "never visited": unvisited}
        warn(f"Left out {unvisited:,} of {len(wide):,} sites, which have no {stems[0]!r} at all.")
    return visits.reset_index(drop=True)


def _times(numbers: list[int], seasons: list[int], stem: str) -> dict[int, dict[str, int]]:
    """The season and the visit that each column's number stands for, in order of time."""
    each, extra = divmod(len(numbers), len(seasons))
    times = [(season, visit) for season in seasons for visit in range(1, each + 1)]
    numberings = (
        range(1, len(times) + 1),
        [10 * season + visit for season, visit in times],
        [10 * (season % 100) + visit for season, visit in times],
    )
    for own in numberings:
        if not extra and sorted(own) == numbers:
            return {n: {"season": s, "visit": v} for n, (s, v) in zip(own, times, strict=True)}
    raise ValueError(
        f"{stem!r} has the columns {listing(numbers)}, which are not equally many visits in each "
        f"of {listing(seasons)}. Number them from 1, through one season and then the next."
    )


def _with_numbered_bands(wide: pd.DataFrame, stem: str, edges: Sequence[float]) -> pd.DataFrame:
    """Headings such as `y[0-100]`, or the `(100,200]` of R's `cut`, become `y.1` and `y.2`."""
    pattern = re.compile(rf"(?:{re.escape(stem)}[._ -]?)?[\[(]([\d.]+) ?[-,] ?([\d.]+)[\])]")
    hits = {name: hit for name in wide if (hit := pattern.fullmatch(label_key(name)))}
    ends = {name: (float(hit[1]), float(hit[2])) for name, hit in hits.items()}
    if ends and sorted(ends.values()) != list(pairwise(edges)):
        raise ValueError(f"The columns {listing(ends)} are not the bands {listing(edges)}.")
    return wide.rename(
        columns={name: f"{stem}.{list(edges).index(far)}" for name, (_, far) in ends.items()}
    )


def _bands(numbers: list[int], edges: Sequence[float], stem: str) -> dict[int, dict[str, Any]]:
    """The visit and the band that each column's number stands for."""
    bands = list(pairwise(edges))
    if not bands or len(numbers) % len(bands) or any(near >= far for near, far in bands):
        raise ValueError(
            f"{stem!r} has {len(numbers)} columns, which are not the bands between "
            f"{listing(edges)}. Give every edge in increasing order, the nearest too."
        )
    rows = product(range(1, len(numbers) // len(bands) + 1), bands)
    return {
        number: {"visit": visit, "near": near, "far": far}
        for number, (visit, (near, far)) in zip(numbers, rows, strict=True)
    }


def _by_season(columns: dict[int, Any], seasons: list[int], stem: str) -> dict[int, Any]:
    for own in (seasons, [season % 100 for season in seasons], range(1, len(seasons) + 1)):
        if sorted(own) == sorted(columns):
            return {season: columns[n] for season, n in zip(seasons, own, strict=True)}
    raise ValueError(
        f"{stem!r} has the columns {listing(sorted(columns))}, but needs one for each of the "
        f"seasons {listing(seasons)}."
    )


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
