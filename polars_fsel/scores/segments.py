"""Sums over the rows of a batch, for each of the cells that the rows fall in."""

import numpy as np

from polars_fsel.numerics import Array


class Segments:
    """Arranges rows so that each cell's lie together. Arrays hold one column to a row.

    A few long segments are summed one by one, with calls that release the GIL; many short
    ones, all at once.
    """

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
        self._spans = None
        if len(self.cells) == 1 or height >= 2000 * len(self.cells):
            bounds = zip(self.starts.tolist(), self.sizes.tolist(), strict=True)
            self._spans = [slice(start, start + size) for start, size in bounds]

    def arrange(self, values: Array) -> Array:
        return values if self._order is None else values.take(self._order, axis=1)

    def subtract(self, values: Array, origins: Array) -> Array:
        if self._spans is None:
            return np.asarray(values - np.repeat(origins, self.sizes, axis=1))
        out = np.empty(values.shape)
        for cell, span in enumerate(self._spans):
            np.subtract(values[:, span], origins[:, cell, None], out=out[:, span])
        return out

    def sum(self, values: Array) -> Array:
        if self._spans is None or values.dtype == bool:
            return np.add.reduceat(values, self.starts, axis=1, dtype=np.float64)
        return np.array([np.einsum("ij->i", values[:, span]) for span in self._spans]).T

    def dot(self, left: Array, right: Array) -> Array:
        if self._spans is None:
            return self.sum(left * right)
        if len(left) == 1:
            return np.array([[np.dot(left[0, span], right[0, span]) for span in self._spans]])
        return np.array([np.vecdot(left[:, span], right[:, span]) for span in self._spans]).T
