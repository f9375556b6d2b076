"""Imitations of what GBIF, OBIS, eBird, iNaturalist, ALA, DATRAS, ERDDAP and R deliver."""

import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesdm as bd
from bayesdm.records.taxa import species_names
from bayesdm.support.nodata import is_nodata_code, without_nodata_codes

pytestmark = pytest.mark.filterwarnings("ignore:Records left out")
DWC = "http://rs.tdwg.org/dwc/terms/"
PLACE = ["decimalLongitude", "decimalLatitude"]


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def saved(text):
    with open("table.csv", "w", encoding="utf-8") as file:
        file.write(text)
    return "table.csv"


def zipped(files, folder=""):
    with zipfile.ZipFile("download.zip", "w") as archive:
        for name, text in files.items():
            archive.writestr(folder + name, text)
    return "download.zip"


def described(tag, kind, files, terms, more="", attributes=""):
    locations = "".join(f"<location>{name}</location>" for name in files)
    fields = "".join(f'<field index="{n}" term="{DWC}{t}"/>' for n, t in enumerate(terms, 1) if t)
    key = "id" if tag == "core" else "coreid"
    return (
        f'<{tag} rowType="{DWC}{kind}" {attributes}><files>{locations}</files>'
        f'<{key} index="0"/>{fields}{more}</{tag}>'
    )


def descriptor(*parts):
    return f'<archive xmlns="http://rs.tdwg.org/dwc/text/">{"".join(parts)}</archive>'


def located(**columns):
    table = pd.DataFrame(columns)
    return table.assign(lon=table.index + 1.0, lat=60.0)


@pytest.mark.parametrize("folder", ["", "survey/"])
def test_occurrences_take_what_they_lack_from_their_event_and_its_parents(folder):
    files = {
        "e.csv": "01,,5.5,61.5,1999\n1,,6.5,62.5,2001\ngrab,01,,,\nsieve,grab,,,2000\n",
        "o.csv": "sieve,Abra alba,\n1,Abra alba,2002\n01,Abra alba,\nlost,Abra alba,\n",
        "m.csv": "1,depth,30\n1,salinity,35\n",
        "meta.xml": descriptor(
            described("core", "Event", ["e.csv"], ["parentEventID", *PLACE, "year"]),
            described("extension", "MeasurementOrFact", ["m.csv"], ["measurementType", "value"]),
            described("extension", "Occurrence", ["o.csv"], ["scientificName", "year"]),
        ),
    }
    records = bd.read_occurrences(zipped(files, folder))
    expected = [[5.5, 61.5, 2000], [6.5, 62.5, 2002], [5.5, 61.5, 1999]]
    assert records[["x", "y", "year"]].to_numpy().tolist() == expected
    assert records.attrs["left_out"] == {"no coordinates": 1}
    measured = bd.read_table("download.zip", sheet="m")
    assert measured[["value", "decimalLatitude"]].to_numpy().tolist() == [[30, 62.5], [35, 62.5]]
    assert len(bd.read_table("download.zip", sheet="e.csv")) == 4
    with zipfile.ZipFile("download.zip") as archive:
        archive.extractall("unzipped")
    pd.testing.assert_frame_equal(bd.read_occurrences(f"unzipped/{folder}"), records)


def test_meta_xml_gives_the_names_defaults_encoding_and_files():
    defaults = (
        f'<field index="5" term="{DWC}occurrenceStatus" default="absent"/>'
        f'<field term="{DWC}coordinateUncertaintyInMeters" default="2500"/>'
    )
    form = r'fieldsTerminatedBy="\t" fieldsEnclosedBy="" encoding="windows-1252"'
    terms = ["locality", None, *PLACE]
    files = {
        "a.txt": '1\t"Peñón\t9\t1.5\t40.5\tpresent\n2\tmill\t9\t2.5\t41.5\t\n'.encode("cp1252"),
        "b.txt": '3\t5" deep\t9\t3.5\t42.5\tpresent\n',
        "meta.xml": descriptor(
            described("core", "Occurrence", ["a.txt", "b.txt"], terms, defaults, form)
        ),
    }
    records = bd.read_occurrences(zipped(files), keep="locality")
    kept = records[["x", "uncertainty_km", "locality"]].to_numpy().tolist()
    assert kept == [[1.5, 2.5, '"Peñón'], [3.5, 2.5, '5" deep']]
    assert records.attrs["left_out"] == {"recorded as absent": 1}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"meta.xml": '<!DOCTYPE a [<!ENTITY b "c">]><archive>&b;</archive>'}, "DOCTYPE"),
        ({"meta.xml": "<archive>"}, "cannot be read"),
        ({"meta.xml": descriptor(described("core", "Event", ["../e.csv"], PLACE))}, "lacks the"),
        ({"e.csv": "a,1.5,50\na,2.5,51\n"}, "different rows with the id 'a'"),
        ({"e.csv": "a,1.5\n"}, "fewer columns"),
    ],
)
def test_a_faulty_archive_is_refused_with_the_cause(change, message):
    parts = (
        described("core", "Event", ["e.csv"], PLACE),
        described("extension", "Occurrence", ["o.csv"], ["scientificName"]),
    )
    files = {"e.csv": "a,1.5,50\n", "o.csv": "a,Abra alba\n", "meta.xml": descriptor(*parts)}
    with pytest.raises(ValueError, match=message):
        bd.read_occurrences(zipped(files | change))


