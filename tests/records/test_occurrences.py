import gzip
import zipfile

import geopandas
import numpy as np
import pandas as pd
import pyproj
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.support.tables import read_table

POINTS = [[-117.25, 35.5], [-116.125, 36.75]]
FRAME = pd.DataFrame(POINTS, columns=["lon", "lat"])


@pytest.fixture
def file(tmp_path):
    def write(text, name="records.csv", encoding="utf-8"):
        (tmp_path / name).write_bytes(text.encode(encoding))
        return tmp_path / name

    return write


def coordinates(records):
    return records[["x", "y"]].to_numpy().tolist()


@pytest.mark.parametrize(
    "text",
    [
        "lon,lat\n-117.25,35.5\n-116.125,36.75\n",
        "\ufeffLatitude;Longitude\r\n35,5;-117,25\r\n36,75;-116,125\r\n;\r\n",
        "decimalLongitude\tdecimalLatitude\n-117,25\t35,5\n-116,125\t36,75",
        'LONG_DD,Lat (deg)\n"-117,25","35,5"\n"-116,125","36,75"\n',
        "Joshua trees, spring survey\n\n lng , lat \n -117.25 , 35.5 \n\n-116.125, 36.75\n",
        "sep=;\nlon;lat;\n\u2212117.25;35.5;\n\u2212116.125;36.75;\n",
        '"lon" "lat"\n"1" -117.25  35.5\n"2" -116.125 36.75\n',
        '"","X","x","y"\n"1",1,-117.25,35.5\n"2",2,-116.125,36.75\n',
        "lon,lat\n-117.25,35.5\nlon,lat\n-116.125,36.75\n",
        "lon;lat\n117°15'W;35.5 N\nW 116° 7' 30\";36°45'\n",
        'note,lon,lat\n"two\nlines; a, b",-117.25,35.5\n,-116.125,36.75\n',
    ],
)
def test_text_as_people_save_it(file, text):
    assert coordinates(bd.read_occurrences(file(text))) == POINTS


def test_other_containers(tmp_path):
    with pd.ExcelWriter(tmp_path / "a.xlsx") as book:
        pd.DataFrame({"read me": ["first"]}).to_excel(book, sheet_name="notes", index=False)
        FRAME.to_excel(book, sheet_name="records", startrow=2, startcol=1, index=False)
    (tmp_path / "a.csv.gz").write_bytes(gzip.compress(FRAME.to_csv().encode()))
    assert coordinates(bd.read_occurrences(tmp_path / "a.xlsx", sheet="records")) == POINTS
    assert coordinates(bd.read_occurrences(tmp_path / "a.xlsx")) == POINTS
    assert coordinates(bd.read_occurrences(tmp_path / "a.csv.gz")) == POINTS


def test_geopackage_gives_its_geometry_and_crs(tmp_path):
    points = geopandas.GeoDataFrame(
        FRAME, geometry=geopandas.points_from_xy(*FRAME.T.values), crs=4326
    )
    points = points.to_crs(32611)
    points.to_file(tmp_path / "a.gpkg")
    for source in (points, tmp_path / "a.gpkg"):
        records = bd.read_occurrences(source)
        assert pyproj.CRS(records.attrs["crs"]).to_epsg() == 32611
        np.testing.assert_allclose(records["x"], points.geometry.x)
    with pytest.raises(ValueError, match="contradicts"):
        bd.read_occurrences(points, crs=4326)
    with pytest.raises(ValueError, match="single points"):
        bd.read_occurrences(points.set_geometry(points.buffer(5)))


def test_gbif_download(tmp_path):
    rows = [
        "gbifID\tspecies\tlocality\toccurrenceStatus\tdecimalLatitude\tdecimalLongitude\tyear",
        "1\tYucca brevifolia\t\"Joe's flat\tPRESENT\t35.5\t-117.25\t2019",
        '2\tYucca brevifolia\t5" from the road\tPRESENT\t36.75\t-116.125\t',
        "3\tYucca brevifolia\t\tABSENT\t36.1\t-116.1\t2020",
        "4\tYucca brevifolia\t\tPRESENT\t\t\t2020",
        "5\tYucca brevifolia\t\tPRESENT\t0.0\t0.0\t2020",
        "6\tYucca jaegeriana\t\tPRESENT\t35.1\t-115.5\t2020",
    ]
    with zipfile.ZipFile(path := tmp_path / "0001.zip", "w") as archive:
        archive.writestr("occurrence.txt", "\n".join(rows))
        archive.writestr("citations.txt", "")
    with pytest.raises(ValueError, match="of 2 species"):
        bd.read_occurrences(path)
    with pytest.warns(UserWarning, match=r"left out: .*no coordinates \(1\)"):
        records = bd.read_occurrences(path, species="Yucca brevifolia")
    assert coordinates(records) == POINTS
    np.testing.assert_array_equal(records["year"], [2019, np.nan])
    counts = {"another species": 1, "recorded as absent": 1, "no coordinates": 1, "at (0, 0)": 1}
    assert records.attrs["left_out"] == counts
    pd.testing.assert_frame_equal(bd.read_occurrences(records), records)
    assert bd.read_occurrences(records).attrs == records.attrs


