"""The parts of a linear predictor beside its main term, among which variances are divided."""

from dataclasses import dataclass

import numpy as np

from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import DRIFT, Term
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.linear_predictor import LinearPredictor


@dataclass(frozen=True)
class Addend:
    """One term; or, in a fit that is made of fits, the difference that one role's terms make."""

    label: str
    role: str
    term: Term | None
    predictor: LinearPredictor
    without_it: LinearPredictor | None = None

    def __call__(self, rows: Rows) -> np.ndarray:
        """(row, draw) on the link scale."""
        values = self.predictor.expected(rows)
        return values if self.without_it is None else values - self.without_it.expected(rows)


def addends(fit: Fit) -> list[Addend]:
    whole = fit.linear_predictor
    if not any(term.inner_terms for term in fit.design.terms):
        terms = (term for term in fit.design.terms if not term.is_main)
        return [Addend(term.label, term.role, term, whole.only([term.label])) for term in terms]
    roles = dict.fromkeys(term.role for term in fit.design.all_terms)
    roles.pop("environment")
    found, design = [], fit.design
    if design.timelines:
        design = design.without({DRIFT})
        drifting, whole = whole, fit.predictor_of(design)
        found.append(Addend(DRIFT, DRIFT, None, drifting, whole))
    without = {role: fit.predictor_of(design.without({role})) for role in roles}
    return [*(Addend(role, role, None, whole, without[role]) for role in roles), *found]


def member_means(values: np.ndarray, member_of_draw: np.ndarray | None) -> np.ndarray:
    """(row, draw), with each draw replaced by the mean of the draws of its ensemble member."""
    if member_of_draw is None:
        return values.mean(axis=1, keepdims=True, dtype=float)
    member = np.unique(member_of_draw, return_inverse=True)[1]
    means = [values[:, member == k].mean(axis=1, dtype=float) for k in range(member.max() + 1)]
    return np.column_stack(means)[:, member]


def shares_of(parts: np.ndarray) -> np.ndarray:
    """Each part over their sum along the first axis; where all are 0, the first has it all."""
    total = parts.sum(axis=0)
    shares = parts / np.where(total == 0, 1, total)
    shares[0] += total == 0
    return shares
