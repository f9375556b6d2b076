"""AR(1) errors, as a block with a coefficient for each row."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr
from scipy import sparse

from bayesdm.families.priors import ParameterPrior
from bayesdm.formula.preparation import Training
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.models.regression.coefficients import Regression
from bayesdm.numeric.blocks import Block
from bayesdm.posterior.autoregression import Lags, carried_share, series_lags
from bayesdm.support.times import as_times

# The sampler needs some independent noise beside the errors. This share of their sd takes a part
# in 10^8 from their variance, and leaves eight digits to the linear algebra.
_NOISE_SHARE = 1e-4


@dataclass(frozen=True, eq=False, kw_only=True)
class SerialErrors(Block):
    """Its hyperparameters are `sigma_innovation` and the odds (1 + rho) / (1 - rho).

    Unlike sigma and rho, those two are positive and nearly independent. `sd` is a first guess.
    """

    lags: Lags
    sigma_prior: ParameterPrior

    is_error = True

    @property
    def noise(self) -> float:
        return _NOISE_SHARE * self.sd

    @property
    def hyperparameters(self) -> dict[str, float]:
        return {"sigma_innovation": self.sd, "rho_odds": 1.0}

    @property
    def priors(self) -> dict[str, str]:
        return {"rho": "Uniform(-1, 1)"}

    def log_prior(self, hyperparameters: np.ndarray) -> float:
        innovation, odds = hyperparameters
        sigma, _ = _sigma_and_rho(innovation, odds)
        log_jacobian = math.log(sigma / innovation) - 2 * math.log1p(odds)
        return self.sigma_prior.log_density(sigma) + log_jacobian

    @property
    def neighbours(self) -> np.ndarray:
        return np.column_stack([np.arange(self.size), self.lags.previous])

    def precision_root(self, hyperparameters: np.ndarray) -> np.ndarray:
        sigma, rho = _sigma_and_rho(*hyperparameters)
        carried = carried_share(rho, self.lags.gap)
        inverse_sd = 1 / (sigma * np.sqrt(1 - carried**2))
        return np.column_stack([inverse_sd, -carried * inverse_sd])

    def with_sigma_and_rho(self, posterior: xr.Dataset) -> xr.Dataset:
        sigma, rho = _sigma_and_rho(posterior["sigma_innovation"], posterior["rho_odds"])
        return posterior.drop_vars("rho_odds").assign(sigma=sigma, rho=rho)


def _sigma_and_rho[T: (float, xr.DataArray)](innovation: T, odds: T) -> tuple[T, T]:
    return innovation * (1 + odds) / (2 * odds**0.5), (odds - 1) / (odds + 1)


def training_lags(training: Training, time: str) -> Lags:
    """Each group is a series of its own."""
    groups = training.design.terms_of(Grouped)
    series = groups[0].ids(training.rows) if groups else None
    return series_lags(as_times(training.table[time], time), series)


def serial_errors(regression: Regression, time: str) -> SerialErrors:
    training = regression.training
    lags, y = training_lags(training, time), training.net_response
    # Changes within a series are free of the groups' intercepts, and of a drift.
    changes, matrix = y - y[lags.previous], regression.terms.matrix
    explained = np.column_stack([matrix - matrix[lags.previous], lags.gap])
    unexplained = changes - explained @ np.linalg.lstsq(explained, changes)[0]
    has_rows_to_spare = np.count_nonzero(lags.gap) > 2 * explained.shape[1]
    guess = (unexplained.std() if has_rows_to_spare else changes.std()) or training.effect_scale
    return SerialErrors(
        "errors",
        sparse.eye_array(len(y), format="csr"),
        # Rounded, because the last digits depend on how many threads BLAS has.
        sd=float(f"{guess:.3g}"),
        lags=lags,
        sigma_prior=regression.parameter_priors["sigma"],
    )
