"""The kinds of term, by name."""

from bayesdm.formula.terms.bias import Bias
from bayesdm.formula.terms.features import Features
from bayesdm.formula.terms.field.term import Field
from bayesdm.formula.terms.grouped import Grouped
from bayesdm.formula.terms.linear import LinearTerm
from bayesdm.formula.terms.offset import Offset
from bayesdm.formula.terms.smooth import Smooth
from bayesdm.formula.terms.term import Term
from bayesdm.formula.terms.trees import Trees
from bayesdm.formula.terms.walk import Walk

TERMS: dict[str, type[Term]] = {
    term.kind: term
    for term in (
        Bias,
        Features,
        Field,
        Grouped,
        LinearTerm,
        Offset,
        Smooth,
        Trees,
        Walk,
    )
}


def register_term[T: type[Term]](term: T) -> T:
    """Let formulas call a subclass of `Term`. Do so again before loading a fit that uses it.

    The manual's page on architecture has a whole example.

    Examples
    --------
    >>> import bayesdm as bd
    >>> from bayesdm.formula.terms.offset import Offset
    >>> @bd.register_term
    ... class Effort(Offset):
    ...     kind = "effort"
    >>> bd.BART("catch ~ depth + effort(log(hooks))", family="poisson").parsed_formula.columns
    ['depth', 'hooks']
    """
    TERMS[term.kind] = term
    return term


def saved_class(kind: str) -> type:
    """The term of this kind, or else a record that some term holds."""
    records = {each.__name__.lower(): each for term in TERMS.values() for each in term.records}
    classes = records | TERMS
    if kind not in classes:
        raise ValueError(
            f"This fit has a term {kind!r}, which bayesdm does not know. If it is your own, call "
            "bayesdm.register_term first."
        )
    return classes[kind]
