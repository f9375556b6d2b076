"""The log prior density of each draw, with which `az.psense` tests how much the priors matter."""

from collections.abc import Mapping, Sequence

import numpy as np
import xarray as xr

from bayesdm.families.priors import ParameterPrior
from bayesdm.numeric.blocks import Block


def log_prior_group(
    values: Mapping[str, np.ndarray], blocks: Sequence[Block], priors: Mapping[str, ParameterPrior]
) -> xr.Dataset:
    """Up to constants, from `values` as (chain, draw, ...).

    Of a hierarchical prior only the top level counts, as the method asks (Kallioinen et al. 2024,
    Statistics and Computing 34:57). The trees' prior is not among these.
    """
    shape = next(iter(values.values())).shape[:2] if values else (0, 0)
    flat = {name: array.reshape(-1, *array.shape[2:]) for name, array in values.items()}
    found = {
        name: list(map(prior.log_density, flat[name]))
        for name, prior in priors.items()
        if name in flat
    }
    for block in blocks:
        if block.hyperparameters:
            draws = np.column_stack([flat[name] for name in block.hyperparameters])
            found[block.name] = list(map(block.log_prior, draws))
        else:
            squares = ((flat[block.name] - block.mean) / block.sd) ** 2
            degrees = np.minimum(block.degrees, 1e10)  # A normal, to eight digits.
            found[block.name] = -((degrees + 1) / 2 * np.log1p(squares / degrees)).sum(axis=1)
    variables = {name: (("chain", "draw"), np.reshape(each, shape)) for name, each in found.items()}
    return xr.Dataset(variables, {"chain": np.arange(shape[0]), "draw": np.arange(shape[1])})
