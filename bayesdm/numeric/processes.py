"""Gaussian Markov processes in time, and their values between and beyond known times.

Times are in steps. An AR(1) or independent process has a variance of 1, and a walk gains 1 in
each step.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

PROCESSES = ("ar1", "iid", "walk")
# Times are rounded to this many decimals of a step.
_DECIMALS = 6
# An interval this short, in steps, is not halved again.
_SHORTEST_HALVED = 1 / 16
_MOST_REMEMBERED = 64


def transition(process: str, gap: Any, rho: Any = None) -> tuple[Any, Any]:
    """The share of a value that remains `gap` steps later, and the variance that is added."""
    if process == "ar1":
        return rho**gap, -np.expm1(2 * gap * np.log(rho))
    ones = np.ones_like(gap, float)
    return (ones, gap * ones) if process == "walk" else (0 * ones, ones)


def chain_root(process: str, times: np.ndarray, rho: Any = None) -> np.ndarray:
    """(time, 2): what multiplies a value and the one before it, to give a standard normal.

    The first value has a variance of 1.
    """
    carried, variance = transition(process, np.diff(times), rho)
    root = np.column_stack([np.ones(len(times)), np.append(0, -carried)])
    return root / np.sqrt(np.append(1, variance))[:, None]


def rounded_steps(steps: np.ndarray) -> np.ndarray:
    """So that the same time is always the same number."""
    return np.round(steps, _DECIMALS) + 0.0


@dataclass(frozen=True)
class Path:
    """Draws of a process at any time, given its draws at some.

    A new time is reached by doubling strides beyond the known ones, and then by halving (Lévy's
    construction). So the values at several times have the right joint distribution, whichever
    are asked for and in whatever order.
    """

    process: str
    times: np.ndarray
    values: np.ndarray = field(repr=False)  # (time, ..., draw)
    rho: np.ndarray | None = field(repr=False)  # (draw,)
    # (..., draw): independent for each time, and distributed as the process of variance 1 is.
    noise: Callable[[float], np.ndarray] = field(repr=False)
    _drawn: dict[float, np.ndarray] = field(default_factory=dict, repr=False)

    def expected(self, time: float) -> tuple[np.ndarray, Any]:
        """The mean given the known values, and the variance about it."""
        after = int(np.searchsorted(self.times, time))
        if after < len(self.times) and self.times[after] == time:
            return self.values[after], 0.0
        beside = range(max(after - 1, 0), min(after + 1, len(self.times)))
        return self._given(time, [(self.times[i], self.values[i]) for i in beside])

    def drawn(self, time: float) -> np.ndarray:
        if time in self.times:
            return self.expected(time)[0]
        if (values := self._drawn.get(time)) is None:
            parents = [] if self.process == "iid" else self._parents(time)
            mean, variance = self._given(time, [(each, self.drawn(each)) for each in parents])
            values = (mean + np.sqrt(variance) * self.noise(time)).astype(self.values.dtype)
            if len(self._drawn) >= _MOST_REMEMBERED:
                self._drawn.clear()
            self._drawn[time] = values
        return values

    def _given(self, time: float, beside: list[tuple[float, np.ndarray]]) -> tuple[np.ndarray, Any]:
        """The mean and variance given the nearest value on one side, or on each."""
        mean, variance = np.zeros(self.values.shape[1:]), 1.0
        for side, (other, values) in enumerate(beside):
            carried, added = transition(self.process, abs(time - other), self.rho)
            if not side:
                mean, variance = carried * values, added
            else:  # A Kalman update, with the later value as the observation.
                gain = carried * variance / (carried**2 * variance + added)
                mean = mean + gain * (values - carried * mean)
                variance = variance * (1 - gain * carried)
        return mean.astype(self.values.dtype), variance

    def _parents(self, time: float) -> list[float]:
        """The times on whose values the draw at this one is conditioned."""
        after = int(np.searchsorted(self.times, time))
        if 0 < after < len(self.times):
            low, high = self.times[after - 1 : after + 1].tolist()
        else:
            end, sign = (self.times[-1], 1) if after else (self.times[0], -1)
            near, far, stride = float(end), _rounded(end + sign), 1
            while sign * (time - far) > 0:
                stride *= 2
                near, far = far, _rounded(end + sign * stride)
            if far == time:
                return [near]
            low, high = sorted([near, far])
        while high - low > _SHORTEST_HALVED:
            half = (high - low) / 2
            middle = _rounded(low + (math.floor(half) or half))
            if middle == time:
                break
            low, high = (low, middle) if time < middle else (middle, high)
        return [low, high]


def _rounded(time: float) -> float:
    return float(rounded_steps(np.array(time)))
