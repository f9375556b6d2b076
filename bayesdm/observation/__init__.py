"""The observation models, by name."""

import dataclasses
import json

from bayesdm.formula.design import as_tuples
from bayesdm.observation.distance_sampling import Distances
from bayesdm.observation.dynamic_occupancy import SeveralSeasons
from bayesdm.observation.hurdle import ZerosAndAmounts
from bayesdm.observation.model import ObservationModel
from bayesdm.observation.n_mixture import RepeatedCounts
from bayesdm.observation.occupancy import SingleSeason
from bayesdm.observation.poisson_link import GroupsAndWeights
from bayesdm.support.labels import suggestion

OBSERVATION_MODELS: dict[str, type[ObservationModel]] = {
    model.kind: model
    for model in (
        Distances,
        RepeatedCounts,
        GroupsAndWeights,
        SeveralSeasons,
        SingleSeason,
        ZerosAndAmounts,
    )
}


def register_observation_model[M: type[ObservationModel]](model: M) -> M:
    """Let `Composite` name a subclass of `ObservationModel`. Do so again before loading its fits.

    The manual's page on architecture has a whole example.

    Examples
    --------
    >>> import bayesdm as bd
    >>> from bayesdm.observation.occupancy import SingleSeason
    >>> @bd.register_observation_model
    ... class Use(SingleSeason):
    ...     kind = "use"
    >>> parts = {"occupancy": bd.Logistic("seen ~ 1"), "detection": bd.Logistic("seen ~ 1")}
    >>> bd.Composite("use", parts, site="camera").observation_model.site
    ('camera',)
    """
    OBSERVATION_MODELS[model.kind] = model
    return model


def observation_model_named(kind: str) -> type[ObservationModel]:
    if kind not in OBSERVATION_MODELS:
        raise ValueError(
            f"There is no observation model {kind!r}. {suggestion(kind, OBSERVATION_MODELS)} One "
            "of your own needs bayesdm.register_observation_model first."
        )
    return OBSERVATION_MODELS[kind]


def to_json(model: ObservationModel) -> str:
    return json.dumps({"kind": model.kind, **dataclasses.asdict(model)})


def from_json(text: str) -> ObservationModel:
    fields = {name: as_tuples(value) for name, value in json.loads(text).items()}
    return observation_model_named(fields.pop("kind"))(**fields)