@pytest.mark.parametrize(
    "pair", ["1 0", "7 0", "TRUE FALSE", "Yes no", "present Absent", "1,0 0,0"]
)
def test_surveys(file, pair):
    yes, no = pair.split()
    records = bd.read_occurrences(file(f"x;y;Presence\n1;1;{yes}\n2;2;{no}\n3;3;\n"))
    assert records["presence"].tolist() == [1, 0]
    assert records.attrs["left_out"] == {"neither present nor absent": 1}


def test_absences_under_other_names_do_not_pass_for_presences():
    with pytest.raises(ValueError, match="pass presence='Y. brevifolia'"):
        bd.read_occurrences(FRAME.assign(**{"Y. brevifolia": [True, False]}))
    assert bd.read_occurrences(FRAME.assign(Count=[4, 0])).attrs["left_out"] == {
        "recorded as absent": 1
    }


def test_years_from_dates():
    dates = ["2019-12-31T23:00:00+0100", "03/04/2020", "2001/2005", "unknown", "2,018"]
    table = pd.DataFrame({"x": 1, "y": 1, "seen": dates})
    years = bd.read_occurrences(table, year="seen")["year"]
    np.testing.assert_array_equal(years, [2019, 2020, np.nan, np.nan, 2018])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("lon,lat\n35.5,-117.25\n36.75,-116.1\n", "look swapped"),
        ("lon,lat\n500000,3900000\n", "not degrees.*crs="),
        ("a,b\n1,2\n", "No coordinate columns"),
        ("lon,lat\n1,2\n1..5,3\n", "Row 2 has '1..5'"),
        ("lon,lat\n-117,25,35,5\n-116,1,36,7\n", "more cells than the header"),
        ("x;y\n512,345;612,100\n", "decimal=','"),
        ("x;y\n1,5;2\n1.5;3\n", "mixes decimal marks"),
        ("lon,lat,presence\n1,2,maybe\n", "'maybe'"),
        ("lon,lat,lat\n1,2,3\n", "several columns called 'lat'"),
        ("1.5,2.5\n3.5,4.5\n", "no line that names"),
        ("lon,lat\n", "no rows"),
        ("site,lon,lat\na,1,2\nb,1,2\nTotal,2,4\n", "ends in a row 'Total'"),
        ("", "no line that names"),
        ("lon,lat,site\n,,a\n", r"No record is left: no coordinates \(1\)"),
    ],
)
def test_bad_files_are_refused_with_the_cause(file, text, message):
    with pytest.raises(ValueError, match=message):
        bd.read_occurrences(file(text))


def test_another_encoding_is_asked_for(file):
    path = file("site,n\nPeñón,1\n", encoding="cp1252")
    with pytest.raises(ValueError, match="encoding='cp1252'"):
        read_table(path)
    assert read_table(path, encoding="cp1252")["site"].tolist() == ["Peñón"]


def test_thousands_are_told_from_decimals_or_asked_about(file):
    table = read_table(file("rain;heat;day\n1.250,5;3,5;14.03.2020\n830;-;01.04.2020\n"))
    assert table["rain"].tolist() == [1250.5, 830]
    np.testing.assert_array_equal(table["heat"], [3.5, np.nan])
    assert table["day"][0] == "14.03.2020"
    path = file("rain;heat\n1.250;3,5\n")
    with pytest.raises(ValueError, match=r"'1\.250' in row 1 of column 'rain'"):
        read_table(path)
    assert read_table(path, decimal=",")["rain"][0] == 1250
    assert read_table(file('rain,heat\n"1,250",3.5\n'))["rain"][0] == 1250


def test_rows_of_dashes_and_failed_formulas_hold_no_values(file):
    table = read_table(file("a,b\n-,-\n1,#DIV/0!\n2,2.5\n"))
    pd.testing.assert_frame_equal(table, pd.DataFrame({"a": [1, 2], "b": [np.nan, 2.5]}))


def test_stray_text_among_numbers_is_pointed_out(file):
    with pytest.warns(UserWarning, match="row 5 has '<0.1'"):
        read_table(file("a,b\n" + "1,2.5\n" * 4 + "1,<0.1\n"))


