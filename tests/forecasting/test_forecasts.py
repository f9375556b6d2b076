"""Forecasts against closed forms and brute force."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy import optimize, special, stats

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.forecasting.kernels import normal_mixture_quantiles, sample_intervals
from bayesdm.forecasting.mixture import Mixture
from bayesdm.forecasting.observations import new_observation
from bayesdm.posterior.contents import assemble_levels

REFERENCE = Path(__file__).parents[1] / "reference" / "forecast"


def mixture_quantile(means, sds, p):
    reach = 10 * np.max(sds)
    return optimize.brentq(
        lambda q: stats.norm.cdf(q, means, sds).mean() - p, means.min() - reach, means.max() + reach
    )


def test_the_worked_example_at_default_settings():
    expected = json.loads((REFERENCE / "expected.json").read_text())
    scenario = expected["scenarios"]["brms_default_sigma"]
    table, years = pd.read_csv(REFERENCE / "train.csv"), pd.DataFrame(scenario["years"])
    priors = bd.extract_priors(smf.ols("y ~ x", table).fit(), center="estimate")
    assert priors["x"].sigma == pytest.approx(expected["slope_prior"]["sd"])
    priors["Intercept"] = bd.Prior("student_t", mu=5, sigma=4.4, nu=3, units="standardised")
    priors["sigma"] = bd.Prior("half_student_t", sigma=4.4, nu=3)
    model = bd.Linear("y ~ x", priors=priors)
    idata = model.fit(table, cores=1, random_seed=1, progressbar=False)
    for name, key in {"beta": "slope", "sigma": "sigma", "intercept": "intercept"}.items():
        mean, sd = (scenario["posterior"][f"{key}_{moment}"] for moment in ("mean", "sd"))
        assert idata.posterior[name].mean() == pytest.approx(mean, abs=0.04 * sd)
        assert idata.posterior[name].std() == pytest.approx(sd, rel=0.05)
    for include_env, label, horizon in ((True, "with", 2028), (False, "without", 2035)):
        result = bd.forecast(idata, years, "year", {"x": 0.3}, include_env=include_env, levels=())
        assert_allclose(result.obs_upper - result.obs_lower, years[f"width90_{label}_env"], 0.03)
        for name, part in bd.decompose_uncertainty(result).items():
            assert_allclose(part, years[name], rtol=0.05)
        life = bd.shelf_life(result, response_scale=8)
        assert abs(life.horizon - horizon) <= 1
        assert 0.05 < life.horizon_mcse < 0.6


def test_a_linear_model_with_correlated_noise_matches_its_closed_form(linear, draws, future):
    future = future[::5].assign(sd=[0.2, 0.5, 1, 2])
    options = {"env_correlation": {("a", "b"): -0.6}}
    result = bd.forecast(linear, future, "year", {"a": "sd", "b": 1.5}, **options)
    for row in future.itertuples():
        mean = draws.intercept + draws.a * row.a + draws.b * row.b
        a, b = draws.a * row.sd, draws.b * 1.5
        env = a**2 + b**2 - 1.2 * a * b
        found = result.sel(year=row.year)
        assert_allclose(found.param_var, mean.var(ddof=0))
        assert_allclose(found.env_var, env.mean())
        assert_allclose(found.residual_var, (draws.sigma**2).mean())
        for name, variance, slack in (
            ("band", env, 0.05),
            ("obs_band", env + draws.sigma**2, 0.02),
        ):
            bounds = [mixture_quantile(mean, variance**0.5, p) for p in (0.1, 0.9)]
            assert_allclose(found[name].sel(level=0.8), bounds, atol=slack * found.sd.item())
    assert (result.obs_band.diff("bound").diff("level") > 0).all()


def test_every_way_to_give_noise_by_time_agrees(linear, future):
    sds = np.linspace(0.1, 1, 20)
    shuffled = future.assign(sd=sds).sample(frac=1, random_state=0)
    by_year = pd.Series(sds, future["year"])
    expected = bd.forecast(linear, future, "year", {"a": sds}, draws=40)
    for sd in ("sd", shuffled["sd"], by_year, by_year.to_dict(), by_year.to_xarray()):
        xr.testing.assert_allclose(
            bd.forecast(linear, shuffled, "year", {"a": sd}, draws=40), expected
        )


def test_noise_passes_through_powers_logarithms_and_products(given_draws, series, draws):
    model = bd.Linear("growth ~ log(a) + I(b**2) + a:b")
    slopes = [draws.a.values, draws.b.values, draws.rho.values]
    idata = given_draws(model, series, draws.intercept.values, slopes, sigma=draws.sigma.values)
    result = bd.forecast(idata, pd.DataFrame({"a": [1.0], "b": 1.0}), env_noise={"a": 0.8, "b": 1})
    rng = np.random.default_rng(0)
    a = stats.truncnorm.rvs(-1 / 0.8, np.inf, 1, 0.8, (1000, 2000), random_state=rng)
    b = rng.normal(1, 1, a.shape)
    m = draws.intercept.values + slopes[0] * np.log(a) + slopes[1] * b**2 + slopes[2] * a * b
    assert_allclose(result["mean"], m.mean(), atol=0.01)
    assert_allclose(result.env_var, m.var(axis=0).mean(), rtol=0.06)
    assert_allclose(result.band.sel(level=0.9)[0], np.quantile(m, [0.05, 0.95]), atol=0.08)


@pytest.mark.parametrize("model", [bd.Logistic, bd.Linear])
def test_a_new_group_is_integrated_out(model, given_draws, series, draws):
    rng, is_binary = np.random.default_rng(0), model is bd.Logistic
    known = rng.normal([1, -1], 0.1, (2000, 2))
    others = {"tau": draws.tau.values, "group_intercept": known, "sigma": draws.sigma.values}
    formula = f"{'seen' if is_binary else 'growth'} ~ a + (1|site)"
    idata = given_draws(model(formula), series, draws.intercept.values, [draws.a.values], **others)
    new = pd.DataFrame({"year": 2030, "a": 2.0, "site": ["north", "west"]})
    result = bd.forecast(idata, new, "year", {"a": 1.0}).isel(year=0)
    z = stats.norm.ppf((np.arange(60) + 0.5) / 60)
    z /= z.std()
    environment = draws.intercept.values + draws.a.values * (2 + z[:, None])
    for site, intercepts in (("north", known[None, :, 0]), ("west", z[:, None] * draws.tau.values)):
        eta = intercepts[:, None] + environment  # (intercept, driver, draw)
        m, found = special.expit(eta) if is_binary else eta, result.sel(site=site)
        assert_allclose(found.param_var, m.mean(axis=(0, 1)).var(), rtol=0.02)
        assert_allclose(found.group_var, m.mean(axis=1).var(axis=0).mean(), rtol=0.02)
        assert_allclose(found.env_var, m.var(axis=1).mean(), rtol=0.02)
        assert_allclose(
            [found.lower, found.upper], np.quantile(m, [0.05, 0.95]), atol=0.05 * m.std()
        )
        total = m.mean() * (1 - m.mean()) if is_binary else m.var() + (draws.sigma**2).mean()
        assert_allclose(bd.decompose_uncertainty(found).total_var, total, rtol=0.005)
        if not is_binary:
            y = m + draws.sigma.values * rng.normal(size=m.shape)
            assert_allclose(found.obs_upper, np.quantile(y, 0.95), atol=0.03)
    assert "group_var" not in bd.forecast(idata, new, "year", include_group=False)


def test_ar1_errors_match_a_simulation_of_the_process(given_draws, series, draws, future):
    intercept, a, _, sigma, _, rho = draws.to_numpy().T
    model = bd.Linear("growth ~ a", ar1="year")
    idata = given_draws(model, series[::-1], intercept, [a], sigma=sigma, rho=rho)
    result = bd.forecast(idata, future[:6])
    parts, rng = bd.decompose_uncertainty(result), np.random.default_rng(0)
    error = series.growth.iloc[-1] - intercept - a * 5
    innovation = sigma * np.sqrt(1 - rho**2)
    for row in future[:6].itertuples():
        error = rho * error + innovation * rng.normal(size=(500, 2000))
        y, found = intercept + a * row.a + error, result.sel(year=row.year)
        assert_allclose(found["mean"], y.mean(), atol=0.005)
        assert_allclose(parts.total_var.sel(year=row.year), y.var(), rtol=0.01)
        assert_allclose(
            found.temporal_var + found.residual_var, error.var(axis=0).mean(), rtol=0.01
        )
        assert_allclose(
            [found.obs_lower, found.obs_upper], np.quantile(y, [0.05, 0.95]), atol=0.015
        )
    assert parts.temporal_var[0] == 0
    assert_allclose(parts.residual_var, np.mean(innovation**2))


def test_an_ensemble_is_an_equal_mixture_of_its_members(logistic, future):
    members = {"cool": future.assign(a=future.a - 1), "hot": future.assign(a=future.a + 2, b=-1.0)}
    long = pd.concat(members, names=["gcm"]).reset_index("gcm").sample(frac=1, random_state=0)
    result = bd.forecast(logistic, long, "year", ensemble="gcm")
    p = xr.concat([bd.predict_draws(logistic, part) for part in members.values()], "gcm")
    assert_allclose(result.env_var, p.var("gcm").mean(["chain", "draw"]))
    assert_allclose(result.lower, p.quantile(0.05, ["gcm", "chain", "draw"]), atol=0.002)
    layers = long.set_index(["gcm", "year"]).to_xarray()
    assert_allclose(
        bd.forecast(logistic, layers, "year", ensemble="gcm", draws=2000).sd, result.sd, 1e-5
    )
    central = bd.forecast(logistic, long, "year", ensemble="gcm", include_env=False)
    assert_allclose(
        central["mean"], bd.predict(logistic, future.assign(a=future.a + 0.5, b=-0.25))["mean"]
    )
    with pytest.raises(ValueError, match="same times"):
        bd.forecast(logistic, long[1:], "year", ensemble="gcm")


def test_a_map_of_bart_is_near_brute_force(bart, warming):
    noise, rng = {"bio1": 0.7, "bio12": 60}, np.random.default_rng(0)
    layers = warming.isel(time=[0, 5], y=slice(3, 9), x=slice(5, 10))
    result = bd.forecast(bart, layers, env_noise=noise)
    jitter = {k: xr.DataArray(rng.normal(0, sd, 600), dims="copy") for k, sd in noise.items()}
    p = bd.predict_draws(
        bart, layers.assign({k: layers[k] + z - z.mean() for k, z in jitter.items()})
    )
    over = ["chain", "draw", "copy"]
    width = p.quantile([0.05, 0.95], over).diff("quantile").squeeze(drop=True)
    assert abs(result["mean"] - p.mean(over)).max() < 0.015
    assert np.sqrt(((result.upper - result.lower - width) ** 2).mean()) < 0.015
    assert_allclose(result.env_var.mean(), p.var("copy").mean(), rtol=0.1)
    assert_allclose(result.param_var.mean(), p.mean("copy").var(over[:2]).mean(), rtol=0.06)


def test_lazy_layers_tables_and_cores_agree(bart, warming):
    options = {"env_noise": {"bio1": np.linspace(0.1, 1, 8)}, "draws": 40, "noise_points": 8}
    eager = bd.forecast(bart, warming, cores=1, **options)
    lazy = bd.forecast(bart, warming.chunk(x=7), **options)
    life = bd.shelf_life(lazy)
    assert life["horizon"].chunks
    xr.testing.assert_allclose(life.compute(), bd.shelf_life(eager))
    xr.testing.assert_identical(bd.forecast(bart, warming, cores=2, **options), eager)
    assert (life["cause"].isnull() == warming["bio4"].isnull()).all()
    cell = warming.isel(y=6, x=9)
    table = cell.to_dataframe().assign(soil={1: "clay", 5: "loam", 14: "sand"}[cell.soil.item()])
    from_table = bd.forecast(bart, table, "time", **options)
    assert_allclose(from_table.upper, eager.upper.isel(y=6, x=9), rtol=1e-5)


def test_a_missing_driver_gives_nan_in_that_row_alone(linear, future):
    future = future.assign(a=future.a.mask(future.year == 2025), sd=[np.nan] + [0.3] * 19)
    result = bd.forecast(linear, future, "year", {"a": "sd"}, draws=40)
    for name in ("mean", "obs_lower", "residual_var"):
        assert list(result.year[result[name].isnull()]) == [2021, 2025]


@pytest.mark.parametrize("family", ["poisson", "negative_binomial"])
@pytest.mark.parametrize("tau", [None, 0.5])
def test_counts_match_simulated_observations(family, tau):
    rng = np.random.default_rng(0)
    eta = rng.normal(np.log([0.5, 8, 3000])[:, None, None], 0.3, (3, 8, 500))
    alpha = rng.uniform(3, 9, (1, 1, 500))
    parameters = alpha if family == "negative_binomial" else None
    mixture = Mixture(family_named(family), eta, parameters, tau and np.full((1, 1, 500), tau))
    mean = np.exp(eta + (tau or 0) * rng.normal(size=(100, 3, 8, 500)))
    if family == "negative_binomial":
        mean = rng.gamma(alpha, mean / alpha)
    y, moments = rng.poisson(mean), mixture.moments()
    total = moments.pop("mean").var(axis=1) + sum(moments.values()).mean(axis=1)
    assert_allclose(total, y.var(axis=(0, 2, 3)), rtol=0.03)
    expected = np.quantile(y, [0.05, 0.95], axis=(0, 2, 3)).T
    assert_allclose(new_observation(mixture).intervals(np.array([0.9]))[:, 0], expected, rtol=0.04)


@pytest.mark.parametrize("alpha", [None, 0.3, 5, 1e4])
@pytest.mark.parametrize(("points", "spread"), [(1, 0), (32, 0.3), (32, 2)])
def test_count_quantiles_and_probabilities_match_the_exact_mixture(alpha, points, spread):
    rng, levels = np.random.default_rng(0), np.array([0.5, 0.9])
    drivers = spread * special.ndtri((rng.permutation(points) + 0.5) / points)[:, None]
    eta = drivers + rng.normal(
        np.log([0.01, 3, 28, 40, 900, 1e6])[:, None, None], 0.05, (6, 1, 200)
    )
    exact, slack, parameters = stats.poisson(np.exp(eta)), 4e-4, None
    if alpha:
        parameters, slack = alpha * rng.uniform(0.5, 2, (1, 1, 200)), 0.005
        exact = stats.nbinom(a := parameters[0], a / (a + np.exp(eta)))
    family = family_named("negative_binomial" if alpha else "poisson")
    observation = new_observation(Mixture(family, eta, parameters))
    found = observation.intervals(levels).reshape(6, 4)
    for counts, tail in zip(found.T, [0.25, 0.75, 0.05, 0.95], strict=True):
        short, reached = (exact.cdf(counts[:, None, None] - k).mean(axis=(1, 2)) for k in (1, 0))
        assert (short < tail + slack).all() and (reached > tail - slack).all()
        assert_allclose(observation.tail_chances(counts)[0], short, atol=slack)


def test_one_vast_tau_spoils_neither_the_mean_count_nor_its_interval(given_draws, series):
    ones, tau = np.ones(400), np.append(np.full(399, 0.5), 14)
    others = {"sigma": ones, "tau": tau, "group_intercept": np.zeros((400, 2))}
    model = bd.GLM("year ~ a + (1|site)", family="poisson")
    idata = given_draws(model, series, 0 * ones, [ones], **others)
    new = pd.DataFrame({"a": np.log([4, 1e3, 1e6]), "site": "east"})
    result = bd.forecast(idata, new)
    assert_allclose(result["mean"], np.exp(new["a"] + 0.5**2 / 2), rtol=0.01)
    rng = np.random.default_rng(0)
    rates = np.exp(new[["a"]].to_numpy() + np.tile(tau, 500) * rng.normal(size=200_000))
    expected = np.quantile(rng.poisson(rates.clip(0, 1e15)), [0.05, 0.95], axis=1)
    assert_allclose([result["obs_lower"], result["obs_upper"]], expected, rtol=0.02)


@given(st.integers(0, 999), st.floats(-1e7, 1e7), st.floats(-3, 3), st.floats(0.05, 0.99))
def test_quantile_kernels_hold_for_any_location_and_scale(seed, shift, log_sd, level):
    rng, tail = np.random.default_rng(seed), (1 - level) / 2
    means, sds = shift + rng.standard_t(2, (1, 3, 67)), 10**log_sd * rng.uniform(0.5, 2, (1, 67))
    found = normal_mixture_quantiles(means, sds, np.array([tail]), special.ndtri([tail]))
    assert stats.norm.cdf(found.item(), means, sds).mean() == pytest.approx(tail, abs=5e-4)
    ordered, rank = np.sort(means.ravel()), int(tail * 201 + 1e-6)
    ends = ordered[[rank, -1 - rank]]
    found = sample_intervals(means.reshape(1, -1), np.array([level]))
    assert_allclose(found.ravel(), ends, rtol=0, atol=1e-3 * np.ptp(ends))


def test_fits_by_level_keep_their_dimension(linear, given_draws, series, draws, future):
    slopes = [2 * draws.a.values, draws.b.values]
    steep = given_draws(
        bd.Linear("growth ~ a + b"),
        series,
        draws.intercept.values,
        slopes,
        sigma=draws.sigma.values,
    )
    fits = {"north": linear, "south": steep}
    both = assemble_levels("site", fits)
    own = pd.concat(
        [future[:12].assign(site="south"), future.assign(site="north")], ignore_index=True
    )
    for new in (future, own):
        result = bd.forecast(both, new, "year", {"a": 0.3}, draws=200)
        life = bd.shelf_life(result, {"north": 6, "south": (0, 5)})
        assert bd.decompose_uncertainty(result).total_var.dims == ("site", "year")
        for site, scale in (("north", 6), ("south", 5)):
            alone = bd.forecast(fits[site], future, "year", {"a": 0.3}, draws=200)
            assert life.horizon.sel(site=site) == bd.shelf_life(alone, scale).horizon
    expected = [*bd.predict(steep, future[:12])["mean"], *bd.predict(linear, future)["mean"]]
    assert_allclose(bd.predict(both, own)["mean"], expected)
    repeated = bd.forecast(both, own.iloc[[15, 0, 1, 0]], "year", draws=2000)
    assert_allclose(repeated["mean"], np.take(expected, [15, 0, 1, 0]))
    assert bd.predict_draws(both, future).dims == ("site", "chain", "draw", "obs")
    with pytest.raises(ValueError, match="'west'"):
        bd.predict(both, future.assign(site="west"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"env_noise": {"aa": 1}}, "Did you mean 'a'"),
        ({"env_noise": {"a": -1}}, "at least 0"),
        ({"env_noise": {"a": [1, 2]}}, "one for each row"),
        ({"env_noise": {"a": {2021: 1}}}, "no sd for 2022"),
        ({"env_noise": {"a": 1, "b": 1}, "env_correlation": {("a", "b"): 1.2}}, "-1 to 1"),
        ({"env_noise": {"a": 1}, "env_correlation": {("a", "b"): 0.2}}, "env_noise named 'b'"),
        ({"env_noise": {"a": pd.Series([1, 2], [2021, 2021])}}, "repeats a time"),
        ({"env_noise": {"a": 1, "b": 1}, "env_correlation": np.eye(2)}, "is a DataFrame"),
        ({"time": "yaer"}, "Did you mean 'year'"),
        ({"ci_prob": 90}, "between 0 and 1"),
        ({"draws": 0}, "at least 2"),
    ],
)
def test_bad_requests_are_refused(linear, future, options, message):
    with pytest.raises(ValueError, match=message):
        bd.forecast(linear, future, **{"time": "year"} | options)


def test_ar1_likelihoods_and_simulations_follow_each_series(given_draws, series):
    table, ones = series[:10].sample(frac=1, random_state=0), np.ones(8000)
    table = table.assign(year=table.year.replace({1990: 1991}))
    others = {
        "sigma": 2 * ones,
        "rho": -0.8 * ones,
        "tau": ones,
        "group_intercept": np.zeros((8000, 2)),
    }
    model = bd.Linear("growth ~ a + (1|site)", ar1="year")
    idata = given_draws(model, table, 0 * ones, [ones], **others)
    year, site, errors = (
        table.year.values,
        table.site.factorize()[0],
        (table.growth - table.a).values,
    )
    covariance = 4 * (-0.8) ** abs(year - year[:, None]) * (site == site[:, None])
    simulated = bd.posterior_predictive(idata).posterior_predictive["response"].values
    assert_allclose(np.cov(simulated.reshape(-1, 10).T), covariance, atol=0.25)
    joint = stats.multivariate_normal(cov=covariance).logpdf(errors)
    rest = [np.arange(10) != i for i in range(10)]
    expected = [
        joint - stats.multivariate_normal(cov=covariance[r][:, r]).logpdf(errors[r]) for r in rest
    ]
    assert_allclose(bd.log_likelihood(idata).log_likelihood["response"][0, 0], expected)
    ahead = bd.forecast(
        idata, pd.DataFrame({"year": 1992, "a": 0, "site": ["north", "south", "west"]})
    )
    last = table.assign(error=errors).set_index("year").error
    assert_allclose(
        ahead["mean"].squeeze(), [(-0.8) ** 3 * last[1989], -0.8 * last[1991], 0], atol=1e-9
    )


def test_members_may_share_a_label(logistic, future):
    layers = future.set_index("year").to_xarray()
    runs = xr.concat([layers + shift for shift in (0, 1, 2, 3)], pd.Index(list("ppqq"), name="gcm"))
    found = bd.forecast(logistic, runs, "year", ensemble="gcm")
    xr.testing.assert_equal(
        found, bd.forecast(logistic, runs.drop_vars("gcm"), "year", ensemble="gcm")
    )


def test_uncertain_drivers_reach_the_offset(given_draws, series):
    ones = np.ones(40)
    idata = given_draws(bd.Linear("growth ~ a + offset(a)"), series, 0 * ones, [ones], sigma=ones)
    assert_allclose(bd.forecast(idata, series[:1], env_noise={"a": 0.5}).env_var, 1)
    two = pd.DataFrame({"a": [1.0, 3.0], "gcm": ["p", "q"]})
    assert_allclose(bd.forecast(idata, two, ensemble="gcm", include_env=False)["mean"], 4)


def test_names_may_be_levels_of_the_index(linear, logistic, future):
    table = pd.concat({"p": future, "q": future.assign(a=3.0)}, names=["site"]).reset_index("site")
    table["sd"] = np.linspace(0.1, 1, 40)
    indexed, options = table.set_index(["site", "year"]), {"series": "site", "draws": 40}
    expected = bd.forecast(linear, table, "year", {"a": "sd"}, **options)
    assert bd.forecast(linear, indexed, "year", {"a": indexed["sd"]}, **options).equals(expected)
    both = assemble_levels("site", {"p": linear, "q": linear})
    by_level = bd.forecast(both, indexed, "year", {"a": "sd"}, **options)
    assert_allclose(by_level.obs_upper, expected.obs_upper)
    assert_allclose(bd.predict(both, indexed)["mean"], bd.predict(linear, table)["mean"])
