"""What the chains of a community share, and putting its fit together from their draws."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.formula.preparation import Training
from bayesdm.models.chains import Plan, run_chains
from bayesdm.models.community.columns import SAMPLE, OwnColumns, pooled_prior
from bayesdm.models.community.responses import Draws, Responses
from bayesdm.models.community.traits import TraitMatrix
from bayesdm.posterior.contents import RESPONSE, assemble_fit, forest_group
from bayesdm.posterior.species.effects import is_shared
from bayesdm.posterior.species.views import FACTOR_FOREST, FACTORS, NOISE, RESPONSES
from bayesdm.samplers.community import factors, pooling
from bayesdm.samplers.community.chain import CommunityInputs
from bayesdm.support.labels import label_coordinate
from bayesdm.support.streams import digest

# A factor counts if it adds this much variance to the average species, whose own error has 1.
_LEAST_VARIANCE = 0.02


@dataclass(frozen=True)
class CommunityPlan:
    # Of one factor's terms, at all the sites.
    factor: Plan
    factors: int
    responses: Responses
    own: OwnColumns
    traits: TraitMatrix
    by: str

    def sample(self, options: Mapping[str, Any], specification: Mapping[str, Any]) -> xr.DataTree:
        intercepts, scales = self.responses.intercepts, self.own.scales
        inputs = CommunityInputs(
            np.ascontiguousarray(self.own.matrix.T),
            intercepts,
            pooling.Pooling(self.traits.values, self.traits.taxa, scales, intercepts.mean()),
            self.factors,
            self.factor.trees,
            self.factor.blocks,
        )
        draws = run_chains(
            lambda rng, warmup: self.responses.chain(inputs, rng, warmup * options["thin"]), options
        )
        fit = self._assemble(draws, specification)
        fit["posterior"].attrs |= {"tuning_steps": options["tune"], "thin": options["thin"]}
        return self.responses.completed(fit, draws)

    def _assemble(self, draws: Draws, specification: Mapping[str, Any]) -> xr.DataTree:
        def stacked(name: str) -> np.ndarray:
            return np.array([[getattr(draw, name) for draw in chain] for chain in draws])

        by, columns, noise_sd = self.by, stacked("columns"), stacked("noise_sd")
        sample = {"chain": np.arange(len(draws)), "draw": np.arange(len(draws[0]))}
        species = {by: label_coordinate(self.responses.species)}
        shared = np.square(columns[..., -self.factors :] * noise_sd[:, :, None]).sum(axis=-1)
        parameters = {
            name: np.array([[draw.parameters[name] for draw in chain] for chain in draws])
            for name in draws[0][0].parameters
        }
        columns, parameters = self.responses.marginal(
            columns, parameters, shared, stacked("error_sd") ** 2
        )
        variables = self.own.variables(columns, by).assign_coords(sample | species)
        # Loadings and lines depend on each chain's rotation, so ArviZ must not judge them.
        arbitrary = [name for name in ("loading", "line") if name in variables]
        is_needed = stacked("eigenvalues") > _LEAST_VARIANCE * len(self.responses.species)
        posterior = variables.drop_vars(arbitrary).assign(
            {k: ((*SAMPLE, by, f"{k}_dim")[: v.ndim], v) for k, v in parameters.items()}
            | {"factors": (SAMPLE, is_needed.sum(axis=-1))}
        )
        trace = xr.DataTree.from_dict({"posterior": posterior})
        fit = assemble_fit(trace, self.factor.training, specification).drop_nodes("observed_data")
        of_factors = variables[arbitrary].assign(noise_sd=((*SAMPLE, "factor"), noise_sd))
        identity = str(digest(columns.tobytes()))
        fit[FACTORS] = of_factors.merge(self._terms(draws)).assign_attrs(identity=identity)
        fit["training"].attrs["identity"] = str(digest(self.responses.y.tobytes()))
        fit[RESPONSES] = xr.Dataset({RESPONSE: ((by, "obs"), self.responses.y)}, species)
        if self.responses.has_noise:
            fit[NOISE] = xr.Dataset({NOISE: ((*SAMPLE, "factor", "obs"), stacked("noise"))}, sample)
        if self.factor.trees:
            forest = self.factor.forest([draw.terms for chain in draws for draw in chain])
            root = forest.root.reshape(len(draws) * len(draws[0]), -1)
            fit[FACTOR_FOREST] = forest_group(forest._replace(root=root), posterior)
        if self.traits.names:
            effects = self.traits.centred(stacked("trait_effects"))
            labels = {"trait": np.array(self.traits.names, object)}
            fit["traits"] = self.own.variables(effects, "trait").assign_coords(sample | labels)
        names = json.dumps(list(self.responses.species))
        fit.attrs |= {"by": by, "levels": names, "priors": json.dumps(self._priors())}
        return fit

    def _terms(self, draws: Draws) -> xr.Dataset:
        """The parameters of the shared terms, with a dimension of factors."""
        if not draws[0][0].terms:
            return xr.Dataset()
        each = [
            self.factor.posterior([[draw.terms[k] for draw in chain] for chain in draws])
            for k in range(self.factors)
        ]
        return xr.concat(each, "factor", data_vars="all").transpose(*SAMPLE, "factor", ...)

    def _priors(self) -> dict[str, str]:
        about = "a regression on the traits" if self.traits.names else "a learned mean"
        priors = {
            "coefficients": pooled_prior(about),
            "loadings": f"on each of {self.factors} factors, normal about {about}, with a "
            f"half-t({pooling.HALF_T_DEGREES:g}) sd of scale {pooling.LOADING_SCALE:g}",
        }
        if self.responses.has_noise:
            priors["noise_sd"] = f"HalfNormal({factors.NOISE_SCALE:g})"
        own = self.factor.training.design.family.parameters
        priors |= dict.fromkeys(own, "from errors' sds or classes' widths, lognormal among species")
        for found in (self.factor.priors, *(block.priors for block in self.factor.blocks)):
            priors |= {f"each factor: {k}": text for k, text in found.items() if k not in own}
        return priors


def without_own_terms(training: Training) -> Training:
    """The rows with only the terms that belong to the factors."""
    terms = tuple(filter(is_shared, training.design.terms))
    return replace(training, design=replace(training.design, terms=terms))
