"""Counts, means and sums of squares of many columns, by group and by class."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import float_rows, floats
from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.groups import GroupKey, GroupSizes, key_table
from polars_fsel.scan.reducer import TaskReducer, Together
from polars_fsel.scan.source import Source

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
    groups: int
    too_many_classes: bool = False

    def by_group(self, by_cell: Array, ufunc: np.ufunc = np.add, start: float = 0) -> Array:
        """From (column, cell) to (column, group), by a sum or another reduction."""
        slots = np.arange(len(by_cell))[:, None] * self.groups + self.group_of_cell
        reduced = np.full(len(by_cell) * self.groups, start, np.float64)
        ufunc.at(reduced, slots.ravel(), by_cell.ravel().astype(np.float64, copy=False))
        return reduced.reshape(len(by_cell), self.groups)

    def centred_means(self) -> Array:
        """Each cell's mean less its group's; 0 for an empty cell."""
        n, origin, offset = self.moments[:3]
        # Measured from one cell's origin, a shifted column keeps its digits.
        common = self.by_group(np.where(n > 0, origin, -np.inf), np.maximum, -np.inf)
        means = np.where(n > 0, (origin - common[:, self.group_of_cell]) + offset, 0)
        grand_mean = self.by_group(n * means) / np.maximum(self.by_group(n), 1)
        return np.where(n > 0, means - grand_mean[:, self.group_of_cell], 0)

    def smallest_class(self) -> Array:
        """Its rows, by (column, group)."""
        n = self.moments.n
        return self.by_group(np.where(n > 0, n, np.inf), np.minimum, np.inf)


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
        self.whole_frames = bool(self._groups)  # Pooling batches costs much if groups are many.
        self._fields = 4 if paired is None else 8

    def empty(self) -> _State:
        return _State(np.zeros((self._fields, len(self.names), 0)), np.zeros(0))

    def tasks(self, batch: Batch, total: _State) -> Iterator[Callable[[], _State]]:
        if batch.height and not total.too_many_classes:
            width = max(1, _TASK_CELLS // batch.height)
            for first in range(0, len(self.names), width):
                yield partial(self._reduce_run, batch, first, self.names[first : first + width])

    def _reduce_run(self, batch: Batch, first: int, names: list[str]) -> _State:
        codes, cells = batch.shared(self, partial(self._cells, batch))
        paired = None if self.paired is None else floats(batch.column(self.paired))
        packed = _moments(_tiles(batch, names, self._plain), paired, codes, len(cells))
        rows = (
            np.zeros(1) if first else np.bincount(codes) if self._keys else np.array([batch.height])
        )
        return _State(packed, rows, cells, first)

    def _cells(self, batch: Batch) -> tuple[Array, dict[tuple[Any, ...], int]]:
        codes, cells = batch.cells(self._keys) if self._keys else (np.zeros(0, np.intp), [()])
        return codes, dict(zip(cells, range(len(cells)), strict=True))

    def merge(self, total: _State, later: _State) -> _State:
        if total.too_many_classes or later.too_many_classes:
            return replace(self.empty(), too_many_classes=True)
        known = total.cells
        places: Any = slice(len(later.cells))
        if not known:
            known.update(later.cells)
        elif known != later.cells:
            places = np.array([known.setdefault(cell, len(known)) for cell in later.cells], np.intp)
        if len(known) > MAX_GROUPS + (not self._groups and (None,) in known):
            if self._groups:
                raise too_many_groups(self._keys)
            return replace(self.empty(), too_many_classes=True)
        if (new := len(known) - total.packed.shape[2]) > 0:
            total.packed = np.pad(total.packed, ((0, 0), (0, 0), (0, new)))
            total.rows = np.pad(total.rows, (0, new))
        total.rows[places] += later.rows
        own = total.packed[:, later.first_column : later.first_column + later.packed.shape[1]]
        earlier = own[:, :, places]  # It has no rows, if the frame is one batch.
        own[:, :, places] = _pool(earlier, later.packed) if earlier[0].any() else later.packed
        return total

    def by_group(self, total: _State, groups: Mapping[GroupKey, int]) -> CellMoments:
        """With no classes, every group gets a cell."""
        packed, rows, count = total.packed, total.rows, len(groups)
        if self.classes is None:
            if total.cells != groups:
                packed, rows = np.zeros((*packed.shape[:2], count)), np.zeros(count)
                places = [groups[cell] for cell in total.cells]
                packed[:, :, places], rows[places] = total.packed, total.rows
            return CellMoments(Moments(*packed), rows, np.arange(count), count)
        cells = [cell for cell in total.cells if self._gap_is_class or cell[-1] is not None]
        if len(cells) < len(total.cells):
            places = [total.cells[cell] for cell in cells]
            packed, rows = packed[:, :, places], rows[places]
        group_of_cell = np.array([groups[cell[:-1]] for cell in cells], np.intp)
        return CellMoments(Moments(*packed), rows, group_of_cell, count, total.too_many_classes)


def scan_moments(
    source: Source, *reducers: MomentReducer
) -> tuple[Census, pl.DataFrame | None, list[CellMoments]]:
    """The census, the keys of any groups that it found, and each reducer's moments. One scan."""
    keys = [] if source.group_count else source.roles.get("group_by", [])
    census, states = scan_with_census(source, Together(*reducers, *[GroupSizes(keys)] * bool(keys)))
    found: Collection[GroupKey] = (
        states.pop() if keys else [(n,) for n in range(source.group_count)] or [()]
    )
    groups = dict(zip(found, range(len(found)), strict=True))
    moments = [r.by_group(state, groups) for r, state in zip(reducers, states, strict=True)]
    return census, key_table(source, groups) if keys else None, moments


