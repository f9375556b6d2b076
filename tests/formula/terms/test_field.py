"""The spatial field against an exact Gaussian process, and as users meet it."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special
from scipy.spatial.distance import cdist

import bayesdm as bd
from bayesdm.formula.terms.field.term import FIRST_KNOTS, Field
from bayesdm.geo.crs import transform_points
from bayesdm.posterior.fit import Fit

MODEL = bd.GLM("z ~ field()", priors={"Intercept": bd.Prior(sigma=2)})
QUIET = {"progressbar": False, "cores": 1}


def matern(a, b, field_range, smoothness):
    x = np.sqrt(8 * smoothness) * cdist(a, b).clip(1e-9) / field_range
    return (
        2 ** (1 - smoothness)
        / special.gamma(smoothness)
        * x**smoothness
        * special.kv(smoothness, x)
    )


def survey(sites, wavelength=40.0, noise=0.3):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.uniform(0, 100, (sites, 3)), columns=["x", "y", "a"])
    table["truth"] = np.sin(2 * np.pi * table[["x", "y"]] / wavelength).sum(axis=1)
    return table.assign(z=table["truth"] + rng.normal(0, noise, sites))


def field_of(table, formula="z ~ field()"):
    return bd.GLM(formula).prepare(table).design.terms_of(Field)[0]


@pytest.fixture(scope="module")
def small():
    table = survey(30, wavelength=120)
    table = pd.concat([table, table.assign(z=2 * table["truth"] - table["z"])], ignore_index=True)
    return table, MODEL.refit(table, 0, chains=2, draws=900)


def test_the_posterior_is_that_of_a_dense_gaussian_process(small):
    """The exact answer is by importance sampling, from a wide normal around the draws."""
    (table, fit), rng = small, np.random.default_rng(1)
    names = ["field_sd", "field_range", "field_smoothness", "sigma"]
    draws = np.log([fit["posterior"][name].to_numpy().ravel() for name in names])
    normals = rng.normal(size=(1500, 4))
    logs = draws.mean(axis=1) + 1.4 * normals @ np.linalg.cholesky(np.cov(draws)).T
    sites, z = table[["x", "y"]].to_numpy()[:30], table["z"].to_numpy()
    new = np.array([sites[0], [50, 50], [115, 40], [900, 900]])
    lowest, tail = field_of(table).extent / 25, np.log(0.05)
    longest = MODEL.plan(MODEL.prepare(table)).blocks[-1].longest_range
    exact, weights = [], []
    for sd, field_range, smoothness, sigma in np.exp(logs):
        among = 4 + sd**2 * np.tile(matern(sites, sites, field_range, smoothness), (2, 2))
        among += sigma**2 * np.eye(60)
        between = 4 + sd**2 * np.tile(matern(new, sites, field_range, smoothness), 2)
        solved = np.linalg.solve(among, np.column_stack([z, between.T]))
        exact.append([between @ solved[:, 0], 4 + sd**2 - (between @ solved[:, 1:]).diagonal()])
        prior = tail * (sd / (3 * z.std(ddof=1)) + lowest / field_range) + np.log(sd / field_range)
        prior += (
            np.log(sigma) - 2 * np.log1p(sigma**2 / z.var(ddof=1) / 3) - 2 * np.log(smoothness) ** 2
        )
        prior -= np.inf if field_range > longest else 0
        weights.append(prior - (z @ solved[:, 0] + np.linalg.slogdet(among)[1]) / 2)
    weights = special.softmax(weights + np.square(normals).sum(axis=1) / 2)
    spread = np.sqrt(weights @ (logs - weights @ logs) ** 2)
    np.testing.assert_allclose((draws.mean(axis=1) - weights @ logs) / spread, 0, atol=0.2)
    np.testing.assert_allclose(draws.std(axis=1), spread, rtol=0.15)

    means, variances = np.transpose(exact, (1, 0, 2))
    sd = np.sqrt(weights @ (variances + (means - weights @ means) ** 2))
    found = bd.predict(fit, pd.DataFrame(new, columns=["x", "y"]), **QUIET)
    np.testing.assert_allclose((found["mean"] - weights @ means) / sd, 0, atol=0.15)
    np.testing.assert_allclose(found["sd"], sd, rtol=0.1)


def test_draws_depend_on_the_place_alone(small, tmp_path):
    axis = np.linspace(-50, 150, 9)
    layers = xr.Dataset({"a": (("y", "x"), np.ones((9, 9)))}, {"y": axis, "x": axis})
    bd.save(small[1], tmp_path / "fit.nc")
    whole = bd.predict_draws(small[1], layers, **QUIET).sel(chain=[1], draw=slice(5, 50))
    subset = bd.load(tmp_path / "fit.nc").sel(chain=[1], draw=slice(5, 50))
    chunked = bd.predict_draws(subset, layers.chunk(x=4, y=5), **QUIET)
    np.testing.assert_allclose(chunked, whole, atol=1e-4)
    rows = bd.predict_draws(subset, layers.to_dataframe().reset_index(), **QUIET)
    np.testing.assert_allclose(rows.to_numpy().reshape(whole.shape), whole, atol=1e-4)


def test_far_from_data_draws_are_smooth_and_as_wide_as_the_prior(small):
    fit = Fit(small[1])
    new = pd.DataFrame({"x": [2000, 2000.5, np.nan], "y": 0.0})
    draws, without = (
        bd.predict_draws(fit.idata, new, include_field=flag, **QUIET) for flag in (True, False)
    )
    field = (draws - without).to_numpy().reshape(-1, 3) / fit.parameter("field_sd")[:, None]
    assert field[:, 0].std() == pytest.approx(1, abs=0.06)
    assert np.corrcoef(field[:, :2].T)[0, 1] > 0.98
    assert np.isnan(field[:, 2]).all()
    alone = bd.predict_field(fit.idata, new, **QUIET)
    np.testing.assert_allclose(
        alone["mean"], (draws - without).mean(["chain", "draw"], skipna=False), atol=1e-4
    )


def test_a_short_range_gets_more_knots_and_a_stray_site_costs_none():
    table = survey(1100, wavelength=16)
    table.loc[0, "x"] *= 1000
    fit = MODEL.refit(table[:900], 0, chains=1, tune=20, draws=60)
    assert fit["posterior"].sizes["knot"] > 1.5 * FIRST_KNOTS
    assert field_of(table).extent == pytest.approx(field_of(table[1:]).extent, rel=0.2)
    found, truth = bd.predict(fit, table[900:], **QUIET), table["truth"][900:].to_numpy()
    assert np.sqrt(np.square(found["mean"] - truth).mean()) < 0.45
    assert ((found["lower"] < truth) & (truth < found["upper"])).mean() > 0.83


def test_degrees_across_the_antimeridian_give_the_same_field_as_metres():
    metres = survey(60).assign(x=lambda t: 7.8e5 + 1000 * t["x"], y=lambda t: 8.1e6 + 1000 * t["y"])
    metres.attrs["crs"] = "EPSG:32760"
    lon, lat = transform_points(metres["x"], metres["y"], "EPSG:32760", "EPSG:4326")
    assert lon.min() < 0 < lon.max()
    degrees = pd.DataFrame({"lon": lon, "lat": lat, "z": metres["z"]})
    assert field_of(degrees).extent == pytest.approx(field_of(survey(60)).extent, rel=0.01)
    fit = MODEL.refit(degrees, 0, chains=1, tune=10, draws=20)
    means = [bd.predict(fit, new, **QUIET)["mean"] for new in (degrees, metres)]
    np.testing.assert_allclose(*means, atol=1e-4)
    with pytest.raises(ValueError, match="another CRS"):
        bd.predict(fit, pd.DataFrame(metres.to_dict()), **QUIET)


@pytest.mark.parametrize("names", [("lon", "lat"), ("x", "y")])
def test_degrees_are_refused_by_a_wide_field_in_metres_without_a_crs(names):
    """Such rows are within a few widths of the data, and would get the prior without a word."""
    metres = survey(30).assign(x=lambda t: 3e5 + 5000 * t["x"], y=lambda t: 4e6 + 5000 * t["y"])
    fit = MODEL.refit(metres, 0, chains=1, tune=5, draws=5)
    with pytest.raises(ValueError, match="another CRS"):
        bd.predict(fit, pd.DataFrame([[-4.0, 38.0]], columns=names), **QUIET)


def test_trees_and_a_field_each_take_their_own_signal():
    table = survey(400, wavelength=70)
    table["z"] += 2 * (table["a"] > 50)
    fit = bd.BART("z ~ . + field()", trees=30).refit(
        table.drop(columns="truth"), 0, chains=1, thin=3
    )
    assert Fit(fit).design.names == ["a"]
    assert (
        np.corrcoef(bd.predict_field(fit, table[["x", "y"]], **QUIET)["mean"], table["truth"])[0, 1]
        > 0.97
    )
    low, high = bd.predict(fit, pd.DataFrame({"a": [25, 75]}), include_field=False, **QUIET)["mean"]
    assert float(high - low) == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(x=1.0, y=2.0), "one place"),
        (lambda t: t.drop(columns="x"), "no numeric coordinates"),
        (lambda t: t.rename(columns={"x": "lon", "y": "lat"}), "beyond the pole"),
    ],
)
def test_coordinates_that_cannot_serve_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        field_of(change(survey(50)))


def test_rows_without_a_place_are_left_out_aloud(small):
    table = survey(50)
    table.loc[3, "y"] = np.nan
    with pytest.warns(UserWarning, match=r"Left out 1 of 50 rows .*y: 1"):
        field_of(table)
    with pytest.raises(ValueError, match="include_field=False"):
        bd.predict(small[1], table[["a"]], **QUIET)


def test_named_columns_do_not_take_the_crs_of_a_longitude_beside_them():
    table = survey(50).assign(lon=lambda t: 10 + t["x"] / 80, lat=lambda t: 45 + t["y"] / 111)
    in_km = field_of(table, "z ~ field(x, y)")
    assert in_km.places.crs is None
    assert field_of(table, "z ~ field(lat, lon)").extent == pytest.approx(in_km.extent, rel=0.05)


@pytest.mark.parametrize(("spread", "least", "most"), [(0.5, 0.35, 0.55), (200, 0.8, 1)])
def test_the_prior_allows_a_range_that_spans_tight_clusters(spread, least, most):
    rng = np.random.default_rng(0)
    sites = rng.uniform(0, 500, (10, 2)).repeat(15, axis=0) + rng.normal(0, spread, (150, 2))
    table = pd.DataFrame(sites, columns=["x", "y"]).assign(z=rng.normal(size=150))
    block, ranges = MODEL.plan(MODEL.prepare(table)).blocks[-1], np.geomspace(0.01, 3000, 400)
    chance = special.softmax([block.log_prior((1, r, 1)) + np.log(r) for r in ranges])
    assert least < chance[ranges > 30].sum() <= most + 1e-9
