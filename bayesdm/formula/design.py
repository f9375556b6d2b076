"""What a model remembers of its training table: its response, predictors and terms."""

import dataclasses
import json
from collections.abc import Collection
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.families.links import LINKS
from bayesdm.formula.columns import Predictor
from bayesdm.formula.factors import Factor, Product
from bayesdm.formula.parsing import Formula
from bayesdm.formula.rows import Rows
from bayesdm.formula.terms import saved_class
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.term import Term
from bayesdm.formula.terms.varying import Varying
from bayesdm.formula.timeline import Timeline
from bayesdm.formula.variables import Variables


@dataclass(frozen=True, kw_only=True)
class Design(Variables):
    """All that is needed to encode new rows as the training rows were encoded."""

    terms: tuple[Term, ...]

    @property
    def needed_columns(self) -> list[str]:
        """Those without which a new row cannot be predicted."""
        others = (name for term in self.terms for name in term.needed_columns)
        return list(dict.fromkeys([*self.names, *others]))

    @property
    def optional_columns(self) -> list[str]:
        """Those that are read where new data have them."""
        return list(dict.fromkeys(name for term in self.terms for name in term.optional_columns))

    @property
    def all_terms(self) -> list[Term]:
        """With those within any components."""
        return [each for term in self.terms for each in (term, *term.inner_terms)]

    @property
    def group_columns(self) -> list[str]:
        names = (name for term in self.all_terms if term.role == "group" for name in term.columns)
        return list(dict.fromkeys(names))

    @property
    def timelines(self) -> list[Timeline]:
        """Of the terms that follow a process in time."""
        return [t.timeline for t in self.all_terms if isinstance(t, Varying) and t.timeline]

    @property
    def other_columns(self) -> list[str]:
        """What training read besides the response, the predictors and the reserved columns."""
        names: list[str | None] = [name for term in self.terms for name in term.columns]
        names += [self.size, self.weights, self.unit]
        return [name for name in dict.fromkeys(names) if name and name not in self.names]

    @property
    def formula(self) -> Formula:
        """The formula with `.` written out."""
        categorical = frozenset(p.name for p in self.predictors if p.levels is not None)
        presence = str(self.classes[1]) if self.classes and len(self.classes) == 2 else None
        beside = tuple(term for term in self.terms if not term.is_main)
        has_intercept = all(term.has_intercept for term in self.terms_of(LinearTerm))
        return Formula(self.response, presence, self.products, categorical, beside, has_intercept)

    @property
    def products(self) -> tuple[Product, ...]:
        """The plain part of the formula: the columns of the trees, or a regression's terms."""
        return tuple(p for term in self.terms if term.is_main for p in term.products)

    def terms_of[T: Term](self, kind: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, kind)]

    def without(self, roles: Collection[str]) -> "Design":
        """The design less the terms with these roles. Its predictors keep their positions."""
        kept = (term.without(roles) for term in self.terms)
        return replace(self, terms=tuple(term for term in kept if term is not None))

    def usable(self, rows: Rows) -> np.ndarray:
        """Whether each row has enough values to be predicted."""
        missing = np.isnan(rows.x)
        is_vital = np.array([not p.may_be_missing for p in self.predictors], bool)
        if is_vital.all():
            lacking = missing.any(axis=0)
        else:
            lacking = missing[is_vital].any(axis=0) | missing.all(axis=0)
        for values in rows.inputs.values():
            lacking |= np.isnan(values).any(axis=tuple(range(1, values.ndim)))
        return ~lacking

    def to_json(self) -> str:
        return json.dumps(_tagged(self))

    @staticmethod
    def from_json(text: str) -> "Design":
        return json.loads(text, object_hook=_untagged)


_RECORDS = {"design": Design, "predictor": Predictor, "factor": Factor}


def _tagged(value: Any) -> Any:
    """Plain data, in which each object names its kind."""
    if isinstance(value, Family):
        link = {"link": value.link.name, "link_parameters": dataclasses.astuple(value.link)}
        settings = {f.name: _tagged(getattr(value, f.name)) for f in dataclasses.fields(value)[1:]}
        return {"kind": "family", "name": value.name, **link, "settings": list(settings.items())}
    if dataclasses.is_dataclass(value):
        kind = value.kind if isinstance(value, Term) else type(value).__name__.lower()
        fields = {f.name: _tagged(getattr(value, f.name)) for f in dataclasses.fields(value)}
        return {"kind": kind, **fields}
    return list(map(_tagged, value)) if isinstance(value, tuple) else value


def _untagged(data: dict[str, Any]) -> Any:
    fields = {key: as_tuples(value) for key, value in data.items()}
    kind = fields.pop("kind")
    if kind == "family":
        link = type(LINKS[fields["link"]])(*fields.get("link_parameters", ()))
        return replace(family_named(fields["name"]), link=link, **dict(fields.get("settings", ())))
    return (_RECORDS.get(kind) or saved_class(kind))(**fields)


def as_tuples(data: Any) -> Any:
    return tuple(map(as_tuples, data)) if isinstance(data, list) else data
