"""What BART and GLM share: a sum of terms that can stand in a PyMC model."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.family import Family
from bayesdm.families.links import ProbabilityLink
from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training
from bayesdm.models.planned import PlannedSpecification
from bayesdm.support.checks import check_count


@dataclass(frozen=True, repr=False)
class AdditiveSpecification(PlannedSpecification):
    """A model whose linear predictor is a sum of terms."""

    takes_terms: ClassVar[bool] = True

    def build(self, table: pd.DataFrame, *, capacity: int | None = None) -> Any:
        """The PyMC model for this table, which plain `pm.sample()` can sample.

        Given the trace of another table, `pm.sample_posterior_predictive` predicts these rows.
        For that the table needs no response. `capacity` is as for `term`.

        Examples
        --------
        >>> import bayesdm as bd
        >>> import pandas as pd
        >>> table = pd.DataFrame({"growth": [1.2, 0.7, 2.9, 3.1], "rain": [3, 1, 7, 9]})
        >>> [rv.name for rv in bd.BART("growth ~ rain").build(table).basic_RVs]
        ['model_draw', 'splits_per_tree', 'sigma', 'response']
        """
        from bayesdm.models.graph.whole import build

        self._check_graph(capacity)
        build_from = partial(self._build_with, capacity=capacity)
        return build(self, table, build_from, has_forest=not self.takes_transforms)

    def term(
        self,
        name: str,
        table: Any,
        dims: str | None = None,
        *,
        response: Any = None,
        capacity: int | None = None,
    ) -> Any:
        """Add the sum of the formula's terms to the enclosing `pm.Model`, and return it.

        It has one value for each row, on the link scale. The likelihood is yours to write, and
        `pm.sample` picks the step unaided. The trace keeps the term in `name` + "_draw". To draw
        the term from its prior after sampling, ask for that variable too.

        Parameters
        ----------
        name, dims
            As for any PyMC variable.
        table
            A table; or a dict of columns, any of which may be `pm.Data`; or a matrix or `pm.Data`
            with the formula's columns in their order.
        response
            The formula's response, if `table` lacks it. It only places and scales the priors. BART
            needs none if it has `center` and `scale`, and no term does to predict from a trace.
        capacity
            The most leaves that one draw's trees may have together. By default ample.

        Examples
        --------
        >>> import bayesdm as bd
        >>> import pymc as pm
        >>> seeds = [0, 2, 1, 7]
        >>> with pm.Model() as model:
        ...     columns = {"rain": pm.Data("rain", [3.0, 1.0, 7.0, 9.0]), "seeds": seeds}
        ...     curve = bd.BART("seeds ~ rain", family="poisson").term("curve", columns)
        ...     _ = pm.Poisson("y", pm.math.exp(curve), observed=seeds, shape=curve.shape)
        >>> [rv.name for rv in model.free_RVs]
        ['curve_draw', 'curve_splits_per_tree']
        """
        from bayesdm.models.graph.term import UserTerm

        self._check_graph(capacity)
        self._check_term()
        return UserTerm.of(self, table, response).add(name, dims, capacity)

    def from_trace(
        self, trace: xr.DataTree, table: Any, term: str | None = None, *, response: Any = None
    ) -> xr.DataTree:
        """Turn what `pm.sample()` gave into a complete fit.

        For a model of your own, `term` is the term's name, and `table` and `response` are what it
        was given. The fit then predicts that term alone, and its draw (c, d) goes with draw (c, d)
        of the trace.

        Examples
        --------
        >>> import bayesdm as bd
        >>> import pandas as pd
        >>> import pymc as pm
        >>> table = pd.DataFrame({"seen": [0, 0, 1, 1], "rain": [3, 1, 7, 9]})
        >>> spec = bd.BART("seen ~ rain", trees=10)
        >>> with spec.build(table):
        ...     trace = pm.sample(20, tune=20, chains=1, quiet=True)
        >>> bd.predict_draws(spec.from_trace(trace, table), table).shape
        (1, 20, 4)
        """
        from bayesdm.models.graph.term import UserTerm

        if term is None:
            return self._from_trace(trace, self.prepare(table))
        return UserTerm.of(self, table, response).fit(trace, term)

    @abstractmethod
    def _family(self, formula: Formula, table: pd.DataFrame) -> Family: ...

    def alike_for(self, responses: pd.Series) -> Self:
        """Or a rare species' counts, all 0 or 1, would be fitted as presences."""
        if responses.dtype.kind not in "iuf" and not getattr(responses.dtype, "ordered", False):
            return self
        family = self._family(self.parsed_formula, responses.to_frame(self.response))
        return self if family.is_binary else self.in_family(family)

    def in_family(self, family: Family) -> Self:
        return self.replace(family=family.name)

    def _check_graph(self, capacity: int | None) -> None:
        if capacity is not None:
            check_count("capacity", capacity)

    def _check_term(self) -> None:
        """Raise if a setting would be lost in a model whose likelihood is the user's."""

    def _build_with(self, training: Training, capacity: int | None) -> Any:
        from bayesdm.models.graph.whole import build_with_own_step

        return build_with_own_step(self, training, capacity)

    def _from_trace(self, trace: xr.DataTree, training: Training) -> xr.DataTree:
        from bayesdm.models.graph.whole import fit_of_model

        return fit_of_model(self, trace, training)


def even_chance(training: Training) -> tuple[float, float]:
    """The mean and sd on the link scale of a normal prior that makes a chance about uniform.

    For the scale of a detection function, that is a log scale about its typical value.
    """
    link = training.design.family.link
    if not isinstance(link, ProbabilityLink):
        return float(np.median(link(training.y)) - training.offset.mean()), 1.0
    return float(link(0.5) - training.offset.mean()), link.latent_variance**0.5
