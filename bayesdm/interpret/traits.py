"""How species' traits shape their responses to the environment."""

from dataclasses import replace

import numpy as np
import xarray as xr

from bayesdm.formula.factors import Factor
from bayesdm.formula.matrix import model_columns, standardise
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.trees import Trees
from bayesdm.posterior.blocks import row_blocks
from bayesdm.posterior.community.joint import CommunityFit
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.species.effects import factor_group
from bayesdm.posterior.summary import check_probability, summarise


def trait_effects(idata: xr.DataTree, ci_prob: float = 0.9) -> xr.Dataset:
    """How much each trait adds to a species' intercept, and to its slope on each predictor.

    An effect is on the link scale at a given site, for one sd of the trait and one sd of the
    predictor. That of a category's level is its difference from the mean of the levels. With
    trees a trait's effect is a curve, and this is its least-squares slope over the sites.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper`, over `trait` and `term`.

    References
    ----------
    Pollock, Morris and Vesk (2012), Ecography 35, 716-725.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(200, 8)
    >>> model = bd.Community(bd.GLM("present ~ poly(bio1, 2) + bio12"), traits=traits)
    >>> fit = model.fit(plots, species=traits.index, draws=50, thin=4, random_seed=1)
    >>> bool(bd.trait_effects(fit)["lower"].sel(trait="leaf_size", term="bio12") > 0)
    True
    """
    check_probability(ci_prob)
    community = CommunityFit(idata)
    if "traits" not in idata.children:
        raise ValueError("This community has no traits. Give Community traits=, and fit it again.")
    fit, effects = community.sites, factor_group(community.sites, "traits")
    predictor = community.predictor_of(effects, effects)
    predictor = replace(
        predictor, effects={k: v for k, v in predictor.effects.items() if k == "trees"}
    )
    matrix, names = _straight_lines(fit)
    weights, draws = np.linalg.pinv(matrix, 1e-9), np.zeros(1)
    for span in row_blocks(len(matrix), predictor.values_per_row):
        draws = draws + np.array([weights[:, span] @ eta for eta in predictor.etas(fit.rows[span])])
    return xr.Dataset(
        {name: (("trait", "term"), values) for name, values in summarise(draws, ci_prob).items()},
        {"trait": effects["trait"].to_numpy(), "term": np.array(names, object)},
        {"long_name": "effect of the trait", "ci_prob": ci_prob},
    )


def _straight_lines(fit: Fit) -> tuple[np.ndarray, list[str]]:
    """The standardised matrix of a regression on the same terms, in which a gap is the mean."""
    design, x = fit.design, fit.rows.x
    products = [(Factor(name),) for term in design.terms_of(Trees) for name in term.names]
    columns = model_columns(products, design.predictors)
    columns += [c for term in design.terms_of(LinearTerm) for c in term.matrix_columns(design)]
    x = np.where(np.isnan(x), np.nanmean(x, axis=1, keepdims=True), x)
    lines = standardise(list({column.name: column for column in columns}.values()), x)
    return lines.matrix, lines.names
