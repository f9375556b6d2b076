"""The draws by which a community's chains are judged. No rotation of the factors changes them."""

import numpy as np

from bayesdm.posterior.community.joint import CommunityFit
from bayesdm.posterior.contents import example_rows

_SITES, _SPECIES, _PAIRED_SPECIES = 50, 200, 40


def community_draws(community: CommunityFit) -> dict[str, np.ndarray]:
    """By what they are, (quantity, chain, draw) for evenly spaced sites and species."""
    fit, count = community.sites, len(community.species)
    rows = fit.rows[example_rows(len(fit.y), _SITES)]
    kept = set(example_rows(count, _SPECIES).tolist())
    each = enumerate(community.predictor.at(rows))
    predictions = np.concatenate([one(rows, "response") for j, one in each if j in kept])
    loadings = community.noise_loadings[example_rows(count, _PAIRED_SPECIES)]
    correlations = np.einsum("ikd,jkd->ijd", loadings, loadings)[np.triu_indices(len(loadings), 1)]
    shape = -1, *map(len, fit.sample_coords.values())
    found = {"predictions": predictions}
    if community.has_noise:
        found["associations"] = correlations
    return {name: draws.reshape(shape).astype(float) for name, draws in found.items()}
