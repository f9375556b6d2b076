"""The colours, axes and labels that all plots share."""

from collections.abc import Mapping
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Colormap

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
BLUE, ORANGE, GREEN, RED = "#0072B2", "#E69F00", "#009E73", "#D55E00"
PURPLE, SKY, YELLOW, GREY = "#CC79A7", "#56B4E9", "#F0E442", "#7F7F7F"
PALETTE = (BLUE, ORANGE, GREEN, RED, PURPLE, SKY, YELLOW, GREY)
SEQUENTIAL, UNCERTAINTY, DIVERGING = "viridis", "magma", "RdBu"
NEUTRAL = "#DDDDDD"


def colours(n: int) -> list[Any]:
    """A colour for each of `n` categories."""
    if n <= len(PALETTE):
        return list(PALETTE[:n])
    return [tuple(colour) for colour in plt.get_cmap("turbo")(np.linspace(0.03, 0.97, n))]


def diverging() -> Colormap:
    """For a map whose zero is white, so that missing cells must not be."""
    return plt.get_cmap(DIVERGING).with_extremes(bad=NEUTRAL)


def axes(ax: Axes | None = None, figsize: tuple[float, float] = (5.5, 4)) -> Axes:
    """The caller's axes, or those of a new figure."""
    return panels(1, ax, size=figsize)[0]


def panels(
    n: int, ax: Any = None, columns: int = 3, size: tuple[float, float] = (3.6, 2.9)
) -> list[Axes]:
    """The caller's `n` axes, or a new figure of `n` panels, each `size` inches, in rows."""
    if ax is not None:
        given = list(np.ravel(ax))
        if len(given) < n:
            raise ValueError(f"This plot has {n} panels, so ax= needs {n} axes, not {len(given)}.")
        return given[:n]
    columns = min(n, columns)
    rows = -(-n // columns)
    figure = plt.figure(figsize=(size[0] * columns, size[1] * rows), layout="constrained")
    made = [figure.add_subplot(rows, columns, position + 1) for position in range(n)]
    for panel in made:
        panel.spines[["top", "right"]].set_visible(False)
    return made


def one_or_array(drawn: list[Axes]) -> Any:
    return drawn[0] if len(drawn) == 1 else np.array(drawn)


def plain_text(text: Any) -> str:
    """Text that Matplotlib shows as it is, where a pair of dollar signs would start mathematics."""
    return str(text).replace("$", r"\$")


def name_with_units(name: Any, attrs: Mapping[Any, Any] | None = None) -> str:
    """A variable's long name, or else its name, with its units."""
    attrs = attrs or {}
    label = attrs.get("long_name") or name
    return f"{label} ({attrs['units']})" if attrs.get("units") else str(label)


def axis_label(name: Any, attrs: Mapping[Any, Any] | None = None) -> str:
    return plain_text(name_with_units(name, attrs))
