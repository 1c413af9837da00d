"""One table for columns of every kind, each with the test that suits it."""

from collections.abc import Iterable
from functools import partial
from itertools import compress
from operator import not_
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from polars_fsel.core.columns import FrameT, IntoColumn, IntoColumns, names_classes
from polars_fsel.core.pvalues import q_values
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scores.anova import anova_jobs, put_anova
from polars_fsel.scores.chi2 import put_chi2
from polars_fsel.scores.r2 import put_correlation
from polars_fsel.stats.counts import joint_counts
from polars_fsel.stats.moments import Job, scan_moments
from polars_fsel.stats.ranks import ranked, roughly_ranked
from polars_fsel.stats.sample import EXACT_ROWS, check_task, target_is_classes
from polars_fsel.stats.skewness import Skews, skewed_log_p
from polars_fsel.tables.builder import ScoreTable
from polars_fsel.tables.run import Score, score_table

Task: TypeAlias = Literal["auto", "regression", "classification"]
_SMALL_CLASS = 5
_SKEWED = 0.25  # A statistic more skewed than this would about double the false discoveries.


def rank(
    frame: FrameT,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    task: Task = "auto",
    group_by: IntoColumns | None = None,
) -> FrameT:
    """Test every feature against the target, strongest evidence first.

    `test` is "correlation" for two numbers, "anova" for a number and classes, and "chi2" for two
    sets of classes; "anova_ranks" where a class has under 5 rows. `effect` is the share of
    variation explained, corrected for degrees of freedom, and `q_value` is Benjamini and
    Hochberg's. A target of labels is taken as classes, unless `task` says otherwise.

    A score uses the rows that have its feature and the target. One scan, and up to two of a
    numeric target alone. A lopsided target adds one, to allow for skewed features; chi-square
    tests and tests of ranks each cost what `chi2` does.
    `group_by` takes a scan to find the groups, and one for each run of them that fits in memory.

    >>> df = pl.DataFrame({"x": [1, 3, 2, 5, 4] * 2, "g": list("aaaaabbbbb"), "y": range(10)})
    >>> df.fsel.rank("y").select("feature", "test").rows()
    [('g', 'anova'), ('x', 'correlation')]
    """
    source = resolve(frame, target, features, group_by=group_by)
    check_task(source, task)
    return score_table(frame, source, rank_score(task))


def rank_score(task: Task = "auto") -> Score:
    fields = {"test": pl.String, **dict.fromkeys(("effect", "p_value", "q_value"), pl.Float64)}
    return Score(fields, partial(_fill, task=task))


def _fill(source: Source, task: Task) -> ScoreTable:
    classes = target_is_classes(source, task)
    categories, numbers = _by_kind(source, source.features)
    scores = ScoreTable(source)

    by_moments = numbers if classes else source.features
    fragile = _test(scores, source, by_moments, classes, on_ranks=False)
    for run, ranks in _on_ranks(source, fragile, classes) if fragile else ():
        _test(scores, ranks, run, classes, on_ranks=True)

    if classes and categories:
        for names, tables in joint_counts(scores, categories, 10, classes=True):
            put_chi2(scores, names, tables)
            scores.put(names, test="chi2")
    scores.note_misread()
    scores.put(scores.features, q_value=q_values(scores["p_value"][:, 0]))
    return scores


def _on_ranks(
    source: Source, names: list[str], classes: bool
) -> Iterable[tuple[list[str], Source]]:
    assert source.target is not None
    if (height := source.height()) <= EXACT_ROWS:
        return ranked(source, names, height)
    return [(names, roughly_ranked(source, names, names if classes else [source.target], height))]


def _by_kind(source: Source, names: list[str]) -> tuple[list[str], list[str]]:
    """The features that are classes, and those that are numbers."""
    flags = [names_classes(source.dtypes[name]) for name in names]
    return list(compress(names, flags)), list(compress(names, map(not_, flags)))


def _test(
    scores: ScoreTable, source: Source, names: list[str], classes: bool, *, on_ranks: bool
) -> list[str]:
    """Correlation and F tests. Returns the features that should be tested on ranks instead."""
    assert source.target is not None
    groups, numbers = _by_kind(scores.source, names)
    jobs = anova_jobs(source, numbers if classes else [], groups)
    if numbers and not classes:
        jobs.append((numbers, Job(numbers, paired=source.target)))
    if jobs:
        scan_moments(source, [job for _, job in jobs])
    effects, skews, fragile = scores["effect"].copy(), Skews(source, classes), []
    for run, job in jobs:
        if job.classes is None:
            put_correlation(scores, run, job.moments)
        else:
            put_anova(scores, run, job)
        test = "correlation" if job.classes is None else "anova_ranks" if on_ranks else "anova"
        scores.put(run, test=test)
        log_p, sizes = scores["key"][scores.rows(run), 0], job.moments.n
        skew = skews.of_statistic(run, job, log_p)
        if job.classes is not None and not on_ranks:
            # One outlier in a tiny class, or a long tail in a small one, looks like a finding.
            weak = ((sizes > 0) & (sizes < _SMALL_CLASS)).any(axis=1)
            weak |= (skew > _SKEWED) & ((sizes > 0).sum(axis=1) > 2)
            fragile += [run[row] for row in np.flatnonzero(weak & ~np.isnan(log_p))]
        if (skew > _SKEWED).any():
            log_p = np.where(skew > _SKEWED, skewed_log_p(log_p, skew), log_p)
            scores.put(run, key=log_p, p_value=np.exp(log_p))
    if on_ranks:  # Effects stay on the scale of the values, where they can be compared.
        scores["effect"][:] = effects
    return fragile
