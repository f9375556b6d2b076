"""Plots of the classical tree, its pruning, and its change points."""

import json
import textwrap
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes

from bayesdm.interpret.change_points import CURVE
from bayesdm.interpret.classical import ClassicalTree
from bayesdm.plot import layout, style
from bayesdm.plot.layout import wrapped
from bayesdm.plot.names import rule_label
from bayesdm.plot.tree_diagram import draw_diagram, typeset

MOST_CP_LABELS = 12


def _as_tree(tree: ClassicalTree) -> ClassicalTree:
    if not isinstance(tree, ClassicalTree):
        raise TypeError(
            f"This plot takes the result of bayesdm.cart_tree(idata), not a {type(tree).__name__}."
        )
    return tree


def cart_tree(tree: ClassicalTree, ax: Axes | None = None) -> Axes:
    """Draw the result of `bayesdm.cart_tree`, of up to 100 leaves.

    Each branch carries its rule, and each node its number, n, and mean and MSE or class shares.
    A new figure is as large as the tree needs; in `ax`, the text shrinks to fit.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> sites = pd.DataFrame({"silt": range(60), "fish": [9, 11] * 10 + [1, 3] * 20})
    >>> ax = bd.plot.cart_tree(bd.cart_tree(bd.CART("fish ~ silt"), sites))
    """
    return draw_diagram(_as_tree(tree), ax)


