import json
import pickle

import dask
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit

import bayesdm as bd
from bayesdm.interpret.interpolation import Interpolant
from bayesdm.posterior.fit import Fit
from bayesdm.support.labels import with_levels

pytestmark = pytest.mark.filterwarnings("ignore:.*beyond the training range")


@pytest.fixture
def layers():
    rng = np.random.default_rng(3)
    layers = xr.Dataset(
        {
            "heat": (("time", "y", "x"), rng.normal(12, 4, (2, 2, 3))),
            "rain": (("y", "x"), rng.uniform(200, 2500, (2, 3))),
            "soil": (("y", "x"), [[1.0, 5, 9], [9, 5, 1]]),
            "burnt": (("y", "x"), [[0.0, 1, 1], [0, 0, 1]]),
            "effort": (("y", "x"), rng.uniform(0.5, 2, (2, 3))),
        },
        {"time": [2000, 2001], "y": [41.0, 40.0], "x": [1.0, 2.0, 3.0]},
    )
    layers["soil"] = with_levels(layers["soil"], {1: "clay", 5: "loam", 9: "sand"})
    layers["heat"][0, 0, 0] = np.nan
    layers["heat"][1, 1, 2] = 75
    return layers


@pytest.mark.parametrize(
    ("name", "scale"),
    [("heat", "response"), ("rain", "response"), ("rain", "link"), ("soil", "response")],
)
def test_spatial_partial_equals_brute_force(case, layers, name, scale):
    result = bd.spatial_partial(case.idata, layers, name, scale=scale)
    assert result["mean"].dims[:3] == ("time", "y", "x")
    for cell in np.ndindex(layers[name].shape):
        value = layers[name].values[cell]
        here = result.isel(dict(zip(layers[name].dims, cell, strict=True)))
        if np.isnan(value):
            assert here["mean"].isnull().all()
            continue
        value = {1: "clay", 5: "loam", 9: "sand"}[value] if name == "soil" else value
        case.check(
            here.isel(time=1, missing_dims="ignore"),
            case.average(scale, **{name: value}),
            atol=5e-6,
        )


@pytest.mark.parametrize("name", ["bart", "cart_gaps", "brt", "forest"])
def test_values_at_and_just_past_a_threshold_take_their_own_steps(named_case, name):
    case = named_case(name)
    forest = Fit(case.idata).forest
    thresholds = np.unique(forest.threshold[forest.feature == 0])[[0, 2, -1]]
    values = np.concatenate([thresholds, np.nextafter(thresholds, np.inf)])
    result = bd.spatial_partial(case.idata, xr.Dataset({"heat": ("cell", values)}), "heat")
    case.check(result, xr.concat([case.average(heat=value) for value in values], "cell"))
    assert (result["mean"].values[:3] != result["mean"].values[3:]).all()


def test_fixed_map_and_its_difference_are_paired_by_draw(case, layers):
    layers["heat"] = layers["heat"].fillna(10)
    ordinary = bd.predict_draws(case.idata, layers)
    for name, at, code in [("heat", 13, 13), ("soil", "loam", 5)]:
        moved = layers.assign({name: xr.full_like(layers[name], code)})
        fixed = bd.predict_draws(case.idata, moved)
        result = bd.spatial_partial(case.idata, layers, name, at=at, ci_prob=0.5)
        case.check(result, fixed, 0.5)
        case.check(result, fixed - ordinary, 0.5, prefix="difference_")


def test_limiting_factor_equals_brute_force(case, fresh_table):
    design = Fit(case.idata).design
    response, rows = case.table[design.response], fresh_table.head(25)
    has_classes = design.response == "kind"
    if "effort" in design.other_columns:
        effort = case.table["effort"]
        response = response / effort if design.family.link.is_log else response - np.log(effort)
    present = case.table[response == "wood" if has_classes else response > response.mean()]
    reference = {name: present[name].mean() for name in ("heat", "rain")}
    reference |= {name: present[name].mode()[0] for name in ("soil", "burnt")}
    moves = [{}, *({name: reference[name]} for name in design.names)]

    def moved(scale):
        draws = xr.concat([case.draws(rows, scale, **move) for move in moves], "predictor")
        return draws.sel({"class": "wood"}) if has_classes else draws

    eta, expected = moved("link"), moved("response")
    wins = (eta - eta.max("predictor")) > -1e-6
    wins[1:] &= ~wins[0]
    shares = (wins / wins.sum("predictor")).mean(("chain", "draw")).transpose("obs", ...)

    target = "wood" if has_classes else None
    result = bd.limiting_factor(case.idata, rows, target=target, keep_probabilities=True)
    factor = result["factor"].astype(int)
    assert json.loads(factor.attrs["levels"])["1"] == "heat"
    assert len(np.unique(factor)) > 1
    np.testing.assert_allclose(shares.isel(predictor=factor), shares.max("predictor"), atol=1e-6)
    case.check(result, expected.isel(predictor=factor) - expected[0], prefix="gain_", atol=3e-5)
    if eta.sizes["draw"] == 1:
        assert result["probability"].isnull().all()
    else:
        np.testing.assert_allclose(result["probabilities"], shares, atol=1e-6)
        np.testing.assert_allclose(result["probability"], shares.max("predictor"), atol=1e-6)


