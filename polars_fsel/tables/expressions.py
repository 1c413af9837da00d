"""What the score expressions share.

Polars evaluates a sub-expression again wherever it appears, and limits windows inside groups. So
a statistic of several stages holds its rows as one list of structs, and each stage is evaluated
on that list, once.
"""

import math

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


def _struct(fields: dict[str, pl.Expr]) -> pl.Expr:
    return pl.struct(value.alias(name) for name, value in fields.items())


def complete_rows(**columns: Typed) -> pl.Expr:
    """The rows that have a value in every column, as one list of structs."""
    values = {
        name: values.cast(pl.Float64) if kind_of(dtype) == "numeric" else values_of((values, dtype))
        for name, (values, dtype) in columns.items()
    }
    return _struct(values).filter(*map(is_present, columns.values())).implode()


def of_cells(statistic: pl.Expr, bins: int | None, **columns: Typed) -> pl.Expr:
    """A statistic of the table of the classes of `x`, and perhaps `y`; null if a value is infinite.

    It is written in terms of `COUNT` and `total`. A cell may be listed in several parts.
    """
    rows, classes = complete_rows(**columns), {name: field(name) for name in columns}
    numbers = [name for name, (_, dtype) in columns.items() if kind_of(dtype) == "numeric"]
    finite = pl.all_horizontal(True, *(field(name).is_finite().all() for name in numbers))
    if bins is not None and numbers:
        cut = {f"cut_{name}": _is_cut(field(name), bins) for name in numbers}
        rows = rows.list.eval(_struct(classes | cut))
        classes |= {n: _pieces(field(n), field(f"cut_{n}").any(), bins) for n in numbers}

    # One value a row is counted several times faster than a struct.
    cell, sides = classes["x"], {"x": field("cell")}
    if bins is not None and len(numbers) == 2:
        cell = classes["x"].cast(pl.Int64) * _PACKING + classes["y"]
        sides = {"x": field("cell") // _PACKING, "y": field("cell") % _PACKING}
    elif len(columns) == 2:
        cell, sides = _struct(classes), {name: field("cell").struct.field(name) for name in columns}
    cells = rows.list.eval(cell.alias("cell").value_counts().filter(finite))
    if bins is not None:
        sides |= {name: _bin(sides[name], bins) for name in numbers}
    cells = cells.list.eval(_struct(sides | {"count": COUNT.cast(pl.Float64)}))
    return cells.list.agg(pl.when(COUNT.len() > 0).then(statistic))


def total(*sides: str) -> pl.Expr:
    """For each cell, the count of its row or its column; or given both, its own."""
    return COUNT.sum().over([field(side) for side in sides])


def lift() -> pl.Expr:
    """Each cell's count over the count expected under independence."""
    return total("x", "y") * COUNT.sum() / (total("x") * total("y"))


def _is_cut(values: pl.Expr, bins: int) -> pl.Expr:
    """Whether a number has too many values for each to be a class."""
    most = max(bins, MAX_LABELS)
    many = values.head(4 * most).n_unique() > most  # If so, no other row need be looked at.
    unsettled = values.head(values.len() * ~many)
    return many | (unsettled.n_unique() > most_labels_expr(unsettled).clip(bins))


def _pieces(values: pl.Expr, is_cut: pl.Expr, bins: int) -> pl.Expr:
    """Each value's piece of the column: the values that equal a quantile, or lie between two.

    A bin is made of whole pieces, and they are found without a sort. Unless the column `is_cut`,
    each value is a piece, numbered from 2 · bins.
    """
    # Polars evaluates both sides of a condition, so the side that is not wanted gets no rows.
    many, few = (values.head(values.len() * rows) for rows in (is_cut, ~is_cut))
    # One more row moves Polars' quantiles from ⌊q(n − 1)⌋ to ⌊qn⌋, which is at the edge of a bin.
    padded = many.append(math.inf)
    # The two differ just for the values that equal a quantile, so their sum numbers the pieces.
    left, right = (padded.bin_quantiles(bins, labels=False, right_closed=r) for r in (False, True))
    own = few.unique().sort().search_sorted(few) + 2 * bins
    return own.append(left + right).head(values.len())


def _bin(piece: pl.Expr, bins: int) -> pl.Expr:
    """For each cell, ⌊bins · (midrank − ½)/n⌋."""
    count = COUNT.cast(pl.Int64)  # A rounded quotient could fall just short of an edge.
    through = count.sort_by(piece).cum_sum().gather(piece.rank("max") - 1)
    binned = bins * (2 * through - count.sum().over(piece)) // (2 * count.sum())
    return pl.when(piece < 2 * bins).then(binned).otherwise(piece)


def check_bins(bins: int | None) -> None:
    """An expression makes every edge, whatever the number of rows."""
    check_count("bins", bins, 2, optional=True)
    if bins is not None and bins > MAX_GROUPS:
        raise LimitError(
            f"an expression takes up to {MAX_GROUPS:,} `bins`. With None, each value is a class"
        )
