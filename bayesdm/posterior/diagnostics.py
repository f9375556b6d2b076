"""Whether the chains ran long enough."""

from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from bayesdm.posterior.community.checks import community_draws
from bayesdm.posterior.community.joint import CommunityFit
from bayesdm.posterior.contents import example_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level, has_levels, with_verdicts
from bayesdm.posterior.options import Options
from bayesdm.posterior.parameters import Parameter, parameters_of
from bayesdm.posterior.species.views import is_community
from bayesdm.support.warning import warn

SAMPLED_ROWS = 100
# A Monte Carlo error of this many posterior sds adds 5% to the total error.
TOLERABLE_ERROR = 1 / 3
FEWEST_DRAWS = 100
_MOST_NAMED = 6
# Trees always leave their chains somewhat apart, so R-hat judges only the models without them.
HIGHEST_R_HAT = 1.05
TOLERABLE_DIVERGENCES = 0.01
_DRAWS_FOR_A_WARNING = 256


class _Findings(NamedTuple):
    mc_error: float
    drift: float
    divergences: int
    problems: list[str]


def diagnose(
    idata: xr.DataTree, quiet: bool = False, *, component: str | None = None
) -> xr.Dataset:
    """Check a fit's chains, and print in plain words whether to run longer.

    Returns
    -------
    xarray.Dataset
        `r_hat`, `ess_bulk`, `ess_tail` and `mc_error` for each scalar parameter and for the
        prediction at 100 evenly spaced training rows. `mc_error` is the Monte Carlo error of the
        mean, in posterior sds. The attributes hold its root mean square over those rows, the
        `drift` of the predictions between the halves of the chains, the number of `divergences`,
        `run_longer` and the `verdict`.

    References
    ----------
    Vehtari, Gelman, Simpson, Carpenter and Bürkner (2021), Bayesian Analysis 16:667-718.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> bd.diagnose(fit.isel(draw=slice(20)), quiet=True).attrs["verdict"]
    'Run longer. 40 draws are too few for an interval: raise draws or chains.'
    """
    result = with_verdicts(_diagnose(idata, component))
    if has_levels(idata):
        result.attrs = {
            "verdict": result.attrs["verdict"],
            "run_longer": int(result["run_longer"].max()),
        }
    if is_community(idata):
        result.attrs = examine_community(idata)
    if not quiet:
        print(result.attrs["verdict"])
    return result


@for_each_level
def _diagnose(idata: xr.DataTree, component: str | None) -> xr.Dataset:
    fit = Fit(idata, Options(component=component, include_bias=True))
    fit.require_posterior("diagnose")
    predictions = _predictions(fit)
    parameters = parameters_of(fit)
    draws = np.concatenate([*(_by_chain(fit, each.draws) for each in parameters), predictions])
    names = [each.name for each in parameters]
    names += [f"prediction[{i}]" for i in range(len(predictions))]
    r_hat, ess_bulk, ess_tail = _rank_statistics(draws, fit.draw_kind == "balanced")
    findings = _examine(fit, predictions)
    verdict = _verdict(fit, findings, r_hat[len(parameters) :])
    if not findings.problems:
        verdict = " ".join([verdict, *_rough_intervals(parameters, ess_bulk[: len(parameters)])])
    columns = {"r_hat": r_hat, "ess_bulk": ess_bulk, "ess_tail": ess_tail}
    columns["mc_error"] = np.sqrt(_ratio(_mean_variance(draws), draws.var(axis=(1, 2))))
    attrs = {
        "verdict": verdict,
        "run_longer": int(bool(findings.problems)),
        "mc_error": findings.mc_error,
        "drift": findings.drift,
        "divergences": findings.divergences,
    }
    variables = {name: ("quantity", values) for name, values in columns.items()}
    return xr.Dataset(variables, {"quantity": names}, attrs)


def warn_if_unreliable(idata: xr.DataTree) -> None:
    """Warn if the sampling error is large enough to change what a user would conclude."""
    if is_community(idata):
        if (found := examine_community(idata))["run_longer"]:
            warn(f"{found['verdict']} bayesdm.diagnose has the details.")
        return
    fit = Fit(idata, Options(include_bias=True))
    if problems := _examine(fit, _predictions(fit.thinned(_DRAWS_FOR_A_WARNING))).problems:
        warn(f"{' '.join(problems)} bayesdm.diagnose has the details.")


