"""Small fits of every kind of model, made once and only when a test asks for them."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import bayesdm as bd


def survey(rows=130, seed=0):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(
        {
            "heat": rng.normal(12, 3, rows),
            "rain": rng.gamma(6, 100, rows),
            "soil": rng.choice(["clay", "loam", "sand"], rows),
            "burnt": rng.integers(2, size=rows),
            "site": rng.choice(list("abcd"), rows),
            "effort": rng.uniform(0.5, 2, rows),
        },
        index=np.arange(rows) * 2 + 7,
    )
    table["rain"] += 25 * table["heat"]
    eta = 1 - ((table["heat"] - 12) / 2.5) ** 2 + (table["rain"] - 900) / 250 - table["burnt"]
    eta += table["soil"].eq("loam") + table["site"].eq("a")
    noisy = eta + rng.normal(size=rows)
    table["presence"] = (noisy > 0).astype(int)
    table["growth"] = 1e4 + noisy
    table["count"] = rng.poisson(table["effort"] * np.exp(eta.clip(-3, 2)))
    table["kind"] = pd.cut(noisy, [-np.inf, -1, 1, np.inf], labels=["bare", "scrub", "wood"])
    table.attrs["labels"] = {"heat": {"long_name": "Mean temperature", "units": "°C"}}
    return table


def with_gaps(table):
    rng = np.random.default_rng(1)
    gaps = {name: table[name].mask(rng.random(len(table)) < 0.15) for name in ("heat", "rain")}
    return table.assign(**gaps)


ALL = "heat + rain + soil + burnt"
MODELS = {
    "logistic": lambda: bd.Logistic(
        "presence ~ heat + I(heat**2) + log(rain) + soil + burnt + (1|site)"
    ),
    "logistic_interaction": lambda: bd.Logistic("presence ~ heat * rain + heat * soil + burnt"),
    "linear": lambda: bd.Linear(f"growth ~ {ALL} + I(heat**2) + rain:soil"),
    "bart": lambda: bd.BART(f"presence ~ {ALL} + (1|site)", trees=15),
    "bart_offset": lambda: bd.BART(f"growth ~ {ALL} + offset(log(effort))", trees=15),
    "bart_counts": lambda: bd.BART(
        f"count ~ {ALL} + offset(log(effort))", trees=8, family="poisson"
    ),
    "cart_gaps": lambda: bd.CART(f"presence ~ {ALL}"),
    "cart_classes": lambda: bd.CART(f"kind ~ {ALL}"),
    "brt": lambda: bd.BRT(f"presence ~ {ALL}", trees=25, learning_rate=0.2, min_leaf=5),
    "forest": lambda: bd.RandomForest(f"presence ~ {ALL}", trees=12),
}


class Case(NamedTuple):
    """A fit, its table, and the slow, plain way to each answer."""

    idata: xr.DataTree
    table: pd.DataFrame

    def draws(self, rows=None, scale="response", **values):
        rows = self.table if rows is None else rows
        return bd.predict_draws(self.idata, rows.assign(**values), scale, cores=1).astype(float)

    def average(self, scale="response", **values):
        return self.draws(scale=scale, **values).mean("obs", skipna=False)

    @staticmethod
    def check(result, draws, ci_prob=0.9, prefix="", atol=2e-6, rtol=1e-9):
        """Assert that `result` summarises `draws`."""
        sample = ("chain", "draw")
        expected = {"mean": draws.mean(sample, skipna=False)}
        if draws.sizes["chain"] * draws.sizes["draw"] == 1:
            expected |= dict.fromkeys(["sd", "lower", "upper"], expected["mean"] * np.nan)
        else:
            expected["sd"] = draws.std(sample, ddof=1, skipna=False)
            expected["lower"] = draws.quantile((1 - ci_prob) / 2, sample, skipna=False)
            expected["upper"] = draws.quantile((1 + ci_prob) / 2, sample, skipna=False)
        for name, values in expected.items():
            actual = result[prefix + name]
            np.testing.assert_allclose(actual, values.transpose(*actual.dims), rtol, atol)


@cache
def _case(name):
    table = with_gaps(survey()) if name.startswith("cart") else survey()
    tune = 60 if name.startswith(("logistic", "linear")) else 15
    return Case(MODELS[name]().refit(table, 1, chains=2, draws=10, tune=tune), table)


@pytest.fixture(params=MODELS)
def case(request):
    return _case(request.param)


@pytest.fixture
def named_case():
    return _case


@pytest.fixture
def fresh_table():
    return survey(90, seed=5)


@pytest.fixture(scope="session")
def virtual_survey():
    """Presence and absence of the virtual species in 2,500 cells."""
    layers = bd.datasets.virtual_landscape()
    cells = layers.assign(truth=bd.datasets.virtual_suitability(layers)).to_dataframe().dropna()
    table = cells.reset_index().sample(2500, random_state=0)
    table["presence"] = np.random.default_rng(0).binomial(1, table["truth"])
    table["soil"] = table["soil"].astype("category")
    return table.drop(columns=["truth", "spatial_ref"])
