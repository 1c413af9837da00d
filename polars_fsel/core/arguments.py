"""The columns that names, expressions and selectors stand for."""

import re
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import polars as pl

from polars_fsel.core.columns import Frame, IntoColumn, Typed, with_dtypes
from polars_fsel.core.errors import ArgumentTypeError, ColumnNotFoundError, ColumnTypeError, nearest


class Pick(NamedTuple):
    """One column that an argument stands for."""

    name: str
    expression: pl.Expr | None  # None for a column of the frame
    dtype: pl.DataType
    named: bool  # False if a selector matched it

    @property
    def given(self) -> IntoColumn:
        return self.name if self.expression is None else self.expression


def schema_of(frame: Frame) -> dict[str, pl.DataType]:
    if isinstance(frame, pl.DataFrame):
        return dict(zip(frame.columns, frame.dtypes, strict=True))
    if isinstance(frame, pl.LazyFrame):
        return dict(frame.collect_schema())
    raise ArgumentTypeError(
        f"expected a Polars DataFrame or LazyFrame; got {type(frame)}. "
        "`pl.from_pandas` and `pl.from_numpy` convert"
    )


def as_list(items: object) -> list[object]:
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def not_found(name: str, known: Iterable[str]) -> ColumnNotFoundError:
    names = list(known)
    hint = nearest(name, names)
    if len(names) == 1 and re.search(r"[;\t|]", names[0]):
        hint = f"The only column is {names[0]!r}: was the file read with the wrong `separator=`?"
    elif sum(other == "" or other.startswith("_duplicated_") for other in names) > 1:
        hint += " If the file has a title above its header, read it with `skip_rows=`."
    return ColumnNotFoundError(f"there is no column {name!r}. {hint}")


def pick(items: object, schema: Mapping[str, pl.DataType]) -> list[Pick]:
    """The columns that names, expressions and selectors stand for."""
    picks = []
    for item in as_list(items):
        if isinstance(item, str):
            if item not in schema:
                raise not_found(item, schema)
            picks.append(Pick(item, None, schema[item], True))
        elif isinstance(item, pl.Expr):
            picks += _expand(item, schema)
        else:
            raise ArgumentTypeError(
                f"a column is given by its name or an expression; got {type(item).__name__}"
            )
    return picks


def _expand(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> list[Pick]:
    found: dict[str, pl.Expr] = {}

    def record(typed: Typed) -> pl.Expr:
        found[typed[0].meta.output_name()] = typed[0]
        return typed[0]

    plain = expression.meta.is_column_selection()
    planned = expression if plain else with_dtypes([expression], record)
    try:
        dtypes = pl.LazyFrame(schema=schema).select(planned).collect_schema()
    except pl.exceptions.ColumnNotFoundError as error:
        quoted = re.search(r'"(.*?)"', str(error))
        raise not_found(quoted[1] if quoted else str(expression), schema) from None
    except pl.exceptions.PolarsError as error:
        raise ColumnTypeError(f"cannot compute {expression}: {error}") from None
    named = _names_its_columns(expression)
    return [Pick(name, found.get(name), dtype, named) for name, dtype in dtypes.items()]


def _names_its_columns(expression: pl.Expr) -> bool:
    """Names fail on a frame without columns; a selector just matches nothing."""
    try:
        return len(pl.LazyFrame().select(expression).collect_schema()) > 0
    except pl.exceptions.PolarsError:
        return True


def display_name(column: Pick, computed: Mapping[str, pl.Expr]) -> str | None:
    """The name under which a column has been taken; None for an expression that has not."""
    if column.expression is None:
        return column.name
    same = (name for name, known in computed.items() if known.meta.eq(column.expression))
    return next(same, None)
