"""A first look at columns that are too long to hold: what is needed to bin them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from polars_fsel.core.columns import MAX_LABELS, present, without_gaps
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.distinct import DistinctReducer
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.reducer import Together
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
    sparse: dict[str, tuple[Batch, int]]
    """For a column that is mostly missing: more of the rows that have it, and their stride."""

    def values(self, name: str, beside: str | None = None) -> pl.Series:
        """What to bin a number by; perhaps the target, on the rows that have another column."""
        rows, stride = self.sparse.get(beside or name, (self.rows, None))
        values = rows.column(name)
        if beside is not None and (kept := present(rows.column(beside))) is not None:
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
    again = [Collect(source, [name], own, having=name) for name, own in strides.items()]
    more = scan(source.with_census(census), Together(*again)) if again else []
    sparse = {name: (own, strides[name]) for name, own in zip(strides, more, strict=True)}
    return Sample(census, rows, distinct, sparse)
