import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesdm as bd


@given(st.sampled_from([".", "_", "", " "]), st.integers(2, 12), st.integers(0, 99))
def test_every_visit_that_was_made_gets_its_own_values(separator, count, seed):
    rng = np.random.default_rng(seed)
    seen, day = rng.choice([0, 1, np.nan], (5, count)), rng.random((5, count))
    seen[:, 0] = 1
    wide = pd.DataFrame({"plot": list("edcba"), "bio1": range(5)}, index=[3, 3, 1, 0, 9])
    for visit in rng.permutation(count):
        wide[f"y{separator}{visit + 1}"] = seen[:, visit]
        wide[f"Day{separator}{visit + 1}"] = day[:, visit]
    visits = bd.visits_from_wide(wide, ["y", "day"], "plot")
    sites, numbers = np.nonzero(~np.isnan(seen))
    assert visits["bio1"].tolist() == sites.tolist()
    assert visits["visit"].tolist() == (numbers + 1).tolist()
    np.testing.assert_array_equal(
        visits[["y", "day"]].T, [seen[sites, numbers], day[sites, numbers]]
    )


def test_a_site_that_was_never_visited_is_reported():
    with pytest.warns(UserWarning, match="1 of 2 sites"):
        bd.visits_from_wide(pd.DataFrame({"y.1": [1, None], "y.2": [0, None]}), "y")


def test_stems_must_have_the_same_visits():
    wide = pd.DataFrame({"y.1": [1], "y.2": [0], "day.1": [5]})
    with pytest.raises(ValueError, match="a column for every visit"):
        bd.visits_from_wide(wide, ["y", "day"])
    with pytest.raises(ValueError, match="'wind' needs one column for each visit"):
        bd.visits_from_wide(wide, ["y", "wind"])


@pytest.mark.parametrize(
    ("visit_numbers", "season_numbers"),
    [
        (("1", "2", "3", "4"), ("1", "2")),
        (("991", "992", "001", "002"), ("99", "00")),
        (("19991", "19992", "20001", "20002"), ("1999", "2000")),
    ],
)
def test_columns_are_dealt_to_their_seasons(visit_numbers, season_numbers):
    names = [*(f"y{n}" for n in visit_numbers), *(f"snow{n}" for n in season_numbers)]
    wide = pd.DataFrame([[0, 1, 1, None, 10, 20], [None, None, 0, 0, 30, 40]], columns=names)
    visits = bd.visits_from_wide(wide[sorted(names)], "y", seasons=[1999, 2000], per_season="snow")
    assert visits[["site", "season", "visit", "y", "snow"]].fillna(-1).to_numpy().tolist() == [
        [0, 1999, 1, 0, 10],
        [0, 1999, 2, 1, 10],
        [0, 2000, 1, 1, 20],
        [1, 1999, 1, -1, 30],
        [1, 2000, 1, 0, 40],
        [1, 2000, 2, 0, 40],
    ]
    with pytest.raises(ValueError, match="not equally many visits"):
        bd.visits_from_wide(wide, "y", seasons=3)


@pytest.mark.parametrize(
    "names", [("y.1", "y.2", "y.3"), ("y[0-50]", "y(50-100]", "y(100-300]"), ("1", "2", "3")]
)
def test_columns_are_dealt_to_their_bands(names):
    wide = pd.DataFrame([[3, 0, 1], [0, 2, 4]], columns=names)[sorted(names, reverse=True)]
    rows = bd.visits_from_wide(wide, "y", bands=[0, 50, 100, 300])
    assert rows["y"].tolist() == [3, 0, 1, 0, 2, 4]
    assert rows[["near", "far"]].to_numpy().tolist() == [[0, 50], [50, 100], [100, 300]] * 2
    with pytest.raises(ValueError, match="are not the bands"):
        bd.visits_from_wide(wide, "y", bands=[50, 100, 300])


def test_bands_run_on_through_further_visits():
    wide = pd.DataFrame([[5, 6, 7, 8]], columns=["y1", "y2", "y3", "y4"])
    rows = bd.visits_from_wide(wide, "y", bands=[0, 50, 100])[["visit", "far", "y"]]
    assert rows.to_numpy().tolist() == [[1, 50, 5], [1, 100, 6], [2, 50, 7], [2, 100, 8]]
