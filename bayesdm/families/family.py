"""What every family of response knows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal, Self

import numpy as np
import pandas as pd

from bayesdm.families.forms import Form
from bayesdm.families.links import Link, ProbabilityLink
from bayesdm.families.priors import DISPERSION_PRIOR, ParameterPrior, SciPyPrior

_DIFFERENCE_STEP = 1e-3

# How far the trees may have to reach on the probit scale, and on the log scale if there are zeros,
# since a count of zero says nothing of how low its rate may be.
_PROBIT_REACH, _REACH_WITH_ZEROS = 3.0, 3.0

# Of the parameters; and for a family with a `level`, also of a shift in eta, by default 0.
type ParameterDensity = Callable[..., float]
# A step in some of the parameters, by name, on the scale that their priors' `unconstrain` gives.
type Direction = Mapping[str, Any]


@dataclass(frozen=True)
class Family(ABC):
    """A likelihood with its link. A subclass needs only `name`, `links` and `distribution`.

    In every method `eta` is the linear predictor, `mean` is the expected response for one unit of
    `size` (such as one trial), and arrays broadcast.

    The class attribute `parameters` maps the name of each further parameter to its prior, which may
    be a frozen SciPy distribution. Methods are given their values: None if there are none, a lone
    number as it is, and otherwise by name, as in `parameters["sigma"]`. A vector has a last axis of
    its own. `dispersion = "sigma"` is short for one positive parameter with a wide prior.

    Examples
    --------
    >>> import bayesdm as bd
    >>> from scipy import stats
    >>> @bd.register_family
    ... class Geometric(bd.Family):
    ...     name, links, is_discrete = "geometric", ("log",), True
    ...
    ...     def distribution(self, mean, parameters=None, size=None):
    ...         return stats.geom(1 / (1 + mean), loc=-1)
    >>> bd.BART("seeds ~ rain", family="geometric")
    BART('seeds ~ rain', family='geometric')
    """

    link: Link

    name: ClassVar[str]
    # The names of the links that it takes; the first is the default.
    links: ClassVar[tuple[str, ...]]
    parameters: ClassVar[Mapping[str, Any]] = {}
    # An observation is the mean plus an error ("sum"), the mean times an error ("product"), or a
    # Poisson count at that product ("count"). Forecasts then use `error_quantile`. If it is
    # "tabulated", they look up draws made on a grid of eta. Otherwise they simulate, more slowly.
    scatter: ClassVar[Literal["sum", "product", "count", "tabulated"] | None] = None
    is_discrete: ClassVar[bool] = False
    # Whether the response is the mean plus a normal error, whose sd is the one parameter.
    is_gaussian: ClassVar[bool] = False
    # Whether the response is presence against absence or background, and is scored as that.
    is_binary: ClassVar[bool] = False
    # Whether exp(eta) is an intensity of records, and each row stands for an area.
    is_intensity: ClassVar[bool] = False
    # Whether predictions have an axis of classes.
    is_multiclass: ClassVar[bool] = False
    # Whether zero has a chance of its own, beside the distribution of the other values.
    has_extra_zeros: ClassVar[bool] = False
    # Whether the data so often leave the scale of the linear predictor open that it needs a move.
    saturates: ClassVar[bool] = False
    # Whether each row has a `size`, from a column of its own.
    needs_size: ClassVar[bool] = False
    # False where the likelihood belongs to the user's own model.
    has_likelihood: ClassVar[bool] = True
    loss_name: ClassVar[str] = "mean squared error"
    # The most that one row's loss counts for when predictors are ranked.
    most_loss: ClassVar[float] = np.inf

    def __init_subclass__(cls) -> None:
        own = vars(cls)
        if own.get("dispersion"):
            cls.parameters = {own["dispersion"]: DISPERSION_PRIOR}
        # A parent's shortcuts are for the parent's distribution.
        if "distribution" in own:
            for name in {"scatter", "form", "latent_form", "log_kernel"} - set(own):
                setattr(cls, name, getattr(Family, name))

    def __str__(self) -> str:
        return self.name

    def learn(self, column: pd.Series) -> Self:
        """A copy with whatever it takes from the training response, such as its classes."""
        return self

    def labelled(self, y: np.ndarray) -> Any:
        """The training response as a column, from which `learn` would learn the same."""
        return y

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        """Of each of `parameters`. Override it for priors that scale with the response."""
        return {
            name: prior if isinstance(prior, ParameterPrior) else SciPyPrior(prior)
            for name, prior in self.parameters.items()
        }

    def directions(self, priors: Mapping[str, ParameterPrior], y: np.ndarray) -> list[Direction]:
        """Those along which samplers move the parameters, in turn."""
        return [{name: step} for name, prior in priors.items() for step in _unit_steps(prior.shape)]

    def level(self, parameters: Any) -> float:
        """How far eta lies above the location that the data fix, if the parameters set that.

        Samplers move the intercept along with it, or the two would mix slowly.
        """
        return 0.0

    @property
    def has_level(self) -> bool:
        return type(self).level is not Family.level

    @property
    def has_latents(self) -> bool:
        return type(self).latent_form is not Family.latent_form

    def packed(self, values: Mapping[str, Any], ndim: int = 0) -> Any:
        """Values by name, as methods take them. They share their first `ndim` axes."""
        arrays = {name: np.asarray(values[name]) for name in self.parameters}
        if not arrays:
            return None
        first = next(iter(arrays.values()))
        if len(arrays) == 1 and first.ndim == ndim:
            return first if ndim else float(first)
        fields = [(name, float, array.shape[ndim:]) for name, array in arrays.items()]
        record = np.empty(first.shape[:ndim], fields)
        for name, array in arrays.items():
            record[name] = array
        return record

    def unpacked(self, parameters: Any) -> dict[str, Any]:
        """The inverse of `packed`."""
        if np.asarray(parameters).dtype.names:
            return {name: parameters[name] for name in self.parameters}
        return dict.fromkeys(self.parameters, parameters)

    @property
    def expects_its_mean(self) -> bool:
        """Whether `expected` is `mean`, so that a quantile of eta maps to one of the prediction."""
        return type(self).expected is Family.expected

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

    def expected(self, mean: np.ndarray, parameters: Any = None) -> np.ndarray:
        """The average observation, which may differ from `mean`, as when zeros are cut off."""
        return mean

    def observed_mean(self, y: np.ndarray, size: Any = None) -> np.ndarray:
        """The response on the scale of `mean`."""
        return y

    @abstractmethod
    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        """The frozen SciPy distribution of an observation."""

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        """The name of the PyMC distribution, and its parameters, from tensors."""
        raise ValueError(f"The {self.name} family has no PyMC graph. Call fit instead.")

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        distribution = self.distribution(self.mean(eta), parameters, size)
        return distribution.logpmf(y) if self.is_discrete else distribution.logpdf(y)

    def log_kernel(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        """The log density, less any costly terms that are free of eta."""
        return self.log_density(eta, y, parameters, size)

    def chance_above_zero(self, eta: np.ndarray, parameters: Any) -> np.ndarray:
        """For a family that `has_zeros`: the probability of presence."""
        return -np.expm1(self.log_density(eta.astype(float), np.zeros(1), parameters))

    @property
    def has_zeros(self) -> bool:
        """Whether a response of zero has a chance, and means that the species is absent."""
        is_count = self.is_discrete and self.expects_its_mean
        return self.has_extra_zeros or (is_count and not (self.needs_size or self.is_multiclass))

    def derivatives(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The slope of the log density in eta, and minus its second derivative, or 0 if more.

        They only shape proposals, so finite differences cost no exactness.
        """
        step = _DIFFERENCE_STEP * (np.std(y) if self.link.is_identity else 1)
        below, at, above = (self.log_kernel(eta + h, y, parameters, size) for h in (-step, 0, step))
        return (above - below) / (2 * step), np.maximum(2 * at - above - below, 0) / step**2

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        """Of an observation about its expected value."""
        return self.distribution(mean, parameters, size).var()

    def simulate(
        self, mean: np.ndarray, parameters: Any, size: Any, rng: np.random.Generator
    ) -> np.ndarray:
        return self.distribution(mean, parameters, size).rvs(mean.shape, rng)

    def loss(self, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
        """How badly each `expected` value misses `observed_mean`."""
        return np.square(mean - y)

    def fitting_weights(self, size: Any, weights: np.ndarray | None) -> np.ndarray | None:
        """The power of each row's likelihood, given any case weights."""
        return weights

    def is_scored(self, size: Any = None) -> Any:
        """Whether a row of this size can be compared with the mean."""
        return True

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        """The variance that an observation adds to eta's (Nakagawa et al. 2017)."""
        typical = np.mean(y)
        variance = self.variance(np.full(np.shape(parameters), typical), parameters)
        return variance if self.link.is_identity else np.log1p(variance / typical**2)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        """The log density of all rows as a function of the parameters, up to a constant."""
        return lambda parameters: float(weights @ self.log_density(eta, y, parameters, size))

    def error_quantile(self, chance: np.ndarray, parameters: Any) -> Any:
        """The quantile function of the error that `scatter` speaks of."""
        raise NotImplementedError

    def form(
        self, known: np.ndarray, y: np.ndarray, parameters: Any, size: Any, weights: np.ndarray
    ) -> Form | None:
        """The likelihood as a fast kernel takes it, given the `known` part of eta beside the trees.

        With None, trees are sampled by a slower route that needs only the density.
        """
        return None

    def latent_form(
        self,
        known: np.ndarray,
        forest: np.ndarray,
        y: np.ndarray,
        parameters: Any,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Form | None:
        """As `form`, but given latent variables, which it draws where eta is known + forest."""
        return None

    def link_range(
        self, y: np.ndarray, size: Any, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[float, float]:
        """The middle of the values that trees may have to reach, and half their range."""
        if isinstance(self.link, ProbabilityLink):
            trials = weights.sum() if size is None else weights @ size
            least = 0.5 / (len(y) + 1) * min(1, weights.sum() / trials)
            chance = np.clip(weights @ y / trials, least, 1 - least)
            # The other curves are close to normal ones of another width.
            width = self.link.latent_variance**0.5
            return float(self.link(chance) - np.mean(offset)), _PROBIT_REACH * width
        if self.link.is_log:
            total = max(float(weights @ y), weights.min() * np.finfo(float).eps)
            rate = total / float(weights @ np.exp(offset))
            # Half a count keeps a zero finite, and tells nothing where little was expected.
            cushion = 0.5 if y.min() <= 0 or self.is_discrete else 0.0
            excess = np.log(np.maximum(y, 0) + cushion) - np.log(rate * np.exp(offset) + cushion)
            least = _REACH_WITH_ZEROS if y.min() <= 0 else 1.0
            return float(np.log(rate)), max(np.ptp(excess) / 2, least)
        low, high = (y - offset).min(), (y - offset).max()
        return (low + high) / 2, (high - low) / 2


def _unit_steps(shape: tuple[int, ...]) -> Any:
    """A scalar stays a Python float, whose arithmetic is several times as quick as NumPy's."""
    return np.eye(math.prod(shape)).reshape(-1, *shape) if shape else [1.0]
