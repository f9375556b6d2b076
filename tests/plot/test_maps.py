import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdm as bd
from bayesdm.geo.crs import with_crs
from bayesdm.support.labels import with_levels

LANDSCAPE = bd.datasets.virtual_landscape((24, 32))
TRUTH = bd.datasets.virtual_suitability(LANDSCAPE)
SUMMARY = xr.Dataset({"mean": TRUTH, "lower": 0.8 * TRUTH, "upper": TRUTH}, attrs={"ci_prob": 0.9})


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def shown(ax):
    return ax.images[0].get_array().filled(np.nan)


def test_mean_and_width_are_drawn_north_up_and_in_proportion():
    mean, width = bd.plot.map(SUMMARY.sortby("y"))
    np.testing.assert_allclose(shown(mean), TRUTH)
    np.testing.assert_allclose(shown(width), 0.2 * TRUTH, atol=1e-6)
    assert mean.images[0].get_extent() == pytest.approx([0, 16, 38, 50])
    assert mean.get_aspect() == pytest.approx(1 / np.cos(np.radians(44)))
    assert width.images[0].colorbar.ax.get_ylabel() == "Width of the 90% interval"
    assert bd.plot.map(with_crs(TRUTH, 3035)).get_aspect() == 1


def test_one_panel_without_an_interval_or_on_the_callers_axes():
    assert len(bd.plot.map(SUMMARY.assign(lower=TRUTH * np.nan)).figure.axes) == 1
    _, ax = plt.subplots()
    assert bd.plot.map(SUMMARY, ax=ax) is ax


def test_years_share_a_colour_scale_and_too_many_are_refused():
    layers = bd.datasets.virtual_landscape((12, 16), years=range(2000, 2030))
    first, last = bd.plot.map(layers["bio1"].sel(time=[2000, 2029]))
    assert first.images[0].get_clim() == last.images[0].get_clim()
    assert last.get_title() == "time = 2029"
    with pytest.raises(ValueError, match=r"30 maps.*'time'"):
        bd.plot.map(layers["bio1"])


def test_legend_colours_match_the_cells_and_text_stays_text():
    ax = bd.plot.map(with_levels(LANDSCAPE["soil"], {1: r"$\bad$", 5: "_loam", 14: "sand"}))
    ax.figure.canvas.draw()
    legend, image = ax.get_legend(), ax.images[0]
    assert [text.get_text() for text in legend.texts] == [r"\$\bad\$", "_loam", "sand"]
    sand = image.to_rgba(image.get_array())[LANDSCAPE["soil"].values == 14]
    np.testing.assert_allclose(sand[0], legend.legend_handles[2].get_facecolor())


def test_large_maps_are_decimated_and_only_presences_are_marked():
    wide = TRUTH.interp(x=np.linspace(1, 15, 5000)).chunk(x=1000)
    table = bd.training_table(bd.datasets.virtual_occurrences(LANDSCAPE, 20), LANDSCAPE)
    ax = bd.plot.map(wide, points=table)
    assert shown(ax).shape[1] == 1000
    np.testing.assert_allclose(
        ax.collections[0].get_offsets(), table.query("presence == 1")[["x", "y"]]
    )


def test_background_plot_shows_shares_of_each_class():
    table = bd.training_table(bd.datasets.virtual_occurrences(LANDSCAPE, 80), LANDSCAPE)
    heat, soil = bd.plot.background(table, ["bio1", "soil"])
    shares, edges, _ = heat.patches[-1].get_data()
    presences = table[table["presence"] == 1]
    np.testing.assert_allclose(shares * len(presences), np.histogram(presences["bio1"], edges)[0])
    commonest = soil.get_xticklabels()[0].get_text()
    assert soil.containers[1][0].get_height() == pytest.approx(
        (presences["soil"] == commonest).mean()
    )
    assert len(bd.plot.background(table)) == len(LANDSCAPE)


def test_outlines_are_moved_to_the_crs_of_the_map():
    layers, regions = bd.datasets.virtual_landscape((30, 40)), bd.datasets.virtual_regions()
    ax = bd.plot.map(layers["bio1"])
    bd.plot.outlines(ax, layers, regions.to_crs(3035))
    corners = ax.lines[0].get_xydata()
    drawn = [*np.nanmin(corners, axis=0), *np.nanmax(corners, axis=0)]
    np.testing.assert_allclose(drawn, regions.total_bounds, atol=0.2)
    assert ax.get_xlim() == pytest.approx((0, 16))


