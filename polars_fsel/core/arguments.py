"""The columns that names, expressions and selectors stand for."""

import math
import re
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import polars as pl

from polars_fsel.core.columns import Frame, IntoColumn, Typed, with_dtypes
from polars_fsel.core.errors import ArgumentTypeError, ColumnNotFoundError, ColumnTypeError, nearest

_MOST_NAMES = 32  # An expression that needs more columns than this is a list of names.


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


def not_found(
    name: str, known: Iterable[str], reserved: Collection[str] = ()
) -> ColumnNotFoundError:
    names = list(known)
    hint = nearest(name, [other for other in names if other not in reserved])
    if len(names) == 1 and re.search(r"[;\t|]", names[0]):
        hint = f"The only column is {names[0]!r}: was the file read with the wrong `separator=`?"
    elif sum(other == "" or other.startswith("_duplicated_") for other in names) > 1:
        hint += " If the file has a title above its header, read it with `skip_rows=`."
    return ColumnNotFoundError(f"there is no column {name!r}. {hint}")


def pick(
    items: object, schema: Mapping[str, pl.DataType], reserved: Collection[str] = ()
) -> list[Pick]:
    """The columns that names, expressions and selectors stand for.

    The `reserved` ones, such as the target, are not offered in place of an absent name.
    """
    picks = []
    for item in as_list(items):
        if isinstance(item, str):
            if item not in schema:
                raise not_found(item, schema, reserved)
            picks.append(Pick(item, None, schema[item], True))
        elif isinstance(item, pl.Expr):
            picks += _expand(item, schema, reserved)
        else:
            raise ArgumentTypeError(
                f"a column is given by its name or an expression; got {type(item).__name__}"
                + ". Give its `.features`" * hasattr(item, "features")
            )
    return picks


def _expand(
    expression: pl.Expr, schema: Mapping[str, pl.DataType], reserved: Collection[str]
) -> list[Pick]:
    found: dict[str, pl.Expr] = {}

    def record(typed: Typed) -> pl.Expr:
        found[typed[0].meta.output_name()] = typed[0]
        return typed[0]

    plain = expression.meta.is_column_selection()
    planned = expression if plain else with_dtypes([expression], record)
    try:
        dtypes = pl.LazyFrame(schema=schema).select(planned).collect_schema()
    except pl.exceptions.ColumnNotFoundError as error:
        raise not_found(_absent(error) or str(expression), schema, reserved) from None
    except pl.exceptions.PolarsError as error:
        raise ColumnTypeError(f"cannot compute {expression}: {error}") from None
    named = _named_columns(expression, schema)
    return [
        Pick(n, found.get(n), dtype, named is None or n in named) for n, dtype in dtypes.items()
    ]


def _absent(error: pl.exceptions.ColumnNotFoundError) -> str | None:
    quoted = re.search(r'"(.*?)"', str(error))
    return quoted[1] if quoted else None


def _named_columns(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> set[str] | None:
    """The outputs that an expression asks for by name, as against matches; None for all.

    Names fail on a frame without their columns, where a selector just matches nothing.
    """
    needed: dict[str, pl.DataType] = {}
    while len(needed) < _MOST_NAMES:
        try:
            outputs = pl.LazyFrame(schema=needed).select(expression).collect_schema()
            return set(outputs)
        except pl.exceptions.ColumnNotFoundError as error:
            name = _absent(error)
            if name is None or name not in schema or name in needed:
                break
            needed[name] = schema[name]
        except pl.exceptions.PolarsError:
            break
    return None


def display_name(column: Pick, computed: Mapping[str, pl.Expr]) -> str | None:
    """The name under which a column has been taken; None for an expression that has not."""
    if column.expression is None:
        return column.name
    same = (name for name, known in computed.items() if known.meta.eq(column.expression))
    return next(same, None)


def spelling(expression: pl.Expr) -> str:
    """`x.pow(2)` for `pl.col("x") ** 2`."""
    text = re.sub(r'\(col\("(.*?)"\)\)(?= |\])|col\("(.*?)"\)', r"\1\2", str(expression))
    return re.sub(r"dyn \w+: |[\[\]]", "", text).replace(f"log({math.e})", "log()")


def label_of(name: str, expression: pl.Expr | None) -> str:
    """The name, or the expression spelled out if it has merely kept the name of its column."""
    if expression is None or name not in expression.meta.root_names():
        return name
    return spelling(expression.meta.undo_aliases())
