"""All the species of a community at once, so that each factor is evaluated once."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import xarray as xr

from bayesdm.formula.design import Design
from bayesdm.formula.lines import line_matrix
from bayesdm.formula.matrix import model_matrix
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.term import Effect
from bayesdm.formula.terms.trees import Trees
from bayesdm.numeric.jit import kernel
from bayesdm.numeric.special import normal_cdf
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.formats import current
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.effects import draws_last, factor_effects, factor_group, is_shared
from bayesdm.posterior.species.views import (
    NOISE,
    SITES,
    attrs_of_one_fit,
    is_community,
    species_designs,
    species_of,
)
from bayesdm.support.labels import label_coordinate


@dataclass(frozen=True)
class Known(Effect):
    """Values that were worked out already, for the only rows that will be asked about."""

    values: np.ndarray

    def __call__(self, rows: Rows) -> np.ndarray:
        return self.values.copy()


@dataclass(frozen=True)
class JointPredictor:
    """The linear predictor of each species. It holds no fit, so it can go to another process."""

    design: Design
    # By the label of each shared term, its effect in each factor.
    effects: dict[str, tuple[Effect, ...]] = field(repr=False)
    coefficients: np.ndarray = field(repr=False)  # (species, column of `matrix`, draw)
    loadings: np.ndarray = field(repr=False)  # (species, factor, draw) float32
    # (species, draw), as the family's methods take them.
    parameters: np.ndarray | None = field(default=None, repr=False)
    # Of each species, where they differ.
    designs: list[Design] | None = field(default=None, repr=False)

    @property
    def values_per_row(self) -> int:
        return self.loadings[0].size

    def least_chances(self, latents: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """The chance from which a survey finds a species, given its standard normal latent."""
        family = self.design.family
        if not family.link.is_log:
            return normal_cdf(-latents)
        # A count is above zero if its mean exceeds an exponential waiting time.
        sigma = np.asarray(self.parameters)[:, None]
        eta = np.log(rng.standard_exponential(latents.shape)) - sigma * latents + sigma**2 / 2
        return family.chance_above_zero(eta, sigma)

    def combined(self, weights: np.ndarray) -> Self:
        """With a sum of the species for each row of `weights`, in place of the species."""
        own, loadings = (np.tensordot(weights, a, 1) for a in (self.coefficients, self.loadings))
        return replace(self, coefficients=own, loadings=loadings.astype(np.float32))

    def matrix(self, rows: Rows) -> np.ndarray:
        """(row, column): those for which each species has coefficients of its own."""
        design = self.design
        lines = (design.predictors[: len(term.names)] for term in design.terms_of(Trees))
        parts = [line_matrix(predictors, rows.x) for predictors in lines]
        for term in design.terms_of(LinearTerm):
            by_name = {column.name: column for column in term.matrix_columns(design)}
            parts.append(model_matrix([by_name[name] for name in term.fitted_columns], rows.x))
        return np.hstack(parts)

    def factors(self, rows: Rows) -> np.ndarray:
        """(row, factor, draw): the sum of the shared terms, without the noise of sites."""
        values = np.zeros((len(rows), *self.loadings.shape[1:]), np.float32)
        for effects in self.effects.values():
            for k, effect in enumerate(effects):
                values[:, k] += effect(rows)
        return values

    def etas(self, rows: Rows, factors: np.ndarray | None = None) -> Iterator[np.ndarray]:
        """(row, draw) for one species after another, without any offset."""
        matrix, factors = self.matrix(rows), self.factors(rows) if factors is None else factors
        for coefficients, loadings in zip(self.coefficients, self.loadings, strict=True):
            eta = (matrix @ coefficients).astype(np.float32)
            _add_loaded(eta, factors, loadings)
            yield eta

    def at(self, rows: Rows) -> Iterator[LinearPredictor]:
        """For one species after another, a predictor that holds at these rows alone."""
        for position, eta in enumerate(self.etas(rows)):
            values = eta if rows.offset is None else eta + rows.offset[:, None]
            parameters = None if self.parameters is None else self.parameters[position]
            design = self.designs[position] if self.designs else self.design
            yield LinearPredictor(design, {"eta": Known(values)}, parameters)


@kernel(fastmath={"contract"})
def _add_loaded(eta: np.ndarray, factors: np.ndarray, loadings: np.ndarray) -> None:
    for row in range(len(eta)):
        total = eta[row]
        for k in range(len(loadings)):
            factor, loading = factors[row, k], loadings[k]
            for draw in range(len(total)):
                total[draw] += factor[draw] * loading[draw]


class CommunityFit:
    """A read-only view of the fit of a `Community`. Draws are last in its arrays."""

    def __init__(self, idata: xr.DataTree, options: Options | None = None) -> None:
        if not is_community(idata := current(idata)):
            raise ValueError(
                "This analysis needs species that were fitted together, as in "
                "bayesdm.Community(bayesdm.BART(formula)).fit(table, species=[...])."
            )
        self.idata, self.by, self.species = idata, idata.attrs["by"], species_of(idata)
        tree = idata.copy()
        tree[SITES], tree.attrs = tree["training"].to_dataset(), attrs_of_one_fit(idata)
        # It gives the design, the draws and the rows of all sites, but has no predictor.
        self.sites = Fit(tree, options)
        self.factors = factor_group(self.sites)

    def thinned(self, most: int) -> "CommunityFit":
        kept = self.sites.thinned(most).sample_coords["draw"]
        if len(kept) == len(self.sites.sample_coords["draw"]):
            return self
        idata = self.idata.copy()
        idata["posterior"] = self.sites.posterior.sel(draw=kept)
        return CommunityFit(idata, self.sites.options)

    @property
    def has_noise(self) -> bool:
        return NOISE in self.idata.children

    def require_noise(self, analysis: str) -> None:
        if not self.has_noise:
            raise ValueError(
                f"{analysis} needs surveys. Records do not show where a species was absent, so "
                "cannot tell which occur together. The ordination shows which have like niches."
            )

    @property
    def coords(self) -> dict[str, np.ndarray]:
        return {self.by: label_coordinate(self.species)}

    @cached_property
    def predictor(self) -> JointPredictor:
        return self.predictor_of(self.sites.posterior, self.factors)

    def predictor_of(self, posterior: xr.Dataset, factors: xr.Dataset) -> JointPredictor:
        """From the species' variables, or from the same variables of other things."""
        fit = self.sites
        parts = [draws_last(factors["line"])] if "line" in factors else []
        if fit.design.terms_of(LinearTerm):
            parts.append(draws_last(posterior["intercept"])[:, None])
            parts += [draws_last(posterior["beta"])] if "beta" in posterior else []
        named = {name: fit.posterior[name] for name in fit.family.parameters}
        by_species = (array.transpose(self.by, "chain", "draw", ...) for array in named.values())
        flat = (a.values.reshape(len(a), fit.n_draws, *a.shape[3:]) for a in by_species)
        return JointPredictor(
            fit.design,
            {term.label: factor_effects(fit, term) for term in fit.design.terms if is_shared(term)},
            np.concatenate(parts, axis=1, dtype=float),
            draws_last(factors["loading"]).astype(np.float32),
            fit.family.packed(dict(zip(named, flat, strict=True)), 2),
            species_designs(self.idata, fit.design),
        )

    @cached_property
    def noise_loadings(self) -> np.ndarray:
        """(species, factor, draw): products of two species' sum to their residual correlation."""
        loadings = draws_last(self.factors["loading"]) * draws_last(self.factors["noise_sd"])
        return loadings / self.latent_sd[:, None]

    @cached_property
    def latent_sd(self) -> Any:
        """(species, draw): of a latent value about the linear predictor."""
        posterior = self.sites.posterior
        if "sigma" in posterior:
            return draws_last(posterior["sigma"])
        return np.ones((len(self.species), self.sites.n_draws), np.float32)
