"""What the chains of a community share, and putting its fit together from their draws."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
import xarray as xr

from bayesdm.formula.lines import line_matrix, standardising_weights
from bayesdm.formula.matrix import standardise
from bayesdm.formula.preparation import Training
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.trees import Trees
from bayesdm.models.chains import Plan, run_chains
from bayesdm.models.community.responses import Responses
from bayesdm.models.community.traits import TraitMatrix
from bayesdm.posterior.contents import RESPONSE, assemble_fit, forest_group
from bayesdm.posterior.species.views import FACTOR_FOREST, FACTORS, RESPONSES
from bayesdm.samplers.community import factors, pooling
from bayesdm.samplers.community.chain import CommunityChain, CommunityDraw, CommunityInputs
from bayesdm.support.labels import label_coordinate
from bayesdm.support.streams import digest

_SAMPLE = ("chain", "draw")
# Of the half-t priors on the sd among species of the intercept, and of a standardised slope.
_INTERCEPT_SCALE, _SLOPE_SCALE = 1.0, 0.5
# A factor counts if it adds this much variance to the average species, whose own error has 1.
_LEAST_VARIANCE = 0.02

type Draws = Sequence[Sequence[CommunityDraw]]


class OwnColumns(NamedTuple):
    """The standardised columns for which each species has coefficients, with ones first."""

    matrix: np.ndarray  # (site, column)
    # From those coefficients to the ones of `line_matrix`, and to `intercept` and `beta`.
    to_lines: np.ndarray | None
    to_linear: np.ndarray | None
    names: list[str]  # of `beta`

    @classmethod
    def of(cls, training: Training) -> Self:
        design, x = training.design, training.rows.x
        matrix, to_lines, to_linear, names = np.zeros((x.shape[1], 0)), None, None, []
        for trees in design.terms_of(Trees):
            predictors = design.predictors[: len(trees.names)]
            to_lines = standardising_weights(predictors, x)
            matrix = line_matrix(predictors, x) @ to_lines
        for term in design.terms_of(LinearTerm):
            lines = standardise(term.matrix_columns(design), x, term.fitted_columns)
            own, names = slice(0 if term.is_main else 1, None), lines.names[1:]
            to_linear = np.pad(lines.to_original[:, own], [(0, 0), (matrix.shape[1], 0)])
            matrix = np.hstack([matrix, lines.matrix[:, own]])
        if to_lines is not None:
            to_lines = np.pad(to_lines, [(0, 0), (0, matrix.shape[1] - to_lines.shape[1])])
        return cls(matrix, to_lines, to_linear, names)

    def variables(self, columns: np.ndarray, dim: str) -> xr.Dataset:
        """Named, in the table's units, from (chain, draw, dim, coefficients and then loadings)."""
        coefficients, loadings = np.split(columns, [self.matrix.shape[1]], axis=-1)
        dims = (*_SAMPLE, dim)
        found = xr.Dataset({"loading": ((*dims, "factor"), loadings.astype(np.float32))})
        if self.to_lines is not None:
            found["line"] = (*dims, "column"), coefficients @ self.to_lines.T.astype(np.float32)
        if self.to_linear is not None:
            original = coefficients @ self.to_linear.T
            found["intercept"] = dims, original[..., 0]
            if self.names:
                found["beta"] = (*dims, "term"), original[..., 1:]
                found["term"] = np.array(self.names, object)
        return found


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
        intercepts, slopes = self.responses.intercepts, self.own.matrix.shape[1] - 1
        scales = np.array([_INTERCEPT_SCALE, *[_SLOPE_SCALE] * slopes])
        inputs = CommunityInputs(
            self.responses.latents,
            np.ascontiguousarray(self.own.matrix.T),
            intercepts,
            pooling.Pooling(self.traits.values, self.traits.taxa, scales, intercepts.mean()),
            self.factors,
            self.factor.trees,
            self.factor.blocks,
        )
        draws = run_chains(
            lambda rng, warmup: CommunityChain(inputs, rng, warmup * options["thin"]), options
        )
        fit = self._assemble(draws, specification)
        fit["posterior"].attrs |= {"tuning_steps": options["tune"], "thin": options["thin"]}
        return fit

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
            {k: ((*_SAMPLE, by, f"{k}_dim")[: v.ndim], v) for k, v in parameters.items()}
            | {"factors": (_SAMPLE, is_needed.sum(axis=-1))}
        )
        trace = xr.DataTree.from_dict({"posterior": posterior})
        fit = assemble_fit(trace, self.factor.training, specification).drop_nodes("observed_data")
        of_factors = variables[arbitrary].assign(noise_sd=((*_SAMPLE, "factor"), noise_sd))
        identity = str(digest(columns.tobytes()))
        fit[FACTORS] = of_factors.merge(self._terms(draws)).assign_attrs(identity=identity)
        fit["training"].attrs["identity"] = str(digest(self.responses.y.tobytes()))
        fit[RESPONSES] = xr.Dataset({RESPONSE: ((by, "obs"), self.responses.y)}, species)
        fit["noise"] = xr.Dataset(
            {"noise": ((*_SAMPLE, "factor", "obs"), stacked("noise"))}, sample
        )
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
        return xr.concat(each, "factor", data_vars="all").transpose(*_SAMPLE, "factor", ...)

    def _priors(self) -> dict[str, str]:
        about = "a regression on the traits" if self.traits.names else "a learned mean"
        priors = {
            "coefficients": f"multivariate normal among species, about {about}, with half-t sds "
            f"of scale {_INTERCEPT_SCALE:g} for the intercept and {_SLOPE_SCALE:g} for a slope",
            "loadings": f"on each of {self.factors} factors, normal about {about}, with a "
            f"half-t({pooling.HALF_T_DEGREES:g}) sd of scale {pooling.LOADING_SCALE:g}",
            "noise_sd": f"HalfNormal({factors.NOISE_SCALE:g})",
        }
        own = self.factor.training.design.family.parameters
        priors |= dict.fromkeys(own, "from errors' sds or classes' widths, lognormal among species")
        for found in (self.factor.priors, *(block.priors for block in self.factor.blocks)):
            priors |= {f"each factor: {k}": text for k, text in found.items() if k not in own}
        return priors


def without_own_terms(training: Training) -> Training:
    """The rows with only the terms that belong to the factors."""
    terms = tuple(term for term in training.design.terms if not isinstance(term, LinearTerm))
    return replace(training, design=replace(training.design, terms=terms))
