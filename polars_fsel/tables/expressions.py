"""What the score expressions share.

Polars evaluates a sub-expression again wherever it appears, and limits windows inside groups. So
a statistic of several stages holds its rows as one list of structs, and each stage is evaluated
on that list, once.
"""

from collections.abc import Callable

import polars as pl

from polars_fsel.core.columns import Typed, is_present, kind_of, most_labels_expr, values_of


def field(name: str) -> pl.Expr:
    """A field of the rows that the previous stage made."""
    return pl.element().struct.field(name)


def _struct(fields: dict[str, pl.Expr]) -> pl.Expr:
    return pl.struct(value.alias(name) for name, value in fields.items())


def complete_rows(**columns: Typed) -> pl.Expr:
    """The rows that have a value in every column, as one list of structs."""
    values = {name: values_of(typed) for name, typed in columns.items()}
    return _struct(values).filter(*map(is_present, columns.values())).implode()


def of_cells(
    statistic: Callable[[pl.Expr], pl.Expr], bins: int | None, **columns: Typed
) -> pl.Expr:
    """`statistic(count)` over the table of the columns' classes; null if any value is infinite.

    It reaches a cell's classes through `total`.
    """
    rows = complete_rows(**columns)
    classes = {name: field(name) for name in columns}
    numbers = [name for name, (_, dtype) in columns.items() if kind_of(dtype) == "numeric"]
    finite = pl.all_horizontal(True, *(field(name).is_finite().all() for name in numbers))
    if bins is not None and numbers:
        cut = {
            f"cut_{n}": field(n).n_unique() > most_labels_expr(field(n)).clip(bins) for n in numbers
        }
        rows = rows.list.eval(_struct(classes | cut))
        for name in numbers:
            # One of the two filters leaves nothing, so only columns that need it are ranked.
            ranks = field(name).filter(field(f"cut_{name}")).rank()
            # In integers, since a rounded quotient could fall just short of an edge.
            twice_n = 2 * pl.element().len().cast(pl.Int64)
            binned = (bins * (2 * ranks - 1).cast(pl.Int64) // twice_n).cast(pl.Float64)
            classes[name] = binned.append(field(name).filter(~field(f"cut_{name}")))
    cells = rows.list.eval(_struct(classes).filter(finite).alias("cell").value_counts())
    count = field("count").cast(pl.Float64)
    return cells.list.agg(pl.when(count.len() > 0).then(statistic(count)))


def total(count: pl.Expr, side: str) -> pl.Expr:
    """For each cell, the total of its row or column."""
    return count.sum().over(field("cell").struct.field(side))


def lift(count: pl.Expr) -> pl.Expr:
    """Each cell's count over the count expected under independence."""
    return count * count.sum() / (total(count, "x") * total(count, "y"))
