"""What every model specification shares."""

import dataclasses
import importlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.family import Family
from bayesdm.formula.parsing import Formula, parse_formula
from bayesdm.formula.preparation import Training
from bayesdm.models.levels import fit_levels
from bayesdm.models.sampling import Sampling
from bayesdm.models.settings import Settings, field_values, is_required
from bayesdm.models.subtables import Subtables, known_responses, subtables
from bayesdm.posterior.fit import Fit
from bayesdm.support.labels import listing, require_names

# The public names that `from_dict`, and so a saved fit or a study file, may ask for.
MODEL_NAMES = (
    "BART",
    "GLM",
    "Logistic",
    "Linear",
    "CART",
    "BRT",
    "RandomForest",
    "MaxEnt",
    "Occupancy",
    "DynamicOccupancy",
    "Hurdle",
    "NMixture",
    "DistanceSampling",
    "Composite",
    "Community",
    "Ensemble",
)


def model_named(name: str) -> type["Specification"]:
    require_names([name], MODEL_NAMES, "model")
    return getattr(importlib.import_module("bayesdm"), name)


@dataclass(frozen=True, repr=False)
class Specification(Settings, ABC):
    """A model's settings. It holds no data, and fitting does not change it.

    A setting may be another specification, or a mapping of them.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.BART("presence ~ bio1 + bio12").replace(trees=50)
    >>> bd.Specification.from_dict(model.to_dict())
    BART('presence ~ bio1 + bio12', trees=50)
    """

    # What a report calls it, and the authors and year that it cites.
    title: ClassVar[str]
    citation: ClassVar[str] = ""
    gives_intervals: ClassVar[bool] = True
    # Whether its fit holds a single tree that can be drawn.
    is_one_tree: ClassVar[bool] = False
    # Whether its fitted values are close to the training responses, whatever those are.
    recalls_its_rows: ClassVar[bool] = False
    # The settings that may name a column of the table.
    column_settings: ClassVar[tuple[str, ...]] = ()
    # The settings of earlier versions, each with what to do instead.
    removed_settings: ClassVar[Mapping[str, str]] = {}

    def __new__(cls, *arguments: Any, **settings: Any) -> Self:
        cls.refuse_removed(settings)
        return super().__new__(cls)

    @classmethod
    def refuse_removed(cls, names: Iterable[str]) -> None:
        for name in names:
            if name in cls.removed_settings:
                raise ValueError(f"{name}= has been removed. {cls.removed_settings[name]}")

    @property
    def response(self) -> str:
        """The column that it models; for a model made of others, that of the first."""
        return next(_specifications_in(field_values(self))).response

    @property
    def mapped_parts(self) -> tuple[str, ...]:
        """Its parts, if a map is made of several, as of a chance times an amount."""
        return ()

    @property
    def parts_by_visit(self) -> tuple[str, ...]:
        """Its parts that model visits and not places, so that no map needs their predictors."""
        return ()

    @property
    def named_columns(self) -> dict[str, str]:
        """By setting, the columns that it reads beside any formula, such as its weights."""
        values = {name: getattr(self, name) for name in self.column_settings}
        return {name: value for name, value in values.items() if isinstance(value, str)}

    @staticmethod
    def from_dict(data: Mapping[str, Any]) -> "Specification":
        """The specification that `to_dict` described."""
        settings = dict(data)
        name = settings.pop("model", "")
        model = model_named(name)
        # A fit that was saved earlier lists a removed setting even where it was switched off.
        settings = {k: v for k, v in settings.items() if v or k not in model.removed_settings}
        model.refuse_removed(settings)
        fields = dataclasses.fields(model)
        require_names(settings, [field.name for field in fields], f"{name} setting")
        lacking = [f.name for f in fields if is_required(f) and f.name not in settings]
        if "formula" in lacking:
            raise ValueError(f"{name} needs a formula, such as 'presence ~ bio1 + bio12'.")
        if lacking:
            raise ValueError(f"{name} needs {listing(lacking)}.")
        return model(**{key: _with_specifications(value) for key, value in settings.items()})

    def build(self, table: pd.DataFrame) -> Any:
        """The PyMC model for this table, which plain `pm.sample()` can sample."""
        raise self._no_graph()

    def from_trace(self, trace: xr.DataTree, table: pd.DataFrame) -> xr.DataTree:
        """Turn what `pm.sample()` gave for `build(table)` into a complete fit."""
        return self._from_trace(trace, self.prepare(table))

    def fit(
        self,
        table: pd.DataFrame,
        *,
        draws: int | None = None,
        tune: int | None = None,
        chains: int | None = None,
        cores: int | None = None,
        thin: int | None = None,
        random_seed: int | np.random.Generator | None = None,
        progressbar: bool = True,
        by: str | None = None,
        species: Sequence[str] | None = None,
    ) -> xr.DataTree:
        """Fit the model to a table.

        Parameters
        ----------
        table
            One row for each observation. Columns are matched by name.
        draws, tune, chains, cores, random_seed, progressbar
            As in `pm.sample`. Each model has its own defaults, none of which depends on the
            machine, so one seed gives one result on any number of cores. Fits to other data
            get other random numbers from the same seed.
        thin
            Sweeps for each tuning or kept iteration.
        by
            A column whose levels are each fitted apart, such as the species of a long table.
            Background rows with no level belong to every level.
        species
            The columns of a wide table that hold one species each. Each in turn is the response,
            under the name that the formula gives it.

        Returns
        -------
        xarray.DataTree
            ArviZ InferenceData that also holds the specification, the design, the training table
            and any trees. With `by` or `species` it holds a fit for each level, which analyses
            treat as one more dimension. A level that fails is left out with a warning, and
            `attrs["failed"]` gives the cause.

        Examples
        --------
        >>> import bayesdm as bd
        >>> import pandas as pd
        >>> table = pd.DataFrame({"rain": range(6), "oak": [0, 0, 1, 0, 1, 1], "fir": [1, 0] * 3})
        >>> fits = bd.Logistic("seen ~ rain").fit(table, species=["oak", "fir"], random_seed=1)
        >>> list(bd.level_fits(fits))
        ['oak', 'fir']
        """
        sampling = Sampling(draws, tune, chains, cores, thin, random_seed, progressbar)
        if by is None and species is None:
            return self.fit_with(table, sampling)
        return self.fit_each(subtables(table, self.response, by, species), sampling)

    def fit_each(self, tables: Subtables, sampling: Sampling) -> xr.DataTree:
        """The fits of all the species or levels, which by default are separate."""
        alike = self.alike_for(known_responses(tables.all_responses))
        return fit_levels(alike.fit_with, tables, sampling)

    def alike_for(self, responses: pd.Series) -> Self:
        """The model, with whatever it would choose from a response chosen once for all levels."""
        settings = field_values(self).items()
        return self.replace(**{name: _alike_for(value, responses) for name, value in settings})

    def refit(
        self, table: pd.DataFrame, random_seed: int | np.random.Generator | None, **sampling: Any
    ) -> xr.DataTree:
        """One quiet fit among many, on one core. It is safe to call from several threads."""
        options = Sampling(**sampling, cores=1, random_seed=random_seed, progressbar=False)
        return self.fit_with(table, options.replace(bulk=True))

    def with_unscored_rows(self, kept: pd.DataFrame, given: pd.DataFrame) -> pd.DataFrame:
        """The rows that another model has kept, and any further ones that `prepare` needs."""
        return kept

    def in_family(self, family: Family) -> Self:
        """The model with its family settled, since fewer rows might suggest another."""
        return self

    def with_choices_of(self, fit: Fit) -> Self:
        """The model with whatever it chose in this fit settled, for refits."""
        return self.in_family(fit.family)

    def with_fewer_averaged_trees(self) -> Self:
        """The same model for less work, if it has trees whose number only steadies a mean."""
        return self

    @abstractmethod
    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        """One fit, with the options of `fit` as one object."""

    @abstractmethod
    def prepare(self, table: pd.DataFrame) -> Training:
        """The design, and the rows of `table` that this model would be fitted to."""

    def _from_trace(self, trace: xr.DataTree, training: Training) -> xr.DataTree:
        raise self._no_graph()

    def _no_graph(self) -> ValueError:
        return ValueError(f"{self!r} has no single PyMC graph. Call fit instead.")


