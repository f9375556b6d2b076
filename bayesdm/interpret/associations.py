"""Which species of a community occur together more, or less, than the predictors explain."""

import numpy as np
import xarray as xr

from bayesdm.interpret.labelling import stacked
from bayesdm.posterior.community.joint import CommunityFit
from bayesdm.posterior.summary import check_probability, summarise


def associations(idata: xr.DataTree, ci_prob: float = 0.9) -> xr.Dataset:
    """The residual correlation of each pair of species in a `Community`.

    It is the correlation of their latent values at a site, after all the formula's terms. It may
    come from a predictor that was not measured, as well as from an interaction.

    Returns
    -------
    xarray.Dataset
        `mean`, `sd`, `lower` and `upper`, over the species and `partner`. `sign` is 1 or -1 where
        the interval of two species excludes zero, and otherwise 0.

    References
    ----------
    Pollock et al. (2014), Methods in Ecology and Evolution 5, 397-406.

    Examples
    --------
    >>> import bayesdm as bd
    >>> plots, traits = bd.datasets.virtual_community(300, 4)
    >>> model = bd.Community(bd.GLM("present ~ poly(bio1, 2) + log(bio12)"))
    >>> fit = model.fit(plots, species=traits.index, draws=50, thin=4, random_seed=1)
    >>> bd.associations(fit)["sign"].sel(species="plant_01").values.tolist()
    [0, -1, 1, -1]
    """
    check_probability(ci_prob)
    community = CommunityFit(idata)
    community.require_noise("associations")
    loadings, by = community.noise_loadings, community.by

    def of_species(position: int) -> dict[str, np.ndarray]:
        draws = np.einsum("kd,skd->sd", loadings[position], loadings)
        draws[position] = 1
        return summarise(draws, ci_prob)

    summary = stacked([of_species(position) for position in range(len(loadings))])
    summary["sign"] = (summary["lower"] > 0).astype(int) - (summary["upper"] < 0)
    np.fill_diagonal(summary["sign"], 0)
    return xr.Dataset(
        {name: ((by, "partner"), values) for name, values in summary.items()},
        community.coords | {"partner": community.coords[by]},
        {"long_name": "residual correlation", "ci_prob": ci_prob},
    )
