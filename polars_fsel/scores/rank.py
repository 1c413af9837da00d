"""One table for columns of every kind, each with the test that suits it."""

from collections.abc import Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from itertools import compress
from operator import not_

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    Data,
    Frame,
    IntoColumn,
    IntoColumns,
    Missing,
    check_missing,
    names_classes,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import q_values
from polars_fsel.scan.driver import count_rows
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.anova import anova_reducers, has_too_many_cells, put_anova
from polars_fsel.scores.chi2 import put_chi2
from polars_fsel.scores.r2 import put_correlation
from polars_fsel.stats.contingency import Contingency
from polars_fsel.stats.grouped_moments import scan_moments
from polars_fsel.stats.moments import CellMoments, MomentReducer
from polars_fsel.stats.ranks import ranked, roughly_ranked
from polars_fsel.stats.sample import EXACT_ROWS
from polars_fsel.stats.skewness import SKEWED, StatisticSkewness, skewed_log_p
from polars_fsel.stats.task import Task, check_task, target_is_classes
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.counted import fill_from_counts
from polars_fsel.tables.gaps import put_gaps
from polars_fsel.tables.run import Score, fill_each_group, lazy_if_lazy, score_table

_SMALL_CLASS = 5


@lazy_if_lazy
@documented()
def rank(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    task: Task = "auto",
    missing: Missing = "indicator",
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Test every feature against the target, strongest evidence first.

    `test` is "correlation" for two numbers, "anova" for a number and classes, and "chi2" for two
    sets of classes; "anova_ranks" where a class has under 5 rows, or a rare class meets a
    skewed number. `effect` is the share of variation explained, corrected for degrees of freedom,
    and `q_value` is Benjamini and Hochberg's.

    One scan, and up to two of a numeric target alone. A skewed target adds one, to allow for
    skewed features; chi-square tests and tests of ranks each cost what `chi2` does.

    Returns
    -------
    One row a feature: `feature`, `test`, `effect`, `p_value`, `q_value`, `n` and `note`. It is lazy
    if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1, 3, 2, 5, 4] * 2, "g": list("aaaaabbbbb"), "y": range(10)})
    >>> df.fsel.rank("y").select("feature", "test").rows()
    [('g', 'anova'), ('x', 'correlation')]
    """
    source = resolve(frame, target, features, group_by=group_by, executor=executor)
    check_task(source, task)
    return score_table(frame, source, rank_score(task, missing))


def rank_score(task: Task = "auto", missing: Missing = "indicator") -> Score:
    check_missing(missing)
    fields = {"test": pl.String, **dict.fromkeys(("effect", "p_value", "q_value"), pl.Float64)}
    return Score(fields, partial(_fill, task=task, missing=missing), "streamed")


def _fill(source: Source, task: Task, missing: Missing) -> ScoreTable:
    classes = target_is_classes(source, task)
    categories, numbers = _by_kind(source, source.features)
    scores = None
    if classes and categories:
        count = partial(_test_counts, names=categories, missing=missing)
        scores = fill_each_group(source, count, categories)
        source = scores.source

    tests = _reducers(source, numbers, [] if classes else categories, classes, missing)
    if tests or scores is None:
        alone = MomentReducer(source, [] if classes else source.required)
        census, groups, (target, *results) = scan_moments(source, alone, *(r for _, r in tests))
        scores = scores or ScoreTable(source, census, groups)
        if has_too_many_cells(scores, tests, results):
            again = partial(
                _fill, task="classification" if classes else "regression", missing=missing
            )
            return fill_each_group(scores.source, again)
        skewness = StatisticSkewness(scores.source, classes)
        fragile = _put_tests(scores, tests, results, skewness, on_ranks=False)
        unusable = source.set_aside(census).keys() | census.misread.keys()
        if fragile := {name: where for name, where in fragile.items() if name not in unusable}:
            _replace_by_ranks(scores, fragile, classes, missing)
        for (names, reducer), cells in zip(tests, results, strict=True):
            if missing == "indicator" and reducer.names == names:  # The numbers.
                put_gaps(scores, names, cells, None if classes else target.moments, skewness)

    scores.apply_census()  # What is set aside does not count as a test.
    scores.put(scores.features, q_value=q_values(scores["p_value"].T).T)
    return scores


def _test_counts(source: Source, names: list[str], missing: Missing) -> ScoreTable:
    def put(scores: ScoreTable, names: list[str], tables: Contingency) -> None:
        put_chi2(scores, names, tables)
        scores.put(names, test="chi2")

    return fill_from_counts(source, names, 10, put, target_is_classes=True, missing=missing)


def _replace_by_ranks(
    scores: ScoreTable, fragile: dict[str, Array], classes: bool, missing: Missing
) -> None:
    """`fragile` has the features, each with the groups in which its test is to be replaced."""
    names, where = list(fragile), np.array([*fragile.values()])
    test = partial(_test_ranks, classes=classes, missing=missing)
    on_ranks = fill_each_group(
        replace(scores.source, features=names), test, wanted=np.asarray(where.any(axis=0))
    )
    # The effect stays on the scale of the values, where features compare.
    on_ranks.put(names, effect=scores["effect"][scores.rows(names)])
    scores.absorb(on_ranks, where=where)


def _test_ranks(source: Source, classes: bool, missing: Missing) -> ScoreTable:
    assert source.target is not None
    assert source.census is not None
    scores, names = ScoreTable(source, source.census), source.features
    runs: Iterable[Source]
    if (height := count_rows(source)) <= EXACT_ROWS or source.held is not None:
        runs = ranked(
            source, names, height, names if missing == "indicator" and not classes else ()
        )
    else:
        runs = [roughly_ranked(source, names, names if classes else [source.target], height)]
    for run in runs:
        categories, numbers = _by_kind(source, run.features)
        tests = _reducers(run, numbers, categories, classes, missing)
        _, _, results = scan_moments(run, *(reducer for _, reducer in tests))
        _put_tests(scores, tests, results, StatisticSkewness(run, classes), on_ranks=True)
    return scores


def _by_kind(source: Source, names: list[str]) -> tuple[list[str], list[str]]:
    """The features that are classes, and those that are numbers."""
    flags = [names_classes(source.dtypes[name]) for name in names]
    return list(compress(names, flags)), list(compress(names, map(not_, flags)))


def _reducers(
    source: Source, numbers: list[str], categories: list[str], classes: bool, missing: Missing
) -> list[tuple[list[str], MomentReducer]]:
    tests = anova_reducers(source, numbers if classes else [], categories, missing)
    if numbers and not classes:
        tests.append((numbers, MomentReducer(source, numbers, paired=source.target)))
    return tests


def _put_tests(
    scores: ScoreTable,
    tests: list[tuple[list[str], MomentReducer]],
    results: list[CellMoments],
    skewness: StatisticSkewness,
    *,
    on_ranks: bool,
) -> dict[str, Array]:
    """Correlation and F tests. Returns what to test on ranks instead, and in which groups."""
    classes = skewness.target_is_classes
    fragile: dict[str, Array] = {}
    for (names, reducer), cells in zip(tests, results, strict=True):
        is_anova = reducer.classes is not None
        if reducer.classes is None:
            put_correlation(scores, names, cells.moments)
            scores.put(names, test="correlation")
        else:
            scores.put(names, test="anova_ranks" if on_ranks else "anova")
            put_anova(scores, names, reducer.classes, cells)
        log_p = scores["key"][scores.rows(names)]
        skew = skewness.of(names, cells, is_anova and not classes, log_p)
        if is_anova:
            # One outlier in a tiny class, or a long tail in a small one, looks like a finding.
            weak = cells.smallest_class() < _SMALL_CLASS
            weak |= (skew > SKEWED) & (cells.by_group(cells.moments.n > 0) > 2)
            weak &= ~np.isnan(log_p)
            fragile |= {names[row]: weak[row] for row in np.flatnonzero(weak.any(axis=1))}
        if (skew > SKEWED).any():
            log_p = np.where(skew > SKEWED, skewed_log_p(log_p, skew), log_p)
            scores.put(names, key=log_p, p_value=np.exp(log_p))
    return fragile
