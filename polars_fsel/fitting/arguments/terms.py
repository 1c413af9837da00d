"""From the arguments that name terms to the terms themselves."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import TypeAlias

import polars as pl

from polars_fsel.core.arguments import as_list, display_name, pick
from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError
from polars_fsel.stats.products.terms import Term, Variable


@dataclass(frozen=True, eq=False)
class Interaction:
    """The product of columns, as a term. `interaction` makes it."""

    columns: tuple[IntoColumn, ...]


IntoTerm: TypeAlias = IntoColumn | Interaction

IntoTerms: TypeAlias = IntoTerm | Iterable[IntoTerm]


def interaction(*columns: IntoColumn) -> Interaction:
    """The interaction of two or more columns, as a term named `a:b`.

    It brings its parents along as candidates, and is in a model only when they are.

    >>> df = pl.DataFrame({"a": [1, 2, 3, 4, 5], "b": [1, 0, 2, 5, 3], "y": [1, 0, 7, 20, 14]})
    >>> df.fsel.fit("y", [interaction("a", "b")]).features
    ['a', 'b', 'a:b']
    """
    if len(columns) < 2:
        raise ArgumentError(f"an interaction needs at least two columns; got {len(columns)}")
    return Interaction(columns)


def with_parents(terms: Iterable[Term]) -> list[Term]:
    """Each term once, after the terms that it needs."""
    unique: dict[frozenset[str], Term] = {}
    for term in terms:
        for part in (*parents_of(term), term):
            unique.setdefault(frozenset(part), part)
    return list(unique.values())


def parents_of(term: Term) -> list[Term]:
    return [part for size in range(1, len(term)) for part in combinations(term, size)]


def as_terms(items: object, schema: Mapping[str, pl.DataType]) -> list[object]:
    """Arguments as a list, with the names that results show read back into terms."""
    terms = as_list(items)
    for index, item in enumerate(terms):
        if isinstance(item, str) and item not in schema:
            parts = [part.strip("`") for part in item.split(":")]
            if item.strip("`") in schema:
                terms[index] = item.strip("`")
            elif all(part in schema for part in parts):
                terms[index] = Interaction(tuple(parts))
    return terms


def find_terms(
    items: object, schema: Mapping[str, pl.DataType], computed: Mapping[str, pl.Expr]
) -> list[tuple[Term, bool]]:
    """The terms that arguments stand for, each with whether it was named."""
    found: list[tuple[Term, bool]] = []
    for item in as_terms(items, schema):
        picks = pick(item.columns if isinstance(item, Interaction) else item, schema)
        names = [display_name(column, computed) or column.name for column in picks]
        if not isinstance(item, Interaction):
            found += [((name,), c.named) for name, c in zip(names, picks, strict=True)]
        elif len(set(names)) == len(item.columns) == len(names):
            found.append((tuple(names), True))
        else:
            raise ArgumentError(
                f"an interaction takes different, single columns; got {names}. "
                "For a square, use `pl.col(name) ** 2`"
            )
    return found


def expressions_of(variables: Mapping[str, Variable]) -> dict[str, pl.Expr]:
    return {name: v.expression for name, v in variables.items() if v.expression is not None}
