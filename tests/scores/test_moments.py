"""Variance, R² and F."""

import datetime as dt
import math
from pathlib import Path

import numpy as np
import polars as pl
import pytest
import scipy
from hypothesis import given
from pytest import approx
from scipy import stats

from polars_fsel.core.pvalues import chi2_log_p, f_log_p
from polars_fsel.testing import classification_frames, regression_frames
from tests.support import R, by_feature, close, collected, noise, textbook


def test_textbook_values(form):
    df = form(textbook("variances"))
    assert by_feature(df.fsel.variance(ddof=1), "variance") == approx(R["variances_ddof1"], 1e-10)
    kept = collected(df.fsel.drop_low_variance(threshold=0.1, ddof=1))
    assert kept.columns == ["Feature1", "Feature2", "Feature3"]
    students = collected(form(textbook("students")).select(pl.exclude("y").fsel.r2("y"))).row(0)
    assert students == approx((1, 0, 0.04, 0.36, 0.138), abs=5e-4)
    assert sum(students) == approx(1.538, abs=5e-4)


@given(regression_frames(awkward=True))
def test_correlation_equals_scipy(df):
    for method, test in (("pearson", stats.pearsonr), ("spearman", stats.spearmanr)):
        for row in df.fsel.r2("y", method=method).drop_nulls("p_value").iter_rows(named=True):
            pair = df.select(pl.col(row["feature"]).cast(float).fill_nan(None), "y").drop_nulls()
            r, p = test(*pair)
            assert (row["r"], row["p_value"], row["n"]) == approx((r, p, pair.height), 1e-6, 1e-12)


@given(classification_frames(awkward=True))
def test_f_equals_scipy_both_ways(df):
    for row in df.fsel.anova_f("y").drop_nulls("f").iter_rows(named=True):
        name = row["feature"]
        pair = df.select(pl.col(name).cast(float).fill_nan(None), "y").drop_nulls()
        expected = stats.f_oneway(*(group[name] for group in pair.partition_by("y")))
        if expected.statistic < 0:  # With equal means, SciPy can round below 0 and give p as NaN.
            expected = expected._replace(statistic=0, pvalue=1)
        assert (row["f"], row["p_value"]) == approx(tuple(expected), 1e-6, 1e-12)
        assert pair.fsel.anova_f(name)["f"].item() == approx(row["f"], 1e-9, 1e-12)


@pytest.mark.parametrize("name", ["AtmWtAg", "SiRstv", *(f"SmLs0{i}" for i in range(1, 10))])
def test_nist_anova_has_scipys_digits(name):
    path = Path(scipy.__file__).parent / "stats/tests/data/nist_anova" / f"{name}.dat"
    lines = path.read_text().splitlines()
    certified = float(next(line for line in lines[40:48] if line.startswith("Between")).split()[-1])
    df = pl.DataFrame(np.loadtxt(lines[60:]), ["g", "x"])

    def digits(f):
        return -math.log10(max(abs(f / certified - 1), 1e-13))

    theirs = digits(stats.f_oneway(*(group["x"] for group in df.partition_by("g")))[0])
    assert digits(df.fsel.anova_f("g")["f"].item()) >= theirs - 0.05
    assert digits(df.select(pl.col("x").fsel.anova_f("g")).item()) >= theirs - 0.05


@pytest.mark.parametrize("value", [0.1, 1e9 + 0.1])
@pytest.mark.parametrize("n", [2, 3, 7, 49, 1000, 5000])
def test_a_constant_scores_exactly_zero(form, value, n):
    df = form(noise(n, ["x", "y"]).with_columns(c=value))
    c = pl.col("c").fsel
    scores = df.select(a=c.variance(), b=c.r2("y"), c=c.entropy(), d=c.mutual_info("y"))
    assert collected(scores).row(0) == (0, 0, 0, 0)
    assert by_feature(df.fsel.variance(), "variance")["c"] == 0
    assert by_feature(df.fsel.r2("y"), "r2")["c"] == 0
    assert by_feature(df.fsel.mutual_info("y"), "mutual_info")["c"] == 0
    assert collected(df.fsel.drop_low_variance()).columns == ["x", "y"]
    assert "c" not in df.fsel.stepwise("y", ["x", "c"]).features
    assert "c" not in df.fsel.screen("y", k=2, method="r2").features


def both_ways(df, score, column, target):
    table = collected(getattr(df.fsel, score)(target, ["x"]))
    expression = collected(df.select(getattr(pl.col("x").fsel, score)(target))).item()
    assert expression == close(table[column].item(), 1e-12)
    return table.row(0, named=True)


def test_f_of_a_shifted_column(form):
    df = pl.DataFrame({"x": np.arange(1, 7) + 1e9, "g": list("aaabbb")})
    assert both_ways(form(df), "anova_f", "f", "g")["f"] == approx(13.5, 1e-14)


