"""Scores that need each feature whole, beside the target."""

from collections.abc import Callable, Iterator
from typing import TypeVar

import numpy as np
import polars as pl

from polars_fsel.core.columns import are_labels, floats, names_classes, present, series
from polars_fsel.scan.threads import per_column
from polars_fsel.tables.builder import INFINITE, ScoreTable

R = TypeVar("R")


def is_classes(column: pl.Series) -> bool:
    """Whether a column without gaps holds categories or labels."""
    if names_classes(column.dtype):
        return True
    values = floats(column)
    return are_labels(np.unique(values[:200]), len(values)) and are_labels(
        np.unique(values), len(values)
    )


def each_pair(
    scores: ScoreTable, score: Callable[[pl.Series, pl.Series], R]
) -> Iterator[tuple[list[str], list[R]]]:
    """`score(feature, target)` on the rows that have both, for a run of features at a time.

    Once the caller has put in a run's scores, those that do not stand are struck out.
    """
    source = scores.source
    assert source.target is not None
    for names in source.blocks(scores.features, source.height()):
        block = source.whole(names)
        target = series(block, source.target)

        def one(
            name: str, block: pl.DataFrame = block, y: pl.Series = target
        ) -> tuple[R, str | None]:
            x = series(block, name)
            if (kept := present(x)) is not None:
                x, y = x.filter(kept), y.filter(kept)
            if any(side.dtype.is_float() and np.isinf(floats(side)).any() for side in (x, y)):
                return score(x[:0], y[:0]), INFINITE
            text = source.is_text(name)
            reason = source.too_many_levels(name, x.n_unique()) if text else None
            return (score(x[:0], y[:0]) if reason else score(x, y)), reason

        results = per_column(one, names, 10 * block.height)
        yield names, [result for result, _ in results]
        for name, (_, reason) in zip(names, results, strict=True):
            if reason:
                scores.void(name, reason)
                scores.put([name], n=np.array([_count(series(block, name))]))


def _count(column: pl.Series) -> int:
    kept = present(column)
    return len(column) if kept is None else int(kept.sum())
