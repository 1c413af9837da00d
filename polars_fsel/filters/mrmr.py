"""Greedy selection for relevance without redundancy."""

import math
from concurrent.futures import Executor
from typing import Literal

import numpy as np
import polars as pl

from polars_fsel.core.columns import ANY_KIND, NUMERIC, Data, IntoColumn, IntoColumns
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_choice, check_count, check_flag, check_number
from polars_fsel.core.numerics import Array, best_first, first_best
from polars_fsel.core.pvalues import chi2_log_p
from polars_fsel.filters.association import Information, Linear, chance_of, doubt, measures
from polars_fsel.filters.report import selection
from polars_fsel.results.selection import Exclusion, Selection
from polars_fsel.scan.progress import progress
from polars_fsel.scan.resolve import resolve
from polars_fsel.stats.pairs import filled_correlations
from polars_fsel.stats.task import Task, check_task, target_is_classes

_LEAST_R = 1e-3  # Keeps the quotient finite for uncorrelated features.


@documented()
def mrmr(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    k: int,
    method: Literal["auto", "correlation", "mutual_info", "jmi", "cmim"] = "auto",
    max_correlation: float | None = 0.99,
    bins: int | None = 10,
    task: Task = "auto",
    adjusted: bool = True,
    executor: Executor | None = None,
) -> Selection:
    """Choose up to `k` features in turn: the most relevant, then the best given those in hand.

    Each quantity is corrected for chance, and features wait behind those whose relation to the
    target is better established, so that noise, many levels and a few rows win nothing. A gap is a
    class, or a flag beside a number. It costs a few scans, and at most two for each feature chosen.

    Parameters
    ----------
    k
        How many to choose.
    method
        How a candidate x is scored, given the chosen features s. "correlation" is F / mean abs(r(x,
        s)); "mutual_info" is I(x; y) − mean I(x; s); "jmi" is Σ I(x, s; y); and "cmim" is the least
        of I(x; y) and each I(x; y | s). "auto" is "mutual_info" if text relates to the target, and
        otherwise "correlation".
    max_correlation
        A feature is skipped as a near-copy if its abs(r) with a chosen one, or for categories its
        symmetric uncertainty, is above this.

    Returns
    -------
    A `Selection`, whose `path` has each feature's `relevance` and its `score` when chosen.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 2, 3, 5, 4], "b": [2, 1, 1, 2, 2], "y": [1.5, 2, 3, 4, 5]})
    >>> df.with_columns(twin=-pl.col("a")).fsel.mrmr("y", k=2).features
    ['a', 'b']
    """
    check_flag("adjusted", adjusted)
    check_count("k", k, 1)
    check_choice("method", method, ("auto", "correlation", "mutual_info", "jmi", "cmim"))
    check_number("max_correlation", max_correlation, 0, 1, optional=True)
    check_count("bins", bins, 2, optional=True)
    source = resolve(
        frame,
        target,
        features,
        kinds=NUMERIC if method == "correlation" else ANY_KIND,
        executor=executor,
    )
    source.require_target_apart()
    check_task(source, task)
    classes = target_is_classes(source, task)
    counts = None if method == "auto" else method != "correlation"
    measure = measures(source, classes, bins, counts=counts, adjusted=adjusted, k=k)
    scorer: _Quotient | _Counts
    if isinstance(measure, Linear):
        scorer, name = _Quotient(measure, adjusted), "correlation"
    else:
        name = "mutual_info" if method == "auto" else method
        scorer = _Counts(measure, name, k, adjusted)

    names, scores = scorer.names, scorer.relevance.copy()
    excluded: dict[str, str | Exclusion] = {**measure.set_aside}
    chosen: list[int] = []
    rows = []
    with progress("Choosing", "features", k) as advance:
        while len(chosen) < k and not np.isnan(scores).all():
            # The rules reward noise for being unlike the chosen, so the least doubted go first.
            doubts = np.where(np.isnan(scores), np.inf, doubt(scorer.p) * adjusted)
            best = first_best(np.where(doubts == doubts.min(), -scores, np.nan), 1e-3) or 0
            score, scores[best] = scores[best], np.nan
            if chosen and max_correlation is not None:
                alike = scorer.likeness(best, chosen, scores)
                if alike.max() > max_correlation:
                    partner = names[chosen[alike.argmax()]]
                    excluded[names[best]] = Exclusion(
                        "a near-copy of a chosen feature", partner, alike.max()
                    )
                    continue
            chosen.append(best)
            rows.append((len(chosen), names[best], scorer.relevance[best], score))
            left = np.flatnonzero(~np.isnan(scores))
            if len(chosen) < k and len(left):
                scores[left] = scorer.update(chosen, left, scores)
            advance(1)
    schema = {"step": pl.Int64, "feature": pl.String, "relevance": pl.Float64, "score": pl.Float64}
    path = pl.DataFrame(rows, schema, orient="row")
    return selection(
        f"mrmr by {name}", source, measure.census, [names[i] for i in chosen], path, excluded
    )


