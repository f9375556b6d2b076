"""A simulated community on the virtual landscape, whose niches and associations are known."""

import numpy as np
import pandas as pd

from bayesdm.datasets.virtual import virtual_survey


def virtual_community(
    n: int = 300, species: int = 12, random_seed: int | None = 0
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Survey `n` plots for several species, from common to rare. Returns plots and traits.

    Plants with larger leaves prefer more rain, and each has its own best temperature. Shade is not
    recorded, and so it makes species with the same `light` occur together.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(50, 3)
    >>> list(plots)
    ['x', 'y', 'bio1', 'bio12', 'plant_01', 'plant_02', 'plant_03']
    >>> list(traits)
    ['leaf_size', 'light']
    """
    plots = virtual_survey(n, random_seed)[["x", "y", "bio1", "bio12"]]
    rng = np.random.default_rng(random_seed)
    names = pd.Index([f"plant_{k + 1:02}" for k in range(species)], name="species")
    leaf_size, likes_shade = rng.uniform(1, 9, species).round(1), np.arange(species) % 2 == 1
    warmth = (plots[["bio1"]].to_numpy() - rng.uniform(9, 17, species)) / 4
    rain = np.log(plots[["bio12"]].to_numpy() / 850) / 0.3
    niche = np.linspace(1.2, -1.2, species) - warmth**2 + rain * (leaf_size - 5) / 4
    shade = rng.standard_normal((n, 1)) * np.where(likes_shade, 0.9, -0.9)
    found = (niche + shade + rng.standard_normal(niche.shape) > 0).astype(int)
    traits = {"leaf_size": leaf_size, "light": np.where(likes_shade, "shade", "sun")}
    return plots.assign(**dict(zip(names, found.T, strict=True))), pd.DataFrame(traits, names)
