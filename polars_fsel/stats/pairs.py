"""Correlations between two sets of columns: on the rows that have both, or with gaps filled."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial, reduce
from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.source import Source
from polars_fsel.stats.grouped_moments import scan_moments
from polars_fsel.stats.moments import MomentReducer
from polars_fsel.stats.origins import common_origins, fill_origins, ones_and_deviations, zero_gaps
from polars_fsel.stats.stacks import means_of

_KEPT = 1e-6  # The least share of a sum of squares that centring may leave.
_RUN_CELLS = 120_000  # So many values stay in cache.
_LEAST_RUN = 2048  # rows. Over fewer, adding up the products costs more than the cache saves.


class Correlations(NamedTuple):
    """Arrays by (left, right). A column with infinite values has NaN throughout."""

    r: Array
    n: Array
    doubtful: Sequence[tuple[int, int]] = ()
    """The pairs whose shared rows lie so far from the origins that r has lost its digits."""


@dataclass
class _Sums:
    """Of deviations from `origins`: x is a left column, and y any column.

    Without gaps, all but `xy` broadcast from one row or one column.
    """

    n: Array
    x: Array
    xx: Array
    y: Array
    yy: Array
    xy: Array
    own: Array
    """Each column's count, sum and sum of squares on all the rows that have it."""
    origins: Array = field(default_factory=lambda: np.zeros(0))
    """Only sums that are to be merged or shifted need them."""

    @classmethod
    @np.errstate(all="ignore")
    def of(cls, rows: Array, lefts: int, *, filled: bool = False) -> _Sums:
        """From a row of ones and then the deviations by (column, row), or a stack of those.

        It overwrites their gaps.
        """
        y, height = rows[..., 1:, :], rows.shape[-1]
        if np.isnan(squares := np.vecdot(y, y)).any():
            # Gaps take several passes, which are faster over runs of rows that stay in cache.
            runs = np.array_split(y, max(min(y.size // _RUN_CELLS, height // _LEAST_RUN), 1), -1)
            return reduce(cls.add, (cls._around_gaps(run, lefts, filled) for run in runs))
        products = rows[..., : lefts + 1, :] @ rows.mT
        sums, xy = products[..., 0, 1:], products[..., 1:, 1:]
        n = np.full((1, 1), float(height))
        own = np.array([np.full(sums.shape, height), sums, squares])
        x, xx = sums[..., :lefts, None], squares[..., :lefts, None]
        return cls(n, x, xx, sums[..., None, :], squares[..., None, :], xy, own)

    @classmethod
    def about_means(cls, stack: Array) -> _Sums:
        """Of every pair of columns, in each group of a stack."""
        count, width, height = stack.shape
        rows = np.ones((count, 1 + width, height))
        np.subtract(stack, means_of(stack), out=rows[:, 1:])
        return cls.of(rows, width)

    @classmethod
    def _around_gaps(cls, y: Array, lefts: int, filled: bool) -> _Sums:
        has, squares = (~zero_gaps(y)).astype(np.float64), y * y

        def products(left: Array, right: Array) -> Array:
            return np.asarray(left[..., :lefts, :] @ right.mT)

        def by_pair(values: Array) -> tuple[Array, Array]:
            """Each side's sum over the rows that the other side has."""
            ours = products(values, has)
            return ours, ours.mT.copy() if lefts == y.shape[-2] else products(has, values)

        x, y_sums = by_pair(y)
        xx, yy = np.zeros((2, 1, 1)) if filled else by_pair(squares)
        own = np.array([np.einsum("...j->...", side) for side in (has, y, squares)])
        return cls(products(has, has), x, xx, y_sums, yy, products(y, y), own)

    def add(self, other: _Sums) -> _Sums:
        """In place. Both must be of deviations from the same values."""
        for name in ("n", "x", "xx", "y", "yy", "xy", "own"):
            ours, theirs = getattr(self, name), getattr(other, name)
            in_place = ours if ours.shape == theirs.shape else None
            setattr(self, name, np.add(ours, theirs, out=in_place))
        return self

    def shifted(self, by: Array) -> _Sums:
        """The sums once `by` is added to each column's deviations."""
        dx, dy, n = by[: len(self.xy), None], by[None], self.n
        x, y = self.x + dx * n, self.y + dy * n
        xx, yy = self.xx + dx * (self.x + x), self.yy + dy * (self.y + y)
        count, total, squares = self.own
        own = np.array([count, total + by * count, squares + by * (2 * total + by * count)])
        return _Sums(n, x, xx, y, yy, self.xy + dx * y + dy * self.x, own, self.origins - by)


class PairReducer(TaskReducer[_Sums, Correlations]):
    def __init__(
        self,
        source: Source,
        left: Sequence[str],
        right: Sequence[str] | None = None,
        *,
        filled: bool = False,
    ) -> None:
        """`right` is by default `left` again. With `filled`, a gap holds its column's mean."""
        self._filled = filled
        self.columns = list(dict.fromkeys([*left, *(right or ())]))
        self._lefts, self._right, self._plain = len(left), right, source.are_plain(self.columns)

    def empty(self) -> _Sums:
        n, x, xx, y, yy = np.zeros((5, 1, 1))
        width = len(self.columns)
        xy, own = np.zeros((self._lefts, width)), np.zeros((3, width))
        return _Sums(n, x, xx, y, yy, xy, own, np.full(width, np.nan))

    def tasks(self, batch: Batch, total: _Sums) -> Iterator[Callable[[], _Sums]]:
        if self.columns:
            if np.isnan(total.origins).any():
                total.origins = fill_origins(total.origins, batch.select(self.columns), self._plain)
            for piece in batch.blas_pieces(len(self.columns)):
                yield partial(self._multiply, piece, total.origins)

    @np.errstate(all="ignore")
    def _multiply(self, piece: Batch, origins: Array) -> _Sums:
        rows = ones_and_deviations(piece.select(self.columns), origins, self._plain)
        return replace(_Sums.of(rows, self._lefts, filled=self._filled), origins=origins)

    @np.errstate(all="ignore")
    def merge(self, total: _Sums, later: _Sums) -> _Sums:
        total.origins, shift = common_origins(total.origins, later.origins)
        return total.add(later.shifted(shift) if shift.any() else later)

    @np.errstate(all="ignore")
    def finish(self, total: _Sums) -> Correlations:
        r, sides = total.xy, (total.n, total.x, total.xx, total.y, total.yy)
        count, sums, squares = total.own
        doubtful: list[tuple[int, int]] = []
        means, own_ss = sums / count, _ss(sums, squares, count)
        for start in range(0, len(r), 256):  # In place and in strips, since the matrix can be huge.
            rows = slice(start, start + 256)
            n, x, xx, y, yy = (side[rows] if len(side) > 1 else side for side in sides)
            if self._filled:  # About each column's own mean, a gap adds nothing to a product.
                x_mean, x_ss = means[: len(r)][rows, None], own_ss[: len(r)][rows, None]
                cross = r[rows] - x_mean * y - means * (x - x_mean * n)
                r[rows] = pearson_r(cross, x_ss, own_ss, count)
            else:
                r[rows] = _pairwise_r(r[rows], n, x, xx, y, yy)
                if len(total.n) > 1:  # There are gaps.
                    lost = _has_lost_digits(n, x, xx, y, yy)
                    doubtful += (np.argwhere(lost) + np.array([start, 0])).tolist()
        n = np.broadcast_to(total.n, r.shape)
        if self._right is None:
            return Correlations(r, n, doubtful)
        place = {name: index for index, name in enumerate(self.columns)}
        columns = [place[name] for name in self._right]
        return Correlations(r[:, columns], n[:, columns])


def pairwise_correlations(source: Source, names: Sequence[str]) -> Correlations:
    """Of each pair, on the rows that have both. One scan, and another if digits were lost."""
    census, (r, n, doubtful) = scan_with_census(source, PairReducer(source, names))
    partners: dict[int, list[int]] = {}
    for left, right in doubtful:
        if left < right:
            partners.setdefault(left, []).append(right)
    if partners:  # Moments centre each pair on its own rows.
        source = source.with_census(census)
        reducers = [
            MomentReducer(source, [names[i] for i in rights], paired=names[left])
            for left, rights in partners.items()
        ]
        for (left, rights), cells in zip(
            partners.items(), scan_moments(source, *reducers)[2], strict=True
        ):
            m = cells.moments
            r[left, rights] = r[rights, left] = pearson_r(m.cross, m.ss, m.y_ss, m.n)[:, 0]
    return Correlations(r, n)


@np.errstate(all="ignore")
def stacked_correlations(stack: Array) -> Correlations:
    """`pairwise_correlations` in each group of a stack, by (group, left, right)."""
    sums = _Sums.about_means(stack)
    sides = sums.n, sums.x, sums.xx, sums.y, sums.yy
    r = _pairwise_r(sums.xy, *sides)
    if sums.n.size > 1:  # There are gaps.
        lost = np.triu(_has_lost_digits(*sides), 1)
        for left in np.flatnonzero(lost.any(axis=(0, 2))):
            groups, rights = np.nonzero(lost[:, left])
            pairs = np.stack([stack[groups, left], stack[groups, rights]], axis=1)
            pairs[np.isnan(pairs).any(axis=1, keepdims=True).repeat(2, axis=1)] = np.nan
            # Now both have the same gaps, so each is centred on the rows that they share.
            own = _Sums.about_means(pairs)
            again = _pairwise_r(own.xy, own.n, own.x, own.xx, own.y, own.yy)[:, 0, 1]
            r[groups, left, rights] = r[groups, rights, left] = again
    return Correlations(r, np.broadcast_to(sums.n, r.shape))


def filled_correlations(
    source: Source, left: Sequence[str], right: Sequence[str] | None = None
) -> Correlations:
    """With each gap holding its column's mean. One scan."""
    return scan(source, PairReducer(source, left, right, filled=True))


@np.errstate(all="ignore")
def pearson_r(cross: Array, x_ss: Array, y_ss: Array, n: Array) -> Array:
    """Pearson's r from sums about the means: NaN where undefined, as for a constant."""
    r = np.where((x_ss == 0) | (y_ss == 0), np.nan, cross / np.sqrt(x_ss) / np.sqrt(y_ss))
    r = np.where(np.abs(r) > 1 - 1e-14, np.sign(r), r)
    return np.where((n > 1) & np.isfinite(x_ss + y_ss), r, np.nan)


def _pairwise_r(xy: Array, n: Array, x: Array, xx: Array, y: Array, yy: Array) -> Array:
    return pearson_r(xy - x * y / n, _ss(x, xx, n), _ss(y, yy, n), n)


def _has_lost_digits(n: Array, x: Array, xx: Array, y: Array, yy: Array) -> Array:
    lost = (x * x > (1 - _KEPT) * n * xx) | (y * y > (1 - _KEPT) * n * yy)
    return np.asarray(lost & (n > 1))


def _ss(total: Array, squares: Array, n: Array) -> Array:
    """A column that is constant on a pair's rows leaves only rounding, which counts as 0."""
    ss = squares - total**2 / n
    return np.where(ss <= 1e-13 * squares, 0, ss)
