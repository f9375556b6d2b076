"""How far away animals are still found, in distance sampling."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from bayesdm.families.family import Family
from bayesdm.families.priors import DISPERSION_PRIOR, HalfStudentT, InverseGamma


@dataclass(frozen=True)
class DetectionScale(Family):
    """Never observed, so only `DistanceSampling` can fit it. It holds that model's scalars."""

    has_shape: bool = False
    has_groups: bool = False

    name = "detection_scale"
    links = ("log",)

    def __post_init__(self) -> None:
        # The hazard rate's shape is usually from 1.5 to 6.
        shape = {"shape": InverseGamma(3, 6)} if self.has_shape else {}
        groups = {
            # A group's mean size at distance 0, less 1; and the dispersion of that count.
            "companions": HalfStudentT(5),
            "companions_alpha": DISPERSION_PRIOR,
            # How many times as many companions a group has where detection nears 0.
            "size_bias": InverseGamma(3, 3),
        }
        object.__setattr__(self, "parameters", shape | (groups if self.has_groups else {}))

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        raise ValueError("The scale of detection is never observed. Use DistanceSampling.")
