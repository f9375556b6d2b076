"""Where a response changes along a gradient, and how well that is known."""

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forest.format import LEFT, NUMERIC, UNDECIDED, Forest
from bayesdm.interpret.change_point_posterior import cut_quantiles
from bayesdm.interpret.classical import ClassicalTree
from bayesdm.interpret.grids import levels_in
from bayesdm.models.cart.specification import CART
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.summary import check_probability
from bayesdm.support.checks import check_count

_COLUMNS = ["node", "within", "n", "predictor", "split", "threshold", "lower", "upper", "share"]
# The probabilities at which each threshold's posterior is kept for plotting.
CURVE = np.linspace(0.002, 0.998, 250)


@for_each_level
def change_points(idata: xr.DataTree, splits: int = 5, ci_prob: float = 0.9) -> pd.DataFrame:
    """The first splits of the classical tree, with the uncertainty of each.

    Parameters
    ----------
    idata
        A fit of `CART`. For one made with `by=`, the table covers every level.
    splits
        The most to list, starting with those that survive pruning longest.
    ci_prob
        The probability of the equal-tailed interval.

    Returns
    -------
    pandas.DataFrame
        By node: the rows that it divides (`within`, `n`), the `predictor`, the `split` in words,
        its `threshold`, the interval `lower` to `upper` (NaN for a category or a two-valued
        predictor), and the `share` of draws that reach the node by the same predictors and sides,
        and split it on this one (NaN for a fixed structure). The interval assumes one step in that
        predictor within that node.

    References
    ----------
    Qian, Pan and King (2004). Soil total phosphorus threshold in the Everglades: a Bayesian
    changepoint analysis for multinomial response data. Ecological Indicators 4, 29-37.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> sites = pd.DataFrame({"silt": range(60), "fish": [9, 11] * 10 + [1, 3] * 20})
    >>> fit = bd.CART("fish ~ silt").fit(sites, draws=10, random_seed=0)
    >>> bd.change_points(fit)["threshold"].tolist()
    [19.5]
    """
    check_probability(ci_prob)
    check_count("splits", splits)
    fit = Fit(idata)
    tree, rows, curves = ClassicalTree.of(fit), [], {}
    tails = [(1 - ci_prob) / 2, (1 + ci_prob) / 2]
    nodes = tree.nodes.query("not leaf").sort_values(
        ["complexity", "node"], ascending=[False, True]
    )
    for node, split in nodes.head(splits).iterrows():
        bounds = [np.nan, np.nan]
        feature = fit.design.position(split["predictor"])
        if levels_in(fit.design.predictors[feature], fit.rows.x[feature]) is None:
            quantiles = _threshold_quantiles(fit, tree, node, np.append(tails, CURVE)).tolist()
            bounds, curves[node] = quantiles[:2], quantiles[2:]
        words = tree.condition(tree.position(node), LEFT)
        place = node, tree.path(node), split["n"], split["predictor"], words
        rows.append((*place, split["threshold"], *bounds, _share_of_draws(fit, tree, node)))
    numeric = dict.fromkeys(_COLUMNS[-4:], float) | {"node": int, "n": int}
    table = pd.DataFrame(rows, columns=_COLUMNS).astype(numeric).set_index("node")
    labels = {predictor.name: predictor.attrs for predictor in tree.design.predictors}
    table.attrs = {"ci_prob": ci_prob, "curves": curves, "labels": labels}
    return table


def _threshold_quantiles(
    fit: Fit, tree: ClassicalTree, node: int, probabilities: np.ndarray
) -> np.ndarray:
    x = fit.rows.x[tree.tree.rules["feature"][tree.position(node), 0]]
    rows = tree.rows_in(node) & ~np.isnan(x)
    # An imposed prevalence says nothing about where the step is, so it plays no part.
    weights, classes = tree.classical.case_weights[rows], len(fit.design.classes or ())
    model = CART(**{name: value for name, value in fit.specification.items() if name != "model"})
    return cut_quantiles(
        x[rows], fit.y[rows], weights, classes, model.limits.minbucket, probabilities
    )


def _share_of_draws(fit: Fit, tree: ClassicalTree, node: int) -> float:
    """Follow the path to a node in every draw, dropping those that split on something else."""
    drawn, classical = fit.forest, tree.tree.as_forest()
    if drawn is None or fit.draw_kind != "bootstrap":
        return np.nan
    at = drawn.root[:, 0]
    for up in range(int(node).bit_length() - 1, 0, -1):
        parent, child = tree.position(node >> up), tree.position(node >> (up - 1))
        at = at[drawn.feature[at] == classical.feature[parent]]
        goes_left = child == parent + classical.left[parent]
        is_left = goes_left == _faces_alike(drawn, at, classical, parent)
        at = at + np.where(is_left, drawn.left[at], drawn.right[at])
    agreeing = drawn.feature[at] == classical.feature[tree.position(node)]
    return agreeing.sum() / len(drawn.root)


def _faces_alike(drawn: Forest, at: np.ndarray, classical: Forest, node: int) -> np.ndarray:
    """Whether the left of each drawn split corresponds to the left of the classical one."""
    if classical.level_set[node] == NUMERIC or not len(at):
        return np.ones(len(at), bool)
    ours, theirs = classical.level_side[classical.level_set[node]], drawn.level_side
    theirs = theirs[drawn.level_set[at]]
    known = (ours != UNDECIDED) & (theirs != UNDECIDED)
    return 2 * (known & (ours == theirs)).sum(axis=1) >= known.sum(axis=1)
