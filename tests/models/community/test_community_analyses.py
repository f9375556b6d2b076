"""What a community's fit gives, against its own draws and against brute force."""

import pickle

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special

import bayesdm as bd
from bayesdm.forest.evaluation import ForestEvaluator
from bayesdm.posterior.community.joint import CommunityFit
from bayesdm.posterior.diagnostics import examine_community

pytestmark = pytest.mark.filterwarnings(
    "ignore:Run longer", "ignore:Left out 40", "ignore:.*beyond the training range"
)
SAMPLE = ("chain", "draw")
SHORT = {"chains": 2, "tune": 15, "draws": 20, "thin": 4, "random_seed": 1, "progressbar": False}
PLOTS, TRAITS = bd.datasets.virtual_community(200, 6)
NAMES = list(TRAITS.index)
PLOTS = PLOTS.assign(region=np.arange(200) % 5, plant_02=PLOTS["plant_02"].mask(PLOTS.index < 40))
NEW = bd.datasets.virtual_community(30, 6, random_seed=1)[0]
MODELS = {
    "trees": bd.BART("present ~ bio1 + bio12", trees=24),
    "terms": bd.BART("present ~ bio1 + linear(bio12) + (1|region) + field()", trees=8),
    "lines": bd.GLM("present ~ poly(bio1, 2) + log(bio12)"),
}


@pytest.fixture(scope="module")
def fits():
    models = {k: bd.Community(each, traits=TRAITS, factors=3) for k, each in MODELS.items()}
    short = {"terms": SHORT | {"tune": 3, "draws": 6}}
    return {k: one.fit(PLOTS, species=NAMES, **short.get(k, SHORT)) for k, one in models.items()}


@pytest.mark.parametrize("name", MODELS)
def test_all_species_at_once_equal_each_alone_and_survive_saving(fits, name, tmp_path):
    bd.save(fits[name], tmp_path / "fit.nc")
    fit, rows = bd.load(tmp_path / "fit.nc"), pd.concat([NEW, PLOTS[:5]], ignore_index=True)
    draws = bd.predict_draws(fits[name], rows)
    found = bd.predict(fit, rows)
    assert found["mean"].dims == ("species", "obs")
    assert_allclose(found["mean"], draws.mean(SAMPLE), atol=1e-5)
    assert_allclose(found["upper"], draws.quantile(0.95, SAMPLE), atol=1e-5)
    lower = draws.sum("species").quantile(0.05, SAMPLE)
    assert_allclose(bd.richness(fit, rows)["lower"], lower, atol=1e-4)
    assert_allclose(bd.richness(bd.level_fits(fit), rows)["lower"], lower, atol=1e-4)
    some = {"chain": [1], "draw": [1, 4]}
    assert_allclose(bd.predict(fit.sel(some), rows)["mean"], draws.sel(some).mean(SAMPLE), 0, 1e-5)
    bd.save(bd.level_fits(fit)["plant_02"], tmp_path / "one.nc")
    alone = bd.predict_draws(bd.load(tmp_path / "one.nc"), rows)
    assert_allclose(alone, draws.sel(species="plant_02"), atol=1e-6)


@pytest.mark.parametrize("name", MODELS)
def test_predictions_average_over_the_noise_and_so_match_the_prevalence(fits, name):
    predicted = bd.predict(fits[name], PLOTS)["mean"].to_pandas().T.where(PLOTS[NAMES].notna())
    assert_allclose(predicted.mean(), PLOTS[NAMES].mean(), atol=0.03)


@pytest.mark.parametrize("analysis", [bd.level_fits, bd.associations])
@pytest.mark.parametrize("names", [NAMES[::-1], NAMES[:2], NAMES[0]])
def test_a_selection_of_species_is_refused_and_not_mislabelled(fits, analysis, names):
    with pytest.raises(ValueError, match="cut down or sorted"):
        analysis(fits["lines"].sel(species=names))


def test_a_map_evaluates_each_forest_once_and_can_be_lazy(fits, monkeypatch):
    calls, evaluate = [], ForestEvaluator.__call__
    monkeypatch.setattr(ForestEvaluator, "__call__", lambda *a: calls.append(1) or evaluate(*a))
    layers = bd.datasets.virtual_landscape((6, 8))
    richness, each = bd.richness(fits["trees"], layers), bd.predict(fits["trees"], layers)
    assert len(calls) == 2 * 3
    assert_allclose(richness["mean"], each["mean"].sum("species", skipna=False), 1e-5)
    lazy = pickle.loads(pickle.dumps(bd.predict(fits["trees"], layers.chunk(x=4))))
    assert lazy["mean"].chunks
    assert_allclose(lazy["mean"], each["mean"], atol=1e-6)


