"""Running the chains of one linear predictor without PyMC, and putting its fit together."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np
import xarray as xr

from bayesdm.families.priors import ParameterPrior
from bayesdm.forest.format import Forest
from bayesdm.forest.traversal import traverse
from bayesdm.formula.preparation import Training
from bayesdm.formula.terms.term import Term
from bayesdm.models.log_prior import log_prior_group
from bayesdm.numeric.blocks import Block
from bayesdm.posterior.contents import DrawKind, assemble_fit, example_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.options import Options
from bayesdm.samplers.backfit.snapshots import to_forest
from bayesdm.samplers.component import ComponentChain, Draw, TreeInputs
from bayesdm.samplers.likelihood import Likelihood
from bayesdm.support.parallel import run_threads

_SAMPLE_DIMS = ("chain", "draw")
_SHORTEST_PILOT, _LONGEST_PILOT = 20, 60
# Rows, or their weights, for each distinct value. A few more copies leave a usable mode.
_MOST_COPIES = 1.1


class Chain[D](Protocol):
    def run(self, sweeps: int) -> None: ...

    def draw(self) -> D: ...


def run_chains[D](
    start: Callable[[np.random.Generator, int], Chain[D]], options: Mapping[str, Any]
) -> list[list[D]]:
    """The draws of each chain. `start` takes a generator and the number of warm-up runs.

    `options` are those that `Sampling.settled` gives.
    """

    def run(rng: np.random.Generator) -> list[D]:
        chain, kept = start(rng, options["tune"]), []
        for draw in range(-options["tune"], options["draws"]):
            chain.run(options["thin"])
            if draw >= 0:
                kept.append(chain.draw())
        return kept

    rngs = np.random.default_rng(options["random_seed"]).spawn(options["chains"])
    return run_threads(run, rngs, options["cores"], options["progressbar"], "Sampling")


def term_blocks(training: Training, group_scale: float | None = None) -> list[Block]:
    """The blocks of every term but the main one."""
    scale = training.effect_scale
    scales = {"group": group_scale or scale}
    return [
        block
        for term in training.design.terms
        if not term.is_main
        for block in term.blocks(training, scales.get(term.role, scale))
    ]


@dataclass(frozen=True)
class Plan:
    """What the chains of one linear predictor share."""

    training: Training
    specification: Mapping[str, Any]
    blocks: Sequence[Block]
    trees: TreeInputs | None = None
    # In place of the family's own.
    parameter_priors: Mapping[str, ParameterPrior] = field(default_factory=dict)
    # In words, by name: those that the blocks do not describe.
    priors: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        names = Counter(name for b in self.blocks for name in (b.name, *b.hyperparameters))
        if shared := [name for name, uses in names.items() if uses > 1]:
            raise ValueError(
                f"Two terms would both be called {shared[0]!r} in the posterior. Rename a column."
            )

    @property
    def offset(self) -> np.ndarray:
        return self.training.offset

    def likelihood(self) -> Likelihood:
        """A new one, of the training rows."""
        training, family = self.training, self.training.design.family
        weights = family.fitting_weights(training.size, training.weights)
        likelihood = Likelihood.with_defaults(family, training.y, training.size, weights)
        likelihood.priors = {**likelihood.priors, **self.parameter_priors}
        return likelihood

    def start(
        self, likelihood: Likelihood, rng: np.random.Generator, warmup: int = 0
    ) -> ComponentChain:
        offset = self.training.rows.offset
        return ComponentChain(self.trees, self.blocks, offset, likelihood, rng, warmup)

    def piloted(
        self,
        start: Callable[["Plan", np.random.Generator, int], Any],
        options: Mapping[str, Any],
        own: Callable[[Any], ComponentChain] = lambda chain: chain,
    ) -> "Plan":
        """The plan after short runs have refined its terms, as a field's knots.

        `start` makes a chain from a plan, a generator and the number of warm-up runs. If that
        chain has several components, `own` picks this plan's.
        """
        plan, runs = self, min(max(options["tune"], _SHORTEST_PILOT), _LONGEST_PILOT)
        is_settled = not any(term.needs_pilot for term in self.training.design.terms)
        while not is_settled:
            # The same knots for every seed keep a refit's difference down to Monte Carlo error.
            trial = plan.with_terms(tuple(term.in_pilot() for term in plan.training.design.terms))
            chain, draws = start(trial, np.random.default_rng(0), runs), []
            for _ in range(runs):
                chain.run(options["thin"])
                draws.append(own(chain).parameters())
            plan, is_settled = plan._refined(draws[runs // 2 :], own(chain).information)
        return plan

    def piloted_alone(self, thin: int, tune: int = 0) -> "Plan":
        """`piloted`, where this plan is the whole model."""
        options = {"tune": tune, "thin": thin}
        return self.piloted(lambda plan, *given: plan.start(plan.likelihood(), *given), options)

    def _refined(
        self, draws: Sequence[Mapping[str, np.ndarray]], information: np.ndarray
    ) -> tuple["Plan", bool]:
        pilot = {name: np.array([draw[name] for draw in draws]) for name in draws[0]}
        old = self.training.design.terms
        terms, settled = zip(
            *(t.refined(self.training, pilot, information) for t in old), strict=True
        )
        terms = tuple(term.beside(terms, self.training.rows) for term in terms)
        return self.with_terms(terms), all(settled)

    def with_terms(self, terms: tuple[Term, ...]) -> "Plan":
        """The plan with terms that a pilot has refined."""
        old = self.training.design.terms
        training = replace(self.training, design=replace(self.training.design, terms=terms))
        renewed = {
            block.name: block
            for term in terms
            if term not in old
            for block in term.blocks(training, training.effect_scale)
        }
        blocks = [renewed.get(block.name, block) for block in self.blocks]
        return replace(self, training=training, blocks=blocks)

    def run(self, options: Mapping[str, Any]) -> list[list[Draw]]:
        return run_chains(lambda rng, warmup: self.start(self.likelihood(), rng, warmup), options)

    def sample(self, options: Mapping[str, Any]) -> xr.DataTree:
        """The whole fit, given the options that `Sampling.settled` gives."""
        _require_errors_to_measure(self.training)
        plan = self.piloted_alone(options["thin"], options["tune"])
        fit = plan.assemble(plan.run(options))
        fit["posterior"].attrs |= {"tuning_steps": options["tune"], "thin": options["thin"]}
        return fit

    def assemble(self, draws: Sequence[Sequence[Draw]]) -> xr.DataTree:
        """A complete fit, from the draws of each chain."""
        trace = xr.DataTree.from_dict({"posterior": self.posterior(draws)})
        if log_prior := log_prior_group(_by_name(draws), self.blocks, self.likelihood().priors):
            trace["log_prior"] = log_prior
        return self.complete(trace, None if self.trees is None else self.forest(draws))

    def complete(self, trace: xr.DataTree, forest: Forest | None) -> xr.DataTree:
        """A complete fit, from a trace with the posterior."""
        if forest is None:
            fit = assemble_fit(trace, self.training, self.specification)
        else:
            fit = assemble_with_trees(trace, self.training, self.specification, forest)
        priors = {name: text for block in self.blocks for name, text in block.priors.items()}
        fit.attrs["priors"] = json.dumps({**self.priors, **priors})
        return fit

    def posterior(self, draws: Sequence[Sequence[Draw]]) -> xr.Dataset:
        values = _by_name(draws)
        kept = [block for block in self.blocks if not block.is_error]
        reports = [block.reported(values.pop(block.name)) for block in kept]
        scalars = xr.Dataset(
            {
                name: ((*_SAMPLE_DIMS, f"{name}_dim")[: array.ndim], array)
                for name, array in values.items()
            },
            {"chain": np.arange(len(draws)), "draw": np.arange(len(draws[0]))},
        )
        return xr.merge([scalars, *reports], compat="identical", join="exact")

    def forest(self, draws: Sequence[Sequence[Draw]]) -> Forest:
        assert self.trees is not None
        snapshots = [draw.trees for chain in draws for draw in chain if draw.trees is not None]
        return to_forest(snapshots, self.trees.coded)


def _by_name(draws: Sequence[Sequence[Draw]]) -> dict[str, np.ndarray]:
    """(chain, draw, ...) for each parameter."""
    return {
        name: np.array([[draw.parameters[name] for draw in chain] for chain in draws])
        for name in draws[0][0].parameters
    }


def _require_errors_to_measure(training: Training) -> None:
    """Copies of a value that a term can match seem free of error, so the posterior is improper."""
    design = training.design
    if design.family.is_discrete or not design.family.parameters:
        return
    rows = len(training.y) if training.weights is None else training.weights.sum()
    for term in design.terms:
        if (units := term.free_units(training.rows)) is None:
            continue
        values = np.unique(np.column_stack([units, training.y, training.offset]), axis=0)
        if rows > _MOST_COPIES * len(values) and len(values) == len(np.unique(units, axis=0)):
            raise ValueError(
                f"Each place or group of {term} has one value of {design.response!r}, which "
                "repeated rows or weights count several times. The term would match those values "
                "exactly and leave no error. Keep one row for each, and divide any weights by "
                "their mean; or leave the term out."
            )


def assemble_with_trees(
    trace: xr.DataTree,
    training: Training,
    specification: Mapping[str, Any],
    forest: Forest,
    draw_kind: DrawKind = "posterior",
) -> xr.DataTree:
    """A complete fit, whose posterior gains a few summaries of the trees for ArviZ to show."""
    idata = assemble_fit(trace, training, specification, forest=forest, draw_kind=draw_kind)
    fit, positions = Fit(idata, Options(include_bias=True)), example_rows(len(training.y))
    rows, shape = training.rows[positions], tuple(map(len, fit.sample_coords.values()))
    # For a few rows, walking the trees is quicker than preparing them for prediction.
    eta = traverse(forest, rows.x)[:, 0]
    eta = sum((term.effect(fit)(rows) for term in fit.design.terms if not term.is_main), eta)
    idata["posterior"].dataset = fit.posterior.assign(
        splits_per_tree=(_SAMPLE_DIMS, ((forest.sizes.mean(axis=1) - 1) / 2).reshape(shape)),
        linear_predictor=xr.DataArray(
            eta.T.reshape(*shape, -1), {"row": positions}, (*_SAMPLE_DIMS, "row")
        ),
    )
    return idata
