"""The syntax tree of a formula, from formulae's parser. No part of one is ever run as Python."""

import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

from bayesdm.formula.factors import ALL_COLUMNS

MAX_NESTING = 20
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
GRAMMAR = (
    "A formula may use +, -, ., 0, a:b, a*b, `quoted names`, C(x), I(x**2), log(x + 1), sqrt(x), "
    "scale(x), poly(x, 2), offset(log(x)), bias(x), linear(x), s(x, k=5), field(), "
    "field(time=year), field(slope=x), walk(year), (1|group), (1|a/b) and (x|group). Make "
    "anything else a column of the table."
)
# R's spellings, and ours.
_SYNONYMS = {r"\^": "**", r"\b(?:as\.)?factor(?=\s*\()": "C"}


def _outside_quotes(pattern: str, replacement: str, text: str) -> str:
    return re.sub(f"({_QUOTED})|{pattern}", lambda match: match[1] or replacement, text)


@lru_cache
def syntax_tree(text: str) -> tuple[str, str | None, Any]:
    """The response, the label that marks a presence, and the tree of the right-hand side."""
    from formulae.parser import ParseError, Parser
    from formulae.scanner import ScanError, Scanner

    unquoted = re.sub(_QUOTED, "x", text)
    # formulae never returns from an unclosed backquote.
    if re.search("[`'\"]", unquoted):
        raise ValueError(f"The formula {text!r} opens a quote that it does not close.")
    depths = accumulate((letter in "({[") - (letter in ")}]") for letter in unquoted)
    if max(depths, default=0) > MAX_NESTING:
        raise ValueError(f"A formula may nest {MAX_NESTING} brackets at most. Simplify it.")
    sides = re.fullmatch(
        rf"\s*(`[^`]+`|[^\W\d][\w.]*)\s*(?:\[\s*({_QUOTED}|[^\]]+?)\s*\])?\s*~(.+)", text, re.DOTALL
    )
    if sides is None:
        raise ValueError(
            f"The formula {text!r} must read 'response ~ predictors', where the response is one "
            "column. Put a name with spaces or signs in `backquotes`."
        )
    response, presence, right = sides.groups()
    right = _outside_quotes(r"(?<![\w.])\.(?![\w.])", f"`{ALL_COLUMNS}`", right)
    # Slopes are independent of intercepts anyway, which lme4 writes with two bars.
    right = _outside_quotes(r"\|\|", "|", right)
    for pattern, replacement in _SYNONYMS.items():
        right = _outside_quotes(pattern, replacement, right)
    try:
        parser = Parser(Scanner(right).scan(add_intercept=False))
    except ScanError:
        raise _unreadable(text, "it has a sign that formulas do not use") from None
    try:
        tree = parser.parse()
    except (ParseError, RecursionError, IndexError):
        tree = None
    if tree is None or not parser.at_end():
        problem = "it ends too soon" if parser.at_end() else f"unexpected {parser.peek().lexeme!r}"
        raise _unreadable(text, problem)
    return response.strip("`"), presence and presence.strip("'\"`"), tree


def _unreadable(text: str, problem: str) -> ValueError:
    return ValueError(f"Cannot read the formula {text!r}: {problem}. {GRAMMAR}")


def kind_of(node: Any) -> str:
    """A node's operator, the function it calls with "()", or else its class."""
    kind = type(node).__name__
    if kind == "Binary":
        return node.operator.lexeme
    if kind == "Call" and kind_of(node.callee) == "Variable":
        return f"{node.callee.name.lexeme}()"
    return kind


def number_of(node: Any) -> float | None:
    """The number that a node is, with any sign."""
    if kind_of(node) == "Grouping":
        return number_of(node.expression)
    if kind_of(node) == "Unary" and (number := number_of(node.right)) is not None:
        return -number if node.operator.lexeme == "-" else number
    return node.value if kind_of(node) == "Literal" and type(node.value) in (int, float) else None


def text_of(node: Any) -> str:
    """A node as the user wrote it, apart from spaces."""
    match type(node).__name__:
        case "Binary":
            return f"{text_of(node.left)} {node.operator.lexeme} {text_of(node.right)}"
        case "Unary":
            return node.operator.lexeme + text_of(node.right)
        case "Call":
            return f"{text_of(node.callee)}({', '.join(map(text_of, node.args))})"
        case "Grouping":
            return f"({text_of(node.expression)})"
        case "Assign":
            return f"{text_of(node.name)}={text_of(node.value)}"
        case "Variable":
            return node.name.lexeme + ("" if node.level is None else f"[{text_of(node.level)}]")
        case "QuotedName":
            return node.expression.lexeme.replace(f"`{ALL_COLUMNS}`", ".")
    return repr(node.value)
