"""A family and a term from outside the package work in every analysis, through public names."""

import numpy as np
import pandas as pd
import pytest
from scipy import optimize, stats

import bayesdm as bd

QUIET = {"progressbar": False}
SHORT = {"chains": 2, "tune": 40, "draws": 50, "thin": 2}


class Geometric(bd.Family):
    name, links, is_discrete = "geometric", ("log",), True

    def distribution(self, mean, dispersion=None, size=None):
        return stats.geom(1 / (1 + mean), loc=-1)


class Season(bd.BasisTerm):
    kind = "season"

    def basis(self, day):
        angle = 2 * np.pi * day / 365
        return np.column_stack([np.sin(angle), np.cos(angle)])


def run_everything(model, table, new, folder):
    """Predictions from the saved fit, held-out scores, a curve over the day, and a forecast."""
    bd.save(model.refit(table, 0, **SHORT), folder / "fit.nc")
    fit = bd.load(folder / "fit.nc")
    return (
        bd.predict(fit, new, **QUIET)["mean"],
        bd.cross_validate(model, table, folds=2, **SHORT, **QUIET).iloc[0],
        bd.partial_dependence(fit, "day", grid=new["day"], **QUIET)["mean"],
        bd.forecast(fit, new, **QUIET),
    )


@pytest.mark.parametrize("model", [bd.BART, bd.GLM])
def test_a_family_from_outside(model, tmp_path):
    bd.register_family(Geometric)
    rng, day = np.random.default_rng(0), np.tile([100, 300], 400)
    table = pd.DataFrame({"day": day, "seeds": rng.geometric(1 / (1 + day / 100)) - 1})
    settings = {"trees": 5} if model is bd.BART else {}
    model = model("seeds ~ day", family="geometric", **settings)
    mean, scores, curve, forecast = run_everything(model, table, table[:2], tmp_path)
    means = table.groupby("day")["seeds"].mean()
    for found in (mean, curve, forecast["mean"]):
        np.testing.assert_allclose(found, means, rtol=0.05)
    best = stats.geom.logpmf(table["seeds"] + 1, 1 / (1 + day / 100)).mean()
    assert scores["log_score"] == pytest.approx(best, abs=0.01)
    np.testing.assert_allclose(forecast["residual_var"], means * (1 + means), rtol=0.1)


@pytest.mark.parametrize("model", [bd.BART, bd.GLM])
def test_a_term_from_outside(model, tmp_path):
    bd.register_term(Season)
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"day": rng.uniform(0, 365, 400), "rain": rng.normal(size=400)})
    table["growth"] = np.sin(2 * np.pi * table["day"] / 365) + rng.normal(0, 0.1, 400)
    # The last day lies a year beyond the data, where only the term can be right.
    new = pd.DataFrame({"day": 365 * np.array([0.25, 0.75, 2.25]), "rain": 0.0})
    model = model("growth ~ rain + season(day)")
    mean, scores, curve, forecast = run_everything(model, table, new, tmp_path)
    for found in (mean, curve, forecast["mean"]):
        np.testing.assert_allclose(found, [1, -1, 1], atol=0.08)
    assert scores["rmse"] == pytest.approx(0.1, abs=0.02)


class ShiftedLognormal(bd.Family):
    """A lognormal above an unknown floor, whose average is not exp(eta)."""

    name, links = "shifted_lognormal", ("log",)
    parameters = {"sigma": stats.halfnorm(scale=2), "floor": stats.uniform(0, 0.5)}  # noqa: RUF012

    def distribution(self, mean, parameters=None, size=None):
        return stats.lognorm(parameters["sigma"], parameters["floor"], mean)

    def expected(self, mean, parameters=None):
        return parameters["floor"] + mean * np.exp(parameters["sigma"] ** 2 / 2)


@pytest.mark.parametrize("model", [bd.BART, bd.GLM])
def test_a_family_with_two_parameters_from_outside(model, tmp_path):
    bd.register_family(ShiftedLognormal)
    rng, day = np.random.default_rng(0), np.tile([100, 300], 400)
    truth = stats.lognorm(1.0, 0.4, day / 100)
    table = pd.DataFrame({"day": day, "kg": truth.rvs(random_state=rng)})
    settings = {"trees": 5} if model is bd.BART else {}
    model = model("kg ~ day", family="shifted_lognormal", **settings)
    mean, scores, curve, forecast = run_everything(model, table, table[:2], tmp_path)
    for found in (mean, curve, forecast["mean"]):
        np.testing.assert_allclose(found, truth.mean()[:2], rtol=0.12)
    assert ((forecast["lower"] < mean) & (mean < forecast["upper"])).all()
    np.testing.assert_allclose(forecast["obs_upper"], truth.ppf(0.95)[:2], rtol=0.15)
    assert scores["log_score"] == pytest.approx(truth.logpdf(table["kg"]).mean(), abs=0.02)
    posterior = bd.load(tmp_path / "fit.nc")["posterior"]
    assert posterior["sigma"].mean() == pytest.approx(1, abs=0.08)
    assert posterior["floor"].mean() == pytest.approx(0.4, abs=0.05)


