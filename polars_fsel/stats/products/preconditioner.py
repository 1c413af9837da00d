"""The change of basis through which rows are read again, when one scan has lost digits."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.linalg import blas
from scipy.sparse import csr_array

from polars_fsel.core.numerics import Array
from polars_fsel.stats.products.encoder import RawColumns
from polars_fsel.stats.products.terms import ONE, Key


class Preconditioner(NamedTuple):
    """Replaces the `dense` columns D and the `sparse` columns S.

    They become (D − S · slopes) · triangle⁻¹ and S · local.
    """

    sparse: dict[Key, int]
    dense: dict[Key, int]
    slopes: Array
    triangle: Array
    local: csr_array

    def apply(self, columns: RawColumns) -> RawColumns:
        one = columns.dense[0]
        out = np.zeros((1 + len(self.dense), len(one)))
        out[0], values = one, out[1:]
        for key, column in zip(columns.dense_keys, columns.dense, strict=True):
            if key in self.dense:
                values[self.dense[key]] = column
        values -= np.outer(self.slopes[self.sparse[ONE]], one)
        if (levels := columns.sparse) is not None:
            places = [self.sparse[key] for key in columns.sparse_keys]
            values -= (levels @ self.slopes[places]).T
            keys = [key for key in self.sparse if key != ONE]  # That one is among the dense.
            local = self.local[places][:, [self.sparse[key] for key in keys]]
            columns = replace(columns, sparse_keys=keys, sparse=levels @ local)
        blas.dtrsm(1, self.triangle, values.T, side=1, overwrite_b=True)
        return replace(columns, dense_keys=[ONE, *self.dense], dense=out)
