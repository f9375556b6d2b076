import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesdm as bd
from bayesdm.families import family_named
from bayesdm.observation.occupancy import EverDetected

QUIET = {"progressbar": False}
BRIEF = {"chains": 1, "draws": 20, "tune": 10, "thin": 1}
MODEL = bd.Occupancy(bd.Logistic("seen ~ height"), bd.Logistic("seen ~ wind"))


def survey(sites=150, seed=0, site_sd=0.0, visits=(1, 6)):
    rng = np.random.default_rng(seed)
    height = rng.normal(size=sites)
    site = np.repeat(np.arange(sites), rng.integers(*visits, size=sites))
    wind = rng.normal(size=len(site))
    occupied = rng.random(sites) < special.expit(0.4 + 1.5 * height)
    ease = site_sd * rng.normal(size=sites)[site] - wind
    seen = occupied[site] & (rng.random(len(site)) < special.expit(ease))
    columns = {"site": [f"s{i}" for i in site], "height": height[site], "wind": wind}
    # Visits are not sorted by site in real files.
    return pd.DataFrame(columns | {"seen": seen.astype(int)}).sample(frac=1, random_state=rng)


@pytest.fixture(scope="module")
def visits():
    return survey()


@pytest.fixture(scope="module")
def fit(visits):
    return MODEL.refit(visits, 0, chains=2, draws=60, tune=30, thin=2)


def by_hand(fit, visits):
    """(site, draw): the chances of each history with its site occupied, and with it empty."""
    psi, p = (
        pd.DataFrame(
            bd.predict_draws(fit, visits, component=part, **QUIET).values.reshape(-1, len(visits)).T
        )
        for part in ("occupancy", "detection")
    )
    site, seen = visits["site"].to_numpy(), visits["seen"].to_numpy()
    history = pd.DataFrame(np.where(seen[:, None], p, 1 - p)).groupby(site, sort=False).prod()
    psi = psi.groupby(site, sort=False).first()
    never = pd.Series(seen).groupby(site, sort=False).max() == 0
    return psi * history, (1 - psi).mul(never, axis=0)


def exact_means(visits, link, occupancy_sd):
    """By quadrature, of the two chances, where each has one normal intercept."""
    grid = np.linspace(-7, 7, 301)
    psi, p = np.meshgrid(link(grid), link(grid), indexing="ij")
    weight = np.outer(stats.norm.pdf(grid, 0, occupancy_sd), stats.norm.pdf(grid, 0, 1))
    for _, (count, found) in visits.groupby("site")["seen"].agg(["size", "sum"]).iterrows():
        weight *= psi * p**found * (1 - p) ** (count - found) + (found == 0) * (1 - psi)
    return [np.average(chance, weights=weight) for chance in (psi, p)]


def means(fit, visits):
    parts = ("occupancy", "detection")
    return [bd.predict(fit, visits[:1], component=c, **QUIET)["mean"].item() for c in parts]


def test_regressions_match_quadrature(either_sampler):
    visits = survey(30, visits=(1, 4))
    part = bd.Logistic("seen ~ 1", priors={"Intercept": bd.Prior()})
    fit = bd.Occupancy(part, part).refit(visits, 0, chains=1, draws=2500, tune=50, thin=1)
    assert means(fit, visits) == pytest.approx(exact_means(visits, special.expit, 1), abs=0.015)


def test_trees_match_quadrature():
    # A tree that all but never splits is one normal intercept.
    visits = survey(30, visits=(1, 4))
    stump = {"trees": 1, "alpha": 1e-9, "center": 0, "k": 1, "scale": 1}
    model = bd.Occupancy(bd.BART("seen ~ height", **stump), bd.BART("seen ~ wind", **stump))
    fit = model.refit(visits, 0, chains=1, draws=1500, tune=50, thin=4)
    assert means(fit, visits) == pytest.approx(exact_means(visits, special.ndtr, 1), abs=0.015)


