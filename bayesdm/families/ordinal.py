"""Ordered classes, such as those of cover (McCullagh 1980, JRSS B 42: 109-142)."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd

from bayesdm.families.family import Family, ParameterDensity
from bayesdm.families.forms import Form, GaussianForm, are_zero_or_one
from bayesdm.families.links import Link, Logit, ProbabilityLink, Probit
from bayesdm.families.priors import Increasing, ParameterPrior
from bayesdm.numeric.condensing import condensed
from bayesdm.numeric.truncated_normal import truncated_normals
from bayesdm.support.labels import Label, listing, plain_label

_MOST_CLASSES = 30
# On the probit's scale: the sd of the cutpoints' prior, and how far the trees may have to reach.
_CUTPOINT_SD, _REACH = 5.0, 3.0


class Cumulative(Link):
    """The family's `mean` is eta itself: the mean of a latent variable with this `error`."""

    error: ClassVar[ProbabilityLink]

    def __call__(self, mean: Any) -> np.ndarray:
        return np.asarray(mean)

    def inverse(self, eta: np.ndarray) -> np.ndarray:
        return np.asarray(eta)


class CumulativeProbit(Cumulative):
    name, error = "probit", Probit()


class CumulativeLogit(Cumulative):
    name, error = "logit", Logit()


