"""Whether a site is occupied, when a visit may miss the species."""

from dataclasses import dataclass
from typing import Any

from bayesdm.models.composite.joint import VisitSpecification, site_columns
from bayesdm.observation.occupancy import SingleSeason


@dataclass(frozen=True, repr=False)
class Occupancy(VisitSpecification):
    """A single-season occupancy model, fitted to a table with a row for each visit.

    It assumes that a site's state does not change between its visits, that visits are
    independent given their predictors, and that nothing is reported where it is absent.

    A prediction is the probability that a site is occupied, and needs that part's predictors
    alone. `component="detection"` gives the chance that a visit to an occupied site finds it.

    Parameters
    ----------
    occupancy
        A `BART` or a regression, whose columns are the same at every visit to a site.
    detection
        A `BART` or a regression with the same response: whether the visit found the species.
    site
        The column that names each visit's site, or several, such as the plot and the year.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> visits = pd.DataFrame({"site": sorted([*range(60)] * 2), "seen": [1, 1, 1, 0, 0, 0] * 20})
    >>> model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ 1"), site="site")
    >>> fit = model.fit(visits, chains=1, thin=1, random_seed=1, progressbar=False)
    >>> round(float(bd.predict(fit, visits, progressbar=False)["mean"][0]), 1)
    0.8

    References
    ----------
    MacKenzie et al. (2002), doi:10.1890/0012-9658(2002)083[2248:ESORWD]2.0.CO;2.
    """

    title = "an occupancy model with imperfect detection"
    citation = "MacKenzie et al. 2002"

    occupancy: Any
    detection: Any
    site: Any = "site"

    column_settings = ("site",)

    @property
    def observation_model(self) -> SingleSeason:
        return SingleSeason(site_columns(self.site))
