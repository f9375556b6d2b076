"""Exponential, logarithm and normal distribution in float32, written so that loops vectorise.

The library versions are calls that LLVM cannot vectorise, and cost ten times as much.
"""

import numpy as np

from bayesdm.numeric.jit import elementwise, kernel

f32 = np.float32


def _float32s(*values: float) -> tuple[np.float32, ...]:
    return tuple(map(f32, values))


# Coefficients start at the highest power.
_EXP_SERIES = _float32s(1 / 5040, 1 / 720, 1 / 120, 1 / 24, 1 / 6, 1 / 2, 1, 1)
_EXPM1_SERIES = _EXP_SERIES[:-1]
_ATANH_SERIES = _float32s(2 / 9, 2 / 7, 2 / 5, 2 / 3, 2)
# Press et al. (1992), Numerical Recipes, section 6.2: erfc with relative error under 1.2e-7.
_ERFC = _float32s(
    *(0.17087277, -0.82215223, 1.48851587, -1.13520398, 0.27886807),
    *(-0.18628806, 0.09678418, 0.37409196, 1.00002368, -1.26551223),
)
# Wichura (1988), Algorithm AS 241, PPND7: numerator and denominator in three regions.
_CENTRE = _float32s(59.109374720, 159.29113202, 50.434271938, 3.3871327179)
_CENTRE_BELOW = _float32s(67.187563600, 78.757757664, 17.895169469, 1)
_TAIL = _float32s(0.17023821103, 1.3067284816, 2.7568153900, 1.4234372777)
_TAIL_BELOW = _float32s(0.12021132975, 0.73700164250, 1)
_FAR_TAIL = _float32s(0.017337203997, 0.42868294337, 3.0812263860, 6.6579051150)
_FAR_TAIL_BELOW = _float32s(0.012258202635, 0.24197894225, 1)


@elementwise
def polynomial(coefficients: tuple[np.float32, ...], x: np.float32) -> np.float32:
    result = coefficients[0]
    for power in range(1, len(coefficients)):
        result = result * x + coefficients[power]
    return result


@elementwise
def exp(x: np.float32) -> np.float32:
    """For x <= 87. It bottoms out at 1e-38, the smallest normal float32."""
    x = x if x > f32(-87) else f32(-87)
    doublings = np.floor(x * f32(1 / np.log(2)) + f32(0.5))
    # log(2) in two parts, the first of which multiplies exactly.
    rest = x - doublings * f32(0.693359375) + doublings * f32(0.693359375 - np.log(2))
    scale = np.int32((np.int32(doublings) + 127) << 23).view(np.float32)
    return polynomial(_EXP_SERIES, rest) * scale


@elementwise
def expm1(x: np.float32) -> np.float32:
    """exp(x) - 1, which levels off at x = 80."""
    is_small = abs(x) < f32(0.3)
    return x * polynomial(_EXPM1_SERIES, x) if is_small else exp(min(x, f32(80))) - f32(1)


@elementwise
def log(x: np.float32) -> np.float32:
    """For positive x."""
    bits = f32(x).view(np.int32)
    doublings = np.int32(np.int32(bits - 0x3F3504F3) >> 23)  # leaves a factor in [0.707, 1.414)
    factor = np.int32(bits - (doublings << 23)).view(np.float32)
    ratio = (factor - f32(1)) / (factor + f32(1))
    return f32(doublings) * f32(np.log(2)) + ratio * polynomial(_ATANH_SERIES, ratio * ratio)


@elementwise
def log1p(x: np.float32) -> np.float32:
    """For x > -1."""
    return x * (f32(1) - x * (f32(0.5) - x * f32(1 / 3))) if abs(x) < 0.01 else log(f32(1) + x)


@elementwise
def normal_tail(x: np.float32) -> np.float32:
    """The probability that a standard normal exceeds |x|."""
    z = abs(x) * f32(0.5**0.5)
    t = f32(1) / (f32(1) + f32(0.5) * z)
    return f32(0.5) * t * exp(polynomial(_ERFC, t) - z * z)


@elementwise
def nearer_tail(below: np.float32, above: np.float32) -> np.float32:
    """The lesser of a point's two tail probabilities, negated if it is the lower tail."""
    return -below if below < above else above


@elementwise
def normal_quantile(tail: np.float32) -> np.float32:
    """The point with this `nearer_tail`, a form that keeps both tails accurate."""
    offset = (f32(-0.5) if tail < 0 else f32(0.5)) - tail
    central = f32(0.180625) - offset * offset
    depth = np.sqrt(-log(abs(tail)))
    near, far = depth - f32(1.6), depth - f32(5)
    top = polynomial(_TAIL, near) if far <= 0 else polynomial(_FAR_TAIL, far)
    bottom = polynomial(_TAIL_BELOW, near) if far <= 0 else polynomial(_FAR_TAIL_BELOW, far)
    top = -top if offset < 0 else top
    top = offset * polynomial(_CENTRE, central) if central >= 0 else top
    bottom = polynomial(_CENTRE_BELOW, central) if central >= 0 else bottom
    return top / bottom


@kernel(fastmath={"contract", "nsz"})
def _normal_cdf(x: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(x)):
        tail = normal_tail(x[i])
        out[i] = f32(1) - tail if x[i] > 0 else tail


def normal_cdf(x: np.ndarray) -> np.ndarray:
    """The standard normal distribution function, as float32."""
    values = np.require(x, np.float32, ["C", "W"])
    out = np.empty_like(values)
    _normal_cdf(values.reshape(-1), out.reshape(-1))
    return out
