"""Tiny communities, against the posterior that weighting draws of the prior gives."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesdm as bd
from bayesdm.forest.traversal import traverse
from bayesdm.numeric.special import normal_cdf
from bayesdm.samplers.backfit.chain import forest_from_prior

NAMES, SIZE = ["a", "b", "c"], np.array([-1.0, 0.0, 1.0])
RUN = {"chains": 1, "tune": 100, "draws": 1500, "thin": 2, "random_seed": 1, "progressbar": False}
DRAWS = 100_000
# By value of `wet`, the three species at each site. A dash is where one was not sought.
FOUND = {
    0: ["100", "110", "000", "00-"],
    1: ["111", "110", "111", "-00"],
}


def plots():
    rows = [
        [wet, *(np.nan if sign == "-" else int(sign) for sign in site)]
        for wet, sites in FOUND.items()
        for site in sites
    ]
    return pd.DataFrame(rows, columns=["wet", *NAMES])


def prior_draws(rng, factors, has_trait, centre=None):
    """(draw, species, column) for the intercept, the slope and the loadings; and the trait's."""
    found = plots()[NAMES]
    if centre is None:
        centre = special.ndtri((found.sum() + 0.5) / (found.count() + 1)).mean()
    # Huang and Wand's prior: an inverse Wishart with five degrees and a gamma scale.
    mixing = rng.gamma(0.5, np.array([1.0, 0.5]) ** 2, (DRAWS, 2))
    unit = stats.invwishart(5, np.eye(2)).rvs(DRAWS, rng)
    root = np.zeros((DRAWS, 2 + factors, 2 + factors))
    root[:, :2, :2] = np.sqrt(8 * mixing)[..., None] * np.linalg.cholesky(unit)
    for k in range(2, 2 + factors):
        root[:, k, k] = 0.25 * np.abs(rng.standard_t(3, DRAWS))
    normals = rng.standard_normal((DRAWS, 5, 2 + factors)) @ root.transpose(0, 2, 1)
    trait = normals[:, 4] * has_trait
    columns = normals[:, :3] + 3 * normals[:, 3:4] + SIZE[:, None] * trait[:, None]
    columns[..., 0] += centre
    return columns, trait


