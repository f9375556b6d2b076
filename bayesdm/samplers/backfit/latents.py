"""Latent variables, given which a family's likelihood is Gaussian or Poisson."""

import numpy as np

from bayesdm.numeric.jit import inner, subroutine
from bayesdm.numeric.latent_kinds import (
    FIRST_EVENT,
    INVERTED_NEGATIVE_BINOMIAL_ZEROS,
    NO_LATENT,
    ONE_TRIAL,
    POISSON_ZEROS,
    PROBIT,
    TRIALS,
)
from bayesdm.numeric.random_numbers import exponential_at, fill_gammas, reserve, uniform_and_rest
from bayesdm.numeric.special import exp, f32, log1p, nearer_tail, normal_quantile, normal_tail
from bayesdm.samplers.backfit.state import State

# Beyond this many standard deviations the tail's probability nears the smallest float32.
_FAR = f32(11)
_LEAST_RATE = f32(1e-20)


@inner
def draw_latents(state: State) -> None:
    scalars, rows = state.scalars[0], state.scalars[0].rows
    running, baseline, outcome = state.running, state.baseline, state.outcome[:rows]
    if scalars.latent == PROBIT:
        draw_normals(state.scalars, running, state.target, baseline, outcome)
    elif scalars.latent == ONE_TRIAL:
        _draw_one_trial(state.scalars, running, baseline, outcome, state.multiplier)
    elif scalars.latent == FIRST_EVENT:
        _draw_first_events(state.scalars, running, baseline, outcome, state.multiplier)
    elif scalars.latent == POISSON_ZEROS:
        _draw_poisson_zeros(state.scalars, running, baseline, outcome, state.multiplier)
    elif scalars.latent != NO_LATENT:
        if scalars.latent != TRIALS:
            # The Poisson kernel does not use `target`, so it serves as scratch space.
            shapes = state.target[:rows]
            _add_zeros(state.scalars, running, baseline, outcome, shapes, state.weight)
            outcome = shapes
        _draw_trials(state.scalars, running, baseline, outcome, state.multiplier)


@subroutine
def draw_normals(
    scalars: np.ndarray,
    residual: np.ndarray,
    target: np.ndarray,
    baseline: np.ndarray,
    sign: np.ndarray,
) -> None:
    """Albert and Chib's (1993) latent normals, each on its observation's side of zero.

    Several short loops pipeline better than one long one. Between them, `target` holds the
    forest, and `residual` the last loop's result.
    """
    first = reserve(scalars, len(sign))
    for i in range(len(sign)):
        target[i] -= residual[i]
        residual[i] = normal_tail(max(sign[i] * (target[i] + baseline[i]), -_FAR))
    for i in range(len(sign)):
        is_agreed, tail = sign[i] * (target[i] + baseline[i]) > 0, residual[i]
        allowed = f32(1) - tail if is_agreed else tail
        forbidden = tail if is_agreed else f32(1) - tail
        u, rest = uniform_and_rest(first, i)
        residual[i] = nearer_tail(rest + u * forbidden, u * allowed)
    for i in range(len(sign)):
        residual[i] = normal_quantile(residual[i])
    for i in range(len(sign)):
        margin, noise = sign[i] * (target[i] + baseline[i]), residual[i]
        # Far out, the distance past zero is exponential, with a mean of 1 / |margin|.
        noise = noise if margin > -_FAR else (_FAR - noise) * _FAR / margin - margin
        residual[i] = sign[i] * noise
        target[i] += sign[i] * noise


@subroutine
def _draw_trials(
    scalars: np.ndarray,
    product: np.ndarray,
    baseline: np.ndarray,
    trials: np.ndarray,
    exposure: np.ndarray,
) -> None:
    """(1 + odds)^-trials is the mean of exp(-odds * g), where g ~ Gamma(trials)."""
    fill_gammas(scalars, trials, exposure)
    for i in range(len(trials)):
        exposure[i] *= baseline[i] / (f32(1) + baseline[i] * product[i])


@subroutine
def _draw_one_trial(
    scalars: np.ndarray,
    product: np.ndarray,
    baseline: np.ndarray,
    trials: np.ndarray,
    exposure: np.ndarray,
) -> None:
    """The same for trials of 0 or 1, where a gamma is an exponential."""
    first = reserve(scalars, len(trials))
    for i in range(len(trials)):
        scale = trials[i] * baseline[i] / (f32(1) + baseline[i] * product[i])
        exposure[i] = exponential_at(first, i) * scale


@subroutine
def _draw_first_events(
    scalars: np.ndarray,
    product: np.ndarray,
    baseline: np.ndarray,
    is_found: np.ndarray,
    exposure: np.ndarray,
) -> None:
    """Under the cloglog link, a presence is one event at a time between 0 and 1."""
    first = reserve(scalars, len(is_found))
    for i in range(len(is_found)):
        rate = max(baseline[i] * product[i], _LEAST_RATE)
        chance = rate * (f32(1) - f32(0.5) * rate) if rate < f32(0.003) else f32(1) - exp(-rate)
        u, _ = uniform_and_rest(first, i)
        time = -log1p(-min(u * chance, f32(1 - 2.0**-24))) / rate
        exposure[i] = baseline[i] * (time if is_found[i] else f32(1))


@subroutine
def _draw_poisson_zeros(
    scalars: np.ndarray,
    product: np.ndarray,
    baseline: np.ndarray,
    is_on: np.ndarray,
    exposure: np.ndarray,
) -> None:
    """Augment a zero-truncated count with the geometric number of zeros that came before it."""
    first = reserve(scalars, len(is_on))
    for i in range(len(is_on)):
        zeros = np.floor(exponential_at(first, i) / max(baseline[i] * product[i], _LEAST_RATE))
        exposure[i] = is_on[i] * baseline[i] * (f32(1) + zeros)


@subroutine
def _add_zeros(
    scalars: np.ndarray,
    product: np.ndarray,
    baseline: np.ndarray,
    trials: np.ndarray,
    out: np.ndarray,
    weight: np.ndarray,
) -> None:
    """Likewise for a negative binomial, in which each zero is alpha more failed trials."""
    first, alpha = reserve(scalars, len(trials)), f32(scalars[0].alpha)
    is_inverted = scalars[0].latent == INVERTED_NEGATIVE_BINOMIAL_ZEROS
    for i in range(len(trials)):
        odds = baseline[i] * product[i]
        rate = alpha * log1p(f32(1) / odds if is_inverted else odds)
        failures = alpha * np.floor(exponential_at(first, i) / max(rate, _LEAST_RATE))
        out[i] = trials[i] + failures if trials[i] else f32(0)
        weight[i] = alpha + failures if is_inverted and trials[i] else weight[i]
    if is_inverted:
        scalars[0].common_weight, scalars[0].has_new_weights = 0.0, True
