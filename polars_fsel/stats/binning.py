"""The one way that a column becomes classes.

Labels and categories are their own classes. Any other number with more than `bins` distinct
values goes to bin ⌊bins · (midrank − ½)/n⌋, so equal values share a bin.
"""

from typing import NamedTuple, Protocol

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    INTEGERS,
    MAX_LABELS,
    ROWS_PER_LABEL,
    are_labels,
    floats,
    kind_of,
    names_classes,
    present,
)
from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.classes import Classes, factorize
lazy from polars_fsel.stats.kernels import bin_edges, code_by_edges, write_low_bytes


class Codes(NamedTuple):
    """A column as integers below `size`, where 0 is missing."""

    values: Array
    size: int
    infinite: Array = np.zeros(0, np.intp)
    """The rows with an infinite value."""

    @classmethod
    def of_classes(cls, classes: Classes) -> Codes:
        known = classes.values.is_not_null().to_numpy()
        size = int(known.sum()) + 1
        return cls((np.cumsum(known) * known).astype(code_type(size))[classes.codes], size)


def code_type(size: int) -> type[np.integer]:
    return np.uint8 if size <= 256 else np.uint32 if size < 2**32 else np.int64


class Coder(Protocol):
    """A fixed rule from values to classes, the same in every batch and part."""

    def encode(self, column: pl.Series) -> Codes: ...


class ByLevel:
    """For text."""

    def __init__(self, levels: pl.Series) -> None:
        self._enum = pl.Enum(levels.drop_nulls())
        self._size = len(levels) - levels.null_count() + 1

    def encode(self, column: pl.Series) -> Codes:
        codes = column.cast(self._enum, strict=False).to_physical().cast(pl.UInt32) + 1
        return Codes(codes.fill_null(0).to_numpy().astype(code_type(self._size)), self._size)


class ByOffset(NamedTuple):
    """For integers in a range so narrow that they must be labels."""

    low: int
    high: int

    @classmethod
    def of(cls, column: pl.Series) -> tuple[ByOffset, Array] | None:
        """The rule, if it suits, and the column's low bytes, which its codes are made from."""
        plenty = len(column) - column.null_count() >= MAX_LABELS * ROWS_PER_LABEL
        if not plenty or type(column.dtype) not in INTEGERS:
            return None
        low_bytes, low, high = _bytes_and_range(column)
        return (cls(low, high), low_bytes) if high - low < MAX_LABELS else None

    def encode(self, column: pl.Series) -> Codes:
        if column.null_count() == len(column):
            return Codes(np.zeros(len(column), np.uint8), self.high - self.low + 2)
        low_bytes, low, high = _bytes_and_range(column)
        if low < self.low or high > self.high:  # Such values would index past a table of counts.
            column = column.set(~column.is_between(self.low, self.high), None)
        return self.codes(column, low_bytes)

    def codes(self, column: pl.Series, low_bytes: Array) -> Codes:
        low_bytes -= np.uint8((self.low - 1) % 256)  # Both sides wrap alike.
        if column.has_nulls():
            low_bytes *= column.is_not_null().to_numpy()
        return Codes(low_bytes, self.high - self.low + 2)


def _bytes_and_range(column: pl.Series) -> tuple[Array, int, int]:
    """Each integer's low byte, and the least and greatest. They must not all be null."""
    out = np.empty(len(column), np.uint8)
    filled = column.fill_null(column.max()) if column.has_nulls() else column
    return out, *write_low_bytes(filled.to_numpy(), out)


class ByEdges:
    """A value's class is the number of ascending `edges` that it reaches."""

    def __init__(self, edges: Array) -> None:
        self._edges, self.size = edges, len(edges) + 2

    @classmethod
    def of(cls, column: pl.Series, bins: int | None) -> ByEdges:
        return cls(bin_edges(np.sort(floats(column)), bins or 0))

    def encode(self, column: pl.Series) -> Codes:
        values = read_only(floats(column))
        if self.size <= 256:
            codes = np.empty(len(values), np.uint8)
            finite = code_by_edges(values, self._edges, codes)
        else:
            order = np.argsort(values)  # Searching in order stays in cache.
            codes = np.empty(len(values), np.uint32)
            codes[order] = np.searchsorted(self._edges, values[order], "right") + 1
            codes[np.isnan(values)] = 0
            finite = not np.isinf(values).any()
        if finite:
            return Codes(codes, self.size)
        return Codes(codes, self.size, np.flatnonzero(np.isinf(values)))


class Uncountable:
    """For a column with more distinct values than the limit. It tells only which are present."""

    def encode(self, column: pl.Series) -> Codes:
        kept = present(column)
        return Codes(np.ones(len(column), np.uint8) if kept is None else kept.astype(np.uint8), 2)


def classify(column: pl.Series, bins: int | None) -> Codes:
    """A whole column as classes."""
    if kind_of(column.dtype) == "categorical":
        return Codes.of_classes(factorize(column))
    if (found := ByOffset.of(column)) is not None:
        return found[0].codes(column, found[1])
    return ByEdges.of(column, bins).encode(column)


def as_numbers(rows: Batch, name: str) -> Array:
    """A number's values, or a category's codes, with NaN for a gap."""
    if kind_of(rows.column(name).dtype) == "numeric":
        return floats(rows.column(name))
    codes = Codes.of_classes(rows.classes(name)).values
    return np.where(codes, codes, np.nan)


def coder_for(column: pl.Series, bins: int | None) -> Coder:
    """The rule for a number, from all its values or a sample."""
    return ByEdges.of(column, bins) if (found := ByOffset.of(column)) is None else found[0]


def is_classes(column: pl.Series) -> bool:
    """Whether a column without gaps holds categories or labels."""
    if names_classes(column.dtype):
        return True
    values = floats(column)
    return all(are_labels(np.unique(part), len(values)) for part in (values[:200], values))
