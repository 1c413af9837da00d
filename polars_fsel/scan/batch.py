"""A run of rows, as the driver hands it to reducers."""

import threading
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np
import polars as pl

from polars_fsel.core.columns import col, floats, kind_of, series
from polars_fsel.core.numerics import Array
from polars_fsel.scan.classes import Classes, factorize, number_pairs

_FEW_CLASSES = 150


class Keys(NamedTuple):
    """The same for the combinations of several columns' values."""

    codes: Array
    values: pl.DataFrame
    """Its columns are named by position."""


class Batch:
    """Rows, and what has been worked out from them. Reducers on several threads may share it."""

    def __init__(self, rows: pl.DataFrame, start: int = 0) -> None:
        self.start = start
        """How many usable rows came before; in earlier parts too, if the reducer asks."""
        self.height = rows.height
        self.usable: Array | None = None
        """Which of the unfiltered rows these are; None if all."""
        self._rows = rows
        self._parent: Batch | None = None
        self._index: Array | slice = slice(None)
        self._inherits_classes = False
        self._shared: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, threading.Lock] = {}

    def __reduce__(self) -> tuple[type[Batch], tuple[pl.DataFrame, int]]:
        return Batch, (self.rows, self.start)

    @property
    def rows(self) -> pl.DataFrame:
        return self._rows if self._parent is None else self.shared("rows", self._gather)

    @property
    def unfiltered(self) -> Batch:
        """The rows as they were read, with those that the call cannot use."""
        return self._parent if self.usable is not None and self._parent is not None else self

    def keep_usable(self, mask: Array) -> Batch:
        child = self.take(mask)
        child.start, child.usable = self.start, mask
        return child

    def column(self, name: str) -> pl.Series:
        return series(self.rows, name)

    def select(self, names: Sequence[str]) -> pl.DataFrame:
        rows = self.rows
        return rows if rows.columns == names else rows[list(names)]

    def take(self, index: Array | slice, *, inherit_classes: bool = False) -> Batch:
        """The rows in a slice, a mask or an array of positions. They are gathered on first use.

        With `inherit_classes`, a column of few classes lists all of this batch's, present or not.
        That is faster, and suits parts of a batch whose results are put together again.
        """
        child = Batch(self._rows)
        child._parent, child._index, child._inherits_classes = self, index, inherit_classes
        if isinstance(index, slice):
            child.height = len(range(self.height)[index])
        else:
            child.height = int(np.count_nonzero(index)) if index.dtype == bool else len(index)
        return child

    def pieces(self, rows: int) -> list[Batch]:
        """Equal runs of about so many rows."""
        count = max(round(self.height / rows), 1)
        if count == 1:
            return [self] * (self.height > 0)
        step = -(-self.height // count)
        starts = range(0, self.height, step)
        return [self.take(slice(start, start + step), inherit_classes=True) for start in starts]

    def blas_pieces(self, width: int) -> list[Batch]:
        """Runs of rows to hand BLAS: few enough to stay in cache, where that is possible."""
        rows = min(max(1_000_000 // max(width, 1), 2048), 50_000)
        return (self._with_nan() if self.height > max(rows, 20_000) else self).pieces(rows)

    def _with_nan(self) -> Batch:
        """The same, with NaN for null in floats, which Polars then hands to NumPy far faster."""
        floats_ = (c for c in self.rows.get_columns() if c.has_nulls() and c.dtype.is_float())
        if not (filled := [col(column.name).fill_null(np.nan) for column in floats_]):
            return self
        child = self.take(slice(None), inherit_classes=True)
        child.shared("rows", lambda: self.rows.with_columns(filled))
        return child

    def classes(self, name: str) -> Classes:
        return self.shared(("classes", name), partial(self._classes, name))

    def keys(self, names: Sequence[str]) -> Keys:
        return self.shared(("keys", *names), partial(self._keys, names))

    def shared[T](self, key: Hashable, compute: Callable[[], T]) -> T:
        """`compute()`, once for all who ask by this key."""
        with self._locks.setdefault(key, threading.Lock()):
            if key not in self._shared:
                self._shared[key] = compute()
        return cast(T, self._shared[key])

    def _gather(self) -> pl.DataFrame:
        assert self._parent is not None
        rows, index = self._parent.rows, self._index
        if isinstance(index, np.ndarray) and index.dtype == bool:
            return rows.filter(pl.Series(index))
        return rows[index]

    def _classes(self, name: str) -> Classes:
        if self._parent is None:
            return factorize(self.column(name))
        codes, values = self._parent.classes(name)
        codes = codes[self._index]
        if self._inherits_classes and len(values) <= _FEW_CLASSES:
            return Classes(codes, values)
        used = np.bincount(codes, minlength=len(values)) > 0
        if used.all():
            return Classes(codes, values)
        return Classes((np.cumsum(used) - 1)[codes], values.filter(used))

    def _keys(self, names: Sequence[str]) -> Keys:
        first, *others = columns = [self.classes(name) for name in names]
        codes, values = first.codes, [first.values]
        for other in others:
            codes, firsts = number_pairs(codes, other.codes, len(other.values))
        if others:
            values = [column.values.gather(column.codes[firsts]) for column in columns]
        return Keys(codes, pl.DataFrame([own.alias(str(i)) for i, own in enumerate(values)]))


def checksum_of(column: pl.Series) -> int:
    """A sum over rows, which tells one set of them from another."""
    column = column.cast(pl.String if kind_of(column.dtype) == "categorical" else pl.Float64)
    return int((column.hash().to_numpy() % 2**32).sum())


def weights_of(batch: Batch, name: str | None) -> Array:
    return np.ones(batch.height) if name is None else np.array(floats(batch.column(name)))
