"""Small imitations of files as their sources publish them."""

import json

import numpy as np
import pandas as pd
import pyproj
import pytest
import rasterio
import shapely
import xarray as xr

import bayesdm as bd
from bayesdm.support.labels import layer_levels

CODES = np.array([[1, 5], [14, 5]], "uint8")
RECORD = pd.DataFrame({"lon": [10.5], "lat": [49.5]})


def geotiff(path, values, colours=None, **settings):
    bands = values.reshape(-1, 2, 2)
    placing = {"crs": "EPSG:4326", "transform": rasterio.Affine(1, 0, 10, 0, -1, 50)}
    with rasterio.open(path, "w", "GTiff", 2, 2, len(bands), dtype=bands.dtype, **placing) as file:
        if colours:
            file.write_colormap(1, colours)
        file.write(bands)
        for name, value in settings.items():
            setattr(file, name, value)
    return path


def r_factor(path, codes, levels):
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        "[georeference]\nnrows=2\nncols=2\nxmin=10\nymin=48\nxmax=12\nymax=50\n"
        "projection=+proj=longlat +datum=WGS84\n[data]\ndatatype=FLT4S\nbyteorder=little\n"
        "nbands=1\nbandorder=BIL\ncategorical=TRUE\nratnames=ID:cover\n"
        f"rattypes=numeric:character\nratvalues={levels}\nnodatavalue=-3.4e+38\n"
    )
    np.array(codes, "<f4").tofile(path.with_suffix(".gri"))
    return path


def test_factors_from_r_are_matched_by_label_though_their_codes_differ(tmp_path):
    now = r_factor(tmp_path / "now/cover.grd", [1, 2, 3, 3], "1:2:3:bog:grass:wood")
    then = r_factor(tmp_path / "then/cover.grd", [1, 1, 2, 2], "1:2:grass:wood")
    cells = pd.DataFrame({"lon": [10.5, 11.5, 10.5], "lat": [49.5, 49.5, 48.5], "pa": [0, 1, 0]})
    table = bd.training_table(pd.concat([cells] * 20), now)
    assert list(table["cover"][:3]) == ["bog", "grass", "wood"]
    idata = bd.RandomForest("presence ~ cover", trees=5).fit(table, progressbar=False)
    mean = bd.predict(idata, bd.open_layers(then), progressbar=False)["mean"]
    np.testing.assert_allclose(mean, [[1, 1], [0, 0]], atol=0.1)
    assert layer_levels(bd.open_layers(now, categorical=[])["cover"]) is None


@pytest.mark.parametrize(
    "legend",
    [
        "<CategoryNames><Category/><Category>bog</Category></CategoryNames>",
        "<GDALRasterAttributeTable>"
        '<FieldDefn index="0"><Name>Count</Name><Type>0</Type><Usage>1</Usage></FieldDefn>'
        '<FieldDefn index="1"><Name>Value</Name><Type>0</Type><Usage>0</Usage></FieldDefn>'
        '<FieldDefn index="2"><Name>Cover</Name><Type>2</Type><Usage>0</Usage></FieldDefn>'
        '<Row index="0"><F>4</F><F>1</F><F>bog</F></Row></GDALRasterAttributeTable>',
    ],
)
def test_classes_are_named_by_the_file_beside_a_geotiff(tmp_path, legend):
    path = geotiff(tmp_path / "cover.tif", np.ones((2, 2), "uint8"))
    (tmp_path / "cover.tif.aux.xml").write_text(
        f'<PAMDataset><PAMRasterBand band="1">{legend}</PAMRasterBand></PAMDataset>'
    )
    assert layer_levels(bd.open_layers(path)["cover"]) == {1: "bog"}


def test_a_colour_table_is_not_read_as_an_amount_in_silence(tmp_path, recwarn):
    path = geotiff(tmp_path / "cover.tif", CODES, {1: (0, 99, 0), 5: (9, 9, 9), 14: (0, 0, 99)})
    for categorical in ([], ["cover"]):
        bd.training_table(RECORD, bd.open_layers(path, categorical=categorical))
    assert not recwarn.list
    with pytest.raises(ValueError, match="'cover' has a colour table"):
        bd.training_table(RECORD, bd.open_layers(path, chunks=1))


