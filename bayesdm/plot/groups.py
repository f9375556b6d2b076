"""The forest plot of random intercepts and slopes."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesdm.formula.terms.grouped import Grouped
from bayesdm.plot import layout, style
from bayesdm.plot.names import coefficient_label, labels_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.options import Options
from bayesdm.posterior.species.effects import draws_last, factor_group
from bayesdm.posterior.summary import summarise

MOST_LABELS = 60


def group_intercepts(
    idata: xr.DataTree,
    *,
    ci_prob: float = 0.9,
    sort: bool = True,
    component: str | None = None,
    ax: Any = None,
) -> Any:
    """Plot each group's intercept or slope and its interval, over the interval for a new group.

    Parameters
    ----------
    idata
        A fit of a model with terms such as `(1|group)`. Each gets a panel.
    sort
        Whether to rank the groups by their effects. Otherwise they keep their own order.
    component
        As in `bayesdm.predict`.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray of them
        An array if there are several panels.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> plots = pd.DataFrame({"height": range(12), "site": list("aaaabbbbcccc")})
    >>> fit = bd.Linear("height ~ 1 + (1|site)").fit(plots, random_seed=1)
    >>> bd.plot.group_intercepts(fit).get_yticklabels()[0].get_text()
    'c (n = 4)'
    """
    fit = Fit(idata, Options(component=component))
    terms = fit.design.terms_of(Grouped)
    if not terms:
        raise ValueError("This model has no random intercept. Add (1|group) to its formula.")
    lines = max(len(term.levels) if len(term.levels) <= MOST_LABELS else 20 for term in terms)
    panels = style.panels(len(terms), ax, columns=2, size=(5.5, 1.6 + 0.2 * max(lines, 6)))
    for term, panel in zip(terms, panels, strict=True):
        _draw_term(panel, fit, term, ci_prob, sort)
    if ax is None:
        layout.make_room(panels, (layout.SINGLE[0], 1))
    return style.one_or_array(panels)


def _draw_term(ax: Axes, fit: Fit, term: Grouped, ci_prob: float, sort: bool) -> None:
    values, tau = _draws(fit, term)
    summary = summarise(values, ci_prob)
    count = len(term.levels)
    order = np.argsort(-summary["mean"], kind="stable") if sort else np.arange(count)
    is_labelled, positions = count <= MOST_LABELS, np.arange(count)

    reach = _new_group_reach(tau, ci_prob)
    ax.axvspan(-reach, reach, color=style.GREY, alpha=0.15, linewidth=0, label="a new group")
    ax.axvline(0, color=style.GREY, linewidth=0.8)
    bounds = summary["lower"][order], summary["upper"][order]
    ax.hlines(positions, *bounds, color=style.BLUE, linewidth=1.5 if is_labelled else 0.4)
    size = 5 if is_labelled else 1
    ax.plot(summary["mean"][order], positions, "o", color=style.BLUE, markersize=size)

    rows = np.bincount(term.ids(fit.rows), minlength=count)
    shown = order if is_labelled else order[:0]
    labels = [style.plain_text(f"{term.level_names[i]} (n = {rows[i]:,})") for i in shown]
    ax.set_yticks(positions[: len(shown)], labels)
    ax.set_ylim(count - 0.4, -0.6)
    grouping = ":".join(term.columns)
    ax.set_ylabel(style.plain_text(grouping if is_labelled else f"{grouping} ({count:,} groups)"))
    effect = "Intercept"
    if term.slope:
        effect = f"Slope of {coefficient_label(term.slope.name, labels_of(fit.design.predictors))}"
    units = fit.design.response if fit.link.is_identity else f"{fit.link} scale"
    ax.set_xlabel(layout.wrapped(f"{effect} ({units}): mean and {ci_prob * 100:g}% interval", 50))
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), frameon=False, borderaxespad=0)


def _draws(fit: Fit, term: Grouped) -> tuple[np.ndarray, np.ndarray]:
    """(group, draw), and (draw,) of their sd. A community's factors each have their own."""
    if not fit.is_in_community:
        return fit.parameter(term.name).T, fit.parameter(term.sd_name)
    factors = factor_group(fit)
    values, tau = (factors["loading"] * factors[name] for name in (term.name, term.sd_name))
    return draws_last(values.sum("factor")), draws_last((tau**2).sum("factor")) ** 0.5


def _new_group_reach(tau: np.ndarray, ci_prob: float) -> float:
    """Half the width of the central interval of Normal(0, tau), over the draws of tau."""
    from scipy.optimize import brentq
    from scipy.special import erf

    def excess(reach: float) -> float:
        return erf(reach / (tau * np.sqrt(2))).mean() - ci_prob

    return brentq(excess, 0, 10 * tau.max(), xtol=1e-9 * tau.max())
