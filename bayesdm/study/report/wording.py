"""Numbers, lists and names as a report words them."""

import math
import re
from typing import Any

from bayesdm.plot.names import SCORE_NAMES, coefficient_label
from bayesdm.posterior.new_data import names_a_time

_PROPER_NAMES = ("bernoulli", "gaussian", "poisson", "student", "tweedie")
# By the start of a parameter's name, after that of its component.
_PARAMETERS = {
    "tau_slope": "the sd of the groups' slopes",
    "tau": "the sd of the groups' intercepts",
    "forest_sd": "the learned prior sd of the sum of the trees",
    "sigma": "the residual sd",
    "alpha": "the dispersion; larger is nearer to Poisson",
    "shape": "the gamma shape; larger is less spread",
    "phi": "the dispersion; the variance is phi times a power of the mean",
    "power": "the power of the mean in the variance; 1 is like a count, and 2 like a gamma",
    "Q": "the tail; 0 is lognormal, sigma is gamma, and less is heavier",
    "nu": "the degrees of freedom; fewer mean more outliers",
    "precision": "the precision of a proportion; larger is less spread",
    "cutpoints": "a threshold between classes, on the link scale",
    "zero_inflation": "the share of rows that are zero whatever their predictors",
    "site_variance": "the residual variance that the species shares with others at a site",
    "rho": "the correlation of successive errors",
}
# What sigma is in the families where it is not the residual sd.
_SIGMAS = {
    "lognormal": "the sd of the log of an amount",
    "generalised_gamma": "the scale of the log of an amount",
    "student_t": "the scale of the errors",
}
# Of a field or a walk, by its kind and the end of the name. Its label comes before that end.
_OF_A_TERM = {
    ("field", "sd"): "the sd of {term}",
    ("field", "range"): "the distance, in {unit}, at which the correlation of {term} is 0.13",
    ("field", "smoothness"): "how smooth {term} is",
    ("field", "rho"): "the correlation of {term} from one step of time to the next",
    ("walk", "sd"): "the sd of one step of {term}",
}

_SOURCES = {
    "environment": "the predictors",
    "field": "the spatial field",
    "walk": "change with time",
    "group": "differences among groups",
    "associations": "variation shared with other species",
    "residual": "unexplained variation",
    "disagreement": "disagreement among the members",
}


def number(value: Any, decimals: int | None = None) -> str:
    """With this many decimals, or else three significant digits; a dash for a missing value."""
    if not isinstance(value, int | float) or math.isnan(value):
        return "\N{EN DASH}"
    if math.isinf(value):
        return "infinite"
    if decimals is None and (abs(value) >= 99.95 or value == 0):
        decimals = 0
    text = f"{value:#.3g}" if decimals is None else f"{value:z,.{decimals}f}"
    return text.replace("-", "\N{MINUS SIGN}")


def rounded(value: float) -> str:
    """To three significant digits however large, as suits a sentence."""
    return number(float(f"{value:.3g}"))


def p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def count(value: float) -> str:
    return f"{value:,.0f}"


def percent(share: float) -> str:
    if 0 < share < 0.001:
        return "under 0.1%"
    return f"{round(100 * share, 1):zg}%".replace("-", "\N{MINUS SIGN}")


def whole_percent(share: float, sign: str = "") -> str:
    return f"{share:{sign}z.0%}".replace("-", "\N{MINUS SIGN}")


def series(items: Any) -> str:
    *others, last = [str(item) for item in items] or [""]
    return f"{', '.join(others)} and {last}" if others else last


def quote(name: str) -> str:
    return f"“{name}”"


def score_name(score: str) -> str:
    return SCORE_NAMES.get(score, score)


def family(name: str) -> str:
    return " ".join(word.title() if word in _PROPER_NAMES else word for word in name.split("_"))


def with_error(value: float, error: float, decimals: int | None = None) -> str:
    """Both to the same decimal: by default, that of the error's second digit."""
    if decimals is None and 0 < error < math.inf:
        decimals = max(0, 1 - math.floor(math.log10(error)))
    return f"{number(value, decimals)} ± {number(error, decimals)}"


def some(items: list[str], most: int = 5) -> str:
    """As `series`, with a count in place of the end of a long list."""
    if len(items) <= most:
        return series(items)
    return series([*items[: most - 1], f"{len(items) - most + 1} more"])


def term_name(label: str) -> str:
    """A field or a walk, by its label."""
    return "the spatial field" if label == "field" else f"the {label.split('_')[0]} {quote(label)}"


def source_name(label: str) -> str:
    """A source of variance, by its label or its term."""
    if groups := re.fullmatch(r"\((.+?) ?\| ?(.+)\)", label):
        slopes = "" if groups[1] == "1" else f" in the effect of {groups[1].removeprefix('0 + ')}"
        return f"differences{slopes} among levels of {groups[2]}"
    if label.startswith("walk_") and "_slope" not in label:
        return f"change with {label.removeprefix('walk_')}"
    if label.startswith("field_slope_"):
        return f"spatial variation in the effect of {label.removeprefix('field_slope_')}"
    if label.startswith("field_") and names_a_time(time := label.removeprefix("field_")):
        return f"a spatial field that changes with {time}"
    if term := re.fullmatch(r"(?:s|linear)\((.+)\)", label):
        return f"the effect of {term[1]}"
    if label not in _SOURCES and label.split("_")[0] in ("field", "walk"):
        return term_name(label)
    return _SOURCES.get(label, label)


def meaning(parameter: str, fit: dict[str, Any]) -> str:
    """What a parameter of a fit is; for a coefficient, its term in the predictors' long names."""
    part = fit
    for name, member in fit["members"].items():
        if parameter.startswith(f"{name}_"):
            parameter, part = parameter.removeprefix(f"{name}_"), member
    labels = {one["name"]: one.get("long_name", one["name"]) for one in part["predictors"]}
    if parameter == "sigma" and part.get("family") in _SIGMAS:
        return _SIGMAS[part["family"]]
    stem = parameter.partition("[")[0]
    term, _, end = parameter.rpartition("_")
    if (text := _OF_A_TERM.get((term.split("_")[0], end))) and parameter not in labels:
        return text.format(term=term_name(term), unit=fit["range_unit"])
    starts = [start for start in _PARAMETERS if f"{stem}_".startswith(f"{start}_")]
    if starts and stem not in labels:
        return _PARAMETERS[starts[0]].format(unit=fit["range_unit"])
    label = coefficient_label(parameter, labels)
    return "" if label == parameter else label


def setting(value: Any) -> str:
    """As a study file spells it."""
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{key} = {setting(item)}" for key, item in value.items()) + " }"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(setting, value))}]"
    if isinstance(value, float):
        return f"{value:g}"
    return f'"{value}"' if isinstance(value, str) else str(value).lower()
