"""Fitting a model again, to some of its rows or with fewer predictors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.formula.design import Design
from bayesdm.formula.parsing import Formula
from bayesdm.models.bart.specification import BART
from bayesdm.models.baselines.specification import BRT, RandomForest
from bayesdm.models.composite.parts import written_out
from bayesdm.models.regression.specification import GLM
from bayesdm.models.specification import FormulaSpecification, Specification
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.options import Options
from bayesdm.support.labels import listing

SMALL_BART, SMALL_FOREST = 30, 100  # trees


def specification_of(fit: Fit) -> Specification:
    """The model that was fitted, for `rows_to_refit`, with the choices that it made settled."""
    model = Specification.from_dict(fit.specification)
    if isinstance(model, FormulaSpecification):
        model = written_out(model, fit.whole_design)
    if isinstance(model, BRT) and fit.forest is not None:
        return model.replace(trees=fit.forest.root.size)
    return _in_family(model, fit.design)


def _in_family(model: Specification, design: Design) -> Specification:
    """Fewer rows might look like counts where all did not, or the reverse."""
    is_open = isinstance(model, BART | GLM) and model.family is None
    return model.replace(family=design.family.name) if is_open else model


def rows_to_refit(fit: Fit) -> pd.DataFrame:
    table = fit.refit_table.reset_index(drop=True)
    if fit.error_time is not None and fit.error_time not in fit.design.names:
        table[fit.error_time] = fit.idata["training"]["time"].to_numpy()
    return table


def run_length(fit: Fit) -> dict[str, int]:
    """The keywords of `fit` that made it, as far as it records them."""
    attrs, sizes = fit.posterior.attrs, fit.posterior.sizes
    lengths = {"chains": sizes["chain"], "draws": sizes["draw"]}
    if "thin" in attrs and "tuning_steps" in attrs:
        lengths |= {"tune": int(attrs["tuning_steps"]), "thin": int(attrs["thin"])}
    return lengths


def fit_fold(
    model: Specification,
    design: Design,
    training: pd.DataFrame,
    seed: int | np.random.Generator,
    sampling: Mapping[str, Any],
    options: Options | None = None,
) -> Fit:
    """A fit to the training folds, in the family that the model chose for the whole `design`."""
    values = training[design.response].dropna().unique()
    if len(values) < min(len(design.classes or values), 3):
        raise ValueError(
            f"The training folds have only {listing(values)} as {design.response!r}. Choose "
            "folds that spread each class over at least two."
        )
    fit = Fit(_in_family(model, design).refit(training, seed, **sampling), options)
    if (fit.design.classes is None) != (design.classes is None):
        raise ValueError(
            "The response has only two values in the training folds. Name the model's family."
        )
    return fit


def recalls_its_rows(model: Specification) -> bool:
    """Whether its fitted values are close to the training responses, whatever those are."""
    return isinstance(model, RandomForest)


def short_run(model: Specification, design: Design) -> dict[str, int]:
    """Enough sampling for the mean prediction of `with_small_forest(model)`."""
    if isinstance(model, GLM):
        return {"chains": 1, "draws": 200, "tune": 200}
    if isinstance(model, BART) and model.chosen_sampler == "backfit":
        # Small forests mix slowly, and one chain's luck can outweigh a useless predictor's harm.
        run = {"chains": 4, "draws": 25, "tune": 40}
        # A point process mixes quickly: more sweeps change neither its loss nor that loss's noise.
        return run | {"thin": 3} if design.family.is_intensity else run
    return {"chains": 1, "draws": 50, "tune": 50}


def with_small_forest(model: Any, trees: int | None = None) -> Any:
    """The model with a forest small enough to be fitted hundreds of times."""
    if not isinstance(model, BART | BRT | RandomForest):
        if trees is not None:
            raise ValueError(f"{type(model).__name__} has no forest. Leave out trees.")
        return model
    most = SMALL_BART if isinstance(model, BART) else SMALL_FOREST
    small = model.replace(trees=min(model.trees or most, most) if trees is None else trees)
    if isinstance(small, BRT) and small.trees:
        # Fewer trees must each learn more. A count left to cross-validation is often near 1,000.
        rate = small.learning_rate * (model.trees or 1000) / small.trees
        return small.replace(learning_rate=min(rate, max(small.learning_rate, 0.2)))
    return small


def with_small_random_forests(model: Specification) -> Specification:
    """The model, or each of its members, with fewer trees where those are only averaged."""
    if members := getattr(model, "members", None):
        return model.replace(members={k: with_small_random_forests(m) for k, m in members.items()})
    return with_small_forest(model) if isinstance(model, RandomForest) else model


def with_formula(model: Specification, formula: Formula) -> Specification:
    """The model with fewer predictors, less any settings that were about the others."""
    settings: dict[str, Any] = {"formula": str(formula)}
    if isinstance(model, GLM):
        settings["priors"] = model.priors_within(formula)
    if isinstance(model, RandomForest) and model.mtry:
        settings["mtry"] = min(model.mtry, len(formula.predictors))
    return model.replace(**settings)
