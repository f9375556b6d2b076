"""One species of a community as an ordinary fit, which shares the community's arrays."""

import json
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.posterior.composites import COMPONENTS, LEVELS
from bayesdm.posterior.contents import RESPONSE, observed_group
from bayesdm.posterior.training_table import group_table, labelled, table_group
from bayesdm.support.labels import Label, label_coordinate

# The groups of the loadings and the factors' parameters, and of the factors' trees.
FACTORS, FACTOR_FOREST = "factors", "factor_forest"
# Those of all the sites, and of every species' response there.
SITES, RESPONSES = "sites", "responses"
# The group of each site's noise, which a community of records lacks.
NOISE = "noise"
# For `Occupancy`, the table of all the visits.
VISITS = "visits"
_OF_THE_WHOLE = ("by", "levels", "failed", "constant", "warnings")
# Groups that a user may add, with a value for each species, draw and site.
_POINTWISE = ("log_likelihood", "posterior_predictive")


def is_community(idata: Any) -> bool:
    return isinstance(idata, xr.DataTree) and "by" in idata.attrs and FACTORS in idata.children


def attrs_of_one_fit(idata: xr.DataTree) -> dict[Any, Any]:
    return {name: value for name, value in idata.attrs.items() if name not in _OF_THE_WHOLE}


def species_of(idata: xr.DataTree) -> list[Label]:
    """In the order of the arrays, which a selection would leave under the wrong names."""
    names, by = LEVELS.names(idata), idata.attrs["by"]
    for group in (node for node in idata.subtree if by in node.coords):
        if np.ravel(group.coords[by].to_numpy()).tolist() != label_coordinate(names).tolist():
            raise ValueError(
                f"A community's fit cannot be cut down or sorted by {by}. Select from a result, "
                "or pick one with bayesdm.level_fits(idata)[name]."
            )
    return names


def species_designs(idata: xr.DataTree, design: Design) -> list[Design] | None:
    """Those of records differ, since a suitability is relative to the species' own averages."""
    if not design.family.is_intensity:
        return None

    def with_own(own: Design) -> Design:
        terms = {term.label: term for term in own.terms}
        kept = tuple(terms.get(term.label, term) for term in design.terms)
        return replace(design, family=own.family, terms=kept)

    return [with_own(Design.from_json(t)) for t in json.loads(idata[RESPONSES].attrs["designs"])]


def species_fits(idata: xr.DataTree) -> dict[Label, xr.DataTree]:
    """Each has the sites where its species was sought as its training rows."""
    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    names, by, attrs = species_of(idata), idata.attrs["by"], attrs_of_one_fit(idata)
    design, sites, stored = Design.from_json(attrs["design"]), groups["training"], groups[RESPONSES]
    family, designs = design.family, species_designs(idata, design)
    posterior = groups["posterior"].drop_vars("factors")
    shared = {k: groups[k] for k in (FACTOR_FOREST, RESPONSES, VISITS) if k in groups}
    shared[SITES] = sites
    visits = group_table(idata.children[VISITS]) if VISITS in groups else None

    def view(position: int, responses: np.ndarray) -> xr.DataTree:
        one, rows = {by: position}, sites
        of_species: dict[str, Any] = {"position_in_community": position}
        if designs:
            column = f"column_{design.other_columns.index(str(design.size))}"
            rows = sites.assign({column: ("obs", stored["area"].values[position])})
            of_species["design"] = designs[position].to_json()
        own = _own_rows(design, rows, responses) | {
            "posterior": posterior.isel(one, drop=True),
            FACTORS: groups[FACTORS].isel(one, drop=True),
        }
        y = own["training"][RESPONSE]
        for name in (name for name in _POINTWISE if name in groups):
            values = groups[name].isel(one, drop=True).isel(obs=slice(len(y)))
            own[name] = (
                values.astype(int) if name == _POINTWISE[1] and family.is_discrete else values
            )
        fit = xr.DataTree.from_dict(own | shared)
        fit.attrs = attrs | of_species
        return fit if visits is None else with_visits(fit, position, visits)

    def with_visits(fit: xr.DataTree, position: int, visits: pd.DataFrame) -> xr.DataTree:
        detected, whole = stored["detected"].values[position], COMPONENTS.get(idata, 1)
        assert whole is not None
        own = _own_rows(design, whole["training"].to_dataset(), detected)
        own["posterior"] = whole["posterior"].to_dataset().isel({by: position}, drop=True)
        detection = xr.DataTree.from_dict(own)
        detection.attrs = dict(whole.attrs)
        found = {design.response: labelled(design, own["training"][RESPONSE].values)}
        fit["survey"] = table_group(visits[~np.isnan(detected)].assign(**found))
        return COMPONENTS.put(fit, {"occupancy": None, "detection": detection})

    responses = groups[RESPONSES][RESPONSE].transpose(by, "obs").to_numpy()
    return {name: view(i, responses[i]) for i, name in enumerate(names)}


def _own_rows(design: Design, rows: xr.Dataset, responses: np.ndarray) -> dict[str, xr.Dataset]:
    """The groups of the rows where a species was sought."""
    is_sought = ~np.isnan(responses)
    sought = {} if is_sought.all() else {"obs": np.flatnonzero(is_sought)}
    y = responses[is_sought].astype(float)
    training = rows.isel(sought).assign(response=("obs", y))
    return {"training": training, "observed_data": observed_group(design.family, y)}
