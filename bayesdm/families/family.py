"""What every family of response knows."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import numpy as np

from bayesdm.families.links import Link
from bayesdm.families.priors import InverseGamma, PositivePrior

_DIFFERENCE_STEP = 1e-3

type DispersionDensity = Callable[[float], float]


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood with its link. A subclass needs only `name`, `links` and `distribution`.

    In every method `eta` is the linear predictor, `mean` is the expected response for one unit of
    `size` (such as one trial), and `dispersion` is None if the family has none. Arrays broadcast.

    Examples
    --------
    >>> import bayesdm as bd
    >>> from scipy import stats
    >>> @bd.register_family
    ... class Geometric(bd.Family):
    ...     name, links, is_discrete = "geometric", ("log",), True
    ...
    ...     def distribution(self, mean, dispersion=None, size=None):
    ...         return stats.geom(1 / (1 + mean), loc=-1)
    >>> bd.BART("seeds ~ rain", family="geometric")
    BART('seeds ~ rain', family='geometric')
    """

    link: Link

    name: ClassVar[str]
    # The names of the links that it takes; the first is the default.
    links: ClassVar[tuple[str, ...]]
    # The posterior variable that sets the spread about the mean.
    dispersion: ClassVar[str | None] = None
    # The route by which backfitting samples it; None for the general, slower one.
    kernel: ClassVar[str | None] = None
    is_discrete: ClassVar[bool] = False
    # Whether the response is the mean plus a normal error, whose sd is the dispersion.
    is_gaussian: ClassVar[bool] = False
    # Whether the response is presence against absence or background, and is scored as that.
    is_binary: ClassVar[bool] = False
    # Whether exp(eta) is an intensity of records, and each row stands for an area.
    is_intensity: ClassVar[bool] = False
    # Whether predictions have an axis of classes.
    is_multiclass: ClassVar[bool] = False
    # Whether some values are cut off, so that `expected` differs from the mean.
    is_truncated: ClassVar[bool] = False
    # Whether zero has a chance of its own, beside the distribution of the other values.
    has_extra_zeros: ClassVar[bool] = False
    # Whether each row has a `size`, from a column of its own.
    needs_size: ClassVar[bool] = False
    # False where the likelihood belongs to the user's own model.
    has_likelihood: ClassVar[bool] = True
    loss_name: ClassVar[str] = "mean squared error"
    # The most that one row's loss counts for when predictors are ranked.
    most_loss: ClassVar[float] = np.inf
    # If it joins several parts, what each of them predicts; {} stands for the response.
    part_subjects: ClassVar[tuple[str, ...]] = ()

    def __str__(self) -> str:
        return self.name

    @property
    def response_kind(self) -> Literal["binary", "classes", "numeric"]:
        if self.is_binary:
            return "binary"
        return "classes" if self.is_multiclass else "numeric"

    @property
    def has_survey(self) -> bool:
        """Whether the rows of a survey stand beside records and background."""
        return False

    @property
    def imposed_prevalence(self) -> float | None:
        """The share of presences that the mean assumes, whatever the rows had."""
        return None

    def faults(self, y: np.ndarray, size: Any = None) -> dict[str, np.ndarray]:
        """For each thing that a response may not be, with its remedy: the rows where it is."""
        return {}

    def mean(self, eta: np.ndarray) -> np.ndarray:
        return self.link.inverse(eta)

    def expected(self, mean: np.ndarray, dispersion: Any = None) -> np.ndarray:
        """The average observation, which is `mean` unless some values are cut off."""
        return mean

    def observed_mean(self, y: np.ndarray, size: Any = None) -> np.ndarray:
        """The response on the scale of `mean`."""
        return y

    @abstractmethod
    def distribution(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> Any:
        """The frozen SciPy distribution of an observation."""

    def in_pymc(self, mean: Any, dispersion: Any, size: Any) -> tuple[str, dict[str, Any]]:
        """The name of the PyMC distribution, and its parameters, from tensors."""
        raise ValueError(f"The {self.name} family has no PyMC graph. Call fit instead.")

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> np.ndarray:
        distribution = self.distribution(self.mean(eta), dispersion, size)
        return distribution.logpmf(y) if self.is_discrete else distribution.logpdf(y)

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, dispersion: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the log density in eta, and minus its second derivative, or 0 if more.

        They only shape proposals, so finite differences cost no exactness.
        """
        step = _DIFFERENCE_STEP * (np.std(y) if self.link.is_identity else 1)
        below, at, above = (
            self.log_density(eta + h, y, dispersion, size) for h in (-step, 0, step)
        )
        return (above - below) / (2 * step), np.maximum(2 * at - above - below, 0) / step**2

    def variance(self, mean: np.ndarray, dispersion: Any = None, size: Any = None) -> np.ndarray:
        """Of an observation about its expected value."""
        return self.distribution(mean, dispersion, size).var()

    def simulate(
        self, mean: np.ndarray, dispersion: Any, size: Any, rng: np.random.Generator
    ) -> np.ndarray:
        return self.distribution(mean, dispersion, size).rvs(mean.shape, rng)

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """How badly each `expected` value misses `observed_mean`."""
        return np.square(mean - y)

    def is_scored(self, size: Any = None) -> Any:
        """Whether a row of this size can be compared with the mean."""
        return True

    def residual_on_link_scale(self, y: np.ndarray, dispersion: Any = None) -> Any:
        """The variance that an observation adds to eta's (Nakagawa et al. 2017)."""
        typical = np.mean(y)
        variance = self.variance(np.full(np.shape(dispersion), typical), dispersion)
        return variance if self.link.is_identity else np.log1p(variance / typical**2)

    def dispersion_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> DispersionDensity:
        """The log density of all rows as a function of the dispersion, up to a constant."""
        return lambda dispersion: float(weights @ self.log_density(eta, y, dispersion, size))

    def dispersion_prior(self, y: np.ndarray) -> PositivePrior:
        """By default wide on both sides of 1."""
        return InverseGamma(0.4, 0.3)

    def first_dispersion(self, y: np.ndarray) -> float | None:
        """Where a chain starts."""
        return 1.0 if self.dispersion else None
