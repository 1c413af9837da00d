"""What the score expressions share.

Polars evaluates a sub-expression again wherever it appears, and limits windows inside groups. So
a statistic of several stages holds its rows as one list of structs, and each stage is evaluated
on that list, once.
"""

import hashlib
import math
from functools import lru_cache

import polars as pl

from polars_fsel.core.columns import (
    MAX_LABELS,
    Typed,
    is_present,
    kind_of,
    most_labels_expr,
    values_of,
)
from polars_fsel.core.errors import LimitError, check_count
from polars_fsel.core.limits import MAX_GROUPS


def field(name: str) -> pl.Expr:
    """A field of the rows that the previous stage made."""
    return pl.element().struct.field(name)


COUNT = field("count")
_PACKING = 2**32  # More than any piece's number, so that two fit in one integer.
_CODED = (pl.Boolean, pl.Categorical, pl.Enum)  # These are held as numbers that name the classes.


def _struct(fields: dict[str, pl.Expr]) -> pl.Expr:
    return pl.struct(value.alias(name) for name, value in fields.items())


def complete_rows(**columns: Typed) -> pl.Expr:
    """The rows that have a value in every column, as one list of structs."""
    values = {name: _stored(typed) for name, typed in columns.items()}
    return _struct(values).filter(*map(is_present, columns.values())).implode()


def _stored(typed: Typed) -> pl.Expr:
    column, dtype = typed
    if type(dtype) in _CODED:
        return column.to_physical().cast(pl.UInt32)
    return column.cast(pl.Float64) if kind_of(dtype) == "numeric" else values_of(typed)


def values_by_class(values: Typed, classes: Typed) -> pl.Expr:
    """One list that holds each class's list of values, from the rows that have both.

    A list may be empty.
    """
    if values[0].meta.is_column() and _is_row_by_row(classes[0]):
        # Polars finds a window's groups once for all the columns that use it. But it evaluates
        # the rest within each group, which would change a mean or a difference.
        kept = values[0].cast(pl.Float64).filter(is_present(values), is_present(classes))
        # It may know a window by its key's name alone, so name the key by its expression.
        name = hashlib.sha256(classes[0].meta.serialize()).hexdigest()
        key = pl.struct(classes[0].alias(name)).struct.field(name)
        return kept.implode().over(key, mapping_strategy="explode").implode()
    each = field("x").cast(pl.Float64).implode().over(field("g"), mapping_strategy="explode")
    return complete_rows(x=values, g=classes).list.eval(each)


def _is_row_by_row(expression: pl.Expr) -> bool:
    try:
        return expression.meta.is_row_separable()
    except pl.exceptions.ColumnNotFoundError:  # Of a Python function, it cannot tell.
        return False


def of_cells(statistic: pl.Expr, bins: int | None, **columns: Typed) -> pl.Expr:
    """A statistic of the table of the classes of `x`, and perhaps `y`; null if a value is infinite.

    It is written in terms of `COUNT` and `total`. A cell may be listed in several parts.
    """
    coded = tuple(name for name, (_, dtype) in columns.items() if type(dtype) in _CODED)
    numbers = tuple(
        n for n, (_, dtype) in columns.items() if kind_of(dtype) == "numeric" and n not in coded
    )
    cells = complete_rows(**columns)
    for stage in _counting(tuple(columns), numbers, coded, bins):
        cells = cells.list.eval(stage)
    score = cells.list.agg(pl.when(COUNT.len() > 0).then(statistic))
    return in_parallel(score, *columns.values())


def in_parallel(score: pl.Expr, *inputs: Typed) -> pl.Expr:
    """The same single value, in a form that runs beside other columns' scores.

    The streaming engine would score one column after another, but it leaves a median to the
    in-memory engine. There it confuses windows whose keys have one name, so inputs that may hold
    a window stay where they are.
    """
    return score.median() if all(_is_row_by_row(column) for column, _ in inputs) else score