@dataclass(frozen=True)
class Ordinal(Family):
    """A row's class is the number of cutpoints below its latent variable.

    The first cutpoint is 0, and `cutpoints` holds the others. `expected` is the mean of the
    classes' `values`.
    """

    link: Cumulative
    classes: tuple[Label, ...] = ()
    # The position of the cutpoint that divides the training rows most evenly.
    middle: int = 0

    name = "ordinal"
    links = ("probit", "logit")
    scatter = "tabulated"

    def __post_init__(self) -> None:
        kind = CumulativeProbit if self.link.name == "probit" else CumulativeLogit
        object.__setattr__(self, "link", kind())

    @property
    def parameters(self) -> dict[str, Any]:  # type: ignore[override]
        return {} if len(self.classes) == 2 else {"cutpoints": Increasing((1.0,), _CUTPOINT_SD)}

    @property
    def values(self) -> np.ndarray:
        """The classes, if they are increasing numbers, and otherwise 0, 1, 2 and so on."""
        return np.array(self.classes if self.are_numbers else range(len(self.classes)), float)

    @property
    def are_numbers(self) -> bool:
        labels: Any = self.classes
        return not any(isinstance(label, str) for label in labels) and [*labels] == sorted(labels)

    def labelled(self, y: np.ndarray) -> Any:
        classes = pd.Index(self.classes)
        if self.are_numbers and len(classes) == len(np.unique(y)):
            return y
        return pd.Categorical.from_codes(self.values.searchsorted(y), classes, ordered=True)

    @property
    def is_discrete(self) -> bool:  # type: ignore[override]
        """Midpoints of cover are not whole numbers."""
        return not (self.values % 1).any()

    def learn(self, column: pd.Series) -> Self:
        if getattr(column.dtype, "ordered", False):
            labels = column.cat.categories
        elif (labels := pd.Index(column.unique().tolist()).sort_values()).dtype.kind not in "iufb":
            raise ValueError(
                f"The order of {listing(labels)} in {column.name!r} is unknown. Give the classes "
                "as numbers, or as pandas.Categorical(values, categories, ordered=True)."
            )
        if len(labels) > _MOST_CLASSES:
            raise ValueError(
                f"{column.name!r} has {len(labels):,} values, and an ordinal response may have "
                f"{_MOST_CLASSES}. Merge classes, or for a proportion use family='ordered_beta'."
            )
        at_most = np.bincount(labels.get_indexer(column)).cumsum() / len(column)
        middle = int(np.abs(at_most - 0.5).argmin())
        return replace(self, classes=tuple(map(plain_label, labels)), middle=middle)

    def priors(self, y: np.ndarray) -> dict[str, ParameterPrior]:
        cuts, sd = self._typical_cuts(y), _CUTPOINT_SD * self.link.error.latent_variance**0.5
        start = tuple((cuts[1:] - cuts[0]).tolist())
        return {name: Increasing(start, sd, is_positive=True) for name in self.parameters}

    def level(self, parameters: Any) -> float:
        """The data fix eta most closely beside the middle cutpoint."""
        return float(parameters["cutpoints"][self.middle - 1]) if self.middle else 0.0

    @property
    def has_level(self) -> bool:
        return self.middle > 0 and bool(self.parameters)

    def expected(self, mean: np.ndarray, parameters: Any = None) -> np.ndarray:
        if parameters is None and self.parameters:
            return mean
        return self._average(self.values, mean, parameters)

    def class_chances(self, eta: np.ndarray, parameters: Any) -> np.ndarray:
        """(row, class, draw)."""
        log_chances = [self.log_density(eta, value, parameters) for value in self.values]
        return np.exp(np.stack(log_chances, axis=1))

    @property
    def has_zeros(self) -> bool:
        return True

    def chance_above_zero(self, eta: np.ndarray, parameters: Any) -> np.ndarray:
        return self._average(1.0 * (self.values > 0), eta, parameters)

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        return _Classes(self, mean, parameters)

    def in_pymc(self, mean: Any, parameters: Any, size: Any) -> tuple[str, dict[str, Any]]:
        cutpoints = parameters if self.parameters else np.zeros(0)
        given = {"values": self.values, "link": self.link.name}
        return "Ordinal", {"mean": mean, "cutpoints": cutpoints, **given}

    def log_density(
        self, eta: np.ndarray, y: np.ndarray, parameters: Any = None, size: Any = None
    ) -> np.ndarray:
        """A class that training lacked is scored as the next lower one, or else as the lowest."""
        low, high = self.bounds(y, parameters)
        return self._log_between(low - eta, high - eta)

    def parameter_density(
        self, eta: np.ndarray, y: np.ndarray, size: Any, weights: np.ndarray
    ) -> ParameterDensity:
        by_class = [condensed(eta, weights * (y == value)) for value in self.values]
        points, repeats = map(np.concatenate, zip(*by_class, strict=True))
        lower = np.repeat(np.arange(len(by_class)), [len(part) for part, _ in by_class])

        def log_density(parameters: Any, shift: float = 0) -> float:
            cuts = np.concatenate([[-np.inf, 0], parameters["cutpoints"], [np.inf]]) - shift
            return repeats @ self._log_between(cuts[lower] - points, cuts[lower + 1] - points)

        return log_density

    def latent_form(
        self,
        known: np.ndarray,
        forest: np.ndarray,
        y: np.ndarray,
        parameters: Any,
        weights: np.ndarray,
        rng: np.random.Generator,
    ) -> Form | None:
        """Albert and Chib's (1993) latent normals, each between its class's cutpoints."""
        if self.link.name != "probit" or not are_zero_or_one(weights):
            return None
        (low, high), eta = self.bounds(y, parameters), known + forest
        return GaussianForm(weights, forest + truncated_normals(low - eta, high - eta, rng))

    def link_range(
        self, y: np.ndarray, size: Any, weights: np.ndarray, offset: np.ndarray
    ) -> tuple[float, float]:
        reach = _REACH * self.link.error.latent_variance**0.5
        return float(-self._typical_cuts(y)[0] - offset.mean()), reach

    def variance(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> np.ndarray:
        square = self._average(self.values**2, mean, parameters)
        return square - self.expected(mean, parameters) ** 2

    def residual_on_link_scale(self, y: np.ndarray, parameters: Any = None) -> Any:
        return self.link.error.latent_variance

    def cuts(self, parameters: Any) -> np.ndarray:
        """(..., cutpoint): all of them, with infinity at either end."""
        free = parameters["cutpoints"] if self.parameters else np.zeros(0)
        cuts = np.empty((*free.shape[:-1], free.shape[-1] + 3))
        cuts[..., :2], cuts[..., 2:-1], cuts[..., -1] = (-np.inf, 0), free, np.inf
        return cuts

    def bounds(self, y: Any, parameters: Any) -> tuple[np.ndarray, np.ndarray]:
        """The cutpoints below and above each row's class."""
        cuts, values = self.cuts(parameters), self.values
        lower = sum((y >= value for value in values[1:]), np.zeros(np.shape(y), np.uint8))
        if cuts.ndim == 1:
            return cuts.take(lower), cuts[1:].take(lower)
        draws = np.indices(cuts.shape[:-1], sparse=True)
        return cuts[*draws, lower], cuts[*draws, lower + 1]

    def _average(self, values: np.ndarray, eta: np.ndarray, parameters: Any) -> np.ndarray:
        """The expected value of a number that each class has."""
        cuts = self.cuts(parameters).astype(np.result_type(eta, np.float32))
        steps = enumerate(np.diff(values).tolist(), 1)
        rises = (step * self.link.error.inverse(eta - cuts[..., k]) for k, step in steps)
        return sum(rises, np.full((), values[0], cuts.dtype))

    def _log_between(self, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        """The error is symmetric, so each interval is reflected to where its tails are small."""
        near, far = np.minimum(high, -low), np.minimum(low, -high)
        has_far, log_chance = far > -np.inf, self.link.error.log_chance
        within = log_chance(near, True)
        beyond = np.exp(log_chance(np.where(has_far, far, near), True) - within)
        return within + np.log1p(-beyond * has_far)

    def _typical_cuts(self, y: np.ndarray) -> np.ndarray:
        """Those that give the classes' shares where eta is 0."""
        rows = (y[:, None] == self.values).sum(axis=0) + 0.5
        return self.link.error(rows.cumsum()[:-1] / rows.sum())


@dataclass(frozen=True)
class _Classes:
    """As much of a frozen SciPy distribution as a family is asked for."""

    family: Ordinal
    eta: np.ndarray
    parameters: Any

    def cdf(self, y: np.ndarray) -> np.ndarray:
        high = self.family.bounds(y, self.parameters)[1]
        below = self.family.link.error.exact_inverse(high - self.eta)
        return (y >= self.family.values[0]) * below

    def rvs(self, shape: tuple[int, ...], rng: np.random.Generator) -> np.ndarray:
        latent = self.eta + self.family.link.error(rng.random(shape))
        cuts = self.family.cuts(self.parameters)[..., 1:-1]
        return self.family.values[(latent[..., None] > cuts).sum(axis=-1)]
