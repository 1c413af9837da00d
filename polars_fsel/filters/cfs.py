"""Hall's correlation-based feature selection."""

import heapq
from collections.abc import Callable
from concurrent.futures import Executor
from functools import cache

import numpy as np
import polars as pl

from polars_fsel.core.columns import Data, IntoColumn, IntoColumns
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_count, check_flag
from polars_fsel.core.numerics import TIE, Array, first_best
from polars_fsel.filters.association import (
    UNRELATED,
    Information,
    Linear,
    chance_of,
    doubt,
    measures,
)
from polars_fsel.filters.report import selection
from polars_fsel.results.selection import Selection
from polars_fsel.scan.resolve import resolve
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.task import Task, check_task, target_is_classes

_PATIENCE = 5  # Hall's: how many expansions in a row may fail to improve.
_EXHAUSTIVE = 12  # With so few features, every set can be tried.


@documented()
def cfs(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    bins: int | None = 10,
    task: Task = "auto",
    adjusted: bool = True,
    executor: Executor | None = None,
) -> Selection:
    """The set of k features with the best merit, k·r̄cf / √(k + k(k − 1)·r̄ff).

    r̄cf is the features' mean association with the target, and r̄ff with each other: abs(r) where
    all is numeric, and otherwise symmetric uncertainty. A gap is a class, or a flag beside a
    number. By default, features that show no relation to the target at a false discovery rate of
    0.05 are left out.

    The search is best-first, and exhaustive up to 12 features. It costs a few scans, and at most
    one for each feature tried.

    Returns
    -------
    A `Selection`, whose `path` has each set that was the best so far.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 2, 3, 5, 4], "b": [2, 1, 1, 2, 1], "y": [1.5, 2, 3, 4, 5]})
    >>> df.fsel.cfs("y").features
    ['a']
    """
    check_flag("adjusted", adjusted)
    check_count("bins", bins, 2, optional=True)
    source = resolve(frame, target, features, executor=executor)
    source.require_target_apart()
    check_task(source, task)
    classes = target_is_classes(source, task)
    measure = measures(source, classes, bins, counts=True if classes else None, adjusted=adjusted)
    excluded = dict(measure.set_aside)
    related = doubt(measure.p) < 2 if adjusted else np.ones(len(measure.names), bool)
    related |= not related.any()  # With too few rows for any evidence, the merit decides alone.
    for index in np.flatnonzero(~related):
        excluded[measure.names[index]] = UNRELATED
    kept = np.flatnonzero(related)
    names = [measure.names[index] for index in kept]
    if isinstance(measure, Linear):
        records = _best_first(*_correlations(measure, kept, adjusted))
    else:
        records = _best_first(*_uncertainties(measure, kept, adjusted))
    sets = [[names[feature] for feature in features] for features, _ in records]
    path = pl.DataFrame(
        {
            "features": pl.Series(sets, dtype=pl.List(pl.String)),
            "merit": [merit for _, merit in records],
            "chosen": np.arange(len(sets)) == len(sets) - 1,
        }
    )
    return selection("cfs", source, measure.census, sets[-1], path, excluded)


def _correlations(
    linear: Linear, kept: Array, adjusted: bool
) -> tuple[Array, Callable[[int], Array]]:
    """The association of each kept feature with the target, and a function for it with each."""
    relevance = np.sqrt(np.minimum(linear.adjusted_r2 if adjusted else linear.r2, 1))[kept]
    likely, chance = kept[np.argsort(-relevance)], adjusted / max(linear.census.rows - 1, 2)

    def between(feature: int) -> Array:
        r2 = linear.between(int(kept[feature]), likely)[kept] ** 2
        return np.asarray(np.sqrt(np.maximum(r2 - chance, 0) / (1 - chance)))

    return relevance, cache(between)


def _uncertainties(
    information: Information, kept: Array, adjusted: bool
) -> tuple[Array, Callable[[int], Array]]:
    def uncertainty(tables: Contingency) -> Array:
        return tables.symmetric_uncertainty(chance_of(tables, adjusted))

    relevance = uncertainty(information.with_target)[kept]
    likely = kept[np.argsort(-relevance)].tolist()
    known: dict[int, Array] = {}

    def between(place: int) -> Array:
        if (feature := int(kept[place])) not in known:
            wanted = [feature, *(i for i in likely if i != feature and i not in known)]
            known.update((i, uncertainty(t)) for i, t in information.between(wanted, kept).items())
        return known[feature]

    return relevance, between


def _best_first(
    relevance: Array, between: Callable[[int], Array]
) -> list[tuple[tuple[int, ...], float]]:
    """Expand the best set not yet expanded, by each feature in turn. Returns the record holders."""
    records: list[tuple[tuple[int, ...], float]] = [((), 0.0)]
    # Less the merit, rounded so that ties go to small, early sets; size; set; Σ rcf; Σ rff.
    heap: list[tuple[float, int, tuple[int, ...], float, float]] = [(0.0, 0, (), 0.0, 0.0)]
    seen, failures = {frozenset[int]()}, 0
    while heap and failures < _PATIENCE:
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
    if len(relevance) <= _EXHAUSTIVE:
        best = _best_of_all(relevance, np.array([*map(between, range(len(relevance)))]))
        if best[1] > records[-1][1] + TIE:
            records.append(best)
    return records


def _best_of_all(relevance: Array, between: Array) -> tuple[tuple[int, ...], float]:
    """The best set and its merit, from those of every set at once."""
    count = len(relevance)
    members = np.arange(1, 2**count)[:, None] >> np.arange(count) & 1
    members = members[np.argsort(members.sum(axis=1), kind="stable")]  # Ties go to small sets.
    np.fill_diagonal(between, 1)
    merits = members @ relevance / np.sqrt(np.vecdot(members @ between, members))
    best = first_best(-merits) or 0
    return tuple(np.flatnonzero(members[best]).tolist()), float(merits[best])
