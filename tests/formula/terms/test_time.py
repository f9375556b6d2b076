"""Fields in time, fields of slopes and walks: against a dense Gaussian process, and in use."""

import re

import calibration
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from scipy import special
from scipy.spatial.distance import cdist

import bayesdm as bd
from bayesdm.formula.terms.field.term import Field
from bayesdm.numeric.matern import Shape
from bayesdm.posterior.fit import Fit
from bayesdm.samplers.additive.exchange import Exchange

pytestmark = pytest.mark.filterwarnings("ignore:.*bayesdm.diagnose")
QUIET = {"progressbar": False, "cores": 1}
SHORT = {"chains": 1, "tune": 20, "draws": 40, "random_seed": 0, **QUIET}
YEARS = [2000, 2001, 2004, 2005]


def survey(sites=10, each_year=True):
    """A wave that moves east, and a slope of `a` that rises northwards and with the years."""
    rng = np.random.default_rng(0)
    places = rng.uniform(0, 10, (sites, 2))
    table = pd.DataFrame(np.tile(places, (4 if each_year else 1, 1)), columns=["x", "y"])
    table["year"] = np.resize(np.repeat(YEARS, sites if each_year else 1), len(table))
    table["a"], noise = rng.normal(size=(2, len(table)))
    wave, since = np.sin(table["x"] / 3 - (table["year"] - 2000) / 3), table["year"] - 2000
    return table.assign(
        z=wave + 0.15 * noise,
        by_place=table["a"] * (table["y"] - 5) / 3 + 0.2 * noise,
        by_year=since / 2 + table["a"] * (1 + since / 4) + 0.2 * noise,
        n=rng.poisson(np.exp(1 + wave)),
    )


def covariance(a, b, process, sd, field_range, smoothness, rho):
    distances, which = np.unique(cdist(a[:, :2], b[:, :2]).clip(1e-9), return_inverse=True)
    in_space = Shape(field_range, smoothness).correlation(distances)[which]
    if process == "walk":
        return sd**2 * in_space * (np.minimum.outer(a[:, 2], b[:, 2]) - 1999)
    return sd**2 * in_space * rho ** np.abs(np.subtract.outer(a[:, 2], b[:, 2]))


@pytest.fixture(scope="module", params=["ar1", "iid", "walk"])
def exact(request):
    formula = f"z ~ field(time=year, process={request.param!r})"
    model = bd.GLM(formula, priors={"Intercept": bd.Prior(sigma=1)})
    return request.param, model, model.refit(survey(), 0, chains=1, draws=2000)