@pytest.mark.parametrize(
    "names",
    [
        ["ebd_NO_relJan-2025.txt", "ebd_NO_relJan-2025_sampling.txt", "IBACodes.txt"],
        ["records-2025-01-05.csv", "citation.csv", "headings.csv", "doi.txt"],
        ["obis/Occurrence.tsv", "obis/ExtendedMeasurementOrFact.tsv", "__MACOSX/obis/._a.csv"],
    ],
)
def test_the_records_are_found_among_the_files_of_a_download(names):
    files = {name: f"lon,lat\n{n},60\n" for n, name in enumerate(names, 1)}
    assert bd.read_occurrences(zipped(files))["x"].tolist() == [1]
    assert bd.read_occurrences("download.zip", sheet=names[1])["x"].tolist() == [2]


def test_two_tables_in_a_zip_need_a_choice():
    with pytest.raises(ValueError, match=r"'north.csv', 'south.csv'.*sheet="):
        bd.read_table(zipped({"north.csv": "a,b\n1,2\n", "south.csv": "a,b\n3,4\n"}))


@pytest.mark.parametrize("word", ["notDetected", "NOT_DETECTED", "non-detect", f"{DWC}absent"])
def test_each_spelling_of_an_absence(word):
    table = located(occurrenceStatus=["detected", word, "detected"])
    assert bd.read_occurrences(table)["x"].tolist() == [1, 3]
    assert bd.read_occurrences(table, presence="occurrenceStatus")["presence"].tolist() == [1, 0, 1]


def test_a_doubtful_record_is_no_presence():
    records = bd.read_occurrences(located(occurrenceStatus=["present", "doubtful", "rare"]))
    assert records["x"].tolist() == [1, 3] and records.attrs["left_out"] == {"doubtful": 1}


def test_counts_that_are_not_exact_are_presences(recwarn):
    table = located(birds=["3", "X", "0", "12", "7", "9", "4", "50+", "0.0"])
    found = bd.read_occurrences(table, presence="birds")["presence"]
    assert found.tolist() == [1, 1, 0, 1, 1, 1, 1, 1, 0] and not recwarn.list


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"presence": ["1", "X", "0"]}, "has 'X', first in row 2"),
        ({"presence": [1, 2, 1]}, "only 1 and 2"),
        ({"lynx": [1, 0, 1]}, "presence='lynx'"),
        ({"species": "Lynx lynx", "seen": [1, 0, 1]}, "presence='seen'"),
    ],
)
def test_what_may_be_an_absence_is_not_taken_for_a_presence(columns, message):
    with pytest.raises(ValueError, match=message):
        bd.read_occurrences(located(**columns))
    assert len(bd.read_occurrences(located(**columns), presence=False)) == 3


@pytest.mark.parametrize(
    "text",
    [
        '"lon","lat"\n"Mill pond",7.5,48\n"Moor",8.5,49\n',
        '"lon" "lat"\n"14" 7.5 48\n"3.1" 8.5 49\n',
        "lon\tlat\n14\t7.5\t48\n3\t8.5\t49\n",
        "lon lat\nmill 7.5 48\nmoor 8.5 49\n",
    ],
)
def test_row_names_of_r_shift_no_column(text):
    assert bd.read_table(saved(text)).to_dict("list") == {"lon": [7.5, 8.5], "lat": [48, 49]}


@pytest.mark.parametrize(
    "text",
    [
        "lon\tlat\n7.5\t48\t1\n8.5\t49\t0\n",
        "site\tlon\tlat\nmill\t7.5\t48\t1\nmoor\t8.5\t49\t0\n",
        "lon,lat\n7,5,48\n9,5,49\n",
    ],
)
def test_another_surplus_cell_is_no_row_name(text):
    with pytest.raises(ValueError, match="more cells than the header"):
        bd.read_table(saved(text))


