"""Plots, the scikit-learn transformer, and the strategies."""

import numpy as np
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
