"""A formula's parts, and reading them from its text."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from bayesdm.formula.factors import ALL_COLUMNS, Product, columns_of, quoted, spelt_product
from bayesdm.formula.reader import TreeReader
from bayesdm.formula.syntax import syntax_tree
from bayesdm.formula.terms.field.term import with_distinct_labels
from bayesdm.formula.terms.grouped import with_suffixes
from bayesdm.formula.terms.term import Term, merged_terms
from bayesdm.support.labels import require_names


@dataclass(frozen=True)
class Formula:
    """The parts of a formula. `str` gives text that parses to the same parts."""

    response: str
    presence: str | None = None
    # The plain part, from which a model makes its trees or its coefficients.
    products: tuple[Product, ...] = ()
    categorical: frozenset[str] = frozenset()
    # The terms that are written as calls, or with a bar.
    terms: tuple[Term, ...] = ()
    has_intercept: bool = True

    @property
    def predictors(self) -> list[str]:
        beside = (name for term in self.terms for name in term.predictors)
        names = dict.fromkeys([*columns_of(self.products), *beside])
        return [name for name in names if name != ALL_COLUMNS]

    @property
    def columns(self) -> list[str]:
        """Every column on the right-hand side."""
        others = (name for term in self.terms for name in term.columns)
        return list(dict.fromkeys([*self.predictors, *others]))

    @property
    def is_plain(self) -> bool:
        """Whether every product is a bare column, as trees need."""
        return all(len(product) == 1 and product[0].is_bare for product in self.products)

    def has(self, role: str) -> bool:
        return any(term.role == role for term in self.terms)

    def without(self, predictors: Iterable[str]) -> "Formula":
        """The formula less all that uses one of `predictors`."""
        dropped = set(predictors)
        products = tuple(p for p in self.products if dropped.isdisjoint(columns_of((p,))))
        terms = tuple(filter(None, (term.without_predictors(dropped) for term in self.terms)))
        return replace(self, products=products, categorical=self.categorical - dropped, terms=terms)

    @property
    def addends(self) -> list[str]:
        """The right-hand side, spelt."""
        plain = [spelt_product(product, self.categorical) for product in self.products]
        plain = plain if self.has_intercept else ["0", *plain]
        return plain + [term.spelt(self.categorical) for term in self.terms]

    def __str__(self) -> str:
        presence = "" if self.presence is None else f"[{self.presence!r}]"
        return f"{quoted(self.response)}{presence} ~ {' + '.join(self.addends) or 1}"


def parse_formula(
    text: str, columns: Sequence[str] | None = None, skip: Iterable[str] = ()
) -> Formula:
    """Read a formula. Given `columns`, names are checked and `.` stands for all but `skip`.

    It also leaves out any column that a term such as `linear(x)` or `(1|x)` reads.
    """
    if not isinstance(text, str):
        raise TypeError(f"A formula is text, such as 'presence ~ bio1 + bio12'; got {text!r}.")
    response, presence, right = syntax_tree(text)
    reader = TreeReader(text, [ALL_COLUMNS])
    products = reader.products(right)
    if columns is not None:
        require_names([response, *reader.mentioned], columns)
        taken = {response, *skip, *(name for term in reader.terms for name in term.columns)}
        # Slopes of groups and fields vary about zero, so their predictors need a mean effect too.
        others = (term for term in reader.terms if term.role not in ("group", "field"))
        taken |= {name for term in others for name in term.predictors}
        reader = TreeReader(text, [column for column in columns if column not in taken])
        products = reader.products(right)
    plain = tuple(product for product in products if product)
    terms = with_distinct_labels(with_suffixes(merged_terms(reader.terms)))
    first_with_label: dict[str, Term] = {}
    for term in terms:
        if (first := first_with_label.setdefault(term.label, term)) is not term:
            raise reader.refusal(f"has {first} and then {term}, which is not allowed")
    formula = Formula(
        response, presence, plain, frozenset(reader.categorical), terms, reader.has_intercept
    )
    if response in formula.predictors:
        raise ValueError(
            f"In {text!r}, {response!r} is the response and also a predictor. Remove one of them."
        )
    return formula
