"""One-way analysis of variance, with the groups on either side."""

from collections.abc import Sequence
from concurrent.futures import Executor
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    MAX_LABELS,
    NUMERIC,
    Data,
    Frame,
    IntoColumn,
    IntoColumns,
    Missing,
    Typed,
    kind_of,
    names_classes,
    nan_to_null,
    require_kind,
    with_dtypes,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import ColumnTypeError, check_choice
from polars_fsel.core.pvalues import f_log_p
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.stats.grouped_moments import scan_moments
from polars_fsel.stats.moments import CellMoments, MomentReducer
from polars_fsel.tables.builder import (
    CONSTANT,
    CONSTANT_TARGET,
    INFINITE,
    NO_ROWS,
    TOO_FEW,
    ScoreTable,
)
from polars_fsel.tables.expressions import field, in_parallel, values_by_class
from polars_fsel.tables.gaps import put_gaps
from polars_fsel.tables.run import Score, fill_each_group, lazy_if_lazy, score_table

type Side = Literal["auto", "feature", "target"]


def _feature_is_groups(feature: pl.DataType, target: pl.DataType, groups: Side) -> bool:
    if groups != "auto":
        return groups == "feature"
    if kind_of(target) == "categorical":
        return False
    return kind_of(feature) == "categorical" or (
        names_classes(feature) and not names_classes(target)
    )


@documented()
def anova_f_expr(feature: pl.Expr, target: IntoColumn, *, groups: Side = "auto") -> pl.Expr:
    """F = (SS between / (k − 1)) / (SS within / (n − k)), on the rows that have both values.

    Parameters
    ----------
    groups
        Which side has the groups: "feature", "target", or with "auto" the categorical or Boolean
        side, else the target.

    Returns
    -------
    A native expression for one Float64, which is null where it is undefined.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "g": list("aaabbb")})
    >>> round(df.select(pl.col("x").fsel.anova_f("g")).item(), 6)
    13.5
    """
    check_choice("groups", groups, Side)
    shifted, moments, f = _stages()

    def build(feature: Typed, target: Typed) -> pl.Expr:
        values, classes = feature, target
        if _feature_is_groups(feature[1], target[1], groups):
            values, classes = target, feature
        if kind_of(feature[1]) == kind_of(target[1]) == "categorical":
            names = " and ".join(repr(side.meta.output_name()) for side, _ in (feature, target))
            raise ColumnTypeError(
                f"{names} are both categorical, and one must be numeric. For classes against "
                "classes, use `chi2`. If one holds numbers that were read as text, see `profile`"
            )
        require_kind(values[0].meta.output_name(), values[1], NUMERIC, "column")
        table = values_by_class(values, classes).list.eval(shifted).list.eval(moments)
        return in_parallel(table.list.agg(f), values, classes)

    return with_dtypes([feature, target], build)


def _stages() -> tuple[pl.Expr, pl.Expr, pl.Expr]:
    """From each class's list of values: their deviations, then its moments, and then F."""
    values, deviations = pl.element(), field("deviations").list
    # Differences from a value of the class keep the digits of a shifted column.
    shifted = pl.struct(origin=values.list.first(), deviations=values - values.list.first())
    moments = pl.struct(
        size=deviations.len().cast(pl.Float64),
        mean=field("origin") - field("origin").max() + deviations.mean(),
        variance=deviations.var(0),
    )
    size, mean = field("size"), field("mean")
    n, k = size.sum(), mean.count()
    between = (size * (mean - (size * mean).sum() / n) ** 2).sum()
    within = (size * field("variance")).sum()
    f = pl.when(k > 1).then((between / (k - 1)) / (within / (n - k)))
    return shifted, moments, nan_to_null(f)


