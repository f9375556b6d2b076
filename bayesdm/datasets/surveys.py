"""Two real surveys, read from the R packages sdmTMB and spOccupancy that publish them (GPL-3)."""

import warnings
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.datasets.downloading import GITHUB, RemoteFiles
from bayesdm.geo.crs import parse_crs
from bayesdm.geo.opening import open_layers

SDMTMB = RemoteFiles(
    "surveys",
    f"{GITHUB}/sdmTMB/sdmTMB/f96890a6022498f1a5cbe1b66a39c9a11fb7b51e/data/",
    {
        "pcod.rda": "b38b59dafb75b10c5008d01f8dcf9aace4002edf3a5e1f4699f760a63d75ec6c",
        "qcs_grid.rda": "a158d1d3241cfca62b8652c90177ba2789316e812460cf9004f437406ff10a54",
    },
)
SPOCCUPANCY = RemoteFiles(
    "surveys",
    f"{GITHUB}/biodiverse/spOccupancy/d2942b91e33d9bb073a8aa8ca86db22f4fbf729e/data/",
    {
        "hbef2015.rda": "61de0f8bb808cc772880726835490ae85b7893b19bbceadfdade896471e3659e",
        "hbefElev.rda": "7bedd2b4ef009c296171fa327fe5ccdd50be0962c39e69ae6bbfe8e09edb4bc7",
    },
)
_COD_CRS = "EPSG:32609"  # UTM zone 9 north, which sdmTMB gives in km
_BIRD_CRS = "EPSG:26919"  # UTM zone 19 north


def pacific_cod_tows() -> pd.DataFrame:
    """2,143 trawl tows for Pacific cod in Queen Charlotte Sound, from 2003 to 2017.

    The survey is Fisheries and Oceans Canada's. A tow has its ``year``, its ``depth`` in m,
    whether cod were ``present``, and their ``density`` in kg/km². It lies at ``lon`` and ``lat``,
    and at ``x`` and ``y`` in metres of EPSG:32609.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.datasets.pacific_cod_tows().shape
    (2143, 8)
    """
    tows = _r_object(SDMTMB, "pcod").reset_index(drop=True)
    tows = tows.assign(x=1000 * tows["X"], y=1000 * tows["Y"])
    tows = tows[["year", "lon", "lat", "x", "y", "depth", "present", "density"]]
    tows = tows.astype({"year": int, "present": int})
    return _placed(tows, _COD_CRS, bookkeeping=["year", "lon", "lat"])


def pacific_cod_layers() -> xr.Dataset:
    """The ``depth`` of the surveyed part of Queen Charlotte Sound, in cells of 2 km.

    Examples
    --------
    >>> import bayesdm as bd
    >>> int(bd.datasets.pacific_cod_layers()["depth"].count())
    7314
    """
    cells = _r_object(SDMTMB, "qcs_grid")
    return _layer_in_metres("depth", cells["depth"], 1000 * cells["X"], 1000 * cells["Y"], _COD_CRS)


def hubbard_brook_visits() -> pd.DataFrame:
    """1,106 point counts of birds in 2015: up to three visits to each of 373 sites.

    From Rodenhouse and Sillett (2019), doi:10.6073/pasta/faca2b2cf2db9d415c39b695cc7fc217. A
    ``site`` has its ``elevation`` in m, and ``x`` and ``y`` in EPSG:26919. A ``visit`` has its
    ``day`` of the year and its ``minute`` after midnight. Twelve columns, named by four-letter
    codes such as ``OVEN`` for the ovenbird, are 1 where that bird was detected.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.datasets.hubbard_brook_visits()["site"].nunique()
    373
    """
    survey = _r_object(SPOCCUPANCY, "hbef2015")
    detected, conditions = survey["y"], survey["det.covs"]  # over (bird, site, visit)
    site, visit = np.nonzero(detected.notnull().values.all(axis=0))
    columns = {
        "site": site + 1,
        "visit": visit + 1,
        "x": survey["coords"].values[site, 0],
        "y": survey["coords"].values[site, 1],
        "elevation": survey["occ.covs"].values[site, 0],
        "day": conditions["day"][site, visit].astype(int),
        "minute": conditions["tod"][site, visit].astype(int),
    }
    for bird, seen in zip(detected[detected.dims[0]].values, detected.values, strict=True):
        columns[str(bird)] = seen[site, visit].astype(int)
    return _placed(pd.DataFrame(columns), _BIRD_CRS, bookkeeping=["site", "visit"])


def hubbard_brook_layers() -> xr.Dataset:
    """The ``elevation`` of Hubbard Brook Experimental Forest, from the National Elevation Dataset.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.datasets.hubbard_brook_layers()["elevation"].shape
    (169, 386)
    """
    cells = _r_object(SPOCCUPANCY, "hbefElev")
    return _layer_in_metres(
        "elevation", cells["val"], cells["Easting"], cells["Northing"], _BIRD_CRS
    )


def _r_object(source: RemoteFiles, name: str) -> Any:
    import rdata

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Missing constructor for R class")  # a tibble's
        return rdata.read_rda(source.fetch(f"{name}.rda"))[name]


def _placed(table: pd.DataFrame, crs: str, bookkeeping: list[str]) -> pd.DataFrame:
    table.columns = pd.Index(map(str, table.columns))
    table.attrs = {
        "coordinates": ["x", "y"],
        "crs": parse_crs(crs).to_wkt(),
        "bookkeeping": bookkeeping,
    }
    return table


def _layer_in_metres(
    name: str, values: pd.Series, x: pd.Series, y: pd.Series, crs: str
) -> xr.Dataset:
    layer = values.set_axis(pd.MultiIndex.from_arrays([y, x], names=["y", "x"])).to_xarray()
    return open_layers(layer.rename(name).assign_attrs(units="m"), crs=crs).load()
