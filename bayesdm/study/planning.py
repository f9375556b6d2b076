"""Opening all that a study file names, and finding every mistake in it, before any work starts."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd
import xarray as xr

import bayesdm as bd
from bayesdm.forecasting.ranges.futures import at_a_rate
from bayesdm.geo.crs import layers_crs
from bayesdm.geo.dimensions import extra_dims
from bayesdm.geo.layers import ensure_layers
from bayesdm.geo.resampling import NoOverlapError
from bayesdm.study import schema
from bayesdm.study.checks import Checks
from bayesdm.study.mistakes import INPUT_ERRORS, Mistakes
from bayesdm.study.models import parts_of, specifications
from bayesdm.study.names import file_names
from bayesdm.study.periods import along_time, in_order_of_time, last_period
from bayesdm.study.plan import StudyPlan
from bayesdm.study.reading import parse_study, read_text
from bayesdm.study.records import background_design, described, read_species, wanted_species
from bayesdm.study.sources import (
    Sources,
    legends,
    noise_by_step,
    with_fixed,
    with_legends,
)
from bayesdm.support.labels import listing, require_names


def plan_study(path: Path) -> tuple[StudyPlan, dict[str, pd.DataFrame]]:
    """The plan, and the rows of each species. One error lists every mistake that was found."""
    mistakes, text = Mistakes(path.name), read_text(path)
    study = parse_study(text, mistakes)
    sources = Sources(path.absolute().parent)
    _open_traits(study, sources, mistakes)
    models = specifications(study, mistakes)
    sources = replace(sources, labels=_label_columns(models))
    plan = StudyPlan(path.absolute(), text, study, models, sources)
    _check_communities(plan, mistakes)
    _open_layers(plan, mistakes)
    for name, section in study.projections.items():
        _open_projection(plan, name, section, mistakes)
    species, columns = _open_records(plan, mistakes)
    _open_outlines(plan, mistakes)
    checks = Checks(plan, mistakes)
    if columns is None or (study.occurrences and plan.layers is None):
        checks.without_records()
    else:
        checks.names(columns)
        checks.units(list(species.values()))
    mistakes.raise_any()
    # Named among all the species of the file, so that a run of a few uses the same folders.
    plan.folders = {name: f"{file}/" if name else "" for name, file in file_names(species).items()}
    wanted = wanted_species(study.table or study.occurrences, species)
    return plan, {name: species[name] for name in wanted}


def _open_traits(study: schema.Study, sources: Sources, mistakes: Mistakes) -> None:
    """Put each table of traits in place of its path."""
    for name, section in study.models.items():
        if isinstance(source := (settings := section.model_extra or {}).get("traits"), str):
            del settings["traits"]
            with mistakes.at("models", name, "traits"):
                settings["traits"] = bd.read_table(sources.path(source))


def _check_communities(plan: StudyPlan, mistakes: Mistakes) -> None:
    section = plan.study.table or plan.study.occurrences
    for name, model in plan.models.items():
        if not isinstance(model, bd.Community):
            continue
        if plan.study.models[name].select:
            mistakes.add(("models", name, "select"), "This is not for a Community. Leave it out.")
        if name == plan.main_model and plan.study.validation and plan.study.validation.by_lead:
            mistakes.add(("validation", "by_lead"), "This is not for a Community. Leave it out.")
        if section and not section.has_species:
            remedy = "Name them with `species_column` or `species_columns`."
            mistakes.add(("models", name, "model"), f"A Community needs several species. {remedy}")


def _label_columns(models: dict[str, bd.Specification]) -> set[str]:
    """The columns whose values are names, so that plot 1.10 is not plot 1.1."""
    names = {getattr(model, "site", None) or "" for model in models.values()}
    for part in (part for model in models.values() for part in parts_of(model)):
        groups = (term for term in part.formula.terms if term.role == "group")
        names |= {*part.formula.categorical, *(n for term in groups for n in term.optional_columns)}
    return names - {""}


def _open_records(
    plan: StudyPlan, mistakes: Mistakes
) -> tuple[dict[str, pd.DataFrame], pd.DataFrame | None]:
    study, sources = plan.study, plan.sources
    key = "table" if study.table else "occurrences"
    species, columns = read_species(plan, key, mistakes)
    if study.survey:
        plan.surveys = read_species(plan, "survey", mistakes)[0]
        if species and plan.surveys and species.keys().isdisjoint(plan.surveys):
            mistakes.add(
                ("survey", "species_column"),
                "The survey has none of the records' species. Name the species in both, or in "
                "neither.",
            )
    if study.background:
        plan.background = background_design(plan, study.background, mistakes)
    if study.table and study.table.background:
        with mistakes.at("table", "background"):
            rows = sources.rows(study.table.background, study.table)
            plan.background_rows = described(rows, study.table, plan.layers)
    return species, columns


def _open_layers(plan: StudyPlan, mistakes: Mistakes) -> None:
    section, sources = plan.study.layers, plan.sources
    if section:
        plan.layers = plan.mapped = _rasters(section, sources.layers, mistakes, "layers")
    for name, region in plan.study.regions.items():
        with mistakes.at("regions", name, "source"):
            plan.regions[name] = sources.polygons(region.source)
        if plan.mapped is not None and name in plan.regions:
            with mistakes.at("regions", name):
                if name in plan.mapped:
                    raise ValueError("A layer already has this name. Choose another.")
                plan.mapped = _with_region(plan, plan.mapped, name)
    if section and plan.mapped is not None:
        plan.mapped = with_fixed(plan.mapped, section.fixed)
        if not mistakes.under("layers"):
            plan.area = sources.area(section)


def _open_outlines(plan: StudyPlan, mistakes: Mistakes) -> None:
    found = [plan.area, getattr(plan.background, "polygon", None), *plan.regions.values()]
    for source in plan.study.outlines:
        with mistakes.at("outlines"):
            found.append(plan.sources.polygons(source))
    plan.outlines = [polygons for polygons in found if isinstance(polygons, pd.DataFrame)]


def _rasters(
    section: schema.Rasters, open_section: Callable[..., xr.Dataset], mistakes: Mistakes, *key: str
) -> xr.Dataset | None:
    """The layers; or after a mistake, as much of them as can be opened, to check their names."""
    with suppress(*INPUT_ERRORS):
        return open_section(section)
    # Add the keys one by one, to find which is at fault.
    settings, layers = section.given("categorical", "resampling", "area"), None
    section = section.model_copy(update=dict.fromkeys(settings))
    for name, value in ({"source": section.source} | settings).items():
        section = section.model_copy(update={name: value})
        with mistakes.at(*key, name):
            if name == "categorical" and layers is not None:
                require_names(value, layers, "layer")
            layers = open_section(section)
        if mistakes.under(*key):
            break
    return layers


def _with_region(plan: StudyPlan, layers: xr.Dataset, name: str) -> xr.Dataset:
    options = plan.study.regions[name].given("column", "nearest_km")
    return bd.label_cells(layers, plan.regions[name], name=name, **options)


def _open_projection(
    plan: StudyPlan, name: str, section: schema.Projection, mistakes: Mistakes
) -> None:
    key = ("projections", name)
    if training := plan.study.layers:
        nodata = training.nodata if section.nodata is None else section.nodata
        fixed = training.fixed | section.fixed
        section = section.model_copy(update={"nodata": nodata, "fixed": fixed})
    layers = _rasters(section, partial(_transferred, plan), mistakes, *key)
    if layers is None or plan.layers is None:
        return
    layers = in_order_of_time(ensure_layers(layers, layers_crs(plan.layers)))
    with mistakes.at(*key, "unchanged"):
        require_names(section.unchanged, plan.layers, "layer")
        if section.unchanged:
            layers = bd.open_layers([layers, _one_map(plan.layers[section.unchanged])], nodata=[])
        for region in plan.regions:
            if not mistakes.under("regions", region):
                layers = _with_region(plan, layers, region)
        layers = with_legends(layers, legends(plan.layers))
        plan.projections[name] = with_fixed(layers, section.fixed)
    _check_range_change(section, plan.layers, layers, mistakes, *key)
    if section.shelf_life:
        with mistakes.at(*key, "shelf_life"):
            dated = along_time(layers)
            for predictor, sd in section.shelf_life.env_noise.items():
                with mistakes.at(*key, "shelf_life", "env_noise", predictor):
                    noise_by_step(sd, dated)


def _check_range_change(
    section: schema.Projection, now: xr.Dataset, later: xr.Dataset, mistakes: Mistakes, *key: str
) -> None:
    with mistakes.at(*key, "pool"):
        require_names(section.pool or (), extra_dims(later), "dimension")
    for role, layer in section.given("barriers", "elevation").items():
        with mistakes.at(*key, role):
            require_names([layer], [*later, *now], "layer")
    if (rate := section.dispersal_km_per_year) is not None:
        with mistakes.at(*key, "dispersal_km_per_year"):
            at_a_rate(rate, section.dispersal_km, section.start_year, last_period(now), later)


def _transferred(plan: StudyPlan, section: schema.Projection) -> xr.Dataset:
    """A projection's layers on the training grid, unless they are of another region."""
    training = plan.study.layers
    if section.like is None and training and plan.layers is not None:
        shared = {} if section.area else {"area": training.area}
        if section.resampling is None and isinstance(training.resampling, str):
            shared["resampling"] = training.resampling
        with suppress(NoOverlapError):
            return plan.sources.layers(section.model_copy(update=shared), plan.layers)
    return plan.sources.layers(section)


def _one_map(layers: xr.Dataset) -> xr.Dataset:
    """Layers such as soil, which [layers] repeats for each of its years."""
    first = layers.isel(dict.fromkeys(extra_dims(layers), 0), drop=True)
    for name, layer in layers.items():
        if extra_dims(layer) and not layer.variable.broadcast_equals(first[name].variable):
            raise ValueError(
                f"Layer {name!r} changes along {listing(extra_dims(layer))} in [layers], so it "
                "cannot be held as it is. Add the file that should stand for it to `source`."
            )
    return first
