"""The background as a quadrature of the region."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdm as bd
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.records.even_sampling import stratified_uniform

LANDSCAPE = bd.datasets.virtual_landscape((200, 250))[["bio1", "bio12"]]
AREAS = cell_area_km2(LANDSCAPE).where(LANDSCAPE["bio1"].notnull())
SMALL = bd.datasets.virtual_landscape((30, 40))
RECORDS = bd.datasets.virtual_occurrences(SMALL, 60).query("x > 3.5")


def numbers(seed, side=16):
    rows, columns = np.indices((side, side)).reshape(2, -1)
    return stratified_uniform(rows, columns, np.uint64(seed), np.ones(side**2)).reshape(side, side)


def test_each_block_has_one_number_in_each_stratum():
    blocks = numbers(1).reshape(4, 4, 4, 4).swapaxes(1, 2).reshape(16, 16)
    assert (np.sort((16 * blocks).astype(int)) == np.arange(16)).all()


def test_each_cell_has_a_uniform_number():
    assert stats.kstest([numbers(seed, 4)[1, 2] for seed in range(300)], "uniform").pvalue > 0.01


def test_the_default_background_integrates_better_than_random_points():
    truth = float((AREAS * LANDSCAPE["bio1"]).sum() / AREAS.sum())
    errors = []
    for seed in range(5):
        table = bd.training_table(RECORDS, LANDSCAPE, random_seed=seed)
        assert (table["presence"] == 0).sum() == 10_000
        assert table["quadrature_area"].sum() == pytest.approx(float(AREAS.sum()), rel=0.003)
        errors.append(np.average(table["bio1"], weights=table["quadrature_area"]) - truth)
    random_error = float(LANDSCAPE["bio1"].std()) / 100
    assert np.sqrt(np.mean(np.square(errors))) < random_error / 3


def test_a_year_counts_by_its_share_of_the_records():
    yearly = bd.datasets.virtual_landscape((30, 40), years=[2000, 2001])
    records = RECORDS.iloc[:40].assign(year=[2000] * 10 + [2001] * 30)
    table = bd.training_table(records, yearly, one_per_cell=False)
    areas = table.groupby("year")["quadrature_area"].sum()
    assert areas[2001] / areas[2000] == pytest.approx(3)


def test_the_default_size_gives_way_to_a_bias_layer():
    effort = (SMALL["bio1"] > 13) * 9.0 + 1
    table = bd.training_table(RECORDS, SMALL, background={"bias": effort.rename("effort")})
    wanted = float(effort.where(SMALL["bio1"] > 13).sum() / effort.where(SMALL["bio1"] < 99).sum())
    assert (table.query("presence == 0")["bio1"] > 13).mean() == pytest.approx(wanted, abs=0.06)


def test_the_target_group_can_be_the_rest_of_the_file():
    records = RECORDS.assign(species=np.where(np.arange(len(RECORDS)) < 10, "Aus bus", "Aus cus"))
    own, named = (
        bd.training_table(records, SMALL, species="Aus bus", background={"target_group": group})
        for group in (True, records)
    )
    pd.testing.assert_frame_equal(own, named)
    assert own["quadrature_area"].sum() == len(records) > len(own)
    assert own.attrs["background"]["target_group"] is True


def test_species_share_a_background_that_covers_their_cells():
    twice = pd.concat([RECORDS.assign(species="Aus bus"), RECORDS.assign(species="Aus cus L.")])
    table = bd.training_table(twice, SMALL, by="species")
    alone = bd.training_table(RECORDS, SMALL)
    counts = table["species"].value_counts().to_dict()
    assert counts == dict.fromkeys(["Aus bus", "Aus cus"], alone["presence"].sum())
    background = table[table["species"].isna()]
    assert len(background) == len(alone)
    assert background["quadrature_area"].sum() == pytest.approx(alone["quadrature_area"].sum())


def test_a_survey_joins_the_records_without_an_area():
    survey = RECORDS.iloc[:6].assign(seen=["present", "absent"] * 3)
    table = bd.training_table(RECORDS, SMALL, survey=survey)
    assert table.loc[table["quadrature_area"].isna(), "presence"].tolist() == [1, 0] * 3
    assert isinstance(table["soil"].dtype, pd.CategoricalDtype)
    with pytest.raises(ValueError, match="true absences"):
        bd.training_table(RECORDS, SMALL, survey=RECORDS)


@pytest.mark.parametrize("background", [400, 0, "points.csv"])
def test_a_background_that_is_no_design_is_explained(background):
    layers = bd.datasets.virtual_landscape((10, 12))
    with pytest.raises(TypeError, match=r"such as Background\(n=5000\)"):
        bd.training_table(bd.datasets.virtual_occurrences(layers, 5), layers, background=background)