class _Quotient:
    def __init__(self, linear: Linear, adjusted: bool) -> None:
        self._linear, self._total = linear, np.zeros(len(linear.names))
        self.names, self.p = linear.names, linear.p
        # Chance gives F = 1, and a correlation of up to 2/√n, which must not shrink a divisor.
        self.relevance = np.maximum(linear.f - adjusted, 0) * linear.columns
        self._least_r = max(_LEAST_R, adjusted * 2 / math.sqrt(linear.census.rows))

    def update(self, chosen: list[int], left: Array, scores: Array) -> Array:
        """The scores of the features `left`, now that one more is chosen."""
        r = self._linear.between(chosen[-1], left[np.argsort(-scores[left])])
        self._total += np.maximum(r, self._least_r)
        return np.asarray(self.relevance[left] / (self._total[left] / len(chosen)))

    def likeness(self, feature: int, chosen: list[int], scores: Array) -> Array:
        return np.array([self._linear.between(other, [])[feature] for other in chosen])


class _Counts:
    def __init__(self, information: Information, method: str, k: int, adjusted: bool) -> None:
        self._information, self._method, self._k, self._adjusted = information, method, k, adjusted
        self.names = information.names
        self.p = information.p.copy() if adjusted else np.zeros(len(self.names))
        tables = information.with_target
        self.relevance = np.maximum(tables.information() - chance_of(tables, adjusted), 0)
        self._total = self.relevance.copy() if method == "cmim" else np.zeros(len(self.names))
        self._shared: dict[int, Array] = {}
        self._r: dict[tuple[int, int], float] = {}

    def update(self, chosen: list[int], left: Array, scores: Array) -> Array:
        new, joint = chosen[-1], self._method != "mutual_info"
        tables = self._information.between([new], left, jointly=joint)[new]
        pairs = tables.coarser(self._information.target_size) if joint else tables
        pair_chance = chance_of(pairs, self._adjusted)
        self._shared[new] = np.zeros(len(self.names))
        self._shared[new][left] = pairs.symmetric_uncertainty(pair_chance)
        if not joint:
            self._total[left] += np.maximum(pairs.information() - pair_chance, 0)
            return np.asarray(self.relevance[left] - self._total[left] / len(chosen))

        conditional = tables.information() - pairs.information()  # I(x; y | s)
        if self._adjusted:
            # A feature may matter only beside a chosen one. 2nI is about χ², with chance as its
            # mean; the p-value pays for each chosen feature that it could have been tried with.
            chance = np.maximum(chance_of(tables, True) - pair_chance, 0)
            log_p = chi2_log_p(2 * tables.n * conditional, np.maximum(2 * tables.n * chance, 1))
            self.p[left] = np.fmin(self.p[left], np.exp(log_p) * self._k)
            conditional = np.maximum(conditional - chance, 0)
        if self._method == "jmi":
            self._total[left] += self.relevance[new] + conditional
        else:
            self._total[left] = np.minimum(self._total[left], conditional)
        return np.asarray(self._total[left])

    def likeness(self, feature: int, chosen: list[int], scores: Array) -> Array:
        source = self._information.source
        numeric = [not source.is_text(name) for name in self.names]
        numbers = [other for other in chosen if numeric[other] and numeric[feature]]
        if any((feature, other) not in self._r for other in numbers):
            # One scan also covers the features most likely to be chosen next.
            likely = [
                i for i in best_first(-scores).tolist() if numeric[i] and not np.isnan(scores[i])
            ]
            block = [feature, *numbers, *likely[: min(self._k - len(chosen) + 1, 32)]]
            r = np.abs(np.nan_to_num(filled_correlations(source, [self.names[i] for i in block]).r))
            self._r = {(a, b): r[i, j] for i, a in enumerate(block) for j, b in enumerate(block)}
        return np.array([self._r.get((feature, s), self._shared[s][feature]) for s in chosen])