def test_the_largest_packed_integer_is_nodata(tmp_path):
    packed = np.array([[2831, 65535], [2900, 32767]], "uint16")
    path = geotiff(tmp_path / "bio1.tif", packed, scales=[0.1], offsets=[-273.15])
    with pytest.warns(UserWarning, match="declares no nodata"):
        values = bd.open_layers(path)["bio1"].values
    np.testing.assert_allclose(values, [[9.95, np.nan], [16.85, 3003.55]], atol=1e-3)


@pytest.mark.parametrize("cells", ["1.5 NA", "1.5 *", "1 nan"])
def test_words_in_an_ascii_grid_are_not_read_as_zero(tmp_path, cells):
    head = "NCOLS 2\nNROWS 2\nXLLCORNER 10\nYLLCORNER 48\nCELLSIZE 1\nNODATA_VALUE -9999\n"
    (tmp_path / "a.asc").write_text(f"{head}{cells}\n3 4\n")
    with pytest.raises(ValueError, match="would be read as 0"):
        bd.open_layers(tmp_path / "a.asc", crs=4326)


def test_bands_named_after_their_period_are_renamed_once_for_all_periods(tmp_path):
    files = {
        period: geotiff(
            tmp_path / f"{period}.tif",
            np.stack([CODES, CODES + shift]),
            descriptions=[f"bioc_{period}_1", f"bioc_{period}_2"],
        )
        for period, shift in (("2041-2060", 1), ("2061-2080", 2))
    }
    layers = bd.open_layers(files, rename={"bioc_1": "bio1", "bioc_2": "bio2"})
    assert list((layers["bio2"] - layers["bio1"]).mean(["y", "x"])) == [1, 2]


def reanalysis(path, years):
    dates = ("valid_time", pd.to_datetime([f"{y}-01-01" for y in years]), {"standard_name": "time"})
    values = np.multiply.outer(years, np.ones((2, 2)))
    coords = {"valid_time": dates, "latitude": [49.5, 48.5], "longitude": [10.5, 11.5]}
    xr.Dataset({"t2m": (tuple(coords), values)}, coords).to_netcdf(path)
    return path


def test_records_find_their_year_along_a_time_axis_of_another_name(tmp_path):
    path = reanalysis(tmp_path / "era5.nc", [2018, 2019])
    assert set(bd.training_table(RECORD.assign(year=2019), path)["t2m"]) == {2019}


def test_an_average_with_one_date_does_not_take_the_records_of_that_year_alone(tmp_path):
    path = reanalysis(tmp_path / "mean.nc", [2010])
    records = pd.concat([RECORD.assign(year=year) for year in (2009, 2010, 2011)])
    with pytest.raises(ValueError, match=r"dated 2010 alone.*year=False"):
        bd.training_table(records, path)


def test_axes_in_kilometres_are_written_in_the_metres_of_their_crs(tmp_path):
    cone = pyproj.CRS("+proj=lcc +lat_1=25 +lat_2=60 +lat_0=42.5 +lon_0=-100").to_cf()
    del cone["crs_wkt"]
    axes = {axis: (axis, [500.5, 501.5], {"units": "km"}) for axis in "yx"}
    daymet = xr.Dataset({"tmax": (("y", "x"), CODES), "lcc": ((), 0, cone)}, axes)
    with rasterio.open(bd.write_raster(bd.open_layers(daymet), tmp_path / "a.tif")) as file:
        assert tuple(file.bounds) == (500_000, 500_000, 502_000, 502_000)
    daymet["lcc"].attrs["false_easting"] = 400
    with pytest.raises(ValueError, match="could be in km or in m"):
        bd.open_layers(daymet)


@pytest.mark.parametrize("first", ["gbifID", "SAMPLING EVENT IDENTIFIER"])
def test_quotation_marks_in_a_download_swallow_no_rows(tmp_path, first):
    remarks = {3: '"windy', 190: '"calm'}
    rows = (f"{n}\t{remarks.get(n, '')}\t40.5\t10.5\t{'z' * 900}\t\n" for n in range(200))
    path = tmp_path / "download.txt"
    path.write_text("".join([f"{first}\tREMARK\tLATITUDE\tLONGITUDE\tNOTE\t\n", *rows]))
    assert len(bd.read_occurrences(path)) == 200


def test_ditto_marks_are_refused_and_a_note_of_two_lines_is_not(tmp_path):
    path = tmp_path / "typed.csv"
    path.write_text('lon,lat,site\n10.1,40.1,pond\n10.2,40.2,"\n10.3,40.3,"\n10.4,40.4,wood\n')
    with pytest.raises(ValueError, match="quotation mark in line 3"):
        bd.read_occurrences(path)
    path.write_text('lon,lat,site\n10.1,40.1,"ponds 1, 2, 3\nand 4"\n10.2,40.2,wood\n')
    assert len(bd.read_occurrences(path)) == 2