@given(st.sampled_from(["logit", "probit", "cloglog"]), st.floats(-3, 2), st.floats(0.01, 0.99))
def test_the_summed_out_slope_is_that_of_its_density(link, eta, missed):
    family, y = EverDetected(family_named("bernoulli", link).link), np.array([0.0, 1.0])
    low, high = (family.log_density(np.full(2, eta + h), y, size=missed) for h in (-1e-5, 1e-5))
    slope = family.derivatives(np.full(2, eta), y, size=missed)[0]
    np.testing.assert_allclose(slope, (high - low) / 2e-5, atol=1e-5)


def test_likelihood_and_conditional_occupancy_are_by_site(fit, visits):
    occupied, empty = by_hand(fit, visits)
    pointwise = bd.log_likelihood(fit)["log_likelihood"]["response"].values.reshape(-1, 150)
    np.testing.assert_allclose(pointwise.T, np.log(occupied + empty), atol=1e-5)
    given_history = bd.conditional_occupancy(fit)["mean"].to_series()
    expected = (occupied / (occupied + empty)).mean(axis=1)
    np.testing.assert_allclose(given_history[expected.index], expected, atol=1e-5)


def test_new_visits_are_scored_by_their_histories(fit):
    new = survey(40, seed=1)
    scores = bd.evaluate(fit, new)
    assert scores.attrs["rows"] == 40
    expected = np.log(sum(by_hand(fit, new)).mean(axis=1)).mean()
    assert scores.loc["log_score", "estimate"] == pytest.approx(expected, abs=1e-5)


def test_occupancy_needs_only_its_own_predictors_after_saving(fit, tmp_path):
    bd.save(fit, tmp_path / "fit.nc")
    loaded, new = bd.load(tmp_path / "fit.nc"), pd.DataFrame({"height": [-1.0, 1.0]})
    assert bd.predict(loaded, new, **QUIET).equals(bd.predict(fit, new, **QUIET))
    assert bd.conditional_occupancy(loaded).equals(bd.conditional_occupancy(fit))


def test_folds_keep_a_site_together(visits):
    result = bd.cross_validate(MODEL, visits, folds=2, chains=1, draws=20, tune=10, thin=1, **QUIET)
    rows = result.attrs["held_out"]["row"]
    assert sorted(visits["site"].iloc[rows]) == sorted(visits["site"].unique())


def test_each_part_has_its_own_importance(fit):
    for part, name in {"occupancy": "height", "detection": "wind"}.items():
        found = bd.importance(fit, component=part, **QUIET)
        assert found["lower"].sel(predictor=name) > 0


def test_the_check_of_histories_notices_sites_that_differ_in_detection():
    p_values = []
    for site_sd in (0, 3):
        visits = survey(300, 1, site_sd=site_sd, visits=(4, 8))
        check = bd.check_histories(MODEL.refit(visits, 0, chains=1, draws=100, tune=30, thin=1))
        assert check["observed"].sum() == 300 == pytest.approx(check["mean"].sum())
        p_values.append(check["p_value"].item())
    assert p_values[0] > 0.1 and p_values[1] < 0.02


def test_unmarked_coefficients(shared):
    visits = pd.read_csv(shared / "data/surveys/hbef_visits.csv")
    of_sites = visits.groupby("site")["elevation"].first()
    visits["e"] = (visits["elevation"] - of_sites.mean()) / of_sites.std()
    visits[["day", "minute"]] = visits[["day", "minute"]].apply(stats.zscore)
    model = bd.Occupancy(bd.Logistic("OVEN ~ e + I(e**2)"), bd.Logistic("OVEN ~ day + minute"))
    posterior = model.refit(visits, 0, chains=1, draws=500, tune=50, thin=1)["posterior"]
    names = ["intercept", "beta", "detection_intercept", "detection_beta"]
    found = np.hstack([posterior[name].mean(["chain", "draw"]) for name in names])
    errors = np.array([0.27, 0.25, 0.18, 0.08, 0.08, 0.08])
    assert (np.abs(found - [2.14, -1.60, -0.48, 0.82, -0.09, -0.05]) < 0.6 * errors).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda v: v.assign(height=v["wind"]), "'height' varies within site s"),
        (lambda v: v.assign(height=v["height"].mask(v["site"].duplicated())), "varies within"),
        (lambda v: v.drop_duplicates("site"), "one visit. A miss then cannot be told"),
        (lambda v: v.assign(site=v["site"].mask(v["wind"] > 2)), "'site' is empty in row"),
        (lambda v: v.assign(seen=v["seen"] * (1 + (v["wind"] > 0))), "two values"),
    ],
)
def test_tables_that_cannot_serve_are_refused(visits, change, message):
    with pytest.raises(ValueError, match=message):
        MODEL.fit(change(visits))


