"""Refitting to the early years, and scoring the later ones by lead."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import bayesdm as bd

SHORT = {"chains": 2, "draws": 150, "tune": 50, "cores": 1, "progressbar": False}
LINE = bd.Linear("growth ~ warmth")
pytestmark = pytest.mark.filterwarnings("ignore")


def plots(rows=100):
    """Growth follows warmth until 2006, and then does the opposite."""
    rng, years = np.random.default_rng(0), np.repeat([2000, 2001, 2002, 2004, 2005, 2007], rows)
    warmth = rng.normal(size=len(years))
    growth = np.where(years < 2006, 3, -3) * warmth + rng.normal(size=len(years))
    return pd.DataFrame({"year": years, "warmth": warmth, "growth": growth})


def normal_crps(error, sd):
    z = error / sd
    return sd * (z * (2 * stats.norm.cdf(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi))


def test_scores_match_least_squares_and_skill_ends_where_the_relation_does():
    table = plots()
    result = bd.skill_by_lead(LINE, table, origins=[2003, 2004], **SHORT)
    assert result["n"].to_series().to_dict() == {1: 100, 2: 100, 3: 200, 5: 100}
    past = table[table["year"] <= 2002]
    line = np.polynomial.Polynomial.fit(past["warmth"], past["growth"], 1)
    sd, before = np.std(past["growth"] - line(past["warmth"])), past["growth"].to_numpy()
    for lead in (2, 5):
        later = table[table["year"] == 2002 + lead]
        error, found = later["growth"] - line(later["warmth"]), result.sel(lead=lead)
        spread = abs(np.subtract.outer(before, before)).mean() / 2
        plain = abs(np.subtract.outer(before, later["growth"].to_numpy())).mean() - spread
        assert found["skill"] == pytest.approx(1 - normal_crps(error, sd).mean() / plain, abs=0.02)
        assert found["coverage"] == pytest.approx((abs(error) < 1.645 * sd).mean(), abs=0.031)
        assert found["ratio"] == pytest.approx(2 * 1.645 * sd / np.ptp(before), rel=0.03)
    assert (result["skill_lasts"], result["stated_life"]) == (2, 5)
    skill, *_ = bd.plot.skill_by_lead(result)
    np.testing.assert_allclose(skill.lines[2].get_ydata(), result["skill"])
    plt.close("all")


@pytest.mark.parametrize("rows", [1, 5])
def test_dates_give_leads_in_years_and_a_strict_threshold_ends_the_stated_life(rows):
    table = plots(rows).assign(date=lambda t: pd.to_datetime(t["year"].astype(str)))
    result = bd.skill_by_lead(LINE, table, "date", ["2004-06-01"], threshold=0.001, **SHORT)
    assert result["lead"].values.tolist() == [1, 3] and result["stated_life"] == 0


def test_a_walk_states_wider_intervals_at_longer_leads():
    rng, years = np.random.default_rng(1), np.repeat(range(2000, 2020), 8)
    growth = rng.normal(size=20).cumsum()[years - 2000] + rng.normal(0, 0.1, len(years))
    table = pd.DataFrame({"year": years, "growth": growth})
    ratio = bd.skill_by_lead(bd.GLM("growth ~ walk(year)"), table, origins=[2015], **SHORT)["ratio"]
    assert ratio.sel(lead=4) / ratio.sel(lead=1) == pytest.approx(2, rel=0.1)


def test_the_far_tail_of_a_walk_does_not_swamp_its_score():
    """Under a log link, the mean of a walk with an uncertain sd is infinite."""
    rng, years = np.random.default_rng(1), np.repeat([2000, 2001, 2002, 2030], 20)
    table = pd.DataFrame({"year": years, "fish": rng.gamma(4, np.repeat([5, 7, 5, 6], 20))})
    fit = bd.GLM("fish ~ walk(year)", family="gamma").fit(table[:60], random_seed=0, **SHORT)
    wild = fit["posterior"]["walk_year_sd"].copy()
    wild[0, 0] = 3
    fit["posterior"]["walk_year_sd"] = wild
    later = table[60:]
    found = bd.check_forecast(fit, later, "year", progressbar=False)["crps"].mean()
    # The Brier score, integrated over thresholds up to ten times the largest catch.
    draws = bd.predict_draws(fit, later[:1], progressbar=False).to_numpy().reshape(-1, 1)
    shape, cuts = 4, np.linspace(0, 10 * table["fish"].max(), 2000)
    below = stats.gamma(shape, scale=draws / shape).cdf(cuts).mean(axis=0)
    brier = np.square(below - (later[["fish"]].to_numpy() <= cuts)).mean(axis=0)
    assert found == pytest.approx(np.trapezoid(brier, cuts), rel=0.2)


def test_what_cannot_be_forecast_is_refused_before_any_fit():
    for model, table, origins, message in (
        (bd.Linear("growth ~ C(year)"), plots(), None, r"walk\(year\)"),
        (LINE, plots()[:200], None, "at least three"),
        (LINE, plots(), [2007], "choose from 2001 to 2005"),
    ):
        with pytest.raises(ValueError, match=message):
            bd.skill_by_lead(model, table, origins=origins)


def test_years_may_be_text():
    table, options = plots(5), SHORT | {"draws": 10, "tune": 10, "origins": [2004]}
    as_text = bd.skill_by_lead(LINE, table.astype({"year": str}), **options)
    assert as_text.identical(bd.skill_by_lead(LINE, table, **options))