def test_zero_filled_checklists_are_a_survey():
    checklists = pd.concat([RECORD] * 2).assign(species_observed=[True, False])
    assert list(bd.read_occurrences(checklists)["presence"]) == [1, 0]


@pytest.mark.filterwarnings("ignore:Non closed ring")
@pytest.mark.parametrize("corner", [0, 2])
def test_a_polygon_with_a_corner_of_nan_is_refused(tmp_path, corner):
    ring = [[0, 0], [20, 0], [20, 60], [0, 60]]
    ring[corner][0] = np.nan
    shape = {"type": "Polygon", "coordinates": [[*ring, ring[0]]]}
    path = tmp_path / "zone.geojson"
    path.write_text(json.dumps({"type": "Feature", "properties": {"n": "a"}, "geometry": shape}))
    with pytest.raises(ValueError, match="NaN"):
        bd.label_points(RECORD, path)


def test_a_bare_polygon_reaches_west_of_greenwich_on_a_grid_from_0_to_360():
    coords = {"lat": [49.5, 48.5], "lon": np.arange(0.5, 360)}
    world = xr.Dataset({"t": (("lat", "lon"), np.ones((2, 360)))}, coords)
    design = bd.Background(polygon=shapely.box(-2, 40, 2, 60))
    table = bd.training_table(RECORD.assign(lon=-0.5), world, background=design)
    assert set(table["x"][1:]) == {358.5, 359.5, 0.5, 1.5}


def test_the_indices_of_a_curved_grid_are_not_taken_for_degrees():
    coords = {"y": [0, 1], "x": [0, 1], "nav_lat": (("y", "x"), [[40, 41], [42, 43]])}
    with pytest.raises(ValueError, match="not longitude and latitude"):
        bd.open_layers(xr.Dataset({"sst": (("y", "x"), CODES)}, coords))


def test_blanks_under_a_merged_species_are_not_dropped_in_silence():
    sheet = pd.concat([RECORD] * 3).assign(species=["Poa annua", None, "Poa alpina"])
    with pytest.warns(UserWarning, match=r"no species \(1\), another species \(1\)"):
        bd.read_occurrences(sheet, species="Poa annua")


def test_the_flags_of_inaturalist_are_no_survey(recwarn):
    export = pd.concat([RECORD] * 2).assign(quality_grade="research", captive=[True, False])
    assert len(bd.read_occurrences(export, include="captive")) == 2
    assert not recwarn.list


def test_a_heading_without_brackets_gives_its_hemisphere():
    typed = RECORD.set_axis(["Long °W", "Lat °S"], axis=1)
    records = bd.read_occurrences(typed, x="Long °W", y="Lat °S", crs=4326)
    assert records[["x", "y"]].to_numpy().tolist() == [[-10.5, -49.5]]


@pytest.mark.parametrize("days", [[0, 365, 730], [182, 547, 912], [365, 730, 1095]])
def test_a_mean_belongs_to_its_year_wherever_in_it_the_date_lies(tmp_path, days):
    attrs = {"units": "days since 2000-01-01", "calendar": "noleap", "bounds": "time_bnds"}
    means = np.broadcast_to(np.arange(2000.0, 2003)[:, None, None], (3, 2, 2))
    bounds = [[0, 365], [365, 730], [730, 1095]]
    xr.Dataset(
        {"tas": (("time", "lat", "lon"), means), "time_bnds": (("time", "end"), bounds)},
        {"time": ("time", days, attrs), "lat": [48.5, 49.5], "lon": [10.5, 11.5]},
    ).to_netcdf(tmp_path / "tas.nc")
    table = bd.training_table(RECORD.assign(year=2001), tmp_path / "tas.nc")
    assert set(table["tas"]) == {2001}


def test_a_box_on_a_grid_about_a_rotated_pole_is_in_true_degrees():
    pole = {"grid_north_pole_latitude": 39.25, "grid_north_pole_longitude": -162.0}
    crs = pyproj.CRS.from_cf({"grid_mapping_name": "rotated_latitude_longitude", **pole})
    axis = np.arange(-20, 20, 0.5)
    to_true = pyproj.Transformer.from_crs(crs, 4326, always_xy=True)
    _, latitude = to_true.transform(*np.meshgrid(axis, axis))
    layers = xr.Dataset({"north": (("y", "x"), latitude)}, {"y": axis, "x": axis})
    north = bd.open_layers(layers, crs=crs, area=(0, 42, 10, 48))["north"]
    assert 42 < north.min() < 42.5 and 47.5 < north.max() < 48


