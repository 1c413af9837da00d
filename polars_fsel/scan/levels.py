"""Numbering the distinct values of a column, batch after batch."""

import threading
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_fsel.core.columns import INTEGERS, kind_of, series
from polars_fsel.core.errors import LimitError, listing
from polars_fsel.core.numerics import Array

MAX_GROUPS = 1_000_000


def factorize(column: pl.Series) -> tuple[Array, list[Any]]:
    """Each row's position in a list of the column's distinct values. Missing is None."""
    if column.dtype == pl.String:
        column = column.cast(pl.Categorical(pl.Categories.random()))
    elif column.dtype.is_float():
        column = column.fill_nan(None)
    elif column.dtype.is_temporal():
        column = column.to_physical()
    if column.null_count() == len(column):
        return np.zeros(len(column), np.intp), [None][: len(column)]
    ids = column.to_physical() if kind_of(column.dtype) == "categorical" else column
    if ids.dtype == pl.Boolean:
        ids = ids.cast(pl.UInt8)
    low, high = 0, np.inf
    if type(ids.dtype) in INTEGERS:
        low, high = int(ids.min()), int(ids.max())  # type: ignore[arg-type]
    if high - low > max(len(ids), 4096):
        ids, low, high = ids.rank("dense"), 1, len(ids)
    slots = ids.fill_null(low).to_numpy().astype(np.intp) - low
    if ids.has_nulls():
        slots[ids.is_null().to_numpy()] = high - low + 1
    row = np.full(int(high - low) + 2, -1)
    row[slots] = np.arange(len(slots))
    used = row >= 0
    return (np.cumsum(used) - 1)[slots], column.gather(row[used]).to_list()


class Levels:
    """Gives each distinct value the next free code, and −1 to a missing one.

    Past `most` values it stops, and says so in `overflowed`.
    """

    def __init__(self, most: int = MAX_GROUPS) -> None:
        self.most = most
        self.overflowed = False
        self._codes: dict[Any, int] = {}
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return self.most + 1 if self.overflowed else len(self._codes)

    def values(self) -> list[Any]:
        return list(self._codes)

    def codes(self, column: pl.Series) -> Array:
        if not self.overflowed:
            local, values = factorize(column)
            with self._lock:
                known = self._codes
                codes = [-1 if v is None else known.setdefault(v, len(known)) for v in values]
                self.overflowed |= len(known) > self.most
            if not self.overflowed:
                return np.array(codes, np.intp)[local]
            self._codes = {}
        return np.full(len(column), -1)


class Pairs(Levels):
    """Codes for the pairs of two codes that occur."""

    def of(self, left: Array, right: Array) -> Array:
        return self.codes(pl.Series((left.astype(np.int64) << 32) | (right + 1)))

    def lefts(self) -> Array:
        return np.array(self.values(), np.int64) >> 32


class Groups:
    """Numbers the groups of `group_by=`. A missing key is a key like any other."""

    def __init__(self, names: Sequence[str], empty: pl.DataFrame) -> None:
        self._names = list(names)
        self._levels = [(Levels(), Pairs()) for _ in names]
        self.keys = empty

    def codes(self, batch: pl.DataFrame) -> Array:
        codes = np.zeros(batch.height, np.intp)
        for name, (levels, pairs) in zip(self._names, self._levels, strict=True):
            codes = pairs.of(codes, levels.codes(series(batch, name)))
            if levels.overflowed or pairs.overflowed:
                raise too_many_groups(self._names)
        row = np.zeros(len(self._levels[-1][1]), np.intp)
        row[codes] = np.arange(batch.height)
        self.keys = self.keys.vstack(batch[self._names][row[self.keys.height :]])
        return codes


def too_many_groups(names: Sequence[str]) -> LimitError:
    return LimitError(
        f"{listing(names)} would make more than {MAX_GROUPS:,} groups, which is the limit. "
        "Bin or merge the values first, or treat them as numbers"
    )
