import matplotlib.pyplot as plt
import numpy as np
import pytest
import xarray as xr

import bayesdm as bd


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


@pytest.fixture(scope="module")
def scores(idata):
    return bd.evaluate(idata)


def test_the_curves_agree_with_the_table(scores):
    estimate, ax = scores["estimate"], bd.plot.roc(scores)
    x, y = ax.lines[1].get_data()
    assert -np.trapezoid(y, x) == pytest.approx(estimate["auc"], abs=0.002)
    assert ax.get_title() == "Training data (800 rows)"
    assert bd.plot.tss(scores).lines[0].get_ydata().max() == pytest.approx(estimate["max_tss"])
    histograms = bd.plot.fitted_by_class(scores).patches
    assert [steps.get_data().values.sum() for steps in histograms] == pytest.approx([1, 1])
    predicted, observed = bd.plot.calibration(scores).lines[0].get_data()
    assert len(predicted) == 10 and np.abs(predicted - observed).mean() < 0.1


def test_a_comparison_shows_names_as_they_are_with_the_best_on_top(surveys, formula):
    models = {"_good $x^$": bd.BRT(formula, trees=10), "poor": bd.BRT("presence ~ noise1", trees=9)}
    result = bd.cross_validate(models, surveys[0], folds=2, cores=1)
    for score in ("auc", "log_loss"):
        assert "good" in bd.plot.comparison(result, score).get_yticklabels()[-1].get_text()
    for plot in (bd.plot.roc, bd.plot.calibration):
        ax = plot(result)
        ax.figure.canvas.draw()
        assert len(ax.get_legend().get_texts()) == 2
    with pytest.raises(ValueError, match="model="):
        bd.plot.tss(result)


def test_plots_refuse_what_they_cannot_show(scores, growth):
    continuous = bd.evaluate(bd.BRT("size ~ warmth", trees=5).refit(growth, 0))
    assert bd.plot.calibration(continuous).get_ylabel() == "Observed size"
    with pytest.raises(ValueError, match="two classes"):
        bd.plot.roc(continuous)
    with pytest.raises(TypeError, match="cross_validate"):
        bd.plot.comparison(scores)


def test_the_novelty_map_states_the_share_beyond_the_range(idata, layers):
    result = bd.novelty(idata, layers.assign(bio1=layers["bio1"] + 8))
    mess, worst = bd.plot.novelty(result)
    assert mess.get_title().startswith(f"{result.attrs['extrapolated_share']:.1%}")
    assert "bio1" in [text.get_text() for text in worst.get_legend().get_texts()]


def test_the_novelty_map_has_panels_for_each_time_on_one_scale(idata, layers):
    warming = xr.DataArray([0, 8], {"time": [2020, 2080]})
    result = bd.novelty(idata, layers.assign(bio1=layers["bio1"] + warming))
    now, later, _, worst = bd.plot.novelty(result)
    share = (result["mess"] < 0).sum(["y", "x"]) / result["mess"].count(["y", "x"])
    assert later.get_title().startswith(f"time = 2080\n{share[1].item():.1%}")
    assert worst.get_title() == "time = 2080\nPredictor furthest beyond its range"
    assert now.images[0].get_clim() == later.images[0].get_clim()
