"""The census: what a call must know of its input, beyond the statistic that it asked for.

It is a reducer like any other, and is judged once, after the merge. So no judgement depends on
batches, parts or threads.
"""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import compress

import polars as pl

from polars_fsel.core.columns import are_plain, float_rows
from polars_fsel.core.errors import DataError, listing
from polars_fsel.core.limits import MAX_GROUPS
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.distinct import Distinct
from polars_fsel.scan.misreads import Spellings, are_words
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.totals import TOTALS_ROWS, ColumnSums

_GLANCE = 200  # values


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
    totalled: list[str]
    """The columns that show the last row to be a row of totals."""
    unjudged: list[str]
    """Skipped text that looked like words in a later part, but not from the start."""

    def level_count(self, name: str) -> int:
        return len(self.levels[name]) - self.levels[name].null_count()

    def refuse_totals(self) -> None:
        if self.totalled:
            raise DataError(
                f"the last row is the sum of the others in {listing(self.totalled)}, like a row of "
                "totals. Remove it, for instance with `head(-1)`; if it is data, move it from "
                "the end"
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
    openings: dict[str, list[str]] = field(default_factory=dict)
    """The first values of each skipped text column."""
    dismissed: set[str] = field(default_factory=set)
    """The skipped text that was left unread after its first values."""


class CensusReducer(TaskReducer[_Findings, Census]):
    def __init__(
        self,
        *,
        counted: Sequence[str] = (),
        strings: Sequence[str] = (),
        skipped_strings: Sequence[str] = (),
        summed: Sequence[str] = (),
    ) -> None:
        """Count the levels of `counted`, look for numbers in the strings, and total `summed`.

        `skipped_strings` are those that the call does not use. They are read only if their first
        values are not plainly words, since a call on numbers should not pay for the text.
        """
        self._counted, self._strings = list(counted), list(strings)
        self._skipped, self._summed = list(skipped_strings), list(summed)
        self.columns = [*counted, *strings, *skipped_strings, *summed]
        self.keeps_up = not (counted or strings or skipped_strings)

    def empty(self) -> _Findings:
        return _Findings()

    def tasks(self, batch: Batch, total: _Findings) -> Iterator[Callable[[], _Findings]]:
        every = batch.unfiltered
        total.rows += batch.height
        total.skipped += every.height - batch.height
        if self._summed and batch.height and total.rows + total.skipped < TOTALS_ROWS:
            yield partial(self._sum, batch)

        for name in self._skipped:
            opening = total.openings.setdefault(name, [])
            if len(opening) < _GLANCE:
                opening += every.column(name).drop_nulls()[: _GLANCE - len(opening)].to_list()
                if len(opening) == _GLANCE and are_words(opening):
                    total.dismissed.add(name)
        spelled = {
            name
            for name in self._strings + self._skipped
            if name not in total.dismissed
            and not (name in total.spellings and total.spellings[name].is_settled)
        }
        counted = {n for n in self._counted if not (n in total.levels and total.levels[n].is_full)}
        for name in spelled | counted:
            yield partial(self._read_text, batch, name, name in spelled, name in counted)

    def _sum(self, batch: Batch) -> _Findings:
        rows = batch.select(self._summed)
        return _Findings(sums=ColumnSums.of(float_rows(rows, are_plain(rows.dtypes))))

    @staticmethod
    def _read_text(batch: Batch, name: str, spelled: bool, counted: bool) -> _Findings:
        found = _Findings()
        if spelled:  # A stray value in any row is what made the column text.
            found.spellings[name] = Spellings.of(batch.unfiltered.classes(name).values)
        if counted:  # One more than the limit, for null.
            found.levels[name] = Distinct(batch.classes(name).values, MAX_GROUPS + 1)
        return found

    def merge(self, total: _Findings, later: _Findings) -> _Findings:
        total.rows += later.rows
        total.skipped += later.skipped
        if later.sums is not None:
            total.sums = later.sums if total.sums is None else total.sums.merge(later.sums)
        for name, levels in later.levels.items():
            known = total.levels.get(name)
            total.levels[name] = levels if known is None else known.merge(levels)
        for name, spellings in later.spellings.items():
            total.spellings[name] = total.spellings.get(name, Spellings([], [])).merge(spellings)
        for name, opening in later.openings.items():
            total.openings[name] = (total.openings.get(name, []) + opening)[:_GLANCE]
        total.dismissed |= later.dismissed
        return total

    def finish(self, total: _Findings) -> Census:
        doubted = [
            name
            for name, opening in total.openings.items()
            if len(opening) < _GLANCE or not are_words(opening)
        ]
        judged = [n for n in self._strings + doubted if n in total.spellings]
        problems = {n: total.spellings[n].problem(n) for n in judged if n not in total.dismissed}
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
                for name in self._counted
            },
            misread={name: problem for name, problem in problems.items() if problem},
            totalled=totalled,
            unjudged=[name for name in doubted if name in total.dismissed],
        )
