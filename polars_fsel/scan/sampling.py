"""A random share of the rows, which is the same for any batches and parts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.dealing import mixed
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter, is_fitted


class Shares(NamedTuple):
    """How much of the rows to take."""

    default: float
    by_value: Mapping[object, float] = {}
    """Where the target has one of these values."""


class RandomRows(Collect):
    """With a splitter, it leaves out the rows that are held out."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        shares: Shares,
        splitter: Splitter | None = None,
        having: str | None = None,
    ) -> None:
        self._splitter = splitter if splitter is not None and splitter.holds_out else Splitter()
        super().__init__(source, [*names, *self._splitter.columns], having=having)
        self._target, self._shares = source.target, shares
        if shares.by_value or shares.default < 1 or self._splitter.holds_out:
            self.is_fast = self.whole_frames = self._takes_all = False
        self.needs_positions = not self._takes_all

    def _sample(self, batch: Batch) -> Array:
        default, by_value = self._shares
        shares: Array | float = default
        if by_value and self._target is not None:
            codes, values = batch.classes(self._target)
            own = values.replace_strict(by_value, default=default, return_dtype=pl.Float64)
            shares = own.to_numpy()[codes]
        # A hash decides it, since even steps could follow a cycle in the data.
        positions = pl.int_range(batch.start, batch.start + batch.height, dtype=pl.UInt64)
        kept = pl.select(mixed(positions, 0)).to_series().to_numpy() < shares * 2**32
        if self._splitter.holds_out:
            kept &= self._splitter.where(batch, is_fitted)
        return np.flatnonzero(kept)
