"""Keeping the top of a score table."""

from collections.abc import Callable
from concurrent.futures import Executor
from typing import Literal

import numpy as np
import polars as pl

from polars_fsel.core.columns import NUMERIC, Data, IntoColumn, IntoColumns, Missing, check_missing
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import ArgumentError, check_choice, check_count, check_number
from polars_fsel.core.pvalues import q_values
from polars_fsel.filters.report import refuse_bad_data, selection, unscored
from polars_fsel.results.selection import Exclusion, Selection, no_features
from polars_fsel.scan.resolve import resolve
from polars_fsel.scores.anova import anova_score, anova_source
from polars_fsel.scores.chi2 import chi2_score
from polars_fsel.scores.information_gain import information_gain_score
from polars_fsel.scores.mutual_info import mutual_info_score
from polars_fsel.scores.r2 import r2_score
from polars_fsel.scores.rank import rank_score
from polars_fsel.stats.task import Task, check_task
from polars_fsel.tables.builder import CONSTANT, CONSTANT_TARGET, TOO_FEW
from polars_fsel.tables.run import Score

type ScreenMethod = Literal["rank", "r2", "anova_f", "chi2", "mutual_info", "information_gain"]

# Each method's table, and the column that `threshold` applies to.
_METHODS: dict[str, tuple[Callable[..., Score], str]] = {
    "rank": (rank_score, "effect"),
    "r2": (r2_score, "r2"),
    "anova_f": (anova_score, "f"),
    "chi2": (chi2_score, "chi2"),
    "mutual_info": (mutual_info_score, "mutual_info"),
    "information_gain": (information_gain_score, "information_gain"),
}


SCREEN_PARAMETERS = {
    "method": 'The table: "rank", "r2", "anova_f", "chi2", "mutual_info" or "information_gain".',
    "k": "How many to keep at most.",
    "threshold": 'The least score: `effect` for "rank", and otherwise the first in the table. '
    "Those others are not corrected for chance.",
    "alpha": "The largest p-value.",
    "fdr": "The false discovery rate, by Benjamini and Hochberg's rule.",
}


@documented(SCREEN_PARAMETERS)
def screen(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    method: ScreenMethod = "rank",
    k: int | None = None,
    threshold: float | None = None,
    alpha: float | None = None,
    fdr: float | None = None,
    task: Task = "auto",
    missing: Missing = "indicator",
    executor: Executor | None = None,
) -> Selection:
    """Keep the features at the top of a score table that pass every limit given.

    It scans as the table does.

    Returns
    -------
    A `Selection`, whose `path` is the table, with a column `chosen`.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 3, 2, 5, 4], "b": [2, 1, 1, 2, 1], "y": [1.5, 2, 3, 4, 5]})
    >>> df.fsel.screen("y", k=1).features
    ['a']
    """
    check_choice("method", method, _METHODS)
    check_missing(missing)
    check_count("k", k, optional=True)
    check_number("threshold", threshold, -np.inf, optional=True)
    check_number("alpha", alpha, 0, 1, optional=True)
    check_number("fdr", fdr, 0, 1, optional=True)
    if k is threshold is alpha is fdr is None:
        raise ArgumentError("give at least one limit: `k`, `threshold`, `alpha` or `fdr`")
    if task != "auto" and method != "rank":
        raise ArgumentError('`task` is for method="rank"; the other methods fix their own test')
    make, column = _METHODS[method]
    score = make(missing=missing, **({} if task == "auto" else {"task": task}))
    if "p_value" not in score.fields and not (alpha is fdr is None):
        raise ArgumentError(f"{method} has no p-value for `alpha` or `fdr`; use `k` or `threshold`")
    if method == "r2":
        source = resolve(
            frame, target, features, kinds=NUMERIC, target_kinds=NUMERIC, executor=executor
        )
    else:
        source = (anova_source if method == "anova_f" else resolve)(
            frame, target, features, executor=executor
        )
    source.require_target_apart()
    check_task(source, task)
    if not source.features:
        raise no_features(source.unsuited_reasons())
    scores = score.compute(source)
    refuse_bad_data(scores)

    excluded: dict[str, str | Exclusion] = {**unscored(scores)}
    table = scores.to_frame(score.fields)
    if fdr is not None and "q_value" not in table.columns:
        q = pl.Series("q_value", q_values(table["p_value"].to_numpy()), nan_to_null=True)
        table.insert_column(table.width - 2, q)
    limits = [
        (column, threshold, -1, f"{column} below {threshold}"),
        ("p_value", alpha, 1, f"p_value above {alpha}"),
        ("q_value", fdr, 1, f"q_value above {fdr}"),
    ]
    chosen: list[str] = []
    for row in table.iter_rows(named=True):
        name = row["feature"]
        if row["note"] in (CONSTANT, CONSTANT_TARGET, TOO_FEW):
            excluded[name] = row["note"]
        for field, limit, side, reason in limits:
            if limit is not None and (row[field] is None or side * row[field] > side * limit):
                excluded.setdefault(name, Exclusion(reason, None, row[field]))
        if len(chosen) == k:
            excluded.setdefault(name, Exclusion(f"outside the top {k}", None, row[column]))
        if name not in excluded:
            chosen.append(name)
    path = table.with_columns(chosen=pl.Series([name not in excluded for name in table["feature"]]))
    return selection(f"screen by {method}", source, scores.census, chosen, path, excluded)
