"""Paths of Markov processes against the conditional of a dense normal."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bayesdm.numeric.processes import PROCESSES, Path, chain_root
from bayesdm.support.streams import Stream

KNOWN, RHO, DRAWS = np.array([0.0, 1, 6, 7.5]), 0.8, 40_000


def covariance(process, a, b):
    if process == "walk":  # Before its start, a walk runs backwards from there.
        return 1 + np.where(np.outer(a, b) > 0, np.minimum.outer(np.abs(a), np.abs(b)), 0)
    return (RHO if process == "ar1" else 0.0) ** np.abs(np.subtract.outer(a, b))


def path(process, draws):
    stream = Stream(0, (), np.zeros(1, int), np.arange(draws))
    values = np.outer([1.0, -0.5, 2, 1.5], np.ones(draws))
    return Path(process, KNOWN, values, np.full(draws, RHO), stream.normals_at)


@pytest.mark.parametrize("process", PROCESSES)
def test_the_root_is_that_of_the_covariance(process):
    own, earlier = chain_root(process, KNOWN, RHO).T
    root = np.diag(own) + np.diag(earlier[1:], -1)
    expected = covariance(process, KNOWN, KNOWN)
    np.testing.assert_allclose(np.linalg.inv(root.T @ root), expected, atol=1e-12)


@pytest.mark.parametrize("process", PROCESSES)
def test_new_times_have_the_joint_conditional_distribution(process):
    new, own = np.array([-3, -0.5, 0.3, 2, 3.25, 5, 8, 8.5, 10.5, 12, 20]), path(process, DRAWS)
    between = covariance(process, new, KNOWN)
    weights = between @ np.linalg.inv(covariance(process, KNOWN, KNOWN))
    mean, expected = weights @ own.values[:, 0], covariance(process, new, new) - weights @ between.T
    sd = np.sqrt(expected.diagonal())
    draws = np.array([own.drawn(time) for time in new])
    np.testing.assert_allclose((draws.mean(axis=1) - mean) / sd, 0, atol=0.02)
    np.testing.assert_allclose((np.cov(draws) - expected) / np.outer(sd, sd), 0, atol=0.025)
    moments = [[np.mean(each) for each in own.expected(time)] for time in new]
    np.testing.assert_allclose(moments, np.column_stack([mean, sd**2]), atol=1e-12)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.sampled_from(PROCESSES), st.lists(st.floats(-50, 500), min_size=2, max_size=5))
def test_a_draw_does_not_depend_on_the_other_times_asked_for(process, times):
    together = path(process, 3)
    for time in np.round(times, 6).tolist():
        np.testing.assert_array_equal(together.drawn(time), path(process, 3).drawn(time))
