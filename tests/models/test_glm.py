"""GLM against statsmodels, and against quadrature where maximum likelihood has no answer."""

import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.testing import assert_allclose
from scipy import special, stats

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings("ignore:The background has too few")
LINKS = sm.families.links
TERMS = "a + soil"


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 1200
    a, soil = rng.normal(10, 2, n), rng.choice(["clay", "loam"], n)
    eta = 0.3 * (a - 10) + 0.5 * (soil == "loam") - 0.5
    effort, sown = 10 ** rng.uniform(0, 2, n), rng.integers(1, 9, n)
    columns = {
        "seen": rng.binomial(1, special.expit(eta)),
        "grown": rng.binomial(sown, special.expit(eta)),
        "catch": rng.poisson(effort * np.exp(eta)),
        "flock": rng.negative_binomial(2, 2 / (2 + 3 * np.exp(eta))),
        "mass": rng.gamma(3, 1e-6 * np.exp(eta) / 3),
        "height": rng.normal(eta, 2),
    }
    given = {"a": a, "soil": soil, "effort": effort, "sown": sown, "copies": rng.integers(0, 4, n)}
    return pd.DataFrame(given | columns)


def fitted(model, table, draws=500):
    return model.refit(table, 1, draws=draws, chains=1, tune=80)


def assert_agrees(idata, reference):
    """Means are within a quarter of a standard error, and sds within 15%."""
    draws = np.column_stack([idata.posterior["intercept"][0], idata.posterior["beta"][0]])
    names = ["Intercept", "a", "soil[T.loam]"]
    estimates, errors = reference.params[names], reference.bse[names]
    assert_allclose((draws.mean(axis=0) - estimates) / errors, 0, atol=0.25)
    assert_allclose(draws.std(axis=0), errors, rtol=0.15)


@pytest.mark.parametrize(
    ("link", "theirs"),
    [("logit", LINKS.Logit), ("probit", LINKS.Probit), ("cloglog", LINKS.CLogLog)],
)
def test_presences_and_successes(table, link, theirs):
    family = sm.families.Binomial(theirs())
    model = bd.GLM(f"seen ~ {TERMS}", link=link)
    assert_agrees(fitted(model, table), smf.glm(model.formula, table, family=family).fit())
    reference = smf.glm(f"grown + I(sown - grown) ~ {TERMS}", table, family=family).fit()
    assert_agrees(fitted(bd.GLM(f"grown ~ {TERMS}", trials="sown", link=link), table), reference)


def test_counts_with_an_offset(table):
    model = bd.GLM(f"catch ~ {TERMS} + offset(log(effort))", family="poisson")
    reference = smf.poisson(f"catch ~ {TERMS}", table, exposure=table["effort"]).fit(disp=0)
    assert_agrees(fitted(model, table), reference)


def test_overdispersed_counts(table):
    idata = fitted(bd.GLM(f"flock ~ {TERMS}", family="negative_binomial"), table)
    reference = smf.negativebinomial(f"flock ~ {TERMS}", table).fit(disp=0)
    assert_agrees(idata, reference)
    assert 1 / idata.posterior["alpha"].median() == pytest.approx(reference.params["alpha"], 0.04)


def test_tiny_amounts(table):
    idata = fitted(bd.GLM(f"mass ~ {TERMS}", family="gamma"), table)
    reference = smf.glm(f"mass ~ {TERMS}", table, family=sm.families.Gamma(LINKS.Log())).fit()
    assert_agrees(idata, reference)
    assert 1 / idata.posterior["shape"].median() == pytest.approx(reference.scale, 0.08)


@pytest.mark.parametrize(("response", "theirs"), [("seen", smf.logit), ("height", smf.ols)])
def test_a_weight_counts_as_that_many_rows(table, response, theirs):
    model = bd.GLM(f"{response} ~ {TERMS}", weights="copies")
    repeated = table.loc[table.index.repeat(table["copies"])]
    assert_agrees(fitted(model, table), theirs(model.formula, repeated).fit(disp=0))


