"""The options of one call to `fit`."""

import dataclasses
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesdm.formula.preparation import Training
from bayesdm.support.checks import check_count
from bayesdm.support.parallel import core_count
from bayesdm.support.streams import data_digest


@dataclass(frozen=True)
class Sampling:
    """What the user asked for; None leaves a choice to the model."""

    draws: int | None = None
    tune: int | None = None
    chains: int | None = None
    cores: int | None = None
    thin: int | None = None
    random_seed: int | np.random.Generator | None = None
    progressbar: bool = True
    # One fit among many: no warnings about convergence, and no graph where none is needed.
    bulk: bool = False

    def __post_init__(self) -> None:
        for name, least in {"draws": 1, "tune": 0, "chains": 1, "cores": 1, "thin": 1}.items():
            if (value := getattr(self, name)) is not None:
                check_count(name, value, least=least)

    def replace(self, **options: Any) -> Self:
        return dataclasses.replace(self, **options)

    def for_data(self, training: Training) -> Self:
        """The options with a seed of these data's own, for a fit that is handed to the user.

        Under one seed the draws of two species would rise and fall together, which spoils any
        sum or ratio of them. The fits within an analysis are given their seeds one by one.
        """
        if self.bulk or (seed := self._seed()) is None:
            return self
        entropy = [seed, data_digest(training.y, training.rows.x)]
        return self.replace(random_seed=int(np.random.default_rng(entropy).integers(2**63)))

    def settled(self, *, draws: int, tune: int, chains: int, thin: int = 1) -> dict[str, Any]:
        """The options of a run, with these defaults for what was left open."""
        defaults = {"draws": draws, "tune": tune, "chains": chains, "thin": thin}
        chosen = {name: getattr(self, name) for name in defaults if getattr(self, name) is not None}
        return (defaults | chosen) | {
            "cores": core_count(self.cores),
            "random_seed": self._seed(),
            "progressbar": self.progressbar,
        }

    def _seed(self) -> int | None:
        """PyMC copies a generator, so one that is used twice would give the same draws twice."""
        if isinstance(self.random_seed, np.random.Generator):
            return int(self.random_seed.integers(2**63))
        return self.random_seed
