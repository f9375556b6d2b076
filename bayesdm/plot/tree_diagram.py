"""Laying out and drawing a tree, with Matplotlib alone."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from bayesdm.interpret.classical import ClassicalTree
from bayesdm.plot import style
from bayesdm.plot.layout import wrapped
from bayesdm.plot.names import labels_of, rule_label

MOST_LEAVES = 100
MOST_CLASSES_SHOWN = 4
RULE_LETTERS = 20
# The layout is in points, for text of this size.
FONT_SIZE, LINE_HEIGHT, GAP = 9, 11.5, 14
# On a screen, letters snap to whole pixels and can come out this much wider.
SLACK = 1.08


def draw_diagram(tree: ClassicalTree, ax: Axes | None) -> Axes:
    nodes = tree.nodes
    if (leaves := nodes["leaf"].sum()) > MOST_LEAVES:
        raise ValueError(
            f"A tree of {leaves:,} leaves cannot be read; the limit is {MOST_LEAVES}. Prune it "
            "with bayesdm.cart_tree(idata, cp=...), using a value from its cp_table."
        )
    boxes, labels = _box_texts(tree), labels_of(tree.design.predictors)
    rules = ["", *(_rule_text(rule_label(rule, labels)) for rule in nodes["rule"].iloc[1:])]
    widths = SLACK * np.array(
        [_width(f"{box}\n{rule}") for box, rule in zip(boxes, rules, strict=True)]
    )
    x, depth = _centres(tree.tree.children, widths + GAP), nodes["depth"].to_numpy()
    box_height, rule_heights = max(map(_height, boxes)) + 8, np.zeros(depth.max() + 1)
    np.maximum.at(rule_heights, depth, [_height(rule) for rule in rules])
    drops = rule_heights + GAP
    y = -np.cumsum(np.append(0, box_height + drops[1:] + GAP / 2))[depth]
    limits = (x - widths / 2).min() - GAP, (x + widths / 2).max() + GAP, y.min() - box_height, GAP
    ax, size = _canvas(ax, *limits)
    text: dict[str, Any] = {"ha": "center", "fontsize": size, "in_layout": False}
    for node, (parent, fill) in enumerate(
        zip(tree.tree.nodes["parent"], _fills(tree), strict=True)
    ):
        edge = "0.15" if nodes["leaf"].iloc[node] else "0.6"
        frame = {"boxstyle": "round,pad=0.35", "fc": fill, "ec": edge, "lw": 0.8}
        ax.text(x[node], y[node], boxes[node], va="top", bbox=frame, **text)
        if node:
            fork = y[node] + drops[depth[node]] + 3
            corners = x[[parent, parent, node, node]], [y[parent], fork, fork, y[node]]
            ax.plot(*corners, color="0.45", lw=0.9)
            mask = {"fc": "white", "ec": "none", "pad": 0.8}
            ax.text(x[node], (fork + y[node]) / 2 + 1, rules[node], va="center", bbox=mask, **text)
    return ax


def _canvas(
    ax: Axes | None, left: float, right: float, bottom: float, top: float
) -> tuple[Axes, float]:
    """Bare axes with these limits in points, and the font size at which the text fits them."""
    needed = np.array([right - left, top - bottom])
    ax = style.axes(ax, figsize=tuple(needed / 72 + 0.1))
    ax.set(xlim=(left, right), ylim=(bottom, top))
    ax.set_axis_off()
    figure: Any = ax.get_figure(root=True)
    figure.draw_without_rendering()
    available = np.array(ax.get_window_extent().size) * 72 / figure.dpi
    return ax, FONT_SIZE * min(*available / needed, 1.3)


def _centres(children: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """Each node's place, with sibling branches as close as their outlines allow.

    Reingold and Tilford (1981). Tidier drawings of trees.
    """
    shift = np.zeros(len(widths))
    # For each finished branch, (depth, 2): its left and right edge, relative to its top node.
    outlines: dict[int, np.ndarray] = {}
    for node in reversed(range(len(widths))):
        outline = np.array([[-widths[node], widths[node]]]) / 2
        if children[node, 0] != node:
            left, right = (outlines.pop(child) for child in children[node])
            shared = min(len(left), len(right))
            half = (left[:shared, 1] - right[:shared, 0]).max() / 2
            shift[children[node]] = -half, half
            left, right = left - half, right + half
            both = np.column_stack([left[:shared, 0], right[:shared, 1]])
            outline = np.concatenate([outline, both, left[shared:], right[shared:]])
        outlines[node] = outline
    for parent in np.flatnonzero(children[:, 0] != np.arange(len(widths))):
        shift[children[parent]] += shift[parent]
    return shift


def typeset(rule: str) -> str:
    """A rule with proper signs, each tied to its value."""
    for sign, shown in {" >= ": " ≥\xa0", " <= ": " ≤\xa0", " < ": " <\xa0"}.items():
        rule = rule.replace(sign, shown)
    return rule


def _rule_text(rule: str) -> str:
    # A long list of levels makes a block about as wide as it is high.
    letters = max(RULE_LETTERS, int(2 * len(rule) ** 0.5)) if "," in rule else RULE_LETTERS // 2 + 2
    return wrapped(typeset(rule), letters)


def _box_texts(tree: ClassicalTree) -> list[str]:
    classes, texts = tree.design.classes, []
    for (number, node), value in zip(tree.nodes.iterrows(), tree.tree.value, strict=True):
        lines = [f"node {number}", f"n = {node['n']:,}"]
        if classes:
            shown = np.sort(np.argsort(-value, kind="stable")[:MOST_CLASSES_SHOWN])
            lines += [f"{classes[label]}: {value[label]:.0%}" for label in shown]
        else:
            lines += [f"mean {_rounded(node['mean'])}", f"MSE {_rounded(node['mse'])}"]
        texts.append(style.plain_text("\n".join(lines)))
    return texts


def _rounded(value: float) -> str:
    """Four digits, but every digit before the point, so that 21,024 is not 2.102e+04."""
    return f"{value:,.0f}" if 1e3 <= abs(value) < 1e9 else f"{value:.4g}"


def _fills(tree: ClassicalTree) -> np.ndarray:
    """(node, 3): a tint that deepens with the mean, or with the share of the predicted class."""
    value, classes = tree.tree.value, len(tree.design.classes or ())
    if classes > 2:
        hue = np.array([to_rgb(colour) for colour in style.colours(classes)])[tree.tree.fitted]
        strength = value.max(axis=1)
    else:
        hue, strength = np.array(to_rgb(style.BLUE)), value[:, -1]
        if not classes:
            strength = (strength - strength.min()) / (np.ptp(strength) or 1)
    return 1 - 0.45 * strength[:, None] * (1 - hue)


def _width(text: str) -> float:
    font, lines = FontProperties(size=FONT_SIZE), text.split("\n")
    return max(text_to_path.get_text_width_height_descent(line, font, False)[0] for line in lines)


def _height(text: str) -> float:
    return LINE_HEIGHT * (text.count("\n") + 1)
