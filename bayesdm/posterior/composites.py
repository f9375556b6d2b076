"""How a fit holds the fits that it is made of: components, an ensemble's members, or levels."""

import json
from collections.abc import Callable, Mapping
from typing import NamedTuple

import pandas as pd
import xarray as xr

from bayesdm.observation import from_json, to_json
from bayesdm.observation.model import ObservationModel
from bayesdm.posterior.training_table import table_group
from bayesdm.support.labels import Label, require_names

_MEMBER = "member_"


class Holding(NamedTuple):
    """The attribute `kind` + "s" lists the names, and each fit is a group `kind` + "_" + number."""

    kind: str

    def names(self, idata: xr.DataTree) -> list[Label]:
        return json.loads(idata.attrs.get(f"{self.kind}s", "[]"))

    def get(self, idata: xr.DataTree, position: int) -> xr.DataTree | None:
        held = idata.children.get(f"{self.kind}_{position}")
        return None if held is None else held.copy()

    def put(self, whole: xr.DataTree, fits: Mapping[Label, xr.DataTree | None]) -> xr.DataTree:
        """None stands for the one that is the whole fit itself."""
        held = {f"{self.kind}_{i}": fit for i, fit in enumerate(fits.values()) if fit is not None}
        whole.update(held)
        whole.attrs[f"{self.kind}s"] = json.dumps(list(fits))
        return whole


COMPONENTS, LEVELS = Holding("component"), Holding("level")


def component_names(idata: xr.DataTree) -> list[str]:
    return list(map(str, COMPONENTS.names(idata)))


def component_fit(idata: xr.DataTree, name: str) -> xr.DataTree:
    """One part of a fit that is made of fits, such as the detection of an occupancy model."""
    if not (names := component_names(idata)):
        raise ValueError(
            "This fit has one component. component= is for Occupancy, Hurdle and Ensemble."
        )
    require_names([name], names, "component")
    if (part := COMPONENTS.get(idata, names.index(name))) is None:
        return idata
    if "draw" not in part["posterior"].coords and "draw" not in part["posterior"].dims:
        return _with_sample_dims(part, lambda dim: dim.removeprefix(_MEMBER))
    # The user may have selected from the whole model's posterior alone.
    chosen = {dim: idata["posterior"][dim].to_numpy() for dim in ("chain", "draw")}
    if any(part["posterior"][dim].to_numpy().tolist() != v.tolist() for dim, v in chosen.items()):
        part = part.sel(chosen)
    part.attrs = part.attrs | {"component_of": idata.attrs["observation_model"], "component": name}
    return part


def as_member(idata: xr.DataTree) -> xr.DataTree:
    """The fit with other names for its chains and draws, which are not the ensemble's."""
    return _with_sample_dims(idata, lambda dim: _MEMBER + dim)


def with_components(whole: xr.DataTree, parts: Mapping[str, xr.DataTree | None]) -> xr.DataTree:
    """The fit, holding its components and listing their priors."""
    priors = json.loads(whole.attrs.get("priors", "{}"))
    for name, part in parts.items():
        own = {} if part is None else json.loads(part.attrs.get("priors", "{}"))
        priors |= {f"{name}: {what}": prior for what, prior in own.items()}
    whole.attrs["priors"] = json.dumps(priors)
    # The draws of an ensemble's members are not its own, and have other dimensions.
    log_priors = {
        f"{name}_{what}": values
        for name, part in parts.items()
        if part is not None and "log_prior" in part.children
        for what, values in part["log_prior"].data_vars.items()
        if "draw" in values.dims
    }
    if log_priors:
        own_group = whole.children.get("log_prior", xr.DataTree())
        whole["log_prior"] = own_group.to_dataset().assign(log_priors)
    return COMPONENTS.put(whole, dict(parts.items()))


def with_observation_model(
    whole: xr.DataTree, model: ObservationModel, given: pd.DataFrame | None
) -> xr.DataTree:
    """`given` is the table as it was fitted, where that has several rows for an observation."""
    whole.attrs["observation_model"] = to_json(model)
    if given is not None:
        whole["survey"] = table_group(given)
    return whole


def observation_model_in(idata: xr.DataTree, attribute: str) -> ObservationModel | None:
    return from_json(idata.attrs[attribute]) if attribute in idata.attrs else None


def _with_sample_dims(idata: xr.DataTree, renamed: Callable[[str], str]) -> xr.DataTree:
    def rename(group: xr.Dataset) -> xr.Dataset:
        dims = map(str, group.dims)
        own = (dim for dim in dims if dim.replace(_MEMBER, "") in ("chain", "draw"))
        return group.rename({dim: renamed(dim) for dim in own})

    return idata.map_over_datasets(rename)
