"""A random share of the rows, which is the same for any batches and parts."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from polars_fsel.core.columns import present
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
    """It leaves out the rows that a splitter holds out, and those that lack the column `having`."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        shares: Shares,
        splitter: Splitter | None = None,
        having: str | None = None,
    ) -> None:
        self._splitter = splitter if splitter is not None and splitter.holds_out else Splitter()
        super().__init__(source, [*names, *self._splitter.columns])
        self._target, self._shares, self._having = source.target, shares, having
        is_thinned = shares.by_value or shares.default < 1
        self._takes_all = not (is_thinned or self._splitter.holds_out or having is not None)
        self.is_fast = self.whole_frames = self._takes_all
        self.needs_positions = not self._takes_all

    def reduce(self, batch: Batch) -> list[Batch]:
        if self._takes_all:
            return [batch]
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
        if self._having is not None and (has := present(batch.column(self._having))) is not None:
            kept &= has
        return [Batch(batch.select(self.columns)[np.flatnonzero(kept)])]
