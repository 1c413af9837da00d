"""What a model is made of: variables, terms, and the raw columns that stand for them."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import polars as pl
import polars.selectors as cs
from scipy import sparse

from polars_fsel.core.arguments import label_of
from polars_fsel.core.columns import IntoColumn, col, nan_to_null, raise_where, unused_name
from polars_fsel.core.errors import DataError
from polars_fsel.scan.source import Source
from polars_fsel.stats.splines import Spline

MAX_LEVELS = 256
VALUE = 0

type Term = tuple[str, ...]
"""The names of the variables that are multiplied: one, or more for an interaction."""

type Atom = tuple[str, str | int | None]
"""A variable, and a part of it: the indicator of a level, the indicator of being missing (None),
VALUE (the number less its origin), or from 1 up a bend of a curve. Numbers are 0 where missing."""

type Key = tuple[Atom, ...]
"""A raw column: the product of atoms, in order of their names. The empty product is 1."""

ONE: Key = ()


@dataclass(frozen=True)
class Variable:
    """A column of the frame, or an expression, as a model knows it."""

    name: str
    text: bool
    named: bool = False
    unit: str = ""
    """For a temporal column, what its numbers count."""
    order: tuple[str, ...] = ()
    """An Enum's levels."""
    roots: tuple[str, ...] | None = None
    """For an expression, the columns that it reads."""
    expression: pl.Expr | None = field(default=None, compare=False)
    row_by_row: bool = field(default=True, compare=False)
    """Whether the expression's value for a row depends on that row alone."""
    line: str | None = None
    """For a curve, the variable that it is a function of. That one is read in its place."""
    knots: tuple[float, ...] = ()
    df: int = field(default=0, compare=False)
    """How many columns a curve is to have, until its knots are placed."""

    @property
    def read_as(self) -> str:
        return self.name if self.line is None else self.line

    @property
    def temporal_type(self) -> pl.DataType:
        kind, *unit = self.unit.split()
        return cast(pl.DataType, getattr(pl, kind)(*unit))

    @cached_property
    def spline(self) -> Spline:
        return Spline(self.knots)

    @property
    def bends(self) -> list[Atom]:
        return [(self.name, bend) for bend in range(1, len(self.knots) - 1)]

    @classmethod
    def of(cls, source: Source, name: str) -> Variable:
        dtype, expression = source.dtypes[name], source.computed.get(name)
        unit = ""
        if isinstance(dtype, pl.Date | pl.Datetime | pl.Duration):
            unit = f"{type(dtype).__name__} {getattr(dtype, 'time_unit', '')}".strip()
        order = tuple(dtype.categories) if isinstance(dtype, pl.Enum) else ()
        roots = None if expression is None else tuple(source.roots(name))
        row_by_row = expression is None or source.is_row_by_row(name)
        text, named = source.is_text(name), name in source.named
        return cls(name, text, named, unit, order, roots, expression, row_by_row)

    def stored(self) -> dict[str, Any]:
        """Its fields in a file. An expression is left out."""
        names = ["name", "text", "named", "unit", "order", "roots"]
        if self.line is not None:
            names += ["line", "knots"]
        return {name: getattr(self, name) for name in names}

    @classmethod
    def from_stored(cls, stored: Mapping[str, Any]) -> Variable:
        own: dict[str, Any] = {k: tuple(v) if isinstance(v, list) else v for k, v in stored.items()}
        return cls(**own)

    @property
    def label(self) -> str:
        return label_of(self.name, self.expression)

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.name,) if self.roots is None else self.roots

    @property
    def argument(self) -> IntoColumn:
        return self.name if self.expression is None else self.expression.alias(self.name)

    def require_row_by_row(self, purpose: str) -> None:
        if not self.row_by_row:
            raise DataError(
                f"cannot {purpose}: the expression for {self.name!r} depends on other rows, as a "
                "mean or a rank does, so it would differ on new ones. Write its constants out, or "
                "make it a column with `with_columns`"
            )

    def on_new_rows(self) -> pl.Expr:
        """String or Float64, in the model's units, and null where missing."""
        if self.roots is not None and self.expression is None:
            raise DataError(
                f"{self.name!r} was an expression, and files store none. Make it a column with "
                "`with_columns` before you fit. To stored cross-products you can also add fresh "
                "ones that were made with it"
            )
        self.require_row_by_row("predict")
        values = col(self.name) if self.expression is None else self.expression
        if self.text:
            return values.cast(pl.String)
        if self.unit:
            if self.expression is None:  # Casting text to a date would fail before `kind_check`.
                values = pl.coalesce(cs.by_name(self.name) - cs.string(), None).alias(self.name)
            values = values.cast(self.temporal_type)
        return nan_to_null(values.cast(pl.Float64, strict=False))

    def kind_check(self) -> pl.Expr:
        """Null, or an error if a value arrives as another kind than the model saw."""
        values = col(self.name) if self.expression is None else self.expression
        if self.text:
            kind, suits = "text", cs.string() | cs.categorical() | cs.enum()
        elif self.unit.startswith("Duration"):
            kind, suits = "a duration", cs.duration()
        elif self.unit:
            kind, suits = "a date", cs.date() | cs.datetime()
        else:
            kind, suits = "a number", cs.numeric() | cs.boolean() | cs.time()
        message = (
            f"{self.label!r} must be {kind}, as it was in the fit. Read it with `schema_overrides=`"
        )
        return raise_where(~pl.dtype_of(values).matches(suits) & values.is_not_null(), message)

    def sorted_levels(self, levels: Iterable[str | None]) -> list[str | None]:
        place = {level: index for index, level in enumerate(self.order)}
        return sorted(levels, key=lambda v: (v is None, place.get(v or "", math.inf), v or ""))


