"""How many rows have a value in each column, and how many are blank in all."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_fsel.core.columns import present
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import Reducer


class Presence(NamedTuple):
    by_column: Array
    rows: int
    """Those with a value in any column. The blank lines of a file are not gaps in the data."""


class PresenceReducer(Reducer[Presence, Presence]):
    def __init__(self, names: Sequence[str]) -> None:
        self.columns = names

    def empty(self) -> Presence:
        return Presence(np.zeros(len(self.columns), np.int64), 0)

    def reduce(self, batch: Batch) -> Presence:
        counts, filled = [], np.zeros(batch.height, bool)
        for name in self.columns:
            has_value = present(batch.column(name))
            counts.append(batch.height if has_value is None else np.count_nonzero(has_value))
            filled |= True if has_value is None else has_value
        return Presence(np.array(counts), int(np.count_nonzero(filled)))

    def merge(self, total: Presence, later: Presence) -> Presence:
        return Presence(total.by_column + later.by_column, total.rows + later.rows)
