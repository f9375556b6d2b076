"""Numbers that tell one stream of random numbers from another under the same seed."""

import hashlib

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