@dataclass(frozen=True)
class ModelSpec:
    """The candidate terms of a call, and the choices that decide its rows."""

    target: str | None
    variables: dict[str, Variable]
    """Those of the terms, and the target."""
    terms: list[Term]
    weights: str | None = None
    missing: str = "indicator"
    max_levels: int = MAX_LEVELS
    intercept: bool = True
    set_aside: dict[str, str] = field(default_factory=dict)

    def without(self, reasons: Mapping[str, str]) -> ModelSpec:
        """The same, with these variables set aside."""
        terms = [term for term in self.terms if reasons.keys().isdisjoint(self.reads(term))]
        return replace(self, terms=terms, set_aside={**reasons, **self.set_aside})

    def reads(self, term: Term) -> list[str]:
        return [self.variables[name].read_as for name in term]

    def curves(self) -> list[Variable]:
        return [v for term in self.terms if (v := self.variables[term[0]]).line is not None]

    def scanned_terms(self) -> list[Term]:
        return self.terms if self.target is None else [*self.terms, (self.target,)]

    def scanned(self) -> list[str]:
        """The variables that are read, with the target last."""
        variables = (self.variables[term[0]] for term in self.scanned_terms() if len(term) == 1)
        return list(dict.fromkeys(variable.read_as for variable in variables))


def key_of(atoms: Sequence[Atom]) -> Key:
    return tuple(atoms) if len(atoms) < 2 else tuple(sorted(atoms, key=lambda atom: atom[0]))


def _distinct(plain: list[str], quoted: Iterable[str], reserved: set[str]) -> list[str]:
    """The plain names, but the quoted one wherever a plain one would collide."""
    counts = Counter([*plain, *reserved])
    if len(counts) == len(plain) + len(reserved):
        return plain
    names, taken = [], {name for name in plain if counts[name] == 1} | reserved
    for name, fallback in zip(plain, quoted, strict=True):
        names.append(name if counts[name] == 1 else unused_name(fallback, taken))
        taken.add(names[-1])
    return names


def term_names(terms: Sequence[Term]) -> list[str]:
    """`a`, or `a:b`; a column whose own name is `a:b` then goes in backticks."""
    quoted = (
        ":".join(f"`{name}`" if ":" in name or len(term) == 1 else name for name in term)
        for term in terms
    )
    return _distinct([":".join(term) for term in terms], quoted, set())


def column_names(columns: Sequence[Sequence[Atom]], intercept: bool) -> list[str]:
    """`x`, `x[missing]`, `g[level]`, and these joined by `:`."""

    def spell(atoms: Sequence[Atom], quote: bool) -> str:
        words = []
        for name, part in atoms:
            own = quote and ((part == VALUE and len(atoms) == 1) or any(c in name for c in ":[]"))
            level = (
                "missing" if part is None else f"`{part}`" if quote and part == "missing" else part
            )
            words.append((f"`{name}`" if own else name) + ("" if part == VALUE else f"[{level}]"))
        return ":".join(words)

    plain = [spell(atoms, False) for atoms in columns]
    return _distinct(
        plain, (spell(a, True) for a in columns), {"intercept"} if intercept else set()
    )


type Expansion = Mapping[Atom, Sequence[tuple[Atom | None, float]]]


def linear_map(
    keys: Sequence[Key], expansion: Expansion, index: Mapping[Key, int]
) -> sparse.csc_array:
    """The matrix that makes `keys` from the indexed raw columns, as atoms become sums of atoms.

    In a sum, None is the constant 1. Raw columns that never occurred are 0, and are left out.
    """
    rows, weights, starts = [], [], [0]
    for key in keys:
        sums: list[tuple[Key, float]] = [(ONE, 1.0)]
        for atom in key:
            parts = expansion.get(atom) or [(atom, 1.0)]
            sums = [(k if a is None else (*k, a), v * w) for k, v in sums for a, w in parts]
        for raw, weight in sums:
            if (row := index.get(raw)) is not None:
                rows.append(row)
                weights.append(weight)
        starts.append(len(rows))
    parts_ = np.array(weights, np.float64), np.array(rows, np.int32), np.array(starts, np.int32)
    return sparse.csc_array(parts_, shape=(len(index), len(keys)))


def shifted(
    name: str, where_present: float, where_missing: float = 0
) -> list[tuple[Atom | None, float]]:
    """The expansion of a numeric variable's value, with a constant added."""
    flag = where_missing - where_present
    return [((name, VALUE), 1.0), (None, where_present), ((name, None), flag)]


def shift_map(
    keys: Sequence[Key], by: Mapping[str, float], index: Mapping[Key, int]
) -> sparse.csc_array:
    """`linear_map` for adding a constant to each of some numbers, wherever it is present."""
    expansion: Expansion = {(name, VALUE): shifted(name, d) for name, d in by.items() if abs(d) > 0}
    return linear_map(keys, expansion, index)
