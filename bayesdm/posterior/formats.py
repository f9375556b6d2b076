"""The number of the saved format, and bringing a fit of an earlier one up to it."""

import json
from typing import Any

import pandas as pd
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.posterior.training_table import group_table, stored_table, table_group

FORMAT_VERSION = 3


def current(idata: Any, source: str = "This object") -> xr.DataTree:
    """The fit in today's format. It raises for anything else."""
    if not isinstance(idata, xr.DataTree) or "bayesdm_format" not in idata.attrs:
        raise ValueError(
            f"{source} is not a bayesdm fit. Use the result of model.fit, or turn a trace from "
            "pm.sample into one with model.from_trace."
        )
    version = idata.attrs["bayesdm_format"]
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{source} has format {version}, from bayesdm {idata.attrs.get('bayesdm_version')}; "
            f"this version reads up to format {FORMAT_VERSION}. Upgrade bayesdm."
        )
    if version == FORMAT_VERSION:
        return idata
    idata = idata.copy()
    # A whole fit is built from its parts, so those come first.
    for node in reversed(list(idata.subtree)):
        for upgrade in (_upgrade_from_1, _upgrade_from_2)[version - 1 :]:
            if "design" in node.attrs:
                upgrade(node)
        if "bayesdm_format" in node.attrs:
            node.attrs = node.attrs | {"bayesdm_format": FORMAT_VERSION}
    return idata


def _upgrade_from_1(fit: xr.DataTree) -> None:
    """Format 1 had no list of terms: it had trees or coefficients, one group and one offset."""
    old, stored = json.loads(fit.attrs["design"]), fit["training"].to_dataset()
    names = [predictor["name"] for predictor in old["predictors"]]

    def factor(parts: list[Any]) -> dict[str, Any]:
        return dict(zip(("kind", "column", "function", "power"), ["factor", *parts], strict=True))

    terms: list[dict[str, Any]] = [{"kind": "trees", "names": names}]
    if "forest" not in fit.children:
        factors = [list(map(factor, product)) for product in old["terms"]]
        terms = [{"kind": "linear", "factors": factors, "scaling": old["scaling"]}]
    columns = []
    if old["group"]:
        terms.append({"kind": "grouped", "column": old["group"], "levels": old["groups"]})
        columns.append(stored["group"].assign_attrs(labels=json.dumps(old["groups"])))
    if old["offset"]:
        terms.append({"kind": "offset", "factor": factor(old["offset"])})
        if old["offset"][0] not in names:
            columns.append(stored["exposure"])
    gaps = {"kind": "predictor", "may_be_missing": old["keeps_missing"]}
    design = {key: old[key] for key in ("response", "classes", "coordinates", "crs", "reserved")}
    design |= {
        "kind": "design",
        "family": {"kind": "family", "name": fit.attrs["family"], "link": fit.attrs["link"]},
        "predictors": [predictor | gaps for predictor in old["predictors"]],
        "terms": terms,
    }
    fit.attrs = fit.attrs | {"design": json.dumps(design)}
    stored = stored.drop_vars(["group", "exposure"], errors="ignore")
    fit["training"] = stored.assign({f"column_{i}": column for i, column in enumerate(columns)})


def _upgrade_from_2(fit: xr.DataTree) -> None:
    """Format 2 had no observation models, and kept the visits to sites in their components."""

    def renamed(entry: dict[str, Any]) -> dict[str, Any]:
        if entry["kind"] == "family" and entry["name"].startswith("hurdle_"):
            name = entry["name"].removeprefix("hurdle_")
            amounts = entry | {"name": name if name == "gamma" else f"truncated_{name}"}
            return entry | {"name": "hurdle", "settings": [["above_zero", amounts]]}
        return entry | {"kind": "mapped"} if entry["kind"] == "hurdle" else entry

    def with_weighting(entry: dict[str, Any]) -> dict[str, Any]:
        """Weights were always frequencies, and a refit must read them so too."""
        counts_rows = entry.get("model") in ("BART", "GLM", "Linear", "Logistic")
        return entry | {"weighting": "frequency"} if counts_rows and entry.get("weights") else entry

    design = json.loads(fit.attrs["design"], object_hook=renamed)
    specification = json.loads(fit.attrs["specification"], object_hook=with_weighting)
    fit.attrs = fit.attrs | {
        "design": json.dumps(design),
        "specification": json.dumps(specification),
    }
    parts = [child for child in fit.children.values() if "design" in child.attrs]
    if specification["model"] == "Hurdle":
        fit.attrs["observation_model"] = json.dumps({"kind": "hurdle"})
    elif (site := design.get("unit")) and parts:
        visits, *others = (_table_of(part) for part in parts)
        for other in (*others, _table_of(fit).set_index(site).loc[visits[site]]):
            visits = visits.assign(**{k: other[k].array for k in other if k not in visits})
        fit["survey"] = table_group(visits)
        model = {"kind": "occupancy", "site": [site], "classes": design["classes"]}
        fit.attrs["observation_model"] = json.dumps(model)


def _table_of(fit: xr.DataTree) -> pd.DataFrame:
    if "survey" in fit.children:
        return group_table(fit.children["survey"])
    stored = fit.children["training"]
    design = Design.from_json(fit.attrs["design"])
    return stored_table(design, stored, stored["predictors"].to_numpy().astype(float))