def test_the_posterior_is_that_of_a_dense_gaussian_process(exact):
    """The exact answer is by importance sampling, from a wide normal around the draws."""
    (process, model, fit), table, rng = exact, survey(), np.random.default_rng(1)
    names = ["field_year_sd", "field_year_range", "field_year_smoothness", "sigma"]
    draws = [np.log(Fit(fit).parameter(name)) for name in names]
    draws += [special.logit(Fit(fit).parameter("field_year_rho"))] if process == "ar1" else []
    draws = np.array(draws)
    normals = rng.normal(size=(1500, len(draws)))
    logs = draws.mean(axis=1) + 1.3 * normals @ np.linalg.cholesky(np.cov(draws)).T
    rows, z = table[["x", "y", "year"]].to_numpy(), table["z"].to_numpy()
    # A fitted site and two new places, in a fitted year, a missing one and two that are to come.
    places = [rows[0, :2], (5, 5), (13, 4)]
    new = np.array([(*place, year) for place in places for year in (2001, 2003, 2006, 2009)])
    block, tail = model.plan(model.prepare(table)).blocks[-1].space, np.log(0.05)
    both, means, spreads, weights = np.vstack([rows, new]), [], [], []
    for sd, field_range, smoothness, sigma, *odds in np.exp(logs):
        rho = odds[0] / (1 + odds[0]) if odds else 0.0
        whole = 1 + covariance(both, both, process, sd, field_range, min(smoothness, 3), rho)
        among, between = whole[:40, :40] + sigma**2 * np.eye(40), whole[40:, :40]
        solved = np.linalg.solve(among, np.column_stack([z, between.T]))
        means.append(between @ solved[:, 0])
        spreads.append(whole[40:, 40:] - between @ solved[:, 1:])
        prior = tail * (sd / (3 * z.std(ddof=1)) + block.lowest_ranges[0] / field_range)
        prior += np.log(sd / field_range * sigma * (rho * (1 - rho) if odds else 1))
        prior -= 2 * np.log1p(sigma**2 / z.var(ddof=1) / 3) + 2 * np.log(smoothness) ** 2
        prior -= np.inf if field_range > block.longest_range else 0
        weights.append(prior - (z @ solved[:, 0] + np.linalg.slogdet(among)[1]) / 2)
    weights = special.softmax(weights + np.square(normals).sum(axis=1) / 2)
    spread = np.sqrt(weights @ (logs - weights @ logs) ** 2)
    np.testing.assert_allclose((draws.mean(axis=1) - weights @ logs) / spread, 0, atol=0.25)
    np.testing.assert_allclose(draws.std(axis=1), spread, rtol=0.2)

    expected = np.tensordot(weights, spreads, 1) + np.cov(np.array(means).T, aweights=weights)
    sd, new = np.sqrt(expected.diagonal()), pd.DataFrame(new, columns=["x", "y", "year"])
    found = bd.predict_draws(fit, new, **QUIET).to_numpy()[0]
    np.testing.assert_allclose((found.mean(axis=0) - weights @ means) / sd, 0, atol=0.15)
    np.testing.assert_allclose((np.cov(found.T) - expected) / np.outer(sd, sd), 0, atol=0.2)
    forecast = bd.forecast(fit, new.assign(place=np.repeat(range(3), 4)), series="place", **QUIET)
    parts = bd.decompose_uncertainty(forecast)
    variance = (parts["total_var"] - parts["residual_var"]).to_numpy().ravel()
    np.testing.assert_allclose(np.sqrt(variance), sd, rtol=0.1)
    assert (parts["drift_var"].sel(year=2001) == 0).all()
    near, far = parts["drift_var"].sel(place=0, year=[2006, 2009]).to_numpy()
    assert far == pytest.approx(near) if process == "iid" else 1.3 * near < far < 4.1 * near


def test_draws_depend_on_the_place_and_time_alone(exact, tmp_path):
    axis, dates = np.linspace(-5, 15, 5), pd.to_datetime(["2001-07-01", "2003-07-01", "2011-07-01"])
    coords = {"time": dates, "y": axis, "x": axis}
    layers = xr.Dataset({"a": (("time", "y", "x"), np.ones((3, 5, 5)))}, coords)
    bd.save(exact[2], tmp_path / "fit.nc")
    whole = bd.predict_draws(exact[2], layers, **QUIET).sel(draw=slice(5, 30))
    subset = bd.load(tmp_path / "fit.nc").sel(draw=slice(5, 30))
    chunked = bd.predict_draws(subset, layers.chunk(time=1, x=3), **QUIET)
    np.testing.assert_allclose(chunked, whole, atol=1e-4)
    last = layers.isel(time=2).to_dataframe().reset_index().assign(year=2011)
    rows = bd.predict_draws(subset, last, **QUIET).to_numpy()
    np.testing.assert_allclose(rows, whole.isel(time=2).to_numpy().reshape(rows.shape), atol=1e-4)


def test_counts_are_calibrated():
    for name, ranks in calibration.field_ranks("field ar1", 20, thin=1).items():
        assert ranks.mean() == pytest.approx(9.5, abs=4), name
        assert ranks.std() == pytest.approx(5.8, abs=2), name