@given(
    st.lists(st.floats(-1e7, 1e7).map(lambda value: round(value, 4)), min_size=1, max_size=6),
    st.sampled_from([(",", "."), (";", ","), (";", "."), ("\t", ","), ("|", "."), (",", ",")]),
)
def test_any_numbers_survive_any_dialect(tmp_path_factory, values, dialect):
    table = pd.DataFrame({"site name": "a, b; c", "value": values, "known": 0.5, "flag": True})
    path = tmp_path_factory.mktemp("dialect") / "a.csv"
    table.to_csv(path, sep=dialect[0], decimal=dialect[1], index=False)
    pd.testing.assert_frame_equal(read_table(path), table)


@pytest.mark.parametrize("column", ["scientific_name", "Species name", "Taxon"])
def test_species_under_other_headings_are_not_pooled(column):
    table = FRAME.assign(**{column: ["Abies\N{NO-BREAK SPACE}alba", "Picea abies"]})
    with pytest.raises(ValueError, match="of 2 species"):
        bd.read_occurrences(table)
    assert coordinates(bd.read_occurrences(table, species="Abies alba")) == POINTS[:1]


@pytest.mark.parametrize("west", [117.25, -117.25])
def test_a_heading_may_name_the_hemisphere(file, west):
    path = file(f"Longitude (°W),Latitude (N)\n{west},35.5\n")
    assert coordinates(bd.read_occurrences(path)) == POINTS[:1]


def test_a_comma_in_degrees_is_never_a_separator_of_thousands(file):
    assert coordinates(bd.read_occurrences(file("lon;lat\n7,841;43,215\n"))) == [[7.841, 43.215]]


def test_kept_labels_become_numbers_unless_that_would_merge_them(file):
    path = file("lon,lat,plot,visit,depth\n1,2,1.1,1,0.50\n3,4,1.10,1.0,0.75\n")
    records = bd.read_occurrences(path, keep=["plot", "visit", "depth"])
    kept = records[["plot", "visit", "depth"]].to_numpy().tolist()
    assert kept == [["1.1", 1, 0.5], ["1.10", 1, 0.75]]


@pytest.mark.parametrize(
    "text",
    [
        "lon,E/W,lat,N/S\n117.25,W,35.5,N\n116.125,w,36.75,N\n",
        "lon,lon_dir,lat\n-117.25,West,35.5\n116.125,West,36.75\n",
        "lon,lat\n°W,°N\n117.25,35.5\n116.125,36.75\n",
        "lon,lat,aspect\n-117.25,35.5,S\n-116.125,36.75,N\n",
    ],
)
@pytest.mark.filterwarnings("ignore:Records left out")
def test_hemispheres_that_stand_apart_from_the_numbers(file, text):
    assert coordinates(bd.read_occurrences(file(text))) == POINTS


def test_each_row_has_its_own_hemisphere(file):
    records = bd.read_occurrences(file("lon,lat,hemisphere\n30,1.5,N\n31,0.5,S\n32,2,\n"))
    assert records["y"].tolist() == [1.5, -0.5, 2]


def test_rows_in_several_utm_zones_are_refused(file):
    text = "easting,northing,zone\n700000,4000000,11S\n300000,4100000,{}\n"
    assert len(bd.read_occurrences(file(text.format("11T")), crs=32611)) == 2
    with pytest.raises(ValueError, match="UTM zones '11'.*'12'"):
        bd.read_occurrences(file(text.format("12S")), crs=32611)


@pytest.mark.parametrize("delimiter", ",;\t")
@pytest.mark.parametrize(
    "rows",
    [
        ['1|"mill|42.5|2.2', "2|hill|43.5|3.2", '3|5" deep|44.5|4.2'],
        ['1|mill|42.5|2.2|"', '2|"|43.5|3.2|dry'],
        ['1|mill|42.5|2.2|"wet', "2|hill|43.5|3.2"],
    ],
)
def test_stray_quotes_swallow_no_row(file, rows, delimiter):
    text = "\n".join(["id|place|lat|lon|notes", "0|pond|41.5|1.2", *rows, "9|bog|45.5|5.2", ""])
    with pytest.raises(ValueError, match="quotation mark in line 3"):
        bd.read_occurrences(file(text.replace("|", delimiter)))


def test_short_rows_and_the_names_of_maxent(file):
    text = (
        "species,dd long,dd lat,a,b,notes\nAus,-117.25,35.5,wind; rain; cold\nAus,-116.125,36.75\n"
    )
    assert coordinates(bd.read_occurrences(file(text))) == POINTS


@pytest.mark.parametrize("dates", [[43475, 44000], [20190110, 20200618]])
def test_dates_as_numbers_give_their_year(dates):
    assert bd.read_occurrences(FRAME.assign(date=dates), year="date")["year"].tolist() == [
        2019,
        2020,
    ]


