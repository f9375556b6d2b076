"""Each cell's place in the range, as one bit for each draw, and sums over those bits.

An array of bits is (cell, word), in words of 64. The first bit is that of the map, which cuts the
posterior mean, and the draws follow. So whatever is done to the draws is done to the map too.
"""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, Self

import numpy as np
import xarray as xr

from bayesdm.formula.rows import Rows
from bayesdm.numeric.jit import kernel
from bayesdm.posterior.blocks import Output, map_rows
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.support.memory import require_free_memory
from bayesdm.validate.thresholds import Threshold, choose_threshold, threshold_draws

# (byte, bit): the bits of each value of a byte, from the lowest.
_BITS_OF_BYTE = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], 1, bitorder="little")
# So many arrays of bits are held at once, while ranges are compared.
_COPIES = 6


class Ranges(NamedTuple):
    """Of the cells of one map, in C order. A cell that cannot be predicted has no bit set."""

    bits: np.ndarray
    is_known: np.ndarray
    is_beyond: np.ndarray  # the training range of a predictor


@dataclass(frozen=True)
class Cutter:
    """A fit, with the threshold of its map and those of its draws."""

    fit: Fit
    cut: float
    cuts: np.ndarray

    @classmethod
    def of(cls, fit: Fit, threshold: Threshold) -> Self:
        cuts = threshold_draws(fit, threshold)
        cut = choose_threshold(fit, threshold) if isinstance(threshold, str) else threshold
        return cls(fit, cut, cuts)

    @property
    def words(self) -> int:
        return self.fit.n_draws // 64 + 1

    def require_memory(self, cells: int) -> None:
        require_free_memory(
            _COPIES * 8 * self.words * cells,
            "The range of every draw",
            "Keep fewer draws with idata.sel(draw=...), or open fewer cells with area=.",
        )

    def __call__(self, layers: xr.Dataset) -> Ranges:
        fit = self.fit
        found = map_rows(
            partial(_in_range, fit.linear_predictor, self.cut, self.cuts, self.words),
            fit.design,
            layers,
            {"bits": Output({"word": np.arange(self.words)}), "beyond": Output(dtype=np.float32)},
            fit.options.replace(group=None, progressbar=False),
            values_per_row=fit.n_draws,
        )
        found = found.transpose("y", "x", "word").compute()
        beyond = found["beyond"].to_numpy().ravel()
        bits = np.ascontiguousarray(found["bits"]).view(np.uint64).reshape(-1, self.words)
        bits[np.isnan(beyond)] = 0
        return Ranges(bits, ~np.isnan(beyond), beyond == 1)


def _in_range(
    predictor: LinearPredictor, cut: float, cuts: np.ndarray, words: int, rows: Rows
) -> dict[str, np.ndarray]:
    draws = predictor(rows, "response")
    inside = np.zeros((len(rows), 64 * words), bool)
    inside[:, 0] = draws.mean(axis=1, dtype=float) >= cut
    np.greater_equal(draws, cuts, out=inside[:, 1 : 1 + len(cuts)])
    # `map_rows` carries floats, and only copies them, so each word travels as one.
    bits = np.packbits(inside, axis=1, bitorder="little").view(np.float64)
    return {"bits": bits, "beyond": predictor.design.beyond_range(rows.x).any(axis=0)}


def bit_of(bits: np.ndarray, position: int) -> np.ndarray:
    """(cell,): whether each cell has this bit."""
    return (bits[:, position // 64] >> np.uint64(position % 64) & 1).astype(bool)


def probability(bits: np.ndarray, draws: int) -> np.ndarray:
    """(cell,): the share of the draws that have each cell."""
    return (np.bitwise_count(bits).sum(axis=1) - bit_of(bits, 0)) / draws


def sums_by_bit(bits: np.ndarray, weights: np.ndarray, draws: int) -> np.ndarray:
    """(column, 1 + draw): each column of `weights`, summed over the cells that have each bit."""
    by_value = _sums_by_byte(bits.view(np.uint8), np.ascontiguousarray(weights, float))
    sums = (by_value.transpose(2, 0, 1) @ _BITS_OF_BYTE).reshape(weights.shape[1], -1)
    return sums[:, : 1 + draws]


@kernel
def _sums_by_byte(octets: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """(byte, its value, column). One addition serves eight draws."""
    sums = np.zeros((octets.shape[1], 256, weights.shape[1]))
    for cell in range(len(octets)):
        for byte in range(octets.shape[1]):
            value = np.intp(octets[cell, byte])
            if value != 0:
                for column in range(weights.shape[1]):
                    sums[byte, value, column] += weights[cell, column]
    return sums
