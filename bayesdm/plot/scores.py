"""Plots of scores, and of comparisons between models."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter

from bayesdm.plot import style
from bayesdm.plot.names import SCORE_NAMES
from bayesdm.support.labels import require_names
from bayesdm.validate.scoring import LOWER_IS_BETTER

_SQUARE = (4.4, 4.3)
_SCORE_NAMES = SCORE_NAMES | {"max_tss": "Highest TSS"}


def roc(scores: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """The ROC curve of a result of `evaluate`, or of each model's pooled held-out predictions.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.roc(bd.evaluate(fit))
    """
    curves, ax = _curves(scores, "rates"), style.axes(ax, _SQUARE)
    ax.plot([0, 1], [0, 1], color=style.GREY, linestyle=":", linewidth=1)
    lines, labels = [], []
    for (model, curve), colour in zip(curves.items(), style.colours(len(curves)), strict=True):
        lines += ax.plot(1 - curve["specificity"], curve["sensitivity"], color=colour)
        labels.append(f"{style.plain_text(model)}, AUC {_score(scores, model, 'auc'):.3f}")
    if "estimate" in scores and not _is_by_level(scores):
        at = scores["estimate"]
        lines += ax.plot(1 - at["specificity"], at["sensitivity"], "o", color=style.RED)
        labels.append(f"Threshold {at['threshold']:.3g}")
    ax.legend(lines, labels, loc="lower right", frameon=False)
    ax.set(xlabel="1 - specificity", ylabel="Sensitivity", title=_title(scores), aspect="equal")
    return ax


def tss(scores: pd.DataFrame, ax: Axes | None = None, model: str | None = None) -> Axes:
    """TSS, sensitivity and specificity at every threshold. `model` picks a model, or a level.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.tss(bd.evaluate(fit))
    """
    curve, ax = _one_curve(scores, "rates", model), style.axes(ax)
    at, skill = curve["threshold"], curve["sensitivity"] + curve["specificity"] - 1
    ax.plot(at, skill, color="black", linewidth=2, label="TSS")
    ax.plot(at, curve["sensitivity"], color=style.ORANGE, linewidth=1, label="Sensitivity")
    ax.plot(at, curve["specificity"], color=style.BLUE, linewidth=1, label="Specificity")
    _mark_threshold(scores, ax)
    ax.legend(frameon=False, loc="best")
    ax.set(xlabel="Threshold", ylabel="Score", title=_title(scores))
    return ax


def fitted_by_class(scores: pd.DataFrame, ax: Axes | None = None, model: str | None = None) -> Axes:
    """Histograms of the predictions at presences and at absences, each as a share of its class.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.fitted_by_class(bd.evaluate(fit))
    """
    curve, ax = _one_curve(scores, "histogram", model), style.axes(ax)
    edges, response = [*curve["left"], curve["right"].iloc[-1]], scores.attrs["response"]
    looks = zip(("absent", "present"), (style.BLUE, style.ORANGE), strict=True)
    for (name, colour), value in zip(looks, scores.attrs["classes"], strict=True):
        rows = curve[name].sum()
        label = style.plain_text(f"Observed {response} = {value} ({rows:,.0f} rows)")
        ax.stairs(curve[name] / rows, edges, fill=True, color=colour, alpha=0.55, label=label)
    _mark_threshold(scores, ax)
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    ax.set_ylim(top=1.3 * ax.get_ylim()[1])  # or the legend would hide the tallest bar
    ax.legend(loc="upper right", edgecolor="none")
    quantity = style.plain_text(scores.attrs.get("long_name", "value"))
    ax.set(xlabel=f"Predicted {quantity}", ylabel="Share of the class", title=_title(scores))
    return ax


def calibration(scores: pd.DataFrame, ax: Axes | None = None) -> Axes:
    """Observed against predicted means in ten bins; a calibrated model follows the diagonal.

    Bars are intervals for the observed mean. Relative suitability is first corrected to the
    prevalence of the training table.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.calibration(bd.evaluate(fit))
    """
    curves, ax = _curves(scores, "calibration"), style.axes(ax, _SQUARE)
    lines = []
    for curve, colour in zip(curves.values(), style.colours(len(curves)), strict=True):
        ax.vlines(curve["predicted"], curve["lower"], curve["upper"], color=colour, alpha=0.5)
        lines += ax.plot(curve["predicted"], curve["observed"], "o-", color=colour, markersize=4)
    limits = min(ax.get_xlim()[0], ax.get_ylim()[0]), max(ax.get_xlim()[1], ax.get_ylim()[1])
    ax.plot(limits, limits, color=style.GREY, linestyle=":", linewidth=1, zorder=0)
    if len(curves) > 1:
        ax.legend(lines, map(style.plain_text, curves), loc="upper left", frameon=False)
    response = style.plain_text(scores.attrs["response"])
    labels = f"Predicted {response}", f"Observed {response}"
    if scores.attrs["classes"]:
        note = ", corrected for prevalence" if scores.attrs.get("corrected_for_prevalence") else ""
        labels = f"Predicted probability{note}", "Observed share of presences"
    ax.set(xlabel=labels[0], ylabel=labels[1], xlim=limits, ylim=limits, aspect="equal")
    ax.set_title(_title(scores))
    return ax


def comparison(result: pd.DataFrame, score: str | None = None, ax: Axes | None = None) -> Axes:
    """One score of a result of `cross_validate`, by default the first, with the best on top.

    Points and bars are means and their standard errors. Each grey line follows one fold.

    Examples
    --------
    >>> import bayesdm as bd
    >>> models = {name: bd.Logistic(f"presence ~ {name}") for name in ("bio4", "noise1")}
    >>> scores = bd.cross_validate(models, bd.datasets.virtual_survey(), folds=2, draws=20, tune=20)
    >>> ax = bd.plot.comparison(scores)
    """
    if "by_fold" not in getattr(result, "attrs", {}):
        raise TypeError("plot.comparison takes the table that bayesdm.cross_validate returns.")
    by_fold = pd.DataFrame(result.attrs["by_fold"]).set_index(["model", "fold"])
    score = score or result.attrs["ranked_by"]
    require_names([score], by_fold.columns, "score")
    values = by_fold[score].unstack("model")[list(result.index)]
    is_loss = score in LOWER_IS_BETTER
    means = result[score] if score in result else values.mean()
    means = means.sort_values(ascending=not is_loss, na_position="first")
    values = values[means.index]
    rows = np.arange(values.shape[1])
    ax = style.axes(ax, (5.5, 1.5 + 0.45 * len(rows)))
    ax.plot(values.T, rows, ".-", color=style.GREY, alpha=0.4, linewidth=0.6)
    ax.errorbar(means, rows, xerr=values.sem(), fmt="o", color=style.BLUE, zorder=3)
    ax.set_yticks(rows, [style.plain_text(model) for model in values])
    name = _SCORE_NAMES.get(score, score.replace("_", " ").capitalize())
    better = "lower" if is_loss else "higher"
    ax.set(xlabel=f"{name} ({better} is better)", ylim=(-0.5, len(rows) - 0.5))
    ax.set_title(style.plain_text(result.attrs["folds"]), fontsize="medium")
    return ax


def _curves(scores: pd.DataFrame, kind: str) -> dict[str, pd.DataFrame]:
    if "curves" not in getattr(scores, "attrs", {}):
        raise TypeError(
            "This plot takes the table that bayesdm.evaluate or cross_validate returns."
        )
    curves = scores.attrs["curves"]
    if not _is_by_level(scores) and isinstance(next(iter(curves)), tuple):
        raise ValueError("These rows are of one level among several. Pass the whole table.")
    if _is_by_level(scores):
        curves = {level: found for (level, _), found in curves.items() if level in scores.index}
    models = list(curves) if "estimate" in scores else list(scores.index)
    if not all(kind in curves[model] for model in models):
        needed = "a binary or numeric response" if kind == "calibration" else "two classes"
        raise ValueError(f"This plot needs scores of rows with {needed}, which these are not.")
    return {model: pd.DataFrame(curves[model][kind]) for model in models}


def _one_curve(scores: pd.DataFrame, kind: str, model: str | None) -> pd.DataFrame:
    curves = _curves(scores, kind)
    first = next(iter(curves))
    if model is None and len(curves) > 1:
        raise ValueError(f"This plot shows one model. Choose it, as in model={first!r}.")
    model = first if model is None else model
    require_names([model], curves, "model")
    return curves[model]


def _score(scores: pd.DataFrame, model: str, name: str) -> Any:
    if "estimate" not in scores:
        return scores.loc[model, name]
    return scores.loc[(model, name) if _is_by_level(scores) else name, "estimate"]


def _is_by_level(scores: pd.DataFrame) -> bool:
    """Such scores have a curve for each level, where a comparison has one for each model."""
    return scores.index.nlevels > 1


def _mark_threshold(scores: pd.DataFrame, ax: Axes) -> None:
    if "estimate" in scores and not _is_by_level(scores):
        at = scores["estimate"]["threshold"]
        ax.axvline(at, color=style.RED, linestyle="--", linewidth=1, label=f"Threshold {at:.3g}")


def _title(scores: pd.DataFrame) -> str:
    if _is_by_level(scores):
        return style.plain_text(
            f"{scores['data'].iloc[0].capitalize()} data, by {scores.index.names[0]}"
        )
    data, rows = scores.attrs["data"], f"{scores.attrs['rows']:,} rows"
    return f"{rows}, of which {data} rows" if "%" in data else f"{data.capitalize()} data ({rows})"
