"""The census: what a call must know of its input, beyond the statistic that it asked for.

It is a reducer like any other, and is judged once, after the merge. So no judgement depends on
batches, parts or threads.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

import numpy as np
import polars as pl

from polars_fsel.core.columns import EXACT_INTEGERS, are_plain, float_rows
from polars_fsel.core.errors import DataError, listing
from polars_fsel.core.limits import MAX_CLASSES, MAX_GROUPS
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.distinct import Distinct
from polars_fsel.scan.misreads import INFERRED_FROM, Spellings, are_words
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.totals import TOTALS_ROWS, ColumnSums

_PREVIEW = 200  # values


@dataclass(frozen=True)
class Census:
    rows: int
    """How many the call can use."""
    skipped: int
    """And how many it cannot, for want of a target or a weight."""
    levels: dict[str, pl.Series]
    """Each text column's values in the usable rows, up to the limit, with null for a gap."""
    misread: dict[str, str]
    """The columns that seem to be numbers read as text, each with a message."""
    dates: list[str]
    """The columns that are dates held as text."""
    long_integers: dict[str, int]
    """The columns of integers that are too long for Float64, each with its first value."""
    totalled: list[str]
    """The columns that show the last row to be a row of totals."""
    needs_rescan: list[str]
    """Skipped text that looked like words in a later part, but not from the start."""

    def level_count(self, name: str) -> int:
        return len(self.levels[name]) - self.levels[name].null_count()

    @property
    def totals_problem(self) -> str:
        return (
            f"the last row is the sum of the others in {listing(self.totalled)}, like a row of "
            "totals. Remove it, for instance with `head(-1)`; if it is data, move it from the end"
        )

    def refuse_misread(self, unless: Collection[str] = ()) -> None:
        """`unless` has the columns that the call does not use."""
        if names := [name for name in self.misread if name not in unless]:
            others = ". The same goes for " + ", ".join(map(repr, names[1:])) if names[1:] else ""
            raise DataError(self.misread[names[0]] + others)


@dataclass
class _Findings:
    rows: int = 0
    skipped: int = 0
    sums: ColumnSums | None = None
    levels: dict[str, Distinct] = field(default_factory=dict)
    spellings: dict[str, Spellings] = field(default_factory=dict)
    previews: dict[str, list[str]] = field(default_factory=dict)
    """The first values of each skipped text column."""
    first_filled: dict[str, int] = field(default_factory=dict)
    """For each String column, the position of its first value, if that is near the start."""
    first_integers: dict[str, int] = field(default_factory=dict)
    plainly_words: set[str] = field(default_factory=set)
    """The skipped text that was left unread after its first values."""


