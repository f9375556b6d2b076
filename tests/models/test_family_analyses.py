"""Analyses and defaults for amounts, cover, classes and extra zeros."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import special, stats
from simulated import PARAMETERS, simulate

import bayesdm as bd

SHORT = {"chains": 2, "tune": 20, "draws": 50, "thin": 2}
SAMPLE = ("chain", "draw")
KINDS = [*PARAMETERS, "poisson_link"]
each_kind = pytest.mark.parametrize("name", KINDS)


@cache
def plots(name):
    table, _ = simulate("tweedie" if name == "poisson_link" else name, 150, 2, 2, seed=2)
    return table.assign(site=np.arange(150) % 6, noise=np.random.default_rng(0).random(150))


def model_of(name):
    formula = "y ~ x0 + x1 + noise + (1|site)"
    if name == "poisson_link":
        return bd.Hurdle(bd.GLM(formula), bd.BART("y ~ x0 + x1", trees=8), link="poisson")
    if KINDS.index(name) % 2:
        return bd.GLM(formula, family=name)
    return bd.BART(formula, family=name, trees=8)


@cache
def fitted(name):
    return model_of(name).refit(plots(name), 0, **SHORT)


@cache
def simulated(name):
    """(copy, row): new responses at the training rows."""
    each = (bd.posterior_predictive(fitted(name), seed) for seed in range(30))
    return np.concatenate([one["posterior_predictive/response"].values for one in each], 1).reshape(
        -1, 150
    )


@each_kind
def test_predictions_totals_and_forecasts_agree_with_simulated_responses(name, tmp_path):
    bd.save(fitted(name), tmp_path / "fit.nc")
    fit, table, y = bd.load(tmp_path / "fit.nc"), plots(name), simulated(name)
    assert float(bd.total(fit, table, 2)["mean"]) == pytest.approx(
        2 * y.mean(axis=0).sum(), abs=8 * np.sqrt(y.sum(axis=1).var() / len(y))
    )
    result = bd.forecast(fit, table)
    assert_allclose(result["mean"], bd.predict(fit, table)["mean"], 1e-4, 1e-5)
    # A hurdle's bounds rest on one simulation of 1,600 values, whose share has an sd of 0.0055.
    slack = 0.015 if name == "poisson_link" else 0.006
    for bound, tail in (("obs_lower", 0.05), ("obs_upper", 0.95)):
        at = result[bound].to_numpy()
        assert (y < at).mean() < tail + slack and (y <= at).mean() > tail - slack
    assert_allclose(bd.forecast(fit, table[3:5])["obs_upper"], result["obs_upper"][3:5], 1e-5)


@pytest.mark.parametrize("name", ["tweedie", "ordered_beta", "ordinal", *KINDS[-3:]])
def test_presence_and_richness_are_the_chance_of_more_than_zero(name):
    fit, table = fitted(name), plots(name)
    presence = bd.predict(fit, table, scale="presence")["mean"]
    assert_allclose(presence, (simulated(name) > 0).mean(axis=0), atol=0.04)
    assert_allclose(bd.richness({"a": fit, "b": fit}, table)["mean"], 2 * presence, 1e-4)


@pytest.mark.parametrize("name", ["generalised_gamma", "ordered_beta", "ordinal", "poisson_link"])
def test_curves_shares_and_scores(name):
    fit, table = fitted(name), plots(name)
    curve = bd.partial_dependence(fit, "x0", grid=[-1.0, 1.0])["mean"]
    averages = [bd.predict(fit, table.assign(x0=x))["mean"].mean() for x in (-1.0, 1.0)]
    assert_allclose(curve, averages, 1e-4)
    shares = bd.variance_partition(fit)["mean"].sel(measure="share")
    assert shares.sum() == pytest.approx(1) and 0.1 < shares.sel(source="residual") < 0.95
    brief = SHORT | {"chains": 1, "draws": 20}
    scores = bd.cross_validate(model_of(name), table, folds=table.index % 2, cores=1, **brief)
    own = bd.evaluate(fit, table)["estimate"]
    assert scores["log_score"].item() == pytest.approx(own["log_score"] - 0.1, abs=0.3)
    assert own["coverage"] > 0.85


def test_each_class_has_its_probability_and_its_label(tmp_path):
    labels = ["absent", "rare", "common", "abundant", "dominant", "never seen"]
    table = plots("ordinal")
    table = table.assign(y=pd.Categorical.from_codes(table["y"].astype(int), labels, ordered=True))
    with pytest.warns(UserWarning, match="ordered classes, so it is fitted as ordinal"):
        bd.save(bd.GLM("y ~ x0 + x1 + noise").refit(table, 0, **SHORT), tmp_path / "fit.nc")
    fit = bd.load(tmp_path / "fit.nc")
    chances = bd.predict_draws(fit, table, "class")
    assert list(chances["class"].values) == labels
    eta, cuts = bd.predict_draws(fit, table, "link"), fit["posterior"]["cutpoints"]
    common = special.ndtr(cuts[..., 1] - eta) - special.ndtr(cuts[..., 0] - eta)
    assert_allclose(chances.sel({"class": "common"}), common, atol=1e-6)
    assert_allclose(chances.sum("class"), 1, 1e-6)
    mean_rank = np.arange(6) @ chances.mean(SAMPLE).transpose("class", "obs").to_numpy()
    assert_allclose(bd.predict(fit, table)["mean"], mean_rank, 1e-4)
    assert bd.importance(fit, permutations=1, cores=1)["mean"].idxmin() == "noise"
    with pytest.raises(ValueError, match="order of .* is unknown.*ordered=True"):
        bd.GLM("y ~ x0", family="ordinal").prepare(table.astype({"y": str}))


@pytest.mark.parametrize("values", [[0, 2.5, 15, 37.5, 62.5], [0, 3, 3, 3, 3], [1, 2, 2, 7, 7]])
def test_numbered_classes_are_averaged_as_their_numbers(values):
    table = plots("ordinal")
    table = table.assign(y=np.array(values)[table["y"].astype(int)])
    fit = bd.BART("y ~ x0 + x1", family="ordinal", trees=8).refit(table, 0, **SHORT)
    assert bd.predict(fit, table)["mean"].mean() == pytest.approx(table["y"].mean(), rel=0.05)
    presence = bd.predict(fit, table, scale="presence")["mean"].mean()
    assert presence == pytest.approx((table["y"] > 0).mean(), abs=0.03)
    assert np.isin(bd.forecast(fit, table[:9])["obs_upper"], values).all()


@pytest.mark.parametrize("model", [bd.GLM("y ~ x0"), bd.BART("y ~ x0", trees=8)])
def test_cover_in_percent_is_a_hundred_times_the_proportion(model, tmp_path):
    shares = plots("ordered_beta").assign(y=lambda rows: (rows["y"] * 64).round() / 64)
    percents = shares.assign(y=100 * shares["y"])
    one = model.replace(family="ordered_beta").refit(shares, 0, **SHORT)
    bd.save(model.replace(family="percent_cover").refit(percents, 0, **SHORT), tmp_path / "fit.nc")
    hundred = bd.load(tmp_path / "fit.nc")
    first, second = (bd.forecast(fit, shares) for fit in (one, hundred))
    for name in ("mean", "obs_lower", "obs_upper"):
        assert_allclose(second[name], 100 * first[name], 1e-3, 1e-3)
    assert_allclose(second["residual_var"], 1e4 * first["residual_var"], 1e-3)
    first, second = (bd.evaluate(fit)["estimate"] for fit in (one, hundred))
    between = shares["y"].between(0, 1, "neither").mean()
    assert second["log_score"] == pytest.approx(first["log_score"] - between * np.log(100))
    assert second["coverage"] == pytest.approx(first["coverage"])


def test_a_rare_species_is_not_given_a_chance_of_full_cover():
    table = pd.DataFrame({"y": [0.01, 0.02, 0.015, 0.01] * 3 + [0.0] * 388})
    fit = bd.GLM("y ~ 1", family="ordered_beta").refit(table, 0, chains=1, tune=50, draws=400)
    assert bd.predict(fit, table[:1])["mean"].item() == pytest.approx(table["y"].mean(), rel=0.25)


def test_species_share_the_ordinal_family_though_one_has_two_classes():
    codes = {"common": np.arange(40) % 3, "rare": np.arange(40) % 2}
    labels = ["absent", "r", "+"]
    table = pd.DataFrame({k: pd.Categorical.from_codes(v, labels, True) for k, v in codes.items()})
    with pytest.warns(UserWarning, match="fitted as ordinal"):
        fits = bd.GLM("class ~ 1").fit(table, species=list(codes), chains=1, random_seed=0)
    presence = bd.predict(fits, table[:1], scale="presence")["mean"]
    assert_allclose(presence.squeeze(), [0.65, 0.5], atol=0.05)


def test_an_ensemble_of_cover_averages_its_members():
    table = plots("ordered_beta")
    members = {name: bd.GLM("y ~ x0 + x1", family="ordered_beta") for name in "ab"}
    fit = bd.Ensemble(members, "random", 2).refit(table, 0, **SHORT)
    mean, own = (bd.predict(fit, table, component=name)["mean"] for name in (None, "a"))
    assert_allclose(mean, own, atol=0.015)
    assert_allclose(bd.forecast(fit, table)["mean"], bd.predict(fit, table)["mean"], 1e-4)


EVEN = np.linspace(0.01, 0.99, 40)


@pytest.mark.parametrize(
    ("formula", "y", "family"),
    [
        ("y ~ a", EVEN, "beta"),
        ("y ~ a", (EVEN - 0.2).clip(0), "ordered_beta"),
        ("y ~ a", (EVEN + 0.2).clip(max=1), "ordered_beta"),
        ("y ~ offset(log(a))", (EVEN - 0.2).clip(0), "tweedie"),
        ("y ~ a", 90 * (EVEN - 0.2).clip(0), "tweedie"),
        ("y ~ a", stats.lognorm.ppf(EVEN, 1.5), "generalised_gamma"),
        ("y ~ a", 100 * stats.beta.ppf(EVEN, 1.5, 4), "generalised_gamma"),
        ("y ~ offset(log(a))", 50 + 30 * EVEN, "generalised_gamma"),
        ("y ~ offset(log(a))", 50 + np.arange(40), "negative_binomial"),
        ("cover ~ a", 99 * EVEN, "percent_cover"),
        ("cover ~ a", (100 * EVEN).round(), "percent_cover"),
        ("cover ~ a", (5 * EVEN).round(), "ordinal"),
        ("cover ~ a", 130 * EVEN, "generalised_gamma"),
        ("recoveries ~ a", (5 * EVEN).round(), "negative_binomial"),
    ],
)
def test_the_default_suits_the_response_and_says_so(formula, y, family):
    table = pd.DataFrame({formula.split()[0]: y, "a": np.arange(40) % 7 + 1})
    with pytest.warns(UserWarning, match=f"Give family='{family}' to confirm"):
        assert bd.GLM(formula).prepare(table).design.family.name == family


def test_a_response_that_hardly_varies_is_not_multiplied_by_its_offset():
    table = pd.DataFrame({"y": 50 + EVEN, "a": np.arange(40) % 7 + 1})
    assert bd.GLM("y ~ offset(log(a))").prepare(table).design.family.name == "gaussian"


@pytest.mark.parametrize(
    ("family", "value", "remedy"),
    [
        ("beta", 0, "ordered_beta"),
        ("ordered_beta", 35, "percent_cover"),
        ("percent_cover", 101, "not from 0 to 100"),
        ("lognormal", 0, "tweedie"),
        ("tweedie", -0.5, "negative"),
        ("zero_inflated_poisson", 0.5, "not a count"),
    ],
)
def test_an_impossible_response_is_refused_with_a_remedy(family, value, remedy):
    with pytest.raises(ValueError, match=remedy):
        bd.BART("y ~ a", family=family).prepare(pd.DataFrame({"y": [value, 0.2], "a": [1, 2]}))


def test_a_bounded_parameter_keeps_its_own_prior():
    with pytest.raises(ValueError, match="sets the prior of power"):
        bd.GLM("y ~ a", family="tweedie", priors={"power": bd.Prior("half_normal")})


@pytest.mark.parametrize("with_effort", [(0,), (1,), (0, 1)])
def test_under_the_poisson_link_effort_acts_once(with_effort):
    table = plots("tweedie").assign(km2=np.arange(150) % 3 + 1.0)
    parts = (bd.GLM("y ~ x0" + " + offset(log(km2))" * (k in with_effort)) for k in (0, 1))
    fit = bd.Hurdle(*parts, link="poisson").refit(table, 0, chains=1, tune=5, draws=5)
    new = pd.DataFrame({"x0": 0.0, "km2": [0.1, 0.2]})
    mean, some = (bd.predict_draws(fit, new, component=name) for name in (None, "presence"))
    assert_allclose(mean[..., 1], 2 * mean[..., 0], 1e-6)
    assert_allclose(1 - some[..., 1], (1 - some[..., 0]) ** 2, 1e-6)
    with pytest.raises(ValueError, match="never observed"):
        bd.log_likelihood(fit, component="amount")


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("path", "formula", "family"),
    [
        ("surveys/dogfish.csv", "catch_weight ~ depth + year + offset(log(area_swept))", "tweedie"),
        ("communities/kelp_cover.csv", "BR ~ KELP_FRONDS + PERCENT_ROCKY + SITE", "ordered_beta"),
        ("communities/shore_classes.csv", "Festrubr ~ Elevation + Year", "ordinal"),
    ],
)
def test_real_surveys_are_reproduced(shared, path, formula, family):
    table = pd.read_csv(shared / "data" / path)
    model = bd.BART(formula, trees=50, family=family if family == "ordinal" else None)
    fit = model.refit(table, 0, **SHORT | {"chains": 1, "thin": 8})
    y = table[model.response].dropna()
    mean, some = (bd.predict(fit, table.loc[y.index], scale=s) for s in ("response", "presence"))
    assert fit.attrs["family"] == family and mean["lower"].min() >= 0
    assert mean["mean"].mean() == pytest.approx(y.mean(), rel=0.2)
    assert some["mean"].mean() == pytest.approx((y > 0).mean(), abs=0.06)


def test_a_class_that_the_training_folds_lack_is_scored_as_unlikely():
    table = pd.DataFrame({"y": [0, 1, 2] * 20 + [3]})
    scores = bd.cross_validate(bd.GLM("y ~ 1", family="ordinal"), table, folds=2, **SHORT)
    held_out = pd.DataFrame(scores.attrs["held_out"]).set_index("observed")
    assert held_out.loc[3, "log_density"] < np.log(0.05)