def test_a_missing_value_is_never_limiting(named_case, fresh_table):
    rows = fresh_table.assign(heat=np.nan)
    result = bd.limiting_factor(named_case("cart_gaps").idata, rows, keep_probabilities=True)
    assert (result["probabilities"].sel(predictor="heat") == 0).all()


def test_nothing_limits_a_cell_at_the_reference(case, fresh_table):
    reference = {"heat": 12.5, "rain": 1000, "soil": "loam", "burnt": 0}
    target = "wood" if "kind" in case.idata.attrs["specification"] else None
    rows = fresh_table.head(3).assign(**reference)
    result = bd.limiting_factor(case.idata, rows, reference=reference, target=target)
    assert (result["factor"] == 0).all() and (result["gain_mean"] == 0).all()


@pytest.mark.parametrize("name", ["logistic", "bart", "forest"])
@pytest.mark.parametrize(
    "analysis",
    [
        lambda idata, layers: bd.spatial_partial(idata, layers, "heat"),
        lambda idata, layers: bd.spatial_partial(idata, layers, "heat", at=11),
        lambda idata, layers: bd.limiting_factor(idata, layers),
    ],
)
def test_dask_layers_give_the_same_map_lazily(named_case, layers, name, analysis):
    def refuse(*args, **kwargs):
        raise AssertionError("The layers were read before the result was asked for.")

    idata = named_case(name).idata
    with dask.config.set(scheduler=refuse):
        lazy = analysis(idata, layers.chunk(time=1, x=2))
    assert all(variable.chunks for variable in lazy.values())
    sent = pickle.loads(pickle.dumps(lazy))
    xr.testing.assert_allclose(sent.compute(), analysis(idata, layers), rtol=1e-12, atol=1e-12)


def test_bad_requests_are_explained(named_case, layers):
    idata = named_case("logistic").idata
    with pytest.raises(ValueError, match=r"log\(rain\) is undefined"):
        bd.spatial_partial(idata, layers.assign(rain=layers["rain"] * 0), "rain")
    with pytest.raises(ValueError, match="a single value"):
        bd.spatial_partial(idata, layers, "heat", at=[1, 2])
    with pytest.raises(ValueError, match="only with at="):
        bd.spatial_partial(idata, layers, "heat", group="a")
    with pytest.raises(ValueError, match="no layer 'heat'"):
        bd.spatial_partial(idata, layers.drop_vars("heat"), "heat")
    with pytest.raises(ValueError, match="target= one of 'bare'"):
        bd.limiting_factor(named_case("cart_classes").idata, layers)


@given(
    values=st.lists(st.floats(0, 1e6), min_size=1, max_size=30, unique=True),
    slope=st.floats(0.01, 50),
    in_logs=st.booleans(),
)
def test_interpolation_is_accurate_at_any_value(values, slope, in_logs):
    def curve(x):
        x = np.sqrt(x) if in_logs else x
        return np.column_stack([expit(slope * (x - 3)), expit(1 - slope * (x - 2) ** 2)])

    values = np.union1d(values, np.linspace(0, 12, 97))
    np.testing.assert_allclose(Interpolant(curve, 1, 9, in_logs, 1)(values), curve(values), 0, 1e-8)


def test_the_reference_of_a_limiting_factor_follows_the_case_weights():
    table = bd.datasets.virtual_survey(60).assign(weight=[0, 1, 5] * 20)
    model = bd.BART("presence ~ bio1", trees=5, weights="weight")
    result = bd.limiting_factor(model.refit(table, 0, chains=1, draws=5, tune=5), table[:2])
    expected = np.average(table["bio1"], weights=table["weight"] * table["presence"])
    assert result.attrs["reference"] == f"bio1 = {expected:.6g}"


def test_the_reference_of_a_limiting_factor_follows_the_rate_and_not_the_effort():
    table = pd.DataFrame({"heat": [10, 11, 12, 13] * 5, "hours": [1, 1, 100, 100] * 5})
    table["count"] = table["hours"] * ([5, 5, 1, 0] * 5)
    model = bd.GLM("count ~ heat + offset(log(hours))", family="poisson")
    fit = model.refit(table, 0, chains=1, draws=5, tune=10)
    assert bd.limiting_factor(fit, table).attrs["reference"] == "heat = 10.5"
