"""Regression for every family, and its two named cases."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, Self

import pandas as pd
import xarray as xr

from bayesdm.families import parameter_names
from bayesdm.families.family import Family
from bayesdm.formula.matrix import INTERCEPT
from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training, prepare
from bayesdm.formula.response import default_family, stated_family
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.weighting import WEIGHTINGS, with_weighting
from bayesdm.models.additive import AdditiveSpecification, even_chance
from bayesdm.models.chains import Plan, term_blocks
from bayesdm.models.regression.coefficients import Regression, regression_of, spelling
from bayesdm.models.regression.prior import Prior, as_priors
from bayesdm.models.sampling import Sampling
from bayesdm.posterior.diagnostics import warn_if_unreliable
from bayesdm.support.times import as_times

_RUN = {"chains": 4, "tune": 400, "draws": 1000}
# Draws are nearly independent, so these are ample for one score among many.
_BULK_RUN = {"chains": 4, "tune": 150, "draws": 250}
# A field makes each draw dear, both to sample and to map.
_FIELD_RUN = {"chains": 4, "tune": 75, "draws": 250}
# A short series has heavy tails, and a forecast horizon needs this many draws to settle to a year.
_SHORT_SERIES_RUN = _RUN | {"draws": 5000}
SHORT_SERIES = 100
# With fewer, a chain's time is mostly Python's, so threads would only wait for each other.
_ROWS_WORTH_THREADS = 3000


@dataclass(frozen=True, repr=False, kw_only=True)
class GLM(AdditiveSpecification):
    """A Bayesian generalised linear model, with any grouped terms, smooths and spatial field.

    The posterior holds `intercept` and `beta` in the table's units, `beta_standardised`, and the
    family's parameters. Below, s is the sd of a Gaussian response, and 1 in any other family.

    Parameters
    ----------
    formula
        Such as ``"seeds ~ poly(rain, 2) + log(depth) * soil + s(day) + (1|site) + field()"``.
    family
        As for `BART`. By default it is chosen from the response.
    link
        For "bernoulli" and "binomial": "logit" (the default), "probit" or "cloglog". For
        "ordinal": "probit" (the default) or "logit".
    trials
        The column that holds each row's number of trials, which makes the family "binomial".
    weights
        A column of case weights. A row of weight 0 is left out.
    weighting
        "frequency": a row of weight 2 counts as two rows. "relative": only the weights' ratios
        matter. By default small whole numbers are frequencies, and fractions are relative.
    priors
        A `Prior` for any term, for one level such as ``"soil[loam]"``, for ``"Intercept"``, or for
        a positive parameter of the family. By default standardised slopes are Normal(0, 2.5 s).
    group_scale
        The scale of the half-Student-t(3) prior of each grouped term's sd; s if unset.
    ar1
        For a Gaussian response: a column of times, along which errors follow a stationary AR(1)
        process, within each group if there are groups. `rho` is their correlation one step apart,
        `sigma` their sd, and `sigma_innovation` the sd of what is new at each step.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"rain": [0, 1, 2, 3], "grown": [12, 27, 50, 73], "sown": 100})
    >>> fit = bd.GLM("grown ~ rain", trials="sown").fit(table, random_seed=1)
    >>> round(fit.posterior["beta"].mean().item(), 1)
    1.0

    References
    ----------
    Nelder and Wedderburn (1972). Generalized linear models. Journal of the Royal Statistical
    Society A 135, 370-384.
    """

    title = "a Bayesian generalised linear model"

    family: str | None = None
    link: str | None = None
    trials: str | None = None
    weights: str | None = None
    weighting: str | None = None
    priors: Mapping[str, Prior] = field(default_factory=dict)
    group_scale: float | None = None
    ar1: str | None = None

    takes_transforms: ClassVar[bool] = True
    column_settings = ("trials", "weights", "ar1")
    # The one family and link that a named case takes.
    named_case: ClassVar[tuple[str, str] | None] = None

    def __post_init__(self) -> None:
        super().__post_init__()
        object.__setattr__(self, "priors", as_priors(self.priors))
        self._check_text("family", "link", *self.column_settings)
        self._check_choice("weighting", WEIGHTINGS)
        self._check_number("group_scale", 0, strict=True)
        if self.group_scale is not None and not self.parsed_formula.has("group"):
            raise ValueError("group_scale needs a random intercept. Add (1|group) to the formula.")
        if family := self._named_family():
            self._check_family(family)
        if self.ar1:
            self._check_series()

    def _named_family(self) -> Family | None:
        """The family, if the settings decide it without the table."""
        implied = "gaussian" if self.ar1 and not self.trials else None
        return stated_family(self.family or implied, self.link, self.trials)

    def _check_family(self, family: Family) -> None:
        if self.named_case not in (None, (family.name, family.link.name)):
            raise ValueError(f"{type(self).__name__} has no choice of family or link. Use GLM.")
        if self.ar1 and not family.is_gaussian:
            raise ValueError(f"AR(1) errors are for a Gaussian response, not {family}.")
        for name in self.priors.keys() & family.parameters.keys():
            if not getattr(family.parameters[name], "is_replaceable", True):
                raise ValueError(f"The {family} family sets the prior of {name}. Leave it out.")
            if not self.priors[name].is_half:
                raise ValueError(
                    f"{name} is positive, so give it a prior such as 'half_student_t'."
                )

    def _check_series(self) -> None:
        if self.weights:
            raise ValueError("A row of a series cannot count twice. Leave out weights or ar1.")
        if len({term.columns for term in self.parsed_formula.terms if term.role == "group"}) > 1:
            raise ValueError(
                "With ar1, each group is one series, so all grouped terms must have the same "
                "group. Keep the one that tells the series apart."
            )

    def _family(self, formula: Formula, table: pd.DataFrame) -> Family:
        family = self._named_family() or default_family(formula, table)
        self._check_family(family)
        return family

    def prepare(self, table: pd.DataFrame) -> Training:
        reserved = [self.ar1] if self.ar1 else []
        training = prepare(
            self.formula,
            table,
            self._family,
            LinearTerm,
            size=self.trials,
            weights=self.weights,
            reserved=reserved,
        )
        training = with_weighting(training, self.weighting)
        # The priors decide which columns have a coefficient.
        design, scaling = training.design, self.regression(training).terms.scaling
        lines = replace(design.terms_of(LinearTerm)[0], scaling=scaling)
        return replace(training, design=replace(design, terms=(lines, *design.terms[1:])))

    def regression(self, training: Training) -> Regression:
        """The standardised matrix, with the prior of every coefficient."""
        return regression_of(training, self.priors)

    def priors_within(self, formula: Formula) -> dict[str, Prior]:
        """The priors that still have a term in a smaller formula."""
        terms = [set(term) for term in formula.products]
        special = {INTERCEPT, *parameter_names()}
        return {
            name: prior
            for name, prior in self.priors.items()
            if name in special or spelling(name, formula.predictors)[0] in terms
        }

    def with_formula(self, formula: Formula) -> Self:
        return self.replace(formula=str(formula), priors=self.priors_within(formula))

    def short_run(self, family: Family) -> dict[str, int]:
        return {"chains": 1, "draws": 200, "tune": 200}

    def plan(self, training: Training) -> Plan:
        """What the sampler needs to start chains, and to put their draws together."""
        from bayesdm.models.regression.errors import serial_errors
        from bayesdm.models.regression.plan import plan_regression

        regression = self.regression(training)
        errors = serial_errors(regression, self.ar1) if self.ar1 else None
        return plan_regression(regression, self.to_dict(), self.group_scale, errors)

    def plan_of_chance(self, training: Training, spread: float) -> Plan:
        from bayesdm.models.regression.plan import plan_regression

        regression, (center, width) = self.regression(training), even_chance(training)
        intercept = Prior(mu=center, sigma=spread * width, units="standardised")
        # The slopes share one width, or many of them would push every row's chance to 0 or 1.
        # Heavy tails leave a strong effect free.
        slopes = max(len(regression.priors) - 1, 1)
        slope = Prior("student_t", sigma=width / slopes**0.5, nu=3, units="standardised")
        priors = [
            prior if prior in self.priors.values() else slope if position else intercept
            for position, prior in enumerate(regression.priors)
        ]
        regression = replace(regression, priors=priors)
        return plan_regression(regression, self.to_dict(), self.group_scale, None)

    def fit_prepared(self, training: Training, sampling: Sampling) -> xr.DataTree:
        is_short = training.design.family.is_gaussian and len(training.y) <= SHORT_SERIES
        defaults = _BULK_RUN if sampling.bulk else _SHORT_SERIES_RUN if is_short else _RUN
        if training.design.formula.has("field"):
            defaults = _FIELD_RUN
        elif sampling.cores is None and len(training.y) < _ROWS_WORTH_THREADS:
            sampling = sampling.replace(cores=1)
        idata = self._with_times(self.plan(training).sample(sampling.settled(**defaults)), training)
        if not sampling.bulk:
            warn_if_unreliable(idata)
        return idata

    def plan_in_graph(self, training: Training) -> Plan:
        return self.replace(ar1=None).plan(training)

    def _check_term(self) -> None:
        if self.ar1:
            raise ValueError(
                "A term has no errors, since its likelihood is yours to write. Leave out ar1, or "
                "use build."
            )

    def _build_with(self, training: Training, capacity: int | None) -> Any:
        from bayesdm.models.regression.graph import build_graph

        blocks = term_blocks(training, self.group_scale)
        return build_graph(self, self.regression(training), blocks, self.ar1)

    def _from_trace(self, trace: xr.DataTree, training: Training) -> xr.DataTree:
        return self._with_times(super()._from_trace(trace, training), training)

    def _with_times(self, idata: xr.DataTree, training: Training) -> xr.DataTree:
        if self.ar1:
            times = as_times(training.table[self.ar1], self.ar1)
            idata["training"]["time"] = xr.DataArray(times, dims="obs")
        return idata


@dataclass(frozen=True, repr=False, kw_only=True)
class Logistic(GLM):
    """Bayesian logistic regression: the `GLM` of a two-valued response, with the logit link.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.Logistic("presence ~ bio1 + I(bio1**2) + log(bio12) + soil + (1|region)").family
    'bernoulli'
    """

    title = "Bayesian logistic regression"

    family: str = "bernoulli"

    named_case = ("bernoulli", "logit")


@dataclass(frozen=True, repr=False, kw_only=True)
class Linear(GLM):
    """Bayesian linear regression: the `GLM` of a Gaussian response, whose errors have sd `sigma`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> bd.Linear("growth ~ temperature * rain + (1|site)", ar1="year").family
    'gaussian'
    """

    title = "Bayesian linear regression"

    family: str = "gaussian"

    named_case = ("gaussian", "identity")
