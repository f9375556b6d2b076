"""Straight lines through a response on each side of a tree's split, with their intervals."""

import json
from typing import Any

import numpy as np
import xarray as xr
from scipy import optimize, special

from bayesdm.forest.format import LEFT, RIGHT
from bayesdm.interpret.classical import ClassicalTree
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.summary import check_probability

BAND_POINTS = 21
_RESAMPLES = 200
# A resample of fewer rows than there are errs more, by a known factor.
_MOST_ROWS_IN_A_RESAMPLE = 1000


@for_each_level
def split_regression(
    idata: xr.DataTree,
    node: int = 1,
    predictor: str | None = None,
    quantile: float = 0.9,
    *,
    ci_prob: float = 0.9,
    random_seed: int = 0,
) -> xr.Dataset:
    """Straight lines through the mean and an upper quantile, on each side of one split.

    The upper quantile traces the limit that a stressor sets on the response, where other
    influences keep most sites below it.

    Parameters
    ----------
    idata
        A fit of `CART` to a numeric response.
    node
        The number of the node that is split.
    predictor
        The numeric predictor to regress on; by default, that of the split.
    quantile
        The quantile of the upper line.
    ci_prob, random_seed
        The probability within the intervals, and the seed of the bootstrap that gives them. They
        take the split as given.

    Returns
    -------
    xarray.Dataset
        By `side` and `line` ("mean", "quantile"): `intercept` and `slope`, each with `_lower` and
        `_upper`; and `lower` and `upper`, the band around the line `at` some values of the
        predictor. The points `x`, `y` and `on_side` by `obs`. A side with one value of the
        predictor gets level lines.

    References
    ----------
    Cade and Noon (2003). A gentle introduction to quantile regression for ecologists. Frontiers
    in Ecology and the Environment 1, 412-420.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> sites = pd.DataFrame({"silt": range(100)})
    >>> sites["fish"] = 80 * (sites["silt"] < 50) - sites["silt"] / 2 + sites["silt"] % 3
    >>> lines = bd.split_regression(bd.CART("fish ~ silt").fit(sites, draws=5, random_seed=0))
    >>> lines["slope_upper"].sel(line="mean").round(1).values
    array([-0.5, -0.5])
    """
    if not 0 < quantile < 1:
        raise ValueError(f"quantile must lie between 0 and 1, such as 0.9; got {quantile!r}.")
    check_probability(ci_prob)
    fit, rng = Fit(idata), np.random.default_rng(random_seed)
    tree = ClassicalTree.of(fit)
    position, feature = tree.position(node), _regressor(tree, node, predictor)
    x, y, weights = fit.rows.x[feature], fit.y, tree.classical.case_weights
    on_side = np.array([tree.rows_in(2 * node + side) & ~np.isnan(x) for side in (LEFT, RIGHT)])
    described = fit.design.predictors[feature]
    if not on_side.any(axis=1).all():
        raise ValueError(f"One side of node {node} has no {described.name!r}. Choose another.")
    lines = [_side(x[rows], y[rows], weights[rows], quantile, ci_prob, rng) for rows in on_side]
    sides = np.array([tree.condition(position, side) for side in (LEFT, RIGHT)], object)
    shown = on_side.any(axis=0)
    is_split_on = feature == tree.tree.rules["feature"][position, 0]
    points: dict[str, Any] = {
        "x": ("obs", x[shown], {"long_name": described.name} | described.attrs),
        "y": ("obs", y[shown], {"long_name": fit.design.response}),
        "on_side": ("obs", sides[on_side.argmax(axis=0)[shown]]),
    }
    result = xr.concat(lines, "side", data_vars="all").assign(points)
    result = result.assign_coords(side=sides, line=["mean", "quantile"], obs=fit.table.index[shown])
    return result.assign_attrs(
        node=node,
        within=tree.path(node),
        long_names=json.dumps({p.name: p.long_name or p.name for p in fit.design.predictors}),
        quantile=quantile,
        threshold=tree.cut(position) if is_split_on else np.nan,
        ci_prob=ci_prob,
    )