def simulated_surveys(fit, rows, repeats):
    """(survey, draw, species, row), from the latent normals of each draw."""
    rng, loadings = np.random.default_rng(0), CommunityFit(fit).noise_loadings.transpose(2, 0, 1)
    eta = bd.predict_draws(fit, rows, "link").stack(s=SAMPLE).transpose("s", "species", "obs")
    correlation = loadings @ loadings.transpose(0, 2, 1)
    correlation[:, range(6), range(6)] = 1
    normals = rng.standard_normal((repeats, *loadings.shape[:2], 1))
    return eta.to_numpy() + np.linalg.cholesky(correlation) @ normals > 0


def test_the_richness_of_one_survey_includes_associations(fits):
    counts = simulated_surveys(fits["trees"], NEW, 500).sum(axis=2).reshape(-1, len(NEW))
    found = bd.richness(fits["trees"], NEW, survey=True)
    assert_allclose(found["mean"], counts.mean(axis=0), atol=0.04)
    assert_allclose(found["sd"], counts.std(axis=0), 0.05)
    assert np.mean(found["upper"] == np.quantile(counts, 0.95, axis=0)) > 0.8
    with pytest.raises(ValueError, match="whole fit"):
        bd.richness(bd.level_fits(fits["trees"]), NEW, survey=True)


def test_some_species_given_others_match_rejection_sampling(fits):
    given = {
        "plant_01": [1, 0, np.nan],
        "plant_02": [0, 0, np.nan],
        "plant_04": [0, np.nan, np.nan],
    }
    rows = NEW[:3].assign(bio1=13, bio12=850, **given)
    found = bd.predict(fits["trees"], rows, given=list(given))["mean"]
    assert list(found["species"]) == ["plant_03", "plant_05", "plant_06"]
    surveys = simulated_surveys(fits["trees"], rows, 8000)
    agrees = (surveys[:, :, [0, 1, 3]] != 1 - np.array([*given.values()])).all(2, keepdims=True)
    expected = ((surveys[:, :, [2, 4, 5]] & agrees).sum(axis=0) / agrees.sum(axis=0)).mean(axis=0)
    assert_allclose(found, expected, atol=0.012)
    assert np.ptp(expected[0]) > 0.05
    with pytest.raises(ValueError, match="must be 1 or 0"):
        layers = bd.datasets.virtual_landscape((6, 8))
        bd.predict(fits["trees"], layers.assign(plant_01=layers["bio1"]), given=["plant_01"])
    with pytest.raises(ValueError, match="whole fit of a Community"):
        bd.predict(bd.level_fits(fits["trees"])["plant_03"], rows, given=["plant_01"])


def test_associations_and_traits_are_those_that_were_simulated(fits):
    same_light = np.equal.outer(*[TRAITS["light"].to_numpy()] * 2)
    for name in ("trees", "lines"):
        signs = bd.associations(fits[name])["sign"].to_numpy()
        assert (signs[same_light] >= 0).all() and (signs[~same_light] <= 0).all()
        assert np.mean(signs != 0) > 0.4
        effect = bd.trait_effects(fits[name]).sel(trait="leaf_size").isel(term=-1)
        assert effect["lower"] < TRAITS["leaf_size"].std() / 4 < effect["upper"]
        assert effect["mean"] > 0.25


def test_nothing_depends_on_a_chains_rotation(fits):
    fit, turned = fits["lines"], fits["lines"].copy(deep=True)
    rotation = np.linalg.qr(np.random.default_rng(0).normal(size=(3, 3)))[0]
    factors, noise = turned["factors"], turned["noise"]["noise"].values
    factors["loading"].values[0] = (factors["loading"] * factors["noise_sd"]).values[0] @ rotation
    factors["noise_sd"].values[0], noise[0] = 1, rotation.T @ noise[0]
    for analysis in (bd.ordination, bd.associations, lambda f: bd.ordination(f, residual=True)):
        xr.testing.assert_allclose(analysis(turned), analysis(fit), atol=1e-4)
    before, after = map(examine_community, (fit, turned))
    assert after["mc_error_of_associations"] == pytest.approx(before["mc_error_of_associations"])