@pytest.mark.parametrize(
    "name",
    [
        "Calanus (Calanus) finmarchicus (Gunnerus, 1770)",
        "Calanus finmarchicus van der Hoeven, 1850",
        "Calanus finmarchicus (d'Udekem, 1855)",
        "Calanus finmarchicus Ørsted",
        "Calanus finmarchicus borealis Sars, 1903",
        "Calanus finmarchicus [northern Group]",
        "CALANUS FINMARCHICUS",
        "Calanus_finmarchicus",
    ],
)
def test_a_species_is_found_under_each_of_its_spellings(name):
    others = ["Calanus glacialis", "Calanus (Calanus)", "Calanus finmarchicus x glacialis"]
    table = located(scientificName=[name, "Calanus finmarchicus", *others])
    for wanted in ("Calanus finmarchicus", "Calanus (Calanus) finmarchicus Gunnerus, 1770"):
        assert bd.read_occurrences(table, species=wanted)["x"].tolist() == [1, 2]
    assert species_names(table["scientificName"]).tolist() == ["Calanus finmarchicus"] * 2 + others


def test_a_subspecies_is_found_with_or_without_its_rank():
    names = ["Poa alpina L. subsp. vivipara (L.) Arcang.", "Poa alpina vivipara", "Poa alpina L."]
    records = bd.read_occurrences(located(species=names), species="Poa alpina ssp. vivipara")
    assert records["x"].tolist() == [1, 2]


def test_a_record_of_a_genus_is_not_pooled_with_the_species():
    table = located(species=["Poa annua", None], scientificName=["Poa annua L.", "Poa L."])
    with pytest.raises(ValueError, match="of 2 species"):
        bd.read_occurrences(table)


@pytest.mark.parametrize(
    ("column", "value", "km"),
    [
        ("taxon_geoprivacy", "obscured", 22),
        ("geoprivacy", "open", 0.008),
        ("informationWithheld", "Coordinate uncertainty increased to 27,443m for a taxon", 27.443),
        ("informationWithheld", "Name of the collector obscured", 0.008),
        ("dataGeneralizations", "Endangered in WA. Generalised to 10km by the state", 10),
        ("dataGeneralizations", "Coordinates rounded to 0.1 degrees", 11.1),
        ("dataGeneralizations", "Depth rounded to 50 m", 0.008),
        ("dataGeneralizations", "Location generalized", 22),
        ("generalisationInMetres", 1000, 1),
    ],
)
def test_a_place_is_as_vague_as_any_column_says(column, value, km):
    table = located(**{column: [value, None]}, coordinateUncertaintyInMeters=8)
    assert bd.read_occurrences(table)["uncertainty_km"].tolist() == pytest.approx([km, 0.008])


@pytest.mark.parametrize("gaps", [3, 40])
@pytest.mark.parametrize(
    "real",
    [np.linspace(31, 35, 80), np.linspace(12, 600, 80), np.arange(80) % 4, np.r_[-1.5:9:0.1]],
)
def test_minus_nine_apart_from_the_other_values_is_a_gap(real, gaps):
    values = np.append(real, [-9.0] * gaps)
    assert is_nodata_code(values).tolist() == [False] * len(real) + [True] * gaps


@given(st.floats(-15, 5), st.floats(3, 10), st.integers(0, 2**32 - 1), st.integers(0, 1))
@settings(derandomize=True, max_examples=50)
def test_a_temperature_of_minus_nine_is_kept(mean, sd, seed, digits):
    values = np.random.default_rng(seed).normal(mean, sd, 300).round(digits)
    assert not is_nodata_code(np.append(values, [-9, -9])).any()


def test_minus_nine_is_kept_as_a_treatment_and_as_a_colder_place():
    assert not is_nodata_code(np.repeat([-9.0, 0, 9, 18], 20)).any()
    assert not is_nodata_code(np.array([-9.0, 12]), known=(5, 20)).any()
    assert is_nodata_code(np.array([-9.0, 34]), known=(33, 36)).tolist() == [True, False]


def test_a_single_minus_nine_is_a_gap_where_another_column_shows_the_code():
    hauls = pd.DataFrame({"depth": [-9, 20, 300, 90], "air": [-9, -4, 3, 8]})
    assert without_nodata_codes(hauls, ["depth", "air"]) is hauls
    with pytest.warns(UserWarning, match=r"-9 in 'depth' \(1 rows\)\.$"):
        mended = without_nodata_codes(hauls.assign(salt=[34, -9, 35, 33]), ["depth", "air"])
    assert mended.isna().sum().tolist() == [1, 0, 0]


def test_a_first_record_is_not_taken_for_a_header():
    with pytest.raises(ValueError, match="has no header"):
        bd.read_table(saved("Abra alba,3.5,54\nAbra alba,4.5,55\nAbra alba,5.5,56\n"))
    assert list(bd.read_table(saved("core,0.5,1.5\na,3,4\nb,5,6\n"))) == ["core", "0.5", "1.5"]


