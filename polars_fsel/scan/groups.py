"""The groups of `group_by=`. A missing key is a key like any other."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, TypeAlias

import numpy as np
import polars as pl
import polars.selectors as cs

from polars_fsel.core.columns import Frame, col, series
from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.source import Source

GroupKey: TypeAlias = tuple[Any, ...]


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
    source: Source, census: Census, sizes: Counter[GroupKey]
) -> Iterator[tuple[pl.DataFrame, Source]]:
    """Each group's key, and a source of its rows that has the census of the whole.

    Small groups are collected, as many at a time as fit in memory. A large one streams alone.
    """
    keys, judged = source.roles["group_by"], replace(source.with_census(census), roles={})
    used = list(dict.fromkeys([*keys, *source.features, *source.required]))
    groups = sorted(sizes, key=sizes.__getitem__)
    table, counts = key_table(source, groups), np.array([sizes[key] for key in groups], np.int64)
    most = np.inf if source.is_in_memory else IN_MEMORY_CELLS / len(used)
    runs = np.where(counts > most, -1 - np.arange(len(counts)), np.cumsum(counts) // most)

    by = [col(k).fill_nan(None) if source.dtypes[k].is_float() else col(k) for k in keys]
    every = judged.map_parts(lambda part: part.select(cs.by_name(used)).with_columns(by))
    for run in np.unique(runs):
        chosen = table.filter(runs == run)
        rows = (
            every if chosen.height == table.height else every.map_parts(partial(_rows_of, chosen))
        )
        if run < 0:
            yield chosen, rows
            continue
        with_unusable = replace(rows, target=None)
        held = scan(with_unusable, Collect(with_unusable, used)).rows
        for group in held.partition_by(cs.by_name(keys)):
            yield group[keys].head(1), replace(judged, parts=(group,), executor=None)


def _rows_of(groups: pl.DataFrame, part: Frame) -> pl.LazyFrame:
    keys = groups.columns
    # The filter does nothing that the join does not, but the reader can apply it.
    near = [col(key).is_in(series(groups, key).implode(), nulls_equal=True) for key in keys]
    on = [col(key) for key in keys]
    rows = part.lazy().filter(near)
    return rows.join(groups.lazy(), on, "semi", nulls_equal=True, maintain_order="left")
