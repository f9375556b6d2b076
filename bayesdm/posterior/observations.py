"""Which rows of a table make one observation for a fit."""

from typing import Self

import pandas as pd

from bayesdm.formula.encoding import encode_table
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observed import Encoder, Observed
from bayesdm.posterior.units import ObservedUnits


class ObservedComponent(Observed):
    """One component reads the whole model's table, at the rows where it can be judged alone."""

    @classmethod
    def of(cls, fit: Fit, table: pd.DataFrame | None, encode: Encoder) -> Self:
        if table is None and not fit.design.unit:
            cls.one_row_each(fit, fit.table)  # It raises if the component cannot be judged alone.
        return super().of(fit, fit.table if table is None and fit.design.unit else table, encode)

    @classmethod
    def one_row_each(cls, fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
        assert fit.component_of is not None
        return fit.component_of.sample_of(fit.idata.attrs["component"], table, fit.design)


def observed_kind(fit: Fit) -> type[Observed]:
    if fit.component_of:
        return ObservedComponent
    return ObservedUnits if fit.design.unit else Observed


def observed(
    fit: Fit, table: pd.DataFrame | None = None, encode: Encoder = encode_table
) -> Observed:
    """The observations of a table such as the model is fitted to; by default, the training ones."""
    return observed_kind(fit).of(fit, table, encode)
