"""The groups of `group_by=`. A missing key is a key like any other."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Frame, col, series, unused_name
from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.core.numerics import Array, slices
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.source import Source

GroupKey: TypeAlias = tuple[Any, ...]

_MOST_SHARED = 50_000  # rows. A larger group is scored faster by itself.


class GroupSizes(TaskReducer[Counter[GroupKey], Counter[GroupKey]]):
    """Each group's rows, usable or not, so that a group without a target is still reported."""

    def __init__(self, keys: Sequence[str]) -> None:
        self.columns = keys

    def empty(self) -> Counter[GroupKey]:
        return Counter()

    def tasks(
        self, batch: Batch, total: Counter[GroupKey]
    ) -> list[Callable[[], Counter[GroupKey]]]:
        return [partial(self._count, batch.unfiltered)]

    def _count(self, batch: Batch) -> Counter[GroupKey]:
        codes, keys = batch.cells(self.columns)
        return Counter(dict(zip(keys, np.bincount(codes).tolist(), strict=True)))

    def merge(self, total: Counter[GroupKey], later: Counter[GroupKey]) -> Counter[GroupKey]:
        total.update(later)
        if len(total) > MAX_GROUPS:
            raise too_many_groups(self.columns)
        return total


def key_table(source: Source, groups: Iterable[GroupKey]) -> pl.DataFrame:
    """The groups' keys as columns of their own types."""
    names, keys = source.roles["group_by"], list(groups)
    columns = {}
    for place, name in enumerate(names):
        dtype = source.dtypes[name]
        values = pl.Series(
            [key[place] for key in keys], dtype=pl.Int64 if dtype.is_temporal() else dtype
        )
        columns[name] = values.cast(dtype)
    return pl.DataFrame(columns)


def each_group(
    source: Source, census: Census, sizes: Counter[GroupKey], *, together: bool
) -> Iterator[tuple[pl.DataFrame, Source]]:
    """A group's key, and a source of its rows that has the census of the whole.

    Small groups are collected, as many at a time as fit in memory, and come `together` if asked.
    A large one streams alone.
    """
    keys, judged = source.roles["group_by"], replace(source.with_census(census), roles={})
    used = list(dict.fromkeys([*keys, *source.features, *source.required]))
    table, counts = key_table(source, sizes), np.fromiter(sizes.values(), np.int64)
    most_held = np.inf if source.is_in_memory else IN_MEMORY_CELLS / len(used)
    runs = _runs(counts, most_held)

    by = [col(k).fill_nan(None) if source.dtypes[k].is_float() else col(k) for k in keys]
    every = judged.map_parts(lambda part: part.select(cs.by_name(used)).with_columns(by))
    for run in runs:
        rows = every if len(runs) == 1 else every.map_parts(partial(_rows_of, table[run]))
        if counts[run[0]] > most_held:
            yield table[run], rows
        else:
            with_unusable = replace(rows, target=None)
            held = scan(with_unusable, Collect(with_unusable, used))
            if not source.is_in_memory:  # Rows are gathered far faster from one chunk.
                held = Batch(held.rows.rechunk())
            yield from _held_groups(replace(judged, executor=None), held, keys, together)


def _runs(counts: Array, most: float, most_shared: float = np.inf) -> list[Array]:
    """Groups in runs of about `most` rows. One with more, or more than `most_shared`, is alone."""
    is_alone = counts > min(most, most_shared)
    small = np.flatnonzero(~is_alone)
    starts = np.flatnonzero(np.diff(np.cumsum(counts[small]) // most)) + 1
    return [
        run for run in (*np.split(small, starts), *np.flatnonzero(is_alone)[:, None]) if len(run)
    ]


def _held_groups(
    source: Source, held: Batch, keys: Sequence[str], together: bool
) -> Iterator[tuple[pl.DataFrame, Source]]:
    codes = held.cells(keys).codes
    counts, name = np.bincount(codes), unused_name("group", source.dtypes)
    numbered = pl.DataFrame({"code": codes}).with_row_index()
    members = numbered.group_by("code").all().sort("code")["index"]
    for run in _runs(counts, IN_MEMORY_CELLS / held.rows.width, _MOST_SHARED):
        rows = held.rows[members.gather(run).explode()]
        table = rows[list(keys)][np.cumsum(counts[run]) - 1]
        if together and len(run) > 1:
            numbers = pl.Series(name, np.repeat(np.arange(len(run)), counts[run]))
            own = source.in_memory(rows.hstack([numbers]))
            yield table, replace(own, roles={"group_by": [name]}, group_count=len(run))
            continue
        for place, span in enumerate(slices(counts[run])):
            yield table[place], replace(source, parts=(rows[span],))


def group_numbers(batch: Batch, by: Sequence[str]) -> Array:
    """Each row's group, given the `group_by` role of a source with a `group_count`."""
    (name,) = by
    return batch.column(name).to_numpy()


def _rows_of(groups: pl.DataFrame, part: Frame) -> pl.LazyFrame:
    keys = groups.columns
    # The reader can apply a filter. Several keys need the join too.
    near = [col(key).is_in(series(groups, key).implode(), nulls_equal=True) for key in keys]
    on = [col(key) for key in keys]
    rows = part.lazy().filter(near)
    if len(keys) == 1:
        return rows
    return rows.join(groups.lazy(), on, "semi", nulls_equal=True, maintain_order="left")
