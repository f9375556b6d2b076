import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

from bayesdm.geo.crs import transform_points
from bayesdm.geo.geometry import to_cartesian_km
from bayesdm.validate.folds import make_folds, plan_folds


def survey(seed=0, rows=600, west=0.0):
    """A species confined to one corner."""
    rng = np.random.default_rng(seed)
    lon, lat = rng.uniform(0, 10, rows), rng.uniform(55, 65, rows)
    presence = (lon < 2.5) & (lat < 57.5)
    table = pd.DataFrame({"presence": presence.astype(int), "lon": lon + west, "lat": lat})
    return table.assign(year=rng.integers(2000, 2012, rows), site=rng.choice(list("abcdefg"), rows))


@given(st.integers(0, 1000), st.sampled_from(["auto", "random"]))
def test_no_fold_lacks_presences(seed, method):
    table = survey(seed)
    folds = make_folds(table, method, random_seed=seed)
    assert (pd.crosstab(folds, table["presence"]) > 0).to_numpy().sum() == 10


def test_blocks_have_the_side_asked_for_on_the_ground():
    table = survey(rows=4000).drop(columns="presence")
    plan = plan_folds(table, "spatial", 5, None, None, 100, 0)
    area = 1112 * 1112 * np.cos(np.radians(60))
    assert area / 100**2 <= int(plan.description.split()[4]) <= 1.3 * area / 100**2
    points = to_cartesian_km(table["lon"], table["lat"], 4326)
    neighbour = KDTree(points).query(points, 2)[1][:, 1]
    assert (plan.of_row == plan.of_row[neighbour]).mean() > 0.9


def test_blocks_ignore_the_crs_and_the_date_line():
    table = survey()
    expected = make_folds(table, block_km=60)
    x, y = transform_points(table["lon"], table["lat"], 4326, 3035)
    projected = pd.DataFrame({"presence": table["presence"], "x": x, "y": y})
    projected.attrs["crs"] = "EPSG:3035"
    astride = table.assign(lon=(table["lon"] + 355) % 360 - 180)
    for same in (projected, astride):
        np.testing.assert_array_equal(make_folds(same, block_km=60), expected)


def test_groups_stay_whole_and_periods_consecutive():
    table = survey()
    by_site = pd.Series(make_folds(table, column="site")).groupby(table["site"])
    assert (by_site.nunique() == 1).all() and by_site.first().nunique() == 5
    assert len(set(make_folds(table, column="site", folds=20))) == 7
    periods = make_folds(table, "time", 4)
    assert (np.diff(periods[np.argsort(table["year"])]) >= 0).all()
    assert np.bincount(periods) == pytest.approx([150] * 4, abs=30)


def test_one_crowded_year_leaves_no_period_empty():
    table = pd.DataFrame({"year": [1, 2, 3, *[4] * 100]})
    assert list(make_folds(table, "time", 4)[:4]) == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        ({}, {"block_km": 500}, "too few to share"),
        ({}, {"block_km": -1}, "positive"),
        ({}, {"folds": 1}, "whole number"),
        ({}, {"method": "spacial"}, "Did you mean 'spatial'"),
        ({}, {"method": "group"}, "column="),
        ({}, {"method": "time", "column": "site"}, "to_datetime"),
        ({}, {"method": "random", "block_km": 5}, "for spatial folds"),
        ({"lon": np.nan}, {}, "no coordinates"),
        ({"lon": 1.0, "lat": 1.0}, {}, "too few to share"),
        ({"lon": "", "x": 1.0, "y": 2.0}, {"block_km": 5}, "reference system"),
        ({"site": None}, {"column": "site"}, "is missing"),
    ],
)
def test_bad_requests_are_refused(change, options, message):
    with pytest.raises(ValueError, match=message):
        make_folds(survey().assign(**change), **options)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_copies_of_a_row_share_a_fold(seed, times):
    rows = survey(seed, 60).rename(columns={"lon": "rain", "lat": "heat"})
    table = pd.concat([rows] * times).assign(number=range(60 * times))
    folds = make_folds(table, random_seed=seed).reshape(times, 60)
    assert (folds == folds[0]).all()
    assert np.bincount(folds[0]).tolist() == [12] * 5


def test_the_replicates_of_an_experiment_are_no_copies():
    table = pd.DataFrame({"dose": np.tile([0.5, 1.5, 2.5, 3.5, 4.5, 5.5], 20)})
    assert (pd.crosstab(make_folds(table), table["dose"]) > 0).to_numpy().mean() > 0.9


@pytest.mark.parametrize("names", ["decimalLongitude,decimalLatitude", "dd long,dd lat", "Lng,Lat"])
def test_folds_know_the_coordinates_that_the_reader_knows(names):
    renamed = survey().rename(columns=dict(zip(["lon", "lat"], names.split(","), strict=True)))
    np.testing.assert_array_equal(
        make_folds(renamed, block_km=60), make_folds(survey(), block_km=60)
    )
