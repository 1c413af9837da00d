"""Finding the columns in which one value holds more than some share of the rows."""

from collections.abc import Mapping, Sequence

import numpy as np
import polars as pl

from polars_fsel.core.columns import kind_of, without_gaps
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import ColumnReducer
from polars_fsel.scan.source import Source


def dominant_shares(
    source: Source, names: Sequence[str], most: float, rows: int
) -> dict[str, float]:
    """The share of `rows` that hold the commonest value, wherever it is above `most`.

    A value with such a share of a column has it in some batch too. So one scan finds suspects,
    and a second counts them.
    """
    suspects = scan(source, _SuspectReducer(names, most)) if names else {}
    suspects = {name: values for name, values in suspects.items() if values}
    tallies = scan(source, _TallyReducer(suspects)) if suspects else {}
    shares = {name: float(tally.max() / rows) for name, tally in tallies.items()}
    return {name: share for name, share in shares.items() if share > most}


def _values(column: pl.Series) -> pl.Series:
    column = without_gaps(column).alias("value")
    return column.cast(pl.String if kind_of(column.dtype) == "categorical" else pl.Float64)


class _SuspectReducer(ColumnReducer[set[object]]):
    def __init__(self, names: Sequence[str], most: float) -> None:
        super().__init__(names)
        self._most = most

    def empty_column(self, name: str) -> set[object]:
        return set()

    def reduce_column(self, batch: Batch, name: str) -> set[object]:
        values = _values(batch.column(name))
        counts = values.value_counts()
        return set(counts["value"].filter(counts["count"] > self._most * len(values)))

    def merge_column(self, total: set[object], later: set[object]) -> set[object]:
        return total | later


class _TallyReducer(ColumnReducer[Array]):
    """How often each suspect occurs."""

    def __init__(self, suspects: Mapping[str, set[object]]) -> None:
        super().__init__(list(suspects))
        self._suspects = {name: list(values) for name, values in suspects.items()}

    def empty_column(self, name: str) -> Array:
        return np.zeros(len(self._suspects[name]))

    def reduce_column(self, batch: Batch, name: str) -> Array:
        values = _values(batch.column(name))
        return np.array([(values == one).sum() for one in self._suspects[name]])

    def merge_column(self, total: Array, later: Array) -> Array:
        return np.asarray(total + later)
