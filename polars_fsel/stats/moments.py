"""Counts, means and sums of squares of many columns, by group and by class."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import float_rows, floats
from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.groups import GroupKey, GroupSizes, key_table
from polars_fsel.scan.reducer import TaskReducer, Together
from polars_fsel.scan.source import Source
from polars_fsel.stats.segments import Segments

_TILE_CELLS = 131_072  # Small enough to stay in cache between passes.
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


class CellMoments(NamedTuple):
    """A cell is a group, or a class within a group."""

    moments: Moments
    rows: Array
    """Of each cell, those with gaps included."""
    group_of_cell: Array
    too_many_classes: bool


@dataclass
class _State:
    packed: Array
    """The fields of `Moments`, by (field, column, cell)."""
    rows: Array
    cells: dict[tuple[Any, ...], int] = field(default_factory=dict)
    """The place of each group's key, followed by the class."""
    first_column: int = 0
    too_many_classes: bool = False


class MomentReducer(TaskReducer[_State, _State]):
    """The moments of some columns, `paired` with another or split by `classes`, or neither."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        *,
        paired: str | None = None,
        classes: str | None = None,
        gap_is_class: bool = False,
    ) -> None:
        self._gap_is_class = gap_is_class
        self.names, self.paired, self.classes = list(names), paired, classes
        self._groups = source.roles.get("group_by", [])
        self._keys = self._groups + ([] if classes is None else [classes])
        self.columns = [*names, *([] if paired is None else [paired]), *self._keys]
        self._plain = source.are_plain(self.names)
        self.is_fast = self._plain and not self._groups and source.are_plain(self._keys)
        self._fields = 4 if paired is None else 8

    def empty(self) -> _State:
        return _State(np.zeros((self._fields, len(self.names), 0)), np.zeros(0))

    def tasks(self, batch: Batch, total: _State) -> Iterator[Callable[[], _State]]:
        if batch.height and not total.too_many_classes:
            width = max(1, _TASK_CELLS // batch.height)
            for first in range(0, len(self.names), width):
                yield partial(self._reduce_run, batch, first, self.names[first : first + width])

    def _reduce_run(self, batch: Batch, first: int, names: list[str]) -> _State:
        cells, segments = batch.shared(("segments", *self._keys), partial(self._segments, batch))
        paired = None if self.paired is None else floats(batch.column(self.paired))
        packed = _moments(_tiles(batch, names, self._plain), paired, segments)
        return _State(packed, segments.sizes * (first == 0), cells, first)

    def _segments(self, batch: Batch) -> tuple[dict[tuple[Any, ...], int], Segments]:
        codes, cells = batch.cells(self._keys) if self._keys else (None, [()])
        return dict(zip(cells, range(len(cells)), strict=True)), Segments(codes, batch.height)

    def merge(self, total: _State, later: _State) -> _State:
        if total.too_many_classes or later.too_many_classes:
            return replace(self.empty(), too_many_classes=True)
        known = total.cells
        places = [known.setdefault(cell, len(known)) for cell in later.cells]
        if len(known) > MAX_GROUPS + (not self._groups and (None,) in known):
            if self._groups:
                raise too_many_groups(self._keys)
            return replace(self.empty(), too_many_classes=True)
        if (new := len(known) - total.packed.shape[2]) > 0:
            total.packed = np.pad(total.packed, ((0, 0), (0, 0), (0, new)))
            total.rows = np.pad(total.rows, (0, new))
        total.rows[places] += later.rows
        own = total.packed[:, later.first_column : later.first_column + later.packed.shape[1]]
        earlier = own[:, :, places]
        if earlier[0].any():
            pooled = _pool(
                Moments(*earlier), Moments(*later.packed), paired=self.paired is not None
            )
            own[:, :, places] = pooled[: self._fields]
        else:  # As always for a frame of one batch.
            own[:, :, places] = later.packed
        return total

    def by_group(self, total: _State, groups: Mapping[GroupKey, int]) -> CellMoments:
        """With no classes, every group gets a cell."""
        if self.classes is None:
            packed, rows = (
                np.zeros((self._fields, len(self.names), len(groups))),
                np.zeros(len(groups)),
            )
            places = [groups[cell] for cell in total.cells]
            packed[:, :, places], rows[places] = total.packed, total.rows
            return CellMoments(Moments(*packed), rows, np.arange(len(groups)), False)
        cells = [cell for cell in total.cells if self._gap_is_class or cell[-1] is not None]
        places = [total.cells[cell] for cell in cells]
        return CellMoments(
            Moments(*total.packed[:, :, places]),
            total.rows[places],
            np.array([groups[cell[:-1]] for cell in cells], np.intp),
            total.too_many_classes,
        )


def scan_moments(
    source: Source, *reducers: MomentReducer
) -> tuple[Census, pl.DataFrame | None, list[CellMoments]]:
    """The census, the keys of the groups if there are any, and each reducer's moments. One scan."""
    keys = source.roles.get("group_by")
    sizes = [GroupSizes(keys)] if keys else []
    census, states = scan_with_census(source, Together(*reducers, *sizes))
    groups = {key: place for place, key in enumerate(states.pop() if keys else [()])}
    moments = [r.by_group(state, groups) for r, state in zip(reducers, states, strict=True)]
    return census, key_table(source, groups) if keys else None, moments


