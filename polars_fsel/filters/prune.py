"""Dropping features that barely vary, or that repeat others."""

from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, cast

import numpy as np
import polars as pl

from polars_fsel.core.columns import Data, IntoColumn, IntoColumns
from polars_fsel.core.docstrings import documented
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
from polars_fsel.stats.pairs import filled_correlations
from polars_fsel.stats.presence import PresenceReducer
from polars_fsel.stats.qr import UpdatableQR
from polars_fsel.tables.builder import ScoreTable

Dropped = dict[str, Exclusion]


@documented()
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
    """Drop features that are constant, nearly constant, or repeat others.

    The rules apply in the order of their parameters. For correlations and VIFs, a gap holds the
    mean. It costs one scan, and one more for each of these: text, gaps that matter, a target, and
    each further rule (two for the mode).

    Parameters
    ----------
    target
        A column that always stays, and is no feature.
    min_variance
        A feature goes if the variance of its values, and of its flag for gaps, is at most this.
        Constant text and empty columns go too.
    max_mode_share
        A feature goes if its commonest value, or a gap, holds more than this share of the rows.
    max_correlation
        A feature goes if its abs(r) with a kept one, its `partner`, is above this. Of two, the one
        closer to the target stays, or without a target the one that repeats fewer others.
    max_vif
        The feature of largest VIF goes, again and again while that is above this.

    Returns
    -------
    A `Selection`, whose `excluded` says why each feature went.

    Examples
    --------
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
    judges_values = not (min_variance is max_mode_share is None)
    scores = variance_score(ddof).compute(
        replace(source, features=numbers, unsuited=texts * judges_values)
    )
    census, source = scores.census, source.with_census(scores.census)
    if source.features:
        census.refuse_misread()
        refuse_bad_data(scores)
    variances = dict(zip(numbers, scores["variance"][:, 0].tolist(), strict=True))

    dropped: Dropped = {}
    gaps = cache(partial(_gaps, source, given.target, scores))
    if min_variance is not None:
        dropped |= _low_variance(source, variances, gaps, min_variance)
    if max_mode_share is not None and (left := [n for n in source.features if n not in dropped]):
        dropped |= _dominated(source, left, gaps(), max_mode_share)
    numbers = [name for name in numbers if name not in dropped and variances[name] > 0]
    if len(numbers) > 1 and not (max_correlation is max_vif is None):
        numbers = _closest_first(given, numbers)
        if max_correlation is not None:
            dropped |= _correlated(source, numbers, max_correlation, in_order=target is not None)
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


class _Gaps(NamedTuple):
    rows: int
    share: dict[str, float]


def _gaps(source: Source, target: str | None, scores: ScoreTable) -> _Gaps:
    """A scan, unless the table of variances shows that all is numbers without gaps."""
    rows, names = scores.census.rows, source.features
    if scores.features == names and (scores["n"] == rows).all():
        return _Gaps(rows, dict.fromkeys(names, 0.0))
    read = names + ([] if target is None else [target])
    presence = scan(source, PresenceReducer(read))
    if len(read) > 1 and presence.rows:  # In a lone column, a blank line is a gap.
        rows = presence.rows
    return _Gaps(rows, dict(zip(names, (1 - presence.by_column / rows).tolist(), strict=False)))


def _low_variance(
    source: Source, variances: dict[str, float], gaps: Callable[[], _Gaps], least: float
) -> Dropped:
    """Text costs a scan, until each column has varied."""
    texts = {name: 1 for name in source.features if name not in variances}
    levels, dropped = scan(source, DistinctReducer(texts, source.dtypes)), {}
    for name in source.features:
        if levels[name].is_full if name in texts else variances[name] > least * (1 + TIE):
            continue
        share = gaps().share[name]
        variance = float(np.fmax(variances.get(name, 0), share * (1 - share)))
        if share == 1:
            dropped[name] = Exclusion("all missing")
        elif not variance:
            dropped[name] = Exclusion("constant", None, None if name in texts else 0.0)
        elif name not in texts and variance <= least * (1 + TIE):
            dropped[name] = Exclusion(f"variance at most {least}", None, variance)
    return dropped


def _dominated(source: Source, names: list[str], gaps: _Gaps, most: float) -> Dropped:
    of_values, dropped = dominant_shares(source, names, most, gaps.rows), {}
    for name in names:
        if (share := max(of_values.get(name, 0), gaps.share[name])) > most * (1 + TIE):
            dropped[name] = Exclusion(f"one value has a share above {most}", None, share)
    return dropped


def _closest_first(source: Source, names: list[str]) -> list[str]:
    """By the share of variation that each has in common with the target."""
    if source.target is None:
        return names
    make = anova_score if source.is_text(source.target) else r2_score
    scores = make(missing="indicator").compute(replace(source, features=names))
    refuse_bad_data(scores)
    return [names[index] for index in best_first(-scores["r2"][:, 0])]


def _correlated(source: Source, names: list[str], most: float, *, in_order: bool) -> Dropped:
    """Keep each feature in turn, unless it repeats one that is kept."""
    r, n, _ = filled_correlations(source, names)
    kept, dropped = np.zeros(len(names), bool), {}
    for index in range(len(names)) if in_order else _least_redundant_first(r, n, most):
        strengths = np.where(kept, np.abs(r[index]), np.nan)
        partner = first_best(-strengths)
        if partner is not None and strengths[partner] > most:
            reason = f"correlation above {most}"
            dropped[names[index]] = Exclusion(reason, names[partner], float(r[index, partner]))
        else:
            kept[index] = True
    return dropped


def _least_redundant_first(r: Array, n: Array, most: float) -> list[int]:
    """By fewest correlations over the limit, then fewest gaps, then least correlation in all."""
    strengths = (np.abs(row) for row in r)  # A row at a time, since the matrix can be huge.
    over, total = np.array([(np.count_nonzero(row > most), np.nansum(row)) for row in strengths]).T
    order = best_first(total)
    return cast(list[int], order[np.lexsort((-n.diagonal()[order], over[order]))].tolist())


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
