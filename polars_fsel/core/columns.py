"""Which kind a column is, and what is missing from it: decided here, once."""

import math
from collections.abc import Callable, Iterable, Sequence
from typing import Literal, TypeVar

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.errors import ColumnTypeError, check_choice
from polars_fsel.core.numerics import Array

type Frame = pl.DataFrame | pl.LazyFrame
FrameT = TypeVar("FrameT", pl.DataFrame, pl.LazyFrame)
type Data = Frame | Sequence[Frame]
"""A frame, or the parts of one."""
DataT = TypeVar("DataT", pl.DataFrame, pl.LazyFrame, list[pl.DataFrame], list[pl.LazyFrame])
type IntoColumn = str | pl.Expr
type IntoColumns = IntoColumn | Iterable[IntoColumn]
type Kind = Literal["numeric", "categorical"]
type Missing = Literal["indicator", "drop"]
type Typed = tuple[pl.Expr, pl.DataType]

NUMERIC: tuple[Kind, ...] = ("numeric",)
ANY_KIND: tuple[Kind, ...] = ("numeric", "categorical")

EXACT_INTEGERS = 2**53  # Float64 holds every integer below this.
LONG_INTEGERS: set[type] = {pl.Int64, pl.UInt64, pl.Int128, pl.UInt128}

MAX_LABELS = 32
MAX_ANY_CODES = 10  # More whole numbers than this are codes only if they count up from 0 or 1.
ROWS_PER_LABEL = 5

INTEGERS = {pl.Int8, pl.Int16, pl.Int32, pl.Int64, pl.UInt8, pl.UInt16, pl.UInt32}
_IN_NUMPY = INTEGERS | {pl.Float32, pl.Float64}
_OTHER_NUMBERS = {pl.UInt64, pl.Int128, pl.UInt128, pl.Float16, pl.Decimal, pl.Boolean, pl.Null}
_TEMPORAL = {pl.Date, pl.Datetime, pl.Duration, pl.Time}
# Looked up by class, since comparing dtypes is slow enough to show on wide frames.
KINDS: dict[type, Kind] = {
    **dict.fromkeys(_IN_NUMPY | _OTHER_NUMBERS | _TEMPORAL, "numeric"),
    **dict.fromkeys((pl.String, pl.Categorical, pl.Enum), "categorical"),
}


def kind_of(dtype: pl.DataType) -> Kind | None:
    return KINDS.get(type(dtype))


def names_classes(dtype: pl.DataType) -> bool:
    """Whether the type alone says that the values are classes."""
    return kind_of(dtype) == "categorical" or type(dtype) is pl.Boolean


