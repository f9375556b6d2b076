"""Bayesian additive regression trees."""

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families.family import Family
from bayesdm.formula.parsing import Formula
from bayesdm.formula.preparation import Training, prepare
from bayesdm.formula.response import binary_or_gaussian, default_family, stated_family
from bayesdm.formula.weighting import WEIGHTINGS, with_weighting
from bayesdm.models.additive import even_chance
from bayesdm.models.bart.priors import describe_priors, forest_prior, parameter_priors
from bayesdm.models.bart.settings import BartSettings
from bayesdm.models.chains import Plan, term_blocks
from bayesdm.models.sampling import Sampling
from bayesdm.posterior.diagnostics import warn_if_unreliable
from bayesdm.samplers.backfit.chain import ForestPrior
from bayesdm.samplers.backfit.cuts import Coded, code_predictors
from bayesdm.samplers.component import TreeInputs

SAMPLING_DEFAULTS = {
    "backfit": {"chains": 8, "tune": 75, "draws": 125, "thin": 15},
    "pgbart": {"chains": 4, "tune": 100, "draws": 125, "thin": 1},
    # Its rows are many, but the records are few and hold the trees loosely, so they mix quickly.
    "point_process": {"chains": 4, "tune": 40, "draws": 100},
}
# Between two draws.
_POINT_PROCESS_TREE_UPDATES = 600
# For a chance that is never observed alone, as multiples of its spread on the link scale.
_CHANCE_SCALE, _INTERCEPT_SHARE = 2.0, 0.8
_GAUSSIAN_ONLY = ("sigma_guess", "sigma_df", "sigma_quantile")


