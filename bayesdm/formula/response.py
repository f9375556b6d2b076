"""Reading the response: which family it suggests, its classes, and whether the family takes it."""

import re

import numpy as np
import pandas as pd

from bayesdm.families import family_named
from bayesdm.families.family import Family
from bayesdm.formula.columns import encode_numbers, is_text, levels_of
from bayesdm.formula.design import Design
from bayesdm.formula.encoding import encode_optional
from bayesdm.formula.factors import quoted
from bayesdm.formula.parsing import Formula
from bayesdm.formula.terms.offset import Offset
from bayesdm.formula.variables import Variables
from bayesdm.records.meaning import has_background
from bayesdm.support.labels import ABSENT, PRESENT, Label, label_key, listing, means_background
from bayesdm.support.warning import warn

_SMALL_COUNT = 3
_ROWS_TO_SHOW_SKEW = 20
# As a share of the rows.
_FEW_ZEROS, _MANY_BLANKS = 0.01, 0.1
_ONES_TO_EXPECT_ZEROS = 5
# As an sd over the mean.
_LEAST_VARIATION = 0.05
# That of the Domin scale.
_HIGHEST_CLASS = 10
_COVER = re.compile(r"(?<!\bre)(?<!_re)(?<!dis)cover|percent(?!ile)|pct|%", re.IGNORECASE)
_LOGGED = re.compile(r"(?<![a-z])(log|ln)", re.IGNORECASE)


def binary_or_gaussian(formula: Formula, table: pd.DataFrame, link: str | None = None) -> Family:
    """Gaussian for a number with more than two values, and otherwise Bernoulli with this link."""
    column = table[formula.response]
    if formula.presence is None and column.nunique() > 2 and not is_text(column):
        return family_named("gaussian")
    return family_named("bernoulli", link)


def default_family(formula: Formula, table: pd.DataFrame, link: str | None = None) -> Family:
    """The family of a model that names none; `link` is for presences and absences."""
    name, column = formula.response, table[formula.response]
    if getattr(column.dtype, "ordered", False) and column.nunique() > 2 and not formula.presence:
        return _suggested(name, "ordered classes", "ordinal", "model it with CART")
    family = binary_or_gaussian(formula, table, link)
    if family.is_binary:
        return family_named("point_process") if has_background(table, name) else family
    y, other = column.to_numpy(float, na_value=np.nan), "another, such as 'gaussian'"
    if set(y[y < 0]) == {-1} and (y == 0).any() and y.max() > _SMALL_COUNT:
        raise ValueError(
            f"{name!r} is below zero only where it is -1, which looks like a code for a missing "
            "value. Set those to NaN, or give family='gaussian' if they are values."
        )
    is_cover = bool(_COVER.search(name)) and y.min() >= 0
    # An effort multiplies an amount, unless the response is a log too or hardly varies.
    varies = y.std() > _LEAST_VARIATION * y.mean()
    has_effort = _has_log_offset(formula) and varies and not _LOGGED.search(name)
    if is_cover and 1 < y.max() <= 100 and not has_effort:
        if y.max() <= _HIGHEST_CLASS and not (y % 1).any():
            return _suggested(name, "classes of cover", "ordinal", "'percent_cover'")
        return _suggested(name, "percentages", "percent_cover", "'ordinal' for classes")
    if _looks_counted(y, has_effort):
        other = "another, such as 'poisson', 'gaussian' or, for classes, 'ordinal'"
        return _suggested(name, "counts", "negative_binomial", other)
    if y.min() >= 0 and y.max() <= 1 and not formula.has("offset"):
        has_ends = np.isin(y, (0, 1)).any()
        if has_ends or is_cover or _nears_bounds(y):
            return _suggested(name, "proportions", "ordered_beta" if has_ends else "beta", other)
    # A measurement may happen to start at zero, but amounts pile up there.
    is_amount = is_cover or has_effort or _is_skewed(y)
    if y.min() == 0 and (is_amount or np.sum(y == 0) > max(1, _FEW_ZEROS * len(y))):
        return _suggested(name, "amounts with zeros", "tweedie", other)
    if y.min() > 0 and is_amount:
        return _suggested(name, "positive amounts", "generalised_gamma", other)
    return family


def _has_log_offset(formula: Formula) -> bool:
    factors = (term.factor for term in formula.terms if isinstance(term, Offset))
    return any(factor.function == "log" or _LOGGED.search(factor.column) for factor in factors)


def _suggested(response: str, kind: str, family: str, other: str) -> Family:
    warn(
        f"{response!r} looks like {kind}, so it is fitted as {family.replace('_', ' ')}. Give "
        f"family={family!r} to confirm that, or {other}."
    )
    return family_named(family)


def _nears_bounds(y: np.ndarray) -> bool:
    """A Gaussian with this mean and sd would now and then be below 0 or above 1."""
    return bool(len(y) >= _ROWS_TO_SHOW_SKEW and min(y.mean(), 1 - y.mean()) < 3 * y.std())


def _looks_counted(y: np.ndarray, has_effort: bool) -> bool:
    """Whole numbers for some effort, or so near zero that a Gaussian interval might cross it."""
    if not np.isfinite(y).all() or y.min() < 0 or (y % 1).any():
        return False
    return bool(has_effort or y.min() <= _SMALL_COUNT or y.mean() < 2 * y.std())


