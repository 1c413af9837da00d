"""Sums of products of raw columns, by BLAS or by Polars expressions."""

from collections.abc import Iterable, Sequence
from itertools import combinations_with_replacement, product
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.linalg import blas
from scipy.sparse import csr_array

from polars_fsel.core.columns import col, values_of
from polars_fsel.core.errors import DataError, LimitError
from polars_fsel.core.numerics import Array
from polars_fsel.scan.misreads import NumberWatch
from polars_fsel.scan.source import check_square, infinite
from polars_fsel.scan.threads import threaded
from polars_fsel.stats.products.encoder import Block, Rows, checked_weights
from polars_fsel.stats.products.terms import ONE, VALUE, Atom, Key, key_of

_MAX_EXPRESSIONS = 400  # columns, for the Polars engine


class Preconditioner(NamedTuple):
    """Replaces the `dense` columns D and the `sparse` columns S.

    They become (D − S · slopes) · triangle⁻¹ and S · local.
    """

    sparse: dict[Key, int]
    dense: dict[Key, int]
    slopes: Array
    triangle: Array
    local: csr_array

    def apply(self, block: Block) -> Block:
        one = block.dense[0]
        out = np.zeros((1 + len(self.dense), len(one)))
        out[0], values = one, out[1:]
        for key, column in zip(block.dense_keys, block.dense, strict=True):
            if key in self.dense:
                values[self.dense[key]] = column
        values -= np.outer(self.slopes[self.sparse[ONE]], one)
        if (levels := block.sparse) is not None:
            places = [self.sparse[key] for key in block.sparse_keys]
            values -= (levels @ self.slopes[places]).T
            block = block._replace(sparse_keys=[*self.sparse], sparse=levels @ self.local[places])
        blas.dtrsm(1, self.triangle, values.T, side=1, overwrite_b=True)
        return block._replace(dense_keys=[ONE, *self.dense], dense=out)


class Sums:
    """For each fold, its row count and the sums of products of the columns met so far."""

    def __init__(self, keys: Iterable[Key] = ()) -> None:
        self.index = {key: position for position, key in enumerate(keys)}
        self.n: dict[str, int] = {}
        self._grams: dict[str, Array] = {}

    def positions(self, keys: Sequence[Key]) -> Array:
        index = self.index
        return np.array([index.setdefault(key, len(index)) for key in keys], np.intp)

    def gram(self, label: str) -> Array:
        """The fold's matrix, grown to hold every column."""
        size, gram = len(self.index), self._grams.get(label, np.zeros((0, 0)))
        if len(gram) < size:
            check_square(size, len(self._grams.keys() | {label}))
            gram = self._grams[label] = np.pad(gram, (0, size - len(gram)))
        return gram

    def forget(self, keys: Sequence[Key]) -> None:
        if keys:
            gone = set(keys)
            kept = {key: position for key, position in self.index.items() if key not in gone}
            places = np.ix_(*[list(kept.values())] * 2)
            self._grams = {label: self.gram(label)[places] for label in self.n}
            self.index = {key: position for position, key in enumerate(kept)}

    def clear(self) -> None:
        """Forget the sums, but not the columns."""
        self.n, self._grams = {}, {}

    def pop(self, label: str) -> Array:
        self.gram(label)
        return self._grams.pop(label)


def blas_sums(
    rows: Rows,
    pieces: Iterable[tuple[str, pl.DataFrame]],
    sums: Sums,
    preconditioner: Preconditioner | None = None,
) -> None:
    @np.errstate(all="ignore")
    def multiply(item: tuple[str, pl.DataFrame]) -> tuple[str, int, Block, Array | None]:
        label, piece = item
        block = rows.block(piece)
        if preconditioner is not None:
            block = preconditioner.apply(block)
        dense, levels = block.dense, block.sparse
        products = block._replace(dense=dense @ dense.T)
        if levels is None:
            return label, piece.height, products, None
        products = products._replace(sparse=(levels.T @ levels).tocoo())
        return label, piece.height, products, levels.T @ dense.T

    @np.errstate(all="ignore")
    def add(item: tuple[str, int, Block, Array | None]) -> None:
        label, height, products, mixed = item
        dense, levels = sums.positions(products.dense_keys), sums.positions(products.sparse_keys)
        gram = sums.gram(label)
        sums.n[label] = sums.n.get(label, 0) + height
        if (dense == np.arange(len(dense))).all():
            gram[: len(dense), : len(dense)] += products.dense
        else:
            gram[np.ix_(dense, dense)] += products.dense
        if products.sparse is not None and mixed is not None:
            gram[levels[products.sparse.row], levels[products.sparse.col]] += products.sparse.data
            gram[np.ix_(levels, dense)] += mixed
            gram[np.ix_(dense, levels)] += mixed.T

    threaded(multiply, pieces, add)


