"""What a study's numbers are of: the name and unit of a total, and the years of the data."""

import re
from typing import Any, NamedTuple

import pandas as pd
import xarray as xr

from bayesdm.posterior.new_data import YEAR_NAME
from bayesdm.posterior.summary import STATISTICS

_IN_A_KM2 = {"km": 1, "ha": 100, "hectare": 100, "m": 1e6}
# Such as kg/km², t per ha or g m-2.
_PER_AREA = re.compile(
    r"(?P<amount>[^/]*?)\s*(?:(?:/|\bper\b)\s*(?P<over>k?m(?=\^?[2²])|ha|hectare)(?:\^?[2²])?"
    r"|[ .·](?P<times>k?m(?=\^?(?:-2|⁻²))|ha(?=\^?(?:-1|⁻¹)))\^?[-⁻][12¹²])"
)


class Total(NamedTuple):
    name: str
    unit: str
    factor: float = 1  # from the mapped value times km², to that unit
    is_index: bool = False  # if nothing says what area a mapped value is for

    def applied_to(self, total: xr.Dataset) -> xr.Dataset:
        """What `bayesdm.total` gives, in this unit and under this name."""
        amounts = [name for name in (*STATISTICS, "median", "draws") if name in total]
        scaled = total.assign({name: self.factor * total[name] for name in amounts})
        return scaled.assign_attrs(long_name=self.name + (f" ({self.unit})" if self.unit else ""))


def total_of(fit: dict[str, Any], label: dict[str, str]) -> Total:
    """From the facts of a fit, and the name and units of its response."""
    if fit["observation"] in ("distance_sampling", "n_mixture"):
        return Total("abundance", "individuals")
    if fit["is_binary"]:
        return Total("expected area occupied", "km²")
    name, units = in_a_sentence(fit["response"], label.get("long_name")), label.get("units", "")
    if not (per_area := _PER_AREA.fullmatch(units.strip())):
        return Total(f"index of {name}", "", is_index=True)
    name = re.sub(r"(?i)[ _]?density( of)?", "", name).strip() or "amount"
    area = per_area["over"] or per_area["times"]
    return Total(f"total {name}", per_area["amount"], _IN_A_KM2[area])


def in_a_sentence(name: str, label: str | None) -> str:
    """A column's label: "Annual rain" loses its capital, and "NDVI" does not."""
    if not label or label == name:
        return name
    return label[0].lower() + label[1:] if label.partition(" ")[0].istitle() else label


def years_of_rows(table: pd.DataFrame) -> dict[str, Any]:
    """The first and last year and how many there are, if a column holds years."""
    for name in table:
        if YEAR_NAME.fullmatch(str(name)):
            years = pd.to_numeric(table[name].astype(object), errors="coerce").dropna() // 1
            if len(years):
                first, last = int(years.min()), int(years.max())
                return {"column": name, "first": first, "last": last, "count": years.nunique()}
    return {}
