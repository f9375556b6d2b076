"""Joshua tree records and weather, fetched once and checked against their checksums.

The files are Jeremy B. Yoder's (MIT licence); the state outlines are folium's (MIT licence).
"""

from copy import deepcopy
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.datasets.downloading import GITHUB, RemoteFiles
from bayesdm.geo.crs import LONLAT, parse_crs
from bayesdm.geo.opening import open_layers

if TYPE_CHECKING:
    import geopandas

_YEARS = range(2018, 2023)
_WEATHER = "JT_PRISM_predictors/PRISM_derived_predictors_"
_CHECKSUMS = {
    "JT_flowering_obs_climate.csv": (
        "c03c22c8fdfcab427b01db4726bdac84b51312540241d2b6c0dc18709b76ca1f"
    ),
    "JT_obs.txt": "d706dee523a4eff5ba19e4c56bc6b3027540d0e945130296f49b83430c77fd7f",
    f"{_WEATHER}2018.grd": "830baa6a608894eaf8a5a9487bcfa28ab2e38f6cd27cf40daca501699c49be32",
    f"{_WEATHER}2018.gri": "efd2ed20f08b9d0663424acdb402ce98a5d61c5240d59a65d45204a92ed0d711",
    f"{_WEATHER}2019.grd": "d9bbf9792c0a9a9c6a7fa19efa2fcb40cf126147553e4876ca2584cd943ab7a8",
    f"{_WEATHER}2019.gri": "49a86fb5b7b5a512da1650f3c561cdbb9f5d3b8e67b6f2593ec71f8cbaecaad7",
    f"{_WEATHER}2020.grd": "c17ba5e31c7796e4c23356535b35bf633cf1bbca227241d60bfa8cf3d7f3cef6",
    f"{_WEATHER}2020.gri": "990d1b47675784b0d15cc6a6cc64ea26532298621dca5d1d4229cdbdd1d6b213",
    f"{_WEATHER}2021.grd": "4975589ae5aeaa662bf866afe661763bbad086682e10da915493184627583be1",
    f"{_WEATHER}2021.gri": "e401a8cd36d5327ae674e4cefd1cd4244ba3826060bef263fcc0cf27c37533ee",
    f"{_WEATHER}2022.grd": "7bcb057493ccae288f338574c4994ed89d91276e50c14472020e7a59d10019d7",
    f"{_WEATHER}2022.gri": "c1112626caaa3ce5017d9415a4c98b688fbe8230d2e7a953b5107df4a7cf4950",
}
YODER = RemoteFiles(
    "joshua_tree",
    f"{GITHUB}/JBYoderLab/SDMs_with_BARTs/9f5f613fc618015816b74d0b25320a7d15c10fb3/data/",
    _CHECKSUMS,
)
FOLIUM = RemoteFiles(
    "joshua_tree",
    f"{GITHUB}/python-visualization/folium-example-data/94501855aaec5587d5f08471616a3b306dcc1f19/",
    {"us_states.json": "6a55b5314c49a6c62e20caadd08e30405f7bb20fe280082e1d6b1615dead6546"},
)
_QUANTITIES = {
    "ppt": ("Precipitation", "mm"),
    "tmax": ("Maximum temperature", "°C"),
    "tmin": ("Minimum temperature", "°C"),
    "vpdmax": ("Maximum VPD", "hPa"),
    "vpdmin": ("Minimum VPD", "hPa"),
}
_PERIODS = {
    "Y0": "that year",
    "Y1": "a year before",
    "Y2": "two years before",
    "Y0Y1": "change that year",
    "Y1Y2": "change a year before",
}
_LABELS = {
    quantity + period: {"long_name": f"{name} {when}", "units": units}
    for quantity, (name, units) in _QUANTITIES.items()
    for period, when in _PERIODS.items()
}


def joshua_tree_occurrences() -> pd.DataFrame:
    """5,071 records of *Yucca brevifolia* and *Y. jaegeriana*: longitude ``x``, latitude ``y``.

    From doi:10.5061/dryad.6s67t, iNaturalist and field notes.

    Examples
    --------
    >>> import bayesdm as bd
    >>> len(bd.datasets.joshua_tree_occurrences())
    5071
    """
    records = pd.read_csv(YODER.fetch("JT_obs.txt"), sep="\t")
    records = records.rename(columns={"lon": "x", "lat": "y"})
    records.attrs = {"coordinates": ["x", "y"], "crs": parse_crs(LONLAT).to_wkt()}
    return records


def joshua_tree_layers() -> xr.Dataset:
    """25 weather layers derived from PRISM, on 168 x 168 cells, for each ``time`` of 2018-2022.

    In their names ``Y0`` is that year, ``Y1`` the year before, and ``Y0Y1`` the difference. VPD
    is the vapour pressure deficit.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.datasets.joshua_tree_layers()["pptY0"].shape
    (5, 168, 168)
    """
    for year in _YEARS:
        YODER.fetch(f"{_WEATHER}{year}.gri")
    files = {year: YODER.fetch(f"{_WEATHER}{year}.grd") for year in _YEARS}
    layers = open_layers(files, crs=LONLAT)
    for name, layer in layers.items():
        layer.attrs |= _LABELS[str(name)]
    return layers


def joshua_tree_climate() -> xr.Dataset:
    """The mean of `joshua_tree_layers` over its five years.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.datasets.joshua_tree_climate()["pptY0"].shape
    (168, 168)
    """
    return joshua_tree_layers().mean("time", skipna=False, keep_attrs=True)


def joshua_tree_flowering() -> pd.DataFrame:
    """2,632 records of flowering (``flr``) from 2008 to 2022, with the 25 weather predictors.

    From Yoder et al. (2024), doi:10.1111/ele.14478. Records of flowering dated 2018.5 are left
    out and ``year`` is rounded down, as in the course that the file comes from.

    Examples
    --------
    >>> import bayesdm as bd
    >>> len(bd.datasets.joshua_tree_flowering())
    2632
    """
    table = pd.read_csv(YODER.fetch("JT_flowering_obs_climate.csv"))
    table = table[~((table["year"] == 2018.5) & table["flr"])]
    table = table.assign(year=np.floor(table["year"]).astype(int))
    table = table[table["year"].between(2008, 2022)].reset_index(drop=True)
    table.attrs = {
        "coordinates": ["lon", "lat"],
        "crs": parse_crs(LONLAT).to_wkt(),
        "bookkeeping": ["type", "year"],
        "labels": deepcopy(_LABELS),
    }
    return table


def us_states() -> "geopandas.GeoDataFrame":
    """Coarse outlines of the 50 United States, named in the column ``state``.

    Examples
    --------
    >>> import bayesdm as bd
    >>> len(bd.datasets.us_states())
    50
    """
    import geopandas

    states = geopandas.read_file(FOLIUM.fetch("us_states.json"))
    return states.rename(columns={"name": "state"})[["state", "geometry"]]
