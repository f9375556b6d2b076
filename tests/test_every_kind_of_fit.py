"""Every analysis on every kind of fit, against brute force from `predict_draws`."""

from dataclasses import dataclass
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special, stats
from sklearn.metrics import roc_auc_score

import bayesdm as bd
from bayesdm.posterior.fit import Fit

SAMPLE = ("chain", "draw")
SHORT = {"chains": 2, "draws": 8, "tune": 10, "thin": 1}


@bd.register_term
@dataclass(frozen=True)
class Wave(bd.BasisTerm):
    kind = "wave"

    def basis(self, values):
        return np.column_stack([np.sin(3 * values), np.abs(values)])


@bd.register_family
class Geometric(bd.Family):
    name, links, is_discrete = "geometric_failures", ("log",), True

    def distribution(self, mean, dispersion=None, size=None):
        return stats.geom(1 / (1 + mean), loc=-1)


@cache
def sites(seed=0, rows=80):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "road"])
    table = table.assign(x=rng.uniform(0, 5, rows), y=rng.uniform(40, 45, rows))
    table = table.assign(g=rng.choice(list("pqr"), rows), h=rng.choice(list("uv"), rows))
    eta = table["a"] + 0.5 * np.sin(table["x"])
    chance, trials = special.expit(1.5 * eta), rng.integers(1, 9, rows)
    table = table.assign(
        site=np.arange(rows) + 1000 * seed,
        year=2000 + seed + np.arange(rows) % 4,
        seen=rng.binomial(1, chance),
        growth=eta + rng.normal(0, 0.5, rows),
        count=rng.poisson(np.exp(eta)),
        amount=rng.gamma(3, np.exp(eta) / 3),
        sown=trials,
        grown=rng.binomial(trials, chance),
        weight=rng.integers(1, 4, rows),
        gappy=table["a"].mask(rng.random(rows) < 0.2),
    )
    table.attrs = {"crs": "EPSG:4326"}
    return table.assign(catch=table["amount"] * table["seen"], brood=table["count"] + 1)


def bart(formula, **settings):
    return bd.BART(formula, trees=6, **settings)


MODELS = {
    "line_beside_trees": bart("growth ~ a + b + linear(a) + (1|g) + (1|h)", weights="weight"),
    "own_term": bart("seen ~ a + b + wave(a) + (b|g)", weights="weight"),
    "own_family": bd.GLM("count ~ s(a) + b", family="geometric_failures"),
    "field": bart("count ~ a + b + field() + offset(log(sown))", family="negative_binomial"),
    "time": bart("seen ~ a + b + walk(year, slope=a) + field(time=year) + field(slope=b)"),
    "binomial": bd.GLM("grown ~ a * b", family="binomial", trials="sown"),
    "gamma_gaps": bart("amount ~ a + gappy", family="gamma"),
    "truncated": bart("brood ~ a + b", family="truncated_negative_binomial"),
    "point_process": bart("seen ~ a + b + bias(road)", family="point_process"),
    "hurdle": bd.Hurdle(bart("catch ~ a + (1|g)"), bd.GLM("catch ~ a + b", family="gamma")),
    "occupancy": bd.Occupancy(bart("seen ~ a + b"), bd.Logistic("seen ~ day"), site="site"),
    "ensemble": bd.Ensemble([bart("growth ~ a + b"), bd.Linear("growth ~ a")], "random", 2),
}


def observations(name, seed=0):
    table = sites(seed)
    if name == "point_process":
        return table.assign(quadrature_area=1.0)
    if name != "occupancy":
        return table
    visits, rng = table.loc[table.index.repeat(3)], np.random.default_rng(seed)
    found = rng.binomial(visits["seen"], 0.6)
    return visits.assign(day=rng.normal(size=len(visits)), seen=found).reset_index(drop=True)


@cache
def fitted(name):
    return MODELS[name].refit(observations(name), 1, **SHORT)


def draws(name, table, scale="response", **options):
    return bd.predict_draws(fitted(name), table, scale, cores=1, **options)


def assert_summarises(result, values, tolerance=1e-5):
    assert_allclose(result["mean"], values.mean(SAMPLE), tolerance, tolerance)
    assert_allclose(result["upper"], values.quantile(0.95, SAMPLE), tolerance, tolerance)


each_kind = pytest.mark.parametrize("name", MODELS)


@each_kind
@pytest.mark.parametrize("scale", ["response", "link"])
def test_curves_and_their_maps_average_the_predictions(name, scale):
    fit, grid = fitted(name), [-4.0, -0.7, 0.3, 1.1]
    everywhere = [draws(name, sites().assign(a=value), scale) for value in grid]
    is_weighted = bool(getattr(MODELS[name], "weights", None))
    weights = xr.DataArray(np.where(is_weighted, sites()["weight"], 1), dims="obs")
    average = xr.concat(everywhere, "a").weighted(weights).mean("obs")
    assert_summarises(bd.partial_dependence(fit, "a", grid=grid, scale=scale), average)
    on_map = bd.spatial_partial(fit, pd.DataFrame({"a": grid}), "a", scale=scale)
    assert_summarises(on_map, average, 2e-3)
    each = bd.individual_curves(fit, "a", grid=grid, scale=scale, n=80)
    assert_summarises(each.transpose("a", "obs"), xr.concat(everywhere, "a"))


