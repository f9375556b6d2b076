"""Layers whose numbers are not what they seem: codes, bearings and rounded coordinates."""

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdm as bd

SHORT = {"chains": 1, "draws": 10, "tune": 10, "cores": 1, "progressbar": False}
SITES = pd.DataFrame({"lon": np.arange(40) % 8 + 0.5, "lat": 3.5, "presence": [0, 1, 1, 0, 1] * 8})
pytestmark = pytest.mark.filterwarnings("ignore")


def square(cells, **rows):
    """Eight degrees on a side, with the same values in each row."""
    centres = (np.arange(cells) + 0.5) * 8 / cells
    maps = {name: (("lat", "lon"), np.resize(row, (cells, cells))) for name, row in rows.items()}
    return xr.Dataset(maps, {"lat": centres, "lon": centres})


def test_a_northern_aspect_does_not_average_to_south():
    fine = square(16, aspect=[358.5, 1.5], cos_aspect=[0.5, 0.7])
    layers = bd.open_layers(fine, like=square(8, k=1.0))
    assert layers["aspect"].isin([358.5, 1.5]).all()
    np.testing.assert_allclose(layers["cos_aspect"], 0.6)


@pytest.mark.parametrize("term", ["C(wood)", "(1|wood)"])
def test_averaged_codes_are_not_fitted_as_classes(term):
    layers = bd.open_layers(square(16, wood=[0, 0, 0, 1, 1, 1, 1, 1]), like=square(8, k=1.0))
    with pytest.raises(ValueError, match="resampling has mixed its codes"):
        bd.GLM(f"presence ~ {term}").fit(bd.training_table(SITES, layers), **SHORT)


@pytest.mark.parametrize("like", [None, square(4, k=1.0)])
def test_255_is_no_percentage(like):
    cover = square(8, cover=[0, 30, 255, 100])
    with pytest.raises(ValueError, match="nodata=255"):
        bd.training_table(SITES, bd.open_layers(cover, like=like, categorical=[]))


def test_a_code_for_nodata_is_not_predicted():
    fit = bd.GLM("presence ~ lon").fit(SITES, **SHORT)
    layers = bd.open_layers(square(8, v=[1.5, -999])).rename(v="lon")
    with pytest.raises(ValueError, match="nodata=-999"):
        bd.total(fit, layers, progressbar=False)


def test_a_dimension_of_years_dates_the_layers():
    layers = square(8, v=0.0) + xr.DataArray([1, 2], {"year": [2018, 2019]})
    table = bd.training_table(SITES.assign(year=[2019, 2018] * 20), layers)
    assert table["v"].tolist() == [2, 1] * 20


@pytest.mark.parametrize("step", [1 / 120, 0.1, 0.3])
def test_coordinates_in_single_precision_match_those_of_a_geotiff(step, tmp_path):
    import rasterio

    axes = {"lat": 42 - step * (np.arange(50) + 0.5), "lon": 102 + step * (np.arange(50) + 0.5)}
    values, place = np.ones((1, 50, 50)), rasterio.Affine(step, 0, 102, 0, -step, 42)
    with rasterio.open(
        tmp_path / "v.tif", "w", "GTiff", 50, 50, 1, "EPSG:4326", place, "float64"
    ) as file:
        file.write(values)
    single = xr.DataArray(values[0], {k: v.astype("f4") for k, v in axes.items()}, name="v")
    assert (bd.open_layers(single) - bd.open_layers(tmp_path / "v.tif"))["v"].count() == 2500
