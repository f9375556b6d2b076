"""Reading coefficients from the fits of other libraries, under this library's names."""

import re
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from bayesdm.families import family_named
from bayesdm.formula.columns import encode_numbers, require_columns
from bayesdm.formula.factors import quoted
from bayesdm.formula.preparation import prepare
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.support.labels import label_key


class Estimates(NamedTuple):
    """Slopes in the units of the data, which has no column for the intercept."""

    x: pd.DataFrame
    slopes: np.ndarray
    errors: np.ndarray | None  # None for a penalised fit
    # The response's sd, or 1 on the logit scale.
    unit: float
    # Whether it is certain that a positive slope favours the presence.
    is_oriented: bool = True


def statsmodels_estimates(fitted: Any) -> Estimates:
    model = fitted.model
    kind = type(model).__name__
    if kind == "GLM":
        kind = f"{type(model.family).__name__} GLM with link {type(model.family.link).__name__}"
    is_logit = kind in ("Logit", "Binomial GLM with link Logit")
    if not is_logit and kind not in ("OLS", "WLS", "GLS", "Gaussian GLM with link Identity"):
        raise ValueError(
            f"The coefficients of a {kind} are not those of Linear or Logistic. Use OLS, or a GLM "
            "that is Gaussian with the identity link or binomial with the logit link."
        )
    x = pd.DataFrame(model.exog, columns=[_product_name(name) for name in model.exog_names])
    is_slope = ~np.isin(model.exog_names, ["Intercept", "const"])
    is_penalised = re.search("Regularized|L1", type(fitted).__name__)
    # Given flags or labels, a formula's GLM models the first of them, such as False.
    names = model.endog_names
    return Estimates(
        x.loc[:, is_slope],
        np.asarray(fitted.params)[is_slope],
        None if is_penalised else np.asarray(fitted.bse)[is_slope],
        1.0 if is_logit else float(np.std(model.endog, ddof=1)),
        not (isinstance(names, list) and names[0].endswith("]")),
    )


def _product_name(name: str) -> str:
    """Such as `soil[loam]` for `C(soil)[T.loam]`, or `log(x)` for `np.log(x)`."""
    if re.search(r"\[[SHD]?\.", name):
        raise ValueError(f"{name!r} is not treatment-coded. Refit with the default contrasts.")
    name = re.sub(r"Q\((['\"])(.*?)\1\)", r"\2", name)
    name = re.sub(r"(?<!\))\[T\.True\]", "", name)
    name = re.sub(r"\bC\(([^,()]+)(?:,.*?)?\)(?=\[)", r"\1", name)
    name = re.sub(r"\[(?:T\.)?(-?\d+)\.0\]", r"[\1]", name).replace("[T.", "[")
    return re.sub(r"\b(?:np|numpy)\.(?=log\(|sqrt\()", "", name).replace(" ** ", "**")


class Learner(NamedTuple):
    """A scikit-learn estimator, with the data that it was fitted to."""

    whole: Any
    final: Any  # the estimator itself, out of any search or pipeline
    x: pd.DataFrame
    y: pd.Series
    response: str
    table: pd.DataFrame

    @property
    def is_classifier(self) -> bool:
        return hasattr(self.final, "classes_")

    @property
    def unit(self) -> float:
        return 1.0 if self.is_classifier else float(encode_numbers(self.y).std(ddof=1))


def read_learner(
    fitted: Any, table: pd.DataFrame | None, response: str | None, predictors: Any
) -> Learner:
    from sklearn.pipeline import Pipeline
    from sklearn.utils.validation import check_is_fitted

    check_is_fitted(fitted)
    if table is None or response is None:
        raise ValueError(
            "A scikit-learn fit does not keep its data, which sets the units of the priors. Pass "
            "table= and the name of its response=."
        )
    whole = getattr(fitted, "best_estimator_", fitted)
    names = list(getattr(whole, "feature_names_in_", []))
    # A fit that has these very names knows their order best.
    if predictors is not None and set(predictors) != set(names):
        names = list(predictors)
    if len(names) != whole.n_features_in_:
        raise ValueError(
            f"Name the fit's {whole.n_features_in_} columns, in order, with predictors=."
        )
    left = quoted(response) if response in table else response
    column = response if response in table else response.rpartition("[")[0].strip("`") or response
    require_columns(table, [*names, column])
    final = whole[-1] if isinstance(whole, Pipeline) else whole
    return Learner(whole, final, table[names], table[column], left, table)


def sklearn_estimates(learner: Learner) -> Estimates:
    from sklearn.base import is_classifier
    from sklearn.linear_model import (
        GammaRegressor,
        LogisticRegression,
        PoissonRegressor,
        TweedieRegressor,
    )

    final = learner.final
    has_other_link = isinstance(final, GammaRegressor | PoissonRegressor | TweedieRegressor) or (
        is_classifier(final) and not isinstance(final, LogisticRegression)
    )
    if has_other_link or not hasattr(final, "coef_"):
        raise ValueError(
            f"{type(final).__name__} gives no coefficients for Linear or Logistic. Use an elastic "
            "net, lasso, ridge or logistic regression, or a random forest."
        )
    slopes = np.ravel(final.coef_) * _scaler_slopes(learner)
    if len(slopes) != learner.x.shape[1]:
        raise ValueError("This fit has several classes or responses. Fit one of them at a time.")
    return Estimates(learner.x.astype(float), slopes, None, learner.unit)


def _scaler_slopes(learner: Learner) -> np.ndarray | float:
    """How much a pipeline's scalers stretch each column."""
    from sklearn.preprocessing import MaxAbsScaler, MinMaxScaler, RobustScaler, StandardScaler

    slopes: Any = 1.0
    for name, step in getattr(learner.whole, "steps", [])[:-1]:
        if isinstance(step, MinMaxScaler):
            slopes = slopes * step.scale_
        elif isinstance(step, StandardScaler | RobustScaler | MaxAbsScaler):
            slopes = slopes if step.scale_ is None else slopes / step.scale_
        else:
            raise ValueError(
                f"The step {name!r} hides which coefficient belongs to which column. A pipeline "
                "may hold only scalers; put other transforms in the table."
            )
    return slopes


def presence_sign(learner: Learner) -> int:
    """-1 where the class that scikit-learn models, the last in order, is the absence."""
    if not learner.is_classifier:
        return 1
    formula, family = f"{learner.response} ~ 1", family_named("bernoulli")
    training = prepare(formula, learner.table, family, LinearTerm)
    classes = training.design.classes or ()
    return 1 if label_key(learner.final.classes_[1]) == label_key(classes[1]) else -1
