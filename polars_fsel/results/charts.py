"""Altair charts of tables of scores and of paths.

Users' names and values appear only as data and titles, never as field names or expressions.
"""

import math
import re
from itertools import pairwise
from typing import Any, cast

import numpy as np
import polars as pl

from polars_fsel.core.arguments import not_found
from polars_fsel.core.columns import Frame, col
from polars_fsel.core.errors import ArgumentError, DataError, LimitError, check_choice, needs_extra

with needs_extra("plots", "altair", "plot"):
    import altair as alt

BLUE, _RED, _GREY = "#4c78a8", "#d6402b", "#a0a0a0"
# Vega keeps names as the keys of JavaScript objects, which already have these.
_OBJECT_MEMBERS = re.compile(
    r"constructor|hasOwnProperty|isPrototypeOf|propertyIsEnumerable|to(Locale)?String|valueOf|__\w+__"
)
_MOST = 200  # Rows or columns in a chart.
_SCORES = (
    "variance",
    "r2",
    "f",
    "cramers_v",
    "entropy",
    "adjusted",
    "effect",
    "vif",
    "relevance",
    "explained",
)


def as_text(text: str) -> str:
    """The text, with an invisible space wherever HTML or JavaScript would read it as its own."""
    text = re.sub(r"<(?=[/!])", "<\u200b", text)
    return text + "\u200b" if _OBJECT_MEMBERS.fullmatch(text) else text


def chart_of(table: pl.DataFrame, title: str = "") -> Any:
    # Inline values are not subject to Altair's cap on the rows of a frame.
    numbers = pl.selectors.float().as_expr()
    rows = table.with_columns(pl.when(numbers.is_finite()).then(numbers)).to_dicts()
    rows = [{k: as_text(v) if isinstance(v, str) else v for k, v in row.items()} for row in rows]
    return alt.Chart({"values": rows}, title=as_text(title))


