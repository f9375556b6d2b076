"""A fit on one screen."""

import html
import re
import textwrap
from dataclasses import dataclass

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.ordinal import Ordinal
from bayesdm.models.specification import Specification
from bayesdm.posterior.diagnostics import diagnose, examine_community
from bayesdm.posterior.fit import Fit, level_fits
from bayesdm.posterior.levels import failed_levels, has_levels
from bayesdm.posterior.options import Options
from bayesdm.posterior.parameters import Parameter, parameters_of
from bayesdm.posterior.species.effects import work_shared_by_species
from bayesdm.posterior.species.views import FACTORS, is_community
from bayesdm.posterior.summary import STATISTICS, check_probability, summarise
from bayesdm.support.labels import listing
from bayesdm.validate.effort import is_presence_only

_WIDTH, _MARGIN, _MOST_ROWS = 100, 10, 24
_RANGE = re.compile(r"(^|_)field\w*_range$")


@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary` returns. It shows itself as text, or as HTML in Jupyter."""

    # Sentences by heading.
    facts: dict[str, str]
    parameters: pd.DataFrame
    ci_prob: float
    run_longer: bool

    def __repr__(self) -> str:
        lines = [
            textwrap.fill(
                text, _WIDTH, initial_indent=heading.ljust(_MARGIN), subsequent_indent=" " * _MARGIN
            )
            for heading, text in self.facts.items()
        ]
        if not self.parameters.empty:
            lines += ["", self._shown.to_string(index_names=False), self._caption]
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        facts = "".join(
            f"<dt><b>{html.escape(heading)}</b></dt><dd>{html.escape(text)}</dd>"
            for heading, text in self.facts.items()
        )
        if self.parameters.empty:
            return f"<dl>{facts}</dl>"
        table = self._shown.to_html(border=0, index_names=False)
        return f"<dl>{facts}</dl>{table}<p>{html.escape(self._caption)}</p>"

    @property
    def _shown(self) -> pd.DataFrame:
        return self.parameters.head(_MOST_ROWS).dropna(axis=1, how="all").map(_in_few_digits)

    @property
    def _caption(self) -> str:
        text = f"In the data's units, with {100 * self.ci_prob:g}% intervals."
        if (more := len(self.parameters) - _MOST_ROWS) > 0:
            text += f" The summary's .parameters has {more:,} more."
        return text


@work_shared_by_species()
def summary(idata: xr.DataTree, ci_prob: float = 0.9, *, component: str | None = None) -> Summary:
    """A fit on one screen: the model, the data, the parameters, and whether to run longer.

    Coefficients are on the scale of the link, for one unit of the predictor as the table holds it.

    Returns
    -------
    Summary
        Print it, or leave it last in a notebook's cell. Its `parameters` is a DataFrame of each
        one's `mean`, `sd`, `lower` and `upper`, and `run_longer` is the verdict of `diagnose`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Logistic("presence ~ bio1 + noise1")
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=200, random_seed=0)
    >>> list(bd.summary(fit).parameters.index)
    ['intercept', 'bio1', 'noise1']
    """
    check_probability(ci_prob)
    options = Options(component=component, include_bias=True)
    if not has_levels(idata):
        return _of_one(Fit(idata, options), ci_prob)
    by, fits = idata.attrs["by"], level_fits(idata)
    each = {level: _of_one(Fit(fit, options), ci_prob) for level, fit in fits.items()}
    views = [Fit(fit, options) for fit in fits.values()]
    fewest, most = (f"{end(len(view.y) for view in views):,}" for end in (min, max))
    rows = fewest if fewest == most else f"{fewest} to {most}"
    facts = {name: next(iter(each.values())).facts[name] for name in ("Model", "Family")}
    facts["Data"] = f"A fit for each of {len(fits):,} levels of {by}, to {rows} observations."
    if lost := [level for level, one in each.items() if "Left out" in one.facts]:
        facts["Left out"] = f"Some rows of {listing(lost)}."
    if failed := failed_levels(idata):
        facts["Failed"] = f"{listing(failed)}. The first cause: {next(iter(failed.values()))}"
    short = [level for level, one in each.items() if one.run_longer]
    if views[0].has_posterior:
        facts["Verdict"] = (
            f"Run longer for {listing(short)}." if short else "No need to run longer."
        )
    if is_community(idata):
        factors, checked = idata["posterior"]["factors"], examine_community(idata)
        facts["Data"] = f"{len(fits):,} species together, each at {rows} sites."
        facts["Factors"] = f"{factors.mean():.1f} of {idata[FACTORS].sizes['factor']} are in use."
        facts["Verdict"], short = checked["verdict"], checked["run_longer"]
    facts["More"] = "For one level, use bayesdm.summary(bayesdm.level_fits(fits)[level])."
    parameters = pd.concat({level: one.parameters for level, one in each.items()}, names=[by])
    return Summary(facts, parameters, ci_prob, bool(short))


def _of_one(fit: Fit, ci_prob: float) -> Summary:
    model = Specification.from_dict(fit.specification)
    facts = {"Model": repr(model), "Family": _families(fit), "Data": _data(fit)}
    if left_out := fit.table.attrs.get("left_out"):
        reasons = (f"{count:,} ({reason})" for reason, count in left_out.items() if count)
        facts["Left out"] = f"{', '.join(reasons) or 'Nothing'}."
    if "stacking" in fit.idata.children:
        weights = fit.idata["stacking"]["weight"].to_series().items()
        facts["Weights"] = ", ".join(f"{name} {weight:.0%}" for name, weight in weights) + "."
    run_longer = False
    if fit.has_posterior:
        checked = diagnose(fit.idata, quiet=True).attrs
        chains, draws = map(len, fit.sample_coords.values())
        facts["Draws"] = (
            f"{draws:,} in one chain." if chains == 1 else f"{draws:,} in each of {chains} chains."
        )
        facts["Verdict"], run_longer = checked["verdict"], bool(checked["run_longer"])
    else:
        facts["Draws"] = "None: this model gives a single estimate."
    return Summary(facts, _parameters(fit, ci_prob), ci_prob, run_longer)


def _families(fit: Fit) -> str:
    def family_of(part: Fit) -> str:
        return f"{part.family}, with the {part.link} link"

    parts = (f"{name}: {family_of(part)}" for name, part in fit.components.items())
    return f"{'; '.join(parts) or family_of(fit)}."


def _data(fit: Fit) -> str:
    design, y, count, rows = fit.design, fit.y, len(fit.y), len(fit.given_table)
    text = f"{count:,} rows of {design.response}"
    if rows != count:
        text = f"{rows:,} rows of {design.response} at {count:,} levels of {design.unit}"
        if fit.observation_model:
            y = fit.observation_model.encoded(fit.given_table, design.response)
    if is_presence_only(design, fit.table):
        return (
            f"{text}: {int(fit.y.sum()):,} records, and {int((fit.y == 0).sum()):,} of background."
        )
    labels = design.classes
    if isinstance(fit.family, Ordinal):
        labels, y = fit.family.classes, fit.family.values.searchsorted(y)
    if labels:
        sizes = np.bincount(y.astype(int), minlength=len(labels))
        classes = (f"{size:,} are {label}" for label, size in zip(labels, sizes, strict=True))
        return f"{text}: {', '.join(classes)}."
    low, high, mean = (_in_few_digits(value) for value in (y.min(), y.max(), y.mean()))
    zeros = f", and {zeros:,} zeros" if (zeros := np.count_nonzero(y == 0)) else ""
    return f"{text}, from {low} to {high}, with mean {mean}{zeros}."


def reported_parameters(fit: Fit) -> list[Parameter]:
    """The trees' size says nothing about the species."""
    found = parameters_of(fit) if fit.has_posterior else []
    return [each for each in found if not each.name.endswith("splits_per_tree")]


def _parameters(fit: Fit, ci_prob: float) -> pd.DataFrame:
    found = reported_parameters(fit)
    draws = np.reshape([each.draws for each in found], (len(found), fit.n_draws))
    index = pd.Index([each.label for each in found], name="parameter")
    table = pd.DataFrame(summarise(draws, ci_prob), index, list(STATISTICS))
    units = ["km" if fit.design.crs and _RANGE.search(each.name) else "" for each in found]
    return table.assign(units=units) if any(units) else table


def _in_few_digits(value: float | str) -> str:
    if isinstance(value, str) or np.isnan(value):
        return value if isinstance(value, str) else ""
    return f"{value:,.0f}" if 100 <= abs(value) < 1e9 else f"{value:.3g}"
