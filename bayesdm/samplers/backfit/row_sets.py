"""The fixed sets of rows, as bits, from which every split's rows are put together.

A category has a set for each level. A number's code is read as two digits, with a set for each
threshold on each: any cut is then three sets, and a predictor needs a few dozen.
"""

import numpy as np

from bayesdm.numeric.lane_sets import as_lane_bits
from bayesdm.numeric.simd import HAS_MASKS, padded
from bayesdm.samplers.backfit.cuts import MISSING, Coded

RADIX = 16


def as_bits(flags: np.ndarray) -> np.ndarray:
    """The words of the sets whose flags are on the last axis, one set after another."""
    *sets, rows = flags.shape
    whole_tiles = np.zeros((*sets, padded(rows)), bool)
    whole_tiles[..., :rows] = flags
    if HAS_MASKS:
        return np.packbits(whole_tiles, bitorder="little").view(np.uint64)
    return as_lane_bits(whole_tiles)


def sets_of(coded: Coded, predictor: int) -> np.ndarray:
    """A predictor's sets. The first is its gaps.

    For a number there follow the rows whose low digit is above 0, 1 and so on, and then those whose
    high digit is at least 0, 1 and so on.
    """
    codes, levels = coded.codes[predictor], coded.level_count[predictor]
    gaps = as_bits((codes == MISSING) & coded.has_gaps[predictor])
    if levels:
        return np.concatenate([gaps, *(as_bits(codes == level) for level in range(levels))])
    high, low = np.divmod(codes, RADIX)
    digits = np.arange(RADIX + 1, dtype=np.uint8)[:, None]
    high_digits = digits[: coded.cut_count[predictor] // RADIX + 2]
    return np.concatenate([gaps, as_bits(low > digits[:RADIX]), as_bits(high >= high_digits)])
