"""One table for columns of every kind, each with the test that suits it."""

from functools import partial
from typing import Literal, TypeAlias

import numpy as np
import polars as pl

from polars_fsel.columns import FrameT, IntoColumn, IntoColumns, names_classes
from polars_fsel.numerics import Array
from polars_fsel.resolve import resolve
from polars_fsel.scores.anova import anova_jobs, put_anova
from polars_fsel.scores.chi2 import put_chi2
from polars_fsel.scores.counts import joint_counts
from polars_fsel.scores.moments import Job, scan_moments
from polars_fsel.scores.r2 import put_correlation
from polars_fsel.scores.ranks import ranked
from polars_fsel.scores.sample import check_task, target_is_classes
from polars_fsel.scores.sheet import Sheet
from polars_fsel.scores.table import Score, score_table
from polars_fsel.source import Source

Task: TypeAlias = Literal["auto", "regression", "classification"]
_SMALL_CLASS = 5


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

    A score uses the rows that have its feature and the target. One scan, after a look at a
    numeric target; chi-square tests cost what `chi2` does, and tests of ranks read a few whole
    columns at a time.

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


def _fill(source: Source, task: Task) -> Sheet:
    classes = target_is_classes(source, task)
    categories = [name for name in source.features if names_classes(source.dtypes[name])]
    numbers = [name for name in source.features if not names_classes(source.dtypes[name])]
    sheet = Sheet(source)

    def jobs_for(rows: Source, names: list[str]) -> list[tuple[list[str], Job]]:
        return anova_jobs(rows, names, []) if classes else anova_jobs(rows, [], names)

    anovas = jobs_for(source, numbers if classes else categories)
    linear = [] if classes or not numbers else [Job(numbers, paired=source.target)]
    if anovas or linear:
        scan_moments(source, [*linear, *(job for _, job in anovas)])
    for job in linear:
        put_correlation(sheet, numbers, job.moments)
        sheet.put(numbers, test="correlation")

    # F is not robust to a tiny class: one outlier in it would look like a finding.
    fragile = []
    for names, job in anovas:
        sheet.put(names, test="anova")
        put_anova(sheet, names, job)
        small = ((job.moments.n > 0) & (job.moments.n < _SMALL_CLASS)).any(axis=1)
        small &= ~np.isnan(sheet["key"][sheet.rows(names), 0])
        fragile += [names[row] for row in np.flatnonzero(small)]
    for run, ranks in ranked(source, fragile) if fragile else ():
        jobs = jobs_for(ranks, run)
        scan_moments(ranks, [job for _, job in jobs])
        for names, job in jobs:
            put_anova(sheet, names, job)
            sheet.put(names, test="anova_ranks")

    if classes and categories:
        for names, tables in joint_counts(sheet, categories, 10, classes=True):
            put_chi2(sheet, names, tables)
            sheet.put(names, test="chi2")
    sheet.note_misread()
    sheet.put(sheet.features, q_value=q_values(sheet["p_value"][:, 0]))
    return sheet


def q_values(p: Array) -> Array:
    """Benjamini and Hochberg's adjustment, over the p-values that are defined."""
    order = np.argsort(p)[: np.count_nonzero(~np.isnan(p))]
    scaled = p[order] * len(order) / np.arange(1, len(order) + 1)
    q = np.full(len(p), np.nan)
    q[order] = np.minimum.accumulate(scaled[::-1])[::-1]
    return q