@np.errstate(all="ignore")
def _pool(first: Array, second: Array) -> Array:
    """The packed moments of two sets of rows together, by Chan, Golub and LeVeque's update."""
    a, b = Moments(*first), Moments(*second)
    n = a.n + b.n
    share_of_b = b.n / np.maximum(n, 1)
    weight_of_gap = a.n * share_of_b

    def pool_side(a_side: Sequence[Array], b_side: Sequence[Array]) -> tuple[Array, ...]:
        (a_origin, a_offset, a_ss), (b_origin, b_offset, b_ss) = a_side, b_side
        origin = np.where(a.n > 0, a_origin, b_origin)
        gap = np.where(b.n > 0, (b_origin - origin) + (b_offset - a_offset), 0)  # of the means
        return gap, origin, a_offset + gap * share_of_b, a_ss + b_ss + gap * gap * weight_of_gap

    x_gap, *x = pool_side((a.origin, a.offset, a.ss), (b.origin, b.offset, b.ss))
    if len(first) == 4:
        return np.array([n, *x])
    y_gap, *y = pool_side((a.y_origin, a.y_offset, a.y_ss), (b.y_origin, b.y_offset, b.y_ss))
    return np.array([n, *x, *y, a.cross + b.cross + x_gap * y_gap * weight_of_gap])


def _tiles(batch: Batch, names: list[str], plain: bool) -> Iterator[Array]:
    """Columns as arrays that stay in cache. Long ones are read in place; short ones, together."""
    step = _TILE_CELLS // batch.height
    if step < 8:
        yield from (floats(batch.column(name))[None] for name in names)
    else:
        matrix = float_rows(batch.rows[names], plain)
        yield from (matrix[start : start + step] for start in range(0, len(names), step))


@np.errstate(all="ignore")
def _moments(tiles: Iterator[Array], paired: Array | None, codes: Array, cells: int) -> Array:
    """The packed moments of the tiles' columns. `codes` gives each row's cell, of several."""
    sums: list[Array] = []
    y = None if paired is None or cells > 1 else _Deviations.of(paired[None])
    expects_no_gaps = cells == 1 and not (y and y.has_gaps)
    for tile in tiles:
        if expects_no_gaps and not (x := _Deviations.of(tile)).has_gaps:
            sums.append(x.sums(y))
        else:
            expects_no_gaps = False
            sums.append(_sums_by_cell(tile, paired, codes, cells))

    n, _, total, squares, *of_y = packed = np.concatenate(sums, axis=1)
    sides, rows = [(total, squares)], np.maximum(n, 1)
    if of_y:
        _, y_total, y_squares, products = of_y
        products -= total * y_total / rows
        sides.append((y_total, y_squares))
    for total, squares in sides:  # In place, these become the offset and the sum of squares.
        np.maximum(squares - total * (total / rows), 0, out=squares)
        total /= rows
    return packed


class _Deviations(NamedTuple):
    """Of a tile's columns from their first values. This needs no Numba, but has only one cell."""

    values: Array
    origin: Array
    total: Array
    squares: Array

    @classmethod
    def of(cls, tile: Array) -> "_Deviations":
        d = np.subtract(tile, tile[:, :1], dtype=np.float64)
        return cls(d, tile[:, 0], np.einsum("ij->i", d), np.vecdot(d, d))

    @property
    def has_gaps(self) -> bool:
        return math.isnan(self.total.sum())

    def sums(self, y: "_Deviations | None") -> Array:
        """As `sum_by_cell` gives them, by (field, column, cell)."""
        fields: list[Array | int] = [self.values.shape[1], self.origin, self.total, self.squares]
        if y is not None:
            fields += [y.origin, y.total, y.squares, np.dot(self.values, y.values[0])]
        sums = np.empty((len(fields), len(self.values), 1))
        for place, values in enumerate(fields):
            sums[place, :, 0] = values
        return sums


def _sums_by_cell(tile: Array, paired: Array | None, codes: Array, cells: int) -> Array:
    from polars_fsel.stats.kernels import sum_by_cell, sum_one_cell

    sums = np.zeros((len(tile), cells, 4 if paired is None else 8))
    tile, y = read_only(tile), read_only(np.zeros(0) if paired is None else paired)
    if cells == 1:
        sum_one_cell(tile, y, sums)
    else:
        sum_by_cell(tile, y, codes, sums)
    return sums.transpose(2, 0, 1)