def step_for(count: int) -> alt.Step:
    return alt.Step(max(7, min(24, 800 // max(count, 1))))


def name_axis(
    channel: Any, field: str, order: list[str], title: str | None = None, **axis: Any
) -> Any:
    labels = alt.Axis(
        labelFontSize=min(11, step_for(len(order))["step"]), labelOverlap=False, **axis
    )
    scale = alt.Scale(domain=list(map(as_text, order)))
    return channel(f"{field}:N", scale=scale, title=title and as_text(title), axis=labels)


def date_axis(field: str, title: str, milliseconds: pl.Series) -> alt.X:
    """Over several days the labels are whole dates, since Vega's own may leave out the year."""
    is_long = np.ptp(milliseconds.to_numpy()) > 7 * 86_400_000
    axis = alt.Axis(format="%Y-%m-%d", tickCount=5) if is_long else alt.Axis()
    return alt.X(f"{field}:T", title=as_text(title), scale=alt.Scale(type="utc"), axis=axis)


def _highlight(other: str = BLUE) -> alt.Color:
    return alt.Color(
        "chosen:N", scale=alt.Scale(domain=[False, True], range=[other, _RED]), legend=None
    )


def check_chart_size(count: int, what: str) -> None:
    if count > _MOST:
        raise LimitError(f"a chart of {count:,} {what} could not be read; the limit is {_MOST}")


def scores(table: Frame, column: str | None = None, *, top: int = 100) -> alt.TopLevelMixin:
    """A bar for each feature of a score table, largest first.

    Parameters
    ----------
    table
        The result of `rank`, `variance` or the like.
    column
        The score to show. By default, the main one.
    top
        How many features to show.

    Returns
    -------
    An Altair chart.

    Examples
    --------
    >>> chart = scores(pl.DataFrame({"a": [1, 2, 4], "b": [0, 1, 0]}).fsel.variance())
    """
    rows = table.lazy().collect()
    column = column or next((name for name in _SCORES if name in rows.columns), None)
    if column is None or "feature" not in rows.columns:
        raise ArgumentError("expected a score table, with a `feature` column and a score")
    if column not in rows.columns:
        raise not_found(column, rows.columns)
    if rows["feature"].is_duplicated().any():
        raise ArgumentError("the table has several rows for a feature; filter it to one group")
    shown = rows.sort(col(column), descending=True, nulls_last=True, maintain_order=True).head(top)
    values = shown[column].cast(pl.Float64)
    ceiling = 1.1 * float(values.filter(values.is_finite()).abs().max() or 1)  # type: ignore[arg-type]
    data = pl.DataFrame(
        {
            "feature": shown["feature"],
            "score": values.clip(upper_bound=ceiling),
            "label": [
                "∞" if value == math.inf else "no score" if value is None else ""
                for value in values
            ],
            "chosen": shown.get_column("chosen", default=pl.Series([False] * shown.height)),
        }
    ).with_columns(pl.col("score").fill_null(0))
    title = f"The top {top} of {rows.height:,} features" if rows.height > top else ""
    base = chart_of(data, title).encode(
        name_axis(alt.Y, "feature", data["feature"].to_list()),
        alt.X("score:Q", title=as_text(column), axis=alt.Axis(tickCount=5, labelSeparation=8)),
    )
    bars = base.mark_bar().encode(_highlight(), tooltip=["feature:N", "score:Q"])
    labels = base.mark_text(align="left", dx=3, fontSize=9).encode(text="label:N")
    chart: alt.LayerChart = (bars + labels).properties(width=400, height=step_for(data.height))
    return chart


def path_chart(path: pl.DataFrame, criterion: str | None, kind: str) -> alt.TopLevelMixin:
    """What `Selection.plot` draws. A filter has no criterion."""
    check_choice("kind", kind, ("path", "inclusion", "cp"))
    if kind == "path" and "q_value" in path.columns and path.columns[1] == "p_value":
        return scores(path.with_columns((-pl.col("q_value").log10()).alias("-log10 q")), "-log10 q")
    if kind == "path" and "features" not in path.columns:
        return scores(path)
    if criterion is None and kind != "path":
        raise ArgumentError(f"a {kind!r} plot is for searches; a filter has only the 'path' plot")
    path = path.with_row_index("model").with_columns(terms=pl.col("features").list.join(", "))
    criterion = criterion or "merit"
    value = pl.nth(path.columns.index(criterion)).alias("value")
    if kind == "inclusion":
        return _inclusion(path.with_columns(value), criterion)
    return _cp(path) if kind == "cp" else _path(path.with_columns(value), criterion)


def _points(base: Any, *tips: str) -> Any:
    size = alt.Size("chosen:N", scale=alt.Scale(domain=[False, True], range=[30, 150]), legend=None)
    return base.mark_circle(opacity=1).encode(_highlight(), size, tooltip=["terms:N", *tips])


def _path(path: pl.DataFrame, criterion: str) -> alt.LayerChart:
    by_size = "n_params" in path.columns and not {"step", "alpha"} & set(path.columns)
    data = path.select("value", "chosen", "terms", x="n_params" if by_size else "model")
    x = alt.X(
        "x:Q", title="parameters" if by_size else "step", axis=alt.Axis(tickMinStep=1, format="d")
    )
    if not by_size and path.height <= 60:
        moves = ["start", *(_change(*pair) for pair in pairwise(path["features"].to_list()))]
        labels = [f"{move}  ({step})" for step, move in enumerate(moves)]
        data = data.with_columns(move=pl.Series(labels))
        x = name_axis(alt.X, "move", labels, labelAngle=-60)
    y = alt.Y("value:Q", title=criterion, scale=alt.Scale(zero=False))
    chosen = path.filter("chosen")["features"].list.len().item()
    title = f"Chosen: {chosen} feature{'s' * (chosen != 1)}"
    line = chart_of(data.unique("x", keep="first", maintain_order=True)).mark_line(color=_GREY)
    chart: alt.LayerChart = line.encode(x, y) + _points(
        chart_of(data, title).encode(x, y), "value:Q"
    )
    return chart.properties(width=max(400, min(14 * path.height, 720)), height=260)


def _change(before: list[str], after: list[str]) -> str:
    added, dropped = (
        [n for n in new if n not in old] for old, new in ((before, after), (after, before))
    )
    return ", ".join([*(f"+ {name}" for name in added), *(f"− {name}" for name in dropped)])


def _inclusion(path: pl.DataFrame, criterion: str) -> alt.Chart:
    check_chart_size(path.height, "models")
    labels = [
        f"{row['model']}:  p = {row['n_params']},  "
        + ("null" if row["value"] is None else f"{row['value']:.6g}")
        for row in path.iter_rows(named=True)
    ]
    data = (
        path.select("chosen", feature="features", label=pl.Series(labels))
        .explode("feature")
        .drop_nulls()
    )
    order = (
        data.group_by("feature", maintain_order=True)
        .len()
        .sort("len", descending=True, maintain_order=True)
    )
    check_chart_size(order.height, "features")
    chart: alt.Chart = (
        chart_of(data)
        .mark_rect(stroke="white", strokeWidth=0.5)
        .encode(
            name_axis(alt.X, "feature", order["feature"].to_list()),
            name_axis(alt.Y, "label", labels, f"model: parameters, {criterion}"),
            _highlight(),
            tooltip=["feature:N", "label:N"],
        )
        .properties(width=step_for(order.height), height=step_for(path.height))
    )
    return chart


def _cp(path: pl.DataFrame) -> alt.LayerChart:
    if "cp" not in path.columns:
        raise ArgumentError("Cp is for least squares. For another family, use the 'path' plot")
    data = path.select("n_params", "cp", "chosen", "terms").drop_nulls("cp")
    if not data.height:
        raise DataError("Cp is undefined here: the full model has no residual degrees of freedom")
    # Poor models have a huge Cp, which would flatten the part that is read: near the line.
    ceiling = data.select(
        pl.max_horizontal(3 * pl.col("n_params").max(), 1.2 * pl.col("cp").filter("chosen").max())
    ).item()
    shown = data.filter(pl.col("cp") <= ceiling)
    hidden = data.height - shown.height
    title = "The line is Cp = p" + f"; {hidden} above {ceiling:.0f} not shown" * (hidden > 0)
    x = alt.X("n_params:Q", title="parameters, p", axis=alt.Axis(tickMinStep=1, format="d"))
    line = (
        chart_of(data)
        .mark_line(color=_GREY, strokeDash=[4, 4])
        .encode(x, alt.Y("n_params:Q", title="Cp"))
    )
    points = _points(chart_of(shown, title).encode(x, alt.Y("cp:Q", title="Cp")), "cp:Q")
    chart: alt.LayerChart = (line + points).properties(width=400, height=260)
    return chart


def effect_chart(effect: pl.DataFrame, term: str, label: str) -> alt.Chart:
    """What `LinearModel.plot` draws: a line for a number, and points for levels."""
    dtype, colours = effect.schema["value"], []
    if "class" in effect.columns:
        effect = effect.cast({"class": pl.String})
        colours = [alt.Color("class:N", sort=None)]
    along = alt.Y if dtype != pl.String else alt.X
    encodings = [along("effect:Q", title=as_text(label)), *colours]
    if dtype == pl.String:
        effect = effect.with_columns(pl.col("value").fill_null("(missing)"))
        order = (
            effect.sort("effect", descending=True)["value"].unique(maintain_order=True).to_list()
        )
        check_chart_size(len(order), "levels")
        points = (
            chart_of(effect)
            .mark_circle(size=70, opacity=1)
            .properties(width=400, height=step_for(len(order)))
        )
        return cast(
            alt.Chart, points.encode(name_axis(alt.Y, "value", order, term, grid=True), *encodings)
        )
    x = alt.X("value:Q", title=as_text(term), scale=alt.Scale(zero=False))
    if dtype == pl.Duration:
        effect = effect.with_columns(pl.col("value").dt.total_days(fractional=True))
        x = x.title(as_text(f"{term}, in days"))
    elif dtype.is_temporal():
        effect = effect.with_columns(pl.col("value").dt.epoch("ms"))
        x = date_axis("value", term, effect["value"])
    return cast(
        alt.Chart,
        chart_of(effect).mark_line().encode(x, *encodings).properties(width=400, height=260),
    )
