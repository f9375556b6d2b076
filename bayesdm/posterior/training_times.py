"""When the training data end, which a formula need not mention."""

import json
import re
from typing import Any

import pandas as pd

from bayesdm.posterior.autoregression import as_times

_TIME_NAME = re.compile(r"year|time|date|day|week|month|season|period|step|^(t|yr)$", re.IGNORECASE)


def last_times(table: pd.DataFrame) -> str:
    """JSON: the last value of each column or index level that has dates, or a time's name."""
    levels = {name: table.index.get_level_values(name) for name in table.index.names if name}
    last: dict[str, Any] = {}
    # Taking a column is slow, so only the likely ones are taken.
    likely = table.loc[:, [_holds_times(*column) for column in table.dtypes.items()]]
    for name, values in (*levels.items(), *likely.items()):
        if _holds_times(name, values.dtype) and values.notna().any():
            end = as_times([values.max()], str(name))[0]
            last[str(name)] = str(end) if end.dtype.kind == "M" else end.item()
    return json.dumps(last)


def _holds_times(name: Any, dtype: Any) -> bool:
    is_date = dtype.kind == "M" or isinstance(dtype, pd.PeriodDtype)
    return is_date or (dtype.kind in "iuf" and bool(_TIME_NAME.search(str(name))))
