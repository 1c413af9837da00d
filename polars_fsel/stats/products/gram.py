"""Sums of products of raw columns, for each block of rows."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any, cast

import numpy as np
from scipy import sparse

from polars_fsel.core.limits import MAX_SQUARE, check_square
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.splitters import Splitter
from polars_fsel.scan.threads import drain, threaded
from polars_fsel.stats.origins import common_origins
from polars_fsel.stats.products.encoder import BatchEncoder, RawColumns
from polars_fsel.stats.products.preconditioner import Preconditioner
from polars_fsel.stats.products.terms import ONE, Key, shift_map
lazy from polars_fsel.stats.kernels import sparse_products

type Matrix = Any
"""An array; or for a few rows with many levels, a sparse array."""

_DENSE_LEVELS = 512
_COMPILED_PRODUCTS = 1_000_000  # SciPy takes ten times as long over each, but needs no Numba.


@dataclass
class Gram:
    """For each block of rows, by label: its row count, and XᵀWX over the columns met so far."""

    origins: Array
    index: dict[Key, int] = field(default_factory=dict)
    counts: dict[str, int] = field(default_factory=dict)
    matrices: dict[str, Matrix] = field(default_factory=dict)
    past_limit: set[str] = field(default_factory=set)
    """The text with too many levels, whose columns are left out."""
    unmultiplied: list[tuple[str, Batch]] = field(default_factory=list)
    """Rows, while they are fewer than the columns, and so smaller than their products."""

    def positions(self, keys: Iterable[Key]) -> Array:
        index = self.index
        return np.array([index.setdefault(key, len(index)) for key in keys], np.intp)

    def matrix(self, label: str) -> Array:
        """The block's matrix, grown to hold every column."""
        size, matrix = len(self.index), self.matrices.get(label, np.zeros((0, 0)))
        if matrix.shape[0] < size:
            check_square(size, len(self.matrices) + (label not in self.matrices))
            matrix = self.matrices[label] = np.pad(matrix, (0, size - len(matrix)))
        return cast(Array, matrix)

    def pop(self, label: str) -> Array:
        self.matrix(label)
        return cast(Array, self.matrices.pop(label))

    def leave_out(self, names: set[str]) -> None:
        if new := names - self.past_limit:
            self.past_limit |= new
            kept = {key: i for key, i in self.index.items() if all(n not in new for n, _ in key)}
            places = np.ix_(*[list(kept.values())] * 2)
            self.matrices = {label: self.matrix(label)[places] for label in self.matrices}
            self.index = dict(zip(kept, range(len(kept)), strict=True))

    def shift(self, by: Mapping[str, float]) -> None:
        """Add a constant to each of these numbers, wherever it is present."""
        change = shift_map(list(self.index), by, self.index)
        for label in self.matrices:
            before = self.matrix(label)
            after = change.T @ before @ change
            # A column that is now all 0 must be so exactly, or its rounding would pass for data.
            reach = np.sqrt(before.diagonal()) @ abs(change)
            varies = ~(np.abs(after.diagonal()) <= 1e-14 * reach**2) | np.isinf(reach)
            self.matrices[label] = after * varies * varies[:, None]

    def add(self, other: Gram) -> None:
        """Both must have the same origins."""
        places = self.positions(other.index)
        for label, count in other.counts.items():
            self.counts[label] = self.counts.get(label, 0) + count
            ours, theirs = self.matrix(label), other.matrix(label)
            if isinstance(theirs, sparse.sparray):
                entries = theirs.tocoo()
                ours[places[entries.row], places[entries.col]] += entries.data
            elif (places == np.arange(len(places))).all():
                ours[: len(places), : len(places)] += theirs
            else:
                ours[np.ix_(places, places)] += theirs


