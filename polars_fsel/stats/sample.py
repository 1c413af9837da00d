"""First looks at long columns: what is needed to bin them, and whether a target is classes."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    MAX_LABELS,
    NUMERIC,
    are_labels,
    every_series,
    floats,
    names_classes,
    present,
    require_kind,
    series,
)
from polars_fsel.core.errors import check_choice
from polars_fsel.scan.levels import MAX_GROUPS
from polars_fsel.scan.source import HELD_CELLS, Source

EXACT_ROWS = 1_000_000
_SAMPLE_ROWS = 250_000


def survey(
    source: Source, names: Sequence[str], height: int, bins: int | None
) -> tuple[pl.DataFrame, dict[str, pl.Series]]:
    """Evenly spaced rows, and each column's distinct values up to the count that matters.

    The values keep a rare label or level from being missed. One scan.
    """
    stride = -(-height // min(_SAMPLE_ROWS, max(HELD_CELLS // (len(names) + 1), 10_000)))
    samples, start = [source.empty(names)], 0
    distinct = every_series(samples[0])
    for batch in source.batches(names):
        samples.append(batch[np.arange(-start % stride, batch.height, stride)])
        start += batch.height
        for name, column in every_series(batch).items():
            by_value = bins is None or source.is_text(name)
            most = MAX_GROUPS if by_value else max(bins or 0, MAX_LABELS)
            distinct[name] = more_distinct(distinct[name], column, most)
    return pl.concat(samples, rechunk=True), distinct


def more_distinct(known: pl.Series, column: pl.Series, most: int) -> pl.Series:
    """The known distinct values and the column's, stopping at one more than `most`."""
    if len(known) <= most < 1000 < len(column):  # Most numbers pass the mark in a few rows.
        known = more_distinct(known, column[:1000], most)
    if len(known) > most:
        return known
    if (kept := present(column)) is not None:
        column = column.filter(kept)
    return pl.concat([known, column]).unique(maintain_order=True)[: most + 1]


def check_task(source: Source, task: str) -> None:
    assert source.target is not None
    check_choice("task", task, ("auto", "regression", "classification"))
    if task == "regression":
        require_kind(source.target, source.dtypes[source.target], NUMERIC, "the target")


def target_is_classes(source: Source, task: str) -> bool:
    """Whether to take the target as classes. For numbers it reads until the answer is plain."""
    assert source.target is not None
    if task != "auto" or names_classes(source.dtypes[source.target]):
        return task != "regression"
    known = series(source.empty([]), source.target)
    for batch in source.batches([]):
        known = more_distinct(known, series(batch, source.target), MAX_LABELS)
        if len(known) > MAX_LABELS:
            return False
    return are_labels(floats(known), source.rows)
