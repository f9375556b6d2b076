"""Run every timing benchmark, one after another. Leave the machine idle meanwhile."""

import subprocess
import sys
from pathlib import Path

SCRIPTS = [
    "samplers.py",
    "likelihoods.py",
    "random_intercepts.py",
    "own_model.py",
    "partial_dependence.py",
    "cart.py speed",
    "regression.py",
    "spatial_field.py cod mixing scale",
    "composites.py",
    "indices.py 1000000 2",
    "many_species.py",
    "communities.py",
    "repeat_surveys.py",
    "fields_in_time.py indices",
    "range_change.py",
    "shelf_life.py",
    "records.py",
    "layers.py",
    "scale.py",
    "interrupts.py",
    "features.py",
]

if __name__ == "__main__":
    for script in SCRIPTS:
        print(f"\n== {script}", flush=True)
        subprocess.run([sys.executable, *script.split()], cwd=Path(__file__).parent, check=True)
