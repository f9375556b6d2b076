"""Whether a site is occupied, when a visit may miss the species."""

import json
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.columns import require_columns
from bayesdm.formula.preparation import Training, resolve_formula
from bayesdm.formula.visits import require_constant_within, site_positions
from bayesdm.models.chains import Plan, run_chains
from bayesdm.models.composite.gaps import with_visits_filled
from bayesdm.models.composite.parts import (
    as_two_valued,
    require_planned,
    shown_parameters,
    with_row_labels,
    written_out,
)
from bayesdm.models.sampling import Sampling
from bayesdm.models.specification import Specification
from bayesdm.posterior.composites import with_components
from bayesdm.posterior.diagnostics import warn_if_unreliable
from bayesdm.records.meaning import with_bookkeeping
from bayesdm.samplers.likelihood import Likelihood
from bayesdm.samplers.occupancy import EverDetected, OccupancyChain, Side

_SAMPLING = {"chains": 4, "tune": 50, "draws": 250, "thin": 4}
# A sweep of the trees costs far less than the rest of a round.
_TREE_SWEEPS = 3
# A few detections fix only the product of the two chances, so the priors must decide between "rare"
# and "everywhere, but hardly ever found". Occupancy is about uniform, and detection avoids 0 and 1.
_OCCUPANCY_SPREAD, _DETECTION_SPREAD = 1.0, 0.75


@dataclass(frozen=True, repr=False)
class Occupancy(Specification):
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
        The column that names each visit's site.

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
    parts_by_visit = ("detection",)

    occupancy: Any
    detection: Any
    site: str = "site"

    column_settings = ("site",)

    def __post_init__(self) -> None:
        super().__post_init__()
        for role, model in (("occupancy", self.occupancy), ("detection", self.detection)):
            require_planned(model, role)
            if model.family not in (None, "bernoulli") or model.weights:
                raise ValueError(
                    f"The {role} part is of unweighted visits that did or did not find the "
                    "species. Leave out its family and weights."
                )
            if model.asked_sampler == "pgbart":
                raise ValueError(f"Occupancy is sampled by backfitting. Remove the {role} sampler.")
        first, second = self.occupancy.response, self.detection.response
        if first != second:
            raise ValueError(
                f"Both parts need the same response, unlike {first!r} and {second!r}: the column "
                "that says whether a visit found the species."
            )

    def prepare(self, table: pd.DataFrame) -> Training:
        """The occupancy's design, with a row for each visit."""
        return self._prepared(table)[0]

    def settled(self, sampling: Sampling) -> dict[str, Any]:
        return sampling.settled(**_SAMPLING)

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        by_visit, visits = self._prepared(table)
        site_of_visit, first_visits = site_positions(visits.table, self.site)
        detected = (np.bincount(site_of_visit, visits.y) > 0).astype(float)
        sites = replace(by_visit.subset(first_visits), y=detected)
        options = self.settled(sampling.for_data(visits))
        start = partial(_start, site_of_visit, options["thin"])
        of_visits = as_two_valued(self.detection).plan_of_chance(visits, _DETECTION_SPREAD)
        of_sites = (
            as_two_valued(self.occupancy)
            .plan_of_chance(sites, _OCCUPANCY_SPREAD)
            .piloted(
                lambda plan, *given: start(plan, of_visits, *given),
                options,
                lambda c: c.occupancy.chain,
            )
        )
        of_visits = of_visits.piloted(
            partial(start, of_sites), options, lambda c: c.detection.chain
        )
        chains = run_chains(partial(start, of_sites, of_visits), options)
        whole, detection = (
            plan.assemble([[draw[side] for draw in chain] for chain in chains])
            for side, plan in enumerate((of_sites, of_visits))
        )
        for part in (whole, detection):
            part["posterior"].attrs |= {"tuning_steps": options["tune"], "thin": options["thin"]}
        whole["posterior"].update(shown_parameters("detection", detection))
        stored = self.replace(
            occupancy=written_out(self.occupancy, sites.design),
            detection=written_out(self.detection, visits.design),
        )
        whole.attrs["specification"] = json.dumps(stored.to_dict())
        whole = with_components(whole, {"occupancy": None, "detection": detection})
        if not sampling.bulk:
            warn_if_unreliable(whole)
        return whole

    def _prepared(self, table: pd.DataFrame) -> tuple[Training, Training]:
        """Each part's design at the visits that both can use."""
        require_columns(table, [self.site])
        given = with_bookkeeping(table, [self.site])
        site_positions(given, self.site)
        of_sites = resolve_formula(self.occupancy.formula, given).columns
        require_constant_within(given, self.site, of_sites)
        # Rows are known by their positions while each part leaves out those that it cannot use.
        table = given.reset_index(drop=True)
        site_model, visit_model = map(as_two_valued, (self.occupancy, self.detection))
        table = with_visits_filled(table, visit_model, [self.site, *of_sites])
        detection = visit_model.prepare(table)
        occupancy = site_model.prepare(detection.table)
        if len(occupancy.y) < len(detection.y):
            detection = visit_model.prepare(occupancy.table)
        visits = with_row_labels(occupancy, given.index).table
        if not visits[self.site].duplicated().any():
            raise ValueError(
                f"Every site in {self.site!r} has one visit. A miss then cannot be told from an "
                "absence, since only repeated visits show how often the species is missed. Fit "
                "the occupancy part alone, and read it as the chance of a detection."
            )
        first, second = (
            replace(part, table=visits, design=replace(part.design, unit=self.site))
            for part in (occupancy, detection)
        )
        return first, second


def _start(
    site_of_visit: np.ndarray,
    thin: int,
    sites: Plan,
    visits: Plan,
    rng: np.random.Generator,
    warmup: int,
) -> OccupancyChain:
    occupancy, detection = sites.likelihood(), visits.likelihood()
    detected = occupancy.y
    occupancy.y = np.maximum(detected, rng.random(len(detected)) < 0.5)
    detection.weights = occupancy.y[site_of_visit]
    summed_out = Likelihood(EverDetected(occupancy.family.link), detected)
    of_sites, of_visits = (
        Side(plan.start(own, rng, warmup * thin), own, _TREE_SWEEPS if plan.trees else 1)
        for plan, own in ((sites, occupancy), (visits, detection))
    )
    of_sites.chain.blocks_likelihood = summed_out
    return OccupancyChain(of_sites, of_visits, summed_out, site_of_visit, rng)