def are_labels(distinct: Array, rows: int) -> bool:
    """Whether numbers with these distinct values are labels."""
    few = len(distinct) <= min(MAX_LABELS, rows // ROWS_PER_LABEL)
    return few and bool((distinct == np.floor(distinct)).all())


def are_class_codes(distinct: Array, rows: int) -> bool:
    """Whether a target with these distinct values is two classes, or may be codes for more."""
    if len(distinct) <= 2:
        return bool((distinct == np.floor(distinct)).all())
    unbroken = distinct.min() in (0, 1) and np.ptp(distinct) < len(distinct)
    return are_labels(distinct, rows) and (len(distinct) <= MAX_ANY_CODES or bool(unbroken))


def most_labels_expr(rows: pl.Expr) -> pl.Expr:
    """How many distinct whole numbers so many rows may have as labels, as in `are_labels`."""
    return (rows // ROWS_PER_LABEL).clip(upper_bound=MAX_LABELS)


def require_kind(name: str, dtype: pl.DataType, kinds: Sequence[Kind], role: str) -> None:
    if kind_of(dtype) in kinds:
        return
    hint = ""
    if dtype == pl.String:
        hint = (
            ". If it holds numbers, stray text or decimal commas made Polars read them as text: "
            "see `profile`. For classes, use `rank`"
        )
    raise ColumnTypeError(f"{role} {name!r} is {dtype}, and must be {' or '.join(kinds)}{hint}")


def col(name: str) -> pl.Expr:
    """The column of exactly this name; `pl.col` would read `^a$` and `*` as patterns."""
    return cs.by_name(name).as_expr() if name == "*" or name[:1] == "^" else pl.col(name)


def roots_of(columns: Iterable[IntoColumn]) -> list[str]:
    """The columns of a frame that these names and expressions read, each once."""
    roots = (*([c] if isinstance(c, str) else c.meta.root_names()) for c in columns)
    return list(dict.fromkeys(roots))


def series(batch: pl.DataFrame, name: str) -> pl.Series:
    """A column, renamed if need be: the methods of a Series read `^a$` as a pattern too."""
    return _anonymous(name, batch.get_column(name))


def every_series(batch: pl.DataFrame) -> dict[str, pl.Series]:
    names = batch.columns
    return dict(zip(names, map(_anonymous, names, batch.get_columns(), strict=True), strict=True))


def _anonymous(name: str, column: pl.Series) -> pl.Series:
    return column.alias("") if name[:1] == "^" else column


def unused_name(name: str, taken: Iterable[str]) -> str:
    """The name, in as many backticks as it takes to be new."""
    known = set(taken)
    while name in known:
        name = f"`{name}`"
    return name


def with_dtypes(columns: Sequence[IntoColumn], build: Callable[..., pl.Expr]) -> pl.Expr:
    """`build(*typed)` once the types are known, for each column that the first expands to."""
    expressions = [col(c) if isinstance(c, str) else c for c in columns]
    return pl.pipe_with_dtype(
        expressions, lambda typed: build(*typed).alias(typed[0][0].meta.output_name())
    )


def values_of(typed: Typed, kinds: Sequence[Kind] = ANY_KIND) -> pl.Expr:
    """Categories as they are and numbers as Float64, with null for whatever is missing."""
    expression, dtype = typed
    require_kind(expression.meta.output_name(), dtype, kinds, "column")
    if kind_of(dtype) == "categorical":
        return expression
    numbers = expression.cast(pl.Float64)
    return nan_to_null(numbers) if dtype.is_float() else numbers


def is_present(typed: Typed) -> pl.Expr:
    expression, dtype = typed
    return (
        expression.is_not_nan().fill_null(False) if dtype.is_float() else expression.is_not_null()
    )


def nan_to_null(numbers: pl.Expr) -> pl.Expr:
    """`fill_nan(None)` would put its input in the plan three times."""
    return numbers.replace(math.nan, None)


def sum_in_order(terms: Sequence[pl.Expr]) -> pl.Expr:
    """`sum_horizontal` adds in whatever order its threads finish, which changes the last bit."""
    half = len(terms) // 2
    return sum_in_order(terms[:half]) + sum_in_order(terms[half:]) if half else terms[0]


def raise_where(condition: pl.Expr, message: str) -> pl.Expr:
    """A null Float64; or an error, if the condition holds in any row.

    A native expression has no other way to raise than to cast its message to a number.
    """
    return pl.when(condition).then(pl.lit(message)).cast(pl.Float64)


def present(column: pl.Series) -> Array | None:
    """Which rows are neither null nor NaN; None if all are."""
    if column.dtype.is_float():
        gaps = np.isnan(floats(column))
        return ~gaps if gaps.any() else None
    return column.is_not_null().to_numpy() if column.has_nulls() else None


def without_gaps(column: pl.Series) -> pl.Series:
    kept = present(column)
    return column if kept is None else column.filter(kept)


def floats(column: pl.Series) -> Array:
    """A numeric column as Float64, NaN where missing. It may be a read-only view."""
    if type(column.dtype) not in _IN_NUMPY:
        column = column.cast(pl.Float64)
    if column.has_nulls() and len(column) > 20_000:  # Faster than leaving it to `to_numpy`.
        column = column.cast(pl.Float64).fill_null(np.nan)
    return column.to_numpy().astype(np.float64, copy=False)


def are_plain(dtypes: Iterable[pl.DataType]) -> bool:
    """Whether NumPy has these types. Asking a wide batch for its types is slow, so ask once."""
    return _IN_NUMPY.issuperset(map(type, dtypes))


def float_rows(batch: pl.DataFrame, plain: bool) -> Array:
    """Numeric columns as the rows of an array, NaN where missing. Cast it as you subtract."""
    if not plain:  # Column by column, since casting a frame is quadratic in its width.
        columns = enumerate(batch.get_columns())
        batch = pl.DataFrame([column.alias(str(i)).cast(pl.Float64) for i, column in columns])
    return batch.to_numpy().T


def check_missing(missing: str) -> None:
    check_choice("missing", missing, Missing)
