"""What records and tables mean, and that they go on meaning it."""

import io
import math

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.geo.coordinates import coordinate_columns, point_coordinates
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.records.meaning import with_meaning
from bayesdm.records.taxa import species_names
from bayesdm.support.nodata import is_nodata_code

pytestmark = pytest.mark.filterwarnings("ignore:Records left out")

LAYERS = bd.datasets.virtual_landscape((40, 50))
RECORDS = bd.datasets.virtual_occurrences(LAYERS, 60)
FOUR = bd.training_table(RECORDS, LAYERS)[["x", "y"]].head(4).set_axis(["lon", "lat"], axis=1)
FOUR.attrs = {}


def through_csv(table):
    return pd.read_csv(io.StringIO(table.to_csv(index=False)))


@pytest.mark.parametrize(
    ("column", "wild", "other", "kind"),
    [
        ("basisOfRecord", "PRESERVED_SPECIMEN", "FOSSIL_SPECIMEN", "fossil"),
        ("basis_of_record", None, "FossilSpecimen", "fossil"),
        ("basisOfRecord", "HumanObservation", "Living specimen", "captive"),
        ("captive_cultivated", False, True, "captive"),
        ("establishmentMeans", "introduced", "MANAGED", "captive"),
        ("degreeOfEstablishment", "invasive", "cultivated", "captive"),
        ("EXOTIC CODE", "N", "X", "captive"),
    ],
)
def test_what_is_not_wild_is_left_out_unless_included(column, wild, other, kind):
    table = FOUR.assign(**{column: [wild, other, wild, wild]})
    records = bd.read_occurrences(table)
    assert records["x"].tolist() == FOUR["lon"][[0, 2, 3]].tolist()
    assert [(reason.split()[0], n) for reason, n in records.attrs["left_out"].items()] == [
        (kind, 1)
    ]
    included = bd.read_occurrences(table, include=kind, keep=[column])
    assert bd.training_table(included, LAYERS)["presence"].sum() == 4


@pytest.mark.parametrize(
    "column",
    [
        {"coordinateUncertaintyInMeters": [30, 500_000, None, 20_000]},
        {"Uncertainty (km)": [0.03, 500, -9999, 20]},
        {"positional_accuracy": ["30 m", "500 km", "unknown", "20000"]},
    ],
)
def test_vague_records_are_left_out(column):
    records = bd.read_occurrences(FOUR.assign(**column))
    for limit, count in ((None, 1), (1, 2), (math.inf, 0)):
        table = bd.training_table(records, LAYERS, max_uncertainty_km=limit)
        assert table.attrs["left_out"].get("uncertain coordinates", 0) == count
        assert table["presence"].sum() == 4 - count


def test_a_vague_record_does_not_oust_a_precise_one():
    twice = FOUR.iloc[[0, 0]].assign(coordinateUncertaintyInMeters=[1e6, 10])
    assert bd.training_table(twice, LAYERS).attrs["left_out"] == {"uncertain coordinates": 1}


def test_subspecies_and_authors_belong_to_their_species():
    names = ["Aus bus", "Aus bus cus", "Aus bus var. dus", "Aus bus (Say, 1823)"]
    table = FOUR.assign(scientificName=names)
    assert (
        len(bd.read_occurrences(table)) == len(bd.read_occurrences(table, species="Aus bus")) == 4
    )
    assert len(bd.read_occurrences(table[1:2], species="Aus bus")) == 1
    assert len(bd.read_occurrences(table, species="Aus bus cus")) == 1
    apart = ["Aus bus", "Aus bus x Aus dus", "Aus busoides", "Aus bus 2", "Great blue heron"]
    assert species_names(pd.Series(apart)).tolist() == apart


@pytest.mark.parametrize(
    "column",
    [
        {"class": ["presence", "pseudoabs"] * 2},
        {"presence": ["Present", "Pseudo-absence"] * 2},
        {"species": ["Aus bus", "background"] * 2},
        {"source": ["GBIF", "pseudo_absence", "museum", "pseudo_absence"]},
        {"case": ["used", "available"] * 2},
        {"is_background": [False, True] * 2},
        {"pres_bg": [1, 0] * 2},
    ],
)
def test_pseudo_absences_are_background(column):
    records = FOUR.assign(**column)
    table = bd.training_table(records, LAYERS)
    assert table["presence"].tolist() == [1, 0, 1, 0]
    assert table.attrs["background"] == {"points": 2}
    redrawn = bd.training_table(records, LAYERS, background={"n": 9})
    assert redrawn["presence"].value_counts().to_dict() == {0: 9, 1: 2}
    if "pres_bg" not in column:
        assert len(bd.read_occurrences(records, presence=False)) == 2


def test_other_words_are_no_background():
    assert len(bd.read_occurrences(FOUR.assign(country=["BG", "RO"] * 2), presence=False)) == 4


def test_a_column_of_absences_is_not_read_upside_down():
    table = FOUR.assign(absent=[0, 1, 0, 0])
    assert bd.read_occurrences(table, presence="absent")["presence"].tolist() == [1, 0, 1, 1]
    assert bd.read_occurrences(table).attrs["left_out"] == {"recorded as absent": 1}
    worded = bd.read_occurrences(FOUR.assign(status=["vacant", "occupied"] * 2))
    assert worded["presence"].tolist() == [0, 1, 0, 1]


