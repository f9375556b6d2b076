"""How the variance of the response divides among a model's terms and its residual."""

import numpy as np
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import DRIFT
from bayesdm.posterior.addends import Addend, addends, member_means, shares_of
from bayesdm.posterior.blocks import row_blocks
from bayesdm.posterior.contents import example_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.levels import for_each_level
from bayesdm.posterior.options import Options
from bayesdm.posterior.summary import check_probability, summarise

_ROWS_FOR_A_RESIDUAL = 500


@for_each_level
def variance_partition(
    idata: xr.DataTree,
    ci_prob: float = 0.9,
    *,
    include_group: bool = True,
    include_field: bool = True,
    component: str | None = None,
) -> xr.Dataset:
    """Divide the variance on the link scale among the terms and the residual, draw by draw.

    "environment" is the variance of the trees, or of a regression's plain terms, over the training
    rows. So is the part of a field. Terms such as `linear(x)` and `s(x)` share with the
    environment the variance of their sum, in proportion to their own. A grouped term's part is tau
    squared, and an `Ensemble` has one for the "disagreement" of its members. The residual is sigma
    squared, 1 for a probit, pi^2 / 3 for a logit, and otherwise the log-normal approximation. In a
    `Community`, "associations" is the part of that which a species shares with others at a site.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper` over `measure` ("share", "variance") and `source`.

    References
    ----------
    Nakagawa, Johnson and Schielzeth (2017), doi:10.1098/rsif.2017.0213.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.BART("presence ~ bio1 + (1|region)", trees=10)
    >>> fit = model.fit(bd.datasets.virtual_survey(), chains=2, draws=20, random_seed=0)
    >>> bd.variance_partition(fit)["source"].values.tolist()
    ['environment', 'group', 'residual']
    """
    check_probability(ci_prob)
    fit = Fit(idata, Options.among(locals()))
    fit.require_posterior("variance_partition")
    residual = np.ones(fit.n_draws) * _residual_variance(fit)
    parts = _parts(fit)
    if "site_variance" in fit.posterior:
        parts["associations"] = fit.parameter("site_variance")
    parts["residual"] = residual - parts.get("associations", 0)
    variance = np.array(list(parts.values()))
    summary = summarise(np.stack([shares_of(variance), variance]), ci_prob)
    return xr.Dataset(
        {name: (("measure", "source"), values) for name, values in summary.items()},
        {"measure": ["share", "variance"], "source": list(parts)},
        {"ci_prob": ci_prob},
    )


def _parts(fit: Fit) -> dict[str, np.ndarray]:
    """(draw,) by source."""
    beside = addends(fit)
    (joint, main, *others), disagreement = _variances_over_rows(fit, beside)
    parts, environment = {"environment": main}, ["environment"]
    for addend, over_rows in zip(beside, others, strict=True):
        if addend.role in ("offset", DRIFT):
            continue
        own = addend.term and fit.variance_of(addend.term)
        parts[addend.label] = over_rows if own is None else own
        if addend.role == "environment":
            environment.append(addend.label)
    # Predictors are correlated, so their terms' variances do not add up to that of their sum.
    shares = shares_of(np.array([parts[label] for label in environment]))
    parts |= zip(environment, joint * shares, strict=True)
    if fit.member_of_draw is not None:
        parts["disagreement"] = np.full(fit.n_draws, disagreement)
    return parts


def _variances_over_rows(fit: Fit, beside: list[Addend]) -> tuple[np.ndarray, float]:
    """(part, draw): the whole environment, its main term and each addend. Then, of the members."""

    def values(rows: Rows) -> np.ndarray:
        whole = fit.linear_predictor.expected(rows).astype(float)
        each = [np.broadcast_to(addend(rows), whole.shape) for addend in beside]
        others = (v for v, addend in zip(each, beside, strict=True) if addend.role != "environment")
        return np.array([whole - sum(others), whole - sum(each), *each])

    weights = np.ones(len(fit.y)) if fit.weights is None else fit.weights
    weights = weights / weights.sum()
    # Deviations from one row keep the sums small, however far the response is from zero.
    origin = values(fit.rows[:1])
    mean, square = np.zeros((2, len(origin), fit.n_draws))
    disagreement = 0.0
    for span in row_blocks(len(fit.y), origin.size):
        block = values(fit.rows[span])
        between = member_means(block[0], fit.member_of_draw).var(axis=1)
        disagreement += float(weights[span] @ between)
        block -= origin
        mean += weights[span] @ block
        square += weights[span] @ np.square(block)
    return (square - mean**2).clip(0), disagreement


def _residual_variance(fit: Fit) -> np.ndarray:
    rows = fit.rows[example_rows(len(fit.y), _ROWS_FOR_A_RESIDUAL)]
    parameters = fit.linear_predictor.parameters(rows)
    if fit.family.is_multiclass or (fit.family.parameters and parameters is None):
        raise ValueError("This fit has no residual variance on a link scale. Use BART or GLM.")
    if parameters is None or parameters.ndim == 1:
        y = fit.y if fit.weights is None else np.average(fit.y, weights=fit.weights, keepdims=True)
        return fit.family.residual_on_link_scale(y, parameters)
    # Each row has a dispersion of its own, so the approximation is made row by row.
    mean = fit.family.mean(fit.linear_predictor(rows).astype(float))
    variance = fit.family.variance(mean, parameters)
    return (variance if fit.link.is_identity else np.log1p(variance / mean**2)).mean(axis=0)
