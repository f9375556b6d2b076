"""One fit for each species, from long and wide tables."""

import json

import numpy as np
import pandas as pd
import pytest
from scipy import special

import bayesdm as bd
from bayesdm.posterior.fit import Fit

pytestmark = pytest.mark.filterwarnings("ignore:.*(bayesdm.diagnose|background has too few)")
QUICK = {"chains": 1, "tune": 30, "draws": 40, "random_seed": 1}
SLOPES = {"ash": 2, "fir": -2, "oak": 0}
MODEL = bd.GLM("seen ~ .")


@pytest.fixture(scope="module")
def wide():
    rng = np.random.default_rng(0)
    rain = rng.normal(size=300)
    seen = {name: rng.binomial(1, special.expit(slope * rain)) for name, slope in SLOPES.items()}
    return pd.DataFrame({"rain": rain, **seen})


@pytest.fixture(scope="module")
def long(wide):
    return wide.melt("rain", var_name="species", value_name="seen")


def slopes(fits):
    return {name: fit.posterior["beta"].values for name, fit in bd.level_fits(fits).items()}


def test_wide_and_long_tables_give_the_same_fits_on_any_number_of_cores(wide, long):
    found = slopes(MODEL.fit(wide, species=list(SLOPES), cores=1, **QUICK))
    np.testing.assert_equal(found, slopes(MODEL.fit(long, by="species", cores=2, **QUICK)))
    assert {name: beta.mean() for name, beta in found.items()} == pytest.approx(SLOPES, abs=0.6)


@pytest.mark.parametrize("label", [None, "Background"])
def test_background_with_no_species_belongs_to_every_species(wide, long, label):
    background = wide[["rain"]].assign(species=label, seen=0)
    table = pd.concat([long[long["seen"] == 1], background], ignore_index=True)
    fits = bd.level_fits(MODEL.fit(table, by="species", **QUICK))
    assert list(fits) == list(SLOPES)
    for name, fit in fits.items():
        assert fit.attrs["family"] == "point_process"
        assert np.bincount(Fit(fit).y.astype(int)).tolist() == [300, wide[name].sum()]


@pytest.mark.parametrize("seen", [0, 1])
def test_a_survey_row_with_no_species_is_refused(long, seen):
    slip = pd.DataFrame({"rain": [0.0], "seen": seen})
    with pytest.raises(ValueError, match="'species' has missing values"):
        MODEL.fit(pd.concat([long, slip]), by="species")


def test_a_species_that_fails_is_named_recorded_and_left_out(wide, tmp_path):
    with pytest.warns(UserWarning, match="1 of 3 fits failed.*'dodo'.*nothing to learn"):
        fits = bd.GLM("seen ~ rain").fit(
            wide.assign(dodo=0), species=["ash", "dodo", "fir"], **QUICK
        )
    bd.save(fits, tmp_path / "fits.nc")
    loaded = bd.load(tmp_path / "fits.nc")
    assert list(bd.predict(loaded, wide)["species"]) == ["ash", "fir"]
    [(name, cause)] = json.loads(loaded.attrs["failed"])
    assert name == "dodo" and "nothing to learn" in cause


def test_a_mistake_that_all_share_is_raised_as_it_is(long):
    with pytest.raises(ValueError, match=r"^There is no column 'rian'"):
        bd.GLM("seen ~ rian").fit(long, by="species")


def test_a_warning_that_all_share_is_given_once(wide):
    with pytest.warns(UserWarning) as caught:
        MODEL.fit(wide.assign(rain=wide["rain"].shift()), species=list(SLOPES), **QUICK)
    [message] = [str(one.message) for one in caught if "Left out" in str(one.message)]
    assert message.startswith("Where species is 'ash', 'fir', 'oak': Left out 1 of 300")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"species": "ash"}, "use by="),
        ({"species": ["ash"], "by": "oak"}, "not both"),
        ({"species": ["asj"]}, "Did you mean 'ash'"),
        ({"species": ["ash", "fir"]}, "already has 'oak'"),
    ],
)
def test_mistakes_are_explained(wide, options, message):
    with pytest.raises(ValueError, match=message):
        bd.GLM("oak ~ rain").fit(wide, **options)


def test_one_family_is_chosen_for_all_species(wide):
    counts = wide.assign(ash=wide["ash"] * 3 + wide["oak"])
    with pytest.warns(UserWarning, match="looks like counts"):
        fits = bd.level_fits(MODEL.fit(counts, species=list(SLOPES), **QUICK))
    assert {fit.attrs["family"] for fit in fits.values()} == {"negative_binomial"}


def test_many_species_keep_some_of_the_draws_and_only_their_trees(wide, monkeypatch):
    monkeypatch.setattr("bayesdm.models.levels._DRAWS_IN_ALL", 20)
    monkeypatch.setattr("bayesdm.models.levels._FEWEST_DRAWS", 25)
    model, options = bd.BART("seen ~ rain", trees=5), {"chains": 1, "thin": 1, "random_seed": 1}
    whole = model.fit(wide, species=["ash"], draws=125, **options)
    fewer = model.fit(wide, species=["ash"], **options)
    expected = bd.predict_draws(whole, wide[:3]).isel(draw=slice(4, None, 5))
    np.testing.assert_allclose(bd.predict_draws(fewer, wide[:3]), expected, atol=1e-6)
    assert fewer["level_0/forest"].sizes["node"] < whole["level_0/forest"].sizes["node"] / 4


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("model", "first", "second", "family"),
    [
        (bd.GLM("y ~ a"), [0, 1, 2, 3], [0.5, 1, 2, 3], "tweedie"),
        (bd.GLM("y ~ a"), [0, 1, 1, 0], [0, 1, 9999, 0], "bernoulli"),
        (
            bd.Hurdle(bd.GLM("y ~ a"), bd.GLM("y ~ a")),
            [0, 1, 2, 3],
            [0, 1, 2, 2.5],
            "hurdle_generalised_gamma",
        ),
    ],
)
def test_all_levels_have_the_family_that_suits_them_together(model, first, second, family):
    table = pd.DataFrame({"a": range(20), "oak": first * 5, "fir": second * 5})
    fits = model.fit(table, species=["oak", "fir"], chains=1, tune=2, draws=4, progressbar=False)
    assert [fit.attrs["family"] for fit in bd.level_fits(fits).values()] == [family] * 2
