"""Running the chains of components that are sampled together."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.models.chains import Plan, run_chains
from bayesdm.models.composite.parts import Prepared
from bayesdm.samplers.joint_chain import JointChain
from bayesdm.samplers.marginal import sample_marginal


def piloted_together(
    prepared: Prepared, plans: Mapping[str, Plan], options: Mapping[str, Any]
) -> dict[str, Plan]:
    """The plans after short runs of the whole model have refined each in turn."""
    refined = dict(plans)

    def start(name: str, plan: Plan, *given: Any) -> JointChain:
        return _start(prepared, refined | {name: plan}, options["thin"], *given)

    for name, plan in plans.items():
        own = partial(JointChain.chain_of, name=name)
        refined[name] = plan.piloted(partial(start, name), options, own)
    return refined


def sample_together(
    prepared: Prepared, plans: Mapping[str, Plan], options: Mapping[str, Any]
) -> dict[str, xr.DataTree]:
    """The fit of each component, given the options that `Sampling.settled` gives."""
    plans = piloted_together(prepared, plans, options)
    chains = None
    # A hurdle's amounts have only some of the rows, and its likelihood reads them all.
    if all(part.positions is None for part in prepared.parts.values()):
        chains = sample_marginal(prepared.observation_model, prepared.survey, plans, options)
    chains = chains or run_chains(partial(_start, prepared, plans, options["thin"]), options)
    fits = {
        name: plan.assemble([[draw[name] for draw in chain] for chain in chains])
        for name, plan in plans.items()
    }
    for fit in fits.values():
        fit["posterior"].attrs |= {"tuning_steps": options["tune"], "thin": options["thin"]}
    return fits


def _start(
    prepared: Prepared, plans: Mapping[str, Plan], thin: int, rng: np.random.Generator, warmup: int
) -> JointChain:
    return JointChain(prepared.observation_model, prepared.survey, plans, rng, warmup * thin)
