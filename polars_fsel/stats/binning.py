"""The one way that a column becomes classes.

Labels and categories are their own classes. Any other number with more than `bins` distinct
values goes to bin ⌊bins · (midrank − ½)/n⌋, so equal values share a bin.
"""

from typing import Protocol

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    INTEGERS,
    MAX_LABELS,
    ROWS_PER_LABEL,
    are_labels,
    floats,
    kind_of,
    present,
)
from polars_fsel.core.numerics import Array
from polars_fsel.scan.levels import MAX_GROUPS, Levels


class Coder(Protocol):
    """Turns a column into codes below `size`, where 0 is missing."""

    finite: bool

    @property
    def size(self) -> int: ...

    def encode(self, column: pl.Series) -> Array: ...


class ByValue:
    finite = True

    def __init__(self) -> None:
        self._levels = Levels()

    @property
    def size(self) -> int:
        return len(self._levels) + 1

    def encode(self, column: pl.Series) -> Array:
        codes = self._levels.codes(column) + 1
        return codes.astype(np.uint8 if self.size <= 256 else np.uint32)


class ByOffset:
    """For integers in a range so narrow that they must be labels."""

    finite = True

    def __init__(self, low: int, high: int) -> None:
        self._below, self.size = np.uint8((low - 1) % 256), high - low + 2

    def encode(self, column: pl.Series) -> Array:
        codes = (column.fill_null(0) if column.has_nulls() else column).to_numpy().astype(np.uint8)
        codes -= self._below  # Both sides wrap alike.
        if column.has_nulls():
            codes *= column.is_not_null().to_numpy()
        # Values from outside the range must not index past the table of counts.
        return codes if codes.max(initial=0) < self.size else np.where(codes < self.size, codes, 0)


class ByEdges:
    """A value's class is the number of ascending `edges` that it reaches."""

    def __init__(self, edges: Array) -> None:
        self._edges, self.size, self.finite = edges, len(edges) + 2, True

    def encode(self, column: pl.Series) -> Array:
        from polars_fsel.stats.kernels import code_by_edges

        values = floats(column).view()
        if self.size <= 256:
            codes = np.empty(len(values), np.uint8)
            values.flags.writeable = False  # One array type, so one compilation.
            finite = code_by_edges(values, self._edges, codes)
        else:
            order = np.argsort(values)  # Searching in order stays in cache.
            codes = np.empty(len(values), np.uint32)
            codes[order] = np.searchsorted(self._edges, values[order], "right") + 1
            codes[np.isnan(values)] = 0
            finite = not np.isinf(values).any()
        if not finite:
            self.finite = False
        return codes


class Uncountable:
    """For a column with more distinct values than the limit. It tells only which are present."""

    finite, size = True, MAX_GROUPS + 2

    def encode(self, column: pl.Series) -> Array:
        kept = present(column)
        return np.ones(len(column), np.uint8) if kept is None else kept.astype(np.uint8)


def coder_for(column: pl.Series, bins: int | None) -> Coder:
    if kind_of(column.dtype) == "categorical":
        return ByValue()
    plenty = len(column) - column.null_count() >= MAX_LABELS * ROWS_PER_LABEL
    if plenty and type(column.dtype) in INTEGERS:
        low, high = int(column.min()), int(column.max())  # type: ignore[arg-type]
        if high - low < MAX_LABELS:
            return ByOffset(low, high)
    ordered = np.sort(floats(column))
    ordered = ordered[: ordered.searchsorted(np.nan)]
    n, changes = len(ordered), ordered[1:] != ordered[:-1]
    distinct = np.count_nonzero(changes) + 1
    if bins is None or distinct <= max(bins, MAX_LABELS):
        edges = ordered[1:][changes]
        if bins is None or distinct <= bins or are_labels(np.append(ordered[0], edges), n):
            return ByEdges(edges)
    # A bin starts in the run of equal values at its quantile, or just after that run.
    marks = np.arange(n, n * bins, n)
    pivots = ordered[marks // bins]
    twice_midrank = ordered.searchsorted(pivots) + ordered.searchsorted(pivots, "right")
    return ByEdges(
        np.where(bins * twice_midrank >= 2 * marks, pivots, np.nextafter(pivots, np.inf))
    )
