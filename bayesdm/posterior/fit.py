"""Reading a fit: a typed view of the DataTree, for the analyses to share."""

import json
from functools import cached_property
from typing import Any, cast

import numpy as np
import pandas as pd
import xarray as xr

from bayesdm.forest.format import FIELDS, Forest, check_forest, make_forest, take_trees
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_optional, with_inputs
from bayesdm.formula.rows import Rows
from bayesdm.formula.sources import TableSource
from bayesdm.formula.terms import TERMS
from bayesdm.formula.terms.term import Effect, Term
from bayesdm.observation.model import ObservationModel
from bayesdm.posterior.composites import (
    LEVELS,
    component_fit,
    component_names,
    observation_model_in,
)
from bayesdm.posterior.dynamics import Dynamics
from bayesdm.posterior.formats import current
from bayesdm.posterior.linear_predictor import LinearPredictor
from bayesdm.posterior.mapped import Mapped
from bayesdm.posterior.members import Members
from bayesdm.posterior.options import Options, whole_seed
from bayesdm.posterior.spacing import evenly_spaced
from bayesdm.posterior.species.effects import is_shared, species_effect, species_variance
from bayesdm.posterior.species.views import FACTORS, is_community, species_fits
from bayesdm.posterior.training_table import group_table, stored_table
from bayesdm.support.labels import Label, label_coordinate
from bayesdm.support.streams import Stream, digest

# Terms that evaluate whole fits, which a saved design may name.
TERMS.update({term.kind: term for term in (Dynamics, Mapped, Members)})


def level_fits(idata: xr.DataTree) -> dict[Label, xr.DataTree]:
    """The fit of each level or species, within the result of `fit(..., by=)` or `species=`.

    Examples
    --------
    >>> import bayesdm as bd
    >>> model = bd.RandomForest("presence ~ bio1", trees=5)
    >>> fits = model.fit(bd.datasets.virtual_survey(), by="soil", progressbar=False)
    >>> list(bd.level_fits(fits))
    ['clay', 'loam', 'sand']
    """
    idata = current(idata)
    if "by" not in idata.attrs:
        raise ValueError("This fit has no levels: it was not made with fit(..., by=column).")
    if is_community(idata):
        return species_fits(idata)
    levels = LEVELS.names(idata)
    return {level: cast(xr.DataTree, LEVELS.get(idata, i)) for i, level in enumerate(levels)}


def _with_sample_dims(group: xr.Dataset) -> xr.Dataset:
    """The group with chain and draw as dimensions, even after `.sel(chain=0)`."""
    return group.expand_dims([dim for dim in ("chain", "draw") if dim not in group.dims])