@np.errstate(all="ignore")
def _pool(a: Moments, b: Moments, *, paired: bool) -> Moments:
    """The moments of two sets of rows together, by Chan, Golub and LeVeque's update."""
    n = a.n + b.n
    share_of_b = b.n / np.maximum(n, 1)
    weight_of_gap = a.n * share_of_b

    def pool_side(a_side: Sequence[Array], b_side: Sequence[Array]) -> tuple[Array, ...]:
        (a_origin, a_offset, a_ss), (b_origin, b_offset, b_ss) = a_side, b_side
        origin = np.where(a.n > 0, a_origin, b_origin)
        gap = np.where(b.n > 0, (b_origin - origin) + (b_offset - a_offset), 0)  # of the means
        return gap, origin, a_offset + gap * share_of_b, a_ss + b_ss + gap * gap * weight_of_gap

    x_gap, *x = pool_side((a.origin, a.offset, a.ss), (b.origin, b.offset, b.ss))
    if not paired:
        return Moments(n, *x)
    y_gap, *y = pool_side((a.y_origin, a.y_offset, a.y_ss), (b.y_origin, b.y_offset, b.y_ss))
    return Moments._make([n, *x, *y, a.cross + b.cross + x_gap * y_gap * weight_of_gap])


def _tiles(batch: Batch, names: list[str], plain: bool) -> Iterator[Array]:
    """Columns as arrays that stay in cache. Long ones are read in place; short ones, together."""
    step = _TILE_CELLS // batch.height
    if step < 8:
        yield from [floats(batch.column(name)) for name in names]
    else:
        matrix = float_rows(batch.rows[names], plain)
        yield from (matrix[start : start + step] for start in range(0, len(names), step))


class _Sums(NamedTuple):
    """Of the deviations of some columns from their origins, by (column, cell)."""

    n: Array
    origin: Array
    sum: Array
    squares: Array

    @property
    def offset(self) -> Array:
        return np.asarray(self.sum / np.maximum(self.n, 1))

    @property
    def ss(self) -> Array:
        return np.asarray(np.maximum(self.squares - self.sum * self.offset, 0))


class _Deviations(NamedTuple):
    raw: Array
    values: Array
    """Less the origin, and 0 where missing."""
    has_gaps: bool
    sums: _Sums


@np.errstate(all="ignore")
def _moments(tiles: Iterator[Array], paired: Array | None, segments: Segments) -> Array:
    """The packed moments of the tiles' columns."""
    y = None if paired is None else _deviations(segments.arrange(paired), segments)
    complete: list[Array] = []
    gappy: list[Array] = []
    for tile in map(segments.arrange, tiles):
        if segments.are_long and not gappy:  # After one gap, expect more.
            sums = segments.plain_sums(tile, None if y is None else y.values)
            if not math.isnan(sums[1].sum()):
                complete.append(sums)
                continue
        gappy.append(_around_gaps(tile, y, segments))
    if not complete:
        return np.concatenate(gappy, axis=1)
    origin, total, squares, products = np.concatenate(complete, axis=1)
    x = _Sums(segments.sizes, origin, total, squares)
    return np.concatenate([_packed(x, None if y is None else y.sums, products), *gappy], axis=1)


def _packed(x: _Sums, y: _Sums | None = None, products: Array | float = 0) -> Array:
    fields = [x.n, x.origin, x.offset, x.ss]
    if y is not None:
        fields += [y.origin, y.offset, y.ss, products - x.sum * y.offset]
    packed = np.empty((len(fields), *np.atleast_2d(x.sum).shape))
    for place, values in enumerate(fields):
        packed[place] = values
    return packed


def _deviations(values: Array, segments: Segments) -> _Deviations:
    gaps = np.isnan(values)
    # From the largest value every difference is at most 0, so `fmin` zeroes just the gaps.
    origin = np.fmax.reduceat(values, segments.starts, axis=-1).astype(np.float64)
    deviations, n = values - segments.spread(origin), segments.sizes
    if has_gaps := bool(gaps.any()):
        np.fmin(deviations, 0, out=deviations)
        n = n - segments.sum(gaps)
    total = np.where(np.isinf(origin), np.nan, segments.sum(deviations))
    sums = _Sums(n, origin, total, segments.dot(deviations, deviations))
    return _Deviations(values, deviations, has_gaps, sums)


def _around_gaps(tile: Array, y: _Deviations | None, segments: Segments) -> Array:
    """Packed moments, with each column and y on the rows that have both."""
    x = _deviations(tile, segments)
    if y is None:
        return _packed(x.sums)
    if x.has_gaps:
        y = _deviations(y.raw + 0 * tile, segments)  # NaN wherever the tile has one.
    return _packed(x.sums, y.sums, segments.dot(x.values, y.values))
