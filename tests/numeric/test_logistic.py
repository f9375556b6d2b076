import numpy as np
import pytest
from scipy.special import expit

from bayesdm.numeric.logistic import logistic


@pytest.mark.parametrize(("dtype", "error"), [(np.float32, 1e-5), (np.float64, 1e-13)])
def test_it_equals_scipy_far_into_the_tails_and_keeps_gaps(dtype, error):
    x = np.append(np.linspace(-200, 200, 1001), [np.nan, np.inf, -np.inf]).astype(dtype)
    found = logistic(x.reshape(4, -1).T, 1.5).T.ravel()
    assert found.dtype == dtype
    np.testing.assert_allclose(found, expit(x.astype(float) - 1.5), rtol=error, atol=1e-37)