class Fit:
    """A read-only view of a fit. Draws run through the first chain, then the next.

    Its design, rows and linear predictor lack the terms that `options` leave out.
    """

    def __init__(self, idata: xr.DataTree, options: Options | None = None) -> None:
        idata, options = current(idata), options or Options()
        if "by" in idata.attrs:
            raise ValueError(
                f"This analysis takes one fit, but these are fits by {idata.attrs['by']!r}. "
                "Pick one with bayesdm.level_fits(idata)[level]."
            )
        if options.component is not None:
            whole, idata = idata, component_fit(idata, options.component)
            # With one seed, a new group would move every component the same way.
            if position := component_names(whole).index(options.component):
                own_seed = np.random.default_rng([options.random_seed, position])
                options = options.replace(random_seed=whole_seed(own_seed))
        self.idata = idata
        self.options = options.replace(component=None)
        self.random_seed = options.random_seed
        self.specification: dict[str, Any] = json.loads(idata.attrs["specification"])
        self.whole_design = Design.from_json(idata.attrs["design"])
        self.design = self.whole_design.without(options.left_out)
        self.family, self.link = self.design.family, self.design.family.link
        self.draw_kind: str = idata.attrs["draw_kind"]
        self.posterior = _with_sample_dims(idata["posterior"].to_dataset())
        self.sample_coords = {dim: self.posterior[dim].to_numpy() for dim in ("chain", "draw")}
        self.n_draws = self.posterior.sizes["chain"] * self.posterior.sizes["draw"]
        if self.n_draws == 0:
            raise ValueError("This fit has no draws. Select at least one chain and one draw.")

    @property
    def has_posterior(self) -> bool:
        return self.draw_kind != "point"

    @property
    def is_relative(self) -> bool:
        """Whether the share of presences was imposed, so that a prediction only ranks sites."""
        table_attrs = json.loads(self.idata["training"].attrs["table_attrs"])
        if self.family.is_intensity:
            return not self.family.has_survey
        has_background = self.family.is_binary and "background" in table_attrs
        return has_background or "trained_prevalence" in self.idata.attrs

    @property
    def trained_prevalence(self) -> float | None:
        """The share of presences that predictions assume, unless it is the training table's."""
        return self.idata.attrs.get("trained_prevalence", self.family.imposed_prevalence)

    @property
    def error_time(self) -> str | None:
        """The column of times along which the errors are AR(1), if they are."""
        return self.specification.get("ar1")

    @property
    def member_of_draw(self) -> np.ndarray | None:
        """(draw,): for a fit that mixes several models, the one that each draw comes from."""
        return self.parameter("member") if "member" in self.posterior else None

    @cached_property
    def drawn_members(self) -> dict[int, tuple["Fit", np.ndarray]]:
        """By position, each member that has draws here: a part of it, and their places in that."""
        if (member := self.member_of_draw) is None:
            return {}
        names, source = self.component_names, self.parameter("source")
        return {
            position: self.component(names[position]).narrowed_to(source[member == position])
            for position in map(int, np.unique(member))
        }

    @property
    def predictor_names(self) -> list[str]:
        """Those that a prediction depends on: the predictors of the terms that are not left out."""
        read = {name for term in self.design.terms for name in term.predictors}
        return [name for name in self.design.names if name in read]

    def position(self, name: str) -> int:
        """In `Rows.x`, of one of `predictor_names`."""
        position = self.design.position(name)
        if name not in self.predictor_names:
            raise ValueError(
                f"Only a term that is left out of predictions, such as bias(), reads {name!r}, so "
                "it has no effect on them. Choose another predictor."
            )
        return position

    def require_posterior(self, analysis: str) -> None:
        if not self.has_posterior:
            raise ValueError(
                f"{analysis} needs a posterior, and {self.specification['model']} gives a single "
                "estimate. Use BART, CART or GLM."
            )

    @property
    def class_coords(self) -> dict[str, np.ndarray]:
        """The axis that predictions gain between rows and draws when there are 3+ classes."""
        if not self.family.is_multiclass:
            return {}
        return {"class": label_coordinate(self.design.classes or ())}

    def parameter(self, name: str) -> np.ndarray:
        """(draw, ...): a variable of the posterior."""
        values = self.posterior[name].transpose("chain", "draw", ...).to_numpy()
        return values.reshape(self.n_draws, *values.shape[2:])

    @property
    def family_parameters(self) -> np.ndarray | None:
        """(draw,), as the family's methods take them; None unless the model estimates some."""
        if not all(name in self.posterior for name in self.family.parameters):
            return None
        return self.family.packed(
            {name: self.parameter(name) for name in self.family.parameters}, 1
        )

    def stream(self, label: str) -> Stream:
        """The random numbers of the term with this label, which no other term or fit shares."""
        owner = [digest(label)]
        if "identity" in (attrs := self.idata["training"].attrs):
            owner.append(int(attrs["identity"]))
        elif label in ("group", "field"):  # Fits in the first two formats keep their numbers.
            owner = []
        return Stream(self.random_seed, tuple(owner), *self.sample_coords.values())

    @cached_property
    def observation_model(self) -> ObservationModel | None:
        """None where a row's family and one linear predictor are the whole model."""
        return observation_model_in(self.idata, "observation_model")

    @cached_property
    def component_of(self) -> ObservationModel | None:
        """The observation model that this fit was taken from, as its `attrs["component"]`."""
        return observation_model_in(self.idata, "component_of")

    @property
    def subject(self) -> str:
        """What it predicts, in words."""
        if model := self.component_of:
            subject = model.subject_of(self.idata.attrs["component"])
        else:
            subject = self.observation_model.subject if self.observation_model else "{}"
        return subject.format(self.design.response)

    def with_options(self, **options: Any) -> "Fit":
        return Fit(self.idata, self.options.replace(**options))

    def component(self, name: str) -> "Fit":
        return self.with_options(component=name)

    @property
    def component_names(self) -> list[str]:
        return component_names(self.idata)

    @property
    def components(self) -> dict[str, "Fit"]:
        """The fits that this one is made of, if any. Its occupancy is an occupancy fit itself."""
        return {name: self.component(name) for name in self.component_names}

    @property
    def simple_fits(self) -> list["Fit"]:
        """The fits of one formula within this one, which may be itself."""
        inner = (part for part in self.components.values() if part.idata is not self.idata)
        is_combined = any(term.inner_terms for term in self.whole_design.terms)
        return ([] if is_combined else [self]) + [fit for part in inner for fit in part.simple_fits]

    def select(self, **positions: np.ndarray) -> "Fit":
        """The fit with only these positions along `chain` or `draw` of its posterior."""
        labels = {dim: self.sample_coords[dim][index] for dim, index in positions.items()}
        # No analysis reads the log prior, and it would not match a posterior that was replaced.
        return Fit(self.idata.drop_nodes("log_prior", errors="ignore").sel(labels), self.options)

    def narrowed_to(self, draws: np.ndarray) -> tuple["Fit", np.ndarray]:
        """A smaller fit that has these draws, and their positions in it. Positions wrap around."""
        chain, draw = np.divmod(draws % self.n_draws, len(self.sample_coords["draw"]))
        kept, place = np.unique(draw, return_inverse=True)
        return self.select(draw=kept), chain * len(kept) + place

    def thinned(self, most: int) -> "Fit":
        """The fit with at most `most` draws, spread evenly over all chains."""
        chains, draws = map(len, self.sample_coords.values())
        if self.n_draws <= most or draws == 1:
            return self
        kept = evenly_spaced(draws, max(most // chains, 1))
        return self.select(draw=kept)

    @property
    def has_forest(self) -> bool:
        """Quicker than asking for `forest`, which checks every node."""
        return "forest" in self.idata.children

    @cached_property
    def forest(self) -> Forest | None:
        if not self.has_forest:
            return None
        group = self.idata["forest"].to_dataset()
        index = _with_sample_dims(group[["root", "size"]])
        # The user may have selected from the posterior alone.
        if not all(
            np.array_equal(index[dim], labels) for dim, labels in self.sample_coords.items()
        ):
            index = index.sel(self.sample_coords)
        root, sizes = (
            index[name].transpose("chain", "draw", "tree").to_numpy().reshape(self.n_draws, -1)
            for name in ("root", "size")
        )
        if root.min() < 0 or sizes.min() < 1 or (root + sizes).max() > group.sizes["node"]:
            raise ValueError("The trees of this fit are cut short. Restore it, or fit again.")
        arrays = {name: group[name].to_numpy() for name in FIELDS if name in group}
        forest = take_trees(make_forest(root, **arrays), root, sizes)
        check_forest(forest, len(self.design.predictors))
        return forest

    @cached_property
    def linear_predictor(self) -> LinearPredictor:
        return self.predictor_of(self.design)

    def predictor_of(self, design: Design) -> LinearPredictor:
        """The linear predictor of the fit's design, or of one that lacks some of its terms."""
        effects = {term.label: self.effect_of(term) for term in design.terms}
        return LinearPredictor(design, effects, self.family_parameters)

    @property
    def is_in_community(self) -> bool:
        """Whether it is one species of a `Community`, whose terms are shared through loadings."""
        return FACTORS in self.idata.children

    def effect_of(self, term: Term, method: str = "effect") -> Effect:
        """What the term's `method` makes of this fit's draws."""
        if self.is_in_community and is_shared(term):
            return species_effect(self, term, method)
        return getattr(term, method)(self)

    def variance_of(self, term: Term) -> np.ndarray | None:
        """As `Term.variance`, at the training rows."""
        if self.is_in_community and is_shared(term):
            return species_variance(self, term)
        return term.variance(self, self.rows, self.weights)

    @cached_property
    def _x(self) -> np.ndarray:
        return np.require(self.idata["training"]["predictors"].to_numpy(), np.float64, ["C", "W"])

    @cached_property
    def rows(self) -> Rows:
        """The training rows."""
        return with_inputs(self.design, self._x, TableSource(self.table))

    @property
    def known_rows(self) -> Rows:
        """Background rows only stand for an area, and would show on a map as surer cells."""
        return self.rows[self.y == 1] if self.is_relative else self.rows

    @cached_property
    def y(self) -> np.ndarray:
        """The encoded training response."""
        return self.idata["training"]["response"].to_numpy()

    @cached_property
    def size(self) -> np.ndarray | None:
        """Of each training row, such as its trials."""
        return encode_optional(self.table, self.design.size)

    @cached_property
    def weights(self) -> np.ndarray | None:
        return self.design.case_weights(self.table)

    @cached_property
    def table(self) -> pd.DataFrame:
        """The training table: the rows that were fitted, in the columns that were used."""
        return stored_table(self.whole_design, self.idata.children["training"], self._x)

    @property
    def refit_table(self) -> pd.DataFrame:
        """What the specification can be fitted to again. For detection, the occupied sites."""
        if self.component_of is None:
            return self.given_table
        return self.component_of.sample_of(self.idata.attrs["component"], self.table, self.design)

    @cached_property
    def given_table(self) -> pd.DataFrame:
        """The training table as a user would pass it, which may have several rows for a unit."""
        survey = self.idata.children.get("survey")
        return self.table if survey is None else group_table(survey)
