"""A factor by Householder QR of the rows themselves: always accurate, but dense and so slow."""

from collections import Counter
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import TaskReducer, keyed
from polars_fsel.scan.splitters import Splitter
from polars_fsel.stats.products.encoder import BatchEncoder
from polars_fsel.stats.products.folds import Fold, merge_folds, stacked
from polars_fsel.stats.products.gram import Gram
from polars_fsel.stats.products.terms import ONE, VALUE, Key

_CHEAP = 1e9  # rows × columns², a fraction of a second
_NEARLY_FIXED = 1e-4  # The share of a number's sum of squares that is left within levels.


def needs_householder(gram: Gram, cell_of: Callable[[Key], Key]) -> bool:
    """Whether a number interacts with several categoricals, one of which may nearly fix it.

    The preconditioner makes columns orthogonal within each level, but not across categoricals.
    Short tables get QR without the test, since there a few rows of a level can fix it by chance.
    """
    keys = list(gram.index)
    within = [key for key in keys if cell_of(key) not in (ONE, key)]
    if len({tuple(name for name, _ in cell_of(key)) for key in within}) < 2:
        return False
    if sum(gram.counts.values()) * len(keys) ** 2 <= _CHEAP:
        return True
    total = np.asarray(sum(map(gram.matrix, gram.counts)))
    squares: Counter[object] = Counter()
    explained: Counter[object] = Counter()
    for key in within:
        if any(part == VALUE for _, part in key):
            column, cell = gram.index[key], gram.index[cell_of(key)]
            term = tuple((name, part == VALUE) for name, part in key)
            squares[term] += total[column, column]
            explained[term] += total[column, cell] ** 2 / total[cell, cell]
    return any(explained[term] > (1 - _NEARLY_FIXED) * squares[term] for term in squares)


class HouseholderReducer(TaskReducer[dict[str, Fold], dict[str, Fold]]):
    """Each block's factor, with the keys and origins of a first scan."""

    def __init__(self, encoder: BatchEncoder, splitter: Splitter, first: Gram) -> None:
        self._encoder, self._splitter = encoder, splitter
        self._origins, self._index = first.origins, first.index
        self.columns = [*encoder.columns, *splitter.columns]
        self.needs_positions = splitter.by_position

    def empty(self) -> dict[str, Fold]:
        return {}

    def tasks(
        self, batch: Batch, total: dict[str, Fold]
    ) -> Iterator[Callable[[], dict[str, Fold]]]:
        for label, rows in self._splitter.partition(batch):
            for piece in rows.blas_pieces(len(self._index)):
                yield partial(keyed, label, partial(self._factor, piece))

    def _factor(self, piece: Batch) -> Fold:
        rows = self._encoder.encode(piece, self._origins).to_rows(self._index)
        return Fold(piece.height, stacked([rows], rotate=True))

    def merge(self, total: dict[str, Fold], later: dict[str, Fold]) -> dict[str, Fold]:
        return merge_folds(total, later)
