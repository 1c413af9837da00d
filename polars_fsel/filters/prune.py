"""Dropping features that barely vary, or that repeat others."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fsel.core.columns import Data, IntoColumn, IntoColumns
from polars_fsel.core.errors import ArgumentError, check_count, check_number
from polars_fsel.core.limits import check_square
from polars_fsel.core.numerics import TIE, Array, best_first, first_best
from polars_fsel.filters.report import refuse_bad_data, selection
from polars_fsel.results.selection import Exclusion, Selection
from polars_fsel.scan.distinct import DistinctReducer
from polars_fsel.scan.driver import scan
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import few_blas_threads
from polars_fsel.scores.anova import anova_score
from polars_fsel.scores.r2 import r2_score
from polars_fsel.scores.variance import variance_score
from polars_fsel.stats.collinearity import collinearity, inflation
from polars_fsel.stats.modes import dominant_shares
from polars_fsel.stats.pairs import correlate
from polars_fsel.stats.qr import UpdatableQR
from polars_fsel.tables.builder import ScoreTable

Dropped = dict[str, Exclusion]


def prune(
    frame: Data,
    features: IntoColumns | None = None,
    *,
    target: IntoColumn | None = None,
    min_variance: float | None = 0.0,
    ddof: int = 0,
    max_mode_share: float | None = None,
    max_correlation: float | None = None,
    max_vif: float | None = None,
    executor: Executor | None = None,
) -> Selection:
    """Drop features by these rules, in this order. `.excluded` says why each went.

    1. Variance at or below `min_variance`; constant text and empty columns go too.
    2. The commonest value holds more than `max_mode_share` of those present.
    3. abs(r) above `max_correlation` with a kept feature, its `partner`. Of two such features
       the one closer to the target stays, or without a target the earlier.
    4. The largest VIF, again and again while it is above `max_vif`.

    The target always stays. Each statistic leaves out missing values as its table does. One scan,
    one more if there is text, and one for each further rule (two for the mode) and for a target.

    >>> df = pl.DataFrame({"a": [1, 2, 3, 4], "b": [2, 4, 6, 8], "c": ["x"] * 4})
    >>> df.fsel.prune(max_correlation=0.9).excluded.select("feature", "partner").rows()
    [('c', None), ('b', 'a')]
    """
    check_number("min_variance", min_variance, optional=True)
    check_count("ddof", ddof)
    check_number("max_mode_share", max_mode_share, 0, 1, optional=True)
    check_number("max_correlation", max_correlation, 0, 1, optional=True)
    check_number("max_vif", max_vif, 1, optional=True)
    given = resolve(frame, target, features, target_kinds=None, executor=executor)
    given = replace(given, features=[n for n in given.features if n != given.target], unsuited=[])
    # These rules are about the features alone, so rows without a target count too.
    source = replace(given, target=None)
    numbers = [name for name in source.features if not source.is_text(name)]
    if max_correlation is not None or max_vif is not None:
        check_square(len(numbers))
        if isinstance(features, str):
            raise ArgumentError(
                f"one feature has none to repeat. If {features!r} is the target, use `target=`"
            )

    texts = [name for name in source.features if source.is_text(name)]
    scores = variance_score(ddof).compute(replace(source, features=numbers, unsuited=texts))
    census = scores.census
    if source.features:
        refuse_bad_data(scores)
    source = source.given(census)
    variances = dict(zip(numbers, scores["variance"][:, 0].tolist(), strict=True))
    dropped = {} if min_variance is None else _low_variance(source, scores, min_variance)
    if max_mode_share is not None:
        dropped |= _dominated(
            source, [n for n in source.features if n not in dropped], max_mode_share
        )
    numbers = [name for name in numbers if name not in dropped and variances[name] > 0]
    if len(numbers) > 1 and not (max_correlation is max_vif is None):
        numbers = _closest_first(given, numbers)
        if max_correlation is not None:
            dropped |= _correlated(source, numbers, max_correlation)
        if max_vif is not None:
            dropped |= _collinear(source, [n for n in numbers if n not in dropped], max_vif)
    # Redirect each dropped partner to a kept column.
    for name, why in reversed(dropped.items()):
        if why.partner in dropped:
            dropped[name] = why._replace(partner=dropped[why.partner].partner)

    names = source.features
    path = pl.DataFrame(
        {
            "feature": pl.Series(names, dtype=pl.String),
            "variance": pl.Series([variances.get(n) for n in names], dtype=pl.Float64).fill_nan(
                None
            ),
            "chosen": pl.Series([name not in dropped for name in names], dtype=pl.Boolean),
        }
    )
    return selection("prune", given, census, [n for n in names if n not in dropped], path, dropped)


def _low_variance(source: Source, scores: ScoreTable, least: float) -> Dropped:
    """`scores` has the variance of each number. Text costs a scan, until each column varies."""
    dropped: Dropped = {}
    for name, n, value in zip(
        scores.features, scores["n"][:, 0], scores["variance"][:, 0], strict=True
    ):
        if not n:
            dropped[name] = Exclusion("all missing")
        elif not value > 0:
            dropped[name] = Exclusion("constant", None, 0.0)
        elif value <= least * (1 + TIE):
            dropped[name] = Exclusion(f"variance at most {least}", None, float(value))
    texts = dict.fromkeys(scores.source.unsuited, 1)
    for name, levels in scan(source, DistinctReducer(texts, source.dtypes)).items():
        if not levels.is_full:
            dropped[name] = Exclusion("constant" if len(levels.values) else "all missing")
    return {name: dropped[name] for name in source.features if name in dropped}


def _dominated(source: Source, names: list[str], most: float) -> Dropped:
    reason = f"one value has a share above {most}"
    return {
        n: Exclusion(reason, None, share)
        for n, share in dominant_shares(source, names, most).items()
    }


def _closest_first(source: Source, names: list[str]) -> list[str]:
    """By the variation shared with the target, which a column with few values has little of."""
    if source.target is None:
        return names
    if source.is_text(source.target):
        scores = anova_score().compute(replace(source, features=names))
        with np.errstate(all="ignore"):
            share = scores["ss_between"] / (scores["ss_between"] + scores["ss_within"])
    else:
        scores = r2_score().compute(replace(source, features=names))
        share = scores["r2"]
    refuse_bad_data(scores)
    return [
        names[index]
        for index in best_first(-(share * scores["n"] / max(scores["n"].max(), 1))[:, 0])
    ]


def _correlated(source: Source, names: list[str], most: float) -> Dropped:
    r, n = correlate(source, names)
    kept, dropped = np.zeros(len(names), bool), {}
    counts = n.diagonal()
    # A mostly empty column comes last, or a chance fit on its few rows would push out full ones.
    for index in np.argsort(counts < counts.max() / 2, kind="stable").tolist():
        name = names[index]
        # Two shared rows always lie on a line, which says nothing.
        strengths = np.where(kept & (n[index] > 2), np.abs(r[index]), np.nan)
        partner = first_best(-strengths)
        if partner is not None and strengths[partner] > most:
            reason = f"correlation above {most}"
            dropped[name] = Exclusion(reason, names[partner], float(r[index, partner]))
        else:
            kept[index] = True
    return dropped


def _collinear(source: Source, names: list[str], most: float) -> Dropped:
    problem = collinearity(source, names)
    with few_blas_threads(problem.matrix.size):
        # Aliased columns are the latest of those with an infinite VIF, so they go first, together.
        qr = UpdatableQR(problem, range(len(names)))
        aliased = set(qr.aliased)
        values = {t: np.inf for t in qr.terms[::-1] if problem.firsts[t] in aliased}
        qr = UpdatableQR(problem, [term for term in qr.terms if term not in values])
        while len(qr.terms) > 1 and (vifs := inflation(qr)).max() > most:
            term = qr.terms[::-1][first_best(-vifs[::-1]) or 0]
            values[term] = float(vifs.max())
            qr.drop(term)
    columns: Array = problem.matrix[:, problem.firsts] / problem.norms[problem.firsts]
    strengths = np.abs(columns[:, list(values)].T @ columns[:, qr.terms])
    return {
        names[term]: Exclusion(f"VIF above {most}", names[qr.terms[row.argmax()]], value)
        for (term, value), row in zip(values.items(), strengths, strict=True)
    }
