"""What a graph computes from a packed draw. The draw's own design encodes the rows.

So a model that was built on new rows gives the right values from the trace of another.
"""

from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.families import parameter_names
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_optional, encode_table
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.field.term import Field
from bayesdm.formula.terms.term import Effect, Term
from bayesdm.graph.columns import read_columns
from bayesdm.graph.draws import Origin, TermDraw, rows_checksum
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.support.streams import Stream, digest

# Enough for the terms of one model, each of which is asked for in turn.
_REMEMBERED = 8


class _Memo:
    """NUTS asks for a term's values at every leapfrog step, though its draw has not changed."""

    def __init__(self) -> None:
        self._entries: deque[tuple[Any, Any]] = deque(maxlen=_REMEMBERED)

    def __call__(self, key: Any, compute: Callable[[], Any]) -> Any:
        # Comparing long keys is far quicker than hashing them.
        for known, result in tuple(self._entries):
            if known == key:
                return result
        result = compute()
        self._entries.appendleft((key, result))
        return result


_draws, _rows, _values, _bases = (_Memo() for _ in range(4))


class _OneDraw:
    """One draw of a trace, as the `Draws` that terms read."""

    def __init__(self, draw: TermDraw, seed: int) -> None:
        self._parameters, self.forest = draw.parameters, draw.forest
        self.design = draw.origin.design
        self._seed = seed

    @property
    def known_rows(self) -> Rows:
        """A draw does not carry the fitted sites, so a field's knots stand in for them."""
        knots = {term.label: term.knot_points for term in self.design.terms_of(Field)}
        return Rows(np.empty((0, 0)), knots)

    def stream(self, label: str) -> Stream:
        return Stream(self._seed, (digest(label),), np.zeros(1, int), np.zeros(1, int))

    def parameter(self, name: str) -> np.ndarray:
        return np.array(self._parameters[name])[None]


@dataclass(frozen=True)
class _AsFitted(Effect):
    values: np.ndarray

    def __call__(self, rows: Rows) -> np.ndarray:
        return self.values[:, None]


def response_kind(design: Design) -> str:
    """In words, all that must agree for a model's likelihood to suit a draw."""
    classes = f" of the classes {design.classes}" if design.family.is_multiclass else ""
    return f"{design.family} ({design.family.link} link){classes}"


def rows_of(origin: Origin, fixed: np.ndarray, live: np.ndarray) -> Rows:
    """A model's present rows, encoded as the rows that were sampled."""

    def encode() -> Rows:
        table, expected = read_columns(fixed, live)
        if expected["formula"] != origin.formula:
            raise ValueError(
                f"This trace is from other predictors: it has {origin.formula}, and the model has "
                f"{expected['formula']}. Use the specification that was sampled."
            )
        if expected.get("response", kind := response_kind(origin.design)) != kind:
            raise ValueError(
                f"This trace is of a {kind} response, and the model's is {expected['response']}. "
                "To predict, leave the response out of the new table."
            )
        return encode_table(origin.design, table)

    return _rows((origin.compressed, fixed[0], live.tobytes()), encode)


def term_values(
    packed: np.ndarray, fixed: np.ndarray, live: np.ndarray, *companions: np.ndarray
) -> np.ndarray:
    """(row,) on the link scale, or (row, class): the sum of all the terms.

    The companion is not read. It is there for `lost_draws` to see that a trace has been given.
    """

    def compute() -> np.ndarray:
        return _sum(_read(packed).origin.design.terms, packed, fixed, live)

    return _values((packed.tobytes(), fixed[0], live.tobytes()), compute)


def tree_values(packed: np.ndarray, fixed: np.ndarray, live: np.ndarray) -> np.ndarray:
    """(row,): the trees alone."""
    return _sum(_read(packed).origin.design.terms[:1], packed, fixed, live)


def companion(packed: np.ndarray) -> float:
    return _read(packed).companion[1]


def parameter(packed: np.ndarray, name: np.ndarray) -> np.ndarray:
    return _read(packed).parameters[name.tobytes().decode()]


def simulated_response(
    packed: np.ndarray, fixed: np.ndarray, live: np.ndarray, values: np.ndarray, seed: Any
) -> np.ndarray:
    """(row,): from the draw's own family.

    `values` has the size of each of `parameter_names`, and then all their numbers.
    """
    design = _read(packed).origin.design
    family, table = design.family, read_columns(fixed, live)[0]
    mean = family.mean(term_values(packed, fixed, live).astype(float))
    names = parameter_names()
    sizes, numbers = np.split(values, [len(names)])
    each = zip(names, np.split(numbers, sizes.cumsum().astype(int)[:-1]), strict=True)
    parameters = family.packed({name: own if names[name] else own[0] for name, own in each})
    size = encode_optional(table, design.size) if family.needs_size else None
    is_known = ~np.isnan(mean).reshape(len(mean), -1).any(axis=1)
    response, rng = np.full(len(mean), np.nan), np.random.default_rng(int(seed))
    size = None if size is None else size[is_known]
    response[is_known] = family.simulate(mean[is_known], parameters, size, rng)
    return response


def _read(packed: np.ndarray) -> TermDraw:
    return _draws(packed.tobytes(), lambda: TermDraw.read(packed))


def _sum(terms: Iterable[Term], packed: np.ndarray, fixed: np.ndarray, live: np.ndarray) -> Any:
    draw = _read(packed)
    # The checksum differs between draws, and so seeds the effects of new groups and places.
    fit = _OneDraw(draw, seed=abs(int(packed[0])))
    rows = rows_of(draw.origin, fixed, live)

    def effect(term: Term) -> Effect:
        if isinstance(term, Field) and rows_checksum(rows) == draw.origin.rows:
            key = draw.origin.compressed, term.label
            basis = _bases(key, lambda: term.basis(fit.design, rows))
            return _AsFitted(basis @ draw.parameters[term.label].ravel())
        return term.effect(fit)

    return LinearPredictor(fit.design, {term.label: effect(term) for term in terms})(rows)[..., 0]