class GramReducer(TaskReducer[Gram, Gram]):
    def __init__(self, encoder: BatchEncoder, splitter: Splitter) -> None:
        self.encoder, self.splitter = encoder, splitter
        self.columns = [*encoder.columns, *splitter.columns]
        self.needs_positions = splitter.by_position
        terms = len(encoder.spec.terms)
        self._most_unmultiplied = min(terms, MAX_SQUARE**2 // max(terms, 1))

    def empty(self) -> Gram:
        return Gram(np.full(len(self.encoder.numbers), np.nan), {ONE: 0})

    def tasks(self, batch: Batch, total: Gram) -> Iterator[Callable[[], Gram]]:
        total.origins = self.encoder.fill_origins(total.origins, batch)
        blocks = self.splitter.partition(batch)
        if batch.start + batch.height <= self._most_unmultiplied:
            yield partial(Gram, total.origins, unmultiplied=blocks)
        else:
            yield from self._multiplications(blocks, total)

    def _multiplications(
        self, blocks: Iterable[tuple[str, Batch]], total: Gram
    ) -> Iterator[Callable[[], Gram]]:
        check_square(len(self.encoder.spec.terms), self.splitter.least_blocks)
        for label, rows in blocks:
            for piece in rows.blas_pieces(self.encoder.width):
                yield partial(self._reduce_piece, label, piece, total.origins, {*total.past_limit})

    def _reduce_piece(self, label: str, piece: Batch, origins: Array, known: set[str]) -> Gram:
        past_limit = self.encoder.past_level_limit(piece, known)
        columns = self._change(self.encoder.encode(piece, origins, past_limit))
        keys = columns.dense_keys + columns.sparse_keys
        check_square(len(keys), self.splitter.least_blocks)
        gram = Gram(origins, dict(zip(keys, range(len(keys)), strict=True)), past_limit=past_limit)
        self._record(gram, label, columns)
        return gram

    def _change(self, columns: RawColumns) -> RawColumns:
        return columns

    @np.errstate(all="ignore")
    def _record(self, gram: Gram, label: str, columns: RawColumns) -> None:
        dense, levels = columns.dense, columns.sparse
        products: Matrix = dense @ dense.T
        if levels is not None:
            mixed, among_levels = levels.T @ dense.T, _among_levels(levels)
            if isinstance(among_levels, np.ndarray):
                products = np.block([[products, mixed.T], [mixed, among_levels]])
            else:
                corners = [[products, mixed.T], [mixed, among_levels]]
                products = sparse.block_array(
                    [[*map(sparse.coo_array, row)] for row in corners]
                ).tocsr()
        gram.counts[label], gram.matrices[label] = dense.shape[1], products

    @np.errstate(all="ignore")
    def merge(self, total: Gram, later: Gram) -> Gram:
        if later.origins is not total.origins:
            total.origins, shift = common_origins(total.origins, later.origins)
            if shift.any():
                later.shift(dict(zip(self.encoder.numbers, shift.tolist(), strict=True)))
        past_limit = total.past_limit | later.past_limit | self._past_limit_together(total, later)
        total.leave_out(past_limit)
        later.leave_out(past_limit)
        total.add(later)
        check_square(len(total.index), self.splitter.least_blocks)  # Before every fold has grown.

        total.unmultiplied += later.unmultiplied
        rows = sum(batch.height for _, batch in total.unmultiplied)
        if rows and (total.counts or rows > self._most_unmultiplied):
            blocks, total.unmultiplied = total.unmultiplied, []
            tasks = self._multiplications(drain(blocks), total)
            threaded(lambda task: task(), tasks, partial(self.merge, total))
        return total

    def _past_limit_together(self, total: Gram, later: Gram) -> set[str]:
        if not self.encoder.texts or later.index.keys() <= total.index.keys():
            return set()
        atoms = (key[0] for key in total.index.keys() | later.index.keys() if len(key) == 1)
        levels = Counter(name for name, part in atoms if isinstance(part, str))
        return {name for name, count in levels.items() if count > self.encoder.level_limit(name)}


class RefiningReducer(GramReducer):
    """The products of preconditioned columns, with the keys and origins of a first scan."""

    def __init__(
        self, encoder: BatchEncoder, splitter: Splitter, first: Gram, preconditioner: Preconditioner
    ) -> None:
        super().__init__(encoder, splitter)
        self._origins, self._index = first.origins, first.index
        self._preconditioner, self._most_unmultiplied = preconditioner, 0

    def empty(self) -> Gram:
        return Gram(self._origins, dict(self._index))

    @np.errstate(all="ignore")
    def _change(self, columns: RawColumns) -> RawColumns:
        return self._preconditioner.apply(columns)


def _among_levels(levels: sparse.csr_array) -> Matrix:
    """The products of the sparse columns. They are an array, unless that would be mostly empty."""
    rows, width = levels.shape
    if levels.nnz**2 > rows * _COMPILED_PRODUCTS and width <= 2 * _DENSE_LEVELS:
        half = np.zeros((width, width))
        sparse_products(levels.indptr, levels.indices, levels.data, half)
        return half + half.T
    products = levels.T @ levels
    return products.toarray() if width <= _DENSE_LEVELS or 8 * products.nnz > width**2 else products
