"""A random share of the rows, which is the same for any batches and parts."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.dealing import mixed
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter, is_fitted


def sampled(positions: Array, shares: Array | float, seed: int = 0) -> Array:
    """Which rows are in. A hash decides it, since even steps could follow a cycle in the data."""
    draws = pl.select(mixed(pl.lit(positions, pl.UInt64), seed)).to_series().to_numpy()
    return np.asarray(draws < shares * 2**32)


class RandomRows(Collect):
    """`shares` is one for all rows, or one for each class of the target.

    With a splitter, it leaves out the rows that are held out.
    """

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        shares: float | dict[object, float],
        splitter: Splitter | None = None,
    ) -> None:
        self._splitter = splitter if splitter is not None and splitter.holds_out else Splitter()
        super().__init__(source, [*names, *self._splitter.columns])
        self._target, self._shares = source.target, shares
        self._takes_all = not (isinstance(shares, dict) or shares < 1 or self._splitter.holds_out)
        self.is_fast = self.whole_frames = self._takes_all
        self.needs_positions = not self._takes_all

    def reduce(self, batch: Batch) -> list[Batch]:
        if self._takes_all:
            return [batch]
        shares: Any = self._shares
        if isinstance(shares, dict) and self._target is not None:
            codes, values = batch.classes(self._target)
            shares = np.array([shares[value] for value in values])[codes]
        kept = sampled(batch.start + np.arange(batch.height), shares)
        if self._splitter.holds_out:
            kept &= self._splitter.where(batch, is_fitted)
        return [Batch(batch.select(self.columns)[np.flatnonzero(kept)])]
