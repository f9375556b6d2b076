import numpy as np
import pandas as pd
import pytest
from scipy import integrate, stats

import bayesdm as bd
from bayesdm.observation.distance_sampling import Distances
from bayesdm.posterior.composites import component_fit

PARTS = bd.GLM("count ~ 1", family="poisson"), bd.GLM("count ~ 1")
LINES = {"survey": "line", "length": "km", "length_unit": "km"}
EDGES = [0, 40, 100, 200]
CURVES = {
    "half_normal": lambda r, scale, shape=None: np.exp(-((r / scale) ** 2) / 2),
    "hazard_rate": lambda r, scale, shape=3: -np.expm1(-((r / scale) ** -shape)),
}


def surveyed(survey="point", key="half_normal", sites=150, density=60, sizes=False):
    """Groups are placed on the ground, and each is found or not. Large ones carry farther."""
    rng = np.random.default_rng(0)
    km = rng.uniform(0.2, 0.5, sites)
    area = np.full(sites, np.pi * 0.2**2) if survey == "point" else 0.4 * km
    site = np.repeat(range(sites), rng.poisson(density * area))
    r = 200 * rng.random(len(site)) ** (0.5 if survey == "point" else 1)
    size = 1 + sizes * rng.negative_binomial(2, 0.5, len(site))
    found = rng.random(len(site)) < CURVES[key](r, 70 * size**0.2)
    rows = pd.DataFrame({"site": site, "r": r, "size": size, "count": 1})[found]
    empty = pd.DataFrame({"site": np.setdiff1d(range(sites), rows["site"]), "count": 0})
    rows = pd.concat([rows, empty], ignore_index=True)
    return rows.assign(km=km[rows["site"]]), size.sum() / area.sum()


def banded(rows):
    counts = rows.groupby(["site", pd.cut(rows["r"], EDGES)], observed=False)["count"].sum()
    table = counts.reset_index()
    ends = table.pop("r").array.astype("interval")
    km = rows.groupby("site")["km"].first()[table["site"]].to_numpy()
    return table.assign(near=ends.left, far=ends.right, km=km)


@pytest.mark.parametrize("key", CURVES)
@pytest.mark.parametrize("survey", ["point", "line"])
def test_bands_are_poisson_counts_of_the_area_that_was_effectively_searched(survey, key):
    table = banded(surveyed(survey, key, 12)[0])
    model = bd.DistanceSampling(
        *PARTS, bands=("near", "far"), key=key, **(LINES if survey == "line" else {})
    )
    fit = model.refit(table, 0, chains=1, draws=1, tune=20, thin=1)
    draw = fit["posterior"].to_dataset().squeeze()
    own = (
        np.exp(draw["scale_intercept"].item()),
        *([draw["scale_shape"].item()] if "rate" in key else []),
    )

    def km2(row):
        edge = (lambda r: 2 * np.pi * r) if survey == "point" else (lambda r: 2000 * row.km)
        return integrate.quad(lambda r: edge(r) * CURVES[key](r, *own), row.near, row.far)[0] / 1e6

    mean = np.exp(draw["intercept"].item()) * np.array(list(map(km2, table.itertuples())))
    expected = stats.poisson.logpmf(table["count"], mean).reshape(-1, 3).sum(axis=1)
    found = bd.log_likelihood(fit)["log_likelihood"]["response"][0, 0]
    np.testing.assert_allclose(found, expected, atol=1e-3)


def test_the_sampler_follows_the_posterior_on_a_grid(either_sampler):
    table = banded(surveyed(sites=25)[0])
    model = bd.DistanceSampling(*PARTS, bands=("near", "far"))
    posterior = model.refit(table, 0, chains=1, draws=1200, thin=3)["posterior"]
    log_density, log_scale = np.meshgrid(np.linspace(3, 5.2, 80), np.linspace(3.8, 4.8, 80))
    scale, edges = np.exp(log_scale)[..., None], np.array(EDGES)
    areas = -np.diff(CURVES["half_normal"](edges, scale)) * 2 * np.pi * scale**2 / 1e6
    counts = table.groupby("near")["count"].sum().to_numpy()
    # Both priors are flat over so small a range.
    weights = stats.poisson.pmf(counts, 25 * np.exp(log_density)[..., None] * areas).prod(axis=-1)
    for name, grid in {"intercept": log_density, "scale_intercept": log_scale}.items():
        centre = np.average(grid, weights=weights)
        sd = np.average((grid - centre) ** 2, weights=weights) ** 0.5
        assert posterior[name].mean() == pytest.approx(centre, abs=0.2 * sd)
        assert posterior[name].std() == pytest.approx(sd, rel=0.12)


