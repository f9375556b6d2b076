"""Boosted regression trees and random forests: the baselines without a posterior."""

import math
from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.family import Family
from bayesdm.forest.format import Forest
from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training, prepare
from bayesdm.formula.response import binary_or_gaussian
from bayesdm.models.baselines.bagging import bag
from bayesdm.models.baselines.boosting import boost
from bayesdm.models.sampling import Sampling
from bayesdm.models.specification import FormulaSpecification
from bayesdm.models.weights import (
    prevalence_weights,
    record_prevalence,
    require_two_classes,
    settled_prevalence,
)
from bayesdm.posterior.contents import assemble_fit
from bayesdm.posterior.fit import Fit
from bayesdm.samplers.greedy.binned_trees import Rules


@dataclass(frozen=True, repr=False, kw_only=True)
class _TreeBaseline(FormulaSpecification):
    binary_link: ClassVar[str]
    small_forest: ClassVar[int] = 100

    def prepare(self, table: pd.DataFrame) -> Training:
        return prepare(self.formula, table, partial(binary_or_gaussian, link=self.binary_link))

    def short_run(self, family: Family) -> dict[str, int]:
        return {}

    @abstractmethod
    def _grow(
        self, training: Training, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Forest, float | None]:
        """The trees, and any prevalence imposed on a binary response."""

    def fit_prepared(self, training: Training, sampling: Sampling) -> xr.DataTree:
        rng = np.random.default_rng(sampling.random_seed)
        forest, prevalence = self._grow(training, sampling, rng)
        estimates = {"trees": forest.root.size, "mean_leaves": (forest.sizes.mean() + 1) / 2}
        posterior = xr.Dataset(estimates).expand_dims(chain=[0], draw=[0])
        is_binary = training.design.family.is_binary
        fit = assemble_fit(
            xr.DataTree.from_dict({"posterior": posterior}),
            training,
            self.to_dict(),
            forest=forest,
            draw_kind="point",
        )
        return record_prevalence(fit, prevalence if is_binary else None)


@dataclass(frozen=True, repr=False, kw_only=True)
class BRT(_TreeBaseline):
    """Boosted regression trees: many small trees, each fitted to what those before it missed.

    The fit is a single estimate, whose intervals are NaN.

    Parameters
    ----------
    formula
        A two-valued or numeric response, and bare columns.
    trees
        By default, the number with the least deviance in 5-fold cross-validation, up to 10,000.
    learning_rate
        The factor by which each tree is shrunk.
    tree_complexity
        Splits in each tree.
    min_leaf
        The fewest rows in a leaf.
    predictor_fraction
        The share of predictors, drawn at random, that each split chooses among.
    prevalence
        Weight the classes so that presences carry this share of the total. Predictions are then
        relative suitability. By default 0.5 if background points outnumber the presences.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.BRT("presence ~ bio1 + bio12", trees=20)
    >>> model.fit(bd.datasets.virtual_survey(), random_seed=1).posterior["trees"].item()
    20

    References
    ----------
    Elith, Leathwick and Hastie (2008). A working guide to boosted regression trees. Journal of
    Animal Ecology 77, 802-813.
    """

    title = "boosted regression trees"
    citation = "Elith et al. 2008"
    gives_intervals = False

    trees: int | None = None
    learning_rate: float = 0.01
    tree_complexity: int = 5
    min_leaf: int = 10
    predictor_fraction: float = 0.5
    prevalence: float | None = None

    binary_link: ClassVar[str] = "logit"

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("trees", "tree_complexity", "min_leaf"):
            self._check_number(name, 1, whole=True)
        for name in ("learning_rate", "predictor_fraction"):
            self._check_number(name, 0, strict=True)
            self._check_number(name, 0, 1)
        self._check_number("prevalence", 0, 1, strict=True)

    def prepare(self, table: pd.DataFrame) -> Training:
        training = super().prepare(table)
        if self.prevalence is not None:
            require_two_classes(training.design)
        if len(training.y) < 2 * self.min_leaf:
            raise ValueError(
                f"{len(training.y)} rows cannot be split into two leaves of {self.min_leaf}. "
                "Lower min_leaf."
            )
        return training

    def with_choices_of(self, fit: Fit) -> Self:
        return self.replace(trees=int(fit.parameter("trees")[0]))

    def with_small_forest(self, trees: int | None = None) -> Self:
        # Fewer trees must each learn more. A count left to cross-validation is often near 1,000.
        full = self.trees or 1000
        small = self.replace(trees=min(full, self.small_forest) if trees is None else trees)
        rate = self.learning_rate * full / (small.trees or full)
        return small.replace(learning_rate=min(rate, max(self.learning_rate, 0.2)))

    def _grow(
        self, training: Training, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Forest, float | None]:
        weights, prevalence = (
            np.ones(len(training.y)),
            settled_prevalence(self.prevalence, training),
        )
        if prevalence is not None:
            weights = prevalence_weights(training.y, weights, prevalence)
        mtry = math.ceil(self.predictor_fraction * len(training.design.names))
        rules = Rules(mtry, 2 * self.min_leaf, self.min_leaf, splits=self.tree_complexity)
        return boost(training, weights, self.trees, self.learning_rate, rules, rng), prevalence


