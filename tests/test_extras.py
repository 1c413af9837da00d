"""Plots, the scikit-learn transformer, and the strategies."""

import html

import numpy as np
import pandas as pd
import polars as pl
import pytest
import vl_convert
from hypothesis import given
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

import polars_fsel as fsel
from polars_fsel import plots
from polars_fsel.sklearn import Selector
from polars_fsel.testing import classification_frames, regression_frames
from tests.support import mixed, noise

ODD = "a.b[0] \\ '\"<i>"
CHARTS = {
    "path": lambda df: df.fsel.stepwise("y").plot(),
    "inclusion": lambda df: df.fsel.best_subset("y").plot("inclusion"),
    "screen": lambda df: df.fsel.screen("y", k=2).plot(),
    "mrmr": lambda df: df.fsel.mrmr("y", k=2).plot(),
    "lasso": lambda df: df.fsel.lasso("y").plot(),
    "shortlist": lambda df: df.fsel.shortlist("y", k=2).plot(),
    "discover": lambda df: df.fsel.discover("y").plot(),
    "validate": lambda df: df.fsel.validate(df.fsel.stepwise("y"), folds=2).plot(),
    "curve": lambda df: df.fsel.fit("y", curves=True).plot(ODD),
    "levels": lambda df: df.with_columns(pl.col("h").alias(ODD)).fsel.fit("g", ODD).plot(ODD),
    "rates": lambda df: plots.groups(df.with_columns(pl.col(ODD) > 0), ODD, "g"),
    "scores": lambda df: plots.scores(df.lazy().fsel.rank("y")),
    "correlations": plots.correlations,
    "groups": lambda df: plots.groups(df, ODD, "g"),
}


@pytest.mark.parametrize("name", CHARTS)
def test_charts_render_names_as_text(name):
    svg = vl_convert.vegalite_to_svg(CHARTS[name](mixed().rename({"a": ODD})).to_dict())
    assert "a.b[0] \\ '\"&lt;i&gt;" in svg
    assert "<i>" not in svg


@pytest.mark.parametrize("kind", ["path", "cp"])
@pytest.mark.parametrize("search", ["stepwise", "best_subset", "lasso", "rfe"])
def test_charts_mark_the_choice(search, kind):
    result = getattr(mixed().fsel, search)("y")
    spec = result.plot(kind).to_dict()
    rows = [row for rows in spec["datasets"].values() for row in rows if row["chosen"]]
    assert {row["terms"] for row in rows} == {", ".join(result.features)}
    assert "<svg" in vl_convert.vegalite_to_svg(spec)


def test_box_plots_hold_the_quartiles():
    df = pl.DataFrame({"g": ["a"] * 5 + [None], "y": [1, 2, 3, 4, 9, 50]})
    ((row,),) = plots.groups(df, "y", "g").to_dict()["datasets"].values()
    assert row == {"group": "a", "n": 5, "low": 1, "q1": 2, "median": 3, "q3": 4, "high": 9}
    with pytest.raises(fsel.LimitError):
        plots.groups(noise(300, "xy"), "y", "x")


@parametrize_with_checks(
    [Selector(), Selector("screen", k=2), Selector("prune"), Selector("mrmr", k=2)]
)
@pytest.mark.filterwarnings("ignore:no feature was chosen")
def test_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize(
    "convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas, pl.DataFrame.to_numpy]
)
def test_a_grid_search_over_a_pipeline(convert):
    df = noise(200, 8)
    y = (df["x1"] + df["x4"]).to_numpy() + np.random.default_rng(1).normal(0, 0.1, 200)
    pipeline = make_pipeline(Selector("screen", variant="r2", k=1), LinearRegression())
    search = GridSearchCV(pipeline, {"selector__k": [1, 2]}).fit(convert(df), y)
    assert search.best_params_ == {"selector__k": 2}
    assert search.best_estimator_[0].get_feature_names_out().tolist() == ["x1", "x4"]


