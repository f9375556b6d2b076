"""What every observation model knows: how several linear predictors give rise to the data."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd

from bayesdm.families.family import Family
from bayesdm.formula.columns import encode_labels, encode_numbers, require_columns
from bayesdm.formula.variables import Variables
from bayesdm.observation.survey import Survey, require_constant_within, unit_positions
from bayesdm.observation.values import ArrayFunctions, Values
from bayesdm.support.labels import Label, label_key

# The fall in log likelihood that ends a 95% profile interval.
LEAST_FALL = 1.92


@dataclass(frozen=True)
class Component:
    """One linear predictor of an observation model.

    Parameters
    ----------
    name
        As `component=` takes it.
    families
        Those that it may have. The first is the default.
    is_of_sites
        Whether it has one row for each site, rather than one for each visit.
    link
        The one link that it must have, if it has no choice.
    subject
        What it predicts, in words; by default its name. {} stands for the response.
    prior_spread
        For a chance that is never observed alone: the sd of its intercept's prior, where 1 makes
        the chance about uniform. The usual priors would pile up at 0 and 1.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.Component("abundance", ("poisson",), is_of_sites=True).name
    'abundance'
    """

    name: str
    families: tuple[str, ...] = ("bernoulli",)
    is_of_sites: bool = False
    link: str | None = None
    subject: str | None = None
    prior_spread: float | None = None


class Conditional(NamedTuple):
    """The data that one component is fitted to, given all else. Arrays are (row,).

    Examples
    --------
    >>> import bayesdm as bd
    >>> import numpy as np
    >>> seen, is_occupied = np.array([0.0, 1.0, 0.0]), np.array([1.0, 1.0, 0.0])
    >>> bd.Conditional(seen, weights=is_occupied).offset is None
    True
    """

    y: np.ndarray
    size: np.ndarray | None = None
    weights: np.ndarray | None = None
    # Added to its linear predictor.
    offset: np.ndarray | None = None
    # In place of the component's own.
    family: Family | None = None


@dataclass(frozen=True)
class ObservationModel(ABC):
    """How the data arise from named components, each of which is a `BART` or a regression.

    A subclass needs `kind`, `components` and the four abstract methods, and `Composite` fits it.
    Methods take a `survey`, with the `table`, its response `y` and each row's `unit_of_row`; and
    `values`, with each component's `eta`, `mean` and `parameters` by name, as (row, draw). Any
    fields that it adds are saved as JSON. The manual's page on architecture has a whole example.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.Occupancy(bd.Logistic("seen ~ 1"), bd.Logistic("seen ~ 1"), site="plot")
    >>> [component.name for component in model.observation_model.components]
    ['occupancy', 'detection']
    """

    # The columns that together name a row's site. With none, each row is one observation.
    site: tuple[str, ...] = ()
    # The labels of a response that has two, absence first.
    classes: tuple[Label, ...] | None = None

    kind: ClassVar[str]
    components: ClassVar[tuple[Component, ...]]
    # The family whose rules a row's response must meet.
    response_family: ClassVar[str] = "bernoulli"
    # Whether what a map shows is what a row measures, so that a row can check a forecast.
    maps_the_response: ClassVar[bool] = False

    @property
    def mapped(self) -> tuple[str, ...]:
        """The components that a map needs. For more than one, override `mapped_mean`."""
        return (self.components[0].name,)

    @property
    def unit(self) -> str | None:
        """The one column that names a row's site, which `survey` adds if there are several."""
        return ":".join(self.site) or None

    @property
    def measurements(self) -> Any:
        """What the likelihood is of, beside the response. Scores compare only where it is equal."""
        return None

    def component(self, name: str) -> Component:
        return next(component for component in self.components if component.name == name)

    def subject_of(self, name: str) -> str:
        return self.component(name).subject or name

    @property
    def subject(self) -> str:
        """What a map shows, in words; {} stands for the response."""
        return "{}" if self.maps_the_response else self.subject_of(self.mapped[0])

    def with_unit(self, table: pd.DataFrame) -> pd.DataFrame:
        for name in self.site:
            unit_positions(table, name)
        if len(self.site) < 2:
            return table
        labels = zip(*(map(label_key, table[name]) for name in self.site), strict=True)
        return table.assign(**{str(self.unit): list(map(":".join, labels))})

    def encoded(self, table: pd.DataFrame, response: str) -> np.ndarray:
        require_columns(table, [response])
        column = table[response]
        return encode_labels(column, self.classes) if self.classes else encode_numbers(column)

    def survey(self, table: pd.DataFrame, response: str) -> Survey:
        """A row without a response was not surveyed, and says nothing."""
        table, y = self.with_unit(table), self.encoded(table, response)
        return Survey.of(table[~np.isnan(y)], y[~np.isnan(y)], self.unit)

    def learn(self, survey: Survey) -> Self:
        """A copy with whatever it takes from the training survey. It raises if that cannot do."""
        return self

    def check_columns(self, name: str, survey: Survey, columns: Sequence[str]) -> None:
        """Raise unless a component can read these columns."""
        if self.component(name).is_of_sites:
            remedy = (
                f"but a site's {name} is the same throughout its visits. Give it one value for "
                "each site, or move it to the detection part. For several seasons, name both the "
                "site and the season in site=."
            )
            require_constant_within(survey.table, self.site, columns, remedy)

    def rows(self, name: str, survey: Survey) -> pd.DataFrame:
        """Those of one component."""
        is_of_sites = self.component(name).is_of_sites
        return survey.table.iloc[survey.first_rows] if is_of_sites else survey.table

    def family_of(self, name: str, family: Family) -> Family:
        """A component's family, with any settings that this model decides."""
        return family

    def typical_states(self, name: str, survey: Survey) -> np.ndarray:
        """(row,): a rough guess at a component that is no chance, on which its priors centre."""
        return survey.maxima(survey.y) if self.component(name).is_of_sites else survey.y.copy()

    def unit_rows(self, survey: Survey) -> pd.DataFrame:
        """A row for each unit, at which the whole model predicts it."""
        return survey.table.iloc[survey.first_rows]

    def closed_units(self, survey: Survey) -> np.ndarray:
        """(row,): a number that rows share if they are visits to one unchanged state."""
        return survey.unit_of_row

    def unit_table(self, survey: Survey, variables: Variables) -> pd.DataFrame:
        """The `unit_rows`, with its `statistic` as the response."""
        y: Any = self.statistic(survey, survey.y)
        y = pd.Index(variables.classes)[y.astype(int)] if variables.classes else y
        return self.unit_rows(survey).assign(**{variables.response: y})

    def statistic(self, survey: Survey, y: np.ndarray) -> np.ndarray:
        """(unit, ...) from (row, ...): the one number by which a unit is scored."""
        return survey.sums(y)

    @abstractmethod
    def expected_statistic(self, survey: Survey, values: Values) -> np.ndarray:
        """(unit, draw)."""

    @abstractmethod
    def log_likelihood(self, survey: Survey, values: Values, xp: ArrayFunctions) -> Any:
        """(unit, draw), with any latent states summed out.

        Compute it with `xp` in place of NumPy, and it is also the model's PyMC graph.
        """

    @abstractmethod
    def simulate(self, survey: Survey, values: Values, rng: np.random.Generator) -> np.ndarray:
        """(row, draw): new responses, from new latent states."""

    @abstractmethod
    def draw_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> Mapping[str, Conditional]:
        """Draw the latent states given one draw's `values`, and say what each component sees."""

    def state_given_data(self, survey: Survey, values: Values) -> np.ndarray:
        """(unit, draw): the mean of its latent state, given its own rows."""
        raise ValueError(f"The {self.kind} model has no occupancy. Fit bayesdm.Occupancy.")

    def sample_states(
        self, survey: Survey, values: Values, rng: np.random.Generator
    ) -> np.ndarray | None:
        """Like `state_given_data`, but a state that is drawn in place of its mean."""
        return None

    @property
    def has_states_to_sample(self) -> bool:
        return type(self).sample_states is not ObservationModel.sample_states

    def summed_out(self, name: str, survey: Survey, values: Values) -> Conditional | None:
        """What a component sees given the others alone, under which coefficients mix better."""
        return None

    def mapped_mean(self, values: Values) -> np.ndarray:
        """(row, draw): what a map shows, if it takes several components."""
        raise NotImplementedError

    def mapped_parameters(self, values: Values) -> Any:
        """(row, draw): those of the whole model's family, if the components give it any."""
        return None

    def share_found(self, survey: Survey, values: Values) -> np.ndarray:
        """(draw,): the chance that a visit finds what is there, on average over the survey."""
        return values[self.components[-1].name].mean.mean(axis=0)

    def why_no_total(self, survey: Survey, values: Values) -> str | None:
        """The cause and the remedy, if the training survey cannot give a total."""
        if self.response_family == "bernoulli" or not survey.sums(survey.y).all():
            return None
        simulated = self.simulate(survey, values, np.random.default_rng(0))
        empty = (survey.sums(simulated) == 0).sum(axis=0)
        if not empty.all():
            return None
        return (
            f"Something was found at every site, though the model expects about {empty.mean():.0f} "
            "without. If those were left out, abundance is too high. Add them, with a count of 0."
        )

    def sites_per_area(self, is_area_given: bool) -> float:
        """What takes the sum of a map times its cells' areas to a total."""
        return 1.0

    def doubts(self, survey: Survey, values: Values) -> list[str]:
        """What a user must hear of a new fit, beyond how well its chains mixed."""
        return [reason] if (reason := self.why_no_total(survey, values)) else []

    def sample_of(self, name: str, table: pd.DataFrame, variables: Variables) -> pd.DataFrame:
        """The rows of a survey's table by which one component can be scored alone."""
        raise ValueError(f"The {name} part is never observed alone. Score the whole model.")
