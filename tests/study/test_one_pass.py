"""The maps of one pass over the cells, against those that the library makes one by one."""

from functools import partial

import numpy as np
import pytest
import xarray as xr

import bayesdm as bd
from bayesdm.formula.terms.field.effect import FieldEffect
from bayesdm.study.mapping import _about_the_area
from bayesdm.study.one_pass import MAP, RANGE, WITHOUT_FIELD, OnePass, field_map, part_map
from bayesdm.study.options import RunOptions

BRIEF = {"chains": 1, "draws": 30, "tune": 10, "thin": 1, "random_seed": 0, "progressbar": False}
OPTIONS = RunOptions(0.9, "auto", 0, 1, False, [])
LAYERS = bd.datasets.virtual_landscape((12, 16))[["bio1"]]

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def refuse(_):
    raise AssertionError("The pass should have made this map.")


def test_a_hurdles_maps_are_the_librarys_and_each_field_is_evaluated_once(monkeypatch):
    table = bd.datasets.virtual_survey(80)
    table["kg"] = table["presence"] * np.random.default_rng(0).gamma(2, 3, len(table))
    formula = "kg ~ bio1 + field()"
    fit = bd.Hurdle(bd.Logistic(formula), bd.GLM(formula, family="gamma")).fit(table, **BRIEF)
    library = {MAP: bd.predict, WITHOUT_FIELD: partial(bd.predict, include_field=False)}
    for part in ("presence", "amount"):
        library[part_map(part)] = partial(bd.predict, component=part)
        library[field_map(part)] = partial(bd.predict_field, component=part)
    expected = {name: one(fit, LAYERS, progressbar=False) for name, one in library.items()}

    cells, evaluate = [], FieldEffect.__call__
    monkeypatch.setattr(
        FieldEffect, "__call__", lambda own, rows: cells.append(len(rows)) or evaluate(own, rows)
    )
    shared = OnePass(lambda: fit, LAYERS, OPTIONS, has_parts=True)
    for name, one in expected.items():
        found = shared.serving(name, refuse)(LAYERS)
        xr.testing.assert_allclose(found, one)
        for key in ("long_name", "is_amount", "is_signed"):
            assert found.attrs.get(key) == one.attrs.get(key)
    assert sum(cells) == 2 * LAYERS["bio1"].count()


@pytest.mark.parametrize("groups", ["", " + (1|region)"])
def test_the_range_and_its_area_at_the_last_time_are_the_librarys(groups):
    fit = bd.Logistic(f"presence ~ poly(bio1, 2){groups}").fit(
        bd.datasets.virtual_survey(), **BRIEF
    )
    layers = LAYERS + xr.DataArray([4, 0], {"time": [2001, 2002]})
    layers = layers.transpose("time", "y", "x")
    shared = OnePass(lambda: fit, layers, OPTIONS, has_range=True)
    found, expected = shared.serving(RANGE, refuse)(layers), bd.range_map(fit, layers)
    xr.testing.assert_equal(found, expected)
    assert found.attrs["threshold"] == expected.attrs["threshold"]
    area = bd.range_change(fit, LAYERS, LAYERS).sel(change="before")
    mapped_km2 = float(bd.total(fit, LAYERS)["area"])
    interval = _about_the_area(shared, float(area["mapped"]), mapped_km2)
    mean, inside = interval.pop("mean_inside"), expected["in_range"].isel(time=-1) == 1
    if not groups:
        assert mean == pytest.approx(float(bd.predict(fit, LAYERS)["mean"].where(inside).mean()))
    assert interval == pytest.approx({end: float(area[end]) for end in interval}, rel=1e-3)
