"""A single classification or regression tree, grown as R's rpart grows it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.forest.format import Forest, join_forests
from bayesdm.forest.traversal import traverse
from bayesdm.formula.columns import encode_numbers
from bayesdm.formula.design import Design
from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training, prepare
from bayesdm.models.cart.classical import GROUP, Classical, grow_classical
from bayesdm.models.cart.settings import CartSettings
from bayesdm.models.sampling import Sampling
from bayesdm.models.weights import record_prevalence, require_two_classes, settled_prevalence
from bayesdm.posterior.contents import assemble_fit, example_rows
from bayesdm.samplers.greedy.draws import TreeDraw, TreeSource
from bayesdm.samplers.greedy.splits import MOST_SUBSET_LEVELS
from bayesdm.support.labels import label_coordinate
from bayesdm.support.parallel import run_threads, stop_if_abandoned

MOST_CLASSES = 64


@dataclass(frozen=True, repr=False, kw_only=True)
class CART(CartSettings):
    """A classification or regression tree that grows, stops and prunes as rpart does.

    `fit` gives 4 chains of 250 independent draws, and `bayesdm.cart_tree` the classical tree.
    Rows with some predictors missing are kept, and follow surrogate splits.

    Parameters
    ----------
    formula
        A response and bare columns: numeric, ordered or unordered.
    method
        "class" or "anova". By default "anova" for a number with more than two values.
    minsplit, minbucket
        The fewest rows in a node that may be split, and in a leaf: 20 and 7. Given only one,
        the other is set so that `minsplit` is about three times `minbucket`.
    cp
        The share of the root's error that a branch must remove for each of its splits.
    maxdepth
        The root has depth 0.
    xval
        The number of cross-validation folds, the name of a column of folds, or 0 for none.
    fold_seed
        Deals the rows to `xval` folds. The classical tree depends on no other seed.
    prune
        "1se" keeps the smallest tree within one standard error of the least cross-validated
        error, "min" the tree with that least error, and "none" the whole tree.
    weights
        The name of a column of positive case weights.
    prevalence
        Weight two classes so that presences carry this share of the total. Predictions are then
        relative suitability. By default 0.5 if background points outnumber the presences.
    structure
        "bootstrap" regrows the tree for each draw, under Bayesian-bootstrap weights and at the
        chosen cp. "fixed" keeps the classical tree and draws its leaf values conjugately.

    References
    ----------
    Breiman, Friedman, Olshen and Stone (1984). Classification and Regression Trees.
    Rubin (1981). The Bayesian bootstrap. Annals of Statistics 9, 130-134.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"seen": [0] * 20 + [1] * 20, "depth": range(40)})
    >>> fit = bd.CART("seen ~ depth").fit(table, draws=10, progressbar=False)
    >>> bd.predict(fit, pd.DataFrame({"depth": [5, 35]}))["mean"].values.tolist()
    [0.0, 1.0]
    """

    title = "a classification or regression tree"
    citation = "Breiman et al. 1984"
    is_one_tree = True

    def prepare(self, table: pd.DataFrame) -> Training:
        reserved = list(self.named_columns.values())
        training = prepare(self.formula, table, self._family, gaps="any", reserved=reserved)
        _check_classes(training.design)
        if self.prevalence is not None:
            require_two_classes(training.design)
        if self.weights and (encode_numbers(training.table[self.weights]) <= 0).any():
            raise ValueError(
                f"The weights in {self.weights!r} must be above zero. Drop rows that have none."
            )
        if isinstance(self.xval, str) and training.table[self.xval].nunique() < 2:
            raise ValueError(f"Column {self.xval!r} has one fold. Give it two or more.")
        return training

    def _family(self, formula: Formula, table: pd.DataFrame) -> Family:
        response = table[formula.response]
        is_number = np.asarray(response.infer_objects()).dtype.kind in "iuf"
        is_amount = is_number and not isinstance(response.dtype, pd.CategoricalDtype)
        has_many = response.nunique() > 2 and formula.presence is None
        if self.method == "anova" or (self.method is None and is_amount and has_many):
            return family_named("gaussian")
        return family_named("categorical" if has_many else "bernoulli", "identity")

    def build(self, table: pd.DataFrame) -> Any:
        """The PyMC model for this table, which plain `pm.sample()` can sample.

        Given the trace of another table, `pm.sample_posterior_predictive` predicts these rows.

        Examples
        --------
        >>> import bayesdm as bd
        >>> import pandas as pd
        >>> table = pd.DataFrame({"seen": [0] * 20 + [1] * 20, "depth": range(40)})
        >>> [rv.name for rv in bd.CART("seen ~ depth").build(table).unobserved_RVs]
        ['model_draw', 'tree']
        """
        from bayesdm.models.cart.graph import build_model
        from bayesdm.models.graph.whole import build

        return build(self, table, lambda training: build_model(self, training))

    def _from_trace(self, trace: xr.DataTree, training: Training) -> xr.DataTree:
        from bayesdm.models.cart.graph import take_trees

        trace, forests = take_trees(self, training, trace)
        return self._assemble(
            training, grow_classical(self, training, quiet=True)[0], trace, forests
        )

    def fit_prepared(self, training: Training, sampling: Sampling) -> xr.DataTree:
        classical, source = grow_classical(self, training)
        # Draws are independent, so tuning and thinning could only waste time.
        options = sampling.settled(draws=250, tune=0, chains=4) | {"tune": 0, "thin": 1}
        trace, forests = _draw_trees(training, source, options)
        return self._assemble(training, classical, trace, forests)

    def _assemble(
        self, training: Training, classical: Classical, trace: xr.DataTree, forests: list[Forest]
    ) -> xr.DataTree:
        forest = join_forests(forests)
        groups = {name: node.to_dataset() for name, node in trace.children.items()}
        groups["posterior"] = self._with_summaries(groups["posterior"], training, forest)
        fit = assemble_fit(
            xr.DataTree.from_dict(groups | {GROUP: classical.to_group()}),
            training,
            self.to_dict(),
            forest=forest,
            draw_kind="bootstrap" if self.structure == "bootstrap" else "posterior",
        )
        return record_prevalence(fit, settled_prevalence(self.prevalence, training))

    def _with_summaries(
        self, posterior: xr.Dataset, training: Training, forest: Forest
    ) -> xr.Dataset:
        """Add the prediction at a few rows, and the number of leaves if that varies."""
        dims, shape = ("chain", "draw"), (posterior.sizes["chain"], posterior.sizes["draw"])
        rows = example_rows(len(training.y))
        values = np.moveaxis(traverse(forest, training.rows[rows].x), -1, 0)
        fitted = xr.DataArray(values.reshape(*shape, len(rows), -1), dims=(*dims, "row", "class"))
        if fitted.sizes["class"] == 1:
            fitted = fitted.squeeze("class")
        else:
            fitted["class"] = label_coordinate(training.design.classes or ())
        posterior = posterior.assign(fitted=fitted.assign_coords(row=rows))
        if self.structure == "fixed":
            return posterior
        return posterior.assign(leaves=(dims, (forest.sizes.reshape(shape) + 1) // 2))


def _check_classes(design: Design) -> None:
    classes, levels = len(design.classes or ()), design.unordered_levels
    if classes > MOST_CLASSES:
        raise ValueError(
            f"The response {design.response!r} has {classes:,} classes; the limit is "
            f"{MOST_CLASSES}. Merge some, or use method='anova' if it is a measurement."
        )
    if classes > 2 and levels.max() > MOST_SUBSET_LEVELS:
        raise ValueError(
            f"With three or more classes, CART tries every subset of a predictor's levels, and "
            f"{design.names[levels.argmax()]!r} has {levels.max()}; the limit is "
            f"{MOST_SUBSET_LEVELS}. Merge levels, make it an ordered categorical, or fit one "
            "class against the rest."
        )


def _draw_trees(
    training: Training, source: TreeSource, options: dict[str, Any]
) -> tuple[xr.DataTree, list[Forest]]:
    """For one seed, the same trace and trees as `pm.sample` gives."""
    chains, draws = options["chains"], options["draws"]

    def draw_one(rng: np.random.Generator) -> TreeDraw:
        stop_if_abandoned()
        return source.draw(rng)

    def run(rng: np.random.Generator) -> list[TreeDraw]:
        [child] = rng.spawn(1)
        return [draw_one(child) for _ in range(draws)]

    rngs = np.random.default_rng(options["random_seed"]).spawn(chains)
    runs = run_threads(run, rngs, options["cores"], options["progressbar"], "Sampling")
    drawn = [draw for chain in runs for draw in chain]
    posterior = xr.Dataset(coords={"chain": np.arange(chains), "draw": np.arange(draws)})
    if training.design.classes is None:
        sigma = np.reshape([draw.sigma for draw in drawn], (chains, draws))
        posterior["sigma"] = (("chain", "draw"), sigma)
    return xr.DataTree.from_dict({"posterior": posterior}), [draw.forest for draw in drawn]
