"""Filters that return the frame, for chaining.

On a LazyFrame they scan at once, since the schema depends on the data, and return a lazy
projection. Parts come back as a list.
"""

from concurrent.futures import Executor

from polars_fsel.core.columns import DataT, IntoColumn, IntoColumns, Missing
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import check_number
from polars_fsel.filters.prune import prune
from polars_fsel.filters.screen import SCREEN_PARAMETERS, ScreenMethod, screen
from polars_fsel.stats.task import Task


@documented()
def drop_low_variance(
    frame: DataT,
    features: IntoColumns | None = None,
    *,
    threshold: float = 0.0,
    ddof: int = 0,
    target: IntoColumn | None = None,
    executor: Executor | None = None,
) -> DataT:
    """The frame without features whose variance is at most `threshold`, or that are constant text.

    Gaps count as variation. It scans at once, as `prune` does: one to three scans.

    Parameters
    ----------
    threshold
        The variance that a feature must exceed.
    target
        A column that always stays, and is no feature.

    Returns
    -------
    The frame, less the features that were dropped. A LazyFrame stays lazy, and parts stay a list.

    Examples
    --------
    >>> pl.DataFrame({"a": [1, 2], "b": [0.1, 0.1]}).fsel.drop_low_variance().columns
    ['a']
    """
    check_number("threshold", threshold)
    return prune(
        frame, features, target=target, min_variance=threshold, ddof=ddof, executor=executor
    ).transform(frame)


@documented()
def drop_correlated(
    frame: DataT,
    features: IntoColumns | None = None,
    *,
    threshold: float = 0.9,
    target: IntoColumn | None = None,
    executor: Executor | None = None,
) -> DataT:
    """The frame without features whose abs(r) with a kept one is above `threshold`.

    The one closer to the target stays, or else the one that repeats fewer. Gaps hold the mean.
    It scans at once, as `prune` does: two scans, and one more each for text and a target.

    Parameters
    ----------
    threshold
        The largest abs(r) between two features that may both stay.
    target
        A column that always stays, and is no feature.

    Returns
    -------
    The frame, less the features that were dropped. A LazyFrame stays lazy, and parts stay a list.

    Examples
    --------
    >>> pl.DataFrame({"a": [1, 2, 4], "b": [2, 4, 8]}).fsel.drop_correlated().columns
    ['a']
    """
    check_number("threshold", threshold, 0, 1)
    kept = prune(
        frame,
        features,
        target=target,
        min_variance=None,
        max_correlation=threshold,
        executor=executor,
    )
    return kept.transform(frame)


@documented()
def drop_collinear(
    frame: DataT,
    features: IntoColumns | None = None,
    *,
    threshold: float = 10.0,
    target: IntoColumn | None = None,
    executor: Executor | None = None,
) -> DataT:
    """The frame after dropping the feature of largest VIF until none is above `threshold`.

    Gaps are filled with the mean. It scans at once, as `prune` does: two scans, and one more each
    for text, a target and nearly dependent columns.

    Parameters
    ----------
    threshold
        The largest VIF that may stay.
    target
        A column that always stays, and is no feature.

    Returns
    -------
    The frame, less the features that were dropped. A LazyFrame stays lazy, and parts stay a list.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 2, 4, 3], "b": [1, 0, 1, 5], "c": [2, 2, 5, 8]})
    >>> df.fsel.drop_collinear().columns
    ['a', 'b']
    """
    check_number("threshold", threshold, 1)
    kept = prune(
        frame, features, target=target, min_variance=None, max_vif=threshold, executor=executor
    )
    return kept.transform(frame)


@documented(SCREEN_PARAMETERS)
def keep_best(
    frame: DataT,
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
) -> DataT:
    """The frame without the features that `screen` does not choose. It scans at once.

    Returns
    -------
    The frame, less the features that were dropped. A LazyFrame stays lazy, and parts stay a list.

    Examples
    --------
    >>> df = pl.DataFrame({"a": [1, 3, 2, 5, 4], "b": [2, 1, 1, 2, 1], "y": [1.5, 2, 3, 4, 5]})
    >>> df.fsel.keep_best("y", k=1).columns
    ['a', 'y']
    """
    chosen = screen(
        frame,
        target,
        features,
        method=method,
        k=k,
        threshold=threshold,
        alpha=alpha,
        fdr=fdr,
        task=task,
        missing=missing,
        executor=executor,
    )
    return chosen.transform(frame)
