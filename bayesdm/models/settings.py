"""A frozen set of settings, which checks their values and prints as the call that makes it."""

import dataclasses
import math
import numbers
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from bayesdm.support.frozen import FrozenMapping


@dataclass(frozen=True, repr=False)
class Settings:
    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is None and field.default not in (None, dataclasses.MISSING):
                raise ValueError(f"{field.name} cannot be None. Leave it out to get the default.")
            if isinstance(value, Mapping):
                object.__setattr__(self, field.name, FrozenMapping(value))

    def __repr__(self) -> str:
        arguments = []
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if is_required(field) and not field.kw_only:
                arguments.append(repr(value))
            elif value != _default(field):
                arguments.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(arguments)})"

    def replace(self, **settings: Any) -> Self:
        """A copy with other settings."""
        return dataclasses.replace(self, **settings)

    def to_dict(self) -> dict[str, Any]:
        """Plain data, which JSON and TOML can hold; settings that are None are left out."""
        return {"model": type(self).__name__} | _plain(field_values(self))

    def _check_text(self, *names: str) -> None:
        for name in names:
            if not isinstance(value := getattr(self, name), str | None):
                raise ValueError(f"{name} must be a name, as text; got {value!r}.")

    def _check_choice(self, name: str, choices: Collection[Any]) -> None:
        if (value := getattr(self, name)) not in choices:
            options = ", ".join(repr(choice) for choice in choices if choice is not None)
            raise ValueError(f"{name} must be one of {options}; got {value!r}.")

    def _check_number(
        self,
        name: str,
        low: float,
        high: float = math.inf,
        whole: bool = False,
        strict: bool = False,
    ) -> None:
        """Raise unless a setting is None or a finite number in range; `strict` omits the ends."""
        if (value := getattr(self, name)) is None:
            return
        kind = numbers.Integral if whole else numbers.Real
        is_number = isinstance(value, kind) and not isinstance(value, bool) and math.isfinite(value)
        if not (is_number and (low < value < high if strict else low <= value <= high)):
            words = ("above", "below") if strict else ("at least", "at most")
            ends = zip(words, (low, high), strict=True)
            bounds = [f"{word} {end:g}" for word, end in ends if math.isfinite(end)]
            number = "a whole number" if whole else "a number"
            raise ValueError(f"{name} must be {number} {' and '.join(bounds)}; got {value!r}.")


def field_values(value: Any) -> dict[str, Any]:
    return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}


def _plain(value: Any) -> Any:
    if isinstance(value, Settings):
        return value.to_dict()
    if dataclasses.is_dataclass(value):
        value = field_values(value)
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items() if item is not None}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value.item() if isinstance(value, np.generic) else value


def _default(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is dataclasses.MISSING:
        return field.default
    return field.default_factory()


def is_required(field: dataclasses.Field[Any]) -> bool:
    return _default(field) is dataclasses.MISSING
