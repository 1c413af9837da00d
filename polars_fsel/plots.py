"""Altair charts of scores and of data. Needs the `plot` extra."""

from typing import cast

import polars as pl

from polars_fsel.core.columns import (
    NUMERIC,
    Frame,
    IntoColumn,
    IntoColumns,
    col,
    is_present,
    names_classes,
    require_kind,
    values_of,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import ArgumentError, DataError, needs_extra
from polars_fsel.results.charts import (
    BLUE,
    as_text,
    chart_of,
    check_chart_size,
    date_axis,
    name_axis,
    scores,
    step_for,
)
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.driver import scan
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.stats.pairs import pairwise_correlations
from polars_fsel.stats.task import target_is_classes

with needs_extra("plots", "altair", "plot"):
    import altair as alt

__all__ = ["correlations", "groups", "scores"]


@documented()
def correlations(frame: Frame, features: IntoColumns | None = None) -> alt.TopLevelMixin:
    """A map of the correlations between numeric features. One scan.

    Parameters
    ----------
    frame
        A DataFrame or a LazyFrame.

    Returns
    -------
    An Altair chart.

    Examples
    --------
    >>> chart = correlations(pl.DataFrame({"a": [1, 2, 4], "b": [0, 1, 0]}))
    """
    source = resolve(frame, None, features, kinds=NUMERIC, target_kinds=None)
    names = source.features
    check_chart_size(len(names), "features")
    r = pairwise_correlations(source, names).r.round(3)
    data = pl.DataFrame(
        {"feature": [a for a in names for _ in names], "other": names * len(names), "r": r.ravel()}
    )
    chart: alt.Chart = (
        chart_of(data)
        .mark_rect()
        .encode(
            name_axis(alt.X, "other", names),
            name_axis(alt.Y, "feature", names),
            alt.Color("r:Q", scale=alt.Scale(domain=[-1, 1], scheme="blueorange")),
            tooltip=["feature:N", "other:N", "r:Q"],
        )
        .properties(width=step_for(len(names)), height=step_for(len(names)))
    )
    return chart


@documented()
def groups(frame: Frame, target: IntoColumn, feature: IntoColumn) -> alt.TopLevelMixin:
    """How a feature and the target relate, where either or both are groups.

    Numbers get a box plot for each group, with whiskers that span all the values. If both are
    groups, each level of the feature gets a bar with the share of each class.

    Parameters
    ----------
    frame
        A DataFrame or a LazyFrame. The two columns are held in memory.
    feature
        One column: a name or an expression.

    Returns
    -------
    An Altair chart.

    Examples
    --------
    >>> chart = groups(pl.DataFrame({"g": ["a", "a", "b"], "y": [1.5, 2, 4]}), "y", "g")
    """
    source = resolve(frame, target, feature)
    assert source.target is not None
    if len(source.features) != 1:
        raise ArgumentError(f"`feature` must be one column; got {len(source.features)}")
    by, of = source.features[0], source.target
    if target_is_classes(source, "auto"):
        if names_classes(source.dtypes[by]):
            return _rates(source, by, of)
        by, of = of, by
    require_kind(of, source.dtypes[of], NUMERIC, "column")
    label = pl.col("group")
    label = (
        label.dt.to_string("polars") if source.dtypes[by] == pl.Duration else label.cast(pl.String)
    )
    is_date = isinstance(source.dtypes[of], pl.Date | pl.Datetime)
    values = col(of).dt.epoch("ms") if is_date else values_of(source.typed(of))
    levels = {"low": 0, "q1": 0.25, "median": 0.5, "q3": 0.75, "high": 1}
    data = (
        scan(source, Collect(source, source.features))
        .rows.filter(is_present(source.typed(by)), is_present(source.typed(of)))
        .group_by(group=source.typed(by)[0])
        .agg(
            n=pl.len(),
            **{k: values.quantile(q, "linear") for k, q in levels.items()},
        )
        .sort("median" if source.is_text(by) else "group", "group")
        .with_columns(label)
    )
    check_chart_size(data.height, f"groups of {by!r}")
    if not data.height:
        raise DataError(f"no row has both {by!r} and {of!r}")
    kind = "T" if is_date else "Q"
    tips = ["group:N", "n:Q", *(f"{name}:{kind}" for name in levels)]
    base = chart_of(data).encode(
        name_axis(alt.Y, "group", data["group"].to_list(), source.label(by)), tooltip=tips
    )
    x = alt.X("low:Q", title=as_text(source.label(of)), scale=alt.Scale(zero=False))
    if is_date:
        x = date_axis("low", source.label(of), pl.concat([data["low"], data["high"]]))
    whiskers = base.mark_rule().encode(x, x2=f"high:{kind}")
    thick = 0.7 * step_for(data.height)["step"]
    boxes = base.mark_bar(color=BLUE, size=thick).encode(x=f"q1:{kind}", x2=f"q3:{kind}")
    medians = base.mark_tick(color="black", thickness=2, opacity=1, size=thick).encode(
        x=f"median:{kind}"
    )
    chart: alt.LayerChart = (whiskers + boxes + medians).properties(
        width=400, height=step_for(data.height)
    )
    return chart


def _rates(source: Source, by: str, of: str) -> alt.TopLevelMixin:
    """Of two classes, the last one's rate; of more, every one's share."""
    rows = scan(source, Collect(source, [by])).rows.select(
        group=col(by).cast(pl.String).fill_null("(missing)"), outcome=col(of)
    )
    if not rows.height:
        raise DataError(f"no row has {of!r}")
    groups, outcomes = rows["group"].unique().to_frame(), rows["outcome"].unique().sort().to_frame()
    check_chart_size(groups.height, f"groups of {by!r}")
    check_chart_size(outcomes.height, f"classes of {of!r}")
    counts = rows.group_by("group", "outcome").len("count")
    data = (
        groups.join(outcomes, how="cross")
        .join(counts, ["group", "outcome"], "left")
        .with_columns(n=pl.col("count").sum().over("group"))
        .with_columns(
            pl.col("outcome").cast(pl.String),
            share=pl.col("count").fill_null(0) / pl.col("n"),
            group=pl.format("{}  (n = {})", "group", "n"),
        )
    )
    classes = outcomes.to_series().cast(pl.String).to_list()
    last = data.filter(outcome=classes[-1]).sort("share", "group", descending=[True, False])
    y = name_axis(alt.Y, "group", last["group"].to_list(), source.label(by))
    title = f"share of {source.label(of)}" + f" = {classes[-1]}" * (len(classes) < 3)
    x = alt.X("share:Q", title=as_text(title), axis=alt.Axis(format="%"))
    bars = chart_of(last if len(classes) < 3 else data.sort("group", "outcome")).mark_bar(
        color=BLUE
    )
    bars = bars.encode(x, y, tooltip=["group:N", "outcome:N", "share:Q"])
    if len(classes) > 2:
        bars = bars.encode(alt.Color("outcome:N", title=as_text(source.label(of))))
    return cast(alt.Chart, bars.properties(width=400, height=step_for(groups.height)))