def examine_community(idata: xr.DataTree) -> dict[str, Any]:
    """One verdict on all the species, since among hundreds a few would always fail by chance."""
    community = CommunityFit(idata)
    draws = community_draws(community)
    errors = {name: _mc_error(values) for name, values in draws.items()}
    drift = max(map(_drift, draws.values()))
    problems = _run_problems(community.sites.n_draws, errors, drift)
    shares = " and ".join(f"{error:.0%} for {name}" for name, error in errors.items())
    fine = f"No need to run longer: the Monte Carlo error, as a share of the sd, is {shares}."
    verdict = " ".join(["Run longer.", *problems]) if problems else fine
    found = {"mc_error": errors.pop("predictions")}
    found |= {f"mc_error_of_{name}": error for name, error in errors.items()}
    return found | {"verdict": verdict, "run_longer": int(bool(problems)), "drift": drift}


def _by_chain(fit: Fit, draws: np.ndarray) -> np.ndarray:
    return draws.reshape(-1, *map(len, fit.sample_coords.values())).astype(float)


def _predictions(fit: Fit) -> np.ndarray:
    """(row, chain, draw) on the response scale."""
    rows = example_rows(len(fit.y), SAMPLED_ROWS)
    return _by_chain(fit, fit.linear_predictor(fit.rows[rows], "response"))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return np.divide(top, bottom, out=np.zeros_like(top), where=bottom > 0)