class CensusReducer(TaskReducer[_Findings, Census]):
    def __init__(
        self,
        *,
        counted: Sequence[str] = (),
        strings: Sequence[str] = (),
        skipped_strings: Sequence[str] = (),
        summed: Sequence[str] = (),
        integers: Sequence[str] = (),
        labels: Sequence[str] = (),
        target: str | None = None,
    ) -> None:
        """Count the levels of `counted`, look for numbers in the strings, and total `summed`.

        `integers` are of types that can hold more digits than Float64. `labels` are numbers that
        may stand for classes; their values are kept as levels, up to a model's limit.
        `skipped_strings` are those that the call does not use. They are read only if their first
        values are not plainly words, since a call on numbers should not pay for the text.
        """
        self._counted, self._strings = list(counted), list(strings)
        self._skipped, self._summed = list(skipped_strings), list(summed)
        self.columns = [*counted, *strings, *skipped_strings, *summed, *integers, *labels]
        self._integers, self._labels, self._target = integers, labels, target
        self.is_fast = not (counted or strings or skipped_strings)

    def empty(self) -> _Findings:
        return _Findings()

    def tasks(self, batch: Batch, total: _Findings) -> Iterator[Callable[[], _Findings]]:
        every = batch.unfiltered
        self._note_first_values(every, total)
        total.rows += batch.height
        total.skipped += every.height - batch.height
        if self._summed and total.rows + total.skipped < TOTALS_ROWS:
            yield partial(self._sum, batch)

        for name in self._skipped:
            preview = total.previews.setdefault(name, [])
            if len(preview) < _PREVIEW:
                preview += every.column(name).drop_nulls()[: _PREVIEW - len(preview)].to_list()
                if len(preview) == _PREVIEW and are_words(preview):
                    total.plainly_words.add(name)
        spelled = {
            name
            for name in self._strings + self._skipped
            if name not in total.plainly_words
            and not (name in total.spellings and total.spellings[name].is_settled)
        }
        counted = {n for n in self._counted if not (n in total.levels and total.levels[n].is_full)}
        for name in spelled | counted:
            yield partial(self._read_text, batch, name, name in spelled, name in counted)
        for name in self._labels:
            if not (name in total.levels and total.levels[name].is_full):
                self.merge(
                    total, _Findings(levels={name: Distinct.of(batch.column(name), MAX_CLASSES)})
                )

    def _note_first_values(self, batch: Batch, total: _Findings) -> None:
        if (start := total.rows + total.skipped) < INFERRED_FROM:
            for name in self._strings + self._skipped:
                if (row := _first_filled(batch.column(name)[:INFERRED_FROM])) is not None:
                    total.first_filled.setdefault(name, start + row)
        for name in self._integers:
            if name not in total.first_integers:
                column = batch.column(name)
                if (row := _first_filled(column)) is not None:
                    total.first_integers[name] = column[row]

    def _sum(self, batch: Batch) -> _Findings:
        # A total also covers the rows that the call cannot use.
        rows = batch.unfiltered.select(self._summed)
        usable = range(batch.height) if batch.usable is None else np.flatnonzero(batch.usable)
        last = int(usable[-1]) if batch.height else None
        return _Findings(sums=ColumnSums.of(float_rows(rows, are_plain(rows.dtypes)), last))

    @staticmethod
    def _read_text(batch: Batch, name: str, spelled: bool, counted: bool) -> _Findings:
        found = _Findings()
        if spelled:  # A stray value in any row is what made the column text.
            found.spellings[name] = Spellings.of(batch.unfiltered.classes(name).values)
        if counted:  # One more than the limit, for null.
            found.levels[name] = Distinct(batch.classes(name).values, MAX_GROUPS + 1)
        return found

    def merge(self, total: _Findings, later: _Findings) -> _Findings:
        for name, position in later.first_filled.items():
            total.first_filled.setdefault(name, total.rows + total.skipped + position)
        for name, value in later.first_integers.items():
            total.first_integers.setdefault(name, value)
        total.rows += later.rows
        total.skipped += later.skipped
        if later.sums is not None:
            total.sums = later.sums if total.sums is None else total.sums.merge(later.sums)
        for name, levels in later.levels.items():
            known = total.levels.get(name)
            total.levels[name] = levels if known is None else known.merge(levels)
        for name, spellings in later.spellings.items():
            total.spellings[name] = total.spellings.get(name, Spellings([], [])).merge(spellings)
        for name, preview in later.previews.items():
            total.previews[name] = (total.previews.get(name, []) + preview)[:_PREVIEW]
        total.plainly_words |= later.plainly_words
        return total

    def finish(self, total: _Findings) -> Census:
        maybe_numbers = [
            name
            for name, preview in total.previews.items()
            if len(preview) < _PREVIEW or not are_words(preview)
        ]
        judged = [n for n in self._strings + maybe_numbers if n in total.spellings]
        problems = {
            name: total.spellings[name].problem(
                name,
                total.first_filled.get(name, INFERRED_FROM) >= INFERRED_FROM,
                name == self._target,
            )
            for name in judged
            if name not in total.plainly_words
        }
        totalled: list[str] = []
        if total.sums is not None and total.rows + total.skipped < TOTALS_ROWS:
            totalled = list(compress(self._summed, total.sums.totalled()))
        return Census(
            rows=total.rows,
            skipped=total.skipped,
            levels={
                name: total.levels[name].values
                if name in total.levels
                else pl.Series(dtype=pl.String)
                for name in (*self._counted, *self._labels)
            },
            misread={name: problem for name, problem in problems.items() if problem},
            dates=[
                n for n in self._strings if n in total.spellings and total.spellings[n].are_dates
            ],
            long_integers={
                n: v for n, v in total.first_integers.items() if abs(v) >= EXACT_INTEGERS
            },
            totalled=totalled,
            needs_rescan=[name for name in maybe_numbers if name in total.plainly_words],
        )


def _first_filled(column: pl.Series) -> int | None:
    if column.null_count() == len(column):
        return None
    return column.is_not_null().arg_max() if column.has_nulls() else 0
