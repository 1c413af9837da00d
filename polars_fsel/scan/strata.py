"""The classes of a target, and an order of the rows that lets folds share each class evenly."""

from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.dealing import mixed
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import Reducer
from polars_fsel.scan.source import Source

_MOST_DEALT = 20_000  # rows of a class. Past this, chance alone deals them nearly evenly.


class Strata(NamedTuple):
    """Each class in order of first appearance, with its count and its first rows' positions."""

    counts: dict[object, int]
    positions: dict[object, Array]

    @classmethod
    def of(cls, source: Source, *, with_positions: bool) -> Strata:
        """One scan of the target."""
        assert source.target is not None
        return scan(source, _StrataReducer(source.target, _MOST_DEALT * with_positions))

    def order(self, seed: int) -> pl.Series:
        """The positions, class by class, and shuffled within each."""
        sizes = list(map(len, self.positions.values()))
        rows = pl.DataFrame(
            {
                "stratum": np.repeat(np.arange(len(sizes)), sizes),
                "position": np.concatenate([np.zeros(0, np.int64), *self.positions.values()]),
            }
        )
        shuffled = mixed(pl.col("position").cast(pl.UInt64), seed)
        return rows.sort("stratum", shuffled, "position")["position"]


class _StrataReducer(Reducer[Strata, Strata]):
    def __init__(self, target: str, most: int) -> None:
        self.columns, self._most, self.needs_positions = [target], most, most > 0

    def empty(self) -> Strata:
        return Strata({}, {})

    def reduce(self, batch: Batch) -> Strata:
        codes, values = batch.classes(self.columns[0])
        strata = Strata(dict(zip(values, np.bincount(codes).tolist(), strict=True)), {})
        for code, value in enumerate(values if self._most else ()):
            strata.positions[value] = batch.start + np.flatnonzero(codes == code)[: self._most]
        return strata

    def merge(self, total: Strata, later: Strata) -> Strata:
        for value, count in later.counts.items():
            total.counts[value] = total.counts.get(value, 0) + count
        for value, positions in later.positions.items():
            known = total.positions.get(value, positions[:0])
            total.positions[value] = np.append(known, positions[: self._most - len(known)])
        return total
