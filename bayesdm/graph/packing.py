"""Named arrays of any size as one vector of integers, which is all that PyMC's traces can hold."""

import json
import math
import zlib
from collections.abc import Mapping

import numpy as np

_PLAIN, _DEFLATED = b"p", b"z"
# nutpie stores every variable as float64, which holds whole numbers of only 53 bits.
WORD_BYTES = 6
_WORD_BITS = 8 * WORD_BYTES


class NoRoomError(ValueError):
    """The arrays do not fit in the vector."""


def words_for(arrays: Mapping[str, np.ndarray]) -> int:
    """The length of the vector that just holds these arrays."""
    return 1 + math.ceil((len(_PLAIN) + len(_serialised(arrays))) / WORD_BYTES)


def pack(arrays: Mapping[str, np.ndarray], length: int | None = None) -> np.ndarray:
    """(length,) int64: a checksum, and then the arrays."""
    room, content = WORD_BYTES * ((length or words_for(arrays)) - 1), _serialised(arrays)
    body = _PLAIN + content if len(content) < room else _DEFLATED + zlib.compress(content)
    if len(body) > room:
        raise NoRoomError
    body = body.ljust(room, b"\0")
    checksum = np.array([_checksum(body)], np.uint64)
    padded = np.pad(as_array(body).reshape(-1, WORD_BYTES), [(0, 0), (0, 8 - WORD_BYTES)])
    return np.append(checksum, _scrambled(padded.view("<u8")[:, 0], checksum[0])).view(np.int64)


def unpack(packed: np.ndarray) -> dict[str, np.ndarray]:
    """The arrays that `pack` was given. They are read-only."""
    words = np.ascontiguousarray(packed, np.int64).view(np.uint64)
    padded = _scrambled(words[1:], words[0]).astype("<u8")[:, None].view(np.uint8)
    body = padded[:, :WORD_BYTES].tobytes()
    if _checksum(body) != words[0] or padded[:, WORD_BYTES:].any():
        raise ValueError(
            "The packed draw of a bayesdm term has been altered. In a trace, select its draws but "
            "do not average or round them. In pm.sample, a term has its own step: give any step "
            "of your choice a list of your own variables."
        )
    content = body[1:] if body[:1] == _PLAIN else zlib.decompressobj().decompress(body[1:])
    start, arrays = content.index(b"\n") + 1, {}
    for name, dtype, *shape in json.loads(content[:start]):
        arrays[name] = np.frombuffer(content, dtype, math.prod(shape), start).reshape(shape)
        start += arrays[name].nbytes
    return arrays


def as_array(content: bytes) -> np.ndarray:
    return np.frombuffer(content, np.uint8)


def _serialised(arrays: Mapping[str, np.ndarray]) -> bytes:
    index = [[name, array.dtype.str, *array.shape] for name, array in arrays.items()]
    header = json.dumps(index, separators=(",", ":")).encode() + b"\n"
    return b"".join([header, *(array.tobytes() for array in arrays.values())])


def _checksum(body: bytes) -> int:
    return zlib.crc32(body) << (_WORD_BITS - 32) ^ zlib.adler32(body)


def _scrambled(words: np.ndarray, key: np.uint64) -> np.ndarray:
    """Its own inverse. Bytes that seldom change would otherwise set off PyMC's R-hat warning."""
    return words ^ (np.random.PCG64(int(key)).random_raw(len(words)) >> (64 - _WORD_BITS))
