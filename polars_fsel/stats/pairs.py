"""Correlations between two sets of columns, each pair on the rows that have both."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from polars_fsel.core.columns import ones_and_deviations, set_origins
from polars_fsel.core.numerics import Array
from polars_fsel.scan.source import Source, blas_blocks
from polars_fsel.scan.threads import threaded
from polars_fsel.scores.r2 import correlation


def deviation_blocks(source: Source, names: Sequence[str]) -> Iterator[Callable[[], Array]]:
    """One scan, as tasks that each give a block of the columns less their origins."""
    origins, plain = np.full(len(names), np.nan), source.are_plain(names)

    @np.errstate(all="ignore")
    def deviations(block: pl.DataFrame) -> Array:
        return ones_and_deviations(block, origins, plain)[1:]

    for batch in source.batches([*names, *source.unsuited_text()]):
        batch = batch[list(names)]
        set_origins(origins, batch, plain)
        for block in blas_blocks(batch, len(names)):
            yield partial(deviations, block)


@np.errstate(all="ignore")
def correlate(
    source: Source, left: Sequence[str], right: Sequence[str] | None = None
) -> tuple[Array, Array]:
    """r and n for each pair of `left` and `right` (by default, `left` again). One scan.

    A column with infinite values has NaN throughout.
    """
    names = list(dict.fromkeys([*left, *(right or ())]))
    size = len(left)
    # n, Σx, Σx², Σy, Σy² and Σxy. Without gaps, all but the last broadcast from one row or column.
    totals: list[Array] = [*np.zeros((5, 1, 1)), np.zeros((size, len(names)))]

    @np.errstate(all="ignore")
    def reduce(block: Callable[[], Array]) -> list[Array]:
        y = block()
        sums = np.einsum("ij->i", y)
        if not np.isnan(sums).any():
            squares, n = np.vecdot(y, y), np.full((1, 1), y.shape[1])
            sides = [sums[:size, None], squares[:size, None], sums[None], squares[None]]
            return [n, *sides, y[:size] @ y.T]
        gaps = np.isnan(y)
        y[gaps] = 0
        has, squares = 1.0 - gaps, y * y
        of_x = [y[:size] @ has.T, squares[:size] @ has.T]
        square = size == len(names)
        of_y = [a.T for a in of_x] if square else [has[:size] @ y.T, has[:size] @ squares.T]
        return [has[:size] @ has.T, *of_x, *of_y, y[:size] @ y.T]

    def add(parts: list[Array]) -> None:
        for index, part in enumerate(parts):
            if totals[index].shape == part.shape:
                totals[index] += part
            else:
                totals[index] = totals[index] + part

    if names:
        threaded(reduce, deviation_blocks(source, names), add)
    n, x, xx, y, yy, r = totals
    shape = r.shape
    for start in range(0, size, 256):  # In place and in strips, since the matrix can be huge.
        rows = slice(start, start + 256)
        count, sx, sxx, sy, syy = (a[rows] if len(a) > 1 else a for a in (n, x, xx, y, yy))
        cross = r[rows] - sx * sy / count
        r[rows] = correlation(cross, _ss(sx, sxx, count), _ss(sy, syy, count), count)
    n = np.broadcast_to(n, shape)
    if right is None:
        return r, n
    position = {name: index for index, name in enumerate(names)}
    columns = [position[name] for name in right]
    return r[:, columns], n[:, columns]


def _ss(total: Array, squares: Array, n: Array) -> Array:
    """A column that is constant on a pair's rows leaves only rounding, which counts as 0."""
    ss = squares - total**2 / n
    return np.where(ss <= 1e-13 * squares, 0, ss)
