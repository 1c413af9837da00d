"""Sums over the rows of a batch, for each of the cells that the rows fall in."""

from functools import cached_property

import numpy as np

from polars_fsel.core.numerics import Array


class Segments:
    """Arranges rows so that each cell's lie together. Rows run along an array's last axis."""

    def __init__(self, codes: Array | None, height: int) -> None:
        """`codes` gives each row's cell, or −1 to leave it out. None puts all rows in cell 0."""
        self._order = None
        if codes is None:
            self.cells, self.sizes = np.zeros(1, np.intp), np.array([height])
        else:
            counts = np.bincount(codes + 1)
            # NumPy sorts narrow integers by radix.
            narrow = (codes + 1).astype(np.min_scalar_type(len(counts)))
            self._order = np.argsort(narrow, kind="stable")[counts[0] :]
            self.cells = np.flatnonzero(counts[1:])
            self.sizes = counts[1:][self.cells]
        self.starts = np.cumsum(self.sizes) - self.sizes
        self.are_long = len(self.cells) == 1 or height >= 2000 * len(self.cells)

    def arrange(self, values: Array) -> Array:
        return values if self._order is None else values.take(self._order, axis=-1)

    def spread(self, by_cell: Array) -> Array:
        return by_cell if len(self.cells) == 1 else np.repeat(by_cell, self.sizes, axis=-1)

    def sum(self, values: Array) -> Array:
        if len(self.cells) == 1 and values.dtype != bool:
            return np.asarray(np.einsum("...i->...", values)[..., None])
        return np.add.reduceat(values, self.starts, axis=-1, dtype=np.float64)

    def dot(self, left: Array, right: Array) -> Array:
        return _dot(left, right)[..., None] if len(self.cells) == 1 else self.sum(left * right)

    @cached_property
    def _spans(self) -> list[slice]:
        return list(map(slice, self.starts.tolist(), (self.starts + self.sizes).tolist()))

    def plain_sums(self, values: Array, other: Array | None) -> Array:
        """With d the values less their first: that first, Σd, Σd² and Σd·other, for long cells.

        This is the inner loop of most scores. It is kept to a few calls that release the GIL,
        since threads that wait for the GIL lose more than they gain.
        """
        sums = []
        for span in self._spans:
            x = values[..., span]
            d = np.subtract(x, x[..., :1], dtype=np.float64)
            squares = _dot(d, d)
            cross = squares if other is None else _dot(d, other[span])
            sums.append((x[..., 0], np.einsum("...i->...", d), squares, cross))
        return np.array(sums).reshape(len(sums), 4, -1).transpose(1, 2, 0)


def _dot(left: Array, right: Array) -> Array:
    return np.asarray(np.dot(left, right) if right.ndim == 1 else np.vecdot(left, right))
