import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.observation.n_mixture import RepeatedCounts
from bayesdm.observation.survey import Survey
from bayesdm.observation.values import NUMPY, ComponentValues

ANIMALS = np.arange(1500)
FLAT = bd.NMixture(bd.GLM("count ~ 1"), bd.Logistic("count ~ 1"))


def counted(animals, chance, visits=3, seed=0):
    counts = np.random.default_rng(seed).binomial(np.repeat(animals, visits), chance)
    return pd.DataFrame({"site": np.repeat(range(len(animals)), visits), "count": counts})


@given(
    st.lists(st.tuples(st.integers(0, 40), st.floats(0.05, 0.95)), min_size=1, max_size=5),
    st.floats(0.1, 30),
    st.sampled_from([None, 0.8, 6.0]),
)
def test_the_finite_sum_equals_a_sum_over_abundance(visits, mean, alpha):
    y, chance = np.transpose(visits)
    family = family_named("poisson" if alpha is None else "negative_binomial")
    values = {
        "abundance": ComponentValues(family, np.log([[mean]]), alpha),
        "detection": ComponentValues(family_named("bernoulli"), special.logit(chance)[:, None]),
    }
    survey = Survey(pd.DataFrame(index=range(len(y))), y, np.zeros(len(y), int))
    joint = family.distribution(mean, alpha).logpmf(ANIMALS)
    joint += stats.binom.logpmf(y[:, None], ANIMALS, chance[:, None]).sum(axis=0)
    found = RepeatedCounts().log_likelihood(survey, values, NUMPY).item()
    assert found == pytest.approx(special.logsumexp(joint), abs=1e-6)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
def test_the_sampler_follows_the_posterior_on_a_grid(family, either_sampler):
    visits = counted(np.random.default_rng(1).negative_binomial(3, 0.5, 30), 0.6)
    priors = {"Intercept": bd.Prior(mu=1, sigma=0.5)}
    model = FLAT.replace(abundance=bd.GLM("count ~ 1", family=family, priors=priors))
    posterior = model.refit(visits, 0, chains=1, draws=1500, thin=3)["posterior"]
    log_mean, log_odds = np.linspace(0, 2.6, 40), np.linspace(-2, 1.8, 40)
    alpha = np.geomspace(0.3, 1e6, 50) if family != "poisson" else np.array([1e9])
    n, y = np.arange(120), visits["count"].to_numpy().reshape(-1, 3)
    seen = stats.binom.pmf(y[..., None, None], n, special.expit(log_odds)[:, None]).prod(axis=1)
    a, mean = alpha[:, None, None], np.exp(log_mean)[:, None]
    there = stats.nbinom.pmf(n, a, a / (a + mean))
    density = np.log(np.einsum("spn,amn->samp", seen, there, optimize=True)).sum(axis=0)
    density += stats.invgamma.logpdf(a, 0.4, scale=0.3) + np.log(a)
    density += stats.norm.logpdf(log_mean, 1, 0.5)[:, None]
    density += stats.norm.logpdf(log_odds, 0, 0.75 * np.pi / 3**0.5)
    weights = special.softmax(density).sum(axis=0)
    for name, grid, axis in (("intercept", log_mean, 1), ("detection_intercept", log_odds, 0)):
        centre = weights.sum(axis) @ grid
        sd = np.sqrt(weights.sum(axis) @ (grid - centre) ** 2)
        assert posterior[name].mean() == pytest.approx(centre, abs=0.2 * sd)
        assert posterior[name].std() == pytest.approx(sd, rel=0.15)


def test_a_total_is_given_only_where_the_counts_bound_it():
    rng, short = np.random.default_rng(0), {"chains": 1, "draws": 100}
    cells = pd.DataFrame({"cell": range(10)})
    animals = rng.poisson(3, 200)
    bounded = bd.total(FLAT.refit(counted(animals, 0.5), 0, **short), cells, 1)
    assert bounded["mean"] == pytest.approx(10 * animals.mean(), rel=0.15)
    # Visits that agree no more than different sites do.
    unrelated = counted(np.full(60, 1000), 0.002)
    with pytest.warns(UserWarning, match="do not bound"):
        fit = FLAT.fit(unrelated, random_seed=0, **short)
    with pytest.raises(ValueError, match="do not bound"):
        bd.total(fit, cells, 1)


