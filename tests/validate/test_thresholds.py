import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit

import bayesdm as bd
from bayesdm.geo.geometry import cell_area_km2
from bayesdm.posterior.fit import Fit
from bayesdm.validate import thresholds

SHORT = {"chains": 1, "draws": 100, "tune": 30}


def survey(seed, count, intercept):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame({"heat": rng.normal(size=count), "site": range(count)})
    return table.assign(seen=rng.binomial(1, expit(intercept + table["heat"])))


def test_the_default_has_the_highest_expected_tss():
    table = survey(0, 300, -1.5)
    fit = bd.GLM("seen ~ heat").refit(table, 0, **SHORT)
    chance = bd.predict(fit, table)["mean"].to_numpy().astype(float)

    def expected_tss(inside):
        return inside @ chance / chance.sum() - inside @ (1 - chance) / (1 - chance).sum()

    best = max(expected_tss(chance >= cut) for cut in chance)
    assert expected_tss(bd.range_map(fit, table)["in_range"].to_numpy()) == pytest.approx(best)


@settings(max_examples=6, deadline=None, derandomize=True)
@given(st.floats(0.8, 2.5), st.sampled_from([bd.GLM("seen ~ heat"), bd.MaxEnt("seen ~ heat")]))
def test_a_common_species_gets_a_range_as_large_as_its_share_of_sites(intercept, model):
    table = survey(1, 400, intercept)
    inside = bd.range_map(model.refit(table, 0, **SHORT), table)["in_range"]
    assert inside.mean().item() == pytest.approx(table["seen"].mean(), abs=0.02)


@pytest.mark.parametrize(("rule", "intercept"), [("auto", 1.5), ("auto", -1), ("p10", 0)])
def test_missed_birds_leave_the_range_as_it_is(rule, intercept):
    sites, rng = survey(2, 800, intercept), np.random.default_rng(0)
    visits = pd.concat([sites] * 5, ignore_index=True)
    # They are harder to find where it is hot.
    visits["seen"] *= rng.binomial(1, expit(-0.7 - 0.7 * visits["heat"]))
    part = bd.Logistic("seen ~ heat")
    fits = bd.Occupancy(part, part).refit(visits, 0, thin=2, **SHORT), part.refit(sites, 0, **SHORT)
    missed, known = (bd.range_map(fit, sites, rule)["in_range"].mean().item() for fit in fits)
    assert missed == pytest.approx(known, abs=0.05)


def test_a_range_s_sd_is_its_error_from_survey_to_survey():
    layers = bd.datasets.virtual_landscape((20, 30))[["bio1"]]
    layers["heat"] = (layers["bio1"] - layers["bio1"].mean()) / layers["bio1"].std()
    chance, area = expit(layers["heat"] - 1), cell_area_km2(layers)
    truth = float(area.where(chance >= chance.mean()).sum())
    cells, errors = layers["heat"].to_series().dropna().to_numpy(), []
    for rng in np.random.default_rng(0).spawn(24):
        table = pd.DataFrame({"heat": rng.choice(cells, 300)})
        table["seen"] = rng.binomial(1, expit(table["heat"] - 1))
        fit = bd.GLM("seen ~ heat").refit(table, rng, **SHORT)
        size = bd.range_change(fit, layers, layers).sel(change="before")
        errors.append(float((size["mean"] - truth) / size["sd"]))
    assert 0.7 < np.sqrt(np.mean(np.square(errors))) < 1.35


def test_a_sample_of_a_long_table_gives_the_thresholds_of_the_whole(monkeypatch):
    fit = Fit(bd.GLM("seen ~ heat").refit(survey(3, 4000, -2), 0, **SHORT))
    monkeypatch.setattr(thresholds, "_MOST_ROWS", 700)
    assert thresholds.threshold_draws(fit, "auto").mean() == pytest.approx(fit.y.mean(), rel=0.08)


@pytest.mark.filterwarnings("ignore:.*beyond the training range")
def test_extrapolation_is_a_share_of_the_later_cells():
    table = bd.datasets.virtual_survey(100)
    fit = bd.GLM("presence ~ bio1").refit(table, 0, **SHORT)
    now = bd.datasets.virtual_landscape((10, 12))[["bio1"]]
    later = now + 6
    heat = later["bio1"].to_series().dropna()
    beyond = 1 - heat.between(table["bio1"].min(), table["bio1"].max()).mean()
    for result in (bd.range_change(fit, now, later), bd.richness_change({"a": fit}, now, later)):
        assert 0.1 < result.attrs["extrapolated_share"] == pytest.approx(beyond)


def test_a_baseline_in_an_ensemble_of_records_leaves_the_range_its_size():
    rng, formula = np.random.default_rng(0), "presence ~ heat"
    heat = np.append(rng.normal(0, 0.5, 150), np.linspace(-3, 3, 600))
    table = pd.DataFrame({"heat": heat, "presence": np.repeat([1, 0], [150, 600])})
    table.attrs["background"] = "random"
    process = bd.GLM(f"{formula} + I(heat**2)", family="point_process")
    members = {"process": process, "forest": bd.RandomForest(formula, trees=30)}
    fit = bd.Ensemble(members, folds=2).refit(table, 0, **SHORT)
    # The range is where the records are denser than their average over the background.
    truth = np.sqrt(-0.5 * np.log(0.5 * np.sqrt(2 * np.pi) / 6)) / 3
    draws = bd.predict_draws(fit, table[150:]).to_numpy().reshape(-1, 600)
    shares = (draws >= thresholds.threshold_draws(Fit(fit), "auto")[:, None]).mean(axis=1)
    assert np.quantile(shares, [0.02, 0.98]) == pytest.approx(truth, rel=0.25)