@pytest.mark.usefixtures("small_batches")
def test_classes_constant_at_their_own_values(form):
    df = noise(60, ["z"]).with_columns(
        x=pl.Series([0.1, 0.7, 0.3] * 20), g=pl.Series([*"abc"] * 20)
    )
    row = both_ways(form(df), "anova_f", "f", "g")
    assert (row["f"], row["p_value"]) == (math.inf, 0)
    assert collected(form(df).fsel.rank("g"))["feature"][0] == "x"


def test_unbalanced_groups_use_the_mean_of_the_rows(form):
    df = pl.DataFrame({"x": [0, 2, 0, 2, 0, 2, 8, 10], "g": list("aaaaaabb")})
    assert both_ways(form(df), "anova_f", "f", "g")["ss_between"] == approx(96)


def test_a_target_without_groups(form):
    row = both_ways(form(noise(12, ["x", "y"])), "anova_f", "f", "y")
    assert row["f"] is None
    assert "no groups" in row["note"]
    assert "r2" in row["note"]


def test_groups_can_be_put_on_the_feature():
    df = pl.DataFrame({"x": [0, 0, 0, 1, 1, 1], "y": [1, 2, 3, 4, 5, 6]})
    assert df.fsel.anova_f("y", groups="feature")["f"].item() == approx(13.5)
    assert df.select(pl.col("x").fsel.anova_f("y", groups="feature")).item() == approx(13.5)


def test_a_column_against_itself(form):
    for seed in range(20):
        assert 1 - 1e-14 < both_ways(form(noise(31, ["x"], seed)), "r2", "r2", "x")["r2"] <= 1


@pytest.mark.parametrize("gap", [None, math.nan])
@pytest.mark.parametrize("order", [1, -1])
def test_a_wild_target_beside_a_gap(form, gap, order):
    df = pl.DataFrame({"x": [1.0, 2, 3, 4, gap], "y": [2.0, 4, 6, 8, 1e15]})[::order]
    row = both_ways(form(df), "r2", "r2", "y")
    assert (row["r2"], row["n"]) == (1, 4)


def test_underflowing_p_values_keep_their_order(form):
    df = noise(20_000, ["weak", "strong", "y"]).with_columns(
        weak=pl.col("y") + pl.col("weak"), strong=pl.col("y") + 0.5 * pl.col("strong")
    )
    for table in (form(df).fsel.rank("y"), form(df).fsel.chi2("y")):
        assert collected(table).select("feature", "p_value").rows() == [("strong", 0), ("weak", 0)]
    assert form(df).fsel.stepwise("y", criterion="p_value").features[0] == "strong"


def test_far_tails_equal_closed_forms():
    x = np.array([1500.0, 1e4, 1e7])
    assert chi2_log_p(x, np.array(1.0)) == approx(np.log(2) + stats.norm.logsf(x**0.5), 1e-7)
    assert f_log_p(x, 2, 5000) == approx(-2500 * np.log1p(x / 2500), 1e-9)


@pytest.mark.parametrize(
    "dtype",
    [pl.Int8, pl.UInt64, pl.Int128, pl.Float16, pl.Float32, pl.Decimal(9, 2), pl.Date, pl.Boolean],
)
def test_every_numeric_type_gives_the_float64_answer(form, dtype):
    x = pl.Series([127, 126, 0, None, 125, 127, 0, 120, 124, 127]).cast(dtype)
    df = noise(10, ["y"]).with_columns(x=x, g=pl.Series([*"ab"] * 5))
    plain, df = df.with_columns(x=x.cast(pl.Float64)), form(df)
    assert collected(df.fsel.variance("x")).row(0) == approx(plain.fsel.variance("x").row(0))
    assert collected(df.select(pl.col("x").fsel.variance())).item() == approx(plain["x"].var(0))
    for score, column, target in (("r2", "r2", "y"), ("anova_f", "f", "g"), ("chi2", "chi2", "g")):
        assert both_ways(df, score, column, target) == approx(
            both_ways(plain, score, column, target)
        )
    assert df.fsel.fit("y").rss == approx(plain.fsel.fit("y").rss)


def test_times_are_numbers():
    days = [dt.datetime(2020, 1, day) for day in (1, 2, 4, 8)]
    df = pl.DataFrame({"t": days, "y": [1, 2, 4, 8]}).with_columns(d=pl.col("t") - days[0])
    assert df.fsel.r2("y")["r2"].to_list() == approx([1, 1])
    later = df.with_columns(pl.col("t").dt.cast_time_unit("ms"))
    assert later.select(df.fsel.fit("y", "t").predict())["prediction"].to_list() == approx(
        [1, 2, 4, 8]
    )


def test_long_and_wide_frames_equal_numpy():
    for n, width in ((230_000, 3), (40, 3000)):
        df = noise(n, width).with_columns(g=pl.int_range(n) % 3)
        x = df.drop("g").to_numpy()
        names = df.columns[:-1]
        variances = by_feature(df.fsel.variance(), "variance")
        assert [variances[name] for name in names] == approx(x.var(axis=0), 1e-11)
        f = by_feature(df.fsel.anova_f("g"), "f")
        assert [f[name] for name in names] == approx(stats.f_oneway(x[::3], x[1::3], x[2::3])[0])
