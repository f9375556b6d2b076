"""Coordinates in km under a CRS in metres would put a whole survey in one cell of a map."""

import numpy as np
import pandas as pd
import pytest

from bayesdm.formula.sources import TableSource
from bayesdm.formula.terms.field.places import Places


def survey(x, y, crs, unit=1):
    offsets = np.random.default_rng(0).uniform(0, 60, (2, 40))
    table = pd.DataFrame({"x": unit * (x + offsets[0]), "y": unit * (y + offsets[1])})
    table.attrs["crs"] = crs
    return table


def fitted_then_read(training, new):
    places, points = Places.of(training, (), "count").learn(training)
    return points, places.points(TableSource(new))


@pytest.mark.parametrize(
    "place",
    [(400, 6100, "EPSG:32633"), (400, 300, "EPSG:27700"), (900, 800, "+proj=laea +lat_0=50")],
)
def test_km_under_metres_is_refused(place):
    with pytest.raises(ValueError, match="seem to be in km"):
        fitted_then_read(survey(*place), survey(*place, 1000))
    np.testing.assert_array_equal(*fitted_then_read(survey(*place, 1000), survey(*place, 1000)))


def test_a_crs_in_km_gives_the_same_places():
    in_km = survey(400, 6100, "+proj=utm +zone=33 +datum=WGS84 +units=km")
    points = fitted_then_read(in_km, survey(400, 6100, "EPSG:32633", 1000))
    np.testing.assert_allclose(*points, atol=1e-6)
