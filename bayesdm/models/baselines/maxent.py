"""MaxEnt, with the features and penalties of the R package maxnet."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.families import family_named
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_optional
from bayesdm.formula.preparation import Training, prepare
from bayesdm.formula.quadrature import exposed_areas, keeping_quadrature, keeps_one_per_cell
from bayesdm.formula.terms.features import Feature, Features
from bayesdm.models.sampling import Sampling
from bayesdm.models.specification import FormulaSpecification
from bayesdm.models.weights import record_prevalence
from bayesdm.posterior.contents import assemble_fit
from bayesdm.records.meaning import AREA_COLUMN
from bayesdm.support.memory import require_free_memory

_KNOTS = 50
# The classes of feature, by the number of records from which they are the default.
_DEFAULT_CLASSES = {80: "lqph", 15: "lqh", 10: "lq", 0: "l"}
# Penalties in standard errors: numbers of records, and the values to interpolate between them.
# Lines, squares and products all take that of the most complex among them.
_PENALTIES = {
    "linear": ((0, 10, 30, 100), (1, 1, 0.2, 0.05)),
    "quadratic": ((0, 10, 17, 30, 100), (1.3, 0.8, 0.5, 0.25, 0.05)),
    "product": ((0, 10, 17, 30, 100), (2.6, 1.6, 0.9, 0.55, 0.05)),
    "hinge": ((0, 1), (0.5, 0.5)),
    "threshold": ((0, 100), (2, 1)),
    "category": ((0, 10, 17), (0.65, 0.5, 0.25)),
}
_POLYNOMIALS = ("product", "quadratic", "linear")
# As a share of a feature's range.
_LEAST_PENALTY = 0.001


@dataclass(frozen=True, repr=False, kw_only=True)
class MaxEnt(FormulaSpecification):
    """The most even distribution whose features average about what they do at the records.

    It predicts MaxEnt's cloglog output, with predictors clamped to their training range. The fit
    is a single estimate, whose intervals are NaN.

    Parameters
    ----------
    formula
        Presences against background, and bare columns.
    features
        Letters for the classes of feature: linear, quadratic, product, hinge and threshold. By
        default "l" below 10 records, "lq" below 15, "lqh" below 80, and otherwise "lqph".
    regularisation
        Multiplies every penalty, as maxnet's `regmult` does. More gives smoother curves.

    References
    ----------
    Phillips, Anderson, Dudík, Schapire and Blair (2017). Opening the black box: an open-source
    release of Maxent. Ecography 40, 887-893.

    Examples
    --------
    >>> import bayesdm as bd
    >>> layers = bd.datasets.virtual_landscape((30, 40))
    >>> table = bd.training_table(bd.datasets.virtual_occurrences(layers, 60), layers)
    >>> fit = bd.MaxEnt("presence ~ bio1 + bio12").fit(table)
    >>> bd.predict(fit, layers, progressbar=False).attrs["long_name"]
    'relative suitability'
    """

    title = "a maximum entropy model"
    citation = "Phillips et al. 2017"
    gives_intervals = False

    features: str | None = None
    regularisation: float = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        self._check_number("regularisation", 0, strict=True)
        letters = "l" if self.features is None else self.features
        if not (isinstance(letters, str) and letters and set(letters.lower()) <= set("lqpht")):
            raise ValueError(f"features takes letters among 'lqpht'; got {self.features!r}.")

    def prepare(self, table: pd.DataFrame) -> Training:
        training = prepare(self.formula, table, family_named("bernoulli", "cloglog"), Features)
        if training.y.sum() < 2:
            raise ValueError("MaxEnt needs at least two records. Use BART or GLM.")
        return replace(training, design=keeping_quadrature(training.design, training.table))

    def fit_prepared(self, training: Training, sampling: Sampling) -> xr.DataTree:
        from scipy.special import logsumexp

        from bayesdm.models.baselines.gibbs_lasso import gibbs_lasso, gibbs_lasso_of_cells

        x, is_record, areas = _records_and_background(training)
        records = int(is_record.sum())
        default = next(text for least, text in _DEFAULT_CLASSES.items() if records >= least)
        features = list(_candidates(training.design, x, (self.features or default).lower()))
        matrix, penalties = _in_penalties(features, x, is_record)
        with np.errstate(divide="ignore"):
            problem = matrix, np.log(areas), self.regularisation
        if keeps_one_per_cell(training.table, training.y):
            weights = gibbs_lasso_of_cells(*problem, is_record) / penalties
        else:
            weights = gibbs_lasso(*problem) / penalties
        kept = tuple(features[position] for position in np.flatnonzero(weights))
        weights = weights[weights != 0]
        eta = weights @ np.reshape([one(x) for one in kept], (-1, x.shape[1]))[:, areas > 0]
        areas = areas[areas > 0] / areas[areas > 0].mean()
        log_total = logsumexp(eta, b=areas)
        entropy = -(areas * np.exp(eta - log_total)) @ (eta - log_total)
        fit = self._assemble(training, kept, weights, entropy - log_total, entropy)
        # exp(eta) is the odds of a record where the classes have this ratio.
        odds = np.exp(entropy) / len(eta)
        return record_prevalence(fit, odds / (1 + odds))

    def _assemble(
        self,
        training: Training,
        kept: tuple[Feature, ...],
        weights: np.ndarray,
        intercept: float,
        entropy: float,
    ) -> xr.DataTree:
        design = training.design
        design = replace(design, terms=(Features(tuple(design.names), kept),))
        estimates = xr.Dataset({"intercept": intercept, "entropy": entropy})
        if kept:
            labels = np.array([feature.describe(design.predictors) for feature in kept], object)
            estimates["feature_weight"] = xr.DataArray(weights, {"feature": labels}, "feature")
        trace = xr.DataTree.from_dict({"posterior": estimates.expand_dims(chain=[0], draw=[0])})
        return assemble_fit(
            trace, replace(training, design=design), self.to_dict(), draw_kind="point"
        )


def _records_and_background(training: Training) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The predictors, which rows are records, and the area of each row. No survey is used.

    Where the table gives records no area, maxnet's rule holds: all background points count alike,
    and a record whose conditions they lack is one too.
    """
    x, is_record = training.rows.x, training.y == 1
    areas = encode_optional(training.table, AREA_COLUMN if AREA_COLUMN in training.table else None)
    if areas is not None and not np.isnan(areas).all():
        used = ~np.isnan(areas)
        x, is_record = x[:, used], is_record[used]
        if areas[used][is_record].any():
            return x, is_record, exposed_areas(training.table, training.y)[used]
    conditions = pd.MultiIndex.from_arrays(x)
    return x, is_record, (~is_record | ~conditions.isin(conditions[~is_record])).astype(float)