def test_a_study_area_limits_the_records():
    area = shapely.box(0, 38, 8, 50)
    table = bd.training_table(RECORDS, LAYERS, background=bd.Background(n=50, polygon=area))
    assert table["x"].max() <= 8
    assert table.attrs["left_out"]["outside the study area"] == (RECORDS["x"] > 8).sum() > 0


@pytest.mark.parametrize(
    "journey",
    [
        through_csv,
        lambda table: table.merge(pd.DataFrame({"presence": [0, 1], "note": ["no", "yes"]})),
        lambda table: pd.concat([table, through_csv(table)]),
    ],
)
def test_a_table_keeps_its_meaning(journey):
    table = bd.training_table(RECORDS.assign(year=2020), LAYERS)
    moved = journey(table)
    assert not moved.attrs
    attrs = with_meaning(moved).attrs
    assert "background" in attrs and attrs["coordinates"] == ["x", "y"]
    assert pyproj.CRS(attrs["crs"]) == pyproj.CRS(table.attrs["crs"])
    assert set(attrs["bookkeeping"]) == {"year", "quadrature_area", "one_per_cell", "crs"}
    assert "background" in bd.training_table(moved, LAYERS[["bio1"]]).attrs
    assert "background" not in with_meaning(journey(table.drop(columns="quadrature_area"))).attrs


def test_rows_in_two_crss_are_brought_together():
    x, y = pyproj.Proj(3035)(FOUR["lon"], FOUR["lat"])
    parts = [FOUR, pd.DataFrame({"x": x, "y": y})]
    both = pd.concat(
        bd.read_occurrences(*[p], crs=c) for p, c in zip(parts, [4326, 3035], strict=True)
    )
    np.testing.assert_allclose(point_coordinates(through_csv(both))[0], [*FOUR["lon"]] * 2)


@pytest.mark.filterwarnings("ignore:Only")
@pytest.mark.parametrize(("n", "tolerance"), [(400, 0.12), (10**6, 1e-6)])
def test_the_rows_stand_for_the_whole_region(n, tolerance):
    table = bd.training_table(RECORDS, LAYERS, background={"n": n}, one_per_cell=False)
    land = cell_area_km2(LAYERS).where(LAYERS.to_array().notnull().all("variable")).sum()
    assert table["quadrature_area"].sum() == pytest.approx(float(land), rel=tolerance)


@given(
    st.lists(st.floats(-40, 400), min_size=1, max_size=20),
    st.sampled_from([-99, -999, -999.9, -9999, -32768, 9999, 65535, 1e20, -3.4e38]),
)
def test_a_nodata_code_is_found_among_any_measurements(values, code):
    found = is_nodata_code(np.array([*values, code], np.float32).astype(float))
    assert found.tolist() == [False] * len(values) + [True]


@pytest.mark.parametrize("values", [[-120, -99, -80], [3, 40, 999], [-10500, -9999, -9999, -20]])
def test_measurements_that_resemble_a_code_stay(values):
    assert not is_nodata_code(np.array(values, float)).any()


def test_a_model_reads_no_nodata_code_as_a_value():
    table = pd.DataFrame({"heat": np.linspace(5, 25, 60), "growth": np.linspace(1, 2, 60)})
    table.loc[[3, 9], "heat"], table.loc[20, "growth"] = -9999, -999
    with pytest.warns(UserWarning, match="-999|Left out 3 of 60"):
        fit = bd.RandomForest("growth ~ heat", trees=5).fit(table, progressbar=False)
    assert fit["training"]["response"].size == 57
    with pytest.warns(UserWarning, match="-9999 in 'heat'"):
        predicted = bd.predict(fit, pd.DataFrame({"heat": [10, -9999]}))
    assert predicted["mean"].isnull().values.tolist() == [False, True]


def test_the_hint_for_two_unknown_labels_picks_neither():
    table = pd.DataFrame({"state": ["breeding", "empty"] * 5, "heat": range(10)})
    with pytest.raises(ValueError, match=r"state\[\.\.\.\] ~"):
        bd.BART("state ~ heat").prepare(table)


def test_a_table_from_a_csv_file_is_still_a_point_process(tmp_path):
    layers = bd.datasets.virtual_landscape((20, 25))[["bio1", "bio12"]]
    records = bd.datasets.virtual_occurrences(bd.datasets.virtual_landscape((20, 25)), 30)
    table = bd.training_table(records.assign(year=2020), layers)
    table.to_csv(tmp_path / "table.csv", index=False)
    read, own = (
        bd.GLM("presence ~ .").prepare(one).design
        for one in (pd.read_csv(tmp_path / "table.csv"), table)
    )
    assert (read.family.name, read.names) == ("point_process", ["bio1", "bio12"])
    assert (read.coordinates, read.crs) == (own.coordinates, own.crs)


def test_metres_beside_degrees_are_not_taken_for_degrees():
    steps = np.arange(10.0)
    table = pd.DataFrame({"lon": steps, "lat": 50 + steps, "x": 4e5 + steps, "y": 5.7e6 + steps})
    training = bd.GLM("catch ~ 1").prepare(table.assign(catch=steps / 3))
    assert training.design.coordinates == coordinate_columns(training.table) == ("lon", "lat")
