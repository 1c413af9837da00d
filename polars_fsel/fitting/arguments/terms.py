"""From the arguments that name terms to the terms themselves."""

import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from itertools import combinations
from typing import Any

import polars as pl

from polars_fsel.core.arguments import as_list, display_name, pick
from polars_fsel.core.columns import IntoColumn, unused_name
from polars_fsel.core.errors import ArgumentError, check_count, check_number
from polars_fsel.stats.products.terms import MAX_LEVELS, Term, Variable
from polars_fsel.stats.splines import DEFAULT_DF

_SHOWN_CURVE = re.compile(r"curve\((.*?)(?:, df=(\d+))?\)", re.DOTALL)


@dataclass(frozen=True, eq=False)
class Interaction:
    """The product of columns, as a term. `interaction` makes it."""

    columns: tuple[IntoColumn, ...]


@dataclass(frozen=True, eq=False)
class Curve:
    """A spline in a column, as a term. `curve` makes it."""

    column: IntoColumn
    df: int = DEFAULT_DF
    knots: tuple[float, ...] = ()

    def name(self, line: str, taken: Collection[str]) -> str:
        detail = "" if self.df == DEFAULT_DF else f", df={self.df}"
        name = (
            f"curve({line}, knots={list(self.knots)})" if self.knots else f"curve({line}{detail})"
        )
        return unused_name(name, taken) if name in taken else name


type IntoTerm = IntoColumn | Interaction | Curve

type IntoTerms = IntoTerm | Iterable[IntoTerm]


def interaction(*columns: IntoColumn) -> Interaction:
    """The interaction of two or more columns, as a term named `a:b`.

    It brings its parents along as candidates, and is in a model only when they are.

    Parameters
    ----------
    columns
        Two or more names or expressions.

    Returns
    -------
    A term, to be listed among `features`.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 2, 3, 4, 5], "b": [1, 0, 2, 5, 3], "y": [1, 0, 7, 20, 14]})
    >>> df.fsel.fit("y", [interaction("a", "b")]).features
    ['a', 'b', 'a:b']
    """
    if len(columns) < 2:
        raise ArgumentError(f"an interaction needs at least two columns; got {len(columns)}")
    if any(isinstance(column, Curve) for column in columns):
        raise ArgumentError("an interaction takes columns, not curves")
    return Interaction(columns)


def curve(
    column: IntoColumn, df: int = DEFAULT_DF, *, knots: Iterable[float] | None = None
) -> Curve:
    """A natural cubic spline in a number, as a term named `curve(x)`.

    It contains the straight line, and is linear beyond its outer knots.

    Parameters
    ----------
    column
        A name or an expression; or a selector, for a curve in each of its columns.
    df
        How many columns it has, the line included. Its knots are then the extremes and `df` − 1
        quantiles. A column with few values gets fewer.
    knots
        All the knots, the two outer ones included, in place of `df`.

    Returns
    -------
    A term, to be listed among `features`.

    Examples
    --------
    >>> df = pl.DataFrame({"x": range(-5, 6), "y": [abs(x) ** 1.5 for x in range(-5, 6)]})
    >>> df.fsel.stepwise("y", ["x", curve("x")]).features
    ['curve(x)']
    """
    check_count("df", df, 1)
    check_number("df", df, 1, MAX_LEVELS)
    given = [] if knots is None else list(knots)
    for knot in given:
        check_number("a knot", knot, -1e300, 1e300)
    if knots is not None and len(set(given)) < 3:
        raise ArgumentError(f"`knots` needs at least three values, with the outer two; got {given}")
    return Curve(column, int(df), tuple(sorted(set(map(float, given)))))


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
            elif (shown := _SHOWN_CURVE.fullmatch(item)) and shown[1] in schema:
                terms[index] = curve(shown[1], int(shown[2] or DEFAULT_DF))
    return terms


def columns_of(item: Any) -> list[IntoColumn]:
    if isinstance(item, Interaction):
        return list(item.columns)
    return [item.column if isinstance(item, Curve) else item]


def find_terms(
    items: object, schema: Mapping[str, pl.DataType], computed: Mapping[str, pl.Expr]
) -> list[tuple[Term, bool]]:
    """The terms that arguments stand for, each with whether it was named."""
    found: list[tuple[Term, bool]] = []
    for item in as_terms(items, schema):
        picks = pick(columns_of(item), schema)
        names = [display_name(column, computed) or column.name for column in picks]
        if isinstance(item, Curve):
            names = [item.name(name, schema) for name in names]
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
