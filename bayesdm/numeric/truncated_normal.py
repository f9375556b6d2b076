"""Standard normals between two bounds."""

import numpy as np

from bayesdm.numeric.jit import kernel
from bayesdm.numeric.special import f32, nearer_tail, normal_quantile, normal_tail

# Beyond this many standard deviations the tail's probability nears the smallest float32.
_FAR = f32(11)


def truncated_normals(low: np.ndarray, high: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """One for each pair of bounds, which may be infinite, as float32."""
    chances = rng.random(len(low), np.float32).clip(2.0**-25)
    return _quantiles(low.astype(np.float32), high.astype(np.float32), chances)


@kernel(fastmath={"contract", "nsz"}, error_model="numpy")
def _quantiles(low: np.ndarray, high: np.ndarray, chances: np.ndarray) -> np.ndarray:
    values = np.empty_like(low)
    for i in range(len(low)):
        # Reflect the interval to lie mostly above zero, where small tails keep their digits.
        near, far = max(low[i], -high[i]), max(high[i], -low[i])
        tail = normal_tail(min(near, _FAR))
        beyond_near = tail if near > 0 else f32(1) - tail
        beyond_far = normal_tail(far - max(near - _FAR, f32(0)))
        above = beyond_far + chances[i] * (beyond_near - beyond_far)
        values[i] = nearer_tail(max(f32(1) - above, f32(2.0**-25)), above)
    for i in range(len(low)):
        near, value = max(low[i], -high[i]), normal_quantile(values[i])
        # Far out, the distance past the bound is exponential, with a mean of 1 / near.
        value = value if near < _FAR else near + (value - _FAR) * _FAR / near
        values[i] = min(max(value if low[i] > -high[i] else -value, low[i]), high[i])
    return values
