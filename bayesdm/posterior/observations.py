"""Which rows of a table make one observation for a fit."""

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype

from bayesdm.formula.columns import encode_numbers
from bayesdm.formula.encoding import encode_response, encode_table
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.observed import Encoder, Observed
from bayesdm.posterior.sites import Detections, Histories


class HurdlePart(Observed):
    """One part of a hurdle reads the whole model's table as it did in fitting."""

    @classmethod
    def one_row_each(cls, fit: Fit, table: pd.DataFrame) -> pd.DataFrame:
        name = fit.design.response
        if fit.design.classes is None:
            return table[encode_response(fit.design, table) != 0]
        if fit.design.classes == (0, 1) and name in table and is_numeric_dtype(table[name]):
            return table.assign(**{name: np.sign(encode_numbers(table[name]))})
        return table


def observed_kind(fit: Fit) -> type[Observed]:
    if "is_hurdle_part" in fit.idata.attrs:
        return HurdlePart
    if fit.design.unit is None:
        return Observed
    return Histories if fit.component_names else Detections


def observed(
    fit: Fit, table: pd.DataFrame | None = None, encode: Encoder = encode_table
) -> Observed:
    """The observations of a table such as the model is fitted to; by default, the training ones."""
    return observed_kind(fit).of(fit, table, encode)
