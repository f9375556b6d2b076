"""The syntax tree of a formula, from formulae's parser. No part of one is ever run as Python."""

import re
from functools import lru_cache
from itertools import accumulate
from typing import Any

from bayesdm.formula.factors import ALL_COLUMNS

MAX_NESTING = 20
_QUOTED = r"`[^`]*`|'[^']*'|\"[^\"]*\""
GRAMMAR = (
    "A formula may use +, -, ., a:b, a*b, `quoted names`, C(x), I(x**2), log(x), sqrt(x), "
    "poly(x, 2), offset(log(x)), bias(x), linear(x), s(x), field(), (1|group), (1|a/b) "
    "and (x|group)."
)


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
    try:
        parser = Parser(Scanner(right).scan(add_intercept=False))
        tree = parser.parse()
        if not parser.at_end():
            raise ParseError(f"unexpected {parser.peek().lexeme!r}")
    except (ScanError, ParseError, RecursionError) as error:
        raise ValueError(f"Cannot read the formula {text!r}: {error}. {GRAMMAR}") from None
    return response.strip("`"), presence and presence.strip("'\"`"), tree