@pytest.mark.parametrize("convert", [pl.DataFrame.clone, pl.DataFrame.to_pandas])
def test_frames_with_text_and_gaps_come_back_as_frames(convert):
    df = mixed(300).rename({"b": "target"})
    x = convert(df.drop("y"))
    result = Selector(fsel.stepwise, include="g").fit_transform(x, convert(df)["y"])
    assert type(result) is type(x)
    assert list(result.columns) == ["a", "target", "g"]


@given(regression_frames(min_rows=60) | classification_frames(min_rows=60))
def test_planted_signals_are_there(df):
    signals = [name for name in df.columns if name.startswith("signal")]
    if df["y"].dtype == pl.String:
        assert df.fsel.anova_f("y", signals)["p_value"].max() < 1e-3
    else:
        assert df.fsel.fit("y", signals).coefficients["p_value"][1:].max() < 1e-3


@pytest.mark.parametrize("name", ["constructor", "__proto__", "</script>", "<!--"])
def test_names_that_javascript_or_html_would_take_for_their_own(name):
    df = mixed().rename({"a": name}).with_columns(pl.col("g").replace("p", name))
    for chart in (
        plots.scores(df.fsel.r2("y")),
        plots.groups(df, name, "g"),
        plots.correlations(df),
    ):
        assert chart.to_html().count("</script>") == chart.to_html().count("<script")
        assert "<!--" not in chart.to_html()
        drawn = vl_convert.vegalite_to_svg(chart.to_json()).replace("\u200b", "")
        assert f">{html.escape(name)}</text>" in drawn


def test_groups_of_durations_are_drawn():
    df = mixed().with_columns(wait=pl.duration(days=pl.int_range(80) % 2 + 1))
    assert ">2d</text>" in vl_convert.vegalite_to_svg(plots.groups(df, "y", "wait").to_json())


def test_dates_are_drawn_with_their_years():
    df = mixed().with_columns(day=pl.date(2020, 1, 1) + pl.duration(days=pl.int_range(80) * 20))
    for chart in (plots.groups(df, "g", "day"), df.fsel.fit("y", "day").plot("day")):
        assert ">2022-01-01</text>" in vl_convert.vegalite_to_svg(chart.to_json())


def test_a_cp_plot_is_for_least_squares():
    with pytest.raises(fsel.ArgumentError, match="least squares"):
        mixed().fsel.stepwise(pl.col("y") > 0, "a").plot("cp")


def test_pandas_categories_are_classes():
    df = noise(1000, "ab").to_pandas()
    x = df.assign(shop=pd.Categorical(np.arange(1000) % 3), band=pd.cut(df["b"], [-1, 0, 1]))
    y = 3 * (x["shop"] == 1) + 3 * x["band"].isna() + np.random.default_rng(1).normal(size=1000)
    assert set(Selector().fit(x, y).selection_.features) == {"shop", "band"}
    many = pd.Series(np.arange(1000) % 50 * 3, dtype="category")
    assert Selector("screen", k=1).fit(df, many).selection_.path["test"][0] == "anova"


def test_an_empty_selection_keeps_its_rows():
    df = noise(50, "aby")
    with pytest.warns(fsel.FselWarning, match="no feature was chosen"):
        assert Selector("screen", k=0).fit_transform(df.drop("y"), df["y"]).shape == (50, 0)


def test_reordered_columns_are_refused():
    df = mixed().select(*"abcy")
    with pytest.raises(ValueError, match="same order"):
        Selector().fit(df.drop("y"), df["y"]).transform(df.select(*"cba"))


def test_bars_are_in_the_order_of_what_they_show():
    table = mixed().fsel.rank("y")
    spec = plots.scores(table, "p_value").to_dict()
    expected = table.sort("p_value", descending=True)["feature"].to_list()
    assert spec["layer"][0]["encoding"]["y"]["scale"]["domain"] == expected


def test_a_class_gets_its_rate_by_category():
    df = pl.DataFrame(
        {"g": ["a", "a", "a", "a", "b", None], "y": ["no", "yes", "no", "no", "no", "yes"]}
    )
    (rows,) = plots.groups(df, "y", "g").to_dict()["datasets"].values()
    assert [(row["group"], row["share"]) for row in rows] == [
        ("(missing)  (n = 1)", 1),
        ("a  (n = 4)", 0.25),
        ("b  (n = 1)", 0),
    ]