@pytest.mark.parametrize("process", ["ar1", "iid", "walk"])
def test_an_exchange_draws_from_the_conditional_given_the_sum(process):
    model, rng = (
        bd.GLM(f"z ~ field() + field(time=year, process={process!r})"),
        np.random.default_rng(0),
    )
    blocks = model.plan(model.prepare(survey())).blocks
    [exchange], (_, fixed, changing) = Exchange.among(blocks), blocks
    own, yearly = (1.0, 6.0, 1.0), (0.7, 3.0, 1.0, 0.6)[: len(changing.hyperparameters)]
    roots = {fixed: fixed.precision_root(own), changing: changing.precision_root(yearly)}
    total = rng.normal(size=40)
    values, draws = {fixed: np.zeros(10), changing: total}, []
    for _ in range(1500):
        exchange.draw(values, roots, rng)
        draws.append(values[fixed])
    np.testing.assert_allclose(np.tile(values[fixed], 4) + values[changing], total, atol=1e-9)
    rows = np.column_stack([np.tile(fixed.knots[:, :2], (4, 1)), np.repeat(YEARS, 10)])
    first = covariance(rows, rows, "ar1", *own, 1.0)
    second = covariance(rows, rows, process, *yearly[:3], 0.6 * (process == "ar1"))
    weights = np.linalg.solve(first + second, first[:, :10]).T
    sd = np.sqrt((first[:10, :10] - weights @ first[:, :10]).diagonal())
    np.testing.assert_allclose((np.mean(draws, axis=0) - weights @ total) / sd, 0, atol=0.15)
    np.testing.assert_allclose(np.std(draws, axis=0), sd, rtol=0.07)


@pytest.fixture(scope="module")
def walks():
    model = bd.BART("by_year ~ x + walk(year) + walk(year, slope=a)", trees=5)
    return model.refit(survey(40), 0, chains=1, tune=100, draws=1000)


def test_walks_find_a_level_and_a_slope_and_bridge_missing_years(walks):
    years = np.arange(2000, 2006)
    new = pd.DataFrame({"x": 5.0, "year": years})
    level, raised = (bd.predict(walks, new.assign(a=a), **QUIET) for a in (0, 1))
    np.testing.assert_allclose(level["mean"], (years - 2000) / 2, atol=0.13)
    np.testing.assert_allclose(raised["mean"] - level["mean"], 1 + (years - 2000) / 4, atol=0.13)
    # Two thirds of a step's variance, a third of the way across three years.
    bridged = np.sqrt(2 / 3 * np.mean(Fit(walks).parameter("walk_year_sd") ** 2))
    assert level["sd"][2] == pytest.approx(bridged, rel=0.15)
    assert level["sd"][1] < bridged / 3


def test_a_walk_ends_a_forecast_when_its_variance_says(walks):
    forecast = bd.forecast(
        walks, pd.DataFrame({"x": 5.0, "a": 2.0, "year": range(2006, 2030)}), **QUIET
    )
    level, slope = (Fit(walks).parameter(f"walk_year{name}_sd") for name in ("", "_slope_a"))
    drift = bd.decompose_uncertainty(forecast)["drift_var"]
    each_year = np.mean(level**2 + 4 * slope**2)
    np.testing.assert_allclose(drift, each_year * np.arange(1, 25), rtol=0.01)
    life = bd.shelf_life(forecast, response_scale=3.29 * np.sqrt(10 * each_year))
    assert life["cause"] == "width" and 9 <= life["shelf_life"] <= 14


def test_a_walk_stands_in_for_a_missing_intercept():
    table = survey().eval("z = 500 + a + (year - 2000) + z / 10")
    fit = bd.GLM("z ~ 0 + a + walk(year)").fit(table, **SHORT)
    np.testing.assert_allclose(
        Fit(fit).parameter("walk_year").mean(0), [500, 501, 504, 505], atol=0.2
    )
    assert 1 < np.median(Fit(fit).parameter("walk_year_sd")) < 2.5


def test_a_walk_of_a_slope_starts_from_the_line():
    fit = bd.GLM("by_year ~ a + walk(year) + walk(year, slope=a)").fit(survey(40), **SHORT)
    first = Fit(fit).parameter("beta")
    assert first.mean() == pytest.approx(1, abs=0.15) and 0.1 < first.std() < 0.3


