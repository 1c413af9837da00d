"""A first look at columns that are too long to hold: what is needed to bin them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from polars_fsel.core.columns import MAX_LABELS, present, series, without_gaps
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect, sample_of
from polars_fsel.scan.distinct import DistinctReducer
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.reducer import ColumnReducer, Together
from polars_fsel.scan.source import Source

EXACT_ROWS = 1_000_000
_SAMPLE_ROWS = 250_000
_SPARSE = 0.05  # A column that fills less of the sample than this is sampled again.


class Sample(NamedTuple):
    census: Census
    rows: Batch
    """Spread over the whole table."""
    distinct: dict[str, pl.Series]
    """Each number's values, up to the count that matters, so that no rare label is missed."""
    sparse: dict[str, tuple[pl.DataFrame, int]]
    """For a column that is mostly missing: more of the rows that have it, and their stride."""

    def values(self, name: str, beside: str | None = None) -> pl.Series:
        """What to bin a number by; perhaps the target, on the rows that have another column."""
        rows, stride = self.sparse.get(beside or name, (self.rows.rows, None))
        values = series(rows, name)
        if beside is not None and (kept := present(series(rows, beside))) is not None:
            values = values.filter(kept)
        return values if stride == 1 else pl.concat([values, self.distinct[name]])

    def has_gaps(self, name: str) -> bool:
        return name in self.sparse or present(self.rows.column(name)) is not None


def take_sample(
    source: Source, names: Sequence[str], height: int, bins: Mapping[str, int | None]
) -> Sample:
    """Of these columns and the target. `bins` has the numbers among them.

    One scan, and another if a column is nearly always missing.
    """
    size = min(_SAMPLE_ROWS, max(IN_MEMORY_CELLS // (len(names) + 1), 10_000))
    stride = -(-height // size)
    limits = {name: MAX_GROUPS if n is None else max(n, MAX_LABELS) for name, n in bins.items()}
    both = Together(Collect(source, names, stride), DistinctReducer(limits, source.dtypes))
    census, (rows, found) = scan_with_census(source, both, height=height)
    distinct = {name: known.values for name, known in found.items()}

    strides = {}
    for name in dict.fromkeys([*names, *source.required]):
        count = len(without_gaps(rows.column(name)))
        is_binned = bins.get(name) or (source.target is not None and bins.get(source.target))
        is_empty = name in distinct and distinct[name].is_empty()
        if count < _SPARSE * size and stride > 1 and is_binned and not is_empty:
            strides[name] = max(int(stride * count / (2 * _SPARSE * size)), 1)
    more = scan(source.with_census(census), _PresentRows(source, strides)) if strides else {}
    return Sample(census, rows, distinct, {n: (pl.concat(more[n]), strides[n]) for n in strides})


class _PresentRows(ColumnReducer[list[pl.DataFrame]]):
    """For each column, it and the target on a sample of the rows that have it."""

    def __init__(self, source: Source, strides: Mapping[str, int]) -> None:
        super().__init__(list(strides), source.required)
        self._required, self._dtypes, self._strides = source.required, source.dtypes, strides
        self.needs_positions = max(strides.values()) > 1

    def _read(self, name: str) -> list[str]:
        return list(dict.fromkeys([name, *self._required]))

    def empty_column(self, name: str) -> list[pl.DataFrame]:
        return [pl.DataFrame(schema={n: self._dtypes[n] for n in self._read(name)})]

    def reduce_column(self, batch: Batch, name: str) -> list[pl.DataFrame]:
        rows = sample_of(batch, self._strides[name])
        if (kept := present(batch.column(name))) is not None:
            rows = rows[kept[rows]]
        return [batch.select(self._read(name))[rows]]

    def merge_column(
        self, total: list[pl.DataFrame], later: list[pl.DataFrame]
    ) -> list[pl.DataFrame]:
        total += later
        return total
