"""An observation model as a PyMC graph, and its components' fits from the trace."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from bayesdm.graph.blocks import add_block, is_plain
from bayesdm.graph.response import INVERSE_LINKS, ROWS, add_parameters, family_log_density
from bayesdm.graph.sampling import GRAPH_LOCK
from bayesdm.graph.terms import add_term
from bayesdm.graph.traces import Sampled
from bayesdm.models.chains import Plan
from bayesdm.models.composite.parts import Prepared, PreparedPart
from bayesdm.models.graph.inputs import graph_columns, origin_of, term_source
from bayesdm.models.graph.whole import new_model
from bayesdm.numeric.blocks import Block
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import ArrayFunctions, ComponentValues
from bayesdm.posterior.contents import RESPONSE
from bayesdm.samplers.component import Draw
from bayesdm.support.labels import listing


class _TensorFunctions(ArrayFunctions):
    module = pt

    def gammaln(self, values: Any) -> Any:
        return pt.gammaln(values)

    def logsumexp(self, values: Any, axis: int) -> Any:
        return pt.logsumexp(values, axis=axis)

    def logsumexp_within(self, values: Any, segment: np.ndarray) -> Any:
        place = np.arange(len(segment)) - np.searchsorted(segment, segment)
        padded = pt.full((segment[-1] + 1, place.max() + 1, 1), -np.inf)
        return pt.logsumexp(padded[segment, place].set(values), axis=1)

    def erfc(self, values: Any) -> Any:
        return pt.erfc(values)

    def sums(self, survey: Survey, values: Any) -> Any:
        return pt.zeros((len(survey), values.shape[1]))[survey.unit_of_row].inc(values)

    def log_density(self, component: ComponentValues, y: np.ndarray) -> Any:
        return family_log_density(component.family, component.eta, y, component.parameters)


def build(prepared: Prepared, plans: Mapping[str, Plan]) -> pm.Model:
    model, survey = prepared.observation_model, prepared.survey
    with GRAPH_LOCK, new_model(len(survey)) as graph:
        values = {name: _add(name, prepared.parts[name], plan) for name, plan in plans.items()}
        by_unit = model.log_likelihood(survey, values, _TensorFunctions())[:, 0]
        weights = prepared.parts[model.mapped[0]].training.weights
        pm.CustomDist(
            RESPONSE,
            by_unit if weights is None else by_unit * weights,
            logp=lambda value, by_unit: by_unit,
            observed=np.nan_to_num(model.statistic(survey, survey.y)),
            dims=ROWS,
        )
    return graph


def component_fits(
    prepared: Prepared, plans: Mapping[str, Plan], trace: xr.DataTree
) -> dict[str, xr.DataTree]:
    model, survey, seen = prepared.observation_model, prepared.survey, trace.get("observed_data")
    expected = np.nan_to_num(model.statistic(survey, survey.y))
    if seen is not None and not np.array_equal(seen[RESPONSE], expected):
        raise ValueError("The trace observed another response. Build the model from that table.")
    return {name: _fit(name, prepared.parts[name], plan, trace) for name, plan in plans.items()}


def _is_for_nuts(plan: Plan) -> bool:
    return plan.trees is None and all(map(is_plain, plan.blocks))


def _add(name: str, part: PreparedPart, plan: Plan) -> ComponentValues:
    """Add a component's variables to the enclosing model."""
    training, likelihood = plan.training, plan.likelihood()
    if _is_for_nuts(plan):
        weights = np.full(len(training.y), 0.1)  # A guess, which only scales the steps of NUTS.
        blocks = (add_block(_prefixed(name, block), weights)[0] for block in plan.blocks)
        eta = sum(blocks, pt.as_tensor(training.offset))
    else:
        source = term_source(part.model, plan, origin_of(part.model, training))
        eta = add_term(name, source, graph_columns(part.model, training.table, {}))[1]
    eta = (eta if part.positions is None else eta[part.positions])[:, None]
    own, family = add_parameters(likelihood.priors, f"{name}_"), likelihood.family
    parameters = next(iter(own.values())) if len(own) == 1 else own or None
    values = ComponentValues(family, eta, parameters)
    values.mean = INVERSE_LINKS[family.link.name](eta)
    return values


def _prefixed(name: str, block: Block) -> Block:
    sd_name = next((f"{name}_{each}" for each in block.hyperparameters), None)
    dim = block.dim and f"{name}_{block.dim}"
    return replace(block, name=f"{name}_{block.name}", sd_name=sd_name, dim=dim)


def _fit(name: str, part: PreparedPart, plan: Plan, trace: xr.DataTree) -> xr.DataTree:
    names = list(plan.likelihood().priors)
    if _is_for_nuts(plan):
        names += [each for block in plan.blocks for each in (block.name, *block.hyperparameters)]
    posterior = trace["posterior"].to_dataset()
    if lacking := [each for each in (f"{name}_{n}" for n in names) if each not in posterior]:
        raise ValueError(f"The trace lacks {listing(lacking)}. Sample again, and keep it.")
    own = {each: posterior[f"{name}_{each}"].transpose("chain", "draw", ...) for each in names}
    if _is_for_nuts(plan):
        arrays = {each: array.to_numpy() for each, array in own.items()}
        draws = [
            [
                Draw({each: array[chain, draw] for each, array in arrays.items()}, None)
                for draw in range(posterior.sizes["draw"])
            ]
            for chain in range(posterior.sizes["chain"])
        ]
        labels = {dim: posterior[dim].to_numpy() for dim in ("chain", "draw")}
        groups = {"posterior": plan.posterior(draws).assign_coords(labels)}
        return plan.complete(xr.DataTree.from_dict(groups), None)
    sampled = Sampled.read(trace, name)
    plan = plan.with_terms(sampled.origin.design.terms)
    sampled.require_origin(origin_of(part.model, plan.training))
    template = term_source(part.model, plan, sampled.origin).template
    groups = {"posterior": sampled.posterior(template).assign(own)}
    return plan.complete(xr.DataTree.from_dict(groups), sampled.forest)
