"""What the models that are made of models share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.family import Family
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_predictors, encode_response, with_inputs
from bayesdm.formula.preparation import Training
from bayesdm.formula.sources import TableSource
from bayesdm.models.additive import AdditiveSpecification
from bayesdm.models.specification import Specification
from bayesdm.observation.model import ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.posterior.combined import Combined, joint_predictors
from bayesdm.posterior.contents import assemble_fit

# Larger variables, such as a field's coefficients, stay with their component alone.
_MOST_VALUES_SHOWN = 100


@dataclass(frozen=True)
class PreparedPart:
    """One component: its model as it is stored and as it is fitted, and its rows."""

    stated: Any
    model: Any
    training: Training
    # For each row that the observation model reads, which of its own; None if they are the same.
    positions: np.ndarray | None = None
    # The survey's rows that must go, because it cannot use them.
    lost_rows: tuple[int, ...] = ()


@dataclass(frozen=True)
class Prepared:
    observation_model: ObservationModel
    survey: Survey
    parts: Mapping[str, PreparedPart]
    # The design of what is mapped, with a row for each of the table's.
    whole: Training
    # The columns that a refit needs, if an observation has several rows.
    given: pd.DataFrame | None = None


def require_planned(model: Any, role: str) -> None:
    """Raise unless the model is one linear predictor with a posterior."""
    if not isinstance(model, AdditiveSpecification):
        raise TypeError(
            f"The {role} part must be a BART, or a regression such as GLM or "
            f"Logistic; got {model!r}."
        )


def with_row_labels(training: Training, labels: pd.Index) -> Training:
    """For rows that are indexed by their positions among these labels."""
    return replace(training, table=training.table.set_axis(labels[training.table.index]))


def combined_training(
    term: Combined, like: Design, family: Family, table: pd.DataFrame
) -> Training:
    """The rows of a model whose one term evaluates its components, with the response of `like`."""
    design = replace(
        like,
        family=family,
        predictors=joint_predictors(term.designs),
        terms=(term,),
        reserved=tuple(dict.fromkeys(name for d in term.designs for name in d.reserved)),
    )
    rows = with_inputs(design, encode_predictors(design, table), TableSource(table))
    return Training(design, table, rows, encode_response(design, table))


def shown_parameters(name: str, fit: xr.DataTree) -> xr.Dataset:
    """A component's small variables, named after it, for ArviZ to show with the whole model."""
    posterior = fit["posterior"].to_dataset()
    draws = posterior.sizes["chain"] * posterior.sizes["draw"]
    small = posterior[[k for k, v in posterior.items() if v.size <= _MOST_VALUES_SHOWN * draws]]
    names = {*small.variables, *small.dims} - {"chain", "draw"}
    return small.rename({old: f"{name}_{old}" for old in names})


def assemble_whole(
    model: Specification, training: Training, posterior: xr.Dataset, **options: Any
) -> xr.DataTree:
    trace = xr.DataTree.from_dict({"posterior": posterior})
    return assemble_fit(trace, training, model.to_dict(), **options)


def written_out(model: Any, design: Design) -> Any:
    """The model with any `.` replaced, since a fit's table has the columns of every part."""
    if set(model.parsed_formula.columns) == set(design.formula.columns):
        return model
    return model.replace(formula=str(design.formula))
