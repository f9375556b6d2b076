"""What a fit is, as plain facts for the report."""

import json
import platform
from dataclasses import replace
from importlib.metadata import version
from typing import Any

import bayesdm as bd
from bayesdm.formula.columns import Predictor
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.formula.terms.term import Term
from bayesdm.models.specification import FormulaSpecification
from bayesdm.posterior.dynamics import dynamics_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.prediction import quantity_name
from bayesdm.records.meaning import AREA_COLUMN
from bayesdm.study.models import members_of

_PACKAGES = ("bayesdm", "numpy", "scipy", "numba", "xarray", "rasterio", "scikit-learn")


def fit_facts(model: bd.Specification, view: Fit) -> dict[str, Any]:
    has_zeros = view.family.has_zeros or bool(model.mapped_parts)
    classes = len(getattr(view.family, "classes", None) or view.design.classes or ())
    facts = _model_facts(model, view) | {
        "presences": int(view.y.sum()) if view.family.is_binary else None,
        "above_zero": int((view.y > 0).sum()) if has_zeros and not classes else None,
        "classes": classes,
        "observation": view.observation_model and view.observation_model.kind,
        "columns": _columns(model, view),
        "priors": json.loads(view.idata.attrs.get("priors", "{}")),
        "is_relative": view.is_relative,
        "prevalence": view.trained_prevalence,
        "software": _software(view),
        "range_unit": "km" if view.design.crs else "units of the coordinates",
    }
    if view.draw_kind == "stacked":
        weights = bd.ensemble_weights(view.idata)
        facts |= {"member_weights": weights.to_dict(), "stacking": weights.attrs}
    return facts


def _columns(model: bd.Specification, view: Fit) -> list[str]:
    """Those with which a prediction changes."""
    design, season = view.design, getattr(model, "season", "")
    times = [line.column for line in design.timelines] + [season] * bool(season)
    return list(dict.fromkeys([*design.needed_columns, *design.group_columns, *times]))


def _model_facts(model: bd.Specification, view: Fit) -> dict[str, Any]:
    """What was fitted and how, for a model and for each that it is made of."""
    if isinstance(model, bd.Community):
        own = _model_facts(model.each, view)
        shared = {
            "factors": view.idata["factors"].sizes["factor"],
            "traits": list(model.traits or ()),
        }
        return own | {
            "title": f"{model.title}, whose species share {model.each.title}",
            "citation": model.citation,
            "sampler": None,
            "settings": own["settings"] | {name: value for name, value in shared.items() if value},
        }
    design, posterior = view.whole_design, view.posterior
    members = {str(key[-1]): member for key, member in members_of(model).items()}
    facts: dict[str, Any] = {
        "title": model.title,
        "citation": model.citation,
        "is_one_tree": model.is_one_tree,
        "is_product": bool(model.mapped_parts) and not model.parts_by_visit,
        "mapped_parts": list(model.mapped_parts),
        "has_seasons": dynamics_of(design) is not None,
        "settings": _settings(model, view, list(members)),
        "response": design.response,
        "family": str(view.family),
        "is_binary": view.family.is_binary,
        "is_intensity": view.family.is_intensity,
        "one_per_cell": getattr(view.family, "one_per_cell", False),
        "design_effect": getattr(view.family, "design_effect", 1),
        "link": view.link.name,
        "quantity": quantity_name(view),
        "predictors": [_predictor(p) for p in design.predictors if p.name in view.predictor_names],
        "rows": len(view.y),
        "rows_are_sites": design.unit is not None and bool(members),
        "draw_kind": view.draw_kind,
        "sampler": getattr(model, "chosen_sampler", None),
        "chains": posterior.sizes["chain"],
        "draws": posterior.sizes["draw"],
        "tune": posterior.attrs.get("tuning_steps"),
        "thin": posterior.attrs.get("thin"),
        "members": {name: _model_facts(one, view.component(name)) for name, one in members.items()},
    }
    if isinstance(model, FormulaSpecification):
        facts |= {
            "formula": str(replace(model.parsed_formula, products=design.products)),
            "terms": [_term(term) for term in design.terms if not term.is_main],
            "trials": design.size if design.size != AREA_COLUMN else None,
            "weights": design.weights,
        }
    if "trees" in posterior:
        facts["trees"] = posterior["trees"].item()
    return facts


def _settings(model: bd.Specification, view: Fit, members: list[str]) -> dict[str, Any]:
    """Those that are not stated in other words, and that had a part in the fit."""
    skipped = ["model", "formula", "members", *members]
    if "sigma" not in view.posterior:
        skipped += ["sigma_df", "sigma_quantile"]
    settings = model.to_dict().items()
    return {name: value for name, value in settings if name not in skipped and value != {}}


def _predictor(predictor: Predictor) -> dict[str, Any]:
    own = {name: getattr(predictor, name) for name in ("name", "levels", "low", "high")}
    return own | predictor.attrs


def _term(term: Term) -> dict[str, Any]:
    facts: dict[str, Any] = {"role": term.role, "text": str(term)}
    if isinstance(term, Grouped):
        slope = term.slope and term.slope.name
        facts |= {"grouping": ":".join(term.columns), "levels": len(term.levels), "slope": slope}
    return facts


def _software(view: Fit) -> list[str]:
    packages = list(_PACKAGES)
    if any(part.specification.get("sampler") == "pgbart" for part in view.simple_fits):
        packages += ["pymc", "pymc-bart"]
    return [f"Python {platform.python_version()}", *(f"{p} {version(p)}" for p in packages)]
