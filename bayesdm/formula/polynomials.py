"""The orthogonal polynomials of `poly(x, n)`, with the values that R's `poly` gives."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from bayesdm.formula.factors import Factor, Product, transformed

MAX_DEGREE = 20

# A factor's name, and the centres and steps of its `Recurrence`: what a fit stores.
type StoredBasis = tuple[str, tuple[float, ...], tuple[float, ...]]


class Recurrence(NamedTuple):
    """One polynomial, by the three-term recurrence that leads to it from a constant.

    p[0] is 1 / steps[0], and steps[k + 1] p[k + 1] = (x - centres[k]) p[k] - steps[k] p[k - 1].
    """

    centres: tuple[float, ...]
    steps: tuple[float, ...]

    @property
    def degree(self) -> int:
        return len(self.centres)

    def up_to(self, degree: int) -> "Recurrence":
        return Recurrence(self.centres[:degree], self.steps[: degree + 1])

    def __call__(self, values: np.ndarray) -> np.ndarray:
        before, now = np.zeros(len(values)), np.full(len(values), 1 / self.steps[0])
        for k, centre in enumerate(self.centres):
            after = ((values - centre) * now - self.steps[k] * before) / self.steps[k + 1]
            before, now = now, after
        return now


def learn_bases(
    products: Sequence[Product], names: Sequence[str], x: np.ndarray
) -> tuple[StoredBasis, ...]:
    """The basis of each `poly` in the products, from the training rows `x` (predictor, row)."""
    factors = dict.fromkeys(f for product in products for f in product if f.degree)
    return tuple((f.name, *_orthonormal(f, x[names.index(f.column)])) for f in factors)


def _orthonormal(factor: Factor, column: np.ndarray) -> Recurrence:
    """Each polynomial has a sum of squares of 1 over these rows, and is orthogonal to the rest."""
    values = transformed(factor, column)
    if (distinct := len(np.unique(values))) <= factor.degree:
        raise ValueError(
            f"{factor.name} needs more than {factor.degree} distinct values, and "
            f"{factor.column!r} has {distinct}. Lower the degree, or use the column as it is."
        )
    known = Recurrence((), (float(np.sqrt(len(values))),))
    for _ in range(factor.degree):
        centres = (*known.centres, float(values @ known(values) ** 2))
        unscaled = Recurrence(centres, (*known.steps, 1.0))(values)
        known = Recurrence(centres, (*known.steps, float(np.linalg.norm(unscaled))))
    return known
