"""One chain of an observation model: its components and its latent states take turns."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Protocol

import numpy as np

from bayesdm.observation.model import Conditional, ObservationModel
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import ComponentValues
from bayesdm.samplers.component import ComponentChain, Draw, TreeInputs
from bayesdm.samplers.likelihood import Likelihood

# A sweep of the trees costs far less than the rest of a round.
_TREE_SWEEPS = 3


class ComponentPlan(Protocol):
    @property
    def trees(self) -> TreeInputs | None: ...

    @property
    def offset(self) -> np.ndarray: ...

    def likelihood(self) -> Likelihood: ...

    def start(
        self, likelihood: Likelihood, rng: np.random.Generator, warmup: int
    ) -> ComponentChain: ...


@dataclass
class _Update:
    """One chain, with its likelihood given the latent states, or with them summed out, or both."""

    chain: ComponentChain
    given_states: Likelihood | None
    summed_out: Likelihood | None
    # What the observation model adds to the linear predictor.
    addend: np.ndarray | float = 0.0

    def set_data(self, likelihood: Likelihood, data: Conditional) -> None:
        likelihood.y, likelihood.size = data.y, data.size
        if data.weights is not None:
            likelihood.weights = data.weights
        likelihood.family = data.family or likelihood.family
        self.addend = 0.0 if data.offset is None else data.offset


class JointChain:
    """Trees need the latent states, and coefficients mix better with them summed out.

    The states are drawn afresh after any step that did without them, which keeps this partially
    collapsed Gibbs sampler exact (van Dyk and Park 2008).
    """

    def __init__(
        self,
        model: ObservationModel,
        survey: Survey,
        plans: Mapping[str, ComponentPlan],
        rng: np.random.Generator,
        warmup: int,
    ) -> None:
        self._model, self._survey, self._plans, self._rng = model, survey, plans, rng
        own = {name: plan.likelihood() for name, plan in plans.items()}
        self._values = {name: _first_values(own[name], plans[name].offset) for name in plans}
        states, self._updates = model.draw_states(survey, self._values, rng), dict[str, _Update]()
        for name, plan in reversed(list(plans.items())):
            given, summed_out = own[name], None
            if model.summed_out(name, survey, self._values):
                summed_out = replace(given)
            if summed_out and not (plan.trees and name in states):
                self._updates[name] = _Update(plan.start(summed_out, rng, warmup), None, summed_out)
                continue
            self._updates[name] = _Update(plan.start(given, rng, warmup), given, summed_out)
            if summed_out:
                summed_out.priors = {}
                self._updates[name].chain.blocks_likelihood = summed_out
        # An offset stands for the other components, so it must follow each of their steps.
        self._has_offsets = any(data.offset is not None for data in states.values())
        self._condition_on(states)

    def chain_of(self, name: str) -> ComponentChain:
        return self._updates[name].chain

    def run(self, rounds: int) -> None:
        model, survey, values = self._model, self._survey, self._values
        last = next(iter(self._plans))
        for _ in range(rounds):
            for name, update in self._updates.items():
                plan = self._plans[name]
                if update.summed_out and (data := model.summed_out(name, survey, values)):
                    update.set_data(update.summed_out, data)
                update.chain.run(_TREE_SWEEPS if plan.trees else 1, plan.offset + update.addend)
                eta, parameters = (
                    update.chain.eta - update.addend,
                    update.chain.likelihood.parameters,
                )
                values[name] = ComponentValues(values[name].family, eta[:, None], parameters)
                if update.summed_out or name == last or self._has_offsets:
                    self._condition_on(model.draw_states(survey, values, self._rng))

    def draw(self) -> dict[str, Draw]:
        return {name: self._updates[name].chain.draw() for name in self._plans}

    def _condition_on(self, states: Mapping[str, Conditional]) -> None:
        for name, update in self._updates.items():
            if update.given_states:
                update.set_data(update.given_states, states[name])


def _first_values(likelihood: Likelihood, offset: np.ndarray) -> ComponentValues:
    family = likelihood.family
    centre, _ = family.link_range(likelihood.y, likelihood.size, likelihood.counts, offset)
    return ComponentValues(family, (centre + offset)[:, None], likelihood.parameters)