@dataclass(frozen=True, repr=False)
class FormulaSpecification(Specification):
    """A model of one formula, as against one that is made of other models."""

    formula: str

    # Trees find interactions and transforms for themselves, and take bare columns only.
    takes_transforms: ClassVar[bool] = False
    # Whether the formula may have terms such as (1|group) and offset().
    takes_terms: ClassVar[bool] = False
    # If it has a setting `trees`: how many are few enough to be fitted hundreds of times.
    small_forest: ClassVar[int | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        parsed, model = self.parsed_formula, type(self).__name__
        if not self.takes_transforms and not (parsed.is_plain and parsed.products):
            raise ValueError(
                f"{model} takes one or more bare columns, joined by +, and finds interactions and "
                f"curves by itself. Rewrite {self.formula!r}."
            )
        if not (self.takes_transforms or parsed.has_intercept):
            raise ValueError(f"{model} always has a level of its own. Remove the 0 or -1.")
        if parsed.terms and not self.takes_terms:
            raise ValueError(
                f"{model} cannot fit {parsed.terms[0]}. Remove it, or use BART or GLM."
            )

    @property
    def parsed_formula(self) -> Formula:
        return parse_formula(self.formula)

    @property
    def response(self) -> str:
        return self.parsed_formula.response

    def fit_with(self, table: pd.DataFrame, sampling: Sampling) -> xr.DataTree:
        training = self.prepare(table)
        return self.fit_prepared(training, sampling.for_data(training))

    def with_formula(self, formula: Formula) -> Self:
        """The model with fewer predictors, less any settings that were about the others."""
        return self.replace(formula=str(formula))

    def with_small_forest(self, trees: int | None = None) -> Self:
        """The model with this many trees, or by default at most `small_forest`."""
        if trees is not None:
            raise ValueError(f"{type(self).__name__} has no forest. Leave out trees.")
        return self

    def short_run(self, family: Family) -> dict[str, int]:
        """Enough sampling for the mean prediction of `with_small_forest()`."""
        return {"chains": 1, "draws": 50, "tune": 50}

    @abstractmethod
    def fit_prepared(self, training: Training, sampling: Sampling) -> xr.DataTree:
        """One fit to the rows that `prepare` gave."""


def _specifications_in(settings: Mapping[str, Any]) -> Iterator[Specification]:
    for value in settings.values():
        if isinstance(value, Specification):
            yield value
        elif isinstance(value, Mapping):
            yield from _specifications_in(value)


def _alike_for(value: Any, responses: pd.Series) -> Any:
    if isinstance(value, Mapping):
        return {key: _alike_for(item, responses) for key, item in value.items()}
    return value.alike_for(responses) if isinstance(value, Specification) else value


def _with_specifications(value: Any) -> Any:
    """A setting, with each model that `to_dict` described within it made again."""
    if not isinstance(value, Mapping):
        return value
    if isinstance(value.get("model"), str):
        return Specification.from_dict(value)
    return {key: _with_specifications(item) for key, item in value.items()}
