"""What figures and reports call scores, predictors and coefficients."""

import re
from collections.abc import Iterable, Mapping

from bayesdm.formula.columns import Predictor

# In the order of a table.
SCORE_NAMES = {
    "auc": "AUC",
    "tss": "TSS",
    "boyce": "Boyce index",
    "log_loss": "Log loss",
    "deviance": "Deviance",
    "log_score": "Log score",
    "deviance_explained": "Deviance explained",
    "presence_auc": "AUC of presence",
    "rank_correlation": "Rank correlation",
    "brier": "Brier score",
    "accuracy": "Accuracy",
    "rmse": "RMSE",
    "mae": "Mean absolute error",
    "bias": "Bias",
    "r2": "R²",
    "coverage": "Coverage",
    "morans_i": "Moran\N{RIGHT SINGLE QUOTATION MARK}s I",
}


def sentence(text: str) -> str:
    """With a first capital. Unlike `str.capitalize`, it leaves the other letters as they are."""
    return text[:1].upper() + text[1:]


def labels_of(predictors: Iterable[Predictor]) -> dict[str, str]:
    """The long name of each predictor, or else its name."""
    return {predictor.name: predictor.long_name or predictor.name for predictor in predictors}


def mean_name(quantity: str) -> str:
    """The posterior mean of a quantity, where "mean expected catch" would say it twice."""
    return quantity if quantity.startswith("expected ") else f"mean {quantity}"


def coefficient_label(coefficient: str, labels: Mapping[str, str]) -> str:
    """A coefficient such as I(bio1**2) or soil[loam], with its predictors' long names."""
    text = re.sub(r"\bI\(([^:]+?)\*\*2\)", r"\1²", coefficient)
    text = re.sub(r"\bI\(([^:]+?)\*\*3\)", r"\1³", text)
    if not labels:
        return text
    names = "|".join(map(re.escape, sorted(labels, key=len, reverse=True)))
    # A level in brackets is matched only to be skipped, as it may be spelt like a predictor.
    pattern = rf"(?<![^(:])(?:{names})(?![^),:*²³\[])|\[.*?\]"
    return re.sub(pattern, lambda found: labels.get(found[0], found[0]), text)


def rule_label(rule: str, labels: Mapping[str, str]) -> str:
    """A tree's rule such as "bio1 < 12", with its predictor's long name."""
    for name, label in labels.items():
        if re.match(rf"{re.escape(name)} (<|<=|>=|=) ", rule):
            return label + rule.removeprefix(name)
    return rule