def test_an_ordination_is_the_principal_components_of_the_linear_predictor(fits):
    fit = fits["trees"]
    eta = bd.predict_draws(fit, PLOTS, "link").mean(SAMPLE).to_numpy()
    shared = fit["factors"]["loading"] * fit["factors"]["noise_sd"] * fit["noise"]["noise"]
    whole = eta + shared.sum("factor").mean(SAMPLE).transpose("species", "obs").to_numpy()
    centre = whole.mean(axis=1, keepdims=True)
    left, values, right = np.linalg.svd(whole - centre, full_matrices=False)
    found = bd.ordination(fit)
    best = left[:, :2] * values[:2] @ right[:2]
    assert_allclose(found["loading"].values.T @ found["mean"].values, best, atol=1e-3)
    assert_allclose(found["share"], values[:2] ** 2 / np.sum(values**2), 1e-3)
    mapped = np.linalg.pinv(found["loading"].values.T) @ (eta - centre)
    assert_allclose(bd.ordination(fit, PLOTS)["mean"], mapped, atol=1e-3)
    assert len(bd.plot.map(bd.ordination(fit, bd.datasets.virtual_landscape((6, 8))))) == 4


def test_each_species_has_its_own_variance_partition(fits):
    fit = fits["terms"]
    parts = bd.variance_partition(fit)["mean"].sel(measure="variance", species="plant_01")
    sources = ["environment", "linear", "group", "field", "associations", "residual"]
    assert list(parts["source"]) == sources
    factors = fit["factors"].to_dataset().sel(species="plant_01")
    for source, sd in {"group": "tau", "associations": "noise_sd"}.items():
        expected = ((factors["loading"] * factors[sd]) ** 2).sum("factor").mean()
        assert_allclose(parts.sel(source=source), expected, 1e-4)
    field = bd.predict(fit, NEW, scale="link") - bd.predict(
        fit, NEW, 0.9, "link", include_field=False
    )
    assert_allclose(bd.predict_field(fit, NEW)["mean"], field["mean"], atol=1e-4)


def test_other_analyses_give_a_dimension_of_species(fits):
    fit, rows = fits["trees"], NEW[:4]
    at = [bd.predict_draws(fit, PLOTS.assign(bio1=v)).mean((*SAMPLE, "obs")) for v in (9.0, 14.0)]
    curve = bd.partial_dependence(fit, "bio1", grid=[9.0, 14.0])["mean"]
    assert_allclose(curve.sel(species="plant_01"), [one[0] for one in at], 1e-4)
    assert_allclose(bd.forecast(fit, rows)["mean"], bd.predict(fit, rows)["mean"], 1e-4)
    chances = special.ndtr(bd.predict_draws(fit, PLOTS[40:], "link").sel(species="plant_02"))
    own = bd.level_fits(bd.log_likelihood(fit))["plant_02"]["log_likelihood"]["response"]
    assert_allclose(np.exp(own), abs(1 - PLOTS["plant_02"][40:].to_numpy() - chances), atol=1e-4)
    assert list(bd.evaluate(fit, NEW).index.unique("species")) == NAMES
    assert "6 species together" in str(bd.summary(fit))
    importance = bd.importance(fit, permutations=1)
    assert importance.attrs["rows"] == "held-out"
    assert importance["mean"].sel(predictor="bio1").mean() > 0.02


def test_cross_validation_holds_out_whole_sites():
    model = bd.Community(MODELS["lines"], factors=2)
    long = PLOTS.melt(["x", "y", "bio1", "bio12"], NAMES, "taxon", "present").dropna()
    run = SHORT | {"chains": 1}
    scores = bd.cross_validate(model, long, "random", 2, by="taxon", **run)
    assert scores["auc"].mean() > 0.7
    folds = PLOTS.index % 2
    scores = bd.cross_validate(model, PLOTS, folds=folds, species=NAMES, **run)
    seed = int(np.random.default_rng(1).integers(2**63, size=2)[0])
    tables = bd.models.subtables.subtables(PLOTS[folds != 0], "present", None, NAMES)
    sampling = bd.models.sampling.Sampling(**run | {"random_seed": seed}, bulk=True)
    expected = bd.predict(model.fit_each(tables, sampling), PLOTS[40::2])["mean"]
    held_out = pd.DataFrame(
        {k: scores.attrs["held_out"]["plant_02", k] for k in ("fold", "predicted")}
    )
    assert_allclose(held_out.query("fold == 0")["predicted"], expected[1], atol=1e-5)
