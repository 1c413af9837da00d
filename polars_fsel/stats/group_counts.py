"""Contingency tables for many small groups at once, each with its own bins."""

import numpy as np

from polars_fsel.core.columns import floats
from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.groups import group_numbers
from polars_fsel.scan.source import Source
from polars_fsel.stats.binning import Codes
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.counts import count_table


class GroupCounter:
    """`rows` are those of a source with a `group_count`."""

    def __init__(
        self, source: Source, rows: Batch, target_bins: int | None, own_rows: bool
    ) -> None:
        """With `own_rows` a gap is left out, and the target is binned on the rows that remain."""
        self._source, self._rows, self._own_rows = source, rows, own_rows
        self._groups = group_numbers(rows, source.roles["group_by"])
        sizes = np.bincount(self._groups, minlength=source.group_count)
        self._starts = np.append(0, np.cumsum(sizes))
        # Groups of one size are sorted together, as the rows of a matrix.
        self._blocks = [
            self._starts[:-1][sizes == n, None] + np.arange(n) for n in np.unique(sizes)
        ]
        target = source.target
        self._y = np.zeros(rows.height) if target is None else self._numbers(target)
        self._y_bins = None if target is None or source.is_text(target) else target_bins
        self._y_codes = self._classify(self._y, self._y_bins)

    def tables(self, name: str, bins: int | None) -> tuple[Contingency, Array]:
        """A feature's table against the target in each group, and which have an infinite value."""
        values, y, count = self._numbers(name), self._y_codes, self._source.group_count
        x = self._classify(values, None if self._source.is_text(name) else bins)
        if self._own_rows and self._y_bins is not None and not x.values.all():
            y = self._classify(np.where(x.values, self._y, np.nan), self._y_bins)
        table = count_table(Codes(self._groups * x.size + x.values, count * x.size), y)
        infinite = np.bincount(self._groups[np.isinf(values) | np.isinf(self._y)], minlength=count)
        return Contingency.of_groups(table, count, skip_missing=self._own_rows), infinite > 0

    def _numbers(self, name: str) -> Array:
        if not self._source.is_text(name):
            return floats(self._rows.column(name))
        codes = Codes.of_classes(self._rows.classes(name)).values
        return np.where(codes, codes, np.nan)

    def _classify(self, values: Array, bins: int | None) -> Codes:
        from polars_fsel.stats.kernels import code_by_group

        ordered, codes = np.empty(len(values)), np.empty(len(values), np.uint32)
        for block in self._blocks:
            ordered[block] = np.sort(values[block], axis=1)
        code_by_group(read_only(values), ordered, self._starts, bins or 0, codes)
        return Codes(codes, int(codes.max(initial=0)) + 1)