def weighted(means, loadings, rng, detection=None):
    """Indices of prior draws that stand for the posterior. `means` is (draw, wet, species)."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(9)
    grid = np.indices([len(nodes)] * loadings.shape[2]).reshape(loadings.shape[2], -1)
    noise, weights = (loadings @ nodes[grid]).astype(np.float32), weights[grid].prod(axis=0)
    likelihood = np.ones(DRAWS)
    for wet, sites in FOUND.items():
        present = normal_cdf(means[:, wet, :, None].astype(np.float32) + noise)
        chances = {"1": present, "0": 1 - present, "-": np.ones_like(present)}
        if detection is not None:  # A 1 is then two detections in four visits.
            chances["0"] += present * (1 - detection) ** 4
            chances["1"] = present * (detection * (1 - detection)) ** 2
        for site, repeats in pd.Series(sites).value_counts().items():
            a, b, c = (chances[sign][:, j] for j, sign in enumerate(site))
            likelihood *= ((a * b * c) @ weights / weights.sum()) ** repeats
    return resampled(likelihood, rng)


def resampled(likelihood, rng):
    assert likelihood.sum() ** 2 / (likelihood**2).sum() > 200
    return rng.choice(DRAWS, 20_000, p=likelihood / likelihood.sum())


def assert_matches(fit, means, loadings):
    sd = np.sqrt(1 + np.square(loadings).sum(axis=2))
    chances = special.ndtr(means / sd[:, None])
    found = bd.predict(fit, pd.DataFrame({"wet": [0, 1]})).transpose("obs", "species")
    assert_allclose(found["mean"], chances.mean(axis=0), atol=0.04)
    assert_allclose(found["sd"], chances.std(axis=0), atol=0.02)
    scaled, pairs = loadings / sd[..., None], np.triu_indices(3, 1)
    correlations = (scaled @ scaled.transpose(0, 2, 1))[:, *pairs]
    assert_allclose(bd.associations(fit)["mean"].values[pairs], correlations.mean(0), atol=0.1)
    assert_allclose(bd.associations(fit)["sd"].values[pairs], correlations.std(0), atol=0.05)


def test_a_regression_with_a_trait_has_the_exact_posterior():
    rng = np.random.default_rng(0)
    columns, trait = prior_draws(rng, 1, has_trait=True)
    means = columns[:, None, :, 0] + np.array([[-0.5], [0.5]]) * columns[:, None, :, 1]
    loadings = columns[..., 2:] * np.abs(rng.standard_normal((DRAWS, 1, 1)))
    kept = weighted(means, loadings, rng)
    traits = pd.DataFrame({"size": 10 + 3 * SIZE}, NAMES)
    model = bd.Community(bd.GLM("seen ~ wet"), traits=traits, factors=1)
    fit = model.fit(plots(), species=NAMES, **RUN)
    assert_matches(fit, means[kept], loadings[kept])
    effects = bd.trait_effects(fit).sel(trait="size")
    assert_allclose(effects["mean"], trait[kept, :2].mean(axis=0), atol=0.12)
    assert_allclose(effects["sd"], trait[kept, :2].std(axis=0), rtol=0.25)


def with_trees(columns, model, wet, rng):
    """(draw, wet, species), with two factors. `wet` is the predictor at the rows of the fit."""
    one = model.replace(trees=3, center=0, scale=2)
    trees = one.plan(one.prepare(pd.DataFrame({"wet": wet, "seen": np.arange(len(wet)) % 2}))).trees
    forests = (forest_from_prior(*trees, rng) for _ in range(600))
    values = np.array([traverse(each, np.array([[0.0, 1.0]])).ravel() for each in forests])
    terms = values[rng.integers(len(values), size=(DRAWS, 2))].transpose(0, 2, 1)
    means = columns[:, None, :, 0] + np.array([[-1.0], [1.0]]) * columns[:, None, :, 1]
    return means + terms @ columns[..., 2:].transpose(0, 2, 1)


def test_shared_trees_have_the_exact_posterior():
    rng, model = np.random.default_rng(0), bd.BART("seen ~ wet", trees=12)
    columns, _ = prior_draws(rng, 2, has_trait=False)
    means = with_trees(columns, model, plots()["wet"], rng)
    loadings = columns[..., 2:] * np.abs(rng.standard_normal((DRAWS, 1, 2)))
    kept = weighted(means, loadings, rng)
    fit = bd.Community(model, factors=2).fit(plots(), species=NAMES, **RUN)
    assert_matches(fit, means[kept], loadings[kept])


def test_occupancy_and_pooled_detection_have_the_exact_posterior():
    rng = np.random.default_rng(0)
    columns, _ = prior_draws(rng, 1, has_trait=False)
    means = columns[:, None, :, 0] + np.array([[-0.5], [0.5]]) * columns[:, None, :, 1]
    loadings = columns[..., 2:] * np.abs(rng.standard_normal((DRAWS, 1, 1)))
    normals = rng.standard_normal((DRAWS, 3)) + 3 * rng.standard_normal((DRAWS, 1))
    detection = special.expit(np.abs(rng.standard_t(4, (DRAWS, 1))) * normals)
    kept = weighted(means, loadings, rng, detection[..., None])
    first = plots().reset_index(names="site")
    visits = pd.concat([first, first.assign(**0 * first[NAMES])] * 2, ignore_index=True)
    model = bd.Community(bd.Occupancy(bd.GLM("seen ~ wet"), bd.Logistic("seen ~ 1")), factors=1)
    fit = model.fit(visits, species=NAMES, **RUN | {"draws": 3000})
    assert_matches(fit, means[kept], loadings[kept])
    found = bd.predict(fit, first[:1], component="detection").isel(obs=0)
    assert_allclose(found["mean"], detection[kept].mean(axis=0), atol=0.02)
    assert_allclose(found["sd"], detection[kept].std(axis=0), atol=0.02)


@pytest.mark.filterwarnings("ignore:The background has too few")
def test_records_have_the_exact_posterior():
    rng, counts = np.random.default_rng(0), np.array([[3, 0, 1], [1, 2, 1]])
    model = bd.BART("seen ~ wet", trees=12, family="point_process")
    rows = [
        (wet, name, 1, 0.1) for (wet, j), n in np.ndenumerate(counts) for name in [NAMES[j]] * n
    ]
    rows += [(wet, None, 0, 0.5) for wet in (0, 0, 1, 1, 1)]
    table = pd.DataFrame(rows, columns=["wet", "species", "seen", "quadrature_area"])
    fit = bd.Community(model, factors=2).fit(table, by="species", **RUN | {"draws": 800})
    wet, areas = fit["training"]["predictors"][0].values, np.array([[1], [1.5]]) + 0.1 * counts
    assert wet.mean() == 0.5
    centre = np.log(counts.sum(axis=0) / areas.sum(axis=0)).mean()
    means = with_trees(prior_draws(rng, 2, False, centre)[0], model, wet, rng)
    kept = resampled(np.exp((counts * means - areas * np.exp(means.clip(max=9))).sum((1, 2))), rng)
    found = bd.predict(fit, pd.DataFrame({"wet": [0, 1]}), scale="link").transpose("obs", ...)
    assert_allclose(found["mean"], means[kept].mean(axis=0), atol=0.1)
    assert_allclose(found["sd"], means[kept].std(axis=0), atol=0.08)
