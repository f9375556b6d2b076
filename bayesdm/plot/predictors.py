"""How presences and background differ in each predictor."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator, PercentFormatter

from bayesdm.plot import layout, style
from bayesdm.records.meaning import has_background
from bayesdm.support.labels import require_names
from bayesdm.validate.collinearity import predictor_columns

MOST_PANELS = 60
_MOST_BARS = 15
_COLOURS = (style.GREY, style.BLUE)


def background(
    table: pd.DataFrame, predictors: Sequence[str] | None = None, ax: Any = None
) -> np.ndarray:
    """Compare the distribution of each predictor at the presences and in the background.

    A model learns only the contrast between the two. Where the background reaches far beyond the
    presences, as with too wide an extent, it learns that and little about the niche.

    Parameters
    ----------
    table
        A training table, with a column ``presence`` of 1 and 0.
    predictors
        The columns to show, at most 60. By default all the layers.
    ax
        One Axes for each predictor.

    Returns
    -------
    numpy.ndarray of matplotlib.axes.Axes

    Examples
    --------
    >>> import bayesdm as bd
    >>> panels = bd.plot.background(bd.datasets.virtual_survey(), ["bio1", "soil"])
    """
    require_names(["presence"], table.columns)
    if set(table["presence"].dropna()) != {0, 1}:
        raise ValueError("Column 'presence' must hold both 1 and 0, as training_table makes it.")
    names = predictor_columns(table, predictors)
    if not 0 < len(names) <= MOST_PANELS:
        raise ValueError(f"Choose 1 to {MOST_PANELS} predictors to show, not {len(names)}.")
    panels = style.panels(len(names), ax, columns=4 if len(names) < 17 else 5, size=(3.1, 2.4))
    for panel, name in zip(panels, names, strict=True):
        samples = [table.loc[table["presence"] == value, name].dropna() for value in (0, 1)]
        (_histograms if table[name].dtype.kind in "iuf" else _bars)(panel, samples)
        panel.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        panel.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        layout.label_axis(panel.xaxis, name, table.attrs.get("labels", {}).get(name))
        place = panel.get_subplotspec()
        if place is None or place.is_first_col():
            panel.set_ylabel("Share of points")
    kinds = ("Background" if has_background(table, "presence") else "Absences", "Presences")
    keys = [
        Patch(color=colour, alpha=0.6, label=f"{kind} ({(table['presence'] == value).sum():,})")
        for value, (kind, colour) in enumerate(zip(kinds, _COLOURS, strict=True))
    ]
    if ax is None:
        panels[0].figure.legend(handles=keys, loc="outside upper center", ncols=2, frameon=False)
    else:
        panels[0].legend(handles=keys, frameon=False, fontsize="small")
    return np.array(panels)


def _histograms(ax: Axes, samples: list[pd.Series]) -> None:
    pooled = pd.concat(samples).to_numpy(float)
    edges = np.histogram_bin_edges(pooled[np.isfinite(pooled)], bins=25)
    for sample, colour in zip(samples, _COLOURS, strict=True):
        shares = np.histogram(sample, edges)[0] / max(len(sample), 1)
        ax.stairs(shares, edges, fill=True, color=colour, alpha=0.35)
        ax.stairs(shares, edges, color=colour, linewidth=1.2)
    ax.locator_params(nbins=5)


def _bars(ax: Axes, samples: list[pd.Series]) -> None:
    counts = [sample.astype(str).value_counts(normalize=True) for sample in samples]
    shares = pd.concat(counts, axis=1).fillna(0)
    shares = shares.loc[shares.sum(axis=1).sort_values(ascending=False).index]
    if len(shares) > _MOST_BARS:
        rest = shares.iloc[_MOST_BARS - 1 :]
        shares = pd.concat([shares.head(_MOST_BARS - 1), rest.sum().to_frame("(others)").T])
    positions = np.arange(len(shares))
    for side, colour in enumerate(_COLOURS):
        ax.bar(positions + 0.4 * side - 0.2, shares.iloc[:, side], 0.4, color=colour, alpha=0.6)
    slanted: dict[str, Any] = {"rotation": 40, "ha": "right"} if len(shares) > 3 else {}
    ax.set_xticks(positions, [style.plain_text(label) for label in shares.index], **slanted)
