"""A community of repeated visits, whose species pool their chances of detection."""

import json
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.models.community.columns import OwnColumns, pooled_prior
from bayesdm.models.community.responses import Draws, Parameters, Responses
from bayesdm.models.composite.parts import Prepared
from bayesdm.posterior.composites import with_components, with_observation_model
from bayesdm.posterior.contents import assemble_fit
from bayesdm.posterior.species.views import RESPONSES, VISITS
from bayesdm.posterior.training_table import table_group
from bayesdm.samplers.community.chain import CommunityChain, CommunityInputs
from bayesdm.samplers.community.pooling import Pooling
from bayesdm.samplers.community.visits import DETECTION, OccupancyChain, Visits
from bayesdm.support.labels import Label


@dataclass(frozen=True)
class Visited(Responses):
    """`y` is whether any visit to a site found the species."""

    prepared: Prepared
    detection: OwnColumns
    visits: Visits

    @classmethod
    def of(cls, species: tuple[Label, ...], y: np.ndarray, prepared: Prepared) -> Self:
        """From the detections (species, visit)."""
        survey, training = prepared.survey, prepared.parts[DETECTION].training
        own, y = OwnColumns.of(training), y.astype(float)
        pooling = Pooling(np.zeros((len(y), 0)), (), own.scales, 0.0)
        visits = Visits(survey, y, training.design.family, own.matrix.T.copy(), pooling)
        ever = pd.DataFrame(y.T).groupby(survey.unit_of_row).max().to_numpy(np.float32).T.copy()
        return cls(species, ever, prepared.parts["occupancy"].training, prepared, own, visits)

    def chain(
        self, inputs: CommunityInputs, rng: np.random.Generator, warmup: int
    ) -> CommunityChain:
        return OccupancyChain(inputs, self.visits, rng, warmup)

    def marginal(
        self, columns: np.ndarray, parameters: Parameters, shared: np.ndarray, own: np.ndarray
    ) -> tuple[np.ndarray, Parameters]:
        """A site's noise does not enter detection."""
        return super().marginal(columns, {}, shared, own)

    def completed(self, fit: xr.DataTree, draws: Draws) -> xr.DataTree:
        by, part, given = fit.attrs["by"], self.prepared.parts[DETECTION], self.prepared.given
        columns = np.array([[draw.parameters[DETECTION] for draw in chain] for chain in draws])
        coords = {dim: fit["posterior"][dim].to_numpy() for dim in ("chain", "draw", by)}
        posterior = self.detection.variables(columns, by).drop_vars("loading").assign_coords(coords)
        posterior.attrs = dict(fit["posterior"].attrs)
        trace = xr.DataTree.from_dict({"posterior": posterior})
        detection = assemble_fit(trace, part.training, part.stated.to_dict())
        detection.attrs["priors"] = json.dumps({"coefficients": pooled_prior()})
        assert given is not None
        fit[VISITS] = table_group(given)
        fit[RESPONSES].update({"detected": xr.Variable((by, "visit"), self.visits.y.astype("f4"))})
        parts = {"occupancy": None, DETECTION: detection.drop_nodes("observed_data")}
        model = self.prepared.observation_model
        return with_observation_model(with_components(fit, parts), model, None)
