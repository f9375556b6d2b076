"""What netCDF files say of their CRS, cells and dates, read from files and through xarray."""

import numpy as np
import pandas as pd
import pyproj
import pytest
import xarray as xr

import bayesdm as bd
from bayesdm.geo.crs import layers_crs
from bayesdm.posterior.new_data import as_new_data

DEGREES = {"lat": [1.0, 0], "lon": [0.0, 1, 2]}
METRES = {"y": [5.2e6, 5.1e6], "x": [4e5, 5e5, 6e5]}
UTM = "+proj=utm +zone=33 +datum=WGS84"


@pytest.fixture(params=["path", "dataset", "decoded", "undecoded", "variable"])
def opened(request, tmp_path):
    """Save a Dataset, and open its layer `a` in one of the ways that people do."""

    def save_and_open(data):
        data.to_netcdf(path := tmp_path / "a.nc")
        if request.param == "path":
            return bd.open_layers(path)
        options = {"decode_times": request.param != "undecoded"}
        if request.param in ("decoded", "variable"):
            options["decode_coords"] = "all"
        with xr.open_dataset(path, **options) as file:
            return bd.open_layers(file["a"] if request.param == "variable" else file).load()

    return save_and_open


def dated(times, name="a", dim="time", attrs=None):
    values = np.arange(len(times))[:, None, None] + np.zeros((2, 3))
    return xr.Dataset({name: ((dim, "lat", "lon"), values)}, DEGREES | {dim: (dim, times, attrs)})


@pytest.mark.parametrize("named", ["utm", "globe: lat lon utm: x y"])
def test_the_named_grid_mapping_wins(opened, named):
    mappings = {"globe": 4326, "utm": 32633}
    data = xr.Dataset({key: ((), 0, pyproj.CRS(c).to_cf()) for key, c in mappings.items()}, METRES)
    data["a"] = ("y", "x"), np.ones((2, 3)), {"grid_mapping": named}
    assert layers_crs(opened(data)).to_epsg() == 32633
    data["b"] = ("y", "x"), np.ones((2, 3)), {"grid_mapping": "globe"}
    if named == "utm":
        with pytest.raises(ValueError, match="different CRSs"):
            bd.open_layers(data)


@pytest.mark.parametrize("note", [{"proj4": UTM}, {"proj4string": UTM}, {"epsg_code": 32633}])
@pytest.mark.parametrize("holder", ["a", "projection", None])
def test_a_crs_in_a_plain_attribute(note, holder):
    data = xr.Dataset({"a": (("y", "x"), np.ones((2, 3))), "projection": 0}, METRES)
    (data[holder] if holder else data).attrs.update(note)
    assert layers_crs(bd.open_layers(data)).to_epsg() == 32633
    regridded = data.rename(y="lat", x="lon").assign_coords(DEGREES)
    assert layers_crs(bd.open_layers(regridded)).to_epsg() == 4326


@pytest.mark.parametrize("calendar", ["standard", "360_day"])
def test_bounds_place_cells_and_periods(opened, calendar):
    year = 365 if calendar == "standard" else 360
    notes = {"units": "days since 2001-01-01", "calendar": calendar, "bounds": "periods"}
    data = dated([year, 2 * year], attrs=notes)
    data["periods"] = ("time", "ends"), [[0, year], [year, 2 * year]]
    data["edges"] = ("lon", "ends"), [[-1.0, 0], [0, 1], [1, 2]]
    data["lon"].attrs["bounds"] = "edges"
    assert as_new_data(xr.decode_cf(data))["time"].dt.year.values.tolist() == [2001, 2002]
    layers = opened(data)
    assert layers["time"].dt.year.values.tolist() == [2001, 2002]
    assert bd.open_layers(layers)["x"].values.tolist() == [-0.5, 0.5, 1.5]


def test_bounds_that_stop_at_the_poles_move_nothing():
    data = xr.Dataset({"a": (("lat", "lon"), np.ones((5, 3)))}, {"lon": DEGREES["lon"]})
    data["lat"] = "lat", [90.0, 45, 0, -45, -90], {"bounds": "edges"}
    data["edges"] = ("lat", "ends"), np.add.outer(data["lat"].values, [22.5, -22.5]).clip(-90, 90)
    np.testing.assert_array_equal(bd.open_layers(data)["y"], data["lat"])


@pytest.mark.parametrize("numbers", [[20180301, 20190301], [201803, 201903], [2018060, 2019060]])
def test_dates_written_as_digits(opened, numbers):
    expected = pd.to_datetime(["2018-03-01", "2019-03-01"])
    assert (opened(dated(numbers, dim="date"))["time"] == expected).all()
    keyed = bd.open_layers(dict.fromkeys(numbers, dated([0]).isel(time=0, drop=True)))
    assert (keyed["time"] == expected).all()


def test_years_before_present_are_no_dates():
    assert bd.open_layers(dated([120001, 130001]))["time"].values.tolist() == [120001, 130001]


def test_calendars_are_joined_where_they_name_the_same_periods():
    def years(name, start, calendar):
        times = xr.date_range(start, periods=2, freq="12MS", calendar=calendar, use_cftime=True)
        return dated(times, name)

    first = years("a", "2000-07-01", "360_day")
    for other in (years("b", "2000-01-01", "noleap"), dated([2000, 2001], "b")):
        layers = bd.open_layers([first, other])
        assert (layers["a"] == layers["b"]).sum() == 12
    assert bd.open_layers({"one": first, "two": years("a", "2000-07-01", "noleap")})["a"].size == 24
    with pytest.raises(ValueError, match="other values of 'time'"):
        bd.open_layers([first, years("b", "2001-07-01", "noleap")])


def test_a_lone_date_gives_way_to_a_series_or_to_keys():
    series, depth = dated(pd.to_datetime(["2010", "2011"])), dated(pd.to_datetime(["1970"]), "b")
    layers = bd.open_layers([depth, series])
    assert layers["b"].dims == ("y", "x") and layers["time"].dt.year.values.tolist() == [2010, 2011]
    keyed = bd.open_layers({2010: series.isel(time=[0]), 2011: series.isel(time=[1])})
    assert keyed["a"].mean(["y", "x"]).to_series().to_dict() == {2010: 0, 2011: 1}


@pytest.mark.parametrize("names", [("lat", "lon"), ("nav_lat", "nav_lon"), ("XLAT", "XLONG")])
@pytest.mark.parametrize("as_coordinates", [True, False])
def test_a_curvilinear_grid_is_refused_at_any_size(names, as_coordinates):
    rows, columns = np.mgrid[:400, :3]
    cells = {"a": rows, names[0]: 30 + rows / 20 + columns / 50, names[1]: 9 + columns / 20}
    data = xr.Dataset({key: (("y", "x"), values) for key, values in cells.items()})
    data = data.assign_coords(y=range(400), x=range(3)).set_coords(names if as_coordinates else [])
    with pytest.raises(ValueError, match="axes are not longitude and latitude"):
        bd.open_layers(data)


def test_a_small_plot_in_metres_is_not_taken_for_degrees():
    axes = {axis: (axis, [5.0, 15], {"units": "m"}) for axis in "xy"}
    assert layers_crs(bd.open_layers(xr.Dataset({"a": (("y", "x"), np.eye(2))}, axes))) is None