PLACES = pd.DataFrame({"lon": [1.0, 2, 3, 4], "lat": [50.0, 51, 52, 53]})


def test_minutes_and_seconds_in_columns_of_their_own_are_added():
    table = pd.DataFrame({"Lat Deg": [50, 51], "Lat Min": 30, "Lat Sec": [36, None]})
    table = table.assign(lon_deg=[-1, 2], lon_min=15.0)
    found = bd.read_occurrences(table)[["x", "y"]].to_numpy()
    assert found.round(6).tolist() == [[-1.25, 50.51], [2.25, 51.5]]
    with pytest.raises(ValueError, match="either side"):
        bd.read_occurrences(table.assign(lon_deg=[-1, 0]))
    assert bd.read_occurrences(PLACES.assign(lat_min=49, lat_max=54))["y"][0] == 50


def test_each_row_may_give_its_epsg_code():
    table = pd.DataFrame({"x": 5e5, "y": 5.5e6, "EPSG": [32610, 32611]})
    assert bd.read_occurrences(table)["x"].round(6).tolist() == [-123, -117]


@pytest.mark.parametrize("name", ["catch_weight", "CPUE", "n"])
def test_empty_tows_do_not_pass_for_presences(name):
    tows = PLACES.assign(**{name: [0, 3, 0, 12]})
    with pytest.raises(ValueError, match=f"presence='{name}'"):
        bd.read_occurrences(tows, keep=[name])
    confirmed = bd.read_occurrences(tows, keep=[name], presence=False)
    assert len(bd.read_occurrences(confirmed)) == 4


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("Identification verification status", "Accepted", "Not accepted - incorrect"),
        ("dropped", False, True),
        ("APPROVED", 1, 0),
        ("dwc:occurrenceStatus", "present", "extinct"),
    ],
)
def test_records_that_their_publisher_rejects_are_left_out(name, good, bad):
    with pytest.warns(UserWarning, match="left out"):
        assert len(bd.read_occurrences(PLACES.assign(**{name: [good, bad, good, good]}))) == 3


def test_species_are_neither_pooled_nor_split_by_how_they_are_written():
    names = ["Mentha x piperita L.", "Mentha piperita", "Isoëtes lacustris L.", "Isoetes lacustris"]
    with pytest.raises(ValueError, match="of 2 species"):
        bd.read_occurrences(PLACES.assign(sci_name=names))
    with pytest.raises(ValueError, match="several genera"):
        bd.read_occurrences(PLACES.assign(genus=["Abies", "Salix"] * 2, species="alba"))


@pytest.mark.parametrize("date", [14032019, 201903, 1552521600000])
def test_numbers_that_show_no_year_are_refused(date):
    with pytest.raises(ValueError, match="show no year"):
        bd.read_occurrences(PLACES.assign(date=date), year="date")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a   b   c\n1       3\n4   5   6\n7   8   9\n", "Line 2 of t.txt lacks a cell"),
        ("site,n\na,1\nb,2\nSubtotal,3\nc,4\n", "'Subtotal', which is no record"),
        ("site,n\na,1\nb,3\nMean,2\nSD,1.4\n", "'Mean', which is no record"),
    ],
)
def test_shifted_cells_and_summaries_among_the_rows_are_refused(tmp_path, text, message):
    (tmp_path / "t.txt").write_text(text)
    with pytest.raises(ValueError, match=message):
        bd.read_table(tmp_path / "t.txt")


def test_a_workbook_loses_neither_its_other_years_nor_its_merged_cells(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "plots.xlsx") as book:
        for year in ("2018", "2019"):
            PLACES.assign(plot=list("aabb")).set_index(["plot", "lon"]).to_excel(
                book, sheet_name=year
            )
    with pytest.raises(ValueError, match="'2018', '2019' of plots.xlsx have the same columns"):
        bd.read_table(path)
    assert bd.read_table(path, sheet="2019")["plot"].tolist() == list("aabb")


def test_many_counts_of_zero_are_a_survey():
    with pytest.raises(ValueError, match="presence='count'"):
        bd.read_occurrences(pd.concat([PLACES.assign(count=[0, 3, 0, 1])] * 15))
