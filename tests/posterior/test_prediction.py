import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import special, stats

import bayesdm as bd
from bayesdm.forest.traversal import traverse
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.summary import summarise
from bayesdm.support.labels import layer_levels

pytestmark = pytest.mark.filterwarnings("ignore:.*beyond the training range")


@given(st.integers(2, 300), st.floats(0.01, 0.999), st.sampled_from([np.float32, np.float64]))
def test_summaries_equal_numpy(count, ci_prob, dtype):
    draws = np.random.default_rng(count).normal(size=(7, count)).round(1).astype(dtype)
    exact = draws.astype(float)
    bounds = np.quantile(exact, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=1)
    expected = [exact.mean(axis=1), exact.std(axis=1, ddof=1), *bounds]
    np.testing.assert_allclose(list(summarise(draws, ci_prob).values()), expected, atol=1e-9)
    np.testing.assert_array_equal(draws, exact)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_intervals_of_awkward_draws_equal_numpy(dtype):
    z = np.random.default_rng(0).normal(size=(8, 1003))
    rows = [np.exp(12 * z[0]), -np.exp(12 * z[1]), z[2] > 1.6, 0 * z[3], 1e7 + z[4], np.sort(z[5])]
    rows += [np.where(z[6] > 2.5, np.inf, z[6]), np.where(z[7] > 2.5, np.nan, z[7])]
    draws = np.array(rows, dtype)
    summary = summarise(draws, 0.9)
    expected = np.quantile(draws.astype(float), [0.05, 0.95], axis=1)
    np.testing.assert_allclose([summary["lower"], summary["upper"]], expected, rtol=1e-9)


def test_draws_pair_trees_with_intercepts(idata, table):
    fit = Fit(idata)
    trees = traverse(fit.forest, fit.rows.x)[:, 0].T.reshape(4, 50, -1)
    intercepts = idata.posterior["group_intercept"].sel(group=table["region"].to_numpy())
    expected = special.ndtr(trees + intercepts.to_numpy())
    np.testing.assert_allclose(bd.predict_draws(idata, table), expected, atol=1e-5)
    alone = bd.predict_draws(idata, table, "link", include_group=False)
    np.testing.assert_allclose(alone, trees, atol=1e-5)
    summary = bd.predict(idata, table, ci_prob=0.8)
    np.testing.assert_allclose(summary["mean"], expected.mean(axis=(0, 1)), atol=1e-5)
    np.testing.assert_allclose(summary["upper"], np.quantile(expected, 0.9, axis=(0, 1)), atol=1e-5)


def test_rasters_and_tables_agree_exactly(idata, layers):
    cells = layers.to_dataframe(dim_order=["y", "x"])
    for name in ("soil", "region"):
        cells[name] = cells[name].map(layer_levels(layers[name]))
    from_table = bd.predict(idata, cells[cells.columns[::-1]])
    for variant in (layers, layers.chunk(x=7, y=11), layers[list(layers)[::-1]]):
        from_layers = bd.predict(idata, variant)
        assert bool(from_layers.chunks) == bool(variant.chunks)
        for name in from_table:
            np.testing.assert_array_equal(from_layers[name].to_numpy().ravel(), from_table[name])
    assert (from_table["mean"].isnull() == cells["bio1"].isna().to_numpy()).all()


def test_a_time_dimension_on_some_layers(idata, layers):
    warming = xr.DataArray([0.0, 2.0], {"time": [2020, 2070]})
    future = layers.assign(bio1=warming + layers["bio1"])
    result = bd.predict(idata, future, cores=2)
    assert result["mean"].dims == ("time", "y", "x")
    xr.testing.assert_equal(
        result.sel(time=2070), bd.predict(idata, future.sel(time=2070), cores=1)
    )


@pytest.mark.parametrize(
    "selection", [{"chain": 2}, {"chain": [3, 1], "draw": slice(5, 40, 7)}, {"chain": 1, "draw": 9}]
)
def test_a_selection_predicts_the_same_draws(idata, table, selection):
    whole = bd.predict_draws(idata, table, group="new")
    part = bd.predict_draws(idata.sel(selection), table, group="new")
    # Trees are summed in float32, in an order that depends on the other draws.
    xr.testing.assert_allclose(part.squeeze(), whole.sel(selection), rtol=0, atol=1e-6)


