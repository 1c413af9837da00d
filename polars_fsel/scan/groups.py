"""Reading the rows of each group of `group_by=`."""

import tempfile
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import polars as pl
import polars.selectors as cs
from scipy import sparse

from polars_fsel.core.columns import Frame, col, series, unused_name
from polars_fsel.core.numerics import Array, slices
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.keys import GroupReducer, Groups, HeldGroups, KeyIndex, as_key
from polars_fsel.scan.source import Source
from polars_fsel.scan.streaming import write_partitions

_MOST_SHARED = 50_000  # rows. A larger group is scored faster by itself.
_MOST_RESCANS = 8  # Writing the rows out once costs about as much as reading them so often.
_MOST_FILES = 64  # Each keeps a buffer while it is written.


def with_groups(source: Source, *, refuse_totals: bool = True) -> Source:
    """The source with its census and its groups. One scan, unless it has them."""
    if source.groups is not None:
        return source
    reducer = GroupReducer(source.roles["group_by"], source.dtypes)
    census, groups = scan_with_census(source, reducer, refuse_totals=refuse_totals)
    return replace(source.with_census(census), groups=groups)


def each_group(
    source: Source, *, together: bool, wanted: Array | None = None
) -> Generator[tuple[Array, Source]]:
    """A group's number, and a source of its rows that has the census of the whole.

    Small groups are collected, as many at a time as fit in memory. A large one streams alone.
    With `together`, many small ones come as one source of `HeldGroups`.
    """
    groups = source.groups
    assert groups is not None
    used = list(dict.fromkeys([*groups.keys.columns, *source.features, *source.required]))
    plain = replace(source, roles={}, groups=None)
    plain = plain.map_parts(lambda part: part.select(cs.by_name(used)))
    most_held = np.inf if source.is_in_memory else IN_MEMORY_CELLS / len(used)
    numbers = np.arange(len(groups)) if wanted is None else np.flatnonzero(wanted)
    for run, rows in _rows_of_runs(plain, groups, _runs(numbers, groups.sizes, most_held)):
        if groups.sizes[run[0]] > most_held:
            yield run, rows
            continue
        with_unusable = replace(rows, target=None)
        held = scan(with_unusable, Collect(with_unusable, used))
        if not source.is_in_memory:  # Rows are gathered far faster from one chunk.
            held = Batch(held.rows.rechunk())
        yield from _held_groups(replace(plain, executor=None), groups, run, held, together)


def _runs(numbers: Array, sizes: Array, most: float, most_shared: float = np.inf) -> list[Array]:
    """Groups in runs of about `most` rows. One with more, or more than `most_shared`, is alone."""
    is_alone = sizes[numbers] > min(most, most_shared)
    small = numbers[~is_alone]
    starts = np.flatnonzero(np.diff(np.cumsum(sizes[small]) // most)) + 1
    return [run for run in (*np.split(small, starts), *numbers[is_alone, None]) if len(run)]


def _rows_of_runs(
    source: Source, groups: Groups, runs: list[Array]
) -> Iterator[tuple[Array, Source]]:
    """Each run with a source of its rows. If that is in memory, it has the other rows too."""
    if source.is_in_memory or sum(map(len, runs[:1])) == len(groups):
        yield from ((run, source) for run in runs)
    elif len(runs) <= _MOST_RESCANS or not groups.is_scattered or source.executor is not None:
        for run in runs:
            yield run, source.map_parts(partial(_rows_of, groups.keys[run]))
    else:
        step = -(-len(runs) // _MOST_FILES)
        bundles = [runs[start : start + step] for start in range(0, len(runs), step)]
        with _partitioned(source, groups, list(map(np.concatenate, bundles))) as sources:
            for bundle, own in zip(bundles, sources, strict=True):
                yield from _rows_of_runs(own, groups, bundle) if step > 1 else [(bundle[0], own)]


def _rows_of(keys: pl.DataFrame, part: Frame) -> pl.LazyFrame:
    on = [
        col(name).fill_nan(None) if dtype.is_float() else col(name)
        for name, dtype in keys.schema.items()
    ]
    # The reader can apply a filter. Several keys need the join too.
    values = (series(keys, name).implode() for name in keys.columns)
    rows = part.lazy().filter(
        key.is_in(own, nulls_equal=True) for key, own in zip(on, values, strict=True)
    )
    if len(on) == 1:
        return rows
    return rows.join(keys.lazy(), on, "semi", nulls_equal=True, maintain_order="left")


@contextmanager
def _partitioned(source: Source, groups: Groups, sets: list[Array]) -> Iterator[list[Source]]:
    """A source for each set of groups, from temporary files that one scan writes."""
    names = groups.keys.columns
    label = unused_name("set", source.dtypes)
    labels = pl.Series(label, np.repeat(np.arange(len(sets)), list(map(len, sets))))
    lookup = groups.index.keys[np.concatenate(sets)].hstack([labels]).lazy()
    ours, theirs = [as_key(n, source.dtypes[n]) for n in names], groups.index.keys.columns
    with tempfile.TemporaryDirectory(prefix="polars_fsel-") as folder:
        for place, part in enumerate(source.parts):
            columns = cs.by_name(*part.collect_schema(), label)
            labelled = part.lazy().join(
                lookup, left_on=ours, right_on=theirs, nulls_equal=True, maintain_order="left"
            )
            write_partitions(labelled.select(columns), Path(folder, f"{place:09}"), label)
        files = (sorted(Path(folder).glob(f"*/{label}={i}/*")) for i in range(len(sets)))
        yield [
            replace(source, parts=(pl.scan_ipc(own, hive_partitioning=False, glob=False),))
            for own in files
        ]


def _held_groups(
    source: Source, groups: Groups, numbers: Array, held: Batch, together: bool
) -> Iterator[tuple[Array, Source]]:
    group_of_row, name = groups.numbers(held), unused_name("group", source.dtypes)
    every = _members(group_of_row, len(groups))
    if together and (groups.sizes != groups.usable).any():
        is_usable = held.rows.select(source.usable()).to_series().to_numpy()
        usable = _members(np.where(is_usable, group_of_row, len(groups)), len(groups) + 1)
    else:
        usable = every

    by_size = numbers[np.argsort(groups.usable[numbers], kind="stable")]
    for run in _runs(by_size, groups.sizes, IN_MEMORY_CELLS / held.rows.width, _MOST_SHARED):
        if together and len(run) > 1:
            own = np.arange(len(run))
            column = pl.Series(name, np.repeat(own, groups.usable[run]))
            rows = source.in_memory(held.rows[usable[run].indices].hstack([column]))
            keys, index = pl.DataFrame({name: own}), KeyIndex(pl.DataFrame({"0": own}))
            numbered = HeldGroups(keys, index, groups.sizes[run], groups.usable[run])
            yield run, replace(rows, roles={"group_by": [name]}, groups=numbered)
        else:
            gathered = held.rows[every[run].indices]
            for place, span in enumerate(slices(groups.sizes[run])):
                yield run[[place]], replace(source, parts=(gathered[span],))


def _members(group_of_row: Array, count: int) -> sparse.csr_array:
    """By (group, row). Making it sorts the rows by group in linear time."""
    rows = np.arange(len(group_of_row))
    return sparse.csr_array((np.ones(len(rows), bool), (group_of_row, rows)), (count, len(rows)))
