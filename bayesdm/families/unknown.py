"""The family of a term whose likelihood belongs to the user's own PyMC model."""

from typing import Any

import numpy as np

from bayesdm.families.family import Family


class Unknown(Family):
    name = "none"
    links = ("identity",)
    has_likelihood = False

    def distribution(self, mean: np.ndarray, parameters: Any = None, size: Any = None) -> Any:
        raise ValueError(
            "This fit is one term of your own model, so it has no likelihood. Use PyMC's own "
            "functions on the trace."
        )