@pytest.mark.parametrize(
    ("design", "settings"),
    [
        ({"sites": 400}, {"truncation": 200}),
        (
            {"survey": "line", "key": "hazard_rate"},
            {"truncation": 200, "key": "hazard_rate", **LINES},
        ),
        ({"survey": "line", "sizes": True}, {"bands": EDGES, "group_size": "size", **LINES}),
    ],
    ids=["points", "hazard rate", "groups"],
)
def test_the_density_on_the_ground_is_recovered(design, settings, tmp_path):
    rows, truth = surveyed(**design)
    model = bd.DistanceSampling(*PARTS, distance="r", **settings)
    bd.save(model.refit(rows, 0, chains=1, draws=100, tune=30, thin=2), tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    total = bd.total(fit, pd.DataFrame({"km2": [1]}), "km2")
    assert abs(total["mean"] - truth) < 2.5 * total["sd"] < 0.25 * truth
    curve = bd.detection_function(fit)
    assert curve["count"].sum() == rows["count"].sum()
    middles = curve["mean"].interp(distance=(curve["near"] + curve["far"]) / 2)
    assert abs(curve["observed"] - middles)[1:].max() < 0.15


def test_by_default_a_total_is_as_uncertain_as_clumped_counts_make_it():
    rng = np.random.default_rng(0)
    counts = rng.negative_binomial(0.3, 0.03, 150)
    rows = pd.DataFrame({"site": np.repeat(range(150), 2), "near": [0, 100] * 150})
    near = rng.binomial(counts, 0.6)
    rows = rows.assign(far=rows["near"] + 100, count=np.ravel([near, counts - near], "F"))
    model = bd.DistanceSampling(*[bd.GLM("count ~ 1")] * 2, bands=("near", "far"))
    total = bd.total(model.refit(rows, 0), pd.DataFrame({"km2": [1]}), "km2")
    assert total["cv"] == pytest.approx(stats.sem(counts) / counts.mean(), rel=0.25)


def test_a_survey_without_its_empty_points_gives_no_total():
    rows = surveyed(density=30)[0].query("count > 0")
    model = bd.DistanceSampling(*PARTS, distance="r", truncation=200)
    with pytest.warns(UserWarning, match="found at every site"):
        fit = model.fit(rows, chains=1, random_seed=0)
    with pytest.raises(ValueError, match="found at every site"):
        bd.total(fit, rows[:1], 1)
    with pytest.raises(ValueError, match="no histories"):
        bd.check_histories(fit)


@pytest.mark.parametrize(("key", "is_doubted"), [("half_normal", False), ("hazard_rate", True)])
def test_a_detection_function_of_the_wrong_shape_is_pointed_out(key, is_doubted, recwarn):
    model = bd.DistanceSampling(*PARTS, distance="r", truncation=200, **LINES)
    model.fit(surveyed("line", key, 500)[0], chains=1, random_seed=0)
    assert any("do not follow" in str(each.message) for each in recwarn) == is_doubted


def test_sites_with_bands_of_their_own_are_plotted_in_the_bands_that_all_share():
    table = banded(surveyed()[0])
    expected = table.groupby(table["far"] > 100)["count"].sum()
    table.loc[1, ["near", "count"]] = 0, table["count"][:2].sum()
    fit = bd.DistanceSampling(*PARTS, bands=("near", "far")).refit(table[1:], 0, chains=1)
    np.testing.assert_array_equal(bd.detection_function(fit)["count"], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(count=t["size"].fillna(0)), "counts each animal twice"),
        (lambda t: pd.concat([t, t], ignore_index=True), "several counts of nothing"),
    ],
)
def test_rows_that_would_multiply_the_density_are_refused(change, message):
    model = bd.DistanceSampling(*PARTS, distance="r", truncation=200, group_size="size")
    with pytest.raises(ValueError, match=message):
        model.fit(change(surveyed(sizes=True)[0]))


def test_a_shelf_life_compares_densities_with_densities():
    table = banded(surveyed()[0])
    fit = bd.DistanceSampling(*PARTS, bands=("near", "far")).refit(table, 0, chains=1)
    forecast = bd.forecast(fit, pd.DataFrame({"year": [2030, 2031]}), "year")
    counts = table.groupby("site")["count"].sum()
    km2 = counts.mean() / forecast["mean"][0].item()
    assert forecast["training_range"] == pytest.approx(np.ptp(counts) / km2, rel=0.05)
    assert bd.shelf_life(forecast).attrs["interval"] == "expected"


