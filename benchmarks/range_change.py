"""The time and memory of `range_change` for many futures on a million cells.

    python benchmarks/range_change.py [--models 5] [--scenarios 3] [--periods 4] [--dask]

The futures are GeoTIFFs, opened by one pattern. Writing them and fitting are not timed.
"""

import argparse
import contextlib
import itertools
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import bayesdm as bd

NAMES = ["bio1", "bio4", "bio12", "bio17"]
DISPERSAL = {
    "unlimited": {},
    "total": {"dispersal_km": 50},
    "rate": {"dispersal_km_per_year": 1, "start_year": 2020},
}


def prepare(folder, options):
    now = bd.datasets.virtual_landscape((options.side, options.side))[NAMES]
    now = now.fillna(now.mean())  # so that every cell is predicted
    bd.write_raster(now, folder / "now.tif", progressbar=False)
    sizes = options.models, options.scenarios, options.periods
    for model, scenario, period in itertools.product(*map(range, sizes)):
        warming = (0.8 + 0.1 * model) * (1 + 0.5 * scenario) * (0.5 + 0.4 * period)
        file = folder / f"m{model}_s{scenario}_{2030 + 20 * period}.tif"
        bd.write_raster(now.assign(bio1=now["bio1"] + warming), file, progressbar=False)
    model = bd.BART("presence ~ " + " + ".join(NAMES))
    fit = model.fit(bd.datasets.virtual_survey(1000), random_seed=0, progressbar=False)
    bd.save(fit, folder / "fit.nc")


def measure(folder, options):
    cluster = contextlib.nullcontext()
    if options.dask:
        from dask.distributed import Client

        cluster = Client(n_workers=options.cores, threads_per_worker=1, dashboard_address=None)
    import dask

    with dask.config.set(num_workers=options.cores), cluster:
        started = time.perf_counter()
        fit, now = bd.load(folder / "fit.nc"), bd.open_layers(folder / "now.tif")
        futures = bd.open_layers(folder / "{gcm}_{scenario}_{period}.tif", chunks=512)
        settings = DISPERSAL[options.dispersal] | {"cores": options.cores, "progressbar": False}
        change = bd.range_change(fit, now, futures, pool="gcm", **settings)
        seconds = time.perf_counter() - started
    own, workers = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    processor = sum(one.ru_utime + one.ru_stime for one in (own, workers))
    print(change["percent"].sel(change="net").to_pandas().round(1))
    print(
        f"{change.sizes['draw']} draws; {seconds:.0f} s, {processor:.0f} s of processor time; "
        f"{own.ru_maxrss / 2**20:.2f} GB, and {workers.ru_maxrss / 2**20:.2f} GB in a worker"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    counts = {"models": 5, "scenarios": 3, "periods": 4, "side": 1000, "cores": 2}
    for name, default in counts.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--dispersal", choices=DISPERSAL, default="total")
    parser.add_argument("--dask", action="store_true", help="On a client of local processes.")
    parser.add_argument("--folder", type=Path, help="Keeps the files for another run.")
    options = parser.parse_args()
    warnings.simplefilter("ignore", UserWarning)
    if options.folder and (options.folder / "fit.nc").exists():
        return measure(options.folder, options)
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.folder or Path(scratch)
        prepare(folder, options)
        # In a new process, whose peak memory is that of the comparison alone.
        subprocess.run([sys.executable, *sys.argv, "--folder", folder], check=True)


if __name__ == "__main__":
    main()
