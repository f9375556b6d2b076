"""Independent draws of one tree: regrown under random weights, or with its structure held."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from bayesdm.forest.format import Forest
from bayesdm.samplers.greedy.growth import Limits, grow, root_risk
from bayesdm.samplers.greedy.sorted_rows import Sample
from bayesdm.samplers.greedy.tree import Tree, forest_value

# Jeffreys' prior on class shares: half a row of each class.
PRIOR_ROWS = 0.5


class TreeDraw(NamedTuple):
    forest: Forest
    sigma: float  # NaN for classes


@dataclass(frozen=True, eq=False, repr=False)
class Bootstrap:
    """Regrows the tree under Bayesian-bootstrap weights (Rubin 1981)."""

    sample: Sample
    weights: np.ndarray
    limits: Limits
    cp: float
    # Whether each class keeps its total weight, as an imposed prevalence requires.
    within_classes: bool = False

    def draw(self, rng: np.random.Generator) -> TreeDraw:
        sample = self.sample
        weights = self.weights * rng.standard_exponential(len(self.weights))
        if self.within_classes:
            classes = sample.y.astype(int)
            weights *= (np.bincount(classes, self.weights) / np.bincount(classes, weights))[classes]
        tree = grow(sample, weights, self.limits, self.cp * root_risk(sample, weights))
        if sample.classes:
            return TreeDraw(tree.as_forest(), np.nan)
        squares, freedom = _residuals(tree, _effective_rows(self.weights))
        return TreeDraw(tree.as_forest(), np.sqrt(squares / freedom))


class FixedMeans:
    """Draws a regression tree's means and sigma, under flat priors on them and on log sigma."""

    def __init__(self, tree: Tree, sample: Sample, weights: np.ndarray) -> None:
        self.forest = tree.as_forest()
        squared_weights = _node_sums(tree, sample, weights**2)
        self.standard_errors = np.sqrt(squared_weights) / tree.nodes["weight"][:, None]
        self.squares, self.freedom = _residuals(tree, _effective_rows(weights))

    def draw(self, rng: np.random.Generator) -> TreeDraw:
        sigma = np.sqrt(self.squares / rng.chisquare(self.freedom))
        value = rng.normal(self.forest.value, sigma * self.standard_errors)
        return TreeDraw(self.forest._replace(value=value), sigma)


class FixedShares:
    """Draws a classification tree's class shares, which are Dirichlet if the weights are equal.

    A class's weight in a node is a Gamma variable whose shape is its effective number of rows, so
    that weighting a few presences heavily does not pass them off as many.
    """

    def __init__(self, tree: Tree, sample: Sample, weights: np.ndarray) -> None:
        self.forest = tree.as_forest()
        weights = weights / weights.mean()
        sums, squares = (_node_sums(tree, sample, weights**power) for power in (1, 2))
        self.scale = (squares + PRIOR_ROWS * squares[0] / sums[0]) / (sums + PRIOR_ROWS)
        self.shape = (sums + PRIOR_ROWS) / self.scale

    def draw(self, rng: np.random.Generator) -> TreeDraw:
        mass = rng.gamma(self.shape, self.scale)
        value = forest_value(mass / mass.sum(axis=1, keepdims=True))
        return TreeDraw(self.forest._replace(value=value), np.nan)


type TreeSource = Bootstrap | FixedMeans | FixedShares


def _effective_rows(weights: np.ndarray) -> float:
    """Kish's number of equally weighted rows that would give as precise a mean."""
    return weights.sum() ** 2 / (weights**2).sum()


def _residuals(tree: Tree, rows: float) -> tuple[float, float]:
    """The residual sum of squares of `rows` typical rows, and its degrees of freedom."""
    leaves = tree.nodes[~tree.is_split]
    return rows * leaves["risk"].sum() / leaves["weight"].sum(), max(rows - len(leaves), 1)


def _node_sums(tree: Tree, sample: Sample, values: np.ndarray) -> np.ndarray:
    """(node, class): the sum of `values` over the training rows that pass through each node."""
    sums = np.zeros(tree.value.shape)
    column = sample.y.astype(int) if sample.classes else np.zeros(len(values), int)
    for rows, nodes in tree.ancestry(tree.route(sample.x, as_grown=True)):
        np.add.at(sums, (nodes, column[rows]), values[rows])
    return sums