def test_a_change_of_range_shows_the_likeliest_fate():
    chances = {"kept": [[0.6, 0.1], [0, np.nan]], "lost": [[0.4, 0.7], [0.2, np.nan]]}
    chances["gained"] = [[0, 0.1], [0.1, np.nan]]
    grid = {"y": [1.0, 0.0], "x": [0.0, 1.0]}
    result = xr.Dataset({name: (("y", "x"), values) for name, values in chances.items()}, grid)
    fate, chance = bd.plot.range_change(result)
    assert fate.images[0].get_array().tolist() == [[0, 2], [3, None]]
    np.testing.assert_allclose(chance.images[0].get_array().compressed(), [0.6, 0.7, 0.7])


def test_cells_just_beyond_the_training_range_look_unlike_those_just_within():
    layer = xr.DataArray([[-0.1, 0.1], [-50, 50]], {"y": [1.0, 0.0], "x": [0.0, 1.0]})
    worst = with_levels(layer.copy(data=[[0, 1], [0, 1]]), {0: "heat", 1: "rain"})
    mess, predictor = bd.plot.novelty(xr.Dataset({"mess": layer, "most_dissimilar": worst}))
    novel, familiar = mess.images[0].to_rgba(layer.values)[0, :, :3]
    assert np.linalg.norm(novel - familiar) > 0.6
    assert [text.get_text() for text in predictor.get_legend().get_texts()] == ["none", "heat"]


def yearly_table(years):
    cells = TRUTH.rename("value").to_dataframe()[["value"]].dropna().reset_index()
    stacked = pd.concat([cells.assign(year=y, value=cells["value"] * y) for y in years])
    return stacked.rename(columns={"x": "lon", "y": "lat"}).sample(frac=1, random_state=0)


@pytest.mark.parametrize("west", [0, 172])
def test_a_table_of_cells_is_drawn_as_its_layers_are_on_one_logarithmic_scale(west):
    table = yearly_table(range(1, 7)).assign(lon=lambda t: (t["lon"] + west + 180) % 360 - 180)
    panels, inside = (
        bd.plot.map(table, log=True),
        TRUTH.dropna("x", how="all").dropna("y", how="all"),
    )
    for year, panel in enumerate(panels, 1):
        np.testing.assert_allclose(shown(panel), year * inside, atol=1e-30, rtol=1e-6)
        top = 6 * TRUTH.max().item()
        assert panel.images[0].norm([top / 100, top]).tolist() == pytest.approx([0.5, 1])
        assert panel.get_title() == f"year = {year}"
    assert panels[0].images[0].get_extent()[0] == pytest.approx(inside["x"].min() - 0.25 + west)
    assert len(panels[0].figure.axes) == 7


def test_a_prediction_for_a_table_is_placed_by_that_table():
    table = yearly_table([1, 2]).reset_index(drop=True)
    values = table["value"].rename_axis("obs").to_xarray()
    result = xr.Dataset({"mean": values, "lower": 0.8 * values, "upper": values})
    panels = bd.plot.map(result, grid=table)
    np.testing.assert_allclose(shown(panels[3]), 0.4 * shown(panels[0]), atol=1e-6)
    for grid, message in ((None, "Pass that table"), (table[::-1], "same rows in order")):
        with pytest.raises(ValueError, match=message):
            bd.plot.map(result, grid=grid)
    with pytest.raises(ValueError, match="Several rows are at one place"):
        bd.plot.map(table.drop(columns="year"))


def test_cells_in_no_rows_and_columns_each_cover_their_own_place():
    square = np.add.outer(np.arange(12), 1j * np.arange(9)).ravel() * np.exp(0.4j)
    ax = bd.plot.map(pd.DataFrame({"x": square.real, "y": square.imag, "id": range(108)}))
    (west, east, south, north), image = ax.images[0].get_extent(), shown(ax)
    row = ((north - square.imag) / (north - south) * image.shape[0]).astype(int)
    column = ((square.real - west) / (east - west) * image.shape[1]).astype(int)
    assert image[row, column].tolist() == list(range(108))
    assert 108 < np.isfinite(image).mean() * (east - west) * (north - south) < 125


def test_an_amount_is_mapped_beside_its_coefficient_of_variation():
    table = pd.DataFrame({"bio1": [10, 14] * 20, "n": [1, 30, 3, 40] * 10})
    model, quiet = bd.GLM("n ~ bio1", family="poisson"), {"progressbar": False, "random_seed": 0}
    fit = model.fit(table, chains=1, draws=100, tune=20, thin=1, **quiet)
    layers = bd.datasets.virtual_landscape((6, 8))[["bio1"]].clip(10, 14)
    draws = bd.predict_draws(fit, layers, **quiet)
    samples = [dim for dim in draws.dims if dim not in ("y", "x")]
    _, panel = bd.plot.map(bd.predict(fit, layers, **quiet))
    drawn = np.ma.filled(panel.images[0].get_array(), np.nan)
    np.testing.assert_allclose(drawn, draws.std(samples, ddof=1) / draws.mean(samples), rtol=1e-3)
