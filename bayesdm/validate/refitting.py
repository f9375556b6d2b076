"""Fitting a model again, to some of its rows or with fewer predictors."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesdm.families.ordinal import Ordinal
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_response
from bayesdm.models.composite.parts import written_out
from bayesdm.models.specification import FormulaSpecification, Specification
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.members import Members
from bayesdm.posterior.options import Options
from bayesdm.support.labels import listing


def written_specification(fit: Fit) -> Specification:
    """The model that was fitted, with any `.` in its formula written out."""
    model = Specification.from_dict(fit.specification)
    is_simple = isinstance(model, FormulaSpecification)
    return written_out(model, fit.whole_design) if is_simple else model


def specification_of(fit: Fit) -> Specification:
    """The model that was fitted, for `rows_to_refit`, with the choices that it made settled."""
    return written_specification(fit).with_choices_of(fit)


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
    training = training.copy(deep=False)
    # No one sees a fold's labels, and pandas would copy them all at each use of the table.
    training.attrs.pop("labels", None)
    _keep_classes(design, training)
    fit = Fit(model.in_family(design.family).refit(training, seed, **sampling), options)
    if (fit.design.classes is None) != (design.classes is None):
        raise ValueError(
            "The response has only two values in the training folds. Name the model's family."
        )
    return fit


def _keep_classes(design: Design, training: pd.DataFrame) -> None:
    """Name any ordered class that the rows lack, or it would be scored as its neighbour."""
    for own in (design, *(member for term in design.terms_of(Members) for member in term.designs)):
        if isinstance(own.family, Ordinal):
            training[own.response] = own.family.labelled(encode_response(own, training))
