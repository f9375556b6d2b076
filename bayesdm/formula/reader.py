"""From a formula's syntax tree to its products and terms."""

import inspect
from dataclasses import replace
from typing import Any

from bayesdm.formula.factors import ALL_COLUMNS, FUNCTIONS, Factor, Product, distinct_products
from bayesdm.formula.polynomials import MAX_DEGREE
from bayesdm.formula.syntax import GRAMMAR, kind_of, number_of, text_of
from bayesdm.formula.terms import TERMS
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.formula.terms.term import Term
from bayesdm.support.labels import listing

MAX_TERMS = 10_000


class TreeReader:
    """Turns a syntax tree into products, noting the other terms and C() on the way."""

    def __init__(self, text: str, everything: list[str]) -> None:
        self.text = text
        self.everything = everything
        self.mentioned: list[str] = []
        self.categorical: set[str] = set()
        self.terms: list[Term] = []
        self.has_intercept = True

    def refusal(self, problem: str) -> ValueError:
        return ValueError(f"The formula {self.text!r} {problem}. {GRAMMAR}")

    def refuse_terms_after(self, count: int) -> None:
        if len(self.terms) > count:
            raise self.refusal(f"may join {self.terms[-1]} to other terms with + only")

    def products(self, node: Any) -> list[Product]:
        # A loop rather than recursion, since a sum may have thousands of terms.
        operations = []
        while kind_of(node) in ("+", "-", "*", ":"):
            operations.append((kind_of(node), node.right))
            node = node.left
        terms_before = len(self.terms)
        products = self.operand(node)
        for operator, right in reversed(operations):
            if operator in "*:":
                self.refuse_terms_after(terms_before)
            products = self.combine(operator, products, right)
        return distinct_products(products)

    def combine(self, operator: str, left: list[Product], right_node: Any) -> list[Product]:
        terms_before = len(self.terms)
        right = self.products(right_node)
        if operator != "+":
            self.refuse_terms_after(terms_before)
        if operator == "-":
            self.has_intercept &= () not in right
            removed = set(map(frozenset, right))
            return [product for product in left if frozenset(product) not in removed]
        if len(left) * len(right) > MAX_TERMS:
            raise self.refusal(f"has more than {MAX_TERMS:,} terms")
        crossed = [] if operator == "+" else [a + b for a in left for b in right]
        return crossed if operator == ":" else left + right + crossed

    def operand(self, node: Any) -> list[Product]:
        match kind_of(node):
            case "Grouping":
                return self.products(node.expression)
            case "Literal" | "Unary" if number_of(node) in (1, 0, -1):
                self.has_intercept &= number_of(node) == 1
                return [()]
            case "|":
                for *within, column in self.groupings(node.right):
                    for slope in self.slopes(node.left):
                        self.terms.append(Grouped(column, within=tuple(within), slope=slope))
                return []
            case "C()" if len(node.args) == 1:
                self.categorical.add(column := self.column(node.args[0]))
                return [(Factor(column),)]
            case "poly()":
                return [(self.polynomial(node.args),)]
            case "QuotedName" if node.expression.lexeme == f"`{ALL_COLUMNS}`":
                return [(Factor(column),) for column in self.everything]
            case call if call.endswith("()") and call[:-2] in TERMS:
                self.terms.append(self.term(TERMS[call[:-2]], node.args))
                return []
        return [(self.factor(node),)]

    def groupings(self, node: Any) -> list[tuple[str, ...]]:
        """The columns of each grouping to the right of a bar: a/b is a, and then a:b."""
        if (kind := kind_of(node)) == "Grouping":
            return self.groupings(node.expression)
        if kind not in ("/", ":"):
            return [(self.column(node),)]
        left, right = self.groupings(node.left), self.groupings(node.right)
        if kind == "/":
            return left + [left[-1] + columns for columns in right]
        return [a + b for a in left for b in right]

    def slopes(self, node: Any) -> list[Factor | None]:
        """What varies, from the left of a bar. The intercept is None, and 0 leaves it out."""
        parts = [node]
        while kind_of(parts[0]) == "+":
            parts[:1] = parts[0].left, parts[0].right
        numbers = list(map(number_of, parts))
        slopes = [self.factor(p) for p, n in zip(parts, numbers, strict=True) if n not in (0, 1)]
        if 0 in numbers and not slopes:
            raise self.refusal("has a bar with nothing that varies. Write (1|group)")
        return [*slopes] if 0 in numbers else [None, *slopes]

    def term(self, kind: type[Term], nodes: list[Any]) -> Term:
        """A term's keywords are those of its `parse`, and may also be text or flags."""
        arguments = [self.argument(node) for node in nodes if kind_of(node) != "Assign"]
        known, keywords = list(inspect.signature(kind.parse).parameters)[1:], {}
        for node in (node for node in nodes if kind_of(node) == "Assign"):
            if (name := text_of(node.name)) not in known or name in keywords:
                takes = f"takes {listing(known)}, once each" if known else "takes no keywords"
                raise self.refusal(f"has {text_of(node)}, but {kind.kind}() {takes}")
            is_literal = kind_of(node.value) == "Literal"
            keywords[name] = node.value.value if is_literal else self.argument(node.value)
        try:
            return kind.parse(arguments, **keywords)
        except ValueError as error:
            raise self.refusal(f"is wrong: {error}") from None

    def argument(self, node: Any) -> Factor | float:
        if (number := number_of(node)) is not None:
            return number
        return self.operand(node)[0][0] if kind_of(node) == "C()" else self.factor(node)

    def factor(self, node: Any) -> Factor:
        """A column, or a call within which signs such as + are arithmetic."""
        name = kind_of(node).removesuffix("()")
        if name not in (*FUNCTIONS, "log1p", "scale", "I") or len(node.args) != 1:
            return Factor(self.column(node))
        inner = self.arithmetic(node.args[0])
        if name == "I":
            return inner
        if inner.power != 1 or inner.is_scaled or (inner.function and name != "scale"):
            raise self.not_allowed(node)
        if name == "log1p":
            return replace(inner, function="log", shift=inner.shift + 1)
        return replace(inner, is_scaled=True) if name == "scale" else replace(inner, function=name)

    def arithmetic(self, node: Any) -> Factor:
        """One column with numbers, as in (x - 2000) / 10."""
        if (sign := kind_of(node)) == "Grouping":
            return self.arithmetic(node.expression)
        if sign not in ("+", "-", "*", "/", "**"):
            return self.factor(node)
        side, number = node.left, number_of(node.right)
        if number is None and sign in ("+", "*"):
            side, number = node.right, number_of(node.left)
        if not number:
            raise self.not_allowed(node)
        inner = self.arithmetic(side)
        if inner.power != 1 or (sign != "**" and (inner.function or inner.is_scaled)):
            raise self.not_allowed(node)
        if sign == "**":
            return replace(inner, power=number)
        if sign in ("+", "-"):
            return replace(inner, shift=inner.shift + (number if sign == "+" else -number))
        times = number if sign == "*" else 1 / number
        return replace(inner, multiplier=inner.multiplier * times, shift=inner.shift * times)

    def polynomial(self, nodes: list[Any]) -> Factor:
        given = [n.value if text_of(n).startswith("degree=") else n for n in nodes[1:]]
        degree = number_of(given[0]) if len(given) == 1 else None
        if isinstance(degree, int) and 1 <= degree <= MAX_DEGREE:
            return replace(self.arithmetic(nodes[0]), degree=degree)
        raise self.refusal(f"needs a column and a degree from 1 to {MAX_DEGREE}, as in poly(x, 2)")

    def not_allowed(self, node: Any) -> ValueError:
        return self.refusal(f"has {text_of(node)}, which is not allowed there")

    def column(self, node: Any) -> str:
        match kind_of(node):
            case "Variable" if node.level is None:
                name = node.name.lexeme
            case "QuotedName":
                name = node.expression.lexeme.strip("`")
            case "Literal" if isinstance(node.value, str):
                name = node.value
            case "Literal":
                raise self.refusal(f"has {node.value!r} where a column is expected")
            case _:
                raise self.not_allowed(node)
        self.mentioned.append(name)
        return name
