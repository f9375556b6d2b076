"""From a formula's syntax tree to its products and terms."""

from typing import Any

from bayesdm.formula.factors import ALL_COLUMNS, FUNCTIONS, Factor, Product, distinct_products
from bayesdm.formula.polynomials import MAX_DEGREE
from bayesdm.formula.syntax import GRAMMAR
from bayesdm.formula.terms import TERMS
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.formula.terms.term import Term

MAX_TERMS = 10_000


def _kind(node: Any) -> str:
    """A node's operator, the function it calls, or else its class."""
    kind = type(node).__name__
    if kind == "Binary":
        return node.operator.lexeme
    if kind == "Call" and _kind(node.callee) == "Variable":
        name = node.callee.name.lexeme
        return f"{name}()" if name in (*TERMS, "poly") or len(node.args) == 1 else kind
    return kind


class TreeReader:
    """Turns a syntax tree into products, noting the other terms and C() on the way."""

    def __init__(self, text: str, everything: list[str]) -> None:
        self.text = text
        self.everything = everything
        self.mentioned: list[str] = []
        self.categorical: set[str] = set()
        self.terms: list[Term] = []

    def refusal(self, problem: str) -> ValueError:
        return ValueError(f"The formula {self.text!r} {problem}. {GRAMMAR}")

    def refuse_terms_after(self, count: int) -> None:
        if len(self.terms) > count:
            raise self.refusal(f"may join {self.terms[-1]} to other terms with + only")

    def products(self, node: Any) -> list[Product]:
        # A loop rather than recursion, since a sum may have thousands of terms.
        operations = []
        while _kind(node) in ("+", "-", "*", ":"):
            operations.append((_kind(node), node.right))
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
            if () in right:
                raise self.refusal("removes the intercept, which every model here has")
            removed = set(map(frozenset, right))
            return [product for product in left if frozenset(product) not in removed]
        if len(left) * len(right) > MAX_TERMS:
            raise self.refusal(f"has more than {MAX_TERMS:,} terms")
        crossed = [] if operator == "+" else [a + b for a in left for b in right]
        return crossed if operator == ":" else left + right + crossed

    def operand(self, node: Any) -> list[Product]:
        match _kind(node):
            case "Grouping":
                return self.products(node.expression)
            case "Literal" if node.value == 1:
                return [()]
            case "|":
                for *within, column in self.groupings(node.right):
                    for slope in self.slopes(node.left):
                        self.terms.append(Grouped(column, within=tuple(within), slope=slope))
                return []
            case "C()":
                self.categorical.add(column := self.column(node.args[0]))
                return [(Factor(column),)]
            case "poly()":
                return [(self.polynomial(*node.args),)]
            case "QuotedName" if node.expression.lexeme == f"`{ALL_COLUMNS}`":
                return [(Factor(column),) for column in self.everything]
            case call if call.endswith("()") and call[:-2] in TERMS:
                arguments = list(map(self.argument, node.args))
                try:
                    term = TERMS[call[:-2]].parse(arguments)
                except ValueError as error:
                    raise self.refusal(f"is wrong: {error}") from None
                self.terms.append(term)
                return []
        return [(self.factor(node),)]

    def groupings(self, node: Any) -> list[tuple[str, ...]]:
        """The columns of each grouping to the right of a bar: a/b is a, and then a:b."""
        if (kind := _kind(node)) == "Grouping":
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
        while _kind(parts[0]) == "+":
            parts[:1] = parts[0].left, parts[0].right
        numbers = [getattr(part, "value", None) for part in parts]
        slopes = [self.factor(p) for p, n in zip(parts, numbers, strict=True) if n not in (0, 1)]
        if 0 in numbers and not slopes:
            raise self.refusal("has a bar with nothing that varies. Write (1|group)")
        return [*slopes] if 0 in numbers else [None, *slopes]

    def argument(self, node: Any) -> Factor | float:
        if _kind(node) == "Literal" and isinstance(node.value, int | float):
            return node.value
        if _kind(node) == "C()":
            return self.operand(node)[0][0]
        return self.factor(node)

    def factor(self, node: Any) -> Factor:
        kind = _kind(node)
        if kind.removesuffix("()") in FUNCTIONS:
            return Factor(self.column(node.args[0]), kind.removesuffix("()"))
        if kind == "I()" and _kind(inner := node.args[0]) == "**":
            base, power = self.factor(inner.left), getattr(inner.right, "value", None)
            if base.power == 1 and isinstance(power, int | float) and power > 0:
                return base._replace(power=power)
        return Factor(self.column(node))

    def polynomial(self, node: Any = None, *others: Any) -> Factor:
        match [getattr(other, "value", None) for other in others]:
            case [int(degree)] if 1 <= degree <= MAX_DEGREE:
                return self.factor(node)._replace(degree=degree)
        raise self.refusal(f"needs a column and a degree from 1 to {MAX_DEGREE}, as in poly(x, 2)")

    def column(self, node: Any) -> str:
        match _kind(node):
            case "Variable" if node.level is None:
                name = node.name.lexeme
            case "QuotedName":
                name = node.expression.lexeme.strip("`")
            case "Literal" if isinstance(node.value, str):
                name = node.value
            case "Literal":
                raise self.refusal(f"has {node.value!r} where a column is expected")
            case other:
                raise self.refusal(f"uses {other} in a way that is not allowed")
        self.mentioned.append(name)
        return name