def cp(tree: ClassicalTree, ax: Axes | None = None) -> Axes:
    """Plot the training and cross-validated error of each subtree, and ring the chosen one.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> sites = pd.DataFrame({"silt": range(60), "fish": [9, 11] * 10 + [1, 3] * 20})
    >>> ax = bd.plot.cp(bd.cart_tree(bd.CART("fish ~ silt"), sites))
    """
    table, ax = _as_tree(tree).cp_table, style.axes(ax)
    place, error = np.arange(len(table)), table["rel_error"]
    ax.plot(place, error, ".-", color=style.GREY, lw=1, label="Training")
    if table["xerror"].notna().all():
        error, best = table["xerror"], table.loc[table["xerror"].idxmin()]
        label = "Cross-validated ± 1 SE"
        ax.errorbar(place, error, table["xstd"], fmt="o-", color=style.BLUE, ms=4, label=label)
        limit = best["xerror"] + best["xstd"]
        ax.axhline(limit, color=style.BLUE, ls=":", lw=1, label="Minimum + 1 SE")
    chosen = table["chosen"].to_numpy()
    ring: dict[str, Any] = {"ms": 11, "mfc": "none", "mew": 1.5, "color": style.RED}
    ax.plot(place[chosen], error[chosen], "o", label="Chosen", **ring)
    ticks = place[:: -(-len(table) // MOST_CP_LABELS)]
    ax.set_xticks(ticks, [f"{value:.3g}" for value in table["cp"][ticks]], rotation=45)
    top = ax.secondary_xaxis("top")
    top.set_xticks(ticks, [str(splits + 1) for splits in table["nsplit"][ticks]])
    top.set_xlabel("Leaves")
    ax.set(xlabel="Complexity parameter (cp)", ylabel="Error relative to the root")
    ax.legend(frameon=False, fontsize="small")
    return ax


def change_points(table: pd.DataFrame, ax: Any = None) -> list[Axes]:
    """Plot the posterior of each numeric threshold in the result of `bayesdm.change_points`.

    Each panel shows the probability that the change lies below a value, the interval (shaded),
    and the tree's own cut (dashed).

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> sites = pd.DataFrame({"silt": range(60), "fish": [9, 11] * 10 + [1, 3] * 20})
    >>> fit = bd.CART("fish ~ silt").fit(sites, draws=20, random_seed=0)
    >>> [ax] = bd.plot.change_points(bd.change_points(fit))
    """
    if "curves" not in getattr(table, "attrs", {}):
        raise TypeError("This plot takes the result of bayesdm.change_points(idata).")
    numeric = table.dropna(subset="lower")
    if numeric.empty:
        raise ValueError("No split is on a numeric predictor, so there is no threshold to plot.")
    panels = style.panels(len(numeric), ax)
    labels = {name: attrs.get("long_name", name) for name, attrs in table.attrs["labels"].items()}
    for panel, (key, split) in zip(panels, numeric.iterrows(), strict=True):
        interval = f"{100 * table.attrs['ci_prob']:g}% interval"
        panel.axvspan(*split[["lower", "upper"]], color=style.SKY, alpha=0.3, lw=0, label=interval)
        panel.plot(table.attrs["curves"][key], CURVE, color=style.BLUE)
        panel.axvline(split["threshold"], color="black", ls="--", lw=1, label="Tree's cut")
        name = split["predictor"]
        layout.label_axis(panel.xaxis, name, table.attrs["labels"][name])
        panel.set(ylim=(0, 1), ylabel="P(change point below)")
        panel.locator_params(axis="x", nbins=5)
        panel.set_title(_split_title(table.index.names, key, split, labels), fontsize="small")
        if ax is None or panel is panels[0]:
            panel.legend(frameon=False, fontsize="small")
    if ax is None:
        layout.move_legends_aside(panels)
        layout.make_room(panels, layout.PANEL)
    return panels


def _split_title(names: Any, key: Any, split: pd.Series, labels: dict[str, str]) -> str:
    values = key if isinstance(key, tuple) else (key,)
    place = ", ".join(f"{name} {value}" for name, value in zip(names, values, strict=True))
    share = "" if np.isnan(split["share"]) else f", in {split['share']:.0%} of draws"
    return f"{wrapped(place + share, 40)}\n{_conditions(split['within'], 40, labels)}"


def _conditions(path: str, letters: int, labels: dict[str, str]) -> str:
    """Rules, with any long list of levels cut short. The result's table has them whole."""
    shorten = partial(textwrap.shorten, width=2 * letters, placeholder=" …", break_on_hyphens=False)
    named = (rule_label(rule, labels) for rule in path.split(" & "))
    rules = (shorten(rule) if " = " in rule else rule for rule in named)
    return wrapped(typeset(" & ".join(rules)), letters)


def split_regression(lines: xr.Dataset, ax: Axes | None = None) -> Axes:
    """Plot the result of `bayesdm.split_regression`: each side's lines over its points.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> sites = pd.DataFrame({"silt": range(60), "fish": [9, 11] * 10 + [1, 3] * 20})
    >>> fit = bd.CART("fish ~ silt").fit(sites, draws=20, random_seed=0)
    >>> ax = bd.plot.split_regression(bd.split_regression(fit))
    """
    is_new, ax = ax is None, style.axes(ax)
    dashes = {"mean": "-", "quantile": "--"}
    handles: list[Any] = []
    for side, colour in zip(lines["side"].values, (style.BLUE, style.RED), strict=True):
        x, y = (lines[name].values[lines["on_side"].values == side] for name in "xy")
        handles.append(ax.scatter(x, y, s=12, color=colour, alpha=0.35, lw=0))
        ends = np.array([x.min(), x.max()])
        for line, dash in dashes.items():
            fitted = lines.sel(side=side, line=line)
            heights = fitted["intercept"].item() + fitted["slope"].item() * ends
            ax.plot(ends, heights, dash, color=colour, lw=2)
            at, lower, upper = (fitted[name] for name in ("at", "lower", "upper"))
            ax.fill_between(at, lower, upper, color=colour, alpha=0.15, lw=0)
    handles += [ax.plot([], [], dash, color="black")[0] for dash in dashes.values()]
    long_names = json.loads(lines.attrs["long_names"])
    labels = [_conditions(side, 30, long_names) for side in lines["side"].values]
    labels += ["Mean", f"{lines.attrs['quantile']:.0%} quantile"]
    if not np.isnan(lines.attrs["threshold"]):
        ax.axvline(lines.attrs["threshold"], color=style.GREY, ls=":", lw=1)
    layout.label_axis(ax.xaxis, "x", lines["x"].attrs)
    layout.label_axis(ax.yaxis, "y", lines["y"].attrs)
    if lines.attrs["node"] != 1:
        ax.set_title(_conditions(lines.attrs["within"], 48, long_names), fontsize="medium")
    ax.legend(handles, labels, frameon=False, fontsize="small")
    if is_new:
        layout.move_legends_aside([ax])
        layout.make_room([ax])
    return ax