@each_kind
def test_a_contrast_compares_the_average_predictions(name):
    new = sites(1)[:10].drop(columns="weight")
    before, after = (draws(name, new.assign(a=value)).mean("obs") for value in (-0.5, 1))
    result = bd.contrast(fitted(name), {"a": -0.5}, {"a": 1}, new)
    assert_summarises(result.sel(quantity="difference"), after - before, 1e-4)
    assert "16 draws are too few" in str(bd.summary(fitted(name))).replace("\n" + " " * 10, " ")


@each_kind
def test_the_limiting_factor_gains_what_predictions_gain(name):
    new = sites(1)[:10]
    result = bd.limiting_factor(fitted(name), new, predictors=["a"], reference={"a": 1.5})
    gain = draws(name, new.assign(a=1.5)) - draws(name, new)
    is_limiting = result["factor"] == 1
    assert is_limiting.any()
    assert_allclose(result["gain_mean"], gain.mean(SAMPLE).where(is_limiting, 0), 1e-4, 1e-5)


def densities(name, table):
    """Of each observation in each draw, from SciPy."""
    fit, mean = fitted(name), draws(name, table)

    def column(key):
        return xr.DataArray(table[key].to_numpy(), dims="obs")

    def apply(function, *arguments):
        return xr.apply_ufunc(function, *arguments)

    def gamma(y, mean, shape):
        return apply(stats.gamma.pdf, y, shape, 0, mean / shape)

    def counts(y, mean):
        alpha = fit["posterior"]["alpha"]
        return apply(stats.nbinom.pmf, y, alpha, alpha / (alpha + mean))

    match name:
        case "line_beside_trees":
            return apply(stats.norm.pdf, column("growth"), mean, fit["posterior"]["sigma"])
        case "ensemble":
            sigmas = np.array(
                [Fit(fit).component(key).family_parameters for key in ("BART", "Linear")]
            )
            member, source = fit["posterior"]["member"], fit["posterior"]["source"]
            sigma = member.copy(data=sigmas[member, source])
            return apply(stats.norm.pdf, column("growth"), mean, sigma)
        case "own_term" | "time":
            return apply(stats.bernoulli.pmf, column("seen"), mean)
        case "own_family":
            return apply(stats.geom.pmf, column("count") + 1, 1 / (1 + mean))
        case "field":
            return counts(column("count"), mean)
        case "binomial":
            return apply(stats.binom.pmf, column("grown"), column("sown"), mean)
        case "gamma_gaps":
            return gamma(column("amount"), mean, fit["posterior"]["shape"])
        case "truncated":
            uncut = np.exp(draws(name, table, "link"))
            return counts(column("brood"), uncut) / (1 - counts(0, uncut))
        case "hurdle":
            chance = draws(name, table, component="presence")
            positive = gamma(column("catch"), mean / chance, fit["posterior"]["amount_shape"])
            return xr.where(column("catch") > 0, chance * positive, 1 - chance)
    found = draws(name, table, component="detection")
    visit = xr.where(column("seen") == 1, found, 1 - found).assign_coords(site=column("site"))
    occupied = mean.assign_coords(site=column("site")).groupby("site").mean()
    never = table.groupby("site")["seen"].max().to_xarray() == 0
    return (occupied * visit.groupby("site").prod() + (1 - occupied) * never).rename(site="obs")


@pytest.mark.parametrize("name", [name for name in MODELS if name != "point_process"])
def test_log_scores_and_likelihoods_equal_scipy(name):
    fit, training, new = fitted(name), observations(name), observations(name, 1)
    is_weighted = getattr(MODELS[name], "weights", None)
    pointwise = np.log(densities(name, new).mean(SAMPLE))
    expected = np.average(pointwise, weights=new["weight"] if is_weighted else None)
    assert bd.evaluate(fit, new).loc["log_score", "estimate"] == pytest.approx(expected, 1e-4)
    if name != "ensemble":
        found = bd.log_likelihood(fit)["log_likelihood"]["response"]
        expected = np.log(densities(name, training)).transpose(*found.dims).to_numpy()
        weights = training["weight"].to_numpy() if is_weighted else 1
        assert_allclose(found, expected * weights, 1e-3, 1e-4)


@pytest.mark.parametrize("name", ["line_beside_trees", "own_term"])
def test_a_weight_of_two_scores_as_two_rows(name):
    new = sites(1)
    repeated = new.loc[new.index.repeat(new["weight"])].drop(columns="weight")
    weighted, plain = (bd.evaluate(fitted(name), rows) for rows in (new, repeated))
    assert_allclose(weighted[["estimate", "upper"]], plain[["estimate", "upper"]], 1e-6)


