"""Paths with fields, such as ``futures/{gcm}/{scenario}_{period}.tif``, that name dimensions."""

import glob
import itertools
import os
import re
from typing import Any

from bayesdm.support.labels import listing

_FIELD = re.compile(r"\{(\w+)\}")
_TOKEN = re.compile(r"\{\w+\}|\*\*[/\\]|\[!?.[^]]*\]|.", re.S)
_IN_A_NAME = r"[^/\\]"
_WILDCARDS = {"?": _IN_A_NAME, "**/": r"(?:.*/)?", "**\\": r"(?:.*\\)?"}
# A field is one word or a span of years where it can be, and otherwise any part of a name.
_VALUES = (r"\d{4}_\d{4}|[^_/\\]+", f"{_IN_A_NAME}+")


def fields_of(pattern: str | os.PathLike[str]) -> list[str]:
    """In order. A path that exists has none, whatever its name."""
    return [] if os.path.exists(pattern) else [*dict.fromkeys(_FIELD.findall(str(pattern)))]


def escaped(path: str | os.PathLike[str]) -> str:
    """A pattern that matches this path alone."""
    return glob.escape(str(path)).replace("{", "[{]")


def as_glob(pattern: str | os.PathLike[str]) -> str:
    return _FIELD.sub("*", os.path.expanduser(pattern))


def by_field(pattern: str | os.PathLike[str], files: list[str]) -> dict[str, Any]:
    """The absolute paths that match, in mappings nested in the order of the fields."""
    fields = fields_of(pattern)
    groups: dict[tuple[str, ...], list[str]] = {}
    for file in files:
        if found := _values_in(file, os.path.expanduser(pattern)):
            groups.setdefault(tuple(found[field] for field in fields), []).append(file)
    if not groups:
        raise FileNotFoundError(f"No raster file matches {str(pattern)!r}.")
    nested: dict[str, Any] = {}
    for keys in itertools.product(*map(dict.fromkeys, zip(*groups, strict=True))):
        if keys not in groups:
            lacking = listing(f"{field} {key}" for field, key in zip(fields, keys, strict=True))
            raise ValueError(
                f"No file of {str(pattern)!r} has {lacking}, and every combination is needed. Add "
                "it, or open that scenario on its own by writing its name in place of the field."
            )
        inner = nested
        for key in keys[:-1]:
            inner = inner.setdefault(key, {})
        inner[keys[-1]] = groups[keys]
    return nested


def _values_in(file: str, pattern: str) -> dict[str, str]:
    """A wrong split of a name would pass scenarios off as climate models, so doubt is an error."""
    for value in _VALUES:
        readings = (_expression(pattern, value, lazy) for lazy in ("", "?"))
        first, second = (reading.fullmatch(os.path.normpath(file)) for reading in readings)
        if first and second and first.groupdict() != second.groupdict():
            raise ValueError(
                f"{os.path.basename(file)!r} can be read as {first.groupdict()} or as "
                f"{second.groupdict()}. Spell out more of the name in the pattern, as in "
                "{gcm}_ssp{scenario}."
            )
        if first:
            return first.groupdict()
    return {}


def _expression(pattern: str, value: str, lazy: str) -> re.Pattern[str]:
    """With `lazy` as "?", each field and wildcard takes as little as it can, and not as much."""
    parts, seen = [], set()
    for token in _TOKEN.findall(os.path.normpath(os.path.join(escaped(os.getcwd()), pattern))):
        if field := _FIELD.fullmatch(token):
            parts.append(f"(?P={field[1]})" if token in seen else f"(?P<{field[1]}>{value}{lazy})")
            seen.add(token)
        elif token == "*":
            parts.append(f"{_IN_A_NAME}*{lazy}")
        elif token.startswith("[") and len(token) > 1:
            parts.append(_IN_A_NAME)  # The glob has checked which character it is.
        else:
            parts.append(_WILDCARDS.get(token) or re.escape(token))
    return re.compile("".join(parts))
