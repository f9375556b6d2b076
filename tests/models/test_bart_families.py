import warnings

import numpy as np
import pandas as pd
import pytest
from simulated import LIKELIHOODS, PARAMETERS, simulate

import bayesdm as bd
from bayesdm.posterior.fit import Fit
from bayesdm.validate.refitting import specification_of

pytestmark = pytest.mark.filterwarnings("ignore:.*bayesdm.diagnose")
RUN = {"chains": 2, "tune": 25, "draws": 60, "thin": 8}
RUN |= {"cores": 1, "progressbar": False, "random_seed": 1}


def predicted(fit, rows):
    return bd.predict(fit, rows, progressbar=False)["mean"].to_numpy()


@pytest.mark.parametrize("name", [name for name in LIKELIHOODS if name not in PARAMETERS])
def test_each_family_recovers_its_mean_and_dispersion(name):
    table, truth = simulate(name, 1200, predictors=5, used=2, seed=2)
    fit = bd.BART("y ~ .", trees=50, **LIKELIHOODS[name]).fit(table[:1000], **RUN)
    result, truth = bd.predict(fit, table[1000:], progressbar=False), truth[1000:]
    assert np.std(result["mean"].to_numpy() - truth) < 0.3 * truth.std()
    assert ((result["lower"] < truth) & (truth < result["upper"])).mean() > 0.8
    for parameters, value in {"sigma": 0.7, "alpha": 2, "shape": 2}.items():
        if parameters in fit.posterior:
            assert fit.posterior[parameters].mean() == pytest.approx(value, rel=0.2)


@pytest.mark.parametrize("name", ["gaussian", "probit", "logit", "negative_binomial"])
def test_a_weight_is_a_number_of_copies(name):
    table, _ = simulate(name, 300, predictors=2, used=2, seed=0)
    table = table.assign(x0=table["x0"] > 0, x1=table["x1"] > 0)
    table["w"] = np.where(table["y"] > table["y"].mean(), 3, np.arange(300) % 2)
    model = bd.BART("y ~ x0 + x1", trees=10, **LIKELIHOODS[name])
    fits = (
        model.replace(weights="w").fit(table, **RUN | {"draws": 250, "thin": 3}),
        model.fit(table.loc[table.index.repeat(table["w"])], **RUN | {"draws": 250}),
    )
    weighted, copied = (bd.predict(fit, table[:20], scale="link") for fit in fits)
    assert (np.abs(weighted["mean"] - copied["mean"]) < 0.5 * copied["sd"]).all()
    np.testing.assert_allclose(weighted["sd"], copied["sd"], rtol=0.3)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_splits_learn_where_missing_values_go(family, tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"a": rng.random(900), "b": rng.random(900)})
    table["soil"] = rng.choice(["clay", "sand", None], 900)
    table.loc[table["a"] > 0.8, "a"] = np.nan
    table["y"] = rng.poisson(np.where(table["a"].isna(), 12, 3) * (1 + table["soil"].isna()))
    model = bd.BART("y ~ a + b + soil", trees=30, family=family)
    bd.save(model.fit(table, **RUN), tmp_path / "fit.nc")
    fit, gap = bd.load(tmp_path / "fit.nc"), np.nan
    assert fit["training"].sizes["obs"] == 900
    new = pd.DataFrame({"a": [0.4, gap] * 3, "soil": ["clay", "clay", None, None, "clay", None]})
    # b was never missing in training.
    new["b"] = [0.5, 0.5, 0.5, 0.5, gap, gap]
    np.testing.assert_allclose(predicted(fit, new), [3, 12, 6, 24, gap, gap], rtol=0.15)


@pytest.mark.parametrize("kind", [bd.BART, bd.GLM])
@pytest.mark.parametrize(
    ("y", "family"),
    [
        ([0, 1, 0, 4, 2, 7], "negative_binomial"),
        ([12, 40, 9, 2500, 310, 77], "negative_binomial"),
        ([121, 135, 98, 160, 142, 110], "gaussian"),
        ([0, 1, -2, 4, 2, 7], "gaussian"),
        ([0, 1, 0.5, 4, 2, 7], "gaussian"),
    ],
)
def test_counts_are_negative_binomial_and_the_user_is_told(kind, y, family):
    with warnings.catch_warnings(record=True) as heard:
        warnings.simplefilter("always")
        training = kind("y ~ a").prepare(pd.DataFrame({"y": y, "a": range(6)}))
    assert training.design.family.name == family
    assert any("negative binomial" in str(w.message) for w in heard) == (family != "gaussian")


def test_refits_keep_the_family_that_was_chosen():
    table = pd.DataFrame({"y": [0, 21, 20, 24, 22, 27], "a": range(6)})
    with pytest.warns(UserWarning, match="looks like counts"):
        fit = bd.BART("y ~ a", trees=5).fit(table, **RUN)
    assert specification_of(Fit(fit)).family == "negative_binomial"


@pytest.mark.parametrize(
    ("column", "value", "settings"),
    [
        ("y", -1, {"family": "poisson"}),
        ("y", 1.5, {"family": "negative_binomial"}),
        ("y", 11, {"trials": "n"}),
        ("y", 0, {"family": "gamma"}),
        ("w", -1, {"family": "poisson", "weights": "w"}),
        ("w", np.inf, {"family": "poisson", "weights": "w"}),
        ("hours", -2, {"family": "poisson"}),
        ("hours", np.inf, {"family": "poisson"}),
    ],
)
def test_an_impossible_value_is_named_with_its_row(column, value, settings):
    table = pd.DataFrame({"y": [1.0, 2, 5], "a": [1, 2, 3], "n": 10, "w": 1.0, "hours": 2.0})
    table.index = [70, 71, 72]
    table.loc[71, column] = value
    with pytest.raises(ValueError, match=rf"(?s){column}.*71|71.*{column}"):
        bd.BART("y ~ a + offset(log(hours))", **settings).fit(table)


def test_the_leaf_scale_follows_the_signal():
    table, truth = simulate("probit", 600, predictors=3, used=2, seed=0)
    tables = table.assign(y=table["y"].to_numpy()[::-1]), table.assign(y=truth > 0.5)
    flat, sharp = (bd.BART("y ~ .", trees=30).fit(own, **RUN) for own in tables)
    assert flat.posterior["forest_sd"].mean() < 0.6 < 2 < sharp.posterior["forest_sd"].mean()
    # The overall level stays as uncertain as 600 rows leave it.
    level = bd.predict_draws(flat, table).to_numpy().mean(axis=-1)
    assert level.std() == pytest.approx(0.5 / np.sqrt(600), rel=0.25)
