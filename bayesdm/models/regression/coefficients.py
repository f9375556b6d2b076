"""A regression's columns, and the prior of each of its coefficients."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from bayesdm.families.links import ProbabilityLink
from bayesdm.families.ordinal import Cumulative
from bayesdm.families.priors import ParameterPrior
from bayesdm.formula.factors import Factor, product_name
from bayesdm.formula.matrix import INTERCEPT, Column, Standardised, standardise
from bayesdm.formula.parsing import parse_formula
from bayesdm.formula.preparation import Training
from bayesdm.formula.terms.linear import COEFFICIENT_SD, LinearTerm
from bayesdm.models.regression.prior import Prior
from bayesdm.support.labels import suggestion

# On any link scale but the identity's, where it is `COEFFICIENT_SD` sds of the response.
INTERCEPT_SD = 5.0


@dataclass(frozen=True)
class Regression:
    """A model's data and priors. Its unknowns are the coefficients in their priors' units."""

    training: Training
    terms: Standardised
    priors: list[Prior]  # one for each of `terms.names`
    # For the family's parameters: the user's, and that of a Gaussian's sigma.
    stated_priors: Mapping[str, Prior]

    @cached_property
    def to_standardised(self) -> np.ndarray:
        """The matrix that takes the unknowns to standardised coefficients."""
        is_original = np.array([[prior.units == "original"] for prior in self.priors])
        identity = np.eye(len(is_original))
        return np.linalg.inv(np.where(is_original, self.terms.to_original, identity))

    @cached_property
    def matrix(self) -> np.ndarray:
        """(row, unknown)"""
        return self.terms.matrix @ self.to_standardised

    @property
    def parameter_priors(self) -> dict[str, ParameterPrior]:
        """Of the family's parameters, as samplers and PyMC read them."""
        stated = {name: prior.as_positive() for name, prior in self.stated_priors.items()}
        return self.training.design.family.priors(self.training.y) | stated


def regression_of(training: Training, priors: Mapping[str, Prior]) -> Regression:
    """The standardised matrix, with the user's priors and the defaults for the rest."""
    family, scale = training.design.family, training.effect_scale
    lines = training.design.terms_of(LinearTerm)[0]
    columns = lines.matrix_columns(training.design)
    given = _priors_by_column(priors, columns, family.parameters)
    if INTERCEPT in given and not lines.has_intercept:
        raise ValueError("This formula has no intercept. Leave out its prior.")
    informed = [name for name, prior in given.items() if prior.units == "original"]
    terms = standardise(
        columns, training.rows.x, [*informed, *lines.fitted_columns], lines.has_intercept
    )
    stated = {name: given[name] for name in family.parameters if name in given}
    if family.is_gaussian:
        _refuse_exact_fit(terms.matrix, training.net_response)
        stated.setdefault("sigma", Prior("half_student_t", sigma=scale, nu=3))
    slope = Prior(sigma=COEFFICIENT_SD * scale, units="standardised")
    intercept_sd = slope.sigma if family.link.is_identity else INTERCEPT_SD
    intercept = Prior(mu=_typical_link(training), sigma=intercept_sd, units="standardised")
    chosen = [given.get(INTERCEPT, intercept), *(given.get(n, slope) for n in terms.names[1:])]
    return Regression(training, terms, chosen, stated)


def _typical_link(training: Training) -> float:
    """The centre of the intercept's prior: 0 for a probability, or else what fits on average."""
    link, y, offset = training.design.family.link, training.y, training.offset
    average = partial(np.average, weights=training.weights)
    if link.is_log:
        return float(np.log(average(y) / average(np.exp(offset - offset.max()))) - offset.max())
    if isinstance(link, ProbabilityLink | Cumulative):
        return -float(average(offset))
    # A relative suitability is one half at the average intensity.
    return float(link(0.5 if link.is_bounded else average(y)) - average(offset))


def _refuse_exact_fit(matrix: np.ndarray, y: np.ndarray) -> None:
    if len(y) <= matrix.shape[1] + 1:
        return
    errors = y - matrix @ np.linalg.lstsq(matrix, y)[0]
    if errors.std() < 1e-10 * y.std():
        raise ValueError(
            "The predictors give the response exactly, so there is no error to model. Check that "
            "none of them was computed from the response."
        )


def _priors_by_column(
    priors: Mapping[str, Prior], columns: Sequence[Column], parameters: Collection[str]
) -> dict[str, Prior]:
    """The user's priors by column. That of one level outranks that of its whole term."""
    special = [INTERCEPT, *parameters]
    given = {name: prior for name, prior in priors.items() if name in special}
    names = [column.name for column in columns]
    if clash := {INTERCEPT, *given} & set(names):
        raise ValueError(f"A predictor may not be named {clash.pop()!r}. Rename that column.")
    predictors = [factor.column for column in columns for factor in column.term]
    spellings = {name: spelling(name, predictors) for name in [*names, *priors]}
    for name in sorted(priors.keys() - special, key=lambda n: (len(spellings[n][1]), n)):
        factors, levels = spellings[name]
        matches = [
            column.name
            for column in columns
            if name == column.name
            or (factors == set(column.term) and levels <= spellings[column.name][1])
        ]
        if not matches:
            known = [*special, *names, *(product_name(column.term) for column in columns)]
            raise ValueError(
                f"There is a prior for {name!r}, which is not a coefficient of this model. "
                + suggestion(name, known)
            )
        given |= dict.fromkeys(matches, priors[name])
    return given


def spelling(name: str, predictors: Collection[str]) -> tuple[set[Factor], set[tuple[str, str]]]:
    """The factors and the levels that a name such as `C(soil)`, `b:a` or `a:soil[loam]` means."""
    factors, levels = set(), set()
    for part in [name] if name in predictors else re.split(r":(?![^\[]*\])", name):
        level = None if part in predictors else re.fullmatch(r"(.+?)\[(.*)\]", part)
        text = level[1] if level else part
        factor = Factor(text)
        if text not in predictors:
            with suppress(ValueError):
                ((factor,),) = parse_formula(f"`the response` ~ {text}").products
        factors.add(factor)
        levels |= {(factor.column, level[2])} if level else set()
    return factors, levels
