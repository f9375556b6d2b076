from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdm as bd

GRIDS = {"heat": [14.5, 3.0, 11.0, 30.0, 11.0], "soil": ["clay", "loam", "sand"], "burnt": [0, 1]}


@pytest.mark.parametrize("scale", ["response", "link"])
def test_partial_dependence_equals_brute_force(case, scale):
    grid = {"heat": GRIDS["heat"]}
    curves = bd.partial_dependence(
        case.idata, list(GRIDS), grid=grid, scale=scale, ci_prob=0.8, keep_draws=True
    )
    for name, values in GRIDS.items():
        expected = xr.concat([case.average(scale, **{name: value}) for value in values], name)
        curve = curves[name].to_dataset()
        assert curve[name].values.tolist() == values
        case.check(curve, expected, 0.8, atol=5e-6)
        np.testing.assert_allclose(
            curve["draws"], expected.transpose(*curve["draws"].dims), 0, 5e-6
        )


@pytest.mark.parametrize(
    "grid",
    [{"heat": [9, 12, 15], "rain": [600, 1100]}, {"soil": ["sand", "clay"], "heat": [9, 13]}],
)
def test_surface_equals_brute_force(case, grid):
    (first, across), (second, up) = grid.items()
    nested = [[case.average(**{first: a, second: b}) for b in up] for a in across]
    surface = bd.partial_dependence(case.idata, (first, second), grid=grid)
    assert surface["mean"].dims[:2] == (first, second)
    case.check(surface, xr.combine_nested(nested, [first, second]))


def test_blocks_and_cores_change_nothing(case):
    rows = case.table.sample(2700, replace=True, random_state=0).reset_index(drop=True)
    options = {"grid": [9.0, 13.0], "table": rows}
    one, two = (bd.partial_dependence(case.idata, "heat", cores=n, **options) for n in (1, 2))
    xr.testing.assert_identical(one, two)
    case.check(one, xr.concat([case.draws(rows, heat=v).mean("obs") for v in (9, 13)], "heat"))


@pytest.mark.parametrize("centre", [False, True])
def test_individual_curves_equal_brute_force(case, centre):
    curves = bd.individual_curves(case.idata, "heat", grid=[8, 12, 15], n=6, centre=centre)
    rows = case.table.loc[curves["obs"].values]
    expected = xr.concat([case.draws(rows, heat=value) for value in (8, 12, 15)], "heat")
    assert len(rows) == 6
    case.check(curves, expected - centre * expected.isel(heat=0))


def test_accumulated_effects_equal_brute_force(case):
    result = bd.accumulated_effects(case.idata, "heat", bins=4)
    edges, known = result["heat"].values, case.table.dropna(subset="heat")
    bins = pd.cut(known["heat"], edges, labels=False, include_lowest=True)
    assert bins.notna().all() and np.ptp(bins.value_counts()) <= 1
    effects, centre = [0 * case.average()], 0
    for k, (low, high) in enumerate(pairwise(edges)):
        rows = known[bins == k]
        effects.append(
            effects[-1] + (case.draws(rows, heat=high) - case.draws(rows, heat=low)).mean("obs")
        )
        centre += (effects[-1] + effects[-2]) / 2 * len(rows) / len(known)
    case.check(result, xr.concat(effects, "heat") - centre)


def test_accumulated_effects_of_levels(case):
    soil, effects = case.table["soil"], [0 * case.average()]
    for low, high in pairwise(GRIDS["soil"]):
        rows = case.table[soil.isin([low, high])]
        effects.append(
            effects[-1] + (case.draws(rows, soil=high) - case.draws(rows, soil=low)).mean("obs")
        )
    centre = sum(e * soil.eq(level).mean() for e, level in zip(effects, GRIDS["soil"], strict=True))
    case.check(bd.accumulated_effects(case.idata, "soil"), xr.concat(effects, "soil") - centre)


def test_curves_recover_the_virtual_optimum(virtual_survey):
    model = bd.BART("presence ~ bio1 + bio4 + bio12 + bio17 + soil + noise1", trees=50)
    idata = model.refit(virtual_survey, 0, chains=2, draws=50, tune=40)
    for analysis in (bd.partial_dependence, bd.accumulated_effects):
        curves = analysis(idata)
        assert abs(curves["bio1"]["mean"].idxmax() - bd.datasets.VIRTUAL_OPTIMUM["bio1"]) < 1.5
        assert abs(curves["bio12"]["mean"].idxmax() - bd.datasets.VIRTUAL_OPTIMUM["bio12"]) < 120
        assert np.ptp(curves["noise1"]["mean"].values) < np.ptp(curves["bio1"]["mean"].values) / 3


