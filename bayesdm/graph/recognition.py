"""Telling which of our families a PyMC variable is, so that a term can use its fast kernel."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.graph.affine import Affine, NotRecognisedError, Reader, log_size
from bayesdm.graph.dependence import AtPoint, Point
from bayesdm.graph.response import family_response_parameters
from bayesdm.samplers.likelihood import Likelihood


class FamilyTensors(NamedTuple):
    """A family's parameters, as tensors."""

    family: Family
    eta: Affine
    parameters: Any = None
    size: Any = None
    weights: Any = None


def read_form(reader: Reader, rv: Any, own_family: Family) -> FamilyTensors:
    """The form of a variable whose parameters use the term. Raises unless it is certain."""
    op = rv.owner.op
    if (given := family_response_parameters(rv, own_family)) is not None:
        form = FamilyTensors(own_family, reader.identity(given.pop("eta")), **given)
    elif isinstance(op, pm.Normal):
        mean, sd = op.dist_params(rv.owner)
        form = FamilyTensors(family_named("gaussian"), reader.identity(mean), sd)
    elif isinstance(op, pm.Bernoulli):
        link, eta = reader.probability(*op.dist_params(rv.owner))
        form = FamilyTensors(family_named("bernoulli", link), eta)
    elif isinstance(op, pm.Binomial):
        trials, chance = op.dist_params(rv.owner)
        link, eta = reader.probability(chance)
        form = FamilyTensors(family_named("binomial", link), eta, size=trials)
    elif isinstance(op, pm.Poisson):
        form = FamilyTensors(family_named("poisson"), reader.log(*op.dist_params(rv.owner)))
    elif isinstance(op, pm.NegativeBinomial):
        alpha, chance = op.dist_params(rv.owner)  # The chance is alpha / (alpha + mean).
        link, odds = reader.probability(chance)
        if link != "logit":
            raise NotRecognisedError
        form = FamilyTensors(
            family_named("negative_binomial"), odds.times(-1).plus(log_size(alpha)), alpha
        )
    elif isinstance(op, pm.Gamma):
        shape, scale = op.dist_params(rv.owner)
        eta = reader.log(scale).plus(log_size(shape))
        form = FamilyTensors(family_named("gamma"), eta, shape)
    else:
        raise NotRecognisedError
    own = form.parameters.values() if isinstance(form.parameters, dict) else [form.parameters]
    if any(part is not None and reader.uses_term(part) for part in (*own, *form[3:])):
        raise NotRecognisedError
    return form


class Recognised:
    """A term's conditional, as a `Likelihood` of `scale * term[index]` plus an offset.

    The chain has a row for each observation, and then one without weight for each row of the term
    that no observation uses, so that the trees' prior is the same however the term is indexed.
    """

    def __init__(
        self,
        model: pm.Model,
        rv: Any,
        form: FamilyTensors,
        rows: int,
        start: Point,
        compile_kwargs: Any,
    ) -> None:
        self.family = form.family
        parts = form._asdict() | form.eta._asdict() | {"y": rv}
        # A family with several parameters has them by name.
        self._names = [*form.parameters] if isinstance(form.parameters, dict) else []
        parts |= {f"parameter {name}": form.parameters[name] for name in self._names}
        tensors = {
            name: part for name, part in parts.items() if isinstance(part, pt.TensorVariable)
        }
        in_values = model.replace_rvs_by_values(list(tensors.values()))
        self._given = AtPoint(
            model, dict(zip(tensors, in_values, strict=True)), start, compile_kwargs
        )
        given, fixed = self._given(start), self._given.fixed
        self._shape = given["y"].shape
        shapes = (part.shape for name, part in given.items() if not name.startswith("parameter "))
        if "index" not in fixed or np.broadcast_shapes(*shapes) != self._shape:
            raise NotRecognisedError
        used = np.broadcast_to(given["index"], self._shape).ravel()
        self.index = np.append(used, np.setdiff1d(np.arange(rows), used))
        scales = np.unique(fixed.get("scale", []))
        has_one_scale = len(scales) == 1 and scales[0] != 0
        has_one_dispersion = np.size(given.get("parameters", 1)) == 1
        # Only a Gaussian can move a scale, or a dispersion, of each row into its weight.
        if not (self.family.is_gaussian or (has_one_scale and has_one_dispersion)):
            raise NotRecognisedError
        self.scale = float(scales[0]) if has_one_scale else 1.0

    def likelihood(self) -> Likelihood:
        return Likelihood(self.family, np.zeros(len(self.index)))

    def update(self, likelihood: Likelihood, point: Point) -> np.ndarray:
        """Bring the likelihood up to date with the other variables. Returns the offset."""
        given = self._given(point)
        y, offset, weights = given["y"], given["offset"], given.get("weights", 1.0)
        parameters: Any = given.get("parameters")
        if self.family.is_gaussian:
            ratio = given["scale"] / self.scale
            weights, parameters = weights * ratio**2 / parameters**2, 1.0
            y, offset = (y - offset) / np.where(ratio == 0, 1, ratio), 0.0
            if (typical := np.mean(weights)) > 0:
                weights, parameters = weights / typical, typical**-0.5
        elif np.isinf(offset).any():  # Such as an effort of zero, which makes the outcome certain.
            weights = weights * np.isfinite(offset)
            offset = np.nan_to_num(offset, posinf=0, neginf=0)
        weights = self._by_row(weights, 0.0)
        likelihood.y = self._by_row(y)
        likelihood.weights = None if np.abs(weights - 1).max() < 1e-12 else weights
        likelihood.size = self._by_row(given["size"]) if "size" in given else None
        likelihood.parameters = None if parameters is None else np.asarray(parameters, float).item()
        if self._names:
            values = {name: given[f"parameter {name}"] for name in self._names}
            likelihood.parameters = self.family.packed(values)
        return self._by_row(offset)

    def _by_row(self, values: Any, unused: float | None = None) -> np.ndarray:
        """One for each of the chain's rows. Unused ones copy the first observation by default."""
        flat = np.broadcast_to(values, self._shape).ravel()
        padded = np.full(len(self.index), flat[0] if unused is None else unused, float)
        padded[: len(flat)] = flat
        return padded
