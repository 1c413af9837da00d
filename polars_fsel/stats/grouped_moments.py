"""Scanning for moments, of the whole table or of each group."""

from dataclasses import dataclass, replace

import numpy as np

from polars_fsel.core.columns import floats
from polars_fsel.core.numerics import Array, read_only
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.keys import GroupReducer, Groups
from polars_fsel.scan.reducer import TaskReducer, Together
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.moments import CellMoments, MomentReducer, MomentState, centre
lazy from polars_fsel.stats.kernels import sum_by_cell

_CACHED_CELLS = 10_000


def scan_moments(
    source: Source, *reducers: MomentReducer
) -> tuple[Census, Groups | None, list[CellMoments]]:
    """The census, any groups, and each reducer's moments. One scan."""
    groups, keys = source.groups, source.roles.get("group_by")
    running = [RunningMoments(reducer) if keys else reducer for reducer in reducers]
    finders = [GroupReducer(keys, source.dtypes)] if keys and groups is None else []
    census, states = scan_with_census(source, Together(*running, *finders))
    groups = states.pop() if finders else groups
    moments = [r.by_group(own, groups) for r, own in zip(reducers, states, strict=True)]
    return census, groups, moments


@dataclass
class _Running:
    state: MomentState
    sums: Array | None = None
    """Of `sum_by_cell`, with some spare cells. Until `finish`, they stand for the moments."""


class RunningMoments(TaskReducer[_Running, MomentState]):
    """A `MomentReducer` that adds each batch to its part's sums in place.

    With many groups, pooling the moments of each batch would cost more than finding them.
    """

    whole_frames = True

    def __init__(self, reducer: MomentReducer) -> None:
        self._reducer, self.columns = reducer, reducer.columns

    def empty(self) -> _Running:
        return _Running(self._reducer.empty())

    def tasks(self, batch: Batch, total: _Running) -> tuple[()]:
        """There are none, since batches must be added in order. The columns share the threads."""
        reducer, state = self._reducer, total.state
        if batch.height and reducer.names and not state.too_many_classes:
            codes, cells = batch.keys(reducer.keys)
            if (places := reducer.add_cells(state, cells)) is None:
                total.state, total.sums = replace(reducer.empty(), too_many_classes=True), None
            else:
                self._add(batch, places[codes], total)
        return ()

    def _add(self, batch: Batch, codes: Array, total: _Running) -> None:
        names, y, count = self._reducer.names, self._reducer.y_of(batch), len(total.state.cells)
        total.state.rows += np.bincount(codes, minlength=count)
        sums = total.sums
        if sums is None or sums.shape[1] < count:
            spare = 0 if sums is None else count // 4
            grown = np.zeros((len(names), count + spare, len(total.state.packed)))
            if sums is not None:
                grown[:, : sums.shape[1]] = sums
            sums = total.sums = grown

        # Where the sums are too many for the cache, and few rows share each, visit them in order.
        order: Array | slice = slice(None)
        if count > max(_CACHED_CELLS, batch.height / 8):
            numbered = codes * batch.height + np.arange(batch.height)
            codes, order = np.divmod(np.sort(numbered), batch.height)
            y = read_only(y[order]) if len(y) else y

        def add(column: int) -> None:
            x = read_only(floats(batch.column(names[column]))[order])
            sum_by_cell(x[None], y, codes, sums[column : column + 1])

        per_column(add, range(len(names)), batch.height)

    def merge(self, total: _Running, later: _Running) -> _Running:
        return _Running(self._reducer.merge(self.finish(total), self.finish(later)))

    def finish(self, total: _Running) -> MomentState:
        state, sums, total.sums = total.state, total.sums, None
        if sums is not None:
            state.packed = np.empty((sums.shape[2], len(sums), len(state.cells)))

            def settle(column: int) -> None:
                state.packed[:, column] = sums[column, : len(state.cells)].T
                centre(state.packed[:, column])

            per_column(settle, range(len(sums)), 10 * len(state.cells))
        return state