@lru_cache(maxsize=64)  # A selector asks for the same stages once for each column.
def _counting(
    names: tuple[str, ...], numbers: tuple[str, ...], coded: tuple[str, ...], bins: int | None
) -> list[pl.Expr]:
    """The stages from rows to cells, each with its classes and its count."""
    binned = {} if bins is None else dict.fromkeys(numbers, bins)
    classes = {n: _pieces(field(n), binned[n]) if n in binned else field(n) for n in names}

    # One value a row is counted several times faster than a struct.
    cell, sides = classes["x"], {"x": field("cell")}
    if len(binned) + len(coded) == 2:
        cell = classes["x"].cast(pl.UInt64) * _PACKING + classes["y"]
        sides = {"x": field("cell") // _PACKING, "y": field("cell") % _PACKING}
    elif len(names) == 2:
        cell, sides = _struct(classes), {name: field("cell").struct.field(name) for name in names}
    finite = pl.all_horizontal(True, *((field(name) * 0).sum() == 0 for name in numbers))
    stages = [
        cell.alias("cell").value_counts().filter(finite),
        _struct(sides | {"count": COUNT.cast(pl.Float64)}),
    ]
    if binned:
        merged = {n: _bin(field(n), binned[n]) if n in binned else field(n) for n in names}
        stages.append(_struct(merged | {"count": COUNT}))
    return stages


def total(*sides: str) -> pl.Expr:
    """For each cell, the count of its row or its column; or given both, its own."""
    return COUNT.sum().over([field(side) for side in sides])


def lift() -> pl.Expr:
    """Each cell's count over the count expected under independence."""
    return total("x", "y") * COUNT.sum() / (total("x") * total("y"))


def _pieces(values: pl.Expr, bins: int) -> pl.Expr:
    """Number the pieces of a column in order, so that each bin is made of whole pieces.

    If the first rows show too many values for each to be a class, a piece is the values that equal
    a quantile, or lie between two, which needs no sort. Otherwise each value is a piece, numbered
    from 2 · bins, and odd if it has a fraction.
    """
    most = max(bins, MAX_LABELS)
    is_many = values.head(16 * most).n_unique() > most
    # Polars evaluates both sides of a condition, so the side that is not wanted gets no rows.
    many, few = (values.head(values.len() * rows) for rows in (is_many, ~is_many))
    # One more row moves Polars' quantiles from ⌊q(n − 1)⌋ to ⌊qn⌋, which is at the edge of a bin.
    padded = many.append(math.inf)
    # The two differ just for the values that equal a quantile, so their sum numbers the pieces.
    left, right = (padded.bin_quantiles(bins, labels=False, right_closed=r) for r in (False, True))
    own = 2 * (few.unique().sort().search_sorted(few) + bins) + (few != few.floor())
    return own.append(left + right).head(values.len())


def _bin(piece: pl.Expr, bins: int) -> pl.Expr:
    """For each cell, ⌊bins · (midrank − ½)/n⌋; or its piece, if each value is a class."""
    count = COUNT.cast(pl.Int64)  # A rounded quotient could fall just short of an edge.
    through = count.sort_by(piece).cum_sum().gather(piece.rank("max") - 1)
    binned = bins * (2 * through - count.sum().over(piece)) // (2 * count.sum())
    most = most_labels_expr(count.sum()) * (piece % 2 == 0).all()
    are_classes = (piece.min() >= 2 * bins) & (piece.n_unique() <= most.clip(bins))
    return pl.when(are_classes).then(piece).otherwise(binned)


def check_bins(bins: int | None) -> None:
    """An expression makes every edge, whatever the number of rows."""
    check_count("bins", bins, 2, optional=True)
    if bins is not None and bins > MAX_GROUPS:
        raise LimitError(
            f"an expression takes up to {MAX_GROUPS:,} `bins`. With None, each value is a class"
        )