def test_defaults_are_labelled_and_can_be_saved(named_case, tmp_path):
    idata, table = named_case("bart")
    before = idata.copy(deep=True)
    curves = bd.partial_dependence(idata)
    xr.testing.assert_identical(idata, before)
    heat, soil = curves["heat"]["heat"], curves["soil"]["soil"]
    np.testing.assert_allclose(heat, np.linspace(table["heat"].min(), table["heat"].max(), 41))
    assert (heat.attrs["long_name"], heat.attrs["units"]) == ("Mean temperature", "°C")
    np.testing.assert_array_equal(heat.attrs["rug"], np.sort(table["heat"]))
    assert soil.attrs["rows"].tolist() == table["soil"].value_counts().sort_index().tolist()
    curves.to_netcdf(tmp_path / "curves.nc", engine="h5netcdf")
    with xr.open_datatree(tmp_path / "curves.nc", engine="h5netcdf") as saved:
        xr.testing.assert_equal(saved, curves)


def test_awkward_names_and_a_constant_column(fresh_table):
    table = fresh_table.rename(columns={"heat": "mean", "rain": "N/P"}).assign(flat=3.0)
    idata = bd.RandomForest("presence ~ mean + `N/P` + flat", trees=3).refit(table, 0)
    for analysis in (bd.partial_dependence, bd.individual_curves, bd.accumulated_effects):
        curves = analysis(idata)
        assert list(curves.children) == ["mean_value", "N_P", "flat"]
        assert curves["N_P"]["N_P"].attrs["long_name"] == "N/P"
        assert curves["flat"]["flat"].values.tolist() == [3.0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"predictor": "haet"}, "Did you mean 'heat'"),
        ({"predictor": ("heat", "heat")}, "two different predictors"),
        ({"predictor": ("heat", "rain", "soil")}, "pass a list"),
        ({"predictor": []}, "at least one"),
        ({"predictor": "soil", "grid": ["peat"]}, "cannot be set to 'peat'"),
        ({"predictor": "heat", "grid": [1, np.nan]}, "a finite number"),
        ({"predictor": "heat", "grid": 1}, r"grid=\[1\]"),
        ({"predictor": "heat", "grid": {"haet": 5}}, "Did you mean"),
        ({"predictor": ("heat", "rain"), "grid": 200}, "40,000 points"),
        ({"predictor": "heat", "scale": "logit"}, "scale must be"),
        ({"predictor": "heat", "ci_prob": 90}, "ci_prob"),
    ],
)
def test_bad_requests_are_explained(named_case, arguments, message):
    with pytest.raises(ValueError, match=message):
        bd.partial_dependence(named_case("bart").idata, **arguments)


def test_rows_that_cannot_be_predicted_are_not_dropped_silently(named_case, fresh_table):
    fresh_table.iloc[:2, 1] = np.nan
    with pytest.raises(ValueError, match="2 of the table's 90 rows"):
        bd.partial_dependence(named_case("bart").idata, "heat", table=fresh_table)


@pytest.mark.parametrize("scale", ["response", "link"])
@pytest.mark.parametrize(
    "model",
    [
        bd.BART("presence ~ bio1 + bio12 + soil", trees=10, weights="weight"),
        bd.Logistic("presence ~ bio1 + bio12 * soil", weights="weight"),
    ],
    ids=["bart", "logistic"],
)
def test_case_weights_count_as_repeated_rows(model, scale):
    table = bd.datasets.virtual_survey(80)
    table["weight"] = np.where(table["bio12"] > table["bio12"].median(), 5, [0, 1] * 40)
    fit = model.refit(table, 0, chains=1, draws=10, tune=20)
    repeated = table.loc[table.index.repeat(table["weight"])].drop(columns="weight")
    for analysis in (bd.partial_dependence, bd.accumulated_effects):
        expected = analysis(fit, scale=scale, table=repeated)
        for given in (None, table):
            for name, curve in analysis(fit, scale=scale, table=given).children.items():
                np.testing.assert_allclose(curve["mean"], expected[name]["mean"], atol=1e-5)
    with pytest.raises(ValueError, match="weights in 'weight'"):
        bd.partial_dependence(fit, table=table.assign(weight=np.nan))


@pytest.mark.parametrize("scale", ["class", "presence"])
def test_curves_of_cover_classes_average_the_predicted_chances(scale):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"rain": rng.normal(size=80), "shade": rng.normal(size=80)})
    table["cover"] = np.digitize(table.sum(axis=1) + rng.normal(size=80), [-1, 0, 1])
    fit = bd.BART("cover ~ rain + shade", family="ordinal", trees=5).refit(table, 0, draws=9)
    curve = bd.partial_dependence(fit, "rain", grid=[-1, 1], scale=scale)
    for rain in (-1, 1):
        draws = bd.predict_draws(fit, table.assign(rain=rain), scale=scale)
        expected = draws.mean(["chain", "draw", "obs"])
        np.testing.assert_allclose(curve["mean"].sel(rain=rain), expected, rtol=1e-5)
    assert bd.accumulated_effects(fit, "rain", scale=scale)["mean"].dims == curve["mean"].dims
    assert bd.individual_curves(fit, "rain", scale=scale)["mean"].dims[1:] == curve["mean"].dims
    assert bd.plot.partial_dependence(curve)
