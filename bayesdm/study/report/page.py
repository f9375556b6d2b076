"""Writing the report, and for many species, a table of them."""

import base64
import datetime
import hashlib
import inspect
from collections import defaultdict
from importlib.metadata import version
from importlib.resources import files
from typing import Any

import jinja2
import pandas as pd
import xarray as xr

from bayesdm.geo.dimensions import extra_dims, step_labels
from bayesdm.geo.grid import Grid
from bayesdm.plot.names import mean_name, sentence
from bayesdm.study.failures import told_once
from bayesdm.study.folder import LOG, REPORT, SPECIES_TABLE, Folder
from bayesdm.study.outputs import as_csv, write_summary
from bayesdm.study.plan import StudyPlan
from bayesdm.study.report import wording
from bayesdm.study.report.doubts import doubts, has_alike_residuals, shared_doubts
from bayesdm.study.report.findings import beyond_the_range, findings, shelf_life_rule
from bayesdm.study.report.overview import overview_row
from bayesdm.study.report.results import Results
from bayesdm.study.report.trust import ranks
from bayesdm.study.sources import PROVENANCE
from bayesdm.study.steps import Outcome
from bayesdm.validate.scoring import LOWER_IS_BETTER


def write_report(
    plan: StudyPlan, outcomes: list[Outcome], together: Outcome, notes: list[str], folder: Folder
) -> bool:
    """Unless nothing was fitted. `together` has the steps that join all the species."""
    species = [Results(plan, outcome) for outcome in outcomes]
    if not any(results.fits for results in species):
        return False
    ranked = zip(species, ranks(species), strict=True)
    overview = [overview_row(results, rank) for results, rank in ranked if results.outcome.species]
    if overview:
        table = pd.DataFrame(overview).dropna(axis=1, how="all")
        write_summary(folder, SPECIES_TABLE, as_csv(table.convert_dtypes()))
    script = files(__package__).joinpath("templates", "species.js").read_text("utf-8")
    page = _template().render(
        plan=plan,
        study=plan.study,
        species=species,
        together=together,
        overview=overview,
        notes=notes,
        grid=None if plan.layers is None else _grid(plan.layers),
        projection_grids={name: _grid(layers) for name, layers in plan.projections.items()},
        script=script,
        script_digest=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=version("bayesdm"),
        today=datetime.date.today().isoformat(),
    )
    write_summary(folder, REPORT, page.encode())
    return True


def _template() -> jinja2.Template:
    loader = jinja2.PackageLoader(__package__)
    environment = jinja2.Environment(loader=loader, autoescape=True)
    environment.filters |= dict(inspect.getmembers(wording, inspect.isfunction), sentence=sentence)
    environment.globals |= {
        "LOWER_IS_BETTER": LOWER_IS_BETTER,
        "PROVENANCE": PROVENANCE,
        "mean_name": mean_name,
        "findings": findings,
        "doubts": doubts,
        "shared_doubts": shared_doubts,
        "beyond_the_range": beyond_the_range,
        "shelf_life_rule": shelf_life_rule,
        "has_alike_residuals": has_alike_residuals,
        "told_once": lambda failures: told_once(failures, LOG),
    }
    return environment.get_template("report.html")


def _grid(layers: xr.Dataset) -> dict[str, Any]:
    grid = Grid.of(layers)
    unit = "°" if grid.is_geographic else f" {grid.crs.axis_info[0].unit_name}" if grid.crs else ""
    sides = (
        f"{side:,.0f}" if side >= 1000 else f"{side:.4g}" for side in (grid.width, grid.height)
    )
    return {
        "shape": grid.shape,
        "bounds": [f"{round(edge, 6):z.8g}" for edge in grid.bounds],
        "cell": " \N{MULTIPLICATION SIGN} ".join(sides) + unit.replace("metre", "m"),
        "crs": grid.crs and grid.crs.name,
        "alignment": _alignment(layers),
        "steps": {dim: step_labels(layers, dim) for dim in extra_dims(layers)},
    }


def _alignment(layers: xr.Dataset) -> list[str]:
    """Sentences on how the layers were cut and resampled, with those treated alike in one."""
    names = defaultdict(list)
    for name, layer in layers.items():
        if "alignment" in layer.attrs:
            names[layer.attrs["alignment"]].append(name)
    done = [f"{wording.series(alike)}: {sentence}" for sentence, alike in names.items()]
    return [*done, layers.attrs["area"]] if "area" in layers.attrs else done