def polars_survey(rows: Rows) -> list[Key]:
    """The raw columns. Expressions must be built before they run, so this takes its own scan."""
    source, spec, usable = rows.source, rows.spec, rows.usable()
    facts: list[pl.Expr] = []
    for name in rows.numbers:
        x = values_of(source.typed(name)).filter(usable)
        facts += [x.drop_nulls().first(), x.has_nulls(), x.is_infinite().any()]
    for name in rows.levels:
        facts += [x.unique().head(20_001).implode() for x in (col(name).filter(usable), col(name))]
    if spec.weights is not None:
        weights = values_of(source.typed(spec.weights)).filter(usable)
        facts.append(pl.concat_list(weights.min(), weights.max()).list.drop_nulls())
    query = source.frame.lazy().select(fact.alias(str(i)) for i, fact in enumerate(facts))
    found = iter(query.collect(engine="streaming").row(0))

    atoms: dict[str, list[Atom]] = {}
    for index, name in enumerate(rows.numbers):
        first, gaps, unbounded = next(found), next(found), next(found)
        if unbounded:
            raise infinite(name)
        rows.origins[index] = np.nan if first is None else first
        atoms[name] = [(name, VALUE), (name, None)] if gaps else [(name, VALUE)]
    for name in rows.levels:
        levels, every, watch = next(found), next(found), NumberWatch()
        if source.dtypes[name] == pl.String:
            watch.see(pl.Series(every, dtype=pl.String))
        if problem := watch.problem(name):
            raise DataError(problem)
        levels = spec.variables[name].sorted_levels(levels)
        atoms[name] = [(name, level) for level in levels] if rows.see_levels(name, levels) else []
    if spec.weights is not None:
        checked_weights(spec.weights, np.array(next(found)))
    terms = spec.scanned_terms()
    keys = [ONE, *(key_of(c) for term in terms for c in product(*(atoms[name] for name in term)))]
    if len(keys) > _MAX_EXPRESSIONS:
        raise LimitError(
            f'engine="polars" needs an expression for each pair of {len(keys):,} columns; its '
            f'limit is {_MAX_EXPRESSIONS}. Use engine="blas"'
        )
    return keys


def polars_sums(rows: Rows, sums: Sums, preconditioner: Preconditioner | None = None) -> None:
    source, index = rows.source, sums.index
    origins = dict(zip(rows.numbers, np.nan_to_num(rows.origins).tolist(), strict=True))
    root = pl.lit(1.0, pl.Float64)
    if rows.spec.weights is not None:
        root = values_of(source.typed(rows.spec.weights)).sqrt()

    def raw(key: Key) -> pl.Expr:
        column = root
        for name, part in key:
            x = values_of(source.typed(name))
            if part == VALUE:
                column = column * (x - origins[name]).fill_null(0)
            else:
                column = column * (x.is_null() if part is None else x.eq_missing(part))
        return column.alias(str(index[key]))

    query, position = rows.numbered(source.frame.lazy())
    query = query.select(*map(raw, index), fold=rows.folding.label(position))
    if preconditioner is not None:  # Forward substitution, a column at a time.
        names = [str(index[key]) for key in (*preconditioner.sparse, *preconditioner.dense)]
        weights = np.vstack([preconditioner.slopes, preconditioner.triangle]).T.tolist()
        for own, row in enumerate(weights, len(preconditioner.sparse)):
            known = pl.sum_horizontal(pl.col(n) * w for n, w in zip(names[:own], row, strict=False))
            query = query.with_columns((pl.col(names[own]) - known) / row[own])
        local = preconditioner.local.toarray().T.tolist()
        query = query.with_columns(
            pl.sum_horizontal(pl.col(n) * w for n, w in zip(names, row, strict=False) if w).alias(
                name
            )
            for name, row in zip(names, local, strict=False)
        )
    pairs = list(combinations_with_replacement(range(len(index)), 2))
    products = [(pl.col(str(i)) * pl.col(str(j))).sum().alias(f"{i} {j}") for i, j in pairs]
    count = pl.col("0").is_not_null().cast(pl.Int64).sum()
    left, right = np.array(pairs).T
    for fold, n, *values in (
        query.group_by("fold").agg(count, *products).sort("fold").collect(engine="streaming").rows()
    ):
        label = rows.folding.name(fold)
        sums.n[label] = n
        sums.gram(label)[left, right] = sums.gram(label)[right, left] = values
