"""Streams of random numbers that differ from fit to fit, and term to term, under one seed."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np


def digest(content: str | bytes) -> int:
    """A number below 2**56 that is the same in every process."""
    data = content.encode() if isinstance(content, str) else content
    return int.from_bytes(hashlib.sha256(data).digest()[:7])


def data_digest(y: np.ndarray, x: np.ndarray) -> int:
    """A number that tells one species' response and predictors (predictor, row) from another's.

    It reads only where the values rise from row to row, so a change of units leaves it alone.
    """
    return digest(b"".join(np.packbits(a[..., 1:] > a[..., :-1]).tobytes() for a in (y, x)))


@dataclass(frozen=True)
class Stream:
    """The random numbers of one term of one fit, for what it draws where it has seen nothing."""

    random_seed: int
    # What tells the fit and the term from all others.
    owner: tuple[int, ...]
    # The labels, so that a subset of a fit gets the same numbers.
    chains: np.ndarray
    draws: np.ndarray

    def by_draw(
        self, draw: Callable[[np.random.Generator, int], np.ndarray], key: int, *further: int
    ) -> np.ndarray:
        """(draw, ...): `draw(generator, count)` for each chain. Other keys give other numbers."""
        seeds = ([self.random_seed, key, chain, *further, *self.owner] for chain in self.chains)
        count = self.draws.max() + 1
        return np.concatenate([draw(np.random.default_rng(s), count)[self.draws] for s in seeds])

    def normals_at(self, time: float, *shape: int) -> np.ndarray:
        """(draw, *shape): standard normals that belong to this time and this shape."""
        key = digest(repr(float(time)))
        return self.by_draw(lambda rng, count: rng.standard_normal((count, *shape)), key, *shape)
