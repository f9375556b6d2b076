import numpy as np
from scipy import stats

from bayesdm.samplers.independence import sample_independently

RUN = {"chains": 4, "draws": 5000, "thin": 4, "random_seed": 0}


def test_a_skewed_and_correlated_posterior_has_its_own_quantiles():
    """The log of a gamma variable, and a normal one about it."""

    def target(points):
        return 3 * points[0] - np.exp(points[0]) - (points[1] - 5 * points[0]) ** 2 / 2

    first, second = sample_independently(target, np.zeros(2), RUN).reshape(2, -1)
    shares = np.array([0.01, 0.05, 0.5, 0.95, 0.99])
    for ranks in (stats.gamma.cdf(np.exp(first), 3), stats.norm.cdf(second - 5 * first)):
        gaps = np.quantile(ranks, shares) - shares
        assert (abs(gaps) < 0.035 * np.sqrt(shares * (1 - shares))).all()


def test_a_curved_ridge_is_left_to_another_sampler():
    def target(points):
        return -(points[0] ** 2 + (30 * (points[1] - points[0] ** 2)) ** 2) / 2

    assert sample_independently(target, np.ones(2), RUN) is None