def test_a_repeated_header_of_visit_numbers_is_no_site():
    table = bd.read_table(saved("site,1,2\n07,0,1\nsite,1,2\n7,1,0\n"), labels=["site"])
    assert table.to_dict("list") == {"site": ["07", "7"], "1": [0, 1], "2": [1, 0]}


def test_a_record_in_degrees_and_minutes_is_no_second_header():
    path = saved("lon,lat\nW 3°30',N 50°15'\n1.5,51\n4°30'E,52°45'N\n2.5,53\n3.5,54\n")
    assert bd.read_occurrences(path)["x"].tolist() == [-3.5, 1.5, 4.5, 2.5, 3.5]


def test_a_haul_at_minus_nine_twice_has_no_place():
    hauls = pd.DataFrame({"ShootLong": [-9, -9, -9.4, -8], "ShootLat": [-9, 53.2, 54, 55]})
    assert bd.read_occurrences(hauls)["y"].tolist() == [53.2, 54, 55]


def test_stacked_tables_are_read_one_at_a_time():
    path = saved(
        "RecordType,Haul,Depth,Warp\nHH,1,40,200\nHH,2,55,250\nRecordType,Haul,Length\nHL,1,17\n"
    )
    with pytest.raises(ValueError, match=r"several tables.*'HH', 'HL'"):
        bd.read_table(path)
    assert bd.read_table(path, sheet="HH")["Depth"].tolist() == [40, 55]
    lengths = bd.read_table(path, sheet="HL").to_dict("list")
    assert lengths == {"RecordType": ["HL"], "Haul": [1], "Length": [17]}


@pytest.mark.parametrize(
    "text",
    [
        "lon,lat\n7,48\n8,49\n\nlength,mass\n31,12\n",
        "lon,lat\n7,48\n8,49\nlength,mass,age\n31,12,2\n",
        "lon,lat\n" + "7,48\n" * 6 + "a,b,c,d,e\n" + "1,2,3,4,5\n" * 20,
        "lon,lat\n" + "7,48\n" * 300 + "a,b,c\n1,2,3\n",
    ],
)
def test_a_second_table_is_never_read_as_part_of_the_first(text):
    with pytest.raises(ValueError, match="several tables"):
        bd.read_table(saved(text))


def test_joined_files_may_order_their_columns_differently():
    table = bd.read_table(saved("lon,lat,site\n7,48,a\n8,49,b\nSite,Lat,Lon\nc,50,9\n"))
    assert table.to_dict("list") == {"lon": [7, 8, 9], "lat": [48, 49, 50], "site": list("abc")}


def test_labels_that_look_like_numbers_keep_their_spelling():
    path = saved(
        "rectangle,well,tag,cells\n37E9,1E5,90071992547409931,1e5\n"
        "40E0,2E3,90071992547409932,2.5E3\n-9,7,,1e+06\n"
    )
    table = bd.read_table(path, labels=["well", "tag"])
    assert table["rectangle"].tolist() == ["37E9", "40E0", "-9"]
    assert table["well"].tolist() == ["1E5", "2E3", "7"] and table["tag"].nunique() == 2
    assert table["cells"].tolist() == [1e5, 2500, 1e6]


def test_a_row_of_units_labels_the_columns():
    path = saved(
        "ship,time,longitude,latitude,salinity,depth\n,UTC,degrees_west,degrees_north,1e-3,m\n"
        "Dana,2020-05-01T10:00:00Z,120.5,33,34.5,10\nDana,2020-05-02T10:00:00Z,121,34,NaN,20\n"
    )
    table = bd.read_table(path)
    assert table["depth"].tolist() == [10, 20] and table.attrs["labels"]["depth"] == {"units": "m"}
    records = bd.read_occurrences(path)
    assert records["x"].tolist() == [-120.5, -121] and not records.attrs["left_out"]


def test_a_first_record_without_numbers_is_no_row_of_units():
    table = bd.read_table(saved("pond,depth,area\nMill,unknown,not measured\nMoor,2,30\nBog,3,9\n"))
    assert table["pond"].tolist() == ["Mill", "Moor", "Bog"]
    np.testing.assert_array_equal(table["depth"], [np.nan, 2, 3])


@pytest.mark.parametrize("values", ["seen", ["seen", "wind"]])
def test_visits_come_back_from_a_pivot(values):
    visits = pd.DataFrame({"plot": list("aabb"), "visit": [1, 2, 1, 2], "seen": [0, 1, 1, 1]})
    visits["wind"] = [3, 4, 5, 6]
    wide = visits.pivot(index="plot", columns="visit", values=values)
    again = bd.visits_from_wide(wide, values, site="plot")
    assert again.to_dict("list") == visits[again.columns].to_dict("list") and "seen" in again
