"""How a fit holds the fits that it is made of."""

import json
import re
from collections.abc import Callable, Mapping

import xarray as xr

from bayesdm.families import family_named
from bayesdm.support.labels import require_names

_MEMBER = "member_"
_SAMPLE_DIM = re.compile(f"({_MEMBER})*(chain|draw)")


def component_names(idata: xr.DataTree) -> list[str]:
    return json.loads(idata.attrs.get("components", "[]"))


def component_fit(idata: xr.DataTree, name: str) -> xr.DataTree:
    """One part of a fit that is made of fits, such as the detection of an occupancy model."""
    if not (names := component_names(idata)):
        raise ValueError(
            "This fit has one component. component= is for Occupancy, Hurdle and Ensemble."
        )
    require_names([name], names, "component")
    if (child := idata.children.get(f"component_{names.index(name)}")) is None:
        return idata
    if "stacking" in idata.children:
        return _with_sample_dims(child.copy(), lambda dim: dim.removeprefix(_MEMBER))
    # The user may have selected from the whole model's posterior alone.
    chosen = {dim: idata["posterior"][dim].to_numpy() for dim in ("chain", "draw")}
    own = child["posterior"]
    is_aligned = all(own[dim].to_numpy().tolist() == v.tolist() for dim, v in chosen.items())
    part = child.copy() if is_aligned else child.copy().sel(chosen)
    if subjects := family_named(idata.attrs["family"]).part_subjects:
        part.attrs = part.attrs | {"subject": subjects[names.index(name)], "is_hurdle_part": 1}
    return part


def as_member(idata: xr.DataTree) -> xr.DataTree:
    """The fit with other names for its chains and draws, which are not the ensemble's."""
    return _with_sample_dims(idata, lambda dim: _MEMBER + dim)


def with_components(whole: xr.DataTree, parts: Mapping[str, xr.DataTree | None]) -> xr.DataTree:
    """The fit, holding its components. None stands for the one that is the fit itself."""
    priors = json.loads(whole.attrs.get("priors", "{}"))
    for position, (name, part) in enumerate(parts.items()):
        if part is not None:
            whole[f"component_{position}"] = part
            own = json.loads(part.attrs.get("priors", "{}"))
            priors |= {f"{name}: {what}": prior for what, prior in own.items()}
    whole.attrs |= {"components": json.dumps(list(parts)), "priors": json.dumps(priors)}
    return whole


def _with_sample_dims(idata: xr.DataTree, renamed: Callable[[str], str]) -> xr.DataTree:
    def rename(group: xr.Dataset) -> xr.Dataset:
        dims = filter(_SAMPLE_DIM.fullmatch, map(str, group.dims))
        return group.rename({dim: renamed(dim) for dim in dims})

    return idata.map_over_datasets(rename)
