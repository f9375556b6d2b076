"""The models of a study file, some of which are made of other models."""

import dataclasses
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import bayesdm as bd
from bayesdm.formula.parsing import Formula
from bayesdm.models.specification import FormulaSpecification, model_named
from bayesdm.study import schema
from bayesdm.study.mistakes import INPUT_ERRORS, Key, Mistakes
from bayesdm.study.reading import unknown_key
from bayesdm.support.labels import require_names


class ModelPart(NamedTuple):
    """A model of one formula, and where it stands within its table of the study file."""

    key: Key
    model: FormulaSpecification
    is_mapped: bool  # A model of visits needs no layers.

    @property
    def formula(self) -> Formula:
        return self.model.parsed_formula


def members_of(model: bd.Specification) -> dict[Key, bd.Specification]:
    """The models that this one is made of. The last item of a key names the component."""
    found: dict[Key, Any] = {}
    for field in dataclasses.fields(model):
        value = getattr(model, field.name)
        if isinstance(value, Mapping):
            found |= {(field.name, name): item for name, item in value.items()}
        else:
            found[field.name,] = value
    return {key: value for key, value in found.items() if isinstance(value, bd.Specification)}


def parts_of(model: bd.Specification, key: Key = (), is_mapped: bool = True) -> Iterator[ModelPart]:
    if isinstance(model, FormulaSpecification):
        yield ModelPart(key, model, is_mapped)
    for own_key, member in members_of(model).items():
        is_of_places = own_key[-1] not in model.parts_by_visit
        yield from parts_of(member, (*key, *own_key), is_mapped and is_of_places)


def specifications(study: schema.Study, mistakes: Mistakes) -> dict[str, bd.Specification]:
    """Each model whose formulas are sound, so that the names in them can be checked."""
    reader = _Reader(mistakes, {})
    # Last come those that list other models of the file by name.
    for name in sorted(study.models, key=lambda name: _lists_members(study.models[name].settings)):
        reader.named[name] = reader.model(study.models[name].settings, ("models", name))
    return {name: model for name in study.models if (model := reader.named[name])}


def _lists_members(settings: Mapping[str, Any]) -> bool:
    return isinstance(settings.get("members"), list)


@dataclasses.dataclass(frozen=True)
class _Reader:
    mistakes: Mistakes
    named: dict[str, bd.Specification | None]  # None for a model with a mistake

    def model(self, table: Any, key: Key) -> bd.Specification | None:
        if not (isinstance(table, dict) and isinstance(table.get("model"), str)):
            self.mistakes.add(key, 'Must be a model, such as { model = "BART", formula = "..." }.')
            return None
        with self.mistakes.at(*key, "model"):
            kind = model_named(table["model"])
        if self.mistakes.under(*key, "model"):
            return None
        fields = dataclasses.fields(kind)
        for name in table.keys() & kind.removed_settings:
            with self.mistakes.at(*key, name):
                kind.refuse_removed([name])
        table = {name: value for name, value in table.items() if name not in kind.removed_settings}
        settings = self._known(table, [field.name for field in fields], key)
        required = {
            field.name: self._required(field.name, settings.pop(field.name, None), key)
            for field in fields
            if field.default is field.default_factory is dataclasses.MISSING
        }
        if any(value is None for value in required.values()):
            return None
        with suppress(*INPUT_ERRORS):
            return kind(**required, **settings)
        with self.mistakes.at(*key, *required.keys() & {"formula"}):
            return self._with_settings(kind(**required), settings, key)
        return None

    def _known(self, table: dict[str, Any], known: list[str], key: Key) -> dict[str, Any]:
        is_outermost = len(key) == 2
        choices = [*known, *(schema.Model.model_fields if is_outermost else ["model"])]
        for name in table:
            if name in choices:
                continue
            message = unknown_key((*key, name), choices)
            if name in schema.Model.model_fields:
                message = f"This key belongs to the whole model, in [models.{key[1]}]."
            self.mistakes.add((*key, name), message)
        return {name: value for name, value in table.items() if name in known}

    def _required(self, name: str, value: Any, key: Key) -> Any:
        """A formula, a model or several models; None after a mistake."""
        if value is None:
            self.mistakes.add((*key, name), "This key is needed.")
            return None
        if name in ("formula", "observation"):
            return value
        if name != "members":
            return self.model(value, (*key, name))
        members: dict[str, Any] = {}
        if isinstance(value, dict):
            members = {one: self.model(item, (*key, name, one)) for one, item in value.items()}
        elif not (isinstance(value, list) and all(isinstance(one, str) for one in value)):
            remedy = 'List other models, as in ["a", "b"], or name each table: members.a = { ... }.'
            self.mistakes.add((*key, name), remedy)
        else:
            with self.mistakes.at(*key, name):
                require_names(value, self.named, "model")
                members = {one: self.named[one] for one in value}
        is_sound = all(members.values()) and not self.mistakes.under(*key, name)
        return members if is_sound else None

    def _with_settings(
        self, model: bd.Specification, settings: dict[str, Any], key: Key
    ) -> bd.Specification:
        """Apply settings one by one, to find those at fault; twice, as one may need a later one."""
        for name, value in settings.items():
            with suppress(*INPUT_ERRORS):
                model = model.replace(**{name: value})
        for name, value in settings.items():
            with self.mistakes.at(*key, name):
                model = model.replace(**{name: value})
        return model
