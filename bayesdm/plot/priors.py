"""Coefficients against their priors."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesdm.formula.matrix import INTERCEPT
from bayesdm.models.regression.prior import Prior
from bayesdm.models.regression.specification import GLM
from bayesdm.plot import layout, style
from bayesdm.plot.names import coefficient_label, labels_of
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.options import Options
from bayesdm.support.labels import require_names


def prior_posterior(idata: xr.DataTree, terms: Sequence[str] | None = None, ax: Any = None) -> Any:
    """Draw the prior of each coefficient of a regression against its posterior.

    Each is shown in the units of its prior. `terms` may also name "Intercept" and "sigma"; by
    default it is the slopes. Returns one Axes, or an array of them.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2020), "warmth": range(20)})
    >>> past = years[:8].assign(growth=[0, 2, 1, 4, 3, 6, 5, 8])
    >>> fit = bd.Linear("growth ~ warmth").fit(past, chains=1, draws=200, random_seed=0)
    >>> ax = bd.plot.prior_posterior(fit, "warmth")
    """
    fit = Fit(idata, Options(include_bias=True))
    pairs, parameters = _priors_and_draws(fit), fit.family.parameters
    slopes = [name for name in pairs if name not in (INTERCEPT, *parameters)] or [INTERCEPT]
    terms = [terms] if isinstance(terms, str) else terms or slopes
    require_names(terms, pairs, "term")
    panels = layout.few_panels(len(terms), ax, (3.6, 2.7), "Choose some with terms=.")
    labels = labels_of(fit.design.predictors)
    for panel, name in zip(panels, terms, strict=True):
        prior, draws = pairs[name]
        _draw_densities(panel, prior, draws)
        label = name if name == INTERCEPT else f"Slope of {coefficient_label(name, labels)}"
        label = name if name in parameters else f"{label} ({prior.units} units)"
        layout.label_axis(panel.xaxis, label)
    panels[0].legend(frameon=False)
    return style.one_or_array(panels)


def _priors_and_draws(fit: Fit) -> dict[str, tuple[Prior, np.ndarray]]:
    model = GLM.from_dict(fit.specification | {"formula": str(fit.design.formula)})
    if not isinstance(model, GLM):
        raise ValueError("Only a regression has coefficients to set against their priors.")
    # The stored table has lost the times' own type, and the priors do not need them.
    model = model.replace(ar1=None, family=fit.family.name)
    regression = model.regression(model.prepare(fit.table))
    standardised = fit.parameter("beta_standardised").T
    draws = {"standardised": standardised, "original": regression.terms.to_original @ standardised}
    named = enumerate(zip(regression.terms.names, regression.priors, strict=True))
    pairs = {name: (prior, draws[prior.units][i]) for i, (name, prior) in named}
    for name, prior in regression.stated_priors.items():
        pairs.setdefault(name, (prior, fit.parameter(name)))
    return pairs


def _draw_densities(ax: Axes, prior: Prior, draws: np.ndarray) -> None:
    from scipy.stats import gaussian_kde

    low, high = np.quantile(draws, [0.001, 0.999])
    near = np.linspace(low - (high - low) / 5, high + (high - low) / 5, 200)
    ends = min(near[0], prior.mu - 2.5 * prior.sigma), max(near[-1], prior.mu + 2.5 * prior.sigma)
    # A vague prior would squeeze the posterior into a line.
    start, stop = np.clip(ends, low - 5 * (high - low), high + 5 * (high - low))
    wide = np.linspace(start, stop, 400)
    kde = gaussian_kde(draws)
    density = kde(near)
    if prior.is_half:
        near, wide = near[near >= 0], wide[wide >= 0]
        density = kde(near) + kde(-near)
    ax.fill_between(near, density, color=style.BLUE, alpha=0.6, linewidth=0, label="Posterior")
    ax.plot(wide, prior.pdf(wide), color="0.25", linestyle="--", label="Prior")
    ax.set(ylabel="Density", ylim=(0, None))
