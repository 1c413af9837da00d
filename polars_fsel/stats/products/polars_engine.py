"""`engine="polars"`: the sums of products as native expressions, one for each pair of columns."""

from collections.abc import Mapping
from functools import partial
from itertools import combinations_with_replacement

import numpy as np
import polars as pl

from polars_fsel.core.columns import values_of
from polars_fsel.core.errors import ArgumentError, LimitError
from polars_fsel.scan.driver import each_part, part_offsets
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter
from polars_fsel.stats.products.encoder import BatchEncoder, RawColumns
from polars_fsel.stats.products.gram import Gram, GramReducer
from polars_fsel.stats.products.preconditioner import Preconditioner
from polars_fsel.stats.products.terms import VALUE, Key

_MAX_COLUMNS = 400


class KeyReducer(GramReducer):
    """Finds the raw columns and their origins, since expressions are built before they run."""

    def __init__(self, encoder: BatchEncoder, splitter: Splitter) -> None:
        super().__init__(encoder, splitter)
        self._most_unmultiplied = 0

    def _record(self, gram: Gram, label: str, columns: RawColumns) -> None:
        """The keys are all that is wanted."""


def polars_gram(
    source: Source,
    encoder: BatchEncoder,
    splitter: Splitter,
    layout: Gram,
    preconditioner: Preconditioner | None = None,
) -> Gram:
    """The products of the columns in `layout`. One scan."""
    if encoder.spec.curves():
        raise ArgumentError('engine="polars" does not take curves. Use engine="blas"')
    if len(layout.index) > _MAX_COLUMNS:
        raise LimitError(
            f'engine="polars" needs an expression for each pair of {len(layout.index):,} columns; '
            f'its limit is {_MAX_COLUMNS}. Use engine="blas"'
        )
    origins = dict(zip(encoder.numbers, np.nan_to_num(layout.origins).tolist(), strict=True))
    work = partial(_of_part, splitter, layout.index, origins, preconditioner)
    offsets = part_offsets(source, splitter.by_position)
    total = Gram(layout.origins, dict(layout.index), past_limit=layout.past_limit)
    for gram in each_part(source, work, offsets):
        with np.errstate(all="ignore"):
            total.add(gram)
    return total


def _of_part(
    splitter: Splitter,
    index: dict[Key, int],
    origins: dict[str, float],
    preconditioner: Preconditioner | None,
    part: Source,
    offset: int,
) -> Gram:
    query, position = part.numbered(part.parts[0].lazy(), offset)
    columns = (_raw_column(part, key, origins).alias(str(place)) for key, place in index.items())
    query = query.select(*columns, block=splitter.block(position))
    if preconditioner is not None:
        query = _preconditioned(query, index, preconditioner)
    pairs = list(combinations_with_replacement(range(len(index)), 2))
    products = [(pl.col(str(i)) * pl.col(str(j))).sum().alias(f"{i} {j}") for i, j in pairs]
    count = pl.col("0").is_not_null().cast(pl.Int64).sum()
    sums = query.group_by("block").agg(count, *products).sort("block").collect(engine="streaming")

    gram, (left, right) = Gram(np.zeros(0), index), np.array(pairs).T
    for block, n, *values in sums.rows():
        label = splitter.label(block)
        gram.counts[label] = n
        gram.matrix(label)[left, right] = gram.matrix(label)[right, left] = values
    return gram


def _raw_column(source: Source, key: Key, origins: Mapping[str, float]) -> pl.Expr:
    column = pl.lit(1.0, pl.Float64)
    if source.weights is not None:
        column = values_of(source.typed(source.weights)).sqrt()
    for name, part in key:
        x = values_of(source.typed(name))
        if part == VALUE:
            column = column * (x - origins[name]).fill_null(0)
        else:
            column = column * (x.is_null() if part is None else x.eq_missing(part))
    return column


def _preconditioned(
    query: pl.LazyFrame, index: Mapping[Key, int], preconditioner: Preconditioner
) -> pl.LazyFrame:
    names = [str(index[key]) for key in (*preconditioner.sparse, *preconditioner.dense)]
    # Forward substitution, a dense column at a time.
    weights = np.vstack([preconditioner.slopes, preconditioner.triangle]).T.tolist()
    for own, row in enumerate(weights, len(preconditioner.sparse)):
        known = pl.sum_horizontal(pl.col(n) * w for n, w in zip(names[:own], row, strict=False))
        query = query.with_columns((pl.col(names[own]) - known) / row[own])
    local = preconditioner.local.toarray().T.tolist()
    return query.with_columns(
        pl.sum_horizontal(pl.col(n) * w for n, w in zip(names, row, strict=False) if w).alias(name)
        for name, row in zip(names, local, strict=False)
    )
