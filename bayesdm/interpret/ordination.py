"""The main gradients of a community, on which its sites and its species both have a place."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.posterior.blocks import Output, map_rows, row_blocks
from bayesdm.posterior.community.joint import CommunityFit, JointPredictor
from bayesdm.posterior.new_data import NewData
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.effects import draws_last, factor_group
from bayesdm.posterior.species.views import NOISE
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise
from bayesdm.support.checks import check_count


def ordination(
    idata: xr.DataTree,
    new: NewData | None = None,
    ci_prob: float = 0.9,
    *,
    axes: int = 2,
    residual: bool = False,
    group: Any = None,
    random_seed: int = 0,
    cores: int | None = None,
    progressbar: bool = True,
) -> xr.Dataset:
    """The principal axes of a `Community`: its factors, turned so that the first explains most.

    They are the principal components of the posterior mean of every species' linear predictor at
    every site, noise included. So no chain's rotation or signs can change them. An axis points
    towards the species that load most heavily on it, and the sites' mean scores have an sd of 1.

    Parameters
    ----------
    new
        Layers or a table, to map the axes as the formula's terms predict them.
    axes
        How many.
    residual
        True ordinates the noise of the sites alone, which is what the formula leaves unexplained.
    idata, ci_prob, group, random_seed, cores, progressbar
        As in `predict`.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` of the scores, over `axis` and the training sites or
        `new`. The coordinate `share` is each axis's share of the variance. Without `new`, there are
        also `loading`, `loading_lower` and `loading_upper` for each species: the rise in its linear
        predictor for each unit of a score.

    References
    ----------
    van der Veen, Hui, Hovstad and O'Hara (2023), Methods in Ecology and Evolution 14, 683-695.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(100, 4)
    >>> model = bd.Community(bd.GLM("present ~ bio1 + bio12"))
    >>> fit = model.fit(plots, species=traits.index, draws=50, thin=4, random_seed=1)
    >>> dict(bd.ordination(fit).sizes)
    {'axis': 2, 'obs': 100, 'species': 4}
    """
    check_probability(ci_prob)
    check_count("axes", axes)
    if residual and new is not None:
        raise ValueError("The noise is known only at the fitted sites. Leave out residual or new.")
    community = CommunityFit(idata, Options.among(locals()))
    fit, predictor = community.sites, community.predictor
    if residual:
        community.require_noise("residual=True")
        predictor = replace(predictor, effects={}, coefficients=0 * predictor.coefficients)
    sites = _Sites(community, predictor)
    weights, scores, shares = _principal_axes(sites.posterior_mean(), axes)
    centre, *slopes = sites.averages(np.column_stack([np.ones(len(scores)), scores]))
    of_axes = _Axes(predictor.combined(weights), weights @ centre)
    coords: dict[str, Any] = {"axis": np.arange(1, axes + 1)}
    if new is None:
        blocks = [of_axes.summary(ci_prob, *block) for block in sites.blocks()]
        found = {k: (("obs", "axis"), np.concatenate([b[k] for b in blocks])) for k in STATISTICS}
        loadings, dims = summarise(np.array(slopes), ci_prob), ("axis", community.by)
        found["loading"] = dims, loadings["mean"]
        found |= {f"loading_{end}": (dims, loadings[end]) for end in ("lower", "upper")}
        result = xr.Dataset(found, coords | community.coords | {"obs": fit.table.index.to_numpy()})
    else:
        result = map_rows(
            partial(of_axes.summary, ci_prob),
            fit.design,
            new,
            dict.fromkeys(STATISTICS, Output(coords)),
            fit.options,
            values_per_row=predictor.values_per_row,
            warn_beyond_range=True,
        )
    attrs = {"long_name": "residual score" if residual else "score", "ci_prob": ci_prob}
    result = result.transpose("axis", ...).assign_coords(share=("axis", shares))
    return result.assign_attrs(attrs, is_signed=1)


@dataclass(frozen=True)
class _Sites:
    """The species' linear predictors at the fitted sites, with the noise of each."""

    community: CommunityFit
    predictor: JointPredictor

    def blocks(self) -> Iterator[tuple[Rows, np.ndarray]]:
        """Rows, with their factors (row, factor, draw)."""
        fit, has_noise = self.community.sites, self.community.has_noise
        noise = factor_group(fit, NOISE)[NOISE].transpose("obs", ...) if has_noise else None
        sd = draws_last(self.community.factors["noise_sd"]).astype(np.float32)
        for span in row_blocks(len(fit.y), self.predictor.values_per_row):
            factors = self.predictor.factors(rows := fit.rows[span])
            yield rows, factors if noise is None else factors + sd * draws_last(noise[span])

    def posterior_mean(self) -> np.ndarray:
        """(site, species)."""
        own, loadings = self.predictor.coefficients.mean(axis=2), self.predictor.loadings
        shared = loadings.reshape(len(loadings), -1) / np.float32(loadings.shape[2])
        return np.concatenate(
            [
                self.predictor.matrix(rows) @ own.T + factors.reshape(len(rows), -1) @ shared.T
                for rows, factors in self.blocks()
            ]
        )

    def averages(self, weights: np.ndarray) -> np.ndarray:
        """(column, species, draw): the mean over the sites, times each column of `weights`."""
        matrix, factors, start = 0.0, 0.0, 0
        for rows, own in self.blocks():
            shares = weights[start : start + len(rows)].T / len(weights)
            matrix = matrix + shares @ self.predictor.matrix(rows)
            factors, start = factors + np.tensordot(shares, own, 1), start + len(rows)
        shared = np.einsum("ckd,skd->csd", factors, self.predictor.loadings)
        return shared + np.einsum("cp,spd->csd", matrix, self.predictor.coefficients)


def _principal_axes(values: np.ndarray, axes: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Weights (axis, species) that give the scores (site, axis); and the shares of variance."""
    values = values - values.mean(axis=0)
    variances, vectors = np.linalg.eigh(values.T @ values / len(values))
    if axes > (most := int((variances > 1e-9 * variances[-1]).sum())):
        raise ValueError(f"This community has only {most} axes. Ask for no more than that.")
    kept, directions = variances[::-1][:axes], vectors.T[::-1][:axes]
    weights = directions * (np.copysign(1, (directions**3).sum(axis=1)) / np.sqrt(kept))[:, None]
    return weights, values @ weights.T, kept / variances.sum()


@dataclass(frozen=True)
class _Axes:
    predictor: JointPredictor
    centre: np.ndarray  # (axis, draw)

    def summary(
        self, ci_prob: float, rows: Rows, factors: np.ndarray | None = None
    ) -> dict[str, np.ndarray]:
        scores = np.stack(list(self.predictor.etas(rows, factors)), axis=1)
        return summarise(scores - self.centre, ci_prob)