def _is_skewed(y: np.ndarray) -> bool:
    """The 90% interval of a Gaussian with this mean and sd would reach below zero."""
    return bool(len(y) >= _ROWS_TO_SHOW_SKEW and y.mean() < 1.65 * y.std())


def stated_family(
    name: str | None, link: str | None, trials: str | None, binary_link: str | None = None
) -> Family | None:
    """The family, if a model's settings decide it without the table."""
    name = name or ("binomial" if trials else "bernoulli" if link else None)
    if name is None:
        return None
    family = family_named(name, link or (binary_link if name == "bernoulli" else None))
    if family.is_multiclass or not family.has_likelihood:
        raise ValueError(f"This model cannot fit the {family} family. For classes, use CART.")
    if family.is_binary and family.link.is_identity:
        raise ValueError("A chance needs the link 'logit', 'probit' or 'cloglog'.")
    if family.needs_size and not trials:
        raise ValueError(f"The {family} family needs trials=, the column of each row's trials.")
    if trials and not family.needs_size:
        raise ValueError(f"trials= is for the binomial family, not {family}. Leave one out.")
    return family


def response_classes(
    column: pd.Series, family: Family, presence: str | None
) -> tuple[Label, ...] | None:
    """The labels of the response, absence first, or None if the family reads it as a number."""
    if column.nunique() == 1:
        raise ValueError(
            f"The response {column.name!r} is {listing(column[:1])} in every row, so there is "
            "nothing to learn. A binary response needs both classes: add absences, or draw "
            "pseudo-absences with bayesdm.training_table."
        )
    is_numeric = family.response_kind == "numeric"
    if presence is None and is_numeric:
        return None
    levels = levels_of(column)
    if family.is_multiclass:
        return levels
    if len(levels) != 2 or is_numeric:
        wanted = "numbers, with no [label] in the formula" if is_numeric else "two values"
        raise ValueError(
            f"This model needs a response with {wanted}, but {column.name!r} has "
            f"{listing(levels)}. Recode it, or choose another model."
        )
    return _absence_then_presence(str(column.name), levels, presence)


def _absence_then_presence(
    name: str, levels: tuple[Label, ...], presence: str | None
) -> tuple[Label, ...]:
    for absent, present in (levels, levels[::-1]):
        words = [label_key(label).strip().lower() for label in (absent, present)]
        is_absent = words[0] in ABSENT or means_background(words[0])
        speaks_for_itself = is_absent and words[1] in PRESENT
        if presence in (str(present), label_key(present)) or (not presence and speaks_for_itself):
            return absent, present
    raise ValueError(
        f"Which value of {name!r} is the presence, {levels[0]!r} or {levels[1]!r}? Put that "
        f"value in the formula, in quotes and square brackets: {quoted(name)}[...] ~ ..."
    )


def check_response(design: Design, table: pd.DataFrame, y: np.ndarray) -> None:
    """Raise at the first weight, size, exposure or response that the family cannot take."""
    size, weights = (encode_optional(table, name) for name in (design.size, design.weights))
    for name, values in ((design.size, size), (design.weights, weights)):
        if name is not None and values is not None:
            _refuse(table, name, values, "is negative. Correct it, or drop the row", values < 0)
    for factor in (term.factor for term in design.terms_of(Offset)):
        if factor.function == "log" and not factor.shift:
            effort = encode_numbers(table[factor.column])
            fault = "is not above zero, as an exposure must be. Correct it, or drop the row"
            _refuse(table, factor.column, effort, fault, effort <= 0)
    refuse_faults(design, table, y, size)


def refuse_blank_zeros(design: Design, y: np.ndarray, blank_share: float) -> None:
    """Field sheets leave a cell blank where none were found, and the mean would lack those."""
    family = design.family
    if blank_share < _MANY_BLANKS or not family.link.is_log or family.is_intensity or y.min() <= 0:
        return
    takes_zero = not any(rows.any() for rows in family.faults(np.zeros(1), None).values())
    if takes_zero and ((y % 1).any() or np.sum(y == 1) >= _ONES_TO_EXPECT_ZEROS):
        raise ValueError(
            f"{design.response!r} is blank in {blank_share:.0%} of the rows and never 0. Write 0 "
            "where none were found, and drop the rows where nobody looked."
        )


def refuse_faults(
    design: Variables, table: pd.DataFrame, y: np.ndarray, size: np.ndarray | None
) -> None:
    """Raise at the first response that the family cannot take. A missing one is no fault."""
    is_known = ~np.isnan(y if size is None else y + size)
    lead = f"For the {design.family} family: "
    for fault, rows in design.family.faults(y, size).items():
        _refuse(table, design.response, y, fault, rows & is_known, lead)


def _refuse(
    table: pd.DataFrame, name: str, values: np.ndarray, fault: str, rows: np.ndarray, lead: str = ""
) -> None:
    if rows.any():
        first, others = int(rows.argmax()), int(rows.sum()) - 1
        more = f" (and in {others:,} more)" if others else ""
        raise ValueError(
            f"{lead}{name!r} has {values[first]:g} in row {table.index[first]}{more}, which "
            f"{fault}."
        )