@pytest.mark.parametrize("zero", ["0", "0.0", "0,00"])
@pytest.mark.parametrize("keep", [[], ["site"]])
def test_a_count_of_zero_is_no_presence_however_it_is_spelt(file, zero, keep):
    text = f"lon;lat;count;site\n7;48;X;a\n8;48;{zero};b\n9;48;10;c\n"
    with pytest.warns(UserWarning, match=r"recorded as absent \(1\)"):
        assert bd.read_occurrences(file(text), keep=keep)["x"].tolist() == [7, 9]


@pytest.mark.parametrize("radius", ["1694", "1 694", "1\u00a0694", "1\u202f694 m", "1.694 km"])
def test_an_uncertainty_keeps_its_thousands(file, radius):
    records = bd.read_occurrences(file(f"lon,lat,uncertainty_m\n7.5,48,{radius}\n"))
    assert records["uncertainty_km"].tolist() == [pytest.approx(1.694)]


def test_a_hidden_place_is_vague_whatever_its_accuracy():
    export = pd.concat([FRAME] * 2).assign(coordinates_obscured=[False, True, True, True])
    records = bd.read_occurrences(export.assign(positional_accuracy=[5, 5, None, 90_000]))
    assert records["uncertainty_km"].tolist() == [0.005, 22, 22, 90]


def test_an_export_of_inaturalist_is_found_beside_its_readme(tmp_path):
    with zipfile.ZipFile(tmp_path / "observations.csv.zip", "w") as archive:
        archive.writestr("README.txt", "About these data")
        archive.writestr("observations.csv", FRAME.to_csv(index=False))
    assert coordinates(bd.read_occurrences(tmp_path / "observations.csv.zip")) == POINTS


def test_the_side_of_a_study_area_is_not_taken_for_a_hemisphere():
    assert coordinates(bd.read_occurrences(FRAME.assign(east_west=["W", "E"]))) == POINTS
    with pytest.raises(ValueError, match="may or may not give the hemisphere"):
        bd.read_occurrences(FRAME.assign(NS=["N", "S"]))


def test_bulgaria_beside_norway_is_no_background():
    assert "presence" not in bd.read_occurrences(FRAME.assign(countryCode=["BG", "NO"]))


def test_columns_of_lists_and_mappings_from_an_api_are_passed_over():
    results = FRAME.assign(issues=[[], ["COORDINATE_ROUNDED"]], extensions=[{}, None])
    assert coordinates(bd.read_occurrences(results)) == POINTS


def test_species_may_be_chosen_by_an_array():
    table = FRAME.assign(species=["Yucca elata", "Yucca baccata"])
    assert len(bd.read_occurrences(table, species=table["species"].unique())) == 2


def test_a_column_of_dates_may_mix_their_spellings():
    dates = ["2019", "20190314", "43538", "14 March 2019", "2019-03-14 9:30 AM -0700", 2019.5]
    table = pd.DataFrame({"lon": 7.5, "lat": 48.0, "date": dates})
    assert bd.read_occurrences(table, year="date")["year"].tolist() == [2019] * 6


def test_areas_with_decimal_commas_are_numbers(file):
    text = "presence;x;y;quadrature_area\n1;7;48;0,5\n0;8;48;12,25\n"
    assert bd.read_occurrences(file(text))["quadrature_area"].tolist() == [0.5, 12.25]


def test_the_commas_of_a_crs_are_no_separator(tmp_path):
    crs = pyproj.CRS("+proj=laea +lat_0=44 +lon_0=8 +ellps=GRS80")
    records = bd.read_occurrences(pd.DataFrame({"x": [1.5, 2.5], "y": [3.5, 4.5]}), crs=crs)
    records.to_csv(tmp_path / "records.csv", sep=";", decimal=",", index=False)
    again = bd.read_occurrences(tmp_path / "records.csv")
    assert coordinates(again) == coordinates(records) and pyproj.CRS(again.attrs["crs"]) == crs


def test_labels_stay_apart_after_the_row_numbers_of_r(file):
    table = read_table(file('"plot" "depth"\n"1" 1.1 4\n"2" 1.10 5\n'), labels=["plot"])
    assert table.to_dict("list") == {"plot": ["1.1", "1.10"], "depth": [4, 5]}


def test_measurements_with_their_unit_do_not_become_categories_in_silence(file):
    rows = "".join(f"{n},{800 + n} m\n" for n in range(20))
    assert read_table(file(f"site,elevation\n{rows}"))["elevation"].tolist() == [*range(800, 820)]
    mixed = read_table(file(f"site,elevation\n{rows}20,1.2 km\n"))
    with pytest.raises(ValueError, match="'elevation' looks like numbers but is text"):
        bd.Linear("site ~ elevation").fit(mixed)
