"""Midranks, on the rows that have both the feature and the target."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
import polars as pl

from polars_fsel.core.columns import col, every_series, floats, present, series
from polars_fsel.core.numerics import Array
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.binning import coder_for
from polars_fsel.stats.sample import survey

_BINS = 32  # So many keep 99.9% of the variance of the ranks.


def midranks(column: pl.Series) -> Array:
    """NaN stays NaN, and so does infinity stay infinite, to be reported like any other."""
    values = floats(column)
    order = np.argsort(values)
    ordered = values[order]
    starts = np.flatnonzero(np.append(True, ordered[1:] != ordered[:-1]))
    sizes = np.diff(starts, append=len(values))
    ranks = np.empty(len(values))
    ranks[order] = np.repeat(starts + (sizes + 1) / 2, sizes)
    return np.where(np.isfinite(values), ranks, values)


def with_ranks(block: pl.DataFrame, names: Sequence[str]) -> pl.DataFrame:
    ranks = per_column(lambda name: midranks(series(block, name)), names, block.height)
    replaced = dict(zip(names, ranks, strict=True))
    return pl.DataFrame(every_series(block) | replaced)


def ranked(source: Source, names: Sequence[str], height: int) -> Iterator[tuple[list[str], Source]]:
    """Runs of features, each as a source in which the numeric columns have become ranks."""
    assert source.target is not None
    watched = source.unsuited_text()
    for block_names in source.blocks(names, height) or [[]]:
        block = source.whole(block_names + watched)
        watched = []
        masks = {name: present(series(block, name)) for name in block_names}
        # The target's ranks differ for a feature with gaps, so each of those runs alone.
        runs = [([name for name, mask in masks.items() if mask is None], None)]
        for run, mask in [*runs, *(([name], m) for name, m in masks.items() if m is not None)]:
            columns = list(dict.fromkeys([*run, source.target]))
            rows = block[columns] if mask is None else block[columns].filter(mask)
            rows = with_ranks(rows, [name for name in columns if not source.is_text(name)])
            if run:
                yield run, Source(rows, dict(rows.schema), source.target, run)


def roughly_ranked(source: Source, names: list[str], numbers: list[str], height: int) -> Source:
    """These features, with each of `numbers` as the midrank of its bin, so that it streams.

    A test only needs a bounded transform that keeps the order. Finding the bins takes one scan.
    """
    sample, distinct = survey(source, numbers, height, _BINS)
    ranks = [
        col(name).map_batches(
            _bin_ranks(pl.concat([series(sample, name), distinct[name]])),
            pl.Float64,
            is_elementwise=True,
        )
        for name in numbers
    ]
    dtypes = source.dtypes | dict.fromkeys(numbers, pl.Float64())
    return Source(source.frame.lazy().with_columns(ranks), dtypes, source.target, names)


def _bin_ranks(sample: pl.Series) -> Callable[[pl.Series], pl.Series]:
    coder = coder_for(sample, _BINS)
    counts = np.bincount(coder.encode(sample), minlength=coder.size)[1:]
    ranks = np.append(np.nan, np.cumsum(counts) - counts / 2)
    return lambda column: pl.Series(ranks[coder.encode(column.alias(""))])