def test_a_total_over_layers_needs_the_area_of_a_site():
    visits, layers = counted(np.arange(60) % 7, 0.6), bd.datasets.virtual_landscape((4, 5))
    with pytest.raises(ValueError, match="site_km2"):
        bd.total(FLAT.refit(visits, 0, chains=1), layers[["bio1"]])
    fit = FLAT.replace(site_km2=0.25).refit(visits, 0, chains=1)
    total, per_site = bd.total(fit, layers[["bio1"]]), bd.predict(fit, visits[:1])["mean"].item()
    assert total["mean"] / total["area"] == pytest.approx(4 * per_site, rel=1e-4)


def test_a_fit_describes_the_counts_that_it_was_given():
    visits = counted(np.arange(60) % 7, 0.6)
    fit, counts = FLAT.refit(visits, 0, chains=1), visits["count"]
    described = f"with mean {counts.mean():.3g}, and {(counts == 0).sum()} zeros"
    assert described in bd.summary(fit).facts["Data"]
    sums = counts.groupby(visits["site"]).sum()
    np.testing.assert_array_equal(fit["observed_data"]["response"], sums)


def test_clumped_animals_are_pointed_out():
    visits = counted(np.random.default_rng(0).negative_binomial(0.5, 0.1, 80), 0.5)
    with pytest.warns(UserWarning, match="Sites differ more"):
        FLAT.fit(visits, chains=1, draws=100, random_seed=0)


def test_trees_find_a_step_in_abundance_and_survive_saving(tmp_path):
    rng, wet = np.random.default_rng(0), np.arange(300) % 2
    animals = rng.poisson(1 + 5 * wet)
    visits = counted(animals, 0.6).assign(wet=np.repeat(wet, 3), wind=rng.random(900))
    model = bd.NMixture(bd.BART("count ~ wet", trees=10), bd.BART("count ~ wind", trees=5))
    bd.save(model.refit(visits, 0, chains=1, draws=100), tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    truth = [animals[wet == level].mean() for level in (0, 1)]
    np.testing.assert_allclose(bd.predict(fit, visits[2:4])["mean"], truth, rtol=0.12)
    scores = bd.cross_validate(model, visits, folds=2, chains=1, draws=30, progressbar=False)
    best = stats.binom.pmf(visits["count"].to_numpy()[:, None], ANIMALS[:40], 0.6)
    best = best.reshape(300, 3, -1).prod(axis=1) * stats.poisson.pmf(
        ANIMALS[:40], 1 + 5 * wet[:, None]
    )
    assert scores["log_score"].item() == pytest.approx(np.log(best.sum(axis=1)).mean(), abs=0.06)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t[::3], "one visit.*in rows"),
        (lambda t: t.assign(count=t["count"] / 2), "a fraction"),
        (lambda t: t.assign(count=t["count"] * 900), "the limit is 2,000"),
    ],
)
def test_counts_that_cannot_serve(change, message):
    with pytest.raises(ValueError, match=message):
        FLAT.fit(change(counted(np.arange(8), 0.5)))


def test_the_mallard_has_unmarkeds_coefficients(shared):
    visits = pd.read_csv(shared / "data/surveys/mallard.csv")
    parts = bd.GLM("count ~ length + elevation + forest"), bd.Logistic("count ~ intensity + date")
    posterior = bd.NMixture(*parts).refit(visits, 0, chains=2).posterior.mean(["chain", "draw"])
    names = "intercept", "beta", "detection_intercept", "detection_beta"
    gaps = np.hstack([posterior[name] for name in names]) - [
        -1.99,
        -0.41,
        -1.5,
        -0.71,
        0.27,
        0.3,
        -0.38,
    ]
    assert (abs(gaps) < 0.5 * np.array([0.24, 0.13, 0.24, 0.16, 0.2, 0.18, 0.11])).all()
