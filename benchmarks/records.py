"""Reading, thinning, joining and labelling many records, against pandas reading the file.

python benchmarks/records.py
"""

import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from peers import main, show, timed

import bayesdm as bd


def write_records(path, count):
    """Records of 2,000 species over the virtual landscape, a tenth of them at one spot."""
    rng = np.random.default_rng(0)
    places = rng.uniform([0, 38], [16, 50], (count, 2)).round(5)
    places[::10] = places[0]
    table = pd.DataFrame(places, columns=["decimalLongitude", "decimalLatitude"])
    table["species"] = rng.choice([f"Species {number}" for number in range(2000)], count)
    table["eventDate"] = rng.choice(pd.date_range("2000", "2020").astype(str), count)
    table.to_csv(path, index=False)


def seconds_by_step(path, layers):
    seconds = {"pandas.read_csv": timed(lambda: pd.read_csv(path))[1]}
    records, seconds["read_occurrences"] = timed(
        lambda: bd.read_occurrences(path, species="all", keep="species", year="eventDate")
    )
    pooled = records.drop(columns="species")
    steps = {
        "thin_records": lambda: bd.thin_records(pooled, distance_km=5),
        "thin_records, each species": lambda: bd.thin_records(records, distance_km=5),
        "training_table": lambda: bd.training_table(pooled, layers),
        "training_table, by species": lambda: bd.training_table(records, layers, by="species"),
        "label_points": lambda: bd.label_points(pooled, bd.datasets.virtual_regions()),
    }
    return seconds | {name: timed(step)[1] for name, step in steps.items()}


def many_records():
    """Processor seconds, with eight layers of two million cells."""
    layers, rows = bd.datasets.virtual_landscape((1200, 1600)), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "records.csv"
        for count in (100_000, 1_000_000):
            write_records(path, count)
            rows.append({"records": count} | seconds_by_step(path, layers))
    show(rows)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(many_records)
