"""What users wait for around the sampler, in alternating runs against another checkout of bayesdm.

python benchmarks/waits.py ../older-checkout [name ...]

Times are processor seconds on one core. Both checkouts run the other one's study files.
"""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from peers import show, vector_width

PRELUDE = """
import time, warnings, bayesdm as bd
warnings.simplefilter("ignore")
layers = bd.datasets.virtual_landscape()
table = bd.training_table(bd.datasets.virtual_occurrences(layers), layers, random_seed=1)
formula = "presence ~ bio1 + bio4 + bio12 + bio17 + soil"
def fit(model, table=table): return model.fit(table, random_seed=1, progressbar=False)
def report(work):
    work()
    start = time.process_time()
    work()
    print(time.process_time() - start)
"""
# Each prints its own time, or else is timed whole.
SCRIPTS = {
    "first_map": "bd.predict(fit(bd.BART(formula)), layers)",
    "regression_map": """
idata, cells = fit(bd.Logistic(formula)), bd.datasets.virtual_landscape((380, 505))
report(lambda: bd.predict(idata, cells))""",
    "field_map": """
parts = bd.Logistic("BTBW ~ poly(elevation, 2) + field()"), bd.Logistic("BTBW ~ day + minute")
idata = fit(bd.Occupancy(*parts, site="site"), bd.datasets.hubbard_brook_visits())
cells = bd.datasets.hubbard_brook_layers()
report(lambda: bd.predict(idata, cells))""",
    "shelf_life": """
idata, years = fit(bd.BART(formula)), bd.datasets.virtual_landscape((48, 48), range(2020, 2050))
report(lambda: bd.shelf_life(bd.forecast(idata, years, env_noise={"bio1": 0.5, "bio12": 40})))""",
}
STUDIES = ("virtual_species", "hubbard_brook", "pacific_cod")


def cpu_seconds(checkout, code, *arguments, **environment):
    with tempfile.TemporaryDirectory() as folder:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        printed = subprocess.run(
            [sys.executable, "-c", code, *arguments],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(checkout), **environment},
            check=True,
            stdout=subprocess.PIPE,
        ).stdout
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
    whole = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return float(printed) if printed and not arguments else whole


def seconds(name, checkout, other):
    if name in STUDIES:
        study = str(other / "models" / f"{name}.toml")
        launch = "from bayesdm.study.cli import app; app()"
        return cpu_seconds(checkout, launch, "run", study, "--out", "results", "--quiet")
    if name != "first_map":
        return cpu_seconds(checkout, PRELUDE + SCRIPTS[name])
    with tempfile.TemporaryDirectory() as empty:
        return cpu_seconds(checkout, PRELUDE + SCRIPTS[name], NUMBA_CACHE_DIR=empty)


if __name__ == "__main__":
    os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
    other, this = Path(sys.argv[1]).resolve(), Path(__file__).resolve().parents[1]
    rows = []
    for name in sys.argv[2:] or [*SCRIPTS, *STUDIES]:
        old, new = (seconds(name, checkout, other) for checkout in (other, this))
        rows.append({"work": name, "other": old, "this": new, "times as fast": old / new})
    print(f"{vector_width()}-bit vectors")
    show(rows)
