"""A first look at columns that are too long to hold: what is needed to bin them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import polars as pl

from polars_fsel.core.columns import MAX_LABELS
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.distinct import DistinctReducer
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.reducer import Together
from polars_fsel.scan.source import Source

EXACT_ROWS = 1_000_000
_SAMPLE_ROWS = 250_000


class Sample(NamedTuple):
    census: Census
    rows: Batch
    """Spread over the whole table."""
    distinct: dict[str, pl.Series]
    """Each number's values, up to the count that matters, so that no rare label is missed."""


def take_sample(
    source: Source, names: Sequence[str], height: int, bins: Mapping[str, int | None]
) -> Sample:
    """Of these columns and the target. `bins` has the numbers among them. One scan."""
    stride = -(-height // min(_SAMPLE_ROWS, max(IN_MEMORY_CELLS // (len(names) + 1), 10_000)))
    limits = {name: MAX_GROUPS if n is None else max(n, MAX_LABELS) for name, n in bins.items()}
    both = Together(Collect(source, names, stride), DistinctReducer(limits, source.dtypes))
    census, (rows, distinct) = scan_with_census(source, both, height=height)
    return Sample(census, rows, {name: known.values for name, known in distinct.items()})
