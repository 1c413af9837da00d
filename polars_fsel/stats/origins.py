"""Origins: a value of each column, which is subtracted before the column is multiplied.

That keeps the digits of a shifted column, and makes a constant exactly 0. An origin is NaN until
its column has shown a value.
"""

import numpy as np
import polars as pl

from polars_fsel.core.columns import float_rows, floats, series, unused_name
from polars_fsel.core.numerics import Array


def ones_and_deviations(batch: pl.DataFrame, origins: Array, plain: bool) -> Array:
    """A row of ones, and then each column less its origin, in a new array."""
    # With the ones beside them, Polars makes the one copy that is needed, already as Float64.
    both = batch.clone()
    both.insert_column(0, pl.Series(unused_name("one", batch.columns), np.ones(batch.height)))
    rows = float_rows(both, plain)
    rows[1:] -= origins[:, None]
    return rows


def fill_origins(origins: Array, batch: pl.DataFrame, plain: bool) -> Array:
    """The origins, with a middling value from the batch for each that is still NaN."""
    unset = np.flatnonzero(np.isnan(origins))
    if not len(unset) or not batch.height:
        return origins
    origins = origins.copy()
    spaced = batch[np.arange(0, batch.height, batch.height // 32 + 1)]
    sample = np.sort(float_rows(spaced, plain)[unset], axis=1)  # NaN sorts last.
    counts = np.count_nonzero(~np.isnan(sample), axis=1)
    origins[unset] = sample[np.arange(len(unset)), counts // 2]
    for index in unset[counts == 0]:
        values = floats(series(batch, batch.columns[index]))
        origins[index] = values[np.argmin(np.isnan(values))]
    origins[np.isinf(origins)] = 0
    return origins


def common_origins(ours: Array, theirs: Array) -> tuple[Array, Array]:
    """The origins for two merged sums, and what to add to their deviations to reach those."""
    common = np.where(np.isnan(ours), theirs, ours)
    return common, np.nan_to_num(theirs - common)


def zero_gaps(values: Array) -> Array:
    """Put 0 for NaN, and return where."""
    gaps = np.isnan(values)
    bits = values.view(np.int64)
    bits *= ~gaps  # Unlike an assignment through a mask, this has no branch to mispredict.
    return np.asarray(gaps)
