"""Leave-one-out scores, against closed forms and against refitting without each row."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import logsumexp

import bayesdm as bd

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RUN = {"chains": 1, "draws": 600, "tune": 50, "random_seed": 1, "cores": 1, "progressbar": False}
QUIET = {"cores": 1, "progressbar": False}


@pytest.fixture(scope="module")
def table():
    """The last row is far out, and pulls a line to itself."""
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(size=29), 9)
    return pd.DataFrame({"x": x, "y": np.append(x[:-1] + rng.normal(size=29), 2), "t": range(30)})


@pytest.fixture(scope="module")
def line(table):
    return bd.Linear("y ~ x").fit(table, **RUN)


def pointwise(result, model="fit"):
    return pd.DataFrame(result.attrs["pointwise"]).query("model == @model")


def exact_scores(table):
    """Under flat priors on the line and on sigma, a left-out row is a Student's t."""
    x, y, scores = np.column_stack([np.ones(len(table)), table["x"]]), table["y"].to_numpy(), []
    for row in range(len(y)):
        rest, df = np.arange(len(y)) != row, len(y) - 4
        beta, [squares], *_ = np.linalg.lstsq(x[rest], y[rest])
        leverage = x[row] @ np.linalg.solve(x[rest].T @ x[rest], x[row])
        scores.append(
            stats.t.logpdf(y[row], df, x[row] @ beta, (squares / df * (1 + leverage)) ** 0.5)
        )
    return np.array(scores)


def test_it_matches_the_closed_form_even_where_importance_sampling_fails(table, line):
    result, exact = bd.loo(line, **QUIET), exact_scores(table)
    found = pointwise(result)
    assert found["pareto_k"].iloc[-1] > 0.7
    assert result.loc["fit", "refitted"] == result.loc["fit", "refits"] == 1
    np.testing.assert_allclose(found["elpd"][:-1], exact[:-1], atol=0.12)
    assert found["elpd"].iloc[-1] == pytest.approx(exact[-1], abs=0.8)
    in_sample = logsumexp(
        bd.log_likelihood(line)["log_likelihood"]["response"][0, :, -1], b=1 / 600
    )
    assert in_sample > exact[-1] + 3


def test_trees_match_refits_without_each_row(table):
    # The priors are fixed, or each refit would scale its own to the rows that it has.
    model, rows = bd.BART("y ~ x", trees=10, center=0, scale=1.5, sigma_guess=1.5), table[:20]
    exact = [
        bd.evaluate(model.fit(rows.drop(row), **RUN), rows.loc[[row]]).loc["log_score", "estimate"]
        for row in rows.index
    ]
    result = bd.loo(model.fit(rows, **RUN | {"draws": 2000}), **QUIET)
    assert result.loc["fit", "elpd"] == pytest.approx(sum(exact), abs=1)


def test_differences_are_paired_by_row(table, line):
    result = bd.loo({"line": line, "flat": bd.Linear("y ~ 1").fit(table, **RUN)}, **QUIET)
    best, other = (pointwise(result, name)["elpd"].to_numpy() for name in result.index)
    assert list(result["behind_best"]) == pytest.approx([0, best.sum() - other.sum()])
    assert result["behind_best_se"].iloc[1] == pytest.approx((best - other).std(ddof=1) * 30**0.5)
    assert result["behind_best"].iloc[1] > 0


def test_serial_errors_are_scored_given_their_neighbours(table):
    rng, errors = np.random.default_rng(1), np.zeros(200)
    for step in range(1, 200):
        errors[step] = 0.8 * errors[step - 1] + rng.normal()
    fit = bd.Linear("y ~ 1", ar1="t").fit(pd.DataFrame({"y": errors, "t": range(200)}), **RUN)
    # Given both neighbours, an error has the variance 1 / (1 + rho²).
    expected = stats.norm.logpdf(errors[1:-1], 0.8 * (errors[:-2] + errors[2:]) / 1.64, 1.64**-0.5)
    assert pointwise(bd.loo(fit, **QUIET))["elpd"][1:-1].sum() == pytest.approx(
        expected.sum(), abs=4
    )


def test_a_tree_is_refitted_since_every_row_chose_its_splits(table):
    fit = bd.CART("y ~ x", structure="fixed").fit(table, draws=50, random_seed=0, progressbar=False)
    assert list(bd.loo(fit, 3, **QUIET).loc["fit", ["refitted", "refits"]]) == [30, 3]


def test_fits_that_cannot_be_compared_are_refused(table, line):
    with pytest.raises(ValueError, match="differ in their rows"):
        bd.loo({"all": line, "some": bd.Linear("y ~ x").fit(table[1:], **RUN)})
    fits = {
        name: bd.GLM("t ~ 1", family=name).fit(table, **RUN) for name in ("poisson", "gaussian")
    }
    with pytest.raises(ValueError, match="different units"):
        bd.loo(fits)
    with pytest.raises(TypeError, match="by name"):
        bd.loo([line])


@pytest.mark.parametrize("families", [("ordinal", "gaussian"), ("ordered_beta", "tweedie")])
def test_a_lump_of_probability_is_not_compared_with_a_density(families):
    cover = pd.DataFrame({"cover": [0, 0.1, 0.4, 1] * 8})
    run = RUN | {"draws": 10, "tune": 10}
    fits = {name: bd.GLM("cover ~ 1", family=name).fit(cover, **run) for name in families}
    with pytest.raises(ValueError, match="different units"):
        bd.loo(fits)


def test_fits_by_species_are_compared_within_each(table):
    wide = table[:-1].rename(columns={"y": "oak"}).assign(fir=lambda rows: rows["t"] + 0.5)
    fits = {
        name: bd.Linear(f"height ~ {name}").fit(
            wide.assign(t=wide["t"] + wide["oak"]), species=["oak", "fir"], **RUN
        )
        for name in ("x", "t")
    }
    result = bd.loo(fits, **QUIET)
    assert [result.loc[name].index[0] for name in ("oak", "fir")] == ["x", "t"]
