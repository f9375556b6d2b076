"""The columns for which each species of a community has coefficients of its own."""

from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from bayesdm.formula.lines import line_matrix, standardising_weights
from bayesdm.formula.matrix import standardise
from bayesdm.formula.preparation import Training
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.trees import Trees

SAMPLE = ("chain", "draw")
# Of the half-t priors on the sd among species of the intercept, and of a standardised slope.
_INTERCEPT_SCALE, _SLOPE_SCALE = 1.0, 0.5


def pooled_prior(about: str = "a learned mean") -> str:
    return (
        f"multivariate normal among species, about {about}, with half-t sds of scale "
        f"{_INTERCEPT_SCALE:g} for the intercept and {_SLOPE_SCALE:g} for a slope"
    )


class OwnColumns(NamedTuple):
    """The standardised columns for which each species has coefficients, with ones first."""

    matrix: np.ndarray  # (site, column)
    # From those coefficients to the ones of `line_matrix`, and to `intercept` and `beta`.
    to_lines: np.ndarray | None
    to_linear: np.ndarray | None
    names: list[str]  # of `beta`

    @classmethod
    def of(cls, training: Training) -> Self:
        design, x = training.design, training.rows.x
        matrix, to_lines, to_linear, names = np.zeros((x.shape[1], 0)), None, None, []
        for trees in design.terms_of(Trees):
            predictors = design.predictors[: len(trees.names)]
            to_lines = standardising_weights(predictors, x)
            matrix = line_matrix(predictors, x) @ to_lines
        for term in design.terms_of(LinearTerm):
            lines = standardise(term.matrix_columns(design), x, term.fitted_columns)
            own, names = slice(0 if term.is_main else 1, None), lines.names[1:]
            to_linear = np.pad(lines.to_original[:, own], [(0, 0), (matrix.shape[1], 0)])
            matrix = np.hstack([matrix, lines.matrix[:, own]])
        if to_lines is not None:
            to_lines = np.pad(to_lines, [(0, 0), (0, matrix.shape[1] - to_lines.shape[1])])
        return cls(matrix, to_lines, to_linear, names)

    @property
    def scales(self) -> np.ndarray:
        return np.array([_INTERCEPT_SCALE, *[_SLOPE_SCALE] * (self.matrix.shape[1] - 1)])

    def variables(self, columns: np.ndarray, dim: str) -> xr.Dataset:
        """Named, in the table's units, from (chain, draw, dim, coefficients and then loadings)."""
        coefficients, loadings = np.split(columns, [self.matrix.shape[1]], axis=-1)
        dims = (*SAMPLE, dim)
        found = xr.Dataset({"loading": ((*dims, "factor"), loadings.astype(np.float32))})
        if self.to_lines is not None:
            found["line"] = (*dims, "column"), coefficients @ self.to_lines.T.astype(np.float32)
        if self.to_linear is not None:
            original = coefficients @ self.to_linear.T
            found["intercept"] = dims, original[..., 0]
            if self.names:
                found["beta"] = (*dims, "term"), original[..., 1:]
                found["term"] = np.array(self.names, object)
        return found
