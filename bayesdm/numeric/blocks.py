"""How a term with a Gaussian prior describes itself to the additive sampler."""

import math
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from bayesdm.support.labels import Label, label_coordinate


@dataclass(frozen=True, eq=False)
class Block:
    """Coefficients that add `basis @ coefficients` to the linear predictor.

    By default they are independent Normal(`mean`, `sd`). For correlated coefficients, override
    `hyperparameters`, `log_prior`, `neighbours` and `precision_root`. Chains share a block, so it
    must not change.

    Parameters
    ----------
    name
        Of the coefficients in the posterior.
    basis
        (row, coefficient): a NumPy array, or a SciPy sparse array.
    mean, sd
        One number, or one for each coefficient.
    sd_prior
        To learn one sd for all, starting from `sd`: a prior such as `HalfStudentT`.
    sd_name
        Of the learned sd in the posterior; by default `name` and "_sd".
    degrees
        Where finite, the prior is a Student-t with scale `sd`. Not with `sd_prior`.
    is_positive
        Whether each prior is cut off below zero. For a few dense columns with a `mean` of 0.
    dim, labels
        The coefficients' dimension in the posterior, by default `name` and "_dim", and its labels.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import numpy as np
    >>> angle = np.linspace(0, 2 * np.pi, 12, endpoint=False)
    >>> bd.Block("season", np.column_stack([np.sin(angle), np.cos(angle)]), sd=2).size
    2
    """

    name: str
    basis: Any
    _: KW_ONLY
    mean: Any = 0.0
    sd: Any = 1.0
    sd_prior: Any = None
    sd_name: str | None = None
    degrees: Any = math.inf
    is_positive: bool = False
    dim: str | None = None
    labels: Sequence[Label] | None = None

    # Whether the coefficients are the response's own errors, which are not kept.
    is_error: ClassVar[bool] = False

    def __post_init__(self) -> None:
        if self.basis.ndim != 2:
            raise ValueError(f"The basis of {self.name!r} must be a (row, coefficient) matrix.")
        if not np.all(np.isfinite(self.sd) & np.greater(self.sd, 0)):
            raise ValueError(f"The sd of {self.name!r} must be finite and above zero.")
        if self.sd_prior is not None and (np.ndim(self.sd) or np.isfinite(self.degrees).any()):
            raise ValueError(f"To learn the sd of {self.name!r}, give one sd and no degrees.")
        if self.is_positive and (np.any(self.mean) or self.hyperparameters):
            raise ValueError(f"{self.name!r} is positive, so it takes no mean and no sd_prior.")

    @property
    def size(self) -> int:
        return self.basis.shape[1]

    @property
    def repeated_basis(self) -> Any:
        """If the coefficients are a field's at several times: that field's basis, at every row."""
        return None

    def reported(self, draws: np.ndarray) -> xr.Dataset:
        """What the posterior holds, given the coefficients as (chain, draw, coefficient)."""
        dim = self.dim or f"{self.name}_dim"
        coords = {} if self.labels is None else {dim: label_coordinate(self.labels)}
        return xr.Dataset({self.name: (("chain", "draw", dim), draws)}, coords)

    @property
    def hyperparameters(self) -> dict[str, float]:
        """The name of each, and where it starts. All are positive."""
        if self.sd_prior is None:
            return {}
        return {self.sd_name or f"{self.name}_sd": float(self.sd)}

    @property
    def priors(self) -> dict[str, str]:
        """A description of each prior, by its name in the posterior."""
        if self.sd_prior is None:
            return {}
        [sd_name], (distribution, numbers) = self.hyperparameters, self.sd_prior.in_pymc()
        settings = ", ".join(f"{name}={value:.3g}" for name, value in numbers.items())
        return {self.name: f"Normal(0, {sd_name})", sd_name: f"{distribution}({settings})"}

    def log_prior(self, hyperparameters: np.ndarray) -> float:
        """The hyperparameters' log prior density, up to a constant."""
        return self.sd_prior.log_density(hyperparameters[0])

    def unconstrain(self, hyperparameters: np.ndarray) -> np.ndarray:
        """Map to the scale on which they are proposed, where their posterior is nearly normal."""
        return np.log(hyperparameters)

    def constrain(self, unconstrained: np.ndarray) -> tuple[np.ndarray, float]:
        """The inverse of `unconstrain`, and its log Jacobian, which is NaN out of bounds."""
        return np.exp(unconstrained), unconstrained.sum()

    @property
    def neighbours(self) -> np.ndarray:
        """(coefficient, k): each coefficient itself, then earlier ones that it depends on."""
        return np.arange(self.size)[:, None]

    def precision_root(self, hyperparameters: np.ndarray) -> np.ndarray:
        """(coefficient, k): the entries at `neighbours` of a triangular R; the precision is R'R.

        So `R @ (coefficients - mean)` is standard normal. Pad a short row with zeros.
        """
        sd = hyperparameters[0] if len(hyperparameters) else self.sd
        return np.full(self.size, 1 / sd)[:, None]
