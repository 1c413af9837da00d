"""The one way that classes are counted."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl
from scipy import sparse

from polars_fsel.core.columns import present, series
from polars_fsel.core.numerics import Array
from polars_fsel.scan.levels import MAX_GROUPS, too_many_groups
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.binning import ByValue, Coder, Uncountable, coder_for
from polars_fsel.stats.contingency import Contingency, Counts
from polars_fsel.stats.sample import EXACT_ROWS, survey
from polars_fsel.tables.builder import CONSTANT, CONSTANT_TARGET, INFINITE, NO_ROWS, ScoreTable

_DENSE_CELLS = 1 << 16


def count(left: Array, right: Array, height: int, width: int) -> Counts:
    """The flat table of two arrays of codes: dense if it is small."""
    from polars_fsel.stats.kernels import count_pairs

    if height * width <= _DENSE_CELLS:
        counts = np.zeros(height * width, np.int64)
        count_pairs(left, right, width, counts)
        return counts
    cells, counts = np.unique(left.astype(np.int64) * width + right, return_counts=True)
    return sparse.csr_array((counts, cells, [0, len(cells)]), (1, height * width))


class Batch(NamedTuple):
    height: int
    codes: Callable[[str], Array]
    target: pl.Series | None


Against: TypeAlias = Callable[[Batch], Callable[[str], tuple[Array, int]]]
"""From a batch, what to count each feature against: codes, and how many there can be."""


class Coded:
    """Features and target as classes. Short columns are held as codes; long ones are read anew."""

    def __init__(
        self,
        source: Source,
        names: Sequence[str],
        height: int,
        bins: int | None,
        classes: bool,
        *,
        pairwise: bool = True,
    ) -> None:
        """`classes` keeps the target from being binned; `pairwise` bins it for each feature."""
        self.source, self._pairwise = source, pairwise
        self.coders: dict[str, Coder] = {}
        self._bins, self._target_bins = bins, None if classes else bins
        self._held: dict[str, Array] | None = None
        self._own_target: dict[str, Coder] = {}
        self._target: pl.Series | None = None
        if height <= EXACT_ROWS:
            self._held = {}
            for block in source.blocks(names, height) or [[]]:
                self._held |= self._learn(source.whole(block), {})
        else:
            self._learn(*survey(source, names, height, bins))
        if source.target is not None and self.size(source.target) > MAX_GROUPS + 1:
            raise too_many_groups([source.target])

    def size(self, name: str) -> int:
        return self.coders[name].size

    def _learn(self, rows: pl.DataFrame, distinct: dict[str, pl.Series]) -> dict[str, Array]:
        target = self.source.target
        if target is not None:
            self._target = series(rows, target)
        # Bins come from the rows that a score uses, so a feature's gaps move the target's.
        rebin = (
            self._pairwise
            and target is not None
            and self._target_bins
            and not self.source.is_text(target)
        )

        def learn(name: str) -> tuple[Coder, Array, Coder | None]:
            column, own = series(rows, name), None
            if len(distinct.get(name, ())) > MAX_GROUPS:
                return Uncountable(), np.zeros(0, np.uint8), None
            bins = self._target_bins if name == target else self._bins
            if rebin and self._target is not None and (kept := present(column)) is not None:
                target_rows = self._target.filter(kept)
                if target in distinct:
                    target_rows = pl.concat([target_rows, distinct[target]])
                own = coder_for(target_rows, bins)
            if name in distinct:
                column = pl.concat([column, distinct[name]])
            coder = coder_for(column, bins)
            return coder, coder.encode(column), own

        names = [name for name in rows.columns if name not in self.coders]
        codes = {}
        for name, learnt in zip(names, per_column(learn, names, rows.height), strict=True):
            self.coders[name], codes[name], own = learnt
            if own is not None:
                self._own_target[name] = own
        return codes

    def _batches(self, names: Sequence[str]) -> Iterator[Batch]:
        if self._held is not None:
            yield Batch(self.source.rows, self._held.__getitem__, self._target)
            return
        target = self.source.target
        for rows in self.source.batches(names):
            yield Batch(
                rows.height,
                lambda name, rows=rows: self.coders[name].encode(series(rows, name)),  # type: ignore[misc]
                None if target is None else series(rows, target),
            )

    def tables(
        self, names: Sequence[str], against: Against, reads: Sequence[str] = ()
    ) -> list[tuple[Counts, int]]:
        """Each feature's counts and their width. `against` may use the columns in `reads`."""
        totals: list[tuple[Any, int]] = [(np.zeros(0, np.int64), 1)] * len(names)
        for index, batch in enumerate(self._batches([*names, *reads])):
            other = against(batch)

            def one(name: str, batch: Batch = batch, other: Any = other) -> tuple[Counts, int]:
                codes, width = other(name)
                return count(batch.codes(name), codes, self.size(name), width), width

            new = per_column(one, names, batch.height)
            if index:
                new = [(a + b, width) for (a, _), (b, width) in zip(totals, new, strict=True)]
            totals = new
        return totals

    def against_target(self, batch: Batch) -> Callable[[str], tuple[Array, int]]:
        target = self.source.target
        if target is None:
            shared = np.ones(batch.height, np.uint8), 2
        else:
            shared = batch.codes(target), self.size(target)

        def other(name: str) -> tuple[Array, int]:
            own = self._own_target.get(name)
            if own is None or batch.target is None:
                return shared
            return own.encode(batch.target), own.size

        return other


def joint_counts(
    scores: ScoreTable, names: Sequence[str], bins: int | None, *, classes: bool = False
) -> Iterator[tuple[list[str], Contingency]]:
    """The tables of features against the target, a run at a time, on rows that have both.

    Once the caller has put in a run's scores, those that do not stand are struck out.
    """
    source, height = scores.source, scores.source.height() if names else 0
    for run in _runs(source, names, height, bins):
        coded = Coded(source, run, height, bins, classes)
        tables = Contingency.of(coded.tables(run, coded.against_target), skip_missing=True)
        yield run, tables
        note_counts(scores, run, tables)
        finite = source.target is None or coded.coders[source.target].finite
        for name in run:
            coder = coded.coders[name]
            if not (finite and coder.finite):
                scores.void(name, INFINITE)
            elif isinstance(coder, ByValue) or coder.size > MAX_GROUPS:
                scores.check_levels(name, coder.size - 1)


def _runs(source: Source, names: Sequence[str], height: int, bins: int | None) -> list[list[str]]:
    if height <= EXACT_ROWS:
        return source.blocks(names, height)
    # Without bins, a column of floats is likely to bring as many levels as the limit allows.
    many = dict.fromkeys(name for name in names if bins is None and source.dtypes[name].is_float())
    first, *rest = source.blocks(list(many), MAX_GROUPS) or [[]]
    return [[name for name in names if name not in many] + first, *rest]


def note_counts(scores: ScoreTable, names: list[str], tables: Contingency) -> None:
    scores.put(names, n=tables.n, levels=tables.x.levels)
    scores.note(names, tables.n == 0, NO_ROWS)
    scores.note(names, tables.x.levels == 1, CONSTANT)
    if scores.source.target is not None:
        scores.note(names, tables.y.levels == 1, CONSTANT_TARGET)
