"""Occupancy that changes from season to season."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.families import family_named
from bayesdm.families.links import LINKS
from bayesdm.formula.columns import is_text, require_columns
from bayesdm.formula.encoding import encode_table
from bayesdm.formula.preparation import Training, resolve_formula
from bayesdm.models.composite.joint import VisitSpecification, site_columns
from bayesdm.models.composite.parts import PreparedPart
from bayesdm.observation.dynamic_occupancy import SeveralSeasons
from bayesdm.observation.model import Component, ObservationModel
from bayesdm.observation.seasons import HAS_HISTORY, Seasons, history_columns
from bayesdm.observation.survey import Survey
from bayesdm.posterior.dynamics import Dynamics
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.support.nodata import without_nodata_codes


@dataclass(frozen=True, repr=False)
class DynamicOccupancy(VisitSpecification):
    """An occupancy model of several seasons, fitted to a table with a row for each visit.

    Between seasons an empty site may be colonised, and an occupied one may be lost. The step from
    one season to the next reads the predictors of the earlier one. Sites may miss seasons.

    A prediction is the probability that a place is occupied in a season. It depends on the earlier
    seasons, so new data must give those of any predictor that changes. `component=` takes
    "initial", "colonisation", "extinction" and "detection".

    Parameters
    ----------
    initial
        A `BART` or a regression of whether a site is occupied in the first season.
    colonisation, extinction
        Each a `BART` or a regression, whose columns are the same throughout a site's season.
    detection
        A `BART` or a regression. All four have one response: whether the visit found the species.
    site
        The column that names each visit's site, or several.
    season
        The column of its season: a whole number, such as the year.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = [(2001, 2002, 2003), range(40), (1, 2)]
    >>> visits = pd.MultiIndex.from_product(years, names=["year", "site", "visit"]).to_frame(False)
    >>> visits["seen"] = visits["site"] < 10 * (visits["year"] - 2000)
    >>> model = bd.DynamicOccupancy(*[bd.Logistic("seen ~ 1")] * 4, season="year")
    >>> fit = model.fit(visits, chains=1, thin=1, random_seed=1, progressbar=False)
    >>> trend = bd.predict(fit, pd.DataFrame({"year": [2001, 2003]}), progressbar=False)
    >>> trend["mean"].round(1).values
    array([0.3, 0.7])

    References
    ----------
    MacKenzie et al. (2003), doi:10.1890/02-3090.
    """

    title = "a dynamic occupancy model of colonisation and extinction, with imperfect detection"
    citation = "MacKenzie et al. 2003"

    initial: Any
    colonisation: Any
    extinction: Any
    detection: Any
    site: Any = "site"
    season: str = "season"

    column_settings = ("site", "season")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.season, str) or self.season in site_columns(self.site):
            raise ValueError(
                f"season names one column, which is not part of site; got {self.season!r}."
            )

    @property
    def observation_model(self) -> SeveralSeasons:
        return SeveralSeasons(site_columns(self.site), season=self.season)

    def with_unscored_rows(self, kept: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
        """A visit that is left out still gives its site's predictors in that season."""
        others = given.drop(index=kept.index).assign(**{self.response: np.nan})
        rows = pd.concat([kept, self.observation_model.with_unit(others)]) if len(others) else kept
        rows.attrs = kept.attrs
        return rows

    def _visits(self, table: pd.DataFrame) -> tuple[ObservationModel, pd.DataFrame]:
        """Each visit gets its site's history, to which a row without a response may add."""
        model = self.observation_model
        table = with_bookkeeping(model.with_unit(table), [str(model.unit), *history_columns(table)])
        formulas = [resolve_formula(self.parts[name].formula, table) for name in model.mapped]
        names = list(dict.fromkeys(n for f in formulas for n in f.columns if n != self.season))
        require_columns(table, names)
        groups = [n for f in formulas for t in f.terms if t.role == "group" for n in t.columns]
        labels = {*groups, *(n for f in formulas for n in f.categorical)}
        labels |= {name for name in names if is_text(table[name])}
        amounts = [self.response, *(name for name in names if name not in labels)]
        table = without_nodata_codes(table, amounts)
        is_made = table[self.response].notna()
        if not is_made.any():
            raise ValueError(f"{self.response!r} is empty in every row. Check the table.")
        seasons = Seasons.learn(table[is_made], self.season, model.site)
        numbers = seasons.numbers(table[self.season])
        is_within = (numbers - seasons.first) % seasons.spacing == 0
        is_within &= (seasons.first <= numbers) & (numbers <= seasons.last)
        is_within &= table[model.unit].isin(table.loc[is_made, model.unit]).to_numpy()
        by_site = table[is_within].groupby(str(model.unit), observed=True)
        changing = tuple(name for name in names if by_site[name].nunique().gt(1).any())
        visits = replace(seasons, changing=changing).table_with_history(
            table[is_within], names, labels, is_survey=True
        )
        # A value that never changes need only be noted once for each site.
        gappy = [name for name in names if name not in changing and visits[name].hasnans]
        visits = visits.assign(**{name: by_site[name].transform("first") for name in gappy})
        unused = table[~is_within] if changing else table[~is_made]
        visits = visits[visits[self.response].notna()].drop(columns=HAS_HISTORY)
        visits = pd.concat([visits, unused]) if len(unused) else visits
        visits = visits.assign(**{self.season: seasons.numbers(visits[self.season]).astype(int)})
        visits.attrs = table.attrs
        learned, visits = super()._visits(with_bookkeeping(visits, history_columns(visits)))
        assert isinstance(learned, SeveralSeasons)
        return replace(learned, first=seasons.first, spacing=seasons.spacing), visits

    def _part(self, model: ObservationModel, component: Component, survey: Survey) -> PreparedPart:
        """Its stored table keeps each row's season."""
        part = super()._part(model, component, survey)
        design = part.training.design
        design = replace(design, reserved=(*design.reserved, self.season))
        return replace(part, training=replace(part.training, design=design))

    def _whole(
        self, model: ObservationModel, parts: Mapping[str, PreparedPart], survey: Survey
    ) -> Training:
        """Each visit has the row of its site in the last season."""
        assert isinstance(model, SeveralSeasons)
        designs, sites = (
            tuple(parts[n].training.design for n in model.mapped),
            model.unit_rows(survey),
        )
        read = dict.fromkeys(
            n for design in designs for n in (*design.names, *design.other_columns)
        )
        changing = tuple(name for name in read if history_columns(sites, [name]))
        last = int(sites[self.season].iloc[0])
        seasons = replace(model.seasons, last=last, site=model.site, changing=changing)
        term = Dynamics(model.mapped, designs, seasons)
        family = replace(family_named("bernoulli"), link=LINKS["logit"])
        design = replace(
            designs[0], family=family, predictors=term.joint, terms=(term,), reserved=()
        )
        rows = encode_table(design, sites)[survey.unit_of_row]
        return Training(design, survey.table, rows, survey.y)
