"""One species of a community as an ordinary fit, which shares the community's arrays."""

from typing import Any

import numpy as np
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.posterior.composites import LEVELS
from bayesdm.posterior.contents import RESPONSE, observed_group
from bayesdm.support.labels import Label

# The groups of the loadings and the factors' parameters, and of the factors' trees.
FACTORS, FACTOR_FOREST = "factors", "factor_forest"
# Those of all the sites, and of every species' response there.
SITES, RESPONSES = "sites", "responses"
_OF_THE_WHOLE = ("by", "levels", "failed", "constant", "warnings")
# Groups that a user may add, with a value for each species, draw and site.
_POINTWISE = ("log_likelihood", "posterior_predictive")


def is_community(idata: Any) -> bool:
    return isinstance(idata, xr.DataTree) and "by" in idata.attrs and FACTORS in idata.children


def attrs_of_one_fit(idata: xr.DataTree) -> dict[Any, Any]:
    return {name: value for name, value in idata.attrs.items() if name not in _OF_THE_WHOLE}


def species_fits(idata: xr.DataTree) -> dict[Label, xr.DataTree]:
    """Each has the sites where its species was sought as its training rows."""
    groups = {name: node.to_dataset() for name, node in idata.children.items()}
    names, by, attrs = LEVELS.names(idata), idata.attrs["by"], attrs_of_one_fit(idata)
    family, sites = Design.from_json(attrs["design"]).family, groups["training"]
    of_species = [name for name, array in groups["posterior"].items() if by in array.dims]
    posterior = groups["posterior"][of_species]
    if posterior.sizes.get(by) != len(names):
        raise ValueError(
            f"A community's fit cannot be cut down by {by}. Select from a result, or pick one "
            "with bayesdm.level_fits(idata)[name]."
        )
    shared = {SITES: sites} | {k: groups[k] for k in (FACTOR_FOREST, RESPONSES) if k in groups}

    def view(position: int, responses: np.ndarray) -> xr.DataTree:
        is_sought, one = ~np.isnan(responses), {by: position}
        sought = {} if is_sought.all() else {"obs": np.flatnonzero(is_sought)}
        y = responses[is_sought].astype(float)
        own = {
            "posterior": posterior.isel(one, drop=True),
            "training": sites.isel(sought).assign(response=("obs", y)),
            "observed_data": observed_group(family, y),
            FACTORS: groups[FACTORS].isel(one, drop=True),
        }
        for name in (name for name in _POINTWISE if name in groups):
            values = groups[name].isel(one, drop=True).isel(obs=slice(len(y)))
            own[name] = (
                values.astype(int) if name == _POINTWISE[1] and family.is_discrete else values
            )
        fit = xr.DataTree.from_dict(own | shared)
        fit.attrs = attrs | {"position_in_community": position}
        return fit

    responses = groups[RESPONSES][RESPONSE].transpose(by, "obs").to_numpy()
    return {name: view(i, responses[i]) for i, name in enumerate(names)}
