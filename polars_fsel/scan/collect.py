"""Rows in memory, for the statistics that need whole columns or a sample."""

from collections.abc import Iterator, Sequence

import numpy as np
import polars as pl

from polars_fsel.core.columns import present
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.reducer import Reducer
from polars_fsel.scan.source import Source

IN_MEMORY_CELLS = 16_000_000
_GOLDEN = 0x9E3779B9


class Collect(Reducer[list[Batch], Batch]):
    """One in `stride` of the usable rows of some columns and the target. Others may come along.

    Of those rows, it leaves out any that lack the column `having`.
    """

    def __init__(
        self, source: Source, names: Sequence[str], stride: int = 1, having: str | None = None
    ) -> None:
        self.columns = list(
            dict.fromkeys([*names, *source.required, *source.roles.get("group_by", [])])
        )
        self._dtypes, self._stride, self._having = source.dtypes, stride, having
        self.needs_positions = stride > 1
        self.is_fast = self.whole_frames = self._takes_all = stride == 1 and having is None

    def empty(self) -> list[Batch]:
        return []

    def reduce(self, batch: Batch) -> list[Batch]:
        if self._takes_all:
            return [batch]
        rows = self._sample(batch)
        if self._having is not None and (has := present(batch.column(self._having))) is not None:
            rows = rows[has[rows]]
        return [Batch(batch.select(self.columns)[rows])]

    def _sample(self, batch: Batch) -> Array:
        """The positions in the batch of one row from each run of `stride`.

        Its place in the run moves by the golden ratio: even steps could follow a cycle in the data.
        """
        stride = self._stride
        runs = np.arange(batch.start // stride, (batch.start + batch.height) // stride + 1)
        rows = runs * stride + runs * _GOLDEN % 2**32 * stride // 2**32 - batch.start
        return np.asarray(rows[(rows >= 0) & (rows < batch.height)])

    def merge(self, total: list[Batch], later: list[Batch]) -> list[Batch]:
        # A lone batch stays as it is, so that the text which the census has coded is coded once.
        if not total:
            return later
        total[-1:] = [Batch(batch.select(self.columns)) for batch in (total[-1], *later)]
        return total

    def finish(self, total: list[Batch]) -> Batch:
        if len(total) == 1:
            return total[0]
        if not total:
            return Batch(pl.DataFrame(schema={name: self._dtypes[name] for name in self.columns}))
        return Batch(pl.concat([batch.rows for batch in total], rechunk=self._stride > 1))


def column_runs(names: Sequence[str], height: int, scale: int = 1) -> list[list[str]]:
    """Split columns into runs that are small enough to hold whole. There is at least one.

    `scale` multiplies how much may be held.
    """
    step = max(1, scale * IN_MEMORY_CELLS // max(height, 1))
    return [list(names[start : start + step]) for start in range(0, len(names), step)] or [[]]


def whole_columns(
    source: Source, names: Sequence[str], height: int, scale: int = 1
) -> Iterator[tuple[Census, list[str], Batch]]:
    """The columns and the target, a run at a time, each from a scan of its own."""
    for run in column_runs(names, height, scale):
        census, rows = scan_with_census(source, Collect(source, run), height=height)
        source = source.with_census(census)
        yield census, run, rows