def _side(
    x: np.ndarray,
    y: np.ndarray,
    weights: np.ndarray,
    quantile: float,
    ci_prob: float,
    rng: np.random.Generator,
) -> xr.Dataset:
    """Intervals are the estimate plus or minus Student's t times its bootstrap standard error."""
    lines, size = _lines(x, y, weights, quantile), min(len(x), _MOST_ROWS_IN_A_RESAMPLE)
    resamples = rng.integers(len(x), size=(_RESAMPLES, size))
    drawn = np.array([_lines(x[rows], y[rows], weights[rows], quantile) for rows in resamples])
    reach = special.stdtrit(len(x) - 2, (1 + ci_prob) / 2) * np.sqrt(size / len(x))

    def bounds(factors: Any) -> tuple[np.ndarray, np.ndarray]:
        """Of the intercept and the slope, each times its factor, added up."""
        error = reach * (drawn @ factors).std(axis=0, ddof=1)
        return lines @ factors - error, lines @ factors + error

    variables: dict[str, Any] = {}
    for name, factors in {"intercept": [1, 0], "slope": [0, 1]}.items():
        lower, upper = bounds(factors)
        columns = {name: lines @ factors, f"{name}_lower": lower, f"{name}_upper": upper}
        variables |= {key: ("line", values) for key, values in columns.items()}
    at = np.linspace(x.min(), x.max(), BAND_POINTS)
    lower, upper = bounds(np.array([np.ones(BAND_POINTS), at]))
    band = {"lower": (("line", "point"), lower), "upper": (("line", "point"), upper)}
    return xr.Dataset(variables | band | {"at": ("point", at)})


def _regressor(tree: ClassicalTree, node: int, predictor: str | None) -> int:
    """The position of the predictor to regress on, if a regression makes sense."""
    design, position = tree.design, tree.position(node)
    if design.classes:
        raise ValueError(
            f"Regression lines need a numeric response, and {design.response!r} was fitted as "
            "classes. Use bayesdm.partial_dependence, or fit with method='anova'."
        )
    if not tree.tree.is_split[position]:
        raise ValueError(f"Node {node} is a leaf. Choose a node that change_points lists.")
    own = tree.tree.rules["feature"][position, 0]
    feature = own if predictor is None else design.position(predictor)
    if design.predictors[feature].levels:
        raise ValueError(
            f"{design.names[feature]!r} is a category. Name a numeric one with predictor=."
        )
    return feature


def _lines(x: np.ndarray, y: np.ndarray, weights: np.ndarray, quantile: float) -> np.ndarray:
    """(line, 2): the intercept and slope of least squares, and of quantile regression."""
    weights = weights / weights.sum()
    x_mean, y_mean = weights @ x, weights @ y
    x_scale, y_scale = np.ptp(x), np.ptp(y) or 1.0
    u, v = (x - x_mean) / x_scale if x_scale else 0 * x, (y - y_mean) / y_scale

    def level(slope: float) -> float:
        """At a given slope, the best line passes through the quantile of the residuals."""
        residuals = v - slope * u
        order = residuals.argsort()
        return residuals[order[weights[order].cumsum()[:-1].searchsorted(quantile)]]

    def check_loss(angle: float) -> float:
        residuals = v - np.tan(angle) * u - level(np.tan(angle))
        return weights @ (residuals * (quantile - (residuals < 0)))

    if not x_scale:
        return np.array([[y_mean, 0], [y_mean + y_scale * level(0), 0]])
    # The loss is convex in the slope, and an angle puts bounds on that.
    best = optimize.minimize_scalar(
        check_loss, bounds=(-np.pi / 2, np.pi / 2), options={"xatol": 1e-8}
    )
    steepness = np.array([weights @ (u * v) / (weights @ u**2), np.tan(best.x)])
    levels, slopes = y_scale * np.array([0, level(steepness[1])]), steepness * y_scale / x_scale
    return np.column_stack([y_mean + levels - slopes * x_mean, slopes])
