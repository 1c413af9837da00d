"""Contingency tables for many small groups at once, each with its own bins."""

import numpy as np

from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.source import Source
from polars_fsel.stats.binning import Codes, as_numbers
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.counts import count_table
lazy from polars_fsel.stats.kernels import code_by_group


class GroupCounter:
    """`rows` are those of a source of held groups."""

    def __init__(
        self, source: Source, rows: Batch, target_bins: int | None, own_rows: bool
    ) -> None:
        """With `own_rows` a gap is left out, and the target is binned on the rows that remain."""
        assert source.held is not None
        self._source, self._rows, self._own_rows = source, rows, own_rows
        self._held, sizes = source.held, source.held.usable
        self._groups = np.repeat(np.arange(len(sizes)), sizes)
        target = source.target
        self._y = np.zeros(rows.height) if target is None else as_numbers(rows, target)
        self._y_bins = None if target is None or source.is_text(target) else target_bins
        self._y_codes = self._classify(self._y, self._y_bins)

    def tables(self, name: str, bins: int | None) -> tuple[Contingency, Array]:
        """A feature's table against the target in each group, and which have an infinite value."""
        values, y, count = as_numbers(self._rows, name), self._y_codes, len(self._held)
        x = self._classify(values, None if self._source.is_text(name) else bins)
        if self._own_rows and self._y_bins is not None and not x.values.all():
            y = self._classify(np.where(x.values, self._y, np.nan), self._y_bins)
        table = count_table(Codes(self._groups * x.size + x.values, count * x.size), y)
        is_infinite = np.isinf(values) | (np.isinf(self._y) & (x.values > 0))
        infinite = np.bincount(self._groups[is_infinite], minlength=count)
        return Contingency.of_groups(table, count, skip_missing=self._own_rows), infinite > 0

    def _classify(self, values: Array, bins: int | None) -> Codes:
        ordered, codes = self._held.each(np.sort, values), np.empty(len(values), np.uint32)
        code_by_group(read_only(values), ordered, self._held.starts, bins or 0, codes)
        return Codes(codes, int(codes.max(initial=0)) + 1)
