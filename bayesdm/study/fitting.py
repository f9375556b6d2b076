"""The steps that fit one model, and say what it is and whether it can be trusted."""

import json
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.interpret.overview import reported_parameters
from bayesdm.posterior.diagnostics import FEWEST_DRAWS
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observations import observed
from bayesdm.posterior.summary import summarise
from bayesdm.study import schema
from bayesdm.study.description import fit_facts
from bayesdm.study.options import RunOptions
from bayesdm.study.outputs import StepOutput
from bayesdm.support.warning import warn

FEWEST_PRESENCES = 10
_NO_SHARE = 1e-9


def select(
    out: StepOutput,
    model: bd.Specification,
    table: pd.DataFrame,
    section: schema.SelectionSection,
    options: RunOptions,
) -> None:
    choose = out.noted(bd.select_predictors, **section.given(), **options.some("random_seed"))
    result = choose(model, table)
    path = result.path[["dropped", "loss", "se", "chosen"]].to_dataframe().reset_index()
    out.note(path=out.table(path), model=result.model.to_dict(), **result.path.attrs)
    out.figure(partial(bd.plot.selection, result))


def fit(
    out: StepOutput,
    model: bd.Specification,
    table: pd.DataFrame,
    sampling: dict[str, Any],
    reading: dict[str, Any],
    options: RunOptions,
) -> xr.DataTree:
    idata = model.fit(table, **sampling, **options.some("random_seed"))
    # `bayesdm predict` reads new layers as the study read its own.
    idata.attrs |= {name: json.dumps(value) for name, value in reading.items()}
    out.fit(idata)
    describe(out, model, table, idata)
    return idata


def describe(
    out: StepOutput, model: bd.Specification, table: pd.DataFrame, idata: xr.DataTree
) -> None:
    view = Fit(idata)
    facts = fit_facts(model, view)
    is_rare = facts["presences"] is not None and facts["presences"] < FEWEST_PRESENCES
    if is_rare and not view.is_in_community:
        warn(
            f"There are fewer than {FEWEST_PRESENCES} presences ({facts['presences']}), too few to "
            "learn a niche from. The maps and scores are largely chance."
        )
    out.note(**facts, incomplete=len(table) - len(model.prepare(table).y))
    out.note(has_parameters=bool(_parameter_draws(view)) or _divides_variance(view))
    out.note(has_residuals=view.has_posterior and observed(view).has_density)


def score(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    shared = options.some("threshold", "ci_prob", "random_seed")
    del shared["progressbar"]
    scores = out.noted(bd.evaluate, **shared)(idata)
    out.table(scores.reset_index())
    out.note(**scores["estimate"].to_dict())


def diagnose(out: StepOutput, idata: xr.DataTree) -> None:
    result = bd.diagnose(idata, quiet=True)
    table = result.to_dataframe()
    out.table(table.reset_index())
    out.note(**result.attrs)
    out.note(
        median_r_hat=table["r_hat"].median(),
        highest_r_hat=table["r_hat"].max(),
        least_settled=table["r_hat"].fillna(0).idxmax(),
        median_ess=table["ess_bulk"].median(),
        lowest_ess=table["ess_bulk"].min(),
        rough=list(table.index[table["ess_bulk"] < FEWEST_DRAWS]),
    )


def residuals(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    result = out.noted(bd.residuals, **options.some("random_seed"))(idata, quiet=True)
    tests = result[["statistic", "p_value", "advice"]].to_dataframe().dropna().reset_index()
    out.note(tests=out.table(tests, "-tests"))
    out.table(result.drop_dims(["test", "predictor"]).to_dataframe().reset_index())
    out.figure(partial(bd.plot.residuals, result))


def _parameter_draws(view: Fit) -> dict[str, np.ndarray]:
    return {each.label: each.draws for each in reported_parameters(view)}


def _divides_variance(view: Fit) -> bool:
    """Whether there is more to it than the environment and the residual."""
    has_terms = any(term.role in ("group", "field", "walk") for term in view.design.all_terms)
    return has_terms or view.is_in_community or view.draw_kind == "stacked"


def parameters(out: StepOutput, idata: xr.DataTree, options: RunOptions) -> None:
    """Coefficients and scales; and where there are several, the shares of the variance."""
    view = Fit(idata)
    if draws := _parameter_draws(view):
        summary = summarise(np.array(list(draws.values())), options.ci_prob)
        out.note(rows=out.table(pd.DataFrame({"parameter": list(draws)} | summary)))
    if _divides_variance(view):
        shares = bd.variance_partition(idata, options.ci_prob).sel(measure="share", drop=True)
        rows = out.table(shares.to_dataframe().reset_index(), "-variance")
        spelt = {term.label: str(term) for term in view.design.terms if term.role == "group"}
        # A formula of smooths alone has no plain term, which would read as predictors of no use.
        rows = [row for row in rows if row["upper"] > _NO_SHARE]
        out.note(shares=[row | {"label": spelt.get(row["source"], row["source"])} for row in rows])
    for name, part in ({"": view} | view.components).items():
        if part.design.terms_of(Grouped) and not (name and part.design == view.design):
            draw = partial(bd.plot.group_intercepts, part.idata, ci_prob=options.ci_prob)
            out.figure(draw, f"-{name}-groups" if name else "-groups")


def tree(out: StepOutput, idata: xr.DataTree) -> None:
    result = bd.cart_tree(idata)
    out.table(result.nodes.reset_index())
    out.figure(partial(bd.plot.cart_tree, result))
