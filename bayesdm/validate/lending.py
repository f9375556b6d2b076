"""Where an ensemble finds a spread for its members that give a single estimate."""

from collections.abc import Sequence

import numpy as np

from bayesdm.families.family import Family
from bayesdm.families.hurdle import HurdleFamily
from bayesdm.formula.factors import quoted
from bayesdm.models.bart.specification import BART
from bayesdm.models.composite.hurdle import Hurdle
from bayesdm.models.specification import Specification
from bayesdm.posterior.fit import Fit


def choose_lender(fits: Sequence[Fit], weights: np.ndarray) -> int | None:
    """The weightiest member whose posterior says how far off the single estimates may be.

    A stiff model that they outweigh has missed what they found, and its spread is too narrow.
    Trees over the same predictors are about as flexible, whatever their weight.
    """
    borrowing = sum(w for w, fit in zip(weights, fits, strict=True) if not fit.has_posterior)
    predictors = set(_borrowers_predictors(fits))
    for position in np.argsort(-weights).tolist():
        fit = fits[position]
        terms = (term for term in fit.design.all_terms if term.is_stepwise)
        is_flexible = predictors <= {name for term in terms for name in term.predictors}
        if fit.has_posterior and (is_flexible or weights[position] >= borrowing):
            return position
    return None


def model_of_spread(fits: Sequence[Fit], family: Family) -> Specification:
    """The model to fit for its spread alone, when no member can lend one."""
    predictors = " + ".join(map(quoted, _borrowers_predictors(fits)))
    model = BART(f"{quoted(fits[0].design.response)} ~ {predictors}")
    if isinstance(family, HurdleFamily):
        return Hurdle(model, model)
    # For two classes, the table says whether its zeros are absences or background.
    return model if family.is_binary else model.in_family(family)


def _borrowers_predictors(fits: Sequence[Fit]) -> list[str]:
    names = (name for fit in fits if not fit.has_posterior for name in fit.predictor_names)
    return list(dict.fromkeys(names))
