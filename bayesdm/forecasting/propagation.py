"""Carrying uncertain drivers through any fit, a block of rows at a time."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise, product
from typing import Self

import numpy as np

from bayesdm.forecasting.last_errors import LastErrors
from bayesdm.forecasting.mixture import Mixture
from bayesdm.forecasting.noise import Noise
from bayesdm.formula.design import Design
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms.term import DRIFT, Effect
from bayesdm.interpret.perturbation import DividedForest
from bayesdm.posterior.addends import Addend, addends
from bayesdm.posterior.fit import Fit
from bayesdm.posterior.linear_predictor import LinearPredictor

# Batches of draws. Each has its own noise points, so their scatter shows both Monte Carlo errors.
BATCHES = 8
VALUES_AT_ONCE = 2**20
# Intervals need no more pairs of a draw and a point than this.
MOST_COMPONENTS = 2**17


def batch_fits(fit: Fit) -> list[Fit]:
    """The fit cut into whole chains, or into stretches of them if they are few."""
    chains, draws = map(len, fit.sample_coords.values())
    stretches = np.array_split(np.arange(draws), np.clip(BATCHES // chains, 1, max(draws // 2, 1)))
    groups = np.array_split(np.arange(chains), min(chains, BATCHES, max(fit.n_draws // 2, 1)))
    sizes = {"chain": chains, "draw": draws}
    return [
        fit.select(**{dim: index for dim, index in zip(sizes, part, strict=True) if sizes[dim] > 1})
        for part in product(groups, stretches)
    ]


@dataclass(frozen=True)
class Piece:
    """Some units of a forecast. A unit has a row for each future, such as a climate model."""

    rows: Rows
    mixture: Mixture
    # By term, (unit, draw): the variance on the link scale of what the fit has not seen.
    unseen: Mapping[str, np.ndarray]


@dataclass(frozen=True)
class Propagator:
    """All that a forecast needs of a fit; small enough to send to another process."""

    design: Design
    # These have an entry for each batch.
    predictors: list[LinearPredictor]
    # The part that the noise reaches, and the rest, which is evaluated once for each row.
    parts: list[tuple[LinearPredictor, LinearPredictor]]
    addends: list[list[Addend]]
    batch_sizes: list[int]
    member_of_draw: np.ndarray | None
    last_errors: LastErrors | None
    noise: Noise
    # How many consecutive rows make one unit.
    futures: int

    @classmethod
    def of(cls, batches: list[Fit], noise: Noise, futures: int) -> Self:
        fit = batches[0]
        members = [batch.member_of_draw for batch in batches if batch.member_of_draw is not None]
        return cls(
            fit.design,
            [batch.linear_predictor for batch in batches],
            [_noisy_and_steady(batch, noise) for batch in batches],
            [list(filter(_has_own_part, addends(batch))) for batch in batches],
            [batch.n_draws for batch in batches],
            np.concatenate(members) if members else None,
            LastErrors.of(batches) if fit.error_time else None,
            noise,
            futures,
        )

    @cached_property
    def batches(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(np.cumsum([0, *self.batch_sizes]))]

    @property
    def values_per_unit(self) -> int:
        return self.futures * self.noise.count * sum(self.batch_sizes)

    @property
    def stride(self) -> int:
        doublings = np.ceil(np.log2(max(self.values_per_unit / MOST_COMPONENTS, 1)))
        return min(2 ** int(doublings), self.noise.count)

    @property
    def labels_with_parts(self) -> list[str]:
        """Of the terms that have a part of the variance to themselves."""
        effects = self.predictors[0].effects.items()
        labels = [k for k, v in effects if type(v).unseen_variance is not Effect.unseen_variance]
        labels += [addend.label for addend in self.addends[0]]
        return list(dict.fromkeys([*labels, *([DRIFT] if self.design.timelines else [])]))

    def each_piece(
        self, summary: Callable[[Piece], dict[str, np.ndarray]], rows: Rows
    ) -> dict[str, np.ndarray]:
        """Join the summaries of pieces that fit in memory."""
        results: dict[str, np.ndarray] = {}
        count = len(rows) // self.futures
        # Forests are evaluated in tiles of 256 rows.
        size = 2 ** int(np.log2(max(VALUES_AT_ONCE // self.values_per_unit, 1)))
        for start in range(0, count, size):
            piece = self.piece(rows[start * self.futures : (start + size) * self.futures])
            nodes = piece.mixture.nodes_needed()
            for alike in (np.flatnonzero(nodes == each) for each in np.unique(nodes)):
                for name, values in summary(self._part_of(piece, alike)).items():
                    shape = (count, *values.shape[1:])
                    results.setdefault(name, np.empty(shape))[start + alike] = values
        return results

    def _part_of(self, piece: Piece, units: np.ndarray) -> Piece:
        if len(units) < len(piece.mixture.eta):
            rows = piece.rows[(units[:, None] * self.futures + np.arange(self.futures)).ravel()]
            unseen = {label: values[units] for label, values in piece.unseen.items()}
            piece = Piece(rows, piece.mixture.of_rows(units), unseen)
        if piece.mixture.nodes_needed()[0] == 1:
            return replace(piece, mixture=replace(piece.mixture, unseen_sd=None))
        return piece

    def piece(self, rows: Rows) -> Piece:
        first = rows[:: self.futures]
        perturbed = [self.noise.perturb(rows, batch) for batch in range(len(self.predictors))]
        eta, unseen = self._evaluate(rows, perturbed)
        parameters = self._parameters(perturbed, len(first))
        if self.last_errors is not None:
            share, remainder = self.last_errors.carried(self.design, first)
            eta = eta + remainder[:, None]
            parameters = parameters * np.sqrt(1 - share[:, None] ** 2)
        unseen_sd = np.sqrt(sum(unseen.values())) if unseen else None
        size = first.extra.get(self.design.size or "")
        size = None if size is None else size[:, None, None]
        mixture = Mixture(self.design.family, eta, parameters, unseen_sd, size)
        return Piece(rows, mixture, {label: v.mean(axis=1) for label, v in unseen.items()})

    def _evaluate(
        self, rows: Rows, perturbed: list[Rows]
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Eta, and each term's unseen variance, as (unit, point or 1, draw)."""
        noisy, steady = zip(*self.parts, strict=True)
        eta, unseen = self._over_batches(steady, [rows] * len(steady), 1)
        if noisy[0].effects:
            varying, noisy_unseen = self._over_batches(noisy, perturbed, self.noise.count)
            is_as_precise = varying.itemsize >= eta.itemsize
            eta = np.add(varying, eta, out=varying if is_as_precise else None)
            unseen |= {k: variance + unseen.get(k, 0) for k, variance in noisy_unseen.items()}
        return self._by_unit(eta), {label: self._by_unit(v) for label, v in unseen.items()}

    def _over_batches(
        self, predictors: Sequence[LinearPredictor], rows: Sequence[Rows], points: int
    ) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Eta and the unseen variances as (row, point, draw), from each batch at its own rows."""

        def joined(batches: list[np.ndarray]) -> np.ndarray:
            shapes = ((len(rows[0]), draws) for draws in self.batch_sizes)
            values = np.hstack(list(map(np.broadcast_to, batches, shapes)))
            return values.reshape(-1, points, values.shape[1])

        etas = list(map(LinearPredictor.expected, predictors, rows))
        unseen = list(map(LinearPredictor.unseen_variances, predictors, rows))
        return joined(etas), {label: joined([v[label] for v in unseen]) for label in unseen[0]}

    def _by_unit(self, values: np.ndarray) -> np.ndarray:
        """The points of all a unit's futures together."""
        if self.futures == 1:
            return values
        rows, _, draws = values.shape
        at_points = np.broadcast_to(values, (rows, self.noise.count, draws))
        return at_points.reshape(rows // self.futures, -1, draws).copy()

    def _parameters(self, perturbed: list[Rows], units: int) -> np.ndarray | None:
        found = [p.parameters(rows) for p, rows in zip(self.predictors, perturbed, strict=True)]
        batches = [values for values in found if values is not None]
        if not batches:
            return None
        joined = np.concatenate(batches, axis=-1)
        return (
            joined[None, None] if joined.ndim == 1 else joined.reshape(units, -1, joined.shape[1])
        )

    def central_rows(self, rows: Rows) -> Rows:
        """A row for each unit, with the drivers at their mean over its futures."""
        first = rows[:: self.futures]

        def mean(values: np.ndarray) -> np.ndarray:
            by_unit = values.reshape(len(first), self.futures, *values.shape[1:])
            if values.dtype.kind != "f":
                return by_unit[:, 0]
            # In this form, what all the futures share stays exactly as it is.
            return by_unit[:, 0] + (by_unit - by_unit[:, :1]).mean(axis=1)

        x = np.where(self.design.level_counts[:, None] > 0, first.x, mean(rows.x.T).T)
        inputs = {label: mean(values) for label, values in rows.inputs.items()}
        return replace(first, x=np.ascontiguousarray(x), inputs=inputs)

    def central_mixture(self, rows: Rows) -> Mixture:
        """The mixture with the drivers taken as known."""
        parts = [predictor.split(()) for predictor in self.predictors]
        exact = replace(self, parts=parts, noise=Noise.none(len(parts)), futures=1)
        return exact.piece(self.central_rows(rows)).mixture


def _noisy_and_steady(fit: Fit, noise: Noise) -> tuple[LinearPredictor, LinearPredictor]:
    noisy, steady = fit.linear_predictor.split(noise.reached_terms)
    divided = DividedForest.of(fit, noise.positions) if noise.positions else None
    if divided is None or divided.label not in noisy.effects:
        return noisy, steady
    return divided.with_varying_part(noisy), divided.with_steady_part(steady)


def _has_own_part(addend: Addend) -> bool:
    """An offset is known, and the intercept of a known group counts among the parameters."""
    return addend.role != "offset" and not (addend.role == "group" and addend.term)