def test_a_field_of_slopes_is_mapped_by_its_label():
    fit = bd.GLM("by_place ~ field() + field(slope=a)").fit(survey(30), **SHORT)
    new = pd.DataFrame({"x": 5.0, "y": [2.0, 5, 8]})
    slopes = bd.predict_field(fit, new, field="field_slope_a", **QUIET)["mean"]
    np.testing.assert_allclose(slopes, [-1, 0, 1], atol=0.2)
    np.testing.assert_allclose(bd.predict_field(fit, new, **QUIET)["mean"], 0, atol=0.2)
    shares = bd.variance_partition(fit)["mean"].sel(measure="share")
    assert 0.85 < shares.sel(source="field_slope_a") < 1 and shares.sel(source="field") < 0.05


def test_each_field_has_its_own_label_and_the_formula_is_spelt_back():
    text = (
        "z ~ field() + field(a, by_year) + field(x, y, time=year, process='iid', slope=log(n + 1))"
    )
    formula = bd.GLM(text).prepare(survey()).design.formula
    labels = ["field", "field_a_by_year", "field_year_slope_log_n_1"]
    assert [term.label for term in formula.terms] == labels and str(formula) == text


def test_fields_beside_one_in_time_share_a_budget_of_knots():
    table = survey(1200, each_year=False).assign(year=lambda rows: rows.index % 40)
    fixed, changing = bd.GLM("z ~ field() + field(time=year)").prepare(table).design.terms_of(Field)
    assert fixed.knots == changing.knots and 100 <= len(fixed.knot_points) < 150


def test_dates_and_categories_are_times_too():
    table, new = survey(), pd.DataFrame({"x": 5.0, "y": 5.0, "year": [2001, 2004]})

    def dated(rows):
        start = pd.Timestamp("2000-01-01")
        return rows.assign(year=start + pd.to_timedelta(365.25 * (rows["year"] - 2000), "D"))

    model = bd.GLM("z ~ field(time=year)")
    by_number, by_date = model.fit(table, **SHORT), model.fit(dated(table), **SHORT)
    expected = bd.predict(by_number, new, **QUIET)["mean"]
    np.testing.assert_allclose(
        bd.predict(by_date, dated(new), **QUIET)["mean"], expected, atol=1e-4
    )
    as_text = model.fit(table.astype({"year": str}), **SHORT)
    np.testing.assert_allclose(bd.predict(as_text, new, **QUIET)["mean"], expected, atol=1e-4)
    with pytest.raises(ValueError, match="held dates in the fit"):
        bd.predict(by_date, new, **QUIET)
    with pytest.raises(ValueError, match="in other units"):
        bd.predict(by_number, new.assign(year=[1, 4]), **QUIET)


def test_a_curve_of_the_year_moves_the_field_too():
    table = survey()
    fit = bd.GLM("z ~ C(year) + field(time=year)").fit(table, **SHORT)
    expected = [bd.predict(fit, table.assign(year=year), **QUIET)["mean"].mean() for year in YEARS]
    curve = bd.partial_dependence(fit, "year", **QUIET)["mean"]
    np.testing.assert_allclose(curve, expected, atol=1e-4)


def test_a_hurdle_carries_its_amounts_into_a_last_year_with_no_catch():
    table = survey().eval("n = n * (year < 2005)")
    parts = bd.Logistic("n ~ walk(year)"), bd.GLM("n ~ walk(year)", family="gamma")
    fit, new = bd.Hurdle(*parts).fit(table, **SHORT), pd.DataFrame({"year": [2004, 2005]})
    before, last = bd.predict(fit, new, component="amount", **QUIET)["mean"]
    assert last == pytest.approx(before, rel=0.25)


