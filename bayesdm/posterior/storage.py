"""Saving a fit to netCDF, and loading it."""

import os
import threading
from collections.abc import Iterable
from pathlib import Path

import xarray as xr

from bayesdm.posterior.community.joint import CommunityFit
from bayesdm.posterior.fit import Fit, level_fits
from bayesdm.posterior.formats import current
from bayesdm.posterior.species.effects import factor_fits
from bayesdm.posterior.species.views import is_community
from bayesdm.support.files import atomic_path

_COMPRESSED = {"zlib": True, "complevel": 1, "shuffle": True, "fletcher32": True}
_ONE_AT_A_TIME = threading.Lock()  # Dask has one configuration for all threads.


def save(idata: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a fit to a compressed netCDF file, which appears whole or not at all.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import tempfile
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bd.save(fit, f"{folder}/fit.nc")
    ...     again = bd.load(f"{folder}/fit.nc")
    >>> again["posterior"]["beta"].equals(fit["posterior"]["beta"])
    True
    """
    import dask

    idata = current(idata)
    encoding = {
        node.path: {
            name: dict(_COMPRESSED)
            for name, array in node.data_vars.items()
            if array.dtype.kind in "fiu" and array.size > 1
        }
        for node in idata.subtree
    }
    # HDF5 crashes the process when a disk fills under it, so it writes to memory.
    # Python 3.12 crashes on a view of that memory in a traceback, so it is copied.
    # Under a Dask client, xarray would ask the cluster to lock that memory, which it cannot.
    with _ONE_AT_A_TIME, dask.config.set(scheduler="synchronous"):
        content = bytes(idata.to_netcdf(engine="h5netcdf", encoding=encoding))
    with atomic_path(path) as scratch:
        scratch.write_bytes(content)


def load(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a fit written by `save` or by `idata.to_netcdf`. No code in the file is run.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import tempfile
    >>> model = bd.Logistic("presence ~ poly(bio1, 2) + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=50, tune=50, random_seed=0)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     bd.save(fit, f"{folder}/fit.nc")
    ...     again = bd.load(f"{folder}/fit.nc")
    >>> again.attrs["family"]
    'bernoulli'
    """
    if not Path(path).is_file():
        raise FileNotFoundError(f"There is no file {os.fspath(path)!r}. Check the path.")
    source = f"The file {os.fspath(path)!r}"
    try:
        with xr.open_datatree(path, engine="h5netcdf") as opened:
            idata = current(opened, source).load()
        for fit in _fits_within(idata):
            _ = fit.forest, fit.rows
    except (OSError, LookupError, RuntimeError, TypeError) as error:
        raise ValueError(
            f"{source} is not a whole bayesdm fit: it is cut short, damaged or of another kind "
            f"({error}). Copy it again, or fit the model again."
        ) from error
    return idata


def _fits_within(idata: xr.DataTree) -> Iterable[Fit]:
    if is_community(idata):
        return factor_fits(CommunityFit(idata).sites)
    return map(Fit, level_fits(idata).values() if "by" in idata.attrs else [idata])
