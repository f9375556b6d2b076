"""The blocks of encoded rows that every model reads."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np


def history_label(position: int) -> str:
    """Of the input (row, season) with a predictor's earlier values, in a model that has seasons."""
    return f"history of predictor {position}"


@dataclass(frozen=True)
class Rows:
    # (predictor, row) float64. A category is its position among the levels; missing is NaN.
    x: np.ndarray
    # By a term's label: what its `encode` gave, with rows along the first axis.
    inputs: Mapping[str, np.ndarray] = field(default_factory=dict)
    # (row,) for each further column that an analysis asked for.
    extra: Mapping[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return self.x.shape[1]

    def __getitem__(self, index: slice | np.ndarray) -> "Rows":
        return Rows(
            np.ascontiguousarray(self.x[:, index]),
            {label: values[index] for label, values in self.inputs.items()},
            {name: values[index] for name, values in self.extra.items()},
        )

    @property
    def offset(self) -> np.ndarray | None:
        """(row,) on the link scale."""
        return self.inputs.get("offset")

    def with_predictor(self, position: int, values: float | np.ndarray) -> "Rows":
        """A copy in which one predictor takes other encoded values, and always has had them."""
        x = self.x.copy()
        x[position] = values
        inputs = {k: v for k, v in self.inputs.items() if k != history_label(position)}
        return replace(self, x=x, inputs=inputs)