def test_new_groups_share_one_intercept_for_each_draw(idata, table):
    rows = pd.concat([table] * 20, ignore_index=True)
    alone = bd.predict_draws(idata, rows, "link", include_group=False)
    absent = bd.predict_draws(idata, rows.drop(columns="region"), "link")
    other = bd.predict_draws(idata, rows, "link", group="elsewhere")
    assert "new or absent group" in absent.attrs["groups"]
    assert float((absent - alone).std("obs").max()) < 1e-5
    scores = [
        ((d - alone)[..., 0] / idata.posterior["tau"]).values.ravel() for d in (absent, other)
    ]
    assert stats.kstest(np.concatenate(scores), "norm").pvalue > 0.01
    assert abs(np.corrcoef(scores)[0, 1]) < 0.2


def test_a_series_of_groups_is_matched_by_index_or_refused(idata, table):
    rows, regions = table.drop(columns="region"), table["region"]
    xr.testing.assert_equal(bd.predict(idata, rows, group=regions[::-1]), bd.predict(idata, table))
    with pytest.raises(ValueError, match="table's index"):
        bd.predict(idata, rows[5:], group=regions[5:].reset_index(drop=True))


def test_new_groups_take_the_seeds_that_fit_takes(idata, table):
    seeds = [np.random.default_rng(1), np.random.default_rng(1), None]
    first, same, fresh = (bd.predict(idata, table, group="new", random_seed=s) for s in seeds)
    assert first.equals(same)
    assert not first.equals(fresh)


def test_one_row_no_rows_and_a_missing_value(idata, table):
    whole = bd.predict(idata, table)
    xr.testing.assert_equal(bd.predict(idata, table.iloc[[7]]), whole.isel(obs=[7]))
    assert bd.predict(idata, table[:0]).sizes == {"obs": 0}
    gappy = table.assign(bio1=table["bio1"].mask(table.index == 3))
    assert list(np.flatnonzero(bd.predict(idata, gappy)["mean"].isnull())) == [3]


def test_an_unseen_category_blanks_its_cells(idata, layers):
    odd = (layers["x"] == layers["x"][20]) & layers["soil"].notnull()
    changed = layers.assign(soil=layers["soil"].where(~odd, 77))
    with pytest.warns(UserWarning, match=f"^{int(odd.sum())} cells of layer 'soil'"):
        result = bd.predict(idata, changed)
    assert (result["mean"].isnull() == (odd | layers["bio1"].isnull())).all()


def test_extrapolation_is_reported(idata, layers, table):
    warm = layers.assign(bio1=layers["bio1"] + 5)
    bounds = table[["bio1", "bio12"]].agg(["min", "max"])
    beyond = [(warm[n] < bounds[n]["min"]) | (warm[n] > bounds[n]["max"]) for n in bounds]
    share = float((beyond[0] | beyond[1]).sum() / warm["bio1"].count())
    with pytest.warns(UserWarning, match=f"{share:.0%} of"):
        assert bd.predict(idata, warm).attrs["extrapolated_share"] == pytest.approx(share)
    with pytest.warns(UserWarning, match=f"{share:.0%} of"):
        bd.predict(idata, warm.chunk(x=9)).compute()


def test_bad_requests(idata, layers, table):
    with pytest.raises(ValueError, match="no layer 'bio12'. Did you mean 'BIO12'"):
        bd.predict(idata, layers.rename(bio12="BIO12"))
    with pytest.raises(ValueError, match="'bio1' has infinite"):
        bd.predict(idata, layers.assign(bio1=layers["bio1"].fillna(np.inf)))
    with pytest.raises(ValueError, match="Did you mean 'Region'"):
        bd.predict(idata, table.rename(columns={"region": "Region"}))
    with pytest.raises(ValueError, match="ci_prob"):
        bd.predict(idata, table, ci_prob=90)
    with pytest.raises(TypeError, match="matched by name"):
        bd.predict(idata, table.to_numpy())
    huge = layers.expand_dims(time=10**6)
    with pytest.raises(MemoryError, match="GB.*Ask for a summary"):
        bd.predict_draws(idata, huge)


def test_a_summary_keeps_its_digits_when_raw_columns_nearly_cancel():
    rng = np.random.default_rng(0)
    z = rng.normal(size=300)
    table = pd.DataFrame({"north": 5e6 + 2e4 * z, "seen": rng.normal(size=300) < 1 - z**2})
    fit = bd.Logistic("seen ~ north + I(north**2)").fit(table, chains=1, draws=99, random_seed=0)
    draws, summary = bd.predict_draws(fit, table)[0].to_numpy(), bd.predict(fit, table)
    np.testing.assert_allclose(summary["mean"], draws.mean(axis=0), rtol=1e-5)
    np.testing.assert_allclose(summary["lower"], np.quantile(draws, 0.05, axis=0), rtol=1e-5)
