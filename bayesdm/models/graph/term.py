"""A specification as one term of the user's own PyMC model, and its fit from the trace."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from bayesdm.families import family_named
from bayesdm.graph.columns import present_values
from bayesdm.graph.draws import Origin
from bayesdm.graph.source import NewRowsOnly, TermSource
from bayesdm.graph.terms import add_row_values, add_term
from bayesdm.graph.traces import Sampled
from bayesdm.models.chains import Plan
from bayesdm.models.graph.inputs import (
    graph_columns,
    has_response,
    origin_of,
    term_source,
    training_if_any,
)
from bayesdm.models.planned import PlannedSpecification


@dataclass(frozen=True)
class UserTerm:
    """A specification, with the data that a user gave it."""

    spec: PlannedSpecification
    table: pd.DataFrame
    # The columns that are tensors.
    live: dict[str, Any]

    @classmethod
    def of(cls, spec: PlannedSpecification, data: Any, response: Any = None) -> "UserTerm":
        formula = spec.parsed_formula
        table, live = present_values(data, formula)
        if response is not None:
            values = present_values({formula.response: response}, formula)[0][formula.response]
            table = table.assign(**{formula.response: values.to_numpy()})
        return cls(spec, table, live)

    def add(self, name: str, dims: Any, capacity: int | None) -> Any:
        """Add it to the enclosing model, and return its values."""
        lengths, rows = pm.modelcontext(None).dim_lengths, len(self.table)
        if dims in lengths and lengths[dims].eval(mode="FAST_COMPILE") != rows:
            raise ValueError(f"The dimension {dims!r} must have the table's length, {rows:,}.")
        source: TermSource | NewRowsOnly
        if isinstance(plan := self._plan(), NewRowsOnly):
            source, table = plan, self.table
        else:
            plan = plan.piloted_alone(self.spec.sweeps) if self._has_response else plan
            source = term_source(self.spec, plan, self._origin(plan), capacity)
            table = plan.training.table
        columns = graph_columns(self.spec, table, self.live)
        _, values = add_term(name, source, columns)
        return add_row_values(name, values, columns, dims)

    def fit(self, trace: xr.DataTree, name: str) -> xr.DataTree:
        sampled, term = Sampled.read(trace, name), self
        if sampled.origin.response is None:
            term = replace(self, table=self.table.drop(columns=self.spec.response, errors="ignore"))
        if isinstance(plan := term._plan(), NewRowsOnly):
            raise ValueError(plan.reason)
        sampled.require_origin(term._origin(plan))
        plan = plan.with_terms(sampled.origin.design.terms)
        template = term_source(self.spec, plan, sampled.origin).template
        groups = {"posterior": sampled.posterior(template)}
        if "sample_stats" in trace.children:
            groups["sample_stats"] = trace["sample_stats"].to_dataset()
        training = replace(plan.training, design=sampled.origin.design)
        plan = replace(plan, training=training, specification=self.spec.to_dict())
        return plan.complete(xr.DataTree.from_dict(groups), sampled.forest)

    @property
    def _has_response(self) -> bool:
        return has_response(self.spec, self.table)

    def _plan(self) -> Plan | NewRowsOnly:
        spec, table = self.spec, self.table
        if not self._has_response and (stand_in := spec.without_response()):
            with_sd_of_1 = np.sqrt(3) * np.linspace(-1, 1, len(table))
            spec, table = stand_in, table.assign(**{spec.response: with_sd_of_1})
        elif self._has_response:
            spec = spec.for_own_likelihood(table[spec.response])
        if isinstance(training := training_if_any(spec, table), NewRowsOnly):
            return training
        if len(training.y) != len(table):
            raise ValueError(
                "Some rows have missing values or a weight of 0, so the term would not line up "
                "with the rest of your model. Drop those rows first, as with table.dropna()."
            )
        return spec.plan_in_graph(training)

    def _origin(self, plan: Plan) -> Origin:
        """A term has no likelihood of its own."""
        origin = origin_of(self.spec, plan.training)
        design = replace(origin.design, family=family_named("none"), size=None, weights=None)
        return replace(
            origin, design=design, response=origin.response if self._has_response else None
        )
