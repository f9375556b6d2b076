"""The plot of a forecast's skill against its lead."""

from typing import Any

import numpy as np
import xarray as xr
from matplotlib.ticker import MaxNLocator

from bayesdm.plot import style


def skill_by_lead(result: xr.Dataset, ax: Any = None) -> np.ndarray:
    """Plot `bayesdm.skill_by_lead`: the skill and coverage that were found, and the stated width.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> years = pd.DataFrame({"year": range(2000, 2008), "growth": [0, 2, 1, 4, 3, 6, 5, 8]})
    >>> scores = bd.skill_by_lead(bd.Linear("growth ~ year"), years, origins=[2005], draws=50)
    >>> bd.plot.skill_by_lead(scores)[0].get_ylabel()
    'Skill'
    """
    if "skill_by_origin" not in getattr(result, "variables", ()):
        raise TypeError("plot.skill_by_lead takes what bayesdm.skill_by_lead returns.")
    panels, lead, attrs = style.panels(3, ax), result["lead"], result.attrs
    interval = f"{100 * attrs['ci_prob']:g}% interval"
    shown = [
        ("skill", "Skill", 0, "No skill"),
        ("coverage", f"Share within the {interval}", attrs["ci_prob"], "As stated"),
        ("ratio", "Interval width / range", attrs["threshold"], "End of the shelf life"),
    ]
    dots = panels[0].plot(lead, result["skill_by_origin"].T, ".", color=style.SKY)
    dots[0].set_label("One origin")
    for panel, (name, label, level, meaning) in zip(panels, shown, strict=True):
        panel.plot(lead, result[name], "o-", color=style.BLUE)
        panel.axhline(level, color=style.GREY, linestyle="--", linewidth=1, label=meaning)
        panel.set(xlabel=style.plain_text(f"Lead ({attrs['unit']})"), ylabel=label)
        panel.xaxis.set_major_locator(MaxNLocator(6, integer=not (lead % 1).any()))
        panel.legend(frameon=False, fontsize="small")
    panels[1].set_ylim(min(0.5, result["coverage"].min().item() - 0.05), 1.02)
    panels[2].set_ylim(0, 1.15 * max(attrs["threshold"], result["ratio"].max().item()))
    return np.array(panels)