@dataclass(frozen=True, repr=False, kw_only=True)
class RandomForest(_TreeBaseline):
    """A random forest, down-sampled by class for a binary response.

    The fit is a single estimate, whose intervals are NaN.

    Parameters
    ----------
    formula
        A two-valued or numeric response, and bare columns.
    trees
        The number of trees. They grow with the table: 1,000 on 20,000 rows can take 1.3 GB.
    mtry
        Predictors that each split chooses among. As in R's randomForest, the default is the square
        root of their number for a binary response, and a third for a numeric one.
    nodesize
        Nodes of this many rows or fewer are not split: by default 1 (binary) or 5 (numeric).
    downsample
        Give each tree, from each class, a bootstrap sample as large as the rarer class.
        Predictions are then relative suitability, as if the prevalence were one half.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.RandomForest("presence ~ bio1 + bio12", trees=20)
    >>> model.fit(bd.datasets.virtual_survey(), random_seed=1).posterior["trees"].item()
    20

    References
    ----------
    Breiman (2001). Random forests. Machine Learning 45, 5-32.
    Valavi, Guillera-Arroita, Lahoz-Monfort and Elith (2022). Predictive performance of
    presence-only species distribution models. Ecological Monographs 92, e01486.
    """

    title = "a random forest"
    citation = "Breiman 2001"
    gives_intervals = False

    trees: int = 1000
    mtry: int | None = None
    nodesize: int | None = None
    downsample: bool = True

    binary_link: ClassVar[str] = "identity"
    recalls_its_rows: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("trees", "mtry", "nodesize"):
            self._check_number(name, 1, whole=True)
        self._check_choice("downsample", (True, False))

    def with_formula(self, formula: Formula) -> Self:
        mtry = self.mtry and min(self.mtry, len(formula.predictors))
        return self.replace(formula=str(formula), mtry=mtry)

    def with_small_forest(self, trees: int | None = None) -> Self:
        return self.replace(trees=min(self.trees, self.small_forest) if trees is None else trees)

    def with_fewer_averaged_trees(self) -> Self:
        return self.with_small_forest()

    def _grow(
        self, training: Training, sampling: Sampling, rng: np.random.Generator
    ) -> tuple[Forest, float | None]:
        is_binary, predictors = training.design.family.is_binary, len(training.design.names)
        mtry = self.mtry or max(int(np.sqrt(predictors)) if is_binary else predictors // 3, 1)
        if mtry > predictors:
            raise ValueError(f"mtry is {mtry}, but there are {predictors} predictors. Lower it.")
        nodesize = self.nodesize or (1 if is_binary else 5)
        rules = Rules(mtry, min_split=nodesize + 1, min_leaf=1, splits=0)
        downsample = self.downsample and is_binary
        forest = bag(training, self.trees, downsample, rules, sampling, rng)
        return forest, 0.5 if downsample else None
