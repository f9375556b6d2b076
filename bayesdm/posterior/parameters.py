"""The numbers of a posterior that users read one by one."""

from typing import NamedTuple

import numpy as np

from bayesdm.posterior.fit import Fit


class Parameter(NamedTuple):
    # As ArviZ shows it, and as a report does: "beta[rain]" and "rain".
    name: str
    label: str
    draws: np.ndarray  # (draw,)
    is_beside_trees: bool
    must_converge: bool


def parameters_of(fit: Fit) -> list[Parameter]:
    """Each scalar parameter and coefficient. Those of a component start with its name."""
    if fit.member_of_draw is not None:  # Its variables only say where each draw comes from.
        return []
    parts = {f"{name}_": part for name, part in fit.components.items() if part.design != fit.design}
    summaries = {name for term in fit.design.terms for name in term.chain_summaries}

    def own(name: str, label: str, draws: np.ndarray) -> Parameter:
        must_converge = fit.draw_kind == "posterior" and name not in summaries
        return Parameter(name, label, draws, fit.has_forest or fit.is_in_community, must_converge)

    scalars = (str(name) for name, variable in fit.posterior.items() if variable.ndim == 2)
    found = [own(n, n, fit.parameter(n)) for n in scalars if not n.startswith(tuple(parts))]
    for name in (n for n in fit.family.parameters if n in fit.posterior):
        if (draws := fit.parameter(name)).ndim == 2:
            found += [own(f"{name}[{k}]", f"{name}[{k}]", each) for k, each in enumerate(draws.T)]
    for term in fit.design.terms:
        found += [own(f"beta[{k}]", k, draws) for k, draws in term.coefficients(fit).items()]
    for prefix, part in parts.items():
        found += [
            each._replace(name=prefix + each.name, label=prefix + each.label)
            for each in parameters_of(part)
        ]
    return found
