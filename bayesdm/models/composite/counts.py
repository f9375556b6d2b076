"""Abundance and density, from counts that miss some animals."""

from dataclasses import dataclass, fields
from itertools import pairwise
from typing import Any

from bayesdm.models.composite.joint import VisitSpecification, site_columns
from bayesdm.observation.distance_sampling import Distances
from bayesdm.observation.distances import KM
from bayesdm.observation.n_mixture import RepeatedCounts


@dataclass(frozen=True, repr=False)
class NMixture(VisitSpecification):
    """Abundance from repeated counts, fitted to a table with a row for each visit.

    It assumes that a site's animals stay put between its visits, that each is found independently,
    and that none is counted twice in a visit. A prediction is the expected number at a site.
    `component="detection"` gives the chance that a visit finds any one of them.

    Parameters
    ----------
    abundance
        A `BART` or a `GLM`, in the family "poisson" (the default) or "negative_binomial". Its
        columns are the same at every visit to a site.
    detection
        A `BART` or a regression with the same response: the count.
    site
        The column that names each visit's site, or several.
    site_km2
        The area that one site's animals come from. With it, `total` takes areas in km². With an
        offset of the log of each site's km², it is 1.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import numpy as np
    >>> import pandas as pd
    >>> rng = np.random.default_rng(0)
    >>> counts = rng.binomial(np.repeat(rng.poisson(4, 200), 3), 0.6)
    >>> visits = pd.DataFrame({"site": np.repeat(range(200), 3), "count": counts})
    >>> model = bd.NMixture(bd.GLM("count ~ 1"), bd.Logistic("count ~ 1"))
    >>> fit = model.fit(visits, chains=1, random_seed=1, progressbar=False)
    >>> round(float(bd.predict(fit, visits, progressbar=False)["mean"][0]))
    4

    References
    ----------
    Royle (2004), doi:10.1111/j.0006-341X.2004.00142.x.
    """

    title = "an N-mixture model of repeated counts"
    citation = "Royle 2004"
    column_settings = ("site",)

    abundance: Any
    detection: Any
    site: Any = "site"
    site_km2: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("site_km2", 0, strict=True)

    @property
    def observation_model(self) -> RepeatedCounts:
        return RepeatedCounts(site_columns(self.site), site_km2=self.site_km2)


@dataclass(frozen=True, repr=False)
class DistanceSampling(VisitSpecification):
    """Density from counts at points or along lines, with the distance of what was counted.

    It assumes that an animal at distance 0 is always found, where it stood, and that the sites
    were placed without regard to the animals. A prediction is the density of animals per km².
    `component="scale"` gives the scale of the detection function, in the unit of the distances.

    Parameters
    ----------
    density
        A `BART` or a `GLM`, in the family "negative_binomial" (the default) or "poisson".
    scale
        A `BART` or a `GLM` of the log of the scale, with the same response: the row's count of
        animals, or of groups. The columns of both parts are the same in all rows of a site.
    site
        The column that names each row's point or line, or several.
    bands
        The two columns that hold the ends of each row's band; every site has a row for every band.
        Or with `distance`, the edges by which to bin it, such as `[0, 50, 100]`.
    survey
        "point" or "line".
    key
        The detection function: "half_normal" or "hazard_rate".
    distance, truncation
        The column of exact distances, and the farthest that counts. A site where nothing was found
        has one row, with a count of 0.
    distance_unit, length_unit
        "m", "km", "ft", "mi" or "nmi".
    length
        The column of each line's length. Both sides of it are searched.
    group_size
        The column of the mean size of the row's groups. Large groups may be found farther off.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> rows = pd.DataFrame({"near": [0, 100] * 40, "far": [100, 200] * 40, "count": [2, 2] * 40})
    >>> rows["point"] = rows.index // 2
    >>> parts = bd.GLM("count ~ 1"), bd.GLM("count ~ 1")
    >>> model = bd.DistanceSampling(*parts, site="point", bands=("near", "far"))
    >>> fit = model.fit(rows, chains=1, thin=2, random_seed=1, progressbar=False)
    >>> 75 < float(bd.predict(fit, rows, progressbar=False)["mean"][0]) < 95
    True

    References
    ----------
    Royle, Dawson and Bates (2004), doi:10.1890/03-3127.
    """

    title = "a distance sampling model"
    citation = "Royle et al. 2004"
    column_settings = ("site", "distance", "length", "group_size")

    density: Any
    scale: Any
    site: Any = "site"
    bands: Any = None
    survey: str = "point"
    key: str = "half_normal"
    distance: str | None = None
    truncation: float | None = None
    distance_unit: str = "m"
    length: str | None = None
    length_unit: str | None = None
    group_size: str | None = None

    def __post_init__(self) -> None:
        if self.bands is not None:
            object.__setattr__(self, "bands", tuple(self.bands))
        super().__post_init__()
        self._check_choice("survey", ("point", "line"))
        self._check_choice("key", ("half_normal", "hazard_rate"))
        self._check_choice("distance_unit", KM)
        self._check_choice("length_unit", (None, *KM))
        self._check_text("distance", "length", "group_size")
        self._check_number("truncation", 0, strict=True)
        if [self.survey == "line"] * 2 != [bool(self.length), bool(self.length_unit)]:
            raise ValueError(
                "survey='line' needs length=, the column of each line's length, and length_unit=. "
                "Points take neither."
            )
        bands: Any = self.bands or ()
        are_columns = len(bands) == 2 and all(isinstance(end, str) for end in bands)
        are_numbers = len(bands) > 2 and not any(isinstance(end, str) for end in bands)
        are_edges = are_numbers and bands[0] >= 0 and all(a < b for a, b in pairwise(bands))
        if self.truncation:
            is_sound = bool(self.distance) and not bands
        else:
            is_sound = are_edges if self.distance else are_columns
        if not is_sound:
            raise ValueError(
                "Say where the distances are: bands=('near', 'far') for two columns; or distance= "
                "for one, with either truncation= or increasing edges such as bands=[0, 50, 100]."
            )

    @property
    def named_columns(self) -> dict[str, str]:
        ends = () if self.distance else self.bands
        return super().named_columns | {f"bands[{i}]": name for i, name in enumerate(ends)}

    @property
    def observation_model(self) -> Distances:
        own = {f.name for f in fields(self)} & {f.name for f in fields(Distances)} - {"site"}
        settings = {name: getattr(self, name) for name in own}
        return Distances(site_columns(self.site), transect=self.survey, **settings)
