"""Midranks, on the rows that have both the feature and the target."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Frame, every_series, floats, present, series
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import whole_columns
from polars_fsel.scan.keys import HeldGroups
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.binning import Coder, coder_for
from polars_fsel.stats.sample import take_sample

_BINS = 32  # So many keep 99.9% of the variance of the ranks.


def midranks(values: Array) -> Array:
    """Along the last axis. NaN and infinity stay as they are, to be reported as usual."""
    if not values.size:
        return np.zeros(values.shape)
    before = np.arange(0, values.size, values.shape[-1])[:, None]
    is_finite = np.isfinite(values)
    all_finite = is_finite.all()
    # Each row's order, as positions in the flat array. With any NaN, NumPy sorts far slower.
    order = np.argsort(values if all_finite else np.fmin(values, np.inf)).reshape(len(before), -1)
    order += before
    ordered = values.ravel()[order.ravel()]
    is_start = np.append(True, ordered[1:] != ordered[:-1])
    is_start[before] = True
    starts = np.flatnonzero(is_start)
    sizes = np.diff(starts, append=values.size)
    ranks = np.empty(order.shape)
    ranks.ravel()[order.ravel()] = np.repeat(starts + (sizes + 1) / 2, sizes)
    ranks -= before
    shaped = ranks.reshape(values.shape)
    return shaped if all_finite else np.where(is_finite, shaped, values)


def _midranks_again(ranks: Array) -> Array:
    """`midranks` of some of a column's midranks. Their whole parts order them without a sort."""
    if not np.isfinite(ranks).all():
        return midranks(ranks)
    places = ranks.astype(np.intp)
    counts = np.bincount(places)
    return np.asarray((np.cumsum(counts) - (counts - 1) / 2)[places])


def with_ranks(
    rows: pl.DataFrame, names: Sequence[str], held: HeldGroups | None = None
) -> pl.DataFrame:
    """With these columns ranked; within `held` groups, if any."""

    def ranks_of(name: str) -> Array:
        values = floats(series(rows, name))
        return midranks(values) if held is None else held.each(midranks, values)

    replaced = dict(zip(names, per_column(ranks_of, names, rows.height), strict=True))
    return pl.DataFrame(every_series(rows) | replaced)


def _with_target_reranked(rows: pl.DataFrame, kept: Array, source: Source) -> pl.DataFrame:
    """Some rows of a table of ranks, with a numeric target ranked again among them."""
    target, own = source.target, rows.filter(kept)
    if target is None or source.is_text(target):
        return own
    if source.held is None:
        ranks = _midranks_again(floats(series(own, target)))
    else:  # Held groups must keep their sizes until they are ranked.
        ranks = source.held.each(midranks, np.where(kept, floats(series(rows, target)), np.nan))
        ranks = ranks[kept]
    return pl.DataFrame(every_series(own) | {target: ranks})


def ranked(
    source: Source, names: Sequence[str], height: int, gap_is_class: Collection[str] = ()
) -> Iterator[Source]:
    """Runs of features, each as a source in which the numeric columns have become ranks.

    There is at least one, and all have the census of the whole.
    """
    assert source.target is not None
    keys = source.roles.get("group_by", [])
    for census, features, batch in whole_columns(source, names, height):
        masks = {n: None if n in gap_is_class else present(batch.column(n)) for n in features}
        used = list(dict.fromkeys([*features, source.target]))
        numbers = [name for name in used if not source.is_text(name)]
        ranks = Batch(with_ranks(batch.select(used + keys), numbers, source.held))
        # The target's ranks differ for a feature with gaps, so each of those runs alone.
        runs = [([name for name, mask in masks.items() if mask is None], None)]
        for run, mask in [*runs, *(([name], m) for name, m in masks.items() if m is not None)]:
            rows = ranks.select(list(dict.fromkeys([*run, source.target])) + keys)
            rows = rows if mask is None else _with_target_reranked(rows, mask, source)
            yield replace(source.in_memory(rows), features=run, census=census)


def roughly_ranked(source: Source, names: list[str], numbers: list[str], height: int) -> Source:
    """These features, with each of `numbers` as the midrank of its bin, so that it streams.

    A test only needs a bounded transform that keeps the order. Finding the bins takes one scan.
    """
    sample = take_sample(source, numbers, height, dict.fromkeys(numbers, _BINS))
    ranks = {name: _BinRanks.of(sample.values(name)) for name in numbers}
    dtypes = source.dtypes | dict.fromkeys(numbers, pl.Float64())
    schema = {name: dtypes[name] for name in (*names, *source.required)}

    def with_bin_ranks(part: Frame) -> pl.LazyFrame:
        used = part.lazy().select(cs.by_name(schema))
        # Unlike an expression's, this function reaches a process pool by plain pickle.
        return used.map_batches(partial(_recode, ranks), schema=schema, streamable=True)

    return replace(source.map_parts(with_bin_ranks), dtypes=dtypes, features=names)


class _BinRanks(NamedTuple):
    coder: Coder
    midranks: Array
    """By code."""

    @classmethod
    def of(cls, sample: pl.Series) -> _BinRanks:
        coder = coder_for(sample, _BINS)
        codes = coder.encode(sample)
        counts = np.bincount(codes.values, minlength=codes.size)[1:]
        return cls(coder, np.append(np.nan, np.cumsum(counts) - counts / 2))


def _recode(ranks: Mapping[str, _BinRanks], rows: pl.DataFrame) -> pl.DataFrame:
    columns = every_series(rows)
    for name, (coder, by_code) in ranks.items():
        columns[name] = pl.Series(by_code[coder.encode(columns[name]).values])
    return pl.DataFrame(columns)
