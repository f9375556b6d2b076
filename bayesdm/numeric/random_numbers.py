"""Random numbers for the hot loops, from SplitMix64 (Steele, Lea and Flood 2014).

Its nth output is a hash of n, so a loop of draws vectorises, which NumPy's generators cannot.
"""

import math

import numpy as np

from bayesdm.numeric.jit import elementwise, i64, inner, subroutine
from bayesdm.numeric.special import exp, f32, log, nearer_tail, normal_quantile, polynomial

u64 = np.uint64
_STEP = u64(0x9E3779B97F4A7C15)
# Of (log(1 + t) - t + t^2 / 2 - t^3 / 3) / t^4, from the highest power.
_LOG_REMAINDER = tuple(f32((-1) ** (power + 1) / power) for power in range(9, 3, -1))


@inner
def _hash(counter: np.uint64) -> np.uint64:
    bits = (counter ^ (counter >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))


@inner
def reserve(scalars: np.ndarray, count: int) -> np.uint64:
    """The counter of the first of `count` draws."""
    first = scalars[0].counter
    scalars[0].counter = first + u64(count) * _STEP
    return first


@inner
def random_bits(scalars: np.ndarray) -> np.uint64:
    return _hash(reserve(scalars, 1))


@inner
def uniform(scalars: np.ndarray) -> float:
    return (i64(random_bits(scalars) >> u64(12)) + 0.5) * 2.0**-52


@inner
def below(scalars: np.ndarray, limit: int) -> int:
    """A whole number from 0 to `limit - 1`, for a limit under 2**20."""
    return i64(((random_bits(scalars) >> u64(20)) * u64(limit)) >> u64(44))


@inner
def uniform_and_rest(first: np.uint64, i: int) -> tuple[np.float32, np.float32]:
    """u and 1 - u, each accurate near 0."""
    bits = np.int32(_hash(first + u64(i) * _STEP) >> u64(33))
    rest = np.int32(bits ^ 0x7FFFFFFF)
    return (f32(bits) + f32(0.5)) * f32(2.0**-31), (f32(rest) + f32(0.5)) * f32(2.0**-31)


@elementwise
def _normal_at(first: np.uint64, i: int) -> np.float32:
    u, rest = uniform_and_rest(first, i)
    return normal_quantile(nearer_tail(u, rest))


@subroutine
def normal(scalars: np.ndarray) -> float:
    return np.float64(_normal_at(reserve(scalars, 1), 0))


@subroutine
def fill_normals(scalars: np.ndarray, out: np.ndarray, count: int) -> None:
    first = reserve(scalars, count)
    for i in range(count):
        out[i] = _normal_at(first, i)


@elementwise
def exponential_at(first: np.uint64, i: int) -> np.float32:
    """The ith of some reserved draws, as a standard exponential that is accurate near 0."""
    u, rest = uniform_and_rest(first, i)
    return rest * (f32(1) + f32(0.5) * rest) if rest < f32(1e-3) else -log(u)


@subroutine
def gamma(scalars: np.ndarray, shape: float) -> float:
    """A standard gamma, by Marsaglia and Tsang's (2000) method."""
    boost = uniform(scalars) ** (1 / shape) if shape < 1 else 1.0
    centre = shape + (shape < 1) - 1 / 3
    while True:
        z = normal(scalars)
        cube = (1 + z / math.sqrt(9 * centre)) ** 3
        if cube > 0:
            log_chance = z * z / 2 + centre * (1 - cube + math.log(cube))
            if math.log(uniform(scalars)) < log_chance:
                return boost * centre * cube


@subroutine
def fill_gammas(scalars: np.ndarray, shapes: np.ndarray, out: np.ndarray) -> None:
    """Standard gammas; 0 for a shape of 0. Each has one vectorised try, which nearly all pass."""
    count = len(shapes)
    first = reserve(scalars, 3 * count)
    for i in range(count):
        shape = shapes[i]
        centre = shape + (f32(2 / 3) if shape < 1 else f32(-1 / 3))
        t = _normal_at(first, i) / np.sqrt(f32(9) * centre)
        root = f32(1) + t
        # The direct form would lose all its digits for a large shape.
        series = polynomial(_LOG_REMAINDER, t) * (t * t) * (t * t)
        direct = log(root) - t * (f32(1) - t * (f32(0.5) - t * f32(1 / 3)))
        log_chance = f32(3) * centre * (series if abs(t) < f32(0.2) else direct)
        passes = (root > 0) & (-exponential_at(first, count + i) < log_chance)
        boost = exp(-exponential_at(first, 2 * count + i) / shape) if shape < 1 else f32(1)
        value = boost * centre * root * root * root if passes else f32(-1)
        out[i] = value if shape > 0 else f32(0)
    for i in range(count):
        if out[i] < 0:
            out[i] = gamma(scalars, np.float64(shapes[i]))
