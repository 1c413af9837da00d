"""Counts, means and sums of squares of many columns, in one scan."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import float_rows, floats, present, series
from polars_fsel.core.numerics import Array
from polars_fsel.scan.levels import Groups, Levels, Pairs, too_many_groups
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import threaded
from polars_fsel.stats.segments import Segments

_TILE_CELLS = 131_072  # Small enough to stay in cache between passes.
_PLAIN = 4  # The number of sums that a tile without gaps needs.
_TASK_CELLS = 2_000_000


class Moments(NamedTuple):
    """Arrays by (column, cell). The y fields are there when columns are paired with another.

    A mean is `origin + offset`, where the origin is a value of the data. So a large shift costs
    no digits, and a constant has a sum of squares of exactly 0.
    """

    n: Array
    origin: Array
    offset: Array
    ss: Array
    y_origin: Array = np.empty(0)
    y_offset: Array = np.empty(0)
    y_ss: Array = np.empty(0)
    cross: Array = np.empty(0)


class Job:
    """The moments of some columns, `paired` with another or split by `classes`, or neither."""

    def __init__(
        self, columns: Sequence[str], *, paired: str | None = None, classes: str | None = None
    ) -> None:
        self.columns, self.paired, self.classes = list(columns), paired, classes
        self.levels = Levels()
        self._pairs = Pairs()
        self._totals = np.zeros((4 if paired is None else 8, len(columns), 1))
        self.moments = Moments(*self._totals)
        self.group_of_cell = np.zeros(1, np.intp)

    def segments(self, batch: pl.DataFrame, groups: Array | None, keep: Array | None) -> Segments:
        codes = groups
        if self.classes is not None:
            column = series(batch, self.classes)
            # A level seen only in rows without a target must not count as one.
            codes = self.levels.codes(column if keep is None else column.filter(keep))
            if keep is not None:
                codes, kept = np.full(batch.height, -1), codes
                codes[keep] = kept
            if groups is not None:
                codes = np.where(codes < 0, -1, self._pairs.of(groups, codes))
                if self._pairs.overflowed:
                    raise too_many_groups([self.classes])
        elif keep is not None:
            codes = np.where(keep, 0 if groups is None else groups, -1)
        return Segments(codes, batch.height)

    @np.errstate(all="ignore")
    def add(self, columns: slice, cells: Array, new: Array) -> None:
        """Merge a batch's moments by Chan, Golub and LeVeque's update."""
        self._grow(int(cells[-1]) + 1)
        old = self._totals[:, columns, cells]
        n = old[0] + new[0]
        share = new[0] / np.maximum(n, 1)
        gaps = []
        for origin in range(1, len(old) - 1, 3):
            offset, ss = origin + 1, origin + 2
            old[origin] = np.where(old[0] > 0, old[origin], new[origin])
            gap = np.where(new[0] > 0, (new[origin] - old[origin]) + (new[offset] - old[offset]), 0)
            old[offset] += gap * share
            old[ss] += new[ss] + gap * gap * old[0] * share
            gaps.append(gap)
        if self.paired is not None:
            old[7] += new[7] + gaps[0] * gaps[1] * old[0] * share
        old[0] = n
        self._totals[:, columns, cells] = old

    def finish(self, groups: int | None) -> None:
        if self.classes is None:
            self.group_of_cell = np.arange(1 if groups is None else groups)
        elif groups is None:
            self.group_of_cell = np.zeros(len(self.levels.values()), np.intp)
        else:
            self.group_of_cell = self._pairs.lefts()
        self._grow(len(self.group_of_cell))
        self.moments = Moments(*self._totals[:, :, : len(self.group_of_cell)])

    def _grow(self, cells: int) -> None:
        if (more := cells - self._totals.shape[2]) > 0:
            self._totals = np.pad(self._totals, ((0, 0), (0, 0), (0, more)))


def scan_moments(source: Source, jobs: Sequence[Job]) -> pl.DataFrame | None:
    """Fill the jobs from one scan. Returns the keys of the groups, if the source has groups."""
    keys = source.roles.get("group_by", [])
    groups = Groups(keys, source.empty(keys)[keys]) if keys else None
    names = [name for job in jobs for name in (*job.columns, job.classes) if name is not None]

    def tasks() -> Iterator[Callable[[], Callable[[], None]]]:
        read = names + keys + source.unsuited_text()
        in_place = not keys and source.are_plain(read)
        for batch in source.batches(read, every_row=True, in_place=in_place):
            codes = groups.codes(batch) if groups else None
            keep = None if source.target is None else present(series(batch, source.target))
            for job in jobs:
                segments = cache(partial(job.segments, batch, codes, keep))
                if len(job.columns) > 1:
                    segments()  # Shared by several tasks, which would each compute it.
                paired = None if job.paired is None else series(batch, job.paired)
                width = max(1, _TASK_CELLS // batch.height)
                for start in range(0, len(job.columns), width):
                    columns = slice(start, start + width)
                    tiles = _tiles(batch, own := job.columns[columns], source.are_plain(own))
                    yield partial(_reduce, job, columns, tiles, paired, segments)

    threaded(lambda task: task(), tasks(), lambda merge: merge())
    for job in jobs:
        job.finish(groups.keys.height if groups else None)
    return groups.keys if groups else None


def _tiles(batch: pl.DataFrame, names: list[str], plain: bool) -> Iterator[Array]:
    """Columns as arrays that stay in cache. Long ones are read in place; short ones, together."""
    step = _TILE_CELLS // batch.height
    if step < 8:
        yield from [floats(series(batch, name)) for name in names]
    else:
        matrix = float_rows(batch[names], plain)
        yield from (matrix[start : start + step] for start in range(0, len(names), step))


@np.errstate(all="ignore")
def _reduce(
    job: Job,
    columns: slice,
    tiles: Iterator[Array],
    paired: pl.Series | None,
    get_segments: Callable[[], Segments],
) -> Callable[[], None]:
    """Reduce tiles to moments. Returns the merge, which must run on the scanning thread."""
    segments = get_segments()
    if not len(segments.cells):
        return lambda: None
    y = None if paired is None else segments.arrange(floats(paired))
    whole_y = None if y is None else _centre(y, segments)
    other, plain, parts = None if whole_y is None else whole_y.values, segments.are_long, []
    for tile in tiles:
        tile = segments.arrange(tile)
        if plain:
            sums = segments.plain_sums(tile, other)
            plain = not math.isnan(sums[1].sum())  # After one gap, expect more.
        parts.append(sums if plain else _sums_around_gaps(tile, y, whole_y, segments))
    # The tiles without gaps come first, and all share their counts and their sums of y.
    simple = [part for part in parts if len(part) == _PLAIN]
    new = np.zeros((8, sum(part.shape[1] for part in parts), len(segments.cells)))
    new[0] = segments.sizes
    if whole_y is not None:
        new[4:7] = np.array([whole_y.origin, whole_y.sum, whole_y.squares])[:, None]
    start = sum(part.shape[1] for part in simple)
    if simple:
        new[[1, 2, 3, 7], :start] = np.concatenate(simple, axis=1)
    if len(simple) < len(parts):
        new[:, start:] = np.concatenate(parts[len(simple) :], axis=1)
    new = new[:4] if y is None else new
    n = np.maximum(new[0], 1)
    if y is not None:
        new[7] -= new[2] * new[5] / n
    for total in range(2, len(new) - 1, 3):
        new[total + 1] = np.maximum(new[total + 1] - new[total] ** 2 / n, 0)
        new[total] /= n
    return partial(job.add, columns, segments.cells, new)


class _Centred(NamedTuple):
    values: Array  # less the origin, and 0 where missing
    gaps: Array | None
    n: Array
    origin: Array
    sum: Array
    squares: Array


def _centre(values: Array, segments: Segments) -> _Centred:
    gaps = np.isnan(values)
    # From the largest value every difference is at most 0, so `fmin` zeroes just the gaps.
    origin = np.fmax.reduceat(values, segments.starts, axis=-1).astype(np.float64)
    centred = values - segments.spread(origin)
    n = segments.sizes
    if has_gaps := gaps.any():
        np.fmin(centred, 0, out=centred)
        n = n - segments.sum(gaps)
    total = np.where(np.isinf(origin), np.nan, segments.sum(centred))
    squares = segments.dot(centred, centred)
    return _Centred(centred, gaps if has_gaps else None, n, origin, total, squares)


def _sums_around_gaps(
    tile: Array, y: Array | None, whole_y: _Centred | None, segments: Segments
) -> Array:
    """The fields of `Moments` as raw sums, each column and y on the rows that have both."""
    x = _centre(tile, segments)
    fields = [x.n, x.origin, x.sum, x.squares]
    if y is not None and whole_y is not None:
        other = whole_y if x.gaps is None else _centre(y + 0 * tile, segments)
        fields += [other.origin, other.sum, other.squares, segments.dot(x.values, other.values)]
    sums = np.zeros((8, *np.atleast_2d(x.sum).shape))
    for index, values in enumerate(fields):
        sums[index] = values
    return sums
