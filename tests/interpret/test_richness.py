"""Richness against the sum of each species' own draws."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose
from scipy import special

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings("ignore:.*(diagnose|background has|beyond the training)")
QUICK = {"chains": 2, "tune": 20, "draws": 30, "random_seed": 1}
SLOPES = {"ash": 2, "fir": -2, "oak": 0.5}
NAMES = list(SLOPES)


@pytest.fixture(scope="module")
def survey():
    rng = np.random.default_rng(0)
    rain, soil = rng.normal(size=200), rng.choice(["clay", "loam", "sand"], 200)
    seen = {name: rng.binomial(1, special.expit(slope * rain)) for name, slope in SLOPES.items()}
    return pd.DataFrame({"rain": rain, "soil": soil, "site": np.arange(200) % 5, **seen})


@pytest.fixture(scope="module")
def fits(survey):
    return bd.GLM("seen ~ rain").fit(survey, species=NAMES, **QUICK)


@pytest.fixture(scope="module")
def layers():
    rain = np.linspace(-2, 2, 48).reshape(6, 8)
    rain[0, 0] = np.nan
    coords = {"y": 50.0 - np.arange(6), "x": np.arange(8.0)}
    return bd.open_layers(xr.Dataset({"rain": (("y", "x"), rain)}, coords), crs=4326)


def assert_summarises(result, draws):
    samples = ("chain", "draw")
    assert_allclose(result["mean"], draws.mean(samples, skipna=False), atol=1e-5)
    assert_allclose(result["lower"], draws.quantile(0.05, samples, skipna=False), atol=1e-5)
    assert_allclose(result["upper"], draws.quantile(0.95, samples, skipna=False), atol=1e-5)


def test_probabilities_are_summed_draw_by_draw(fits, layers):
    result = bd.richness(fits, layers)
    assert_summarises(result, bd.predict_draws(fits, layers).sum("species", skipna=False))
    lazy = bd.richness(bd.level_fits(fits), layers.chunk(x=3))
    assert lazy.chunks
    xr.testing.assert_allclose(lazy.compute(), result)


def test_relative_suitabilities_are_cut_before_they_are_summed(survey):
    long = survey.melt("rain", NAMES, var_name="species", value_name="seen")
    table = pd.concat([long[long["seen"] == 1], survey[["rain"]].assign(seen=0)])
    fits, new = bd.GLM("seen ~ rain").fit(table, by="species", **QUICK), survey[:20]
    # A range is where a draw's intensity is above its own mean over the resampled background.
    intensity = np.exp(bd.predict_draws(fits, survey[["rain"]], scale="link"))
    resampled = xr.DataArray(
        np.random.default_rng(0).dirichlet([1] * len(survey), 50), dims=["turn", "obs"]
    )
    inside = (intensity[..., :20] >= intensity.dot(resampled)).sum("species").mean("turn")
    result = bd.richness(fits, new)
    assert abs(result["mean"] - inside.mean(["chain", "draw"])).mean() < 0.05
    assert "threshold" in result.attrs["rule"]


def test_a_count_adds_its_chance_of_being_above_zero(survey):
    counts = survey.assign(ash=survey["ash"] * 3 + survey["oak"])
    fits = bd.GLM("n ~ rain", family="poisson").fit(counts, species=NAMES, **QUICK)
    chances = 1 - np.exp(-bd.predict_draws(fits, survey[:5]))
    assert_summarises(bd.richness(fits, survey[:5]), chances.sum("species"))


def test_species_may_have_other_predictors_and_levels(survey):
    tables = {"ash": survey, "fir": survey[survey["soil"] != "clay"]}
    formulas = {"ash": "ash ~ soil + (1|site)", "fir": "fir ~ rain + soil"}
    fits = {name: bd.GLM(formulas[name]).fit(tables[name], **QUICK) for name in tables}
    new = tables["fir"][:9]
    expected = sum(bd.predict_draws(fit, new) for fit in fits.values())
    assert_summarises(bd.richness(fits, new), expected)
    with pytest.raises(ValueError, match="'clay', which the training data lacked"):
        bd.richness(fits, survey)


def test_a_new_group_does_not_move_all_species_together(survey):
    table = survey.assign(ash=survey["site"] < 2)
    fit = bd.GLM("ash ~ (1|site)").fit(table, **QUICK | {"draws": 100})
    new = pd.DataFrame({"site": [99]})
    sd = bd.richness(dict.fromkeys(range(16), fit), new)["sd"].item()
    assert sd < 0.6 * 16 * bd.predict(fit, new)["sd"].item()


def test_the_change_compares_each_draw_with_itself(fits, layers):
    after = (layers + 0.5).where(layers["x"] != 3).assign_coords(layers.coords)
    change = bd.predict_draws(fits, after) - bd.predict_draws(fits, layers)
    result = bd.richness_change(fits, layers, after)
    assert_summarises(result, change.sum("species", skipna=False))
    for name, sign in {"gained": 1, "lost": -1}.items():
        expected = (sign * change).clip(0).sum("species", skipna=False).mean(("chain", "draw"))
        assert_allclose(result[name], expected, atol=1e-5)


def test_a_cell_that_is_empty_in_the_future_loses_no_species(fits, layers):
    after = layers.where(layers["x"] != 3)
    result = bd.richness_change(fits, layers, after, threshold="tss")
    assert result.sel(x=3).to_dataarray().isnull().all()
    assert (result.sel(x=4).to_dataarray() == 0).all()


@pytest.mark.parametrize("found", [0, 1])
def test_a_species_that_never_varies_adds_its_constant(survey, found, tmp_path):
    with pytest.warns(UserWarning, match="fits failed"):
        fits = bd.GLM("seen ~ rain").fit(survey.assign(oak=found), species=NAMES, **QUICK)
    bd.save(fits, tmp_path / "fits.nc")
    result = bd.richness(bd.load(tmp_path / "fits.nc"), survey)
    others = bd.predict(fits, survey)["mean"].sum("species")
    np.testing.assert_allclose(result["mean"], others + found, 1e-5)
    assert result.attrs["species"] == 3


def test_a_species_with_its_presences_alone_is_not_taken_to_be_everywhere(survey):
    long = survey.melt("rain", NAMES, "species", "seen").query("species != 'oak' or seen == 1")
    with pytest.warns(UserWarning, match="fits failed"):
        fits = bd.GLM("seen ~ rain").fit(long, by="species", **QUICK)
    with pytest.raises(ValueError, match="'oak' failed.*level_fits"):
        bd.richness(fits, survey)
    assert bd.richness(bd.level_fits(fits), survey).attrs["species"] == 2


def test_what_has_no_richness_is_refused(fits, survey):
    ash = bd.level_fits(fits)["ash"]
    with pytest.raises(ValueError, match="a fit for each species"):
        bd.richness(ash, survey)
    with pytest.raises(ValueError, match="'oak'.*no probability of presence"):
        bd.richness({"oak": bd.Linear("rain ~ oak").fit(survey, **QUICK)}, survey)
    with pytest.raises(ValueError, match="single estimate"):
        bd.richness({"ash": ash, "fir": bd.BRT("fir ~ rain", trees=2).fit(survey)}, survey)