def _mean_variance(draws: np.ndarray) -> np.ndarray:
    """The Monte Carlo variance of each mean, from whole chains if there are four or more.

    Chains are independent even when they mix slowly, which an autocorrelation cannot promise.
    """
    batches = np.array_split(draws, min(-(-4 // draws.shape[1]), draws.shape[2]), axis=2)
    means = np.concatenate([batch.mean(axis=2) for batch in batches], axis=1)
    return means.var(axis=1) / max(means.shape[1] - 1, 1)


def _drift(draws: np.ndarray) -> float:
    """How far all chains moved together between their halves, beyond chance, in posterior sds."""
    chains, half = draws.shape[1], draws.shape[2] // 2
    if chains < 2 or half < 2:
        return 0.0
    moves = draws[..., half:].mean(axis=2) - draws[..., :half].mean(axis=2)
    shared = moves.mean(axis=1) ** 2 - moves.var(axis=1, ddof=1) / chains
    return float(np.sqrt(_ratio(shared.sum(), draws.var(axis=(1, 2)).sum()).clip(0)))


def _split_r_hat(draws: np.ndarray) -> np.ndarray:
    """The classical statistic, which spares every fit the import of ArviZ."""
    half = draws.shape[2] // 2
    halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    return np.sqrt(_ratio(halves.var(axis=(1, 2)), halves.var(axis=2).mean(axis=1)))


def _rank_statistics(draws: np.ndarray, within_chains: bool) -> list[np.ndarray]:
    """R-hat, bulk ESS and tail ESS (Vehtari et al. 2021)."""
    from arviz_stats.base import array_stats

    if within_chains:
        draws = draws - draws.mean(axis=2, keepdims=True)
    if draws.shape[1] == 1:
        draws = np.stack(np.split(draws[:, 0, draws.shape[2] % 2 :], 2, axis=1), axis=1)
    with np.errstate(all="ignore"):
        tail = array_stats.ess(draws, method="tail", prob=(0.05, 0.95))
        return [array_stats.rhat(draws), array_stats.ess(draws), tail]


def _mc_error(draws: np.ndarray) -> float:
    """Of the means, in posterior sds, as a root mean square."""
    return float(np.sqrt(_ratio(_mean_variance(draws).sum(), draws.var(axis=(1, 2)).sum())))


def _run_problems(draws: int, mc_errors: dict[str, float], drift: float) -> list[str]:
    if draws < FEWEST_DRAWS:
        return [f"{draws} draws are too few for an interval: raise draws or chains."]
    problems = [
        f"Another seed would give other {name} (Monte Carlo error {error:.2f} posterior sd): "
        "raise chains, or thin."
        for name, error in mc_errors.items()
        if error > TOLERABLE_ERROR
    ]
    if drift > TOLERABLE_ERROR:
        problems.append(
            f"The chains were still settling (they drifted {drift:.2f} posterior sd): raise tune."
        )
    return problems


def _examine(fit: Fit, predictions: np.ndarray) -> _Findings:
    mc_error, drift = _mc_error(predictions), _drift(predictions)
    stats = fit.idata.children.get("sample_stats", xr.DataTree()).data_vars
    divergences = int(stats["diverging"].sum()) if "diverging" in stats else 0
    problems = _run_problems(fit.n_draws, {"predictions": mc_error}, drift)
    if fit.n_draws < FEWEST_DRAWS:
        return _Findings(mc_error, drift, divergences, problems)
    if unsettled := [each.name for each in parameters_of(fit) if _is_unsettled(fit, each)]:
        problems.append(f"The chains disagree on {', '.join(unsettled)}: raise tune and draws.")
    for name, member in fit.components.items() if fit.member_of_draw is not None else ():
        if member.has_posterior:
            found = _examine(member, _predictions(member.thinned(_DRAWS_FOR_A_WARNING)))
            problems += [f"In {name}: {problem}" for problem in found.problems]
    if divergences > TOLERABLE_DIVERGENCES * fit.n_draws:
        problems.append(
            f"{divergences} draws diverged, so part of the posterior may be missing: raise tune, "
            "or use narrower priors."
        )
    return _Findings(mc_error, drift, divergences, problems)


def _is_unsettled(fit: Fit, parameter: Parameter) -> bool:
    draws = _by_chain(fit, parameter.draws)
    if not parameter.must_converge or draws.shape[2] < 20:
        return False
    if parameter.is_beside_trees:
        return _mean_variance(draws)[0] > draws.var() / 4
    return _split_r_hat(draws)[0] > HIGHEST_R_HAT


def _rough_intervals(parameters: list[Parameter], ess: np.ndarray) -> list[str]:
    """A parameter can mix well enough for predictions, and too slowly for its own interval."""
    rough = [
        f"{parameters[k].name} ({ess[k]:.0f})"
        for k in np.argsort(ess, kind="stable")
        if parameters[k].must_converge and ess[k] < FEWEST_DRAWS
    ]
    if len(rough) > _MOST_NAMED:
        rough[_MOST_NAMED:] = [f"and {len(rough) - _MOST_NAMED:,} more"]
    advice = "Raise draws before you report the interval of a parameter with few effective draws"
    return [f"{advice}: {', '.join(rough)}."] if rough else []


def _verdict(fit: Fit, findings: _Findings, r_hat: np.ndarray) -> str:
    if findings.problems:
        sentences = ["Run longer.", *findings.problems]
    else:
        sentences = [
            f"No need to run longer: the Monte Carlo error of a mean prediction is "
            f"{findings.mc_error:.0%} of its posterior sd."
        ]
    chains = len(fit.sample_coords["chain"])
    has_trees = any(part.forest is not None for part in fit.simple_fits)
    typical = np.median(r_hat[np.isfinite(r_hat)]) if np.isfinite(r_hat).any() else 1
    if fit.draw_kind == "balanced":
        sentences.append(
            "Each chain saw its own background sample, so the chains are meant to differ: R-hat "
            "and ESS describe mixing within a chain, and more chains reduce the error."
        )
    elif fit.draw_kind == "bootstrap":
        sentences.append("The draws are independent refits, so only their number matters.")
    elif has_trees and typical > HIGHEST_R_HAT:
        sentences.append(
            f"The median R-hat of a prediction is {typical:.2f}. That is usual for BART, whose "
            "chains each explore part of the posterior; the interval pools them."
        )
    if has_trees and fit.draw_kind != "bootstrap" and chains < 4:
        sentences.append("With fewer than four chains, the error of a forest may be understated.")
    if findings.divergences and not findings.problems:
        sentences.append(f"{findings.divergences} of {fit.n_draws:,} draws diverged.")
    return " ".join(sentences)