def test_a_point_process_is_ranked_without_its_bias():
    fit, survey = fitted("point_process"), sites(1).drop(columns="road")
    predicted = bd.predict(fit, survey)["mean"]
    scores = bd.evaluate(fit, survey)["estimate"]
    assert scores["auc"] == pytest.approx(roc_auc_score(survey["seen"], predicted))
    assert_allclose(bd.range_map(fit, survey)["in_range"], predicted >= scores["threshold"])


@each_kind
def test_a_forecast_has_the_moments_and_intervals_of_its_draws(name):
    fit, new = fitted(name), sites()[:6]
    futures = pd.concat({"cool": new, "warm": new.assign(a=new["a"] + 1)}, names=["gcm", None])
    result = bd.forecast(fit, futures.reset_index("gcm"), ensemble="gcm").sortby("obs")
    expected = xr.concat([draws(name, futures.loc[gcm]) for gcm in ("cool", "warm")], "gcm")
    over = ("gcm", *SAMPLE)
    assert_allclose(result["mean"], expected.mean(over), 1e-5, 1e-6)
    assert_allclose(result["env_var"], expected.var("gcm").mean(SAMPLE), 1e-3, 1e-6)
    parts = bd.decompose_uncertainty(result)
    assert_allclose(parts["total_var"] - parts["residual_var"], expected.var(over), 1e-3, 1e-6)
    upper = expected.quantile(0.95, over, method="inverted_cdf")
    assert_allclose(result["upper"], upper, 0.01, 0.01)


@pytest.mark.parametrize(
    "name", ["own_family", "field", "binomial", "gamma_gaps", "truncated", "hurdle"]
)
def test_a_new_observation_is_forecast_as_the_family_simulates_it(name):
    fit, rows = fitted(name), sites()[:4]
    result = bd.forecast(fit, rows)
    simulated = [bd.posterior_predictive(fit, seed)["posterior_predictive"] for seed in range(30)]
    y = np.concatenate([each["response"].to_numpy().reshape(-1, 80)[:, :4] for each in simulated])
    y = y / (rows["sown"].to_numpy() if name == "binomial" else 1)
    total = bd.decompose_uncertainty(result)["total_var"]
    assert np.mean(y.var(axis=0) / total) == pytest.approx(1, abs=0.25)
    bound = result["obs_upper"].to_numpy()
    # From so few draws a bound may rest on 256 simulated values, whose share has an sd of 0.014.
    assert (y < bound).mean() < 0.985 and (y <= bound).mean() > 0.915


@pytest.mark.parametrize(
    ("name", "sources", "parts"),
    [
        ("line_beside_trees", ["linear", "group_g", "group_h"], ["group_g", "group_h", "linear"]),
        ("own_term", ["wave(a)", "group", "group_slope_b"], ["group", "group_slope_b", "wave_a"]),
        ("field", ["field"], ["field"]),
        ("hurdle", ["group"], ["group"]),
        ("ensemble", ["disagreement"], ["model"]),
    ],
)
def test_each_term_has_a_part_of_the_variance(name, sources, parts):
    fit = fitted(name)
    shares = bd.variance_partition(fit)["mean"].sel(measure="share").to_series()
    assert list(shares.index) == ["environment", *sources, "residual"]
    assert shares.sum() == pytest.approx(1)
    new = sites(1)[:3].drop(columns=["g", "h"])
    found = bd.decompose_uncertainty(bd.forecast(fit, new, env_noise={"b": 0.3}, noise_points=8))
    assert list(found) == [f"{part}_var" for part in ("param", "env", *parts, "residual", "total")]
    assert (found.to_dataarray() >= 0).all()


def test_a_field_has_its_variance_over_the_rows_and_is_said_to_be_fixed():
    fit = fitted("field")
    field = draws("field", sites(), "link") - draws("field", sites(), "link", include_field=False)
    found = bd.variance_partition(fit)["mean"].sel(measure="variance", source="field")
    assert_allclose(found, field.var("obs").mean(), 1e-3)
    assert "held fixed" in bd.forecast(fit, sites(1)[:2]).attrs["field"]
    assert "field_var" not in bd.forecast(fit, sites(1)[:2], include_field=False)


@each_kind
def test_refits_score_held_out_rows(name):
    fit = fitted(name)
    importance = bd.importance(fit, permutations=1, cores=1)
    assert importance.attrs["rows"] == "held-out"
    assert importance["mean"].idxmax() in ("a", "gappy")
    table, model = observations(name), MODELS[name]
    scores = bd.cross_validate(model, table, folds=table["site"] % 2, cores=1, **SHORT)
    held_out = pd.DataFrame(scores.attrs["held_out"])
    assert len(held_out) == 80 and np.isfinite(scores["log_score"].item())
    assert bd.diagnose(fit, quiet=True).attrs["run_longer"]
