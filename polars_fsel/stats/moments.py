"""Counts, means and sums of squares of many columns, by group and by class."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import float_rows, floats
from polars_fsel.core.limits import MAX_GROUPS, too_many_groups
from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.keys import Groups, KeyIndex
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.source import Source
lazy from polars_fsel.stats.kernels import sum_by_cell, sum_one_cell

_TILE_CELLS = 131_072  # Small enough to stay in cache between passes.
_TASK_CELLS = 2_000_000
_ONE_CELL = pl.DataFrame({"0": [0]})


class Moments(NamedTuple):
    """Arrays by (column, cell). The y fields are there when columns are paired with another.

    A mean is `origin + offset`, where the origin lies among the data, unless 0 does as well. So
    a large shift costs no digits, and a constant has a sum of squares of exactly 0.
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
class MomentState:
    packed: Array
    """The fields of `Moments`, by (field, column, cell)."""
    rows: Array
    cells: KeyIndex = field(default_factory=KeyIndex)
    """A cell's key is its group's, followed by the class."""
    first_column: int = 0
    too_many_classes: bool = False


class MomentReducer(TaskReducer[MomentState, MomentState]):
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
        self.keys = self._groups + ([] if classes is None else [classes])
        self.columns = [*names, *([] if paired is None else [paired]), *self.keys]
        self._plain = source.are_plain(self.names)
        self.is_fast = self._plain and source.are_plain(self.keys)
        # Held groups cannot have more cells than the rows that are already in memory.
        self._most_cells = MAX_GROUPS if source.held is None else math.inf
        self._fields = 4 if paired is None else 8

    def empty(self) -> MomentState:
        return MomentState(np.zeros((self._fields, len(self.names), 0)), np.zeros(0))

    def tasks(self, batch: Batch, total: MomentState) -> Iterator[Callable[[], MomentState]]:
        if not batch.height or not self.names or total.too_many_classes:
            return
        width = max(1, _TASK_CELLS // batch.height)
        for first in range(0, len(self.names), width):
            yield partial(self._reduce_run, batch, first, self.names[first : first + width])

    def _reduce_run(self, batch: Batch, first: int, names: list[str]) -> MomentState:
        codes, cells = batch.keys(self.keys) if self.keys else (np.zeros(0, np.intp), _ONE_CELL)
        packed = _moments(_tiles(batch, names, self._plain), self.y_of(batch), codes, cells.height)
        rows = packed[0, 0] * (not first)  # The other runs of columns have the same rows.
        if not first and rows.sum() < batch.height:
            rows = np.bincount(codes) if self.keys else np.array([batch.height])
        return MomentState(packed, rows, KeyIndex(cells), first)

    def y_of(self, batch: Batch) -> Array:
        """The paired column; empty if there is none."""
        return read_only(np.zeros(0) if self.paired is None else floats(batch.column(self.paired)))

    def add_cells(self, total: MomentState, cells: pl.DataFrame) -> Array | None:
        """Their places in the total; or None if they are past the limit, which it then notes."""
        places, count = total.cells.add(cells), len(total.cells)
        has_gap = count > MAX_GROUPS and not self._groups and total.cells.keys["0"].has_nulls()
        if count - has_gap > self._most_cells:
            if self.classes is None:
                raise too_many_groups(self.keys)
            total.too_many_classes = True
            return None
        if new := count - len(total.rows):
            total.rows = np.append(total.rows, np.zeros(new))
        return places

    def merge(self, total: MomentState, later: MomentState) -> MomentState:
        is_full = total.too_many_classes or later.too_many_classes
        if is_full or (places := self.add_cells(total, later.cells.keys)) is None:
            return replace(self.empty(), too_many_classes=True)
        if new := len(total.cells) - total.packed.shape[2]:
            total.packed = np.pad(total.packed, ((0, 0), (0, 0), (0, new)))
        total.rows[places] += later.rows
        own = total.packed[:, later.first_column : later.first_column + later.packed.shape[1]]
        cells = slice(None) if later.cells.keys is total.cells.keys else places
        earlier = own[:, :, cells]  # It has no rows, if the frame is one batch.
        own[:, :, cells] = _pool(earlier, later.packed) if earlier[0].any() else later.packed
        return total

    def by_group(self, total: MomentState, groups: Groups | None) -> CellMoments:
        """With no classes, every group gets a cell."""
        packed, rows, keys = total.packed, total.rows, total.cells.keys
        count, group_of_cell = 1, np.zeros(len(rows), np.intp)
        if groups is not None:
            count, group_of_cell = len(groups), groups.index.find(keys[:, : len(self._groups)])
        if self.classes is None:
            if not np.array_equal(group_of_cell, np.arange(count)):
                packed, rows = (_placed(own, group_of_cell, count) for own in (packed, rows))
            return CellMoments(Moments(*packed), rows, np.arange(count), count)
        if len(rows) and not self._gap_is_class and (classes := keys.to_series(-1)).has_nulls():
            kept = classes.is_not_null().to_numpy()
            packed, rows, group_of_cell = packed[:, :, kept], rows[kept], group_of_cell[kept]
        return CellMoments(Moments(*packed), rows, group_of_cell, count, total.too_many_classes)


def _placed(values: Array, places: Array, count: int) -> Array:
    """The values at these places along the last axis, and 0 at the others."""
    if not len(places):
        return np.zeros((*values.shape[:-1], count))
    sources = np.full(count, -1)
    sources[places] = np.arange(len(places))
    placed = values.take(sources, axis=-1)  # Far faster than assigning to the places.
    placed[..., sources < 0] = 0
    return placed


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
def _moments(tiles: Iterator[Array], paired: Array, codes: Array, cells: int) -> Array:
    """The packed moments of the tiles' columns. `codes` gives each row's cell, of several."""
    sums: list[Array] = []
    y = _Deviations.of(paired[None]) if len(paired) and cells == 1 else None
    expects_no_gaps = tries_zero = cells == 1 and not (y and y.has_gaps)
    for tile in tiles:
        if tries_zero and (x := _Deviations.from_zero(tile)).kept_digits:
            sums.append(x.sums(y))
            continue
        tries_zero = False
        if expects_no_gaps and not (x := _Deviations.of(tile)).has_gaps:
            sums.append(x.sums(y))
        else:
            expects_no_gaps = False
            sums.append(_sums_by_cell(tile, paired, codes, cells))
    return centre(np.concatenate(sums, axis=1))


@np.errstate(all="ignore")
def centre(sums: Array) -> Array:
    """Turn sums, by field first, into packed moments in place."""
    n, _, total, squares, *of_y = sums
    sides, rows = [(total, squares)], np.maximum(n, 1)
    if of_y:
        _, y_total, y_squares, products = of_y
        products -= total * y_total / rows
        sides.append((y_total, y_squares))
    for total, squares in sides:  # These become the offset and the sum of squares.
        np.maximum(squares - total * (total / rows), 0, out=squares)
        total /= rows
    return sums


class _Deviations(NamedTuple):
    """Of a tile's columns from their first values. This needs no Numba, but has only one cell."""

    values: Array
    origin: Array
    total: Array
    squares: Array

    @classmethod
    def of(cls, tile: Array) -> _Deviations:
        d = np.subtract(tile, tile[:, :1], dtype=np.float64)
        return cls(d, tile[:, 0], np.einsum("ij->i", d), np.vecdot(d, d))

    @classmethod
    def from_zero(cls, tile: Array) -> _Deviations:
        """It spares a copy, but only suits columns whose spread is not far below their mean."""
        d = tile.astype(np.float64, copy=False)
        return cls(d, np.zeros(len(d)), np.einsum("ij->i", d), np.vecdot(d, d))

    @property
    def kept_digits(self) -> bool:
        """Whether centring would cost at most two digits."""
        lost = self.total**2 / self.values.shape[1]
        return bool(((lost <= 0.99 * self.squares) & (self.squares < np.inf)).all())

    @property
    def has_gaps(self) -> bool:
        return math.isnan(self.total.sum())

    def sums(self, y: _Deviations | None) -> Array:
        """As `sum_by_cell` gives them, by (field, column, cell)."""
        fields: list[Array | int] = [self.values.shape[1], self.origin, self.total, self.squares]
        if y is not None:
            fields += [y.origin, y.total, y.squares, np.dot(self.values, y.values[0])]
        sums = np.empty((len(fields), len(self.values), 1))
        for place, values in enumerate(fields):
            sums[place, :, 0] = values
        return sums


def _sums_by_cell(tile: Array, paired: Array, codes: Array, cells: int) -> Array:
    sums = np.zeros((len(tile), cells, 8 if len(paired) else 4))
    if cells == 1:
        sum_one_cell(read_only(tile), paired, sums)
    else:
        sum_by_cell(read_only(tile), paired, codes, sums)
    return sums.transpose(2, 0, 1)
