"""Sums over the rows of a batch, for each of the cells that the rows fall in."""

import numpy as np

from polars_fsel.core.numerics import Array


class Segments:
    """Arranges rows so that each cell's lie together. Rows run along an array's last axis."""

    def __init__(self, codes: Array | None, height: int) -> None:
        """`codes` gives each row's cell, and every cell has rows. None puts all rows in one."""
        self.sizes = np.array([height]) if codes is None else np.bincount(codes)
        self.count, self._order = len(self.sizes), None
        if codes is not None and self.count > 1:
            # NumPy sorts narrow integers by radix.
            self._order = np.argsort(codes.astype(np.min_scalar_type(self.count)), kind="stable")
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.are_long = self.count == 1 or height >= 2000 * self.count

    def arrange(self, values: Array) -> Array:
        return values if self._order is None else values.take(self._order, axis=-1)

    def spread(self, by_cell: Array) -> Array:
        return by_cell if self.count == 1 else np.repeat(by_cell, self.sizes, axis=-1)

    def sum(self, values: Array) -> Array:
        if self.count == 1 and values.dtype != bool:
            return np.asarray(np.einsum("...i->...", values)[..., None])
        return np.add.reduceat(values, self.starts, axis=-1, dtype=np.float64)

    def dot(self, left: Array, right: Array) -> Array:
        return _dot(left, right)[..., None] if self.count == 1 else self.sum(left * right)

    def plain_sums(self, values: Array, other: Array | None) -> Array:
        """With d the values less their first: that first, Σd, Σd² and Σd·other, for long cells.

        This is the inner loop of most scores. It is kept to a few calls that release the GIL,
        since threads that wait for the GIL lose more than they gain.
        """
        sums = []
        for span in map(slice, self.starts.tolist(), (self.starts + self.sizes).tolist()):
            x = values[..., span]
            d = np.subtract(x, x[..., :1], dtype=np.float64)
            squares = _dot(d, d)
            cross = squares if other is None else _dot(d, other[span])
            sums.append((x[..., 0], np.einsum("...i->...", d), squares, cross))
        return np.array(sums).reshape(len(sums), 4, -1).transpose(1, 2, 0)


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.dot(left, right) if right.ndim == 1 else np.vecdot(left, right))
