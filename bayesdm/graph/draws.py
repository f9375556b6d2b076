"""One draw of a term, packed with all that is needed to evaluate it at any rows."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from bayesdm.forest.format import FIELDS, LEAF, Forest, make_forest
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.graph.packing import as_array, pack, unpack, words_for

_PARAMETER = "."
_OF_SPLITS = [
    name for name, f in FIELDS.items() if f.dims[0] == "node" and name not in ("feature", "value")
]


def checksum(settings: Any, *arrays: np.ndarray | None) -> int:
    """Of plain settings and of arrays."""
    total = zlib.crc32(json.dumps(settings, sort_keys=True).encode())
    for array in arrays:
        if array is not None:
            total = zlib.crc32(np.ascontiguousarray(array).data, total)
    return total


def rows_checksum(rows: Rows) -> int:
    # Missing values come in more than one pattern of bits.
    arrays = rows.x, *rows.inputs.values()
    return checksum(None, *(np.nan_to_num(array, nan=np.inf) for array in arrays))


@dataclass(frozen=True)
class Origin:
    """What a term was sampled from. Every draw carries it, as PyMC passes nothing else along."""

    design: Design
    # The right-hand side of the formula, in a fixed order.
    formula: str
    # Checksums: of the encoded rows, of the settings, and of the response if there was one.
    rows: int
    settings: int
    response: int | None

    @cached_property
    def compressed(self) -> bytes:
        fields = [self.design.to_json(), self.formula, self.rows, self.settings, self.response]
        return zlib.compress(json.dumps(fields).encode())

    @staticmethod
    @lru_cache(8)
    def read(compressed: bytes) -> "Origin":
        design, *others = json.loads(zlib.decompress(compressed))
        return Origin(Design.from_json(design), *others)


@dataclass(frozen=True)
class TermDraw:
    origin: Origin
    forest: Forest | None = None
    # By their names in a fit's posterior.
    parameters: Mapping[str, np.ndarray] = field(default_factory=dict)

    @property
    def companion(self) -> tuple[str, float]:
        """The name and value of one number that a fit's posterior has too."""
        if self.forest is None:
            return "intercept", float(self.parameters["intercept"])
        return "splits_per_tree", (len(self.forest.feature) / self.forest.root.size - 1) / 2

    @property
    def words(self) -> int:
        """The length of the vector that just holds it."""
        return words_for(self._arrays())

    def packed(self, length: int | None = None) -> np.ndarray:
        return pack(self._arrays(), length)

    @staticmethod
    def read(packed: np.ndarray) -> "TermDraw":
        arrays = unpack(packed)
        origin = Origin.read(arrays.pop("origin").tobytes())
        names = [name for name in arrays if name.startswith(_PARAMETER)]
        parameters = {name.removeprefix(_PARAMETER): arrays.pop(name) for name in names}
        return TermDraw(origin, _widened(arrays) if arrays else None, parameters)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {
            "origin": as_array(self.origin.compressed),
            **{_PARAMETER + name: np.asarray(value) for name, value in self.parameters.items()},
            **({} if self.forest is None else _narrowed(self.forest)),
        }


def _narrowed(forest: Forest) -> dict[str, np.ndarray]:
    """A forest of one draw in few bytes: about 16 for each leaf."""
    is_split = forest.feature != LEAF
    arrays = {"sizes": forest.sizes[0], "feature": forest.feature}
    for name, (dims, _, default) in FIELDS.items():
        values = getattr(forest, name)
        if name in _OF_SPLITS and (values != default).any():
            arrays[name] = values[is_split]
        elif dims[0] != "node" and values.size:
            arrays[name] = values
    arrays = {name: _in_fewest_bytes(values) for name, values in arrays.items()}
    if forest.root.size == 1:  # A lone tree may end at an inner node, and needs every digit.
        return arrays | {"value": forest.value}
    # Samplers hold leaves in float32 about a centre, which the first tree may carry alone.
    leaves, is_later = forest.value[~is_split, 0], _is_after_first_tree(is_split, forest.root[0])
    centres = np.array([leaves[0], leaves[-1]])
    return arrays | {"centres": centres, "leaves": (leaves - centres[is_later]).astype(np.float32)}


def _widened(arrays: dict[str, np.ndarray]) -> Forest:
    sizes, is_split = arrays.pop("sizes"), arrays["feature"] != LEAF
    root = np.cumsum(sizes, dtype=np.int64) - sizes
    for name in arrays.keys() & _OF_SPLITS:
        values: np.ndarray = np.full(len(is_split), FIELDS[name].default, FIELDS[name].dtype)
        values[is_split] = arrays[name]
        arrays[name] = values
    if "leaves" in arrays:
        centres = arrays.pop("centres")[_is_after_first_tree(is_split, root)]
        arrays["value"] = np.zeros(len(is_split))
        arrays["value"][~is_split] = centres + arrays.pop("leaves")
    return make_forest(root[None], **arrays)


def _is_after_first_tree(is_split: np.ndarray, root: np.ndarray) -> np.ndarray:
    """(leaf,): 0 or 1."""
    return (np.flatnonzero(~is_split) >= root[1]).view(np.int8)


def _in_fewest_bytes(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind == "f" or not values.size:
        return values
    return values.astype(np.min_scalar_type(-1 - int(np.abs(values).max())))