def _candidates(design: Design, x: np.ndarray, classes: str) -> Iterator[Feature]:
    def clamped(form: str, *positions: int) -> Feature:
        values = x[list(positions)].prod(axis=0)
        return Feature(form, positions, float(values.min()), float(values.max()))

    numeric = []
    for position, predictor in enumerate(design.predictors):
        if predictor.levels is not None:
            levels = range(len(predictor.levels))
            yield from (Feature("category", (position,), level) for level in levels)
        elif predictor.low < predictor.high:
            numeric.append(position)
    for position in numeric:
        low, high = design.predictors[position].low, design.predictors[position].high
        if "l" in classes:
            yield clamped("linear", position)
        if "q" in classes:
            yield clamped("quadratic", position, position)
        if "h" in classes:
            knots = np.linspace(low, high, _KNOTS).tolist()
            yield from (Feature("hinge", (position,), knot, high) for knot in knots[:-1])
            yield from (Feature("hinge", (position,), low, knot) for knot in knots[1:-1])
        if "t" in classes:
            knots = np.linspace(low, high, _KNOTS + 2)[2:-1].tolist()
            yield from (Feature("threshold", (position,), knot) for knot in knots)
    if "p" in classes:
        yield from (clamped("product", *pair) for pair in combinations(numeric, 2))


def _in_penalties(
    features: list[Feature], x: np.ndarray, is_record: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """(feature, row): each less its mean at the records, in units of its penalty; and those."""
    require_free_memory(
        4 * len(features) * x.shape[1],
        f"{len(features):,} features of {x.shape[1]:,} rows",
        "Use fewer predictors or background points.",
    )
    records, forms = is_record.sum(), {feature.form for feature in features}
    errors = {form: np.interp(records, *table) for form, table in _PENALTIES.items()}
    most_complex = next((form for form in _POLYNOMIALS if form in forms), "linear")
    errors |= dict.fromkeys(_POLYNOMIALS, errors[most_complex])
    matrix, penalties = np.empty((len(features), x.shape[1]), np.float32), np.empty(len(features))
    for position, feature in enumerate(features):
        values = feature(x)
        at_records = values[is_record]
        spread = at_records.std(ddof=1)
        if feature.form == "hinge":
            spread = max(spread, records**-0.5)
        penalty = max(errors[feature.form] * spread / records**0.5, _LEAST_PENALTY * np.ptp(values))
        is_barred = penalty == 0 or (feature.form == "threshold" and spread == 0)
        penalties[position] = 1 if is_barred else penalty
        matrix[position] = (values - at_records.mean()) / penalties[position]
    return matrix, penalties
