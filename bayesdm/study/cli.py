"""The command line. The library is imported inside each command, so that --help is quick."""

import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option, Typer, echo

from bayesdm.study.terminal import cluster, guarded, say

app = Typer(
    help="Bayesian species distribution models, from occurrences and rasters to a report.",
    add_completion=False,
    no_args_is_help=True,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Cores = Annotated[int | None, Option(min=1, help="Cores to use. By default all of them.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on the Dask cluster with this scheduler.")
]
Like = Annotated[str | None, Option(metavar="FILE", help="Put all layers on this file's grid.")]
Area = Annotated[str | None, Option(metavar="FILE", help="Cut the layers to these polygons.")]
Quiet = Annotated[bool, Option("--quiet", "-q", help="Show no progress.")]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        echo(f"bayesdm {version('bayesdm')}")
        raise Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


@app.command()
def init(
    occurrences: Annotated[Path | None, Argument(help="Your file of records.")] = None,
    layers: Annotated[list[str] | None, Argument(help="Raster files, folders or globs.")] = None,
    example: Annotated[
        bool, Option("--example", help="Write simulated records and layers to study instead.")
    ] = False,
    out: Annotated[Path, Option(help="The study file to write.")] = Path("study.toml"),
    x: Annotated[str | None, Option(help="The column of longitudes or eastings.")] = None,
    y: Annotated[str | None, Option(help="The column of latitudes or northings.")] = None,
    crs: Annotated[str | None, Option(help="The CRS of the records, such as EPSG:32611.")] = None,
    layers_crs: Annotated[str | None, Option(help="The CRS of layers that record none.")] = None,
    amount: Annotated[
        str | None, Option(help="A survey's column of counts or densities, to model those.")
    ] = None,
    like: Like = None,
    area: Area = None,
    sheet: Annotated[str | None, Option(help="The sheet or GIS layer of the records.")] = None,
    decimal: Annotated[str | None, Option(help="The records' decimal mark.")] = None,
    encoding: Annotated[str | None, Option(help="The records' encoding, if not UTF-8.")] = None,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace existing files.")] = False,
) -> None:
    """Write a commented study file for your records and layers."""
    with guarded():
        if (occurrences or layers) if example else not (occurrences and layers):
            raise ValueError(
                "Give records and layers, as in `bayesdm init records.csv climate/`, or else "
                "--example alone."
            )
        from bayesdm.study.scaffold import write_example, write_study_file

        if occurrences and layers:
            reading: dict[str, Any] = {"x": x, "y": y, "crs": crs, "sheet": sheet}
            reading |= {"decimal": decimal, "encoding": encoding}
            reading |= {"presence": amount, "keep": [amount]} if amount else {}
            opening = {"crs": layers_crs, "like": like, "area": area}
            echo(write_study_file(out, occurrences, layers, reading, opening, overwrite))
        else:
            echo(write_example(out, overwrite))
        typed = f'"{out}"' if " " in str(out) else out
        echo(f"Wrote {out}. Look it over, then: bayesdm run {typed}")


@app.command()
def run(
    study: Annotated[Path, Argument(help="The study file.")] = Path("study.toml"),
    out: Annotated[
        Path | None, Option(metavar="DIR", help="The folder of results. By default results/NAME.")
    ] = None,
    check: Annotated[bool, Option("--check", help="Only look for mistakes in the file.")] = False,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Use a folder that holds another study or other files.")
    ] = False,
    cores: Cores = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Run a study: write its fits, maps, tables and report. Finished steps are kept."""
    with guarded():
        if check:
            from bayesdm.study.planning import plan_study

            plan_study(study)
            echo(f"No mistake was found in {study}.")
            return
        from bayesdm.study.runner import run_study

        with cluster(scheduler):
            result = run_study(
                study,
                out,
                overwrite=overwrite,
                cores=cores,
                progressbar=not quiet and sys.stderr.isatty(),
                say=None if quiet else say,
            )
    for message in result.warnings:
        say(f"Warning: {message}")
    for message in result.failures:
        say(f"Error: {message}")
    if result.report:
        echo(f"The report is {result.report}")
    if result.failures:
        raise Exit(1)


@app.command()
def predict(
    fit: Annotated[Path, Argument(help="A saved fit, such as results/NAME/bart/fit.nc.")],
    layers: Annotated[list[str], Argument(help="Raster files, folders or globs.")],
    out: Annotated[Path, Option(metavar="FILE", help="The .tif or .zarr to write.")],
    ci_prob: Annotated[float, Option(help="The probability within the interval.")] = 0.9,
    scale: Annotated[str, Option(help="'response' or 'link'.")] = "response",
    component: Annotated[
        str | None, Option(help="A part of an occupancy model, a hurdle or an ensemble.")
    ] = None,
    group: Annotated[str | None, Option(help="Put every cell in this group.")] = None,
    no_group: Annotated[bool, Option("--no-group", help="Leave out grouped terms.")] = False,
    no_field: Annotated[bool, Option("--no-field", help="Leave out the spatial field.")] = False,
    fixed: Annotated[
        list[str] | None,
        Option(metavar="NAME=VALUE", help="Give every cell this value, as of an effort or a year."),
    ] = None,
    rename: Annotated[
        list[str] | None, Option(metavar="OLD=NEW", help="Give a layer its name in the fit.")
    ] = None,
    crs: Annotated[str | None, Option(help="The CRS of files that record none.")] = None,
    nodata: Annotated[list[float] | None, Option(help="A further value for no data.")] = None,
    like: Like = None,
    area: Area = None,
    extrapolate: Annotated[
        list[str] | None,
        Option(metavar="LAYER", help="A layer that is meant to lie beyond its training range."),
    ] = None,
    cores: Cores = None,
    scheduler: Scheduler = None,
    quiet: Quiet = False,
) -> None:
    """Project a saved fit onto layers of any size."""
    with guarded():
        names = _pairs(rename, "--rename takes OLD=NEW, such as --rename wc2.1_bio_1=bio1.")
        values = _pairs(fixed, "--fixed takes NAME=VALUE, such as --fixed hooks=100.")
        from bayesdm.study.projecting import project

        with cluster(scheduler):
            notes = project(
                fit,
                layers,
                out,
                {"rename": names, "crs": crs, "nodata": nodata, "like": like, "area": area},
                extrapolate or [],
                {name: _number_or_label(value) for name, value in values.items()},
                component=component,
                include_field=not no_field,
                ci_prob=ci_prob,
                scale=scale,
                group=group,
                include_group=not no_group,
                cores=cores,
                progressbar=not quiet and sys.stderr.isatty(),
            )
        echo("\n".join([*notes, f"Wrote {out}"]))


def _pairs(given: list[str] | None, usage: str) -> dict[str, str]:
    if not all("=" in pair for pair in given or ()):
        raise ValueError(usage)
    return dict(pair.split("=", 1) for pair in given or ())


def _number_or_label(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text
