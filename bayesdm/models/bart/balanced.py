"""BART for presences and background: each chain has every presence and its own background."""

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import xarray as xr

from bayesdm.formula.preparation import Training
from bayesdm.models.chains import Plan
from bayesdm.models.sampling import Sampling
from bayesdm.models.weights import record_prevalence
from bayesdm.samplers.component import Draw
from bayesdm.support.parallel import run_threads

if TYPE_CHECKING:
    from bayesdm.models.bart.specification import BART

# Background rows for each presence.
RATIO = 2.0


def fit_balanced(model: "BART", training: Training, sampling: Sampling) -> xr.DataTree:
    """Pool chains that share the presences but not the background."""
    rng, options = np.random.default_rng(sampling.random_seed), model.settled(sampling)
    samples = deal_background(training.y, model.ratio or RATIO, options["chains"], rng)
    # The cuts and the terms come from the whole table, since a few rows would give coarse ones.
    # The trees' prior is that of a chain's own share of presences.
    plan, own = model.plan(training), training.subset(samples[0])
    first = model.plan(replace(own, design=replace(own.design, terms=own.design.terms[:1])))
    assert plan.trees is not None and first.trees is not None
    plan = replace(plan, trees=plan.trees._replace(prior=first.trees.prior), priors=first.priors)

    def run(task: tuple[np.ndarray, np.random.Generator]) -> list[Draw]:
        alone = {"chains": 1, "cores": 1, "random_seed": task[1], "progressbar": False}
        return _plan_of_rows(plan, task[0]).run(options | alone)[0]

    tasks = list(zip(samples, rng.spawn(len(samples)), strict=True))
    fit = plan.assemble(run_threads(run, tasks, sampling.cores, sampling.progressbar, "Sampling"))
    fit.attrs["draw_kind"] = "balanced"
    fit["posterior"].attrs |= {"tuning_steps": options["tune"], "thin": options["thin"]}
    return record_prevalence(fit, training.y[samples[0]].mean())


def deal_background(
    y: np.ndarray, ratio: float, chains: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """The rows of each chain. No background row is dealt again until all have been dealt."""
    presences, background = np.flatnonzero(y == 1), rng.permutation(np.flatnonzero(y == 0))
    size = max(round(min(ratio * len(presences), len(background))), 1)
    turns = (np.arange(size) + chain * size for chain in range(chains))
    return [np.append(presences, background.take(turn, mode="wrap")) for turn in turns]


def _plan_of_rows(plan: Plan, rows: np.ndarray) -> Plan:
    assert plan.trees is not None
    return replace(
        plan,
        training=plan.training.subset(rows),
        blocks=[replace(block, basis=block.basis[rows]) for block in plan.blocks],
        trees=plan.trees._replace(coded=plan.trees.coded.of_rows(rows)),
    )
