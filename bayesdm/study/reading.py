"""Reading a study file, and checking all that can be checked without its data."""

import re
import tomllib
import typing
from collections import defaultdict
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from bayesdm.study import schema
from bayesdm.study.mistakes import Key, Mistakes
from bayesdm.support.labels import require_names, suggestion

MOST_BYTES = 1_000_000
_NAMED_TABLES = ("models", "regions", "projections", "labels")
_TYPES = {
    "string_type": "text in quotes",
    "int_type": "a whole number",
    "float_type": "a number",
    "bool_type": "true or false",
    "list_type": "a list",
    "dict_type": "a table",
    "model_type": "a table",
    "too_short": "a list of one or more",
    "string_too_short": "text that is not empty",
}


def read_text(path: Path) -> str:
    if not path.is_file():
        raise FileNotFoundError(
            f"There is no study file {str(path)!r}. `bayesdm init` writes one to start from."
        )
    if path.stat().st_size > MOST_BYTES:
        raise ValueError(f"{path.name} is over 1 MB, which is too large to be a study file.")
    try:
        return path.read_text("utf-8-sig")
    except UnicodeError:
        raise ValueError(f"{path.name} is not UTF-8 text. Save it as UTF-8.") from None


def parse_study(text: str, mistakes: Mistakes) -> schema.Study:
    """The study, less any table that has a mistake, so that the others can still be checked."""
    try:
        data = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        remedy = _toml_remedy(text, str(error))
        raise ValueError(f"{mistakes.file_name} is not valid TOML: {error}. {remedy}") from None
    try:
        study = schema.Study.model_validate(data)
    except ValidationError as error:
        _explain(error, data, mistakes)
        study = schema.Study.model_validate(_sound_part(data, mistakes))
    _check_tables(data, study, mistakes)
    return study


def _toml_remedy(text: str, error: str) -> str:
    place = re.search(r"at line (\d+)", error)
    line = text.split("\n")[int(place[1]) - 1] if place else ""
    if "\N{NO-BREAK SPACE}" in line:
        return "That line has a no-break space, as copied text often does. Type its spaces again."
    if line.startswith("```"):
        return "Remove the lines of ``` that were copied with it."
    return "Put text in straight quotes, and write paths with / rather than \\."


def _explain(error: ValidationError, data: dict[str, Any], mistakes: Mistakes) -> None:
    expected: dict[Key, list[Any]] = defaultdict(list)
    for fault in error.errors():
        key = _written_part(fault["loc"], data)
        if fault["type"] == "missing":
            mistakes.add(fault["loc"], "This key is needed.")
        elif fault["type"] == "extra_forbidden":
            mistakes.add(key, unknown_key(key, list(_section_at(key[:-1]).model_fields)))
        else:
            expected[key].append(fault)
    for key, faults in expected.items():
        # Where a value may take several forms, the one that it came nearest to says most.
        if not any(other != key and other[: len(key)] == key for other in expected):
            forms = dict.fromkeys(
                _TYPES.get(fault["type"]) or fault["msg"].removeprefix("Input should be ")
                for fault in faults
            )
            given = faults[0]["input"]
            is_quoted = isinstance(given, str) and re.fullmatch(r"[\d.]+|true|false", given)
            remedy = " Leave out the quotes." if is_quoted else ""
            mistakes.add(key, f"Must be {' or '.join(forms)}, not {given!r}.{remedy}")


def _written_part(location: Key, data: Any) -> Key:
    """Pydantic's location of an error, without the names that it gives to a union's members."""
    key = []
    for part in location:
        if (isinstance(data, dict) and part in data) or (type(data), type(part)) == (list, int):
            key.append(part)
            data = data[part]
    return tuple(key)


def _section_at(key: Key) -> Any:
    section: Any = schema.Study
    parts = iter(key)
    for part in parts:
        annotation = section.model_fields[part].annotation
        if part in _NAMED_TABLES:
            next(parts)
        kinds = (annotation, *typing.get_args(annotation))
        section = next(kind for kind in kinds if hasattr(kind, "model_fields"))
    return section


def unknown_key(key: Key, known: list[str]) -> str:
    if len(key) > 1 and key[-1] in schema.Study.model_fields:
        return "This key belongs at the top of the file, above the first [table]."
    if key[-1] in schema.SamplingSection.model_fields and "sampling" in known:
        return f"This key belongs to `sampling`, as in sampling = {{ {key[-1]} = 100 }}."
    return f"There is no such key. {suggestion(str(key[-1]), known)}"


def _sound_part(data: dict[str, Any], mistakes: Mistakes) -> dict[str, Any]:
    sound = {key: value for key, value in data.items() if not mistakes.under(key)}
    for table in _NAMED_TABLES:
        if isinstance(entries := data.get(table), dict):
            sound[table] = {k: v for k, v in entries.items() if not mistakes.under(table, k)}
    # A model's formula and settings can be checked whatever is wrong with its sampling.
    for name, model in data["models"].items() if isinstance(data.get("models"), dict) else ():
        if isinstance(model, dict) and not mistakes.under("models", name, "model"):
            own = {k: v for k, v in model.items() if not mistakes.under("models", name, k)}
            sound["models"][name] = own
    return sound


def _check_tables(data: dict[str, Any], study: schema.Study, mistakes: Mistakes) -> None:
    """Tables that need or exclude each other."""
    if ("occurrences" in data) == ("table" in data):
        mistakes.add(
            ("occurrences",),
            "Give either [occurrences], whose predictors come from [layers], or a [table] that "
            "already holds its predictors.",
        )
    for table in ("occurrences", "projections"):
        if table in data and "layers" not in data:
            mistakes.add(("layers",), f"[{table}] needs the table [layers].")
    if "survey" in data and "table" in data:
        mistakes.add(("survey",), "A [survey] is fitted together with [occurrences].")
    if "background" in data and "table" in data:
        mistakes.add(("background",), "A [table] takes its background rows from table.background.")
    if not data.get("models"):
        mistakes.add(("models",), "Give at least one model, in a table such as [models.bart].")
    elif study.main_model is not None and not mistakes.under("models"):
        with mistakes.at("main_model"):
            require_names([study.main_model], study.models, "model")
