"""The steps of a study that need no layers. Each calls the library and writes what it gives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.summary import STATISTICS
from bayesdm.study import schema
from bayesdm.study.amounts import with_scores_of_amounts
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput

MOST_CURVES = 12
# Spread evenly over the predictions, so many rows leave less error in a curve than its draws do.
MOST_ROWS_AVERAGED = 1000
_MOST_ROWS_RANKED, _DRAWS_FOR_RANKING = 20_000, 20
# A curve counts as at its highest within this share of its span from the top, and also while
# it is within the top's own interval.
_NEAR_THE_TOP = 0.15


def describe_table(
    out: StepOutput, model: bd.Specification, table: pd.DataFrame, predictors: list[str]
) -> None:
    out.table(table)
    training = model.prepare(table)
    used = [predictor for predictor in training.design.predictors if predictor.name in predictors]
    numeric = [p.name for p in used if p.levels is None and p.low < p.high]
    if len(numeric) > 1:
        result = out.noted(bd.collinearity)(training.table, numeric).rename_axis("predictor")
        out.table(result.reset_index(allow_duplicates=True), "-collinearity")
        out.note(collinearity=result.iloc[:, :3].reset_index().to_dict("records"))
    if predictors and training.design.family.is_binary and "presence" not in predictors:
        by_class = training.table.assign(presence=training.y)
        out.figure(partial(bd.plot.background, by_class, predictors[:MOST_CURVES]))
        out.note(shown=min(len(predictors), MOST_CURVES))


def compare(
    out: StepOutput,
    validate: Callable[..., pd.DataFrame],
    models: dict[str, bd.Specification],
    table: pd.DataFrame,
    section: schema.Validation,
    options: RunOptions,
) -> None:
    cross_validate = out.noted(
        validate,
        **section.given("method", "folds", "column", "block_km"),
        **section.sampling.given(),
        **options.some("threshold", "ci_prob", "random_seed"),
    )
    result = with_scores_of_amounts(cross_validate(models, table))
    attrs = result.attrs
    out.note(rows=out.table(result.reset_index()), lead=(lead := _lead(result)))
    out.note(by_fold=out.table(pd.DataFrame(attrs["by_fold"]), "-folds"))
    out.note(**{name: attrs[name] for name in ("folds", "left_out", "sampling")})
    held_out = pd.DataFrame(attrs["held_out"])
    places = table[list(table.attrs.get("coordinates", ()))].iloc[held_out["row"]]
    out.table(held_out.join(places.reset_index(drop=True), rsuffix="_coordinate"), "-held-out")
    out.figure(partial(bd.plot.comparison, result, lead))
    if all("rates" in curves for curves in attrs["curves"].values()):
        rates = {name: pd.DataFrame(curves["rates"]) for name, curves in attrs["curves"].items()}
        out.table(pd.concat(rates, names=["model"]).reset_index("model"), "-roc")
        out.figure(partial(bd.plot.roc, result), "-roc")


def _lead(scores: pd.DataFrame) -> str:
    """The score that ranks the models. Readers of a map of presence expect the AUC."""
    return "auc" if "auc" in scores else scores.attrs["ranked_by"]


def importance(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    result = out.noted(bd.importance, **options.some("ci_prob", "random_seed"))(idata)
    ranked = result.to_dataframe().sort_values("mean", ascending=False, kind="stable")
    out.note(rows=out.table(ranked[list(STATISTICS)].reset_index()), ranking=list(ranked.index))
    out.note(measure=result.attrs["long_name"], data=result.attrs.get("data"))
    out.figure(partial(bd.plot.importance, result))


def curves(
    out: StepOutput,
    idata: xr.DataTree,
    predictors: list[str],
    options: RunOptions,
    component: str | None = None,
) -> None:
    average = out.noted(bd.partial_dependence, component=component, **options.some("ci_prob"))
    result = average(idata, predictors, table=rows_to_average(out, idata, options, component))
    tables, highest = [], {}
    for name, curve in zip(predictors, result.children.values(), strict=True):
        [grid] = set(curve["mean"].dims) - {"class"}
        rows = curve.to_dataset().to_dataframe().rename_axis(index={grid: "value"}).reset_index()
        tables.append(rows.astype({"value": object}).assign(predictor=name))
        if "class" not in curve.dims:
            highest[name] = _where_highest(curve.to_dataset(), curve.dataset[grid])
    table = pd.concat(tables)
    out.table(table[["predictor", *table.columns.drop("predictor")]])
    hidden = list(result.children)[MOST_CURVES:]
    out.figure(partial(_draw_curves, result.drop_nodes(hidden)))
    out.note(shown=len(predictors) - len(hidden), predictors=len(predictors), highest=highest)
    out.note(quantity=curve.attrs["long_name"])


def rows_to_average(
    out: StepOutput, idata: xr.DataTree, options: RunOptions, component: str | None = None
) -> pd.DataFrame | None:
    """Of a large training table, a row from each slice of its predictions; or None for all."""
    view = Fit(idata).with_options(component=component)
    if len(view.table) <= MOST_ROWS_AVERAGED:
        return None
    out.note(rows_averaged=MOST_ROWS_AVERAGED)
    table = view.table.sample(min(len(view.table), _MOST_ROWS_RANKED), random_state=0)
    few_draws = view.thinned(_DRAWS_FOR_RANKING).idata
    means = bd.predict(few_draws, table, **options.some("random_seed"))["mean"].to_numpy()
    ranked = np.argsort(means.reshape(len(table), -1)[:, 0], kind="stable")
    middles = (np.arange(MOST_ROWS_AVERAGED) + 0.5) * len(table) / MOST_ROWS_AVERAGED
    return table.iloc[ranked[middles.astype(int)]]


def _where_highest(curve: xr.Dataset, grid: xr.DataArray) -> dict[str, Any]:
    """A curve's trend; or its levels near the top, or the inner ends of that stretch."""
    mean, lower, upper = (curve[name].to_numpy() for name in ("mean", "lower", "upper"))
    # A model with a single estimate has NaN for its bounds.
    if not np.ptp(mean) or lower.max() <= upper.min():  # A flat line would fit in the band.
        return {}
    is_high = mean >= np.fmin(mean.max() - _NEAR_THE_TOP * np.ptp(mean), lower[mean.argmax()])
    if "rows" in grid.attrs:
        return {"levels": grid.values[is_high].tolist()}
    first, last = np.flatnonzero(is_high)[[0, -1]]
    if mean[first : last + 1].min() < mean.max() - np.ptp(mean) / 2:  # two peaks
        return {}
    # A line, as of a regression, is highest at an end of the data wherever the optimum lies.
    for trend, sign in {"increases": 1, "decreases": -1}.items():
        if (sign * np.diff(mean) > 0).all():
            return {"trend": trend}
    ends = {} if is_high[0] else {"low": grid.values[first]}
    return ends if is_high[-1] else ends | {"high": grid.values[last]}


def _draw_curves(result: xr.DataTree) -> Any:
    panels = bd.plot.partial_dependence(result)
    for ax in panels:  # On a page, any of them may come to start a row.
        ax.set_ylabel(panels[0].get_ylabel())
    return panels
