"""The tables and settings that a community takes, and those that it refuses."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings("ignore:Run longer")
SHORT = {"chains": 1, "tune": 5, "draws": 10, "thin": 2, "random_seed": 1, "progressbar": False}
PLOTS, TRAITS = bd.datasets.virtual_community(60, 4)
PLOTS = PLOTS.assign(warm=1.0 * (PLOTS["bio1"] > 13))[["warm", *TRAITS.index]]
NAMES, MODEL = list(TRAITS.index), bd.Community(bd.GLM("seen ~ warm"))


def predicted(table, model=MODEL, **levels):
    fit = model.fit(table, **(levels or {"species": NAMES}), **SHORT)
    return bd.predict(fit, PLOTS[["warm"]])["mean"].to_numpy()


def test_long_and_wide_tables_and_any_labels_give_one_fit():
    wide = PLOTS.assign(plant_02=PLOTS["plant_02"].mask(PLOTS.index % 7 == 0))
    long = wide.reset_index(names="plot").melt(["plot", "warm"], NAMES, "taxon", "seen").dropna()
    shuffled = pd.concat([long[:60], long[60:].sample(frac=1, random_state=0)])
    assert_allclose(predicted(shuffled.assign(note=range(len(long))), by="taxon"), predicted(wide))
    words = wide[NAMES].map({0: "no", 1: "yes"}.get)
    assert_allclose(predicted(wide.assign(**words)), predicted(wide))
    assert_allclose(predicted(wide.astype({"plant_01": bool})), predicted(wide))
    with pytest.warns(UserWarning, match="nodata"):
        assert_allclose(predicted(wide.fillna(-9999)), predicted(wide))
    with pytest.raises(ValueError, match="Give Community site="):
        predicted(long.drop(columns="plot"), by="taxon")
    with pytest.raises(ValueError, match="0 for each absence"):
        predicted(long.query("seen == 1"), by="taxon")


def test_species_that_never_vary_add_to_the_richness_of_a_community_of_two():
    table, names = PLOTS.assign(moss=1, dodo=0), ["moss", "plant_01", "dodo", "plant_02"]
    with pytest.warns(UserWarning, match="2 of 4 species do not vary"):
        fit = MODEL.fit(table, species=names, **SHORT)
    each = bd.predict(fit, table)["mean"]
    assert list(each["species"]) == ["plant_01", "plant_02"]
    assert_allclose(bd.richness(fit, table)["mean"], 1 + each.sum("species"), 1e-5)
    assert bd.richness(fit, table, survey=True)["lower"].min() >= 1
    with pytest.raises(ValueError, match="two or more species"):
        MODEL.fit(table, species=names[:3], **SHORT)


def test_traits_are_matched_by_name_and_kept_in_the_specification():
    model = MODEL.replace(traits=TRAITS)
    other = MODEL.replace(
        traits=pd.concat([TRAITS[::-1], TRAITS[:1].set_axis(["x"])]).reset_index()
    )
    assert_allclose(predicted(PLOTS, other), predicted(PLOTS, model))
    assert bd.Specification.from_dict(model.to_dict()) == model
    assert repr(model) == "Community(GLM('seen ~ warm'), traits=<'leaf_size', 'light'>)"


@pytest.mark.parametrize(
    ("traits", "message"),
    [
        (TRAITS.rename(index={"plant_02": "Plant 02"}), "spelt 'Plant 02'"),
        (TRAITS.assign(leaf_size=[1, np.nan, 2, 3]), "'leaf_size' is missing for 'plant_02'"),
        (TRAITS.assign(leaf_size=["1", "2", "3", "?"]), "holds numbers, but also"),
        (TRAITS.assign(light=["sun", "Sun.", "shade", "shade"]), "look like one category"),
        (TRAITS.assign(light="sun"), "the same 'light'"),
        (pd.concat([TRAITS, TRAITS[:1]]), "several rows for 'plant_01'"),
    ],
)
def test_faulty_traits_are_refused(traits, message):
    with pytest.raises(ValueError, match=message):
        predicted(PLOTS, MODEL.replace(traits=traits))


@pytest.mark.parametrize(
    ("each", "message"),
    [
        (bd.CART("seen ~ warm"), "BART or a GLM"),
        (bd.Logistic("seen ~ warm"), "probit"),
        (bd.BART("seen ~ warm", weights="w"), "weights="),
        (bd.BART("seen ~ warm + bias(road)"), "not for surveys"),
        (bd.GLM("seen ~ warm + offset(log(hours))"), "An offset"),
        (bd.GLM("seen ~ warm", family="gamma"), "not 'gamma'"),
    ],
)
def test_models_that_a_community_cannot_hold_are_refused(each, message):
    with pytest.raises(ValueError, match=message):
        predicted(PLOTS, bd.Community(each))


def test_a_genus_lends_its_response_to_a_species_with_few_records():
    rng, genus = np.random.default_rng(0), np.arange(48) % 8
    x = rng.normal(size=(120, 1))
    found = 1.0 * (x * np.where(genus % 2, 1.5, -1.5) + rng.normal(size=(120, 48)) > 0)
    found[:, 1], x[:2] = [0, 1, *[np.nan] * 118], 0
    table = pd.DataFrame(found).add_prefix("s")
    traits = pd.DataFrame({"genus": [f"g{k}" for k in genus]}, table.columns)
    model = bd.Community(bd.GLM("seen ~ x"), traits=traits, factors=1)
    run = SHORT | {"tune": 100, "draws": 100}
    fit = model.fit(table.assign(x=x), species=table.columns, **run)
    slope = fit["posterior"]["beta"].sel(species="s1")
    assert 1 < slope.mean() < 2 and slope.std() < 0.5