@lazy_if_lazy
@documented()
def anova_f(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    groups: Side = "auto",
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Frame:
    """Each feature's one-way F test against the target, smallest p-value first.

    F = (ss_between / df_between) / (ss_within / df_within). A score uses the rows that have its
    feature and the target. One scan.

    Parameters
    ----------
    groups
        Which side has the groups: "feature", "target", or with "auto" the categorical or Boolean
        side, else the target.

    Returns
    -------
    One row a feature: `feature`, `f`, `ss_between`, `ss_within`, `df_between`, `df_within`,
    `p_value`, `n` and `note`. It is lazy if the frame is.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "g": list("aaabbb")})
    >>> df.fsel.anova_f("g").select("feature", "f", "df_between", "df_within").rows()
    [('x', 13.5, 1, 4)]
    """
    return score_table(
        frame,
        anova_source(frame, target, features, groups, group_by, executor),
        anova_score(groups),
    )


def anova_source(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None,
    groups: Side = "auto",
    group_by: IntoColumns | None = None,
    executor: Executor | None = None,
) -> Source:
    """One side must be numeric, so the target's kind decides which features apply."""
    source = resolve(frame, target, features, group_by=group_by, executor=executor)
    assert source.target is not None
    if groups == "feature":
        require_kind(source.target, source.dtypes[source.target], NUMERIC, "the target")
    elif groups == "target" or source.is_text(source.target):
        return resolve(frame, target, features, kinds=NUMERIC, group_by=group_by, executor=executor)
    return source


def anova_score(groups: Side = "auto", missing: Missing = "drop") -> Score:
    check_choice("groups", groups, Side)
    fields = {
        **dict.fromkeys(("f", "ss_between", "ss_within"), pl.Float64),
        **dict.fromkeys(("df_between", "df_within"), pl.Int64),
        "p_value": pl.Float64,
    }
    return Score(fields, partial(_fill, side=groups, missing=missing), "streamed")


def _fill(source: Source, side: Side, missing: Missing) -> ScoreTable:
    assert source.target is not None
    dtypes, target = source.dtypes, source.dtypes[source.target]
    kinds = {type(dtypes[name]): dtypes[name] for name in source.features}
    sides = {kind: _feature_is_groups(dtype, target, side) for kind, dtype in kinds.items()}
    tests = anova_reducers(
        source,
        [name for name in source.features if not sides[type(dtypes[name])]],
        [name for name in source.features if sides[type(dtypes[name])]],
        missing,
    )
    census, groups, results = scan_moments(source, *(reducer for _, reducer in tests))
    scores = ScoreTable(source, census, groups)
    if has_too_many_cells(scores, tests, results):
        return fill_each_group(scores.source, partial(_fill, side=side, missing=missing))
    for (names, reducer), cells in zip(tests, results, strict=True):
        assert reducer.classes is not None
        put_anova(scores, names, reducer.classes, cells)
        if missing == "indicator" and reducer.classes == source.target:
            put_gaps(scores, names, cells)
    return scores


def anova_reducers(
    source: Source, values: Sequence[str], classes: Sequence[str], missing: Missing
) -> list[tuple[list[str], MomentReducer]]:
    """Features with their reducer: `values` are split by the target, and `classes` split it."""
    assert source.target is not None
    of_target = partial(MomentReducer, source, [source.target], gap_is_class=missing == "indicator")
    tests = [([name], of_target(classes=name)) for name in classes]
    if values:
        tests.insert(0, (list(values), MomentReducer(source, values, classes=source.target)))
    return tests


def has_too_many_cells(
    scores: ScoreTable, tests: list[tuple[list[str], MomentReducer]], results: list[CellMoments]
) -> bool:
    """Whether the classes of all the groups were too many to keep, so that they must take turns."""
    full = {
        r.classes for (_, r), cells in zip(tests, results, strict=True) if cells.too_many_classes
    }
    return scores.source.groups is not None and bool(
        full and full - scores.source.set_aside(scores.census).keys()
    )


@np.errstate(all="ignore")
def put_anova(scores: ScoreTable, names: list[str], classes: str, cells: CellMoments) -> None:
    by_target = classes == scores.source.target
    sizes, _, _, ss = cells.moments[:4]
    by_cell = sizes, sizes > 0, sizes * cells.centred_means() ** 2, ss
    n, k, between, within = map(cells.by_group, by_cell)

    finite = np.isfinite(between + within)
    known = np.where(finite & (n > 0), 1, np.nan)
    df_between, df_within = (k - 1) * known, (n - k) * known
    f = np.where((k > 1) & (n > k), (between / df_between) / (within / df_within), np.nan)
    log_p = f_log_p(f, df_between, df_within)
    scores.put(
        names,
        r2=between / (between + within),
        f=f,
        ss_between=between * known,
        ss_within=within * known,
        df_between=df_between,
        df_within=df_within,
        p_value=np.exp(log_p),
        key=log_p,
        effect=np.maximum(1 - (n - 1) / (df_between * f + df_within), 0),
        n=n,
    )
    scores.note(names, n == 0, NO_ROWS)
    scores.note(names, ~finite, INFINITE)
    is_text = scores.source.is_text(classes)
    scores.note(names, (n == k) & (is_text | (n == 1)), TOO_FEW)
    side = "target" if by_target else "feature"
    scores.note(names, n == k, f"the {side} has no groups: no value repeats. For numbers, use `r2`")
    scores.note(names, k == 1, CONSTANT_TARGET if by_target else CONSTANT)
    scores.note(names, between + within == 0, CONSTANT if by_target else CONSTANT_TARGET)
    if not is_text:
        many = f"each value of the {side} was taken as a group. For numbers, use `r2`"
        scores.note(names, k > MAX_LABELS, many)
    if cells.too_many_classes:
        scores.void(names[0], scores.source.past_level_limit(classes))
