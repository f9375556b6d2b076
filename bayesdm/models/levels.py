"""One fit for each species, or for each level of any other column."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.models.sampling import Sampling
from bayesdm.models.subtables import Subtables
from bayesdm.posterior.contents import assemble_levels, forest_group
from bayesdm.posterior.fit import Fit
from bayesdm.support.labels import ABSENT, PRESENT, Label, distinct_words, listing, means_background
from bayesdm.support.parallel import core_count, run_tasks
from bayesdm.support.warning import held_warnings, warn

# With fewer fits than this for each core, the last ones would leave cores idle for long.
_FITS_FOR_EACH_CORE = 4
_MOST_MESSAGES_SHOWN = 5
# A draw of BART's trees takes about 30 kB.
_DRAWS_IN_ALL, _FEWEST_DRAWS = 20_000, 100

type FitOne = Callable[[pd.DataFrame, Sampling], xr.DataTree]


class _Outcome(NamedTuple):
    result: xr.DataTree | Exception
    warnings: list[str]


@dataclass(frozen=True)
class _Fitter:
    """What all the fits share, which a Dask worker receives once."""

    fit_one: FitOne
    tables: Subtables
    sampling: Sampling

    def __call__(self, task: tuple[int, np.random.Generator]) -> _Outcome:
        position, rng = task
        with held_warnings() as said:
            try:
                fit = self.fit_one(self.tables[position], self.sampling.replace(random_seed=rng))
            except MemoryError:
                raise
            except Exception as error:
                return _Outcome(error, [])
        if self.sampling.draws is None and "forest" in fit.children:
            fit = _with_fewer_trees(fit, affordable_draws(len(self.tables.levels)))
        return _Outcome(fit, said)


def affordable_draws(species: int) -> int:
    """How many draws of each of so many species are worth holding, or mapping."""
    return max(_DRAWS_IN_ALL // species, _FEWEST_DRAWS)


def _with_fewer_trees(fit: xr.DataTree, most_draws: int) -> xr.DataTree:
    """The fit with evenly spaced draws, and without the trees of the others."""
    if (step := Fit(fit).n_draws // most_draws) < 2:
        return fit
    fewer = fit.isel(draw=slice(step - 1, None, step))
    view = Fit(fewer)
    assert view.forest is not None
    fewer["forest"].dataset = forest_group(view.forest, view.posterior)
    # A view would keep the whole arrays alive.
    return fewer.copy(deep=True)


def fit_levels(fit_one: FitOne, tables: Subtables, sampling: Sampling) -> xr.DataTree:
    """Fit each level's table. One that fails is left out, with a warning, unless all do."""
    count, cores = len(tables.levels), core_count(sampling.cores)
    shares_cores = count < _FITS_FOR_EACH_CORE * cores
    each = sampling.replace(cores=sampling.cores if shares_cores else 1, progressbar=False)
    tasks = list(enumerate(np.random.default_rng(sampling.random_seed).spawn(count)))
    done = run_tasks(_Fitter(fit_one, tables, each), tasks, cores, sampling.progressbar, "Fitting")
    results = {level: result for level, (result, _) in zip(tables.levels, done, strict=True)}
    fits = {level: fit for level, fit in results.items() if isinstance(fit, xr.DataTree)}
    errors = {level: error for level, error in results.items() if isinstance(error, Exception)}
    if not fits:
        raise common_error(tables.by, errors)
    failed = [(level, str(error) or repr(error)) for level, error in errors.items()]
    warned = [
        (level, message)
        for level, outcome in zip(tables.levels, done, strict=True)
        for message in outcome.warnings
    ]
    if failed:
        warn(
            f"{len(failed):,} of {count:,} fits failed, and are left out: {listing(errors)}. "
            + " ".join(_summary(tables.by, failed, "failed"))
        )
    for message in _summary(tables.by, warned, "warnings"):
        warn(message)
    tree = assemble_levels(tables.by, fits)
    tree.attrs |= {"failed": json.dumps(failed), "warnings": json.dumps(warned)}
    if errors:
        columns = (tables[position][tables.response] for position in range(count))
        found = [(constant_presence(responses), len(responses)) for responses in columns]
        constants = constant_species(dict(zip(tables.levels, found, strict=True)))
        tree.attrs["constant"] = json.dumps([it for it in constants.items() if it[0] in errors])
    return tree


def constant_presence(responses: pd.Series) -> bool | None:
    """True for a species found in every row, False if it was never found, and else None."""
    known = responses.dropna()
    if known.nunique() != 1:
        return None
    [word] = distinct_words(known)
    if word in ABSENT or means_background(word):
        return False
    is_found = word in PRESENT or (known.dtype.kind in "iuf" and known.iloc[0] > 0)
    return True if is_found else None


def constant_species(found: Mapping[Any, tuple[bool | None, int]]) -> dict[Any, bool]:
    """Those found everywhere or nowhere, from each species' `constant_presence` and its rows."""
    sites = max(rows for _, rows in found.values())
    # With fewer rows than the other species, it may be its absences that were left out.
    return {
        name: is_found
        for name, (is_found, rows) in found.items()
        if is_found is False or (is_found and rows == sites)
    }


def common_error(by: str, errors: Mapping[Label, Exception]) -> Exception:
    level, first = next(iter(errors.items()))
    if not isinstance(first, ValueError) or len(set(map(str, errors.values()))) == 1:
        return first
    return ValueError(f"Every fit failed. Where {by} is {level!r}: {first}")


def _summary(by: str, said: Sequence[tuple[Label, str]], attribute: str) -> list[str]:
    """The first few messages, each once, with the levels that it came from."""
    sources = defaultdict(list)
    for level, message in said:
        sources[message].append(level)
    lines = [f"Where {by} is {listing(levels, 3)}: {text}" for text, levels in sources.items()]
    if (more := len(lines) - _MOST_MESSAGES_SHOWN) <= 0:
        return lines
    return [*lines[:_MOST_MESSAGES_SHOWN], f"The fit's attrs[{attribute!r}] has {more:,} more."]
