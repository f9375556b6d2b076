"""Choosing the step method of each term, when `pm.sample` asks."""

from typing import Any

import pymc as pm
from pymc.step_methods import STEP_METHODS, BlockedStep, CompoundStep
from pymc.step_methods.compound import Competence

from bayesdm.graph.affine import NotRecognisedError, Reader
from bayesdm.graph.density import Density, Differentiable
from bayesdm.graph.dependence import Point
from bayesdm.graph.lost_draws import SAMPLED
from bayesdm.graph.recognition import Recognised, read_form
from bayesdm.graph.steps import Backfit, MetropolisBackfit, TermInModel, TermStep
from bayesdm.graph.variable import DrawRV, source_of
from bayesdm.support.checks import check_count
from bayesdm.support.warning import warn


class _ChooseStep(BlockedStep):
    """What `pm.sample` calls with the variables of all terms. It gives a step for each term."""

    def __new__(
        cls,
        vars: Any,
        *,
        model: pm.Model,
        initial_point: Point,
        compile_kwargs: Any = None,
        sweeps: int | None = None,
        **options: Any,
    ) -> Any:
        if sweeps is not None:
            check_count("sweeps", sweeps)
        rvs = [model.values_to_rvs[value] for value in vars]
        terms = [TermInModel(model, rv) for rv in rvs if isinstance(rv.owner.op, DrawRV)]
        steps = [_step(model, t, sweeps, initial_point, compile_kwargs, options) for t in terms]
        return steps[0] if len(steps) == 1 else CompoundStep(steps)

    @classmethod
    def competence(cls, var: Any, has_grad: bool) -> Competence:
        source = source_of(var)
        return (
            Competence.IDEAL if source and source.sampler == cls.name else Competence.INCOMPATIBLE
        )

    def step(self, point: Point) -> Any:
        raise NotImplementedError


class _ChooseBackfit(_ChooseStep):
    name = "backfit"


class _ChoosePGBART(_ChooseStep):
    name = "pgbart"


STEP_METHODS.extend([_ChooseBackfit, _ChoosePGBART])


def _step(
    model: pm.Model,
    term: TermInModel,
    sweeps: int | None,
    start: Point,
    compile_kwargs: Any,
    options: dict[str, Any],
) -> TermStep:
    """The fastest step that is right for the term."""
    source, name = term.source, term.draw.name
    SAMPLED.add(source)
    if source.sampler == "backfit":
        try:
            kind, conditional = _exact_step(model, term, start, compile_kwargs)
        except NotRecognisedError:
            reason = f"What depends on {name!r} has no gradient"
            if source.asked_sampler or source.blocks or term.trees.coded.has_gaps.any():
                remedy = "Use sampler='pgbart', with the trees alone and no missing values."
                raise ValueError(f"{reason}. {remedy}") from None
            warn(f"{reason}, so PGBART samples it, slowly and only approximately.")
        else:
            count = sweeps or source.sweeps
            return kind(term.variables, term, conditional, count, model=model, **options)
    from bayesdm.graph.pgbart import PGBART, ForParticles

    density = Density(model, term.draw, term.users, start, compile_kwargs)
    conditional = ForParticles(density, term, start, compile_kwargs, **options)
    return PGBART(term.variables, term, conditional, sweeps or 1, model=model)


def _exact_step(
    model: pm.Model, term: TermInModel, start: Point, compile_kwargs: Any
) -> tuple[type[TermStep], Any]:
    user, *others = term.users
    try:
        if others or user not in model.basic_RVs:
            raise NotRecognisedError
        form = read_form(Reader(model, term.values), user, term.source.training.design.family)
        return Backfit, Recognised(model, user, form, len(term.rows), start, compile_kwargs)
    except NotRecognisedError:
        density = Density(model, term.draw, term.users, start, compile_kwargs)
        return MetropolisBackfit, Differentiable(
            density, len(term.rows), term.source.spread, compile_kwargs
        )