@pytest.mark.parametrize(("ratio", "crs"), [(1, None), (3, None), (3, "EPSG:32609")])
def test_a_field_in_time_learns_its_anisotropy(ratio, crs, tmp_path):
    """The long axis has a bearing of 60°. The map is compared with kriging under the truth."""
    rng, turn = np.random.default_rng(0), np.radians(60)
    places = rng.uniform(0, 1e5, (160, 2))
    axes = np.array([[np.sin(turn), np.cos(turn)], [np.cos(turn), -np.sin(turn)]])
    stretched = places @ axes.T * [ratio**-0.5, ratio**0.5]
    prior = Shape(5e4, 1).correlation(cdist(stretched, stretched).clip(1e-9))
    truth = np.linalg.cholesky(prior) @ rng.normal(size=(160, 8))
    table = pd.DataFrame(np.tile(places + np.array([4.5e5, 5.5e6]), (8, 1)), columns=["x", "y"])
    table = table.assign(year=np.arange(8).repeat(160), z=truth.T.ravel())
    table.attrs = {"crs": crs} if crs else {}
    is_fitted = table.index % 160 < 70
    seen = table[is_fitted].assign(z=lambda rows: rows["z"] + rng.normal(0, 0.1, len(rows)))
    model = bd.GLM("z ~ field(time=year, process='iid')")
    bd.save(model.fit(seen, **SHORT | {"tune": 60}), tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    words = re.search(r"([\d.]+) times as long on a bearing of (\d+)", fit.attrs["priors"])
    if ratio == 1:
        assert words is None
    else:
        assert float(words[1]) == pytest.approx(3, abs=0.7) and abs(int(words[2]) - 60) < 8
    noisy = prior[:70, :70] + 0.01 * np.eye(70)
    exact = prior[70:, :70] @ np.linalg.solve(noisy, seen["z"].to_numpy().reshape(8, 70).T)
    found = bd.predict(fit, table[~is_fitted], **QUIET)["mean"].to_numpy()
    assert (found - exact.T.ravel()).std() < 0.12


def test_a_hurdle_has_a_part_for_drift():
    presence, amount = "n ~ walk(year)", "n ~ field(time=year, process='walk')"
    fit = bd.Hurdle(bd.Logistic(presence), bd.GLM(amount, family="poisson")).fit(survey(), **SHORT)
    new = pd.DataFrame({"x": 5.0, "y": 5.0, "year": [2005, 2006, 2012]})
    fitted, near, far = bd.decompose_uncertainty(bd.forecast(fit, new, **QUIET))["drift_var"]
    assert fitted == 0 < near < far / 2


@pytest.mark.parametrize(
    ("term", "year", "message"),
    [
        ("field(time=year)", 2000, "no change to learn"),
        ("walk(year)", 2000, "no change to learn"),
        ("walk(year)", ["wet", "dry"] * 20, "must hold years, other numbers or dates"),
        ("field(time=year, process='ar2')", YEARS * 10, "one of 'ar1', 'iid'"),
        ("field(process='iid')", YEARS * 10, "needs time="),
        ("field(year)", YEARS * 10, r"field\(time=year\)"),
        ("walk(log(year))", YEARS * 10, "must be a column"),
        ("field(time=year) + field(time=year, process='iid')", YEARS * 10, "not allowed"),
    ],
)
def test_times_that_cannot_serve_are_refused(term, year, message):
    with pytest.raises(ValueError, match=message):
        bd.GLM(f"z ~ {term}").prepare(survey().assign(year=year))


def test_a_trace_of_pymc_predicts_as_its_fit_does():
    import pymc as pm

    table, spec = survey(), bd.GLM("z ~ walk(year) + field(slope=a) + field(time=year)")
    with pm.Model():
        pm.Normal("seen", pm.Deterministic("mean", spec.term("f", table)), 0.3, observed=table["z"])
        trace = pm.sample(15, tune=15, chains=1, random_seed=0, quiet=True)
    found = bd.predict_draws(spec.from_trace(trace, table, "f"), table, **QUIET)
    np.testing.assert_allclose(found, trace["posterior"]["mean"], atol=1e-4)
    assert (found.mean(["chain", "draw"]) - table["z"]).std() < table["z"].std() / 2