def test_records_and_background_are_a_point_process(table):
    records = table.loc[table.index.repeat(table["flock"] // 3)].assign(y=1, quadrature_area=0.0)
    both = pd.concat([records, table.assign(y=0, quadrature_area=25.0)], ignore_index=True)
    idata = fitted(bd.GLM(f"y ~ {TERMS}"), both)
    assert idata.attrs["family"] == "point_process"
    counts = table.assign(n=table["flock"] // 3)
    reference = smf.poisson(f"n ~ {TERMS}", counts, exposure=np.full(len(table), 25)).fit(disp=0)
    assert_agrees(idata, reference)


def test_a_half_prior_holds_against_data_that_say_otherwise(table):
    """Far beyond the wall the posterior is an exponential, whose rate is the likelihood's slope."""
    priors = {"a": bd.Prior("half_normal")}
    idata = fitted(bd.GLM("catch ~ a", family="poisson", priors=priors), table.assign(a=-table.a))
    rate = table["catch"] @ (table["a"] - table["a"].mean())
    assert idata.posterior["beta"].min() >= 0
    assert idata.posterior["beta"].mean() == pytest.approx(1 / rate, rel=0.2)


def test_both_modes_of_a_heavy_tailed_prior_get_their_share():
    rng = np.random.default_rng(0)
    a = stats.zscore(rng.normal(size=400))
    noise = stats.zscore(sm.OLS(rng.normal(size=400), sm.add_constant(a)).fit().resid)
    model = bd.Linear("y ~ a", priors={"a": bd.Prior("cauchy", sigma=1e-5)})
    beta = fitted(model, pd.DataFrame({"a": a, "y": 0.25 * a + noise}), 1500).posterior["beta"]
    # With sigma integrated out; the prior's own mode holds its mass times the likelihood at 0.
    slopes = np.linspace(0.02, 0.6, 581)
    likelihood = ((1 + (slopes - 0.25) ** 2) / (1 + 0.25**2)) ** -199
    far = np.trapezoid(likelihood * stats.cauchy.pdf(slopes, scale=1e-5), slopes)
    assert 0.2 < far / (1 + far) < 0.8
    assert (beta > 0.02).mean() == pytest.approx(far / (1 + far), abs=0.08)


def test_ar1_errors_within_many_long_series_leave_the_intercepts_free_to_move():
    rng, series, years = np.random.default_rng(0), 12, 30
    lags = abs(np.arange(years) - np.arange(years)[:, None])
    errors = rng.multivariate_normal(np.zeros(years), 0.6**lags, series)
    y = 1e4 + rng.normal(0, 300, (series, 1)) + errors
    site, year = np.indices(y.shape).reshape(2, -1)
    table = pd.DataFrame({"y": y.ravel(), "site": site, "year": year})
    posterior = fitted(bd.Linear("y ~ (1|site)", ar1="year"), table, 300).posterior
    assert posterior["rho"].mean() == pytest.approx(0.6, abs=0.12)
    assert posterior["sigma_innovation"].mean() == pytest.approx(0.8, rel=0.1)
    assert posterior["intercept"].std() == pytest.approx(y.mean(1).std() / series**0.5, rel=0.4)


def test_a_saved_polynomial_predicts_as_the_powers_do(table, tmp_path):
    bd.save(fitted(bd.Logistic("seen ~ poly(a, 2)"), table, 20), tmp_path / "fit.nc")
    powers, new = fitted(bd.Logistic("seen ~ a + I(a**2)"), table, 20), pd.DataFrame({"a": [3, 12]})
    found = bd.predict(bd.load(tmp_path / "fit.nc"), new)
    assert_allclose(found["mean"], bd.predict(powers, new)["mean"], rtol=1e-5)


def test_the_fit_states_its_priors(table):
    model = bd.GLM("mass ~ a + soil", family="gamma", priors={"shape": bd.Prior("half_cauchy")})
    priors = json.loads(fitted(model, table, 2).attrs["priors"])
    assert priors["a, soil[loam]"] == "normal(mu=0, sigma=2.5), in standardised units"
    assert priors["shape"] == "half_cauchy(sigma=1), in original units"


def test_a_generator_gives_new_draws_each_time(table):
    rng, model = np.random.default_rng(0), bd.Linear("height ~ a")
    first, second = (model.refit(table, rng, draws=3, tune=3).posterior["beta"] for _ in "12")
    assert not np.isin(first, second).any()


def test_fitting_does_not_import_pymc():
    code = (
        "import sys, pandas, bayesdm; table = pandas.DataFrame({'y': [1, 0, 4], 'a': [1, 2, 3]});"
        "bayesdm.GLM('y ~ a', family='poisson').refit(table, 1, draws=2, tune=2);"
        "sys.exit('pymc' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


@pytest.mark.parametrize(
    ("model", "settings", "message"),
    [
        (bd.GLM, {"family": "binomial"}, "needs trials="),
        (bd.GLM, {"family": "poisson", "trials": "sown"}, "for the binomial family"),
        (bd.GLM, {"family": "poisson", "link": "logit"}, "takes the link 'log'"),
        (bd.GLM, {"family": "poison"}, "Did you mean 'poisson'"),
        (bd.GLM, {"family": "categorical"}, "use CART"),
        (bd.GLM, {"link": "identity", "family": "bernoulli"}, "A chance needs"),
        (bd.GLM, {"weights": [1, 2]}, "must be a name"),
        (bd.GLM, {"family": "gamma", "priors": {"shape": bd.Prior()}}, "shape is positive"),
        (bd.Logistic, {"link": "probit"}, "Use GLM"),
        (bd.Logistic, {"ar1": "year"}, "for a Gaussian response"),
        (bd.Linear, {"ar1": "year", "weights": "w"}, "cannot count twice"),
        (bd.Linear, {"ar1": "year", "formula": "y ~ (1|a) + (1|b)"}, "same group"),
    ],
)
def test_settings_that_cannot_go_together_are_explained(model, settings, message):
    with pytest.raises(ValueError, match=message):
        model(**{"formula": "y ~ a"} | settings)
