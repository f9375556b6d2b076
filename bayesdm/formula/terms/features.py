"""MaxEnt's features: lines, squares, products, hinges, thresholds and categories."""

from dataclasses import dataclass

import numpy as np

from bayesdm.formula.columns import Predictor
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.bare_columns import BareColumns
from bayesdm.formula.terms.term import Effect
from bayesdm.formula.variables import Draws


@dataclass(frozen=True)
class Feature:
    # "linear", "quadratic", "product", "hinge", "threshold" or "category".
    form: str
    # In `Rows.x`. A square has its predictor twice.
    positions: tuple[int, ...]
    # The ends of a hinge, or the range that a product is clamped to. `low` alone is a threshold,
    # or a category's position among the levels.
    low: float
    high: float = 0.0

    def __call__(self, x: np.ndarray) -> np.ndarray:
        values = x[self.positions[0]]
        match self.form:
            case "hinge":
                return ((values - self.low) / (self.high - self.low)).clip(0, 1)
            case "threshold":
                return (values >= self.low).astype(float)
            case "category":
                return (values == self.low).astype(float)
        return x[list(self.positions)].prod(axis=0).clip(self.low, self.high)

    def describe(self, predictors: tuple[Predictor, ...]) -> str:
        first = predictors[self.positions[0]]
        match self.form:
            case "hinge":
                return f"hinge({first.name}, {self.low:.9g}, {self.high:.9g})"
            case "threshold":
                return f"{first.name} >= {self.low:.9g}"
            case "category":
                return f"{first.name}[{(first.levels or ())[int(self.low)]}]"
        return ":".join(predictors[position].name for position in self.positions)


@dataclass(frozen=True)
class Features(BareColumns):
    """The features that a fit kept. Their weights are `feature_weight`, beside `intercept`."""

    kept: tuple[Feature, ...] = ()

    kind = "features"
    records = (Feature,)

    def effect(self, fit: Draws) -> Effect:
        bounds = np.array([(p.low, p.high) for p in fit.design.predictors])
        weights = fit.parameter("feature_weight").T if self.kept else ()
        return FeatureEffect(self.kept, bounds, np.array([fit.parameter("intercept"), *weights]))


@dataclass(frozen=True)
class FeatureEffect(Effect):
    features: tuple[Feature, ...]
    bounds: np.ndarray  # (predictor, 2): new values are clamped to the training range
    weights: np.ndarray  # (1 + feature, draw), the intercept first

    def __call__(self, rows: Rows) -> np.ndarray:
        x = rows.x.clip(self.bounds[:, :1], self.bounds[:, 1:])
        eta = np.tile(self.weights[0], (len(rows), 1))
        for feature, weight in zip(self.features, self.weights[1:], strict=True):
            eta += feature(x)[:, None] * weight
        return eta
