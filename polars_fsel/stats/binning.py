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
from polars_fsel.scan.batch import Batch, Classes, factorize


class Codes(NamedTuple):
    """A column as integers below `size`, where 0 is missing."""

    values: Array
    size: int
    finite: bool = True
    """Whether the column had no infinite value."""

    @classmethod
    def of_classes(cls, classes: Classes) -> "Codes":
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


class ByOffset:
    """For integers in a range so narrow that they must be labels."""

    def __init__(self, low: int, high: int) -> None:
        self._below, self.size = np.uint8((low - 1) % 256), high - low + 2

    def encode(self, column: pl.Series) -> Codes:
        codes = (column.fill_null(0) if column.has_nulls() else column).to_numpy().astype(np.uint8)
        codes -= self._below  # Both sides wrap alike.
        if column.has_nulls():
            codes *= column.is_not_null().to_numpy()
        # Values from outside the range must not index past the table of counts.
        if codes.max(initial=0) >= self.size:
            codes = np.where(codes < self.size, codes, 0)
        return Codes(codes, self.size)


class ByEdges:
    """A value's class is the number of ascending `edges` that it reaches."""

    def __init__(self, edges: Array) -> None:
        self._edges, self.size = edges, len(edges) + 2

    def encode(self, column: pl.Series) -> Codes:
        from polars_fsel.stats.kernels import code_by_edges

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
        return Codes(codes, self.size, finite)


class Uncountable:
    """For a column with more distinct values than the limit. It tells only which are present."""

    def encode(self, column: pl.Series) -> Codes:
        kept = present(column)
        return Codes(np.ones(len(column), np.uint8) if kept is None else kept.astype(np.uint8), 2)


def classify(column: pl.Series, bins: int | None) -> Codes:
    """A whole column as classes."""
    if kind_of(column.dtype) == "categorical":
        return Codes.of_classes(factorize(column))
    return coder_for(column, bins).encode(column)


def as_numbers(rows: Batch, name: str) -> Array:
    """A number's values, or a category's codes, with NaN for a gap."""
    if kind_of(rows.column(name).dtype) == "numeric":
        return floats(rows.column(name))
    codes = Codes.of_classes(rows.classes(name)).values
    return np.where(codes, codes, np.nan)


def coder_for(column: pl.Series, bins: int | None) -> Coder:
    """The rule for a number, from all its values or a sample."""
    from polars_fsel.stats.kernels import bin_edges

    plenty = len(column) - column.null_count() >= MAX_LABELS * ROWS_PER_LABEL
    if plenty and type(column.dtype) in INTEGERS:
        low, high = int(column.min()), int(column.max())  # type: ignore[arg-type]
        if high - low < MAX_LABELS:
            return ByOffset(low, high)
    return ByEdges(bin_edges(np.sort(floats(column)), bins or 0))


def is_classes(column: pl.Series) -> bool:
    """Whether a column without gaps holds categories or labels."""
    if names_classes(column.dtype):
        return True
    values = floats(column)
    return all(are_labels(np.unique(part), len(values)) for part in (values[:200], values))
