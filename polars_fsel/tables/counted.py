"""Filling a score table from each feature's counts against the target."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from polars_fsel.core.columns import Missing
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.driver import scan_with_census
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.counts import BinnedColumns
from polars_fsel.stats.group_counts import GroupCounter
from polars_fsel.tables.builder import CONSTANT, CONSTANT_TARGET, INFINITE, NO_ROWS, ScoreTable


def fill_from_counts(
    source: Source,
    names: Sequence[str],
    bins: int | None,
    put: Callable[[ScoreTable, list[str], Contingency], None],
    *,
    target_is_classes: bool = False,
    missing: Missing = "drop",
) -> ScoreTable:
    """Call `put` on the tables of each run of features. A gap is left out, or is a class."""
    if source.held is not None:
        return _fill_by_group(source, names, bins, put, target_is_classes, missing)
    scores = None
    for run, binned in BinnedColumns.in_runs(
        source, names, bins, target_is_classes=target_is_classes, own_rows=missing == "drop"
    ):
        scores = scores or ScoreTable(source, binned.census)
        (counts,) = binned.count(run, source.required)
        tables = Contingency.of(counts, skip_missing=missing == "drop")
        put(scores, run, tables)
        note_counts(scores, run, tables)
        for name, table in zip(run, counts, strict=True):
            if not (table.feature_is_finite and table.other_is_finite):
                scores.void(name, INFINITE)
        for name in binned.uncountable:
            scores.void(name, source.past_level_limit(name))
    assert scores is not None
    return scores


def _fill_by_group(
    source: Source,
    names: Sequence[str],
    bins: int | None,
    put: Callable[[ScoreTable, list[str], Contingency], None],
    target_is_classes: bool,
    missing: Missing,
) -> ScoreTable:
    census, rows = scan_with_census(source, Collect(source, names))
    scores = ScoreTable(source, census)
    counter = GroupCounter(source, rows, None if target_is_classes else bins, missing == "drop")

    def score(name: str) -> ScoreTable:
        own = ScoreTable(replace(scores.source, features=[name]), census)
        tables, infinite = counter.tables(name, bins)
        put(own, [name], tables)
        note_counts(own, [name], tables)
        if infinite.any():
            own.void(name, INFINITE, infinite)
        return own

    # Counting and scoring a row costs about as much as ten sums.
    for own in per_column(score, names, 10 * rows.height):
        scores.absorb(own)
    return scores


def note_counts(scores: ScoreTable, names: list[str], tables: Contingency) -> None:
    scores.put(names, n=tables.n, levels=tables.x.levels)
    scores.note(names, tables.n == 0, NO_ROWS)
    scores.note(names, tables.x.levels == 1, CONSTANT)
    if scores.source.target is not None:
        scores.note(names, tables.y.levels == 1, CONSTANT_TARGET)