@dataclass(frozen=True, repr=False, kw_only=True)
class BART(BartSettings):
    """A sum of small trees, with a prior that keeps each of them weak.

    Parameters
    ----------
    formula
        Columns joined by `+`, with any of `(1|group)`, `field()`, `linear(x)`, `bias(x)` and
        `offset(log(effort))`. A row may lack some of the trees' predictors: each split learns
        which way missing values go.
    trees
        The number of trees.
    k
        The prior sd of the sum of the trees is `scale / k`, so a larger `k` shrinks more. By
        default that sd is learned, and the posterior holds it as `forest_sd`.
    alpha, beta
        A node at depth d splits with prior probability `alpha * (1 + d) ** -beta`. By default
        `beta` is 2, or 1 for a point process.
    cuts, max_cuts
        A number can be split at up to `max_cuts` places: at its "quantile"s, or "uniform"ly.
    family
        "bernoulli", "binomial", "point_process", "gaussian" or "student_t"; for counts "poisson"
        or "negative_binomial", or either after `zero_inflated_`; for amounts "tweedie", "gamma",
        "lognormal" or "generalised_gamma"; for cover "beta", "ordered_beta", "percent_cover" or
        "ordinal". By default it is chosen from the response, and a warning says how.
    link
        "probit", "logit" or "cloglog". By default probit for a Bernoulli response, and logit
        with `trials` or `weights`.
    trials
        The column that holds each row's number of trials, which makes the family "binomial".
    weights
        A column of case weights. A row of weight 0 is left out.
    weighting
        "frequency": a row of weight 2 counts as two rows. "relative": only the weights' ratios
        matter. By default small whole numbers are frequencies, and fractions are relative.
    sampler
        "backfit" (the default), or "pgbart" for the particle Gibbs sampler of pymc-bart. Here that
        updates every tree in each sweep, with three particles and a fixed sd of the leaves. It
        keeps `k=2` and `sparse=False`, and takes neither `center` nor a prior of deep trees.
    center, scale
        The prior mean of the sum of the trees, and how far it may have to reach from there. For a
        Gaussian response the defaults are its midpoint and half its range. Otherwise `center` is
        the link of the mean. `scale` is then 3 for a probit, 5.4 for a logit, 3.8 for a cloglog
        and 4 for a point process. For counts and amounts it is half the range of their logs, but
        at least 1, or at least 3 if any is zero.
    sigma_guess, sigma_df, sigma_quantile
        The residual variance has a scaled inverse chi-squared prior with `sigma_df` degrees of
        freedom, under which sigma is below `sigma_guess` with probability `sigma_quantile`. The
        default guess is the residual sd of a least-squares fit, or with too many coefficients for
        that, the sd of the response.
    group_scale
        The scale of the half-Student-t(3) prior on tau, the sd of the random intercepts. By
        default 1, or the sd of a Gaussian response.
    sparse
        Whether the trees learn which predictors to split on, under Linero's Dirichlet prior. By
        default they do, except in a point process.

    Examples
    --------
    >>> import bayesdm as bd
    >>> import pandas as pd
    >>> table = pd.DataFrame({"depth": [10, 20, 30, 40] * 25, "catch": [1, 3, 9, 11] * 25})
    >>> fit = bd.BART("catch ~ depth", family="poisson").fit(table, random_seed=1)
    >>> bd.predict(fit, table[:4])["mean"].round().values.tolist()
    [1.0, 3.0, 9.0, 11.0]

    References
    ----------
    Chipman, George and McCulloch (2010), doi:10.1214/09-AOAS285.
    Linero (2018), doi:10.1080/01621459.2016.1264957.
    Murray (2021). Journal of the American Statistical Association 116, 756-769.
    """

    title = "Bayesian additive regression trees"
    citation = "Chipman et al. 2010"

    small_forest: ClassVar[int] = 30
    column_settings = ("trials", "weights")
    removed_settings = dict.fromkeys(
        ["balance", "ratio"],
        "Leave out balance and ratio. Records and background are then fitted as a point process; "
        "in a table that is not from training_table, ask for that with family='point_process'.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_values()
        self._check_combination()

    def _check_values(self) -> None:
        self._check_number("trees", 1, 10_000, whole=True)
        self._check_number("max_cuts", 1, 255, whole=True)
        self._check_number("beta", 0)
        self._check_number("center", -np.inf)
        for name in ("alpha", "sigma_quantile"):
            self._check_number(name, 0, 1, strict=True)
        for name in ("k", "scale", "sigma_guess", "sigma_df", "group_scale"):
            self._check_number(name, 0, strict=True)
        self._check_choice("cuts", ("quantile", "uniform"))
        self._check_choice("sampler", (None, "backfit", "pgbart"))
        self._check_choice("weighting", WEIGHTINGS)
        self._check_choice("sparse", (None, False, True))
        self._check_text("family", "link", "trials", "weights")

    def _check_combination(self) -> None:
        if family := self._stated_family():
            self._check_family(family)
        if not self.parsed_formula.has("group"):
            self._refuse(("group_scale",), "needs a (1|group) term in the formula")
        if self.chosen_sampler == "pgbart":
            names = ("center", "sparse") if self.sparse else ("center",)
            self._refuse(names, "needs backfitting, and this model is sampled by PGBART")

    def _check_family(self, family: Family) -> None:
        if not family.is_gaussian:
            self._refuse(_GAUSSIAN_ONLY, f"is for a Gaussian response, and this one is {family}")

    def _refuse(self, names: tuple[str, ...], reason: str) -> None:
        for name in names:
            if getattr(self, name) != getattr(BART, name):
                raise ValueError(f"{name}={getattr(self, name)!r} {reason}. Leave it out.")

    @property
    def _binary_link(self) -> str:
        """Only the logit has a kernel for rows that count a fraction of a time."""
        return "logit" if self.weights else "probit"

    def _stated_family(self) -> Family | None:
        return stated_family(self.family, self.link, self.trials, self._binary_link)

    def _family(self, formula: Formula, table: pd.DataFrame) -> Family:
        is_noise_set = any(getattr(self, name) != getattr(BART, name) for name in _GAUSSIAN_ONLY)
        rule = binary_or_gaussian if is_noise_set else default_family
        family = self._stated_family() or rule(formula, table, self._binary_link)
        self._check_family(family)
        return family

    def settled(self, sampling: Sampling, family: Family | None = None) -> dict[str, Any]:
        """The options of a fit, with the sampler's defaults for those left open."""
        kind = self.chosen_sampler
        if kind == "backfit" and family and family.is_intensity:
            thin = math.ceil(_POINT_PROCESS_TREE_UPDATES / max(self.trees, 40))
            return sampling.settled(**SAMPLING_DEFAULTS["point_process"], thin=thin)
        return sampling.settled(**SAMPLING_DEFAULTS[kind])

    def with_small_forest(self, trees: int | None = None) -> Self:
        return self.replace(trees=min(self.trees, self.small_forest) if trees is None else trees)

    def short_run(self, family: Family) -> dict[str, int]:
        if self.chosen_sampler != "backfit":
            return super().short_run(family)
        # Small forests mix slowly, so the number of chains steadies a mean more than their length.
        if family.is_intensity:
            return {"chains": 4, "draws": 10, "tune": 10, "thin": 6}
        return {"chains": 4, "draws": 15, "tune": 15, "thin": 20}

    def prepare(self, table: pd.DataFrame) -> Training:
        routes_gaps = self.chosen_sampler == "backfit"
        training = prepare(
            self.formula,
            table,
            self._family,
            gaps="seen" if routes_gaps else "none",
            size=self.trials,
            weights=self.weights,
        )
        return with_weighting(training, self.weighting)

    def plan(self, training: Training) -> Plan:
        """What backfitting needs to start chains, and to put their draws together."""
        return self._plan(training, forest_prior(self, training))

    def plan_of_chance(self, training: Training, spread: float) -> Plan:
        center, width = even_chance(training)
        center = center if self.center is None else self.center
        model = self.replace(center=center, scale=self.scale or _CHANCE_SCALE * spread * width)
        prior = forest_prior(model, training)
        # The trees shift every row too, and so take a share of the intercept's spread.
        intercept_sd = _INTERCEPT_SHARE * spread * width
        return self._plan(training, replace(prior, stated_intercept_sd=intercept_sd))

    def _plan(self, training: Training, prior: ForestPrior) -> Plan:
        trees = TreeInputs(self.code_trees(training), prior)
        blocks = term_blocks(training, self.group_scale)
        of_parameters = parameter_priors(self, training)
        priors = describe_priors(trees.prior, of_parameters)
        return Plan(training, self.to_dict(), blocks, trees, of_parameters, priors)

    @property
    def asked_sampler(self) -> str | None:
        return self.sampler

    @property
    def sweeps(self) -> int:
        return self.settled(Sampling())["thin"]

    def code_trees(self, training: Training) -> Coded:
        # The trees' own predictors come before those that only other terms read.
        own = slice(len(training.design.terms[0].predictors))
        x, levels = training.rows.x[own], training.design.level_counts[own]
        return code_predictors(x, levels, cuts=self.cuts, max_cuts=self.max_cuts)

    def without_response(self) -> "BART | None":
        if self.center is None or self.scale is None:
            return None
        unused = dict.fromkeys(["link", "trials", "weights"])
        formula = replace(self.parsed_formula, presence=None)
        return self.replace(formula=str(formula), family="gaussian", **unused)

    def fit_prepared(self, training: Training, sampling: Sampling) -> xr.DataTree:
        if self.chosen_sampler == "backfit":
            idata = self.plan(training).sample(self.settled(sampling, training.design.family))
        else:
            from bayesdm.models.bart.graph import fit_by_pgbart

            idata = fit_by_pgbart(self, training, self.settled(sampling))
        if not sampling.bulk:
            warn_if_unreliable(idata)
        return idata