def test_parts_that_cannot_serve_are_refused():
    with pytest.raises(ValueError, match="same response"):
        bd.Occupancy(bd.Logistic("a ~ x"), bd.Logistic("b ~ x"))
    with pytest.raises(ValueError, match="for a detection"):
        bd.Occupancy(bd.Logistic("a['heard'] ~ x"), bd.Logistic("a['missed'] ~ x"))
    with pytest.raises(TypeError, match="a BART, or a regression"):
        bd.Occupancy(bd.RandomForest("a ~ x"), bd.Logistic("a ~ x"))


def test_an_ensemble_keeps_each_site_s_held_out_prediction_with_that_site(visits):
    model = bd.Ensemble([MODEL, MODEL.replace(detection=bd.Logistic("seen ~ 1"))], folds=2)
    training = model.refit(visits, 0, chains=1, draws=20, tune=10, thin=1)["training"]
    assert stats.spearmanr(training["held_out_mean"], training["predictors"][0])[0] > 0.7


def _part(kind, terms):
    return bd.BART(f"seen ~ {terms}", trees=30) if kind == "trees" else bd.GLM(f"seen ~ {terms}")


@pytest.mark.parametrize(
    ("occupancy", "detection"),
    [
        (("lines", "1"), ("lines", "1")),
        (("lines", "a + b + c"), ("lines", "wind")),
        (("lines", "a + (1|region) + field(x, y)"), ("lines", "1")),
        (("trees", "a + b"), ("trees", "wind")),
    ],
)
def test_a_species_that_is_hardly_ever_seen_is_not_put_everywhere(occupancy, detection):
    rng = np.random.default_rng(2)
    sites = pd.DataFrame(rng.uniform(0, 500, (300, 5)), columns=[*"abcxy"])
    sites = sites.assign(site=sites.index, region=sites.index % 10)
    visits = pd.concat([sites] * 3, ignore_index=True).assign(wind=rng.normal(size=900))
    visits["seen"] = (visits.index < 4).astype(int)
    model = bd.Occupancy(_part(*occupancy), _part(*detection))
    fit = model.refit(visits, 0, chains=2, draws=300, tune=50, thin=2)
    assert 4 / 300 < bd.predict(fit, sites, **QUIET)["mean"].mean() < 0.33


@pytest.mark.parametrize("kind", ["lines", "trees"])
@pytest.mark.parametrize("gap", [np.nan, -9999])
def test_visits_without_a_detection_predictor_still_count(visits, kind, gap):
    is_gap = (visits["seen"] == 1) & (visits["height"] < 0)
    model = MODEL.replace(detection=_part(kind, "wind"))
    with pytest.warns(UserWarning) as notes:
        fit = model.refit(visits.assign(wind=visits["wind"].mask(is_gap, gap)), 0, **BRIEF)
    assert f"'wind' at {is_gap.sum()} visits" in str(notes[-1].message)
    found = bd.conditional_occupancy(fit).to_dataframe().sort_index()
    counts = visits.groupby("site")["seen"].agg(["size", "sum"])
    np.testing.assert_array_equal(found[["visits", "detections"]], counts)
    np.testing.assert_array_equal(found["mean"] == 1, counts["sum"] > 0)


def test_only_the_gaps_that_a_part_cannot_take_are_filled(visits):
    table = visits.assign(who=np.where(visits["wind"] > 1, "Ann", "Bo"), hour=visits["height"])
    table.loc[0, ["who", "wind"]] = np.nan
    model = MODEL.replace(detection=bd.BART("seen ~ wind + hour + (1|who)"))
    with pytest.warns(UserWarning, match="values: Bo for 'who' at 1 visits.$"):
        assert np.isnan(model.prepare(table).table.loc[0, "wind"])
