"""The surveys' loaders, on small R data files of the same form and on the published ones."""

import hashlib

import numpy as np
import pandas as pd
import pytest
import rdata
import xarray as xr

import bayesdm as bd
from bayesdm.datasets import surveys
from bayesdm.geo.crs import layers_crs
from bayesdm.geo.extraction import values_at


def test_cells_in_km_become_a_grid_in_metres(tmp_path, monkeypatch):
    cells = pd.DataFrame({"X": [458.0, 456, 456], "Y": [5636.0, 5636, 5638], "depth": [1.0, 2, 3]})
    path = tmp_path / "qcs_grid.rda"
    rdata.write_rda(path, {"qcs_grid": cells})
    checksum = hashlib.sha256(path.read_bytes()).hexdigest()
    monkeypatch.setitem(surveys.SDMTMB.checksums, path.name, checksum)
    monkeypatch.setenv("BAYESDM_DATA", str(tmp_path))
    layers = bd.datasets.pacific_cod_layers()
    np.testing.assert_array_equal(layers["depth"], [[3, np.nan], [2, 1]])
    assert layers["x"].values.tolist() == [456_000, 458_000]
    assert layers_crs(layers).to_epsg() == 32609


def test_visits_that_were_not_made_have_no_row(monkeypatch):
    detected = xr.DataArray([[[1, 0], [np.nan, 1]]], dims=("bird", "site", "visit"))
    survey = {
        "y": detected.assign_coords(bird=["OVEN"]),
        "coords": xr.DataArray([[10.0, 20], [30, 40]]),
        "occ.covs": xr.DataArray([[500.0], [600]]),
        "det.covs": {"day": np.array([[1, 2], [np.nan, 4]]), "tod": np.full((2, 2), 330)},
    }
    monkeypatch.setattr(surveys, "_r_object", lambda source, name: survey)
    assert bd.datasets.hubbard_brook_visits().to_numpy().tolist() == [
        [1, 1, 10, 20, 500, 1, 330, 1],
        [1, 2, 10, 20, 500, 2, 330, 0],
        [2, 2, 30, 40, 600, 4, 330, 1],
    ]


@pytest.fixture
def converted(shared, provide_data):
    """The same data as R wrote them to CSV."""
    provide_data("pacific_cod_tows()")
    return lambda name: pd.read_csv(shared / "data" / "surveys" / f"{name}.csv")


@pytest.mark.parametrize(
    ("loader", "name"), [("pacific_cod_tows", "pcod"), ("hubbard_brook_visits", "hbef_visits")]
)
def test_tables_equal_those_that_r_reads(converted, loader, name):
    table, expected = getattr(bd.datasets, loader)(), converted(name).drop(columns="fold")
    pd.testing.assert_frame_equal(table, expected, check_dtype=False, atol=1e-3)


@pytest.mark.parametrize(
    ("loader", "name"), [("pacific_cod_layers", "pcod_grid"), ("hubbard_brook_layers", "hbef_grid")]
)
def test_layers_equal_those_that_r_reads(converted, loader, name):
    layers, cells = getattr(bd.datasets, loader)(), converted(name)
    [layer] = layers
    assert layers[layer].count() == len(cells)
    found = values_at(layers, cells["x"], cells["y"], None)
    np.testing.assert_allclose(found[layer], cells[layer], atol=0.5)