class RoyleNichols(bd.ObservationModel):
    """Each of a site's N animals is found with the same chance (Royle and Nichols 2003)."""

    kind = "royle_nichols"
    components = (
        bd.Component("abundance", ("poisson",), is_of_sites=True),
        # With this link, N animals add log(N) to the predictor of one.
        bd.Component("detection", link="cloglog", prior_spread=0.75),
    )

    def joint(self, survey, values, xp):
        """(N, site, draw): the log chance of N animals and of the site's history."""
        missed, seen = 1 - values["detection"].mean, survey.y[:, None] == 1
        by_count = []
        for n in range(16):
            history = xp.sums(survey, xp.log(xp.where(seen, 1 - missed**n, missed**n)))
            by_count.append(history + xp.log_density(values["abundance"], np.array([[n]])))
        return xp.stack(by_count)

    def log_likelihood(self, survey, values, xp):
        return xp.logsumexp(self.joint(survey, values, xp), axis=0)

    def expected_statistic(self, survey, values):
        found = values["abundance"].mean[survey.unit_of_row] * values["detection"].mean
        return survey.sums(-np.expm1(-found))

    def simulate(self, survey, values, rng):
        animals = rng.poisson(values["abundance"].mean)[survey.unit_of_row]
        return np.sign(rng.binomial(animals, values["detection"].mean))

    def draw_states(self, survey, values, rng):
        joint = self.joint(survey, values, bd.ArrayFunctions())[..., 0]
        animals = (joint + rng.gumbel(size=joint.shape)).argmax(axis=0).astype(float)
        at_visit = animals[survey.unit_of_row]
        return {
            "abundance": bd.Conditional(animals),
            "detection": bd.Conditional(
                survey.y, weights=np.sign(at_visit), offset=np.log(at_visit.clip(1))
            ),
        }


@pytest.mark.parametrize("model", [bd.BART, bd.GLM])
def test_an_observation_model_from_outside(model, tmp_path):
    bd.register_observation_model(RoyleNichols)
    rng, day = np.random.default_rng(0), np.tile([100, 300], 200)
    animals = np.repeat(rng.poisson(day / 200), 6)
    visits = pd.DataFrame({"plot": np.repeat(range(400), 6), "day": np.repeat(day, 6)})
    visits["seen"] = np.where(rng.binomial(animals, 0.4) > 0, "yes", "no")
    settings = {"trees": 5} if model is bd.BART else {}
    parts = {"abundance": model("seen ~ day", **settings), "detection": bd.GLM("seen ~ 1")}
    model, new = bd.Composite("royle_nichols", parts, site="plot"), visits[5:7]
    mean, scores, curve, forecast = run_everything(model, visits, new, tmp_path)
    counts = np.arange(20)[:, None]
    found = (visits["seen"] == "yes").groupby(visits["plot"]).sum().to_numpy()

    def loss(guess):
        """By enumeration, given both abundances and the chance of missing one animal."""
        missed = guess[2] ** counts
        histories = (1 - missed) ** found * missed ** (6 - found)
        prior = stats.poisson.pmf(counts, np.where(day == 100, *guess[:2]))
        return -np.log((prior * histories).sum(axis=0)).mean()

    best = optimize.minimize(loss, [0.5, 1.5, 0.6], method="Nelder-Mead")
    for estimate in (mean, curve, forecast["mean"]):
        np.testing.assert_allclose(estimate, best.x[:2], rtol=0.06)
    assert scores["log_score"] == pytest.approx(-best.fun, abs=0.03)
    fit = bd.load(tmp_path / "fit.nc")
    detection = bd.predict(fit, new, component="detection")["mean"][0]
    assert detection == pytest.approx(1 - best.x[2], abs=0.02)
    assert bd.importance(fit, **QUIET)["mean"].item() > 0
