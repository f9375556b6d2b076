"""Maps of one predictor's effect, and of the limiting factor."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from bayesdm.plot import maps, style
from bayesdm.plot.categories import leading_categories, long_names
from bayesdm.plot.layout import BAR_LETTERS, wrapped


def spatial_partial(result: xr.Dataset, ax: Any = None) -> Any:
    """Map the result of `bayesdm.spatial_partial`.

    The partial dependence stands beside the width of its interval. With `at=`, the fixed map
    stands beside its difference from the ordinary one. A time dimension gives a panel for each
    time, on one colour scale.

    Parameters
    ----------
    ax
        One Axes for each panel. Given a single Axes, only the first map is drawn.

    Returns
    -------
    matplotlib.axes.Axes or numpy.ndarray of them
        An array if there are several panels.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> layers = bd.datasets.virtual_landscape((6, 8))
    >>> mean, width = bd.plot.spatial_partial(bd.spatial_partial(fit, layers, "bio1"))
    """
    if "predictor" not in getattr(result, "attrs", {}):
        raise ValueError("This plot takes the result of bayesdm.spatial_partial.")
    attrs, layers = result.attrs, maps.decimated(result)
    quantity = attrs["long_name"]
    name = style.plain_text(attrs.get("predictor_long_name", attrs["predictor"]))
    if "at" not in attrs:
        shown = maps.mean_and_width(layers, with_width=not isinstance(ax, Axes))
        # One predictor moves a probability too little to be seen on a scale from 0 to 1.
        shown[0] = (shown[0][0], {"label": wrapped(f"Partial {quantity}", BAR_LETTERS)})
        return _titled(maps.draw_panels(shown, ax), name, ax)
    layers = layers[["mean", "difference_mean"]].compute()
    reach = float(abs(layers["difference_mean"]).fillna(0).max()) or 1
    change = {"cmap": style.diverging(), "vmin": -reach, "vmax": reach}
    shown = [
        (layers["mean"], {"label": wrapped(f"Mean {quantity}", BAR_LETTERS)}),
        (layers["difference_mean"], change | {"label": "Fixed less ordinary prediction"}),
    ]
    value = attrs["at"] if isinstance(attrs["at"], str) else f"{attrs['at']:g}"
    fixed = style.plain_text(f"{value} {attrs.get('predictor_units', '')}".strip())
    panels = maps.draw_panels(shown[:1] if isinstance(ax, Axes) else shown, ax)
    return _titled(panels, f"{name} fixed at {fixed}", ax)


def limiting_factor(result: xr.Dataset, ax: Any = None) -> Any:
    """Map the result of `bayesdm.limiting_factor`: the factor, and the probability that it is so.

    `ax` and the value returned are as in `spatial_partial`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + bio12")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=1, draws=200, random_seed=0)
    >>> layers = bd.datasets.virtual_landscape((6, 8))
    >>> factor, probability = bd.plot.limiting_factor(bd.limiting_factor(fit, layers))
    """
    if "factor" not in getattr(result, "data_vars", {}):
        raise ValueError("This plot takes the result of bayesdm.limiting_factor.")
    layers = maps.decimated(result[["factor", "probability"]]).compute()
    shown = [leading_categories(layers["factor"], long_names(result["factor"]))]
    if not isinstance(ax, Axes) and layers["probability"].notnull().any():
        shown.append((layers["probability"], {"vmin": 0, "vmax": 1}))
    return maps.draw_panels(shown, ax)


def _titled(panels: Any, title: str, given: Any) -> Any:
    first = np.ravel(panels)[0]
    if given is None and np.size(panels) > 1:
        first.figure.suptitle(title)
    else:
        first.set_title(f"{title}\n{first.get_title()}".strip())
    return panels
