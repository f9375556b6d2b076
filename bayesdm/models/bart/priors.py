"""The priors of a BART model, scaled to its training data."""

from collections.abc import Mapping

import numpy as np

from bayesdm.families.priors import NoisePrior, ParameterPrior
from bayesdm.formula.preparation import Training
from bayesdm.models.bart.settings import BartSettings
from bayesdm.samplers.backfit.chain import ForestPrior
from bayesdm.samplers.backfit.learned_prior import LARGEST_LEAF_SD, LEAF_SD_SHAPE

DEFAULT_K = 2.0
DEFAULT_BETA, POINT_PROCESS_BETA = 2.0, 1.0
# The guess at sigma only places a wide prior, so a rough least-squares fit will do.
_LEAST_SQUARES_ROWS, _LEAST_SQUARES_COLUMNS = 10_000, 500


def forest_prior(model: BartSettings, training: Training) -> ForestPrior:
    family, weights = training.design.family, training.counts
    center, scale = family.link_range(training.y, training.size, weights, training.offset)
    center = center if model.center is None else model.center
    leaf_sd = (model.scale or scale) / ((model.k or DEFAULT_K) * model.trees**0.5)
    # PGBART cannot learn its prior.
    learns = model.chosen_sampler == "backfit"
    # Records seldom say enough to drop a predictor, and a niche's limits interact: with equal
    # chances and deeper trees, a point process predicts better and its intervals cover.
    is_process = learns and training.design.family.is_intensity
    default_beta = POINT_PROCESS_BETA if is_process else DEFAULT_BETA
    beta = default_beta if model.beta is None else model.beta
    return ForestPrior(
        int(model.trees),
        float(model.alpha),
        float(beta),
        float(center),
        float(leaf_sd),
        sparse=learns and not is_process if model.sparse is None else bool(model.sparse),
        learns_leaf_sd=learns and model.k is None,
    )


def describe_priors(
    prior: ForestPrior, of_parameters: Mapping[str, ParameterPrior]
) -> dict[str, str]:
    """In words, with the numbers that were used."""
    sd = prior.leaf_sd * prior.trees**0.5
    found = {
        "trees": f"{prior.trees} trees, in which a node at depth d splits with probability "
        f"{prior.alpha:g} (1 + d)^-{prior.beta:g}",
        "sum of the trees": f"Normal({prior.center:.3g}, {sd:.3g})",
        "split probabilities": "Dirichlet, with a learned concentration"
        if prior.sparse
        else "equal",
    }
    if prior.learns_leaf_sd:
        intercept = f"Normal({prior.center:.3g}, {prior.intercept_sd:.3g})"
        found["sum of the trees"] = f"Normal(0, forest_sd), plus a {intercept} intercept"
        found["forest_sd"] = (
            f"Gamma with shape {LEAF_SD_SHAPE:g} and mean {sd:.3g}, "
            f"cut off at {LARGEST_LEAF_SD * sd:.3g}"
        )
    return found | {name: str(each) for name, each in of_parameters.items()}


def parameter_priors(model: BartSettings, training: Training) -> dict[str, ParameterPrior]:
    """The family's own, but for a Gaussian's sigma, whose prior is conjugate."""
    if not training.design.family.is_gaussian:
        return training.design.family.priors(training.y)
    from scipy.special import chdtri

    guess, df = model.sigma_guess or least_squares_sigma(training), model.sigma_df
    scale = float(guess * np.sqrt(chdtri(df, model.sigma_quantile) / df))
    return {"sigma": NoisePrior(float(df), scale)}


def least_squares_sigma(training: Training) -> float:
    """The residual sd of a linear fit, or the response's sd if there are too few rows for one."""
    x, y, levels = training.rows.x, training.net_response, training.design.level_counts
    spread = float(y.std(ddof=1))
    if 1 + np.maximum(levels - 1, 1).sum() > min(len(y) / 2, _LEAST_SQUARES_COLUMNS):
        return spread
    if len(y) > _LEAST_SQUARES_ROWS:
        kept = np.random.default_rng(0).choice(len(y), _LEAST_SQUARES_ROWS, replace=False)
        x, y = x[:, kept], y[kept]
    columns = np.vstack(
        [
            values == np.arange(1, count)[:, None] if count else values
            for values, count in zip(x, levels, strict=True)
        ],
        dtype=float,
    )
    # A gap counts as the mean.
    known = np.maximum((~np.isnan(columns)).sum(axis=1, keepdims=True), 1)
    columns = np.nan_to_num(columns - np.nansum(columns, axis=1, keepdims=True) / known)
    columns /= np.abs(columns).max(axis=1, keepdims=True).clip(np.finfo(float).tiny)
    y = y - y.mean()
    slopes, _, rank, _ = np.linalg.lstsq(columns.T, y)
    sigma = np.sqrt(np.square(y - slopes @ columns).sum() / (len(y) - rank - 1))
    # Rounded, because the last digits depend on how many threads BLAS has.
    return float(f"{max(sigma, spread / 1000):.6g}")
