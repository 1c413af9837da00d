"""Hall's correlation-based feature selection."""

import heapq
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache

import numpy as np
import polars as pl

from polars_fsel.core.columns import Data, IntoColumn, IntoColumns
from polars_fsel.core.errors import check_count
from polars_fsel.core.numerics import Array
from polars_fsel.filters.association import Linear, evident, measures
from polars_fsel.filters.report import selection
from polars_fsel.results.selection import Selection
from polars_fsel.scan.resolve import resolve
from polars_fsel.stats.task import Task, check_task, target_is_classes

_PATIENCE = 5  # Hall's: how many expansions in a row may fail to improve.
_EXHAUSTIVE = 12  # With so few features, patience without end is cheap.


def cfs(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    bins: int | None = 10,
    task: Task = "auto",
    executor: Executor | None = None,
) -> Selection:
    """The set of k features with the best merit, k·r̄cf / √(k + k(k − 1)·r̄ff).

    r̄cf is the features' mean association with the target, and r̄ff with each other: abs(r) where
    all is numeric, on the rows that have both values, and otherwise symmetric uncertainty, with a
    gap as a class, among features that pass a chi-square test at a false discovery rate of 0.05.
    The search is best-first, and exhaustive up to 12 features. `.path` has each
    set that was the best so far. It costs a few scans, and at most one for each feature tried.

    >>> df = pl.DataFrame({"a": [1, 2, 3, 5, 4], "b": [2, 1, 1, 2, 1], "y": [1.5, 2, 3, 4, 5]})
    >>> df.fsel.cfs("y").features
    ['a']
    """
    check_count("bins", bins, 2, optional=True)
    source = resolve(frame, target, features, executor=executor)
    source.require_target_apart()
    check_task(source, task)
    classes = target_is_classes(source, task)
    measure = measures(source, classes, bins, counts=True if classes else None)
    excluded = dict(measure.set_aside)
    if isinstance(measure, Linear):
        names, likely = measure.names, np.argsort(-measure.r)
        records = _best_first(measure.r, lambda feature: measure.between(feature, likely))
    else:
        # Counts make noise with many levels look related, so it must first pass a test.
        kept = np.flatnonzero(found := evident(measure))
        names = [measure.names[index] for index in kept]
        for index in np.flatnonzero(~found):
            excluded[measure.names[index]] = "no relation to the target beyond chance"
        records = _best_first(
            measure.with_target.symmetric_uncertainty()[kept],
            cache(
                lambda feature: measure.between(int(kept[feature]), kept).symmetric_uncertainty()
            ),
        )
    sets = [[names[feature] for feature in features] for features, _ in records]
    path = pl.DataFrame(
        {
            "features": pl.Series(sets, dtype=pl.List(pl.String)),
            "merit": [merit for _, merit in records],
            "chosen": np.arange(len(sets)) == len(sets) - 1,
        }
    )
    return selection("cfs", source, measure.census, sets[-1], path, excluded)


def _best_first(
    relevance: Array, between: Callable[[int], Array]
) -> list[tuple[tuple[int, ...], float]]:
    """Expand the best set not yet expanded, by each feature in turn. Returns the record holders."""
    exhaustive = len(relevance) <= _EXHAUSTIVE
    records: list[tuple[tuple[int, ...], float]] = [((), 0.0)]
    # Less the merit, rounded so that ties go to small, early sets; size; set; Σ rcf; Σ rff.
    heap: list[tuple[float, int, tuple[int, ...], float, float]] = [(0.0, 0, (), 0.0, 0.0)]
    seen, failures = {frozenset[int]()}, 0
    while heap and (exhaustive or failures < _PATIENCE):
        _, size, chosen, to_target, within = heapq.heappop(heap)
        withins = within + sum((between(feature) for feature in chosen), np.zeros(len(relevance)))
        merits = np.round((to_target + relevance) / np.sqrt(size + 1 + 2 * withins), 11)
        merits[list(chosen)] = np.nan
        failures += 1
        # Only so many children of one set could ever be reached.
        for feature in np.argsort(-merits, kind="stable")[: min(len(merits) - size, 64)].tolist():
            child = (*chosen, feature)
            if frozenset(child) not in seen:
                seen.add(frozenset(child))
                sums = to_target + relevance[feature], withins[feature]
                heapq.heappush(heap, (-merits[feature], size + 1, child, *sums))
                if merits[feature] > records[-1][1]:
                    records.append((child, float(merits[feature])))
                    failures = 0
    return records