def test_units_are_heeded():
    table = banded(surveyed()[0])
    model = bd.DistanceSampling(*PARTS, bands=("near", "far"))
    in_km = table.assign(near=table["near"] / 1000, far=table["far"] / 1000)
    fits = (
        model.refit(table, 0, chains=1),
        model.replace(distance_unit="km").refit(in_km, 0, chains=1),
    )
    np.testing.assert_allclose(*(bd.predict(fit, table[:1])["mean"] for fit in fits), rtol=0.03)
    with pytest.raises(ValueError, match="distance_unit"):
        model.fit(in_km)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.assign(far=t["far"].mask(t.index == 3, 60)), "overlap in rows 4"),
        (lambda t: t.drop(index=5), "lacks some of the distances.*rows 4"),
        (lambda t: t.assign(far=t["near"]), "does not run outwards"),
        (lambda t: t[t["near"] == 0], "One band"),
    ],
)
def test_bands_that_cannot_serve(change, message):
    with pytest.raises(ValueError, match=message):
        bd.DistanceSampling(*PARTS, bands=("near", "far")).fit(change(banded(surveyed()[0])))


def test_a_distance_beyond_the_last_band_is_refused():
    rows = surveyed()[0]
    rows.loc[7, "r"] = 250
    with pytest.raises(ValueError, match="beyond the last band.*rows 7"):
        bd.DistanceSampling(*PARTS, distance="r", bands=EDGES).fit(rows)


def test_the_jay_has_unmarkeds_coefficients(shared):
    rows = pd.read_csv(shared / "data/surveys/scrub_jay.csv")
    density = bd.GLM("count ~ chaparral + I(elevation / 1000)", family="poisson")
    parts = density, bd.GLM("count ~ chaparral")
    fit = bd.DistanceSampling(*parts, bands=("near", "far")).refit(rows, 0, chains=2)
    posterior = fit.posterior.mean(["chain", "draw"])
    found = np.hstack(
        [posterior[name] for name in ("intercept", "beta", "scale_intercept", "scale_beta")]
    )
    gaps = found - [1.07, 4.09, -1.95, 5.02, -1.07]
    assert (abs(gaps) < 0.5 * np.array([0.31, 0.62, 0.75, 0.16, 0.32])).all()


@pytest.mark.parametrize("survey", ["point", "line"])
def test_a_sharp_shoulder_is_integrated_accurately(survey):
    def integrand(r):
        return CURVES["hazard_rate"](r, 30, 12) * (r if survey == "point" else 1)

    found = Distances(transect=survey).integral(0, 300, np.array([[30]]), 12, bd.ArrayFunctions())
    assert found.item() == pytest.approx(integrate.quad(integrand, 5, 300)[0] + integrand(2.5) * 5)


def test_distances_that_all_lie_in_the_nearest_band_give_no_total():
    table = banded(surveyed()[0])
    table["count"] *= table["near"] == 0
    model = bd.DistanceSampling(*PARTS, bands=("near", "far"))
    fit = model.refit(table, 0, chains=1, draws=200, tune=100, thin=1)
    with pytest.raises(ValueError, match="do not bound"):
        bd.total(fit, table[:1], 1)


def test_exact_and_binned_distances_are_not_compared():
    rows, ways = surveyed(sites=20)[0], ({"truncation": 200}, {"bands": EDGES})
    models = [bd.DistanceSampling(*PARTS, distance="r", **way) for way in ways]
    fits = [model.refit(rows, 0, chains=1, draws=2, tune=2, thin=1) for model in models]
    with pytest.raises(ValueError, match="different measurements"):
        bd.cross_validate(models, rows)
    with pytest.raises(ValueError, match="different measurements"):
        bd.loo(dict(zip("ab", fits, strict=True)))


def test_an_ensemble_keeps_the_key_of_each_member():
    models = {key: bd.DistanceSampling(*PARTS, bands=("near", "far"), key=key) for key in CURVES}
    table = banded(surveyed(key="hazard_rate", sites=40)[0])
    fit = bd.Ensemble(models, folds=2).refit(table, 0, chains=1, draws=20, tune=20, thin=1)
    own = [bd.evaluate(component_fit(fit, key)).loc["bias", "estimate"] for key in CURVES]
    bias = bd.evaluate(fit).loc["bias", "estimate"]
    assert bias == pytest.approx(bd.ensemble_weights(fit) @ own, abs=0.01)
