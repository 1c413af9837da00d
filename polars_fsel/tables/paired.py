"""Filling a score table from each feature whole, beside the target."""

from collections.abc import Callable, Collection
from functools import partial

import numpy as np
import polars as pl

from polars_fsel.core.columns import Missing, floats, present
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.collect import whole_columns
from polars_fsel.scan.driver import count_rows
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import per_column
from polars_fsel.tables.builder import INFINITE, ScoreTable


def fill_from_pairs[R](
    source: Source,
    score: Callable[[pl.Series, pl.Series, Batch], R],
    put: Callable[[ScoreTable, list[str], list[R]], None],
    missing: Missing = "drop",
) -> ScoreTable:
    """For each run of features, call `put` on each one's `score(feature, target, run's rows)`.

    With `missing="drop"`, both come without the rows in which the feature has a gap.
    """
    assert source.target is not None
    scores = None
    for census, names, rows in whole_columns(source, source.features, count_rows(source)):
        scores = scores or ScoreTable(source, census)
        ids = source.set_aside(census)
        one = partial(_score_pair, score, rows, rows.column(source.target), ids, missing)
        # A score sorts, so it repays a thread on far fewer rows than a sum does.
        results = per_column(one, names, 10 * rows.height)
        if names:
            put(scores, names, [result for result, _, _ in results])
            scores.put(names, n=np.array([n for _, n, _ in results]))
        for name, (_, _, finite) in zip(names, results, strict=True):
            if not finite:
                scores.void(name, INFINITE)
    assert scores is not None
    return scores


def _score_pair[R](
    score: Callable[[pl.Series, pl.Series, Batch], R],
    rows: Batch,
    y: pl.Series,
    set_aside: Collection[str],
    missing: Missing,
    name: str,
) -> tuple[R, int, bool]:
    """The score, its number of rows, and whether they are finite. Void scores use no rows."""
    x = rows.column(name)
    if missing == "drop" and (kept := present(x)) is not None:
        x, y = x.filter(kept), y.filter(kept)
    finite = not any(side.dtype.is_float() and np.isinf(floats(side)).any() for side in (x, y))
    result = score(x, y, rows) if finite and name not in set_aside else score(x[:0], y[:0], rows)
    return result, len(x), finite
