"""Entropy, chi-square, mutual information and information gain."""

import itertools
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats
from sklearn.feature_selection import mutual_info_classif, mutual_info_regression
from sklearn.metrics import mutual_info_score
from sklearn.metrics.cluster import contingency_matrix, expected_mutual_information

from polars_fsel.stats.chi_square import shuffled_moments
from polars_fsel.stats.contingency import Contingency, CountTable
from polars_fsel.testing import classification_frames, regression_frames
from tests.support import R, by_feature, classes, collected, dataset, noise, textbook


def test_textbook_values(form):
    df, expected = form(textbook("independent_labels")), R["independent_labels"]
    assert collected(df.fsel.mutual_info("y"))["mutual_info"][0] == approx(
        expected["mutual_info"], 1e-10
    )
    assert collected(df.fsel.entropy("x"))["entropy"][0] == approx(expected["entropy_x"], 1e-10)
    assert collected(df.fsel.chi2("y"))["chi2"][0] == approx(expected["chi2"], 1e-10)


def test_iris_information_gains(form):
    table = form(dataset("datasets", "iris")).fsel.information_gain("Species")
    assert by_feature(table, "information_gain") == approx(R["iris_information_gain"], abs=5e-8)


@given(regression_frames(awkward=True) | classification_frames(awkward=True), st.integers(2, 12))
def test_counts_equal_scikit_learn_and_scipy(df, bins):
    df = df.with_columns(rounded=(pl.col("signal_0") * 3).round(), half=pl.col("signal_0").clip(0))
    chi2 = by_feature(df.fsel.chi2("y", bins=bins), "chi2")
    for row in df.fsel.mutual_info("y", bins=bins).drop_nulls("mutual_info").iter_rows(named=True):
        pair = df.select(row["feature"], "y").fill_nan(None).drop_nulls()
        x, y = (classes(column, bins) for column in pair)
        table, information = contingency_matrix(x, y), mutual_info_score(x, y)
        assert row["mutual_info"] == approx(information, abs=1e-12)
        assert row["levels"] == len(table)
        if min(table.shape) > 1:
            bias = expected_mutual_information(table, pair.height)
            assert row["adjusted"] == approx(information - bias, abs=1e-10)
            expected = stats.chi2_contingency(table, correction=False)[0]
            assert chi2[row["feature"]] == approx(expected, abs=1e-9)


@given(
    st.lists(st.sampled_from([0, 1, 2, 5, 40, 300]), min_size=1, max_size=60),
    st.integers(2, 40),
    st.sampled_from([1, 0.5]),
)
def test_expressions_bin_runs_of_equal_values_by_their_midrank(runs, bins, step):
    x = np.repeat(np.arange(len(runs)) * step, runs)
    df = pl.DataFrame({"x": x, "y": np.sin(np.arange(len(x))).round(2) + x})
    expected = mutual_info_score(*(classes(c, bins) for c in df)) if len(x) else None
    for rows in (df, df.sample(fraction=1, shuffle=True, seed=0)):
        assert rows.select(pl.col("x").fsel.mutual_info("y", bins=bins)).item() == approx(expected)


@pytest.mark.parametrize("bins", [None, 4])
@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Categorical, pl.Enum(["true", "-", "false"])])
def test_expressions_take_each_type_of_class_on_either_side(form, dtype, bins):
    df = noise(200, ["x", "g"]).with_columns(
        pl.col("x").round(1), g=pl.when(pl.col("g") > -1).then(pl.col("g") > pl.col("x"))
    )
    kept = df.drop_nulls()
    expected = mutual_info_score(classes(kept["x"], bins or 200), kept["g"].cast(int))
    typed = pl.col("g") if dtype == pl.Boolean else pl.col("g").cast(pl.String).cast(dtype)
    scores = form(df).select(
        a=pl.col("x").fsel.mutual_info(typed, bins=bins),
        b=typed.fsel.mutual_info("x", bins=bins),
        c=typed.fsel.mutual_info(typed, bins=bins) - typed.fsel.entropy(),
    )
    assert collected(scores).row(0) == approx((expected, expected, 0), abs=1e-12)


def test_large_counts_equal_scikit_learn_and_scipy():
    rng = np.random.default_rng(0)
    df = pl.DataFrame({"x": rng.binomial(3, 0.3, 30_000) - 300, "y": rng.integers(0, 3, 30_000)})
    table = contingency_matrix(*df)
    row = df.fsel.mutual_info("y").row(0, named=True)
    assert row["mutual_info"] - row["adjusted"] == approx(
        expected_mutual_information(table, 30_000), 1e-5
    )
    assert df.fsel.chi2("y")["p_value"].item() == approx(stats.chi2_contingency(table)[1])


def test_thousands_of_classes_on_both_sides():
    df = noise(3000, ["x", "y"]).select((pl.all() * 300).round())
    table = df.fsel.mutual_info("y", bins=None)
    assert table["mutual_info"].item() == approx(mutual_info_score(*df.cast(int)))


@pytest.mark.parametrize("codes", [(0, 1, 2), (5, -3, 0.5), ("a", "b", "c")])
def test_chi2_does_not_depend_on_the_codes(form, codes):
    x = pl.Series([codes[0]] * 20 + [codes[2]] * 20 + [codes[1]] * 40, strict=False)
    df = form(pl.DataFrame({"x": x, "y": ["A"] * 40 + ["B"] * 40}))
    assert collected(df.fsel.chi2("y")).select("chi2", "df").row(0) == approx((80, 2))


@pytest.mark.parametrize("sign", [1, -1])
def test_chi2_has_no_continuity_correction(form, sign):
    df = pl.DataFrame({"x": [0] * 40 + [sign] * 40, "y": [0] * 30 + [1] * 40 + [0] * 10})
    assert collected(form(df).fsel.chi2("y"))["chi2"].item() == approx(20)


def test_shuffled_moments_equal_enumeration():
    x, y = [0, 0, 0, 1, 1, 2, 2, 2], [0, 0, 0, 0, 1, 1, 1, 2]
    tables = [contingency_matrix(x, order) for order in set(itertools.permutations(y))]
    statistics = [stats.chi2_contingency(table)[0] for table in tables]
    mean, variance = shuffled_moments(
        Contingency.of([CountTable(tables[0].ravel(), 3)], skip_missing=False)
    )
    assert (mean[0], variance[0]) == approx((np.mean(statistics), np.var(statistics)))


@pytest.mark.parametrize("dtype", [pl.Int64, pl.String, pl.Categorical, pl.Enum(["9", "8", "7"])])
def test_entropy_takes_values_as_classes(form, dtype):
    df = form(pl.DataFrame({"x": ["7", "7", "9", "9"]}).cast(dtype))
    assert collected(df.fsel.entropy())["entropy"].item() == approx(math.log(2))
    assert collected(df.select(pl.all().fsel.entropy())).item() == approx(math.log(2))


def test_rare_values_keep_a_bin_of_their_own():
    x = np.append(np.zeros(4950), np.linspace(1, 2, 50))
    row = pl.DataFrame({"x": x, "y": x > 0}).fsel.mutual_info("y").row(0, named=True)
    assert (row["levels"], row["mutual_info"]) == approx((2, stats.entropy([99, 1])))


@pytest.mark.parametrize("estimator", ["plugin", "knn"])
def test_a_constant_on_either_side_has_no_information(form, estimator):
    df = form(noise(500, ["x"]).with_columns(c=0.1, rare=pl.int_range(500) < 2, one=pl.lit("a")))
    for feature, target in (("c", "rare"), ("x", "one")):
        value = collected(df.fsel.mutual_info(target, feature, estimator=estimator))["mutual_info"][
            0
        ]
        assert repr(value) == "0.0"


@pytest.mark.parametrize("score", ["rank", "mutual_info", "information_gain"])
def test_many_levels_win_nothing(form, score):
    rng = np.random.default_rng(1)
    y = rng.integers(0, 2, 2000)
    many = rng.integers(0, 300, 2000).astype(str)
    df = pl.DataFrame({"many": many, "signal": rng.normal(size=2000) + y / 2, "y": y})
    assert collected(getattr(form(df).fsel, score)("y"))["feature"][0] == "signal"


def test_columns_too_long_to_hold(monkeypatch):
    n = 60_000
    df = noise(n, ["x", "gappy", "y"]).with_columns(
        y=pl.col("x") + pl.col("y"),
        gappy=pl.when(pl.col("x") > 0).then(pl.col("gappy") + pl.col("y")),
        rare=pl.int_range(n).is_in([7, 30_001]).cast(int) * 1000,
        text=pl.when(pl.int_range(n) == 11)
        .then(pl.lit("c"))
        .otherwise((pl.col("x") > 0).cast(str)),
    )
    exact = df.fsel.mutual_info("y")
    monkeypatch.setattr("polars_fsel.stats.counts.EXACT_ROWS", 1000)
    monkeypatch.setattr("polars_fsel.stats.sample._SAMPLE_ROWS", 10_000)
    monkeypatch.setattr("polars_fsel.scan.driver.BATCH_ROWS", 7000)
    for frame in (df, df.sort("y").lazy()):
        assert_frame_equal(collected(frame.fsel.mutual_info("y")), exact, abs_tol=3e-3)
    assert df.lazy().fsel.mrmr("y", k=2, method="cmim").features == ["x", "gappy"]


@pytest.mark.parametrize("sparse", ["x", "y"])
@pytest.mark.parametrize("every", [500, 25])
def test_a_long_column_that_is_mostly_missing_gets_even_bins(form, sparse, every, monkeypatch):
    n, row = 100_000, pl.int_range(100_000)
    df = noise(n, "xy").with_columns(x=row / 10_000 + pl.col("x"), y=row / 10_000 + pl.col("y"))
    df = df.with_columns(pl.when(row % every == 3).then(sparse))
    expected = mutual_info_score(*map(classes, df.drop_nulls()))
    monkeypatch.setattr("polars_fsel.stats.counts.EXACT_ROWS", 1000)
    monkeypatch.setattr("polars_fsel.stats.sample._SAMPLE_ROWS", 10_000)
    monkeypatch.setattr("polars_fsel.scan.driver.BATCH_ROWS", 7000)
    found = collected(form(df).fsel.mutual_info("y"))["mutual_info"].item()
    assert found == approx(expected, abs=1e-12 if every == 500 else 0.02)


@pytest.mark.parametrize("period", [2, 7, 12, 24])
def test_the_bins_of_a_long_column_do_not_follow_its_cycle(period, monkeypatch):
    n = 168_000
    df = noise(n, ["x"]).with_columns(pl.col("x") + 5 * (pl.int_range(n) % period))
    monkeypatch.setattr("polars_fsel.stats.counts.EXACT_ROWS", 1000)
    monkeypatch.setattr("polars_fsel.stats.sample._SAMPLE_ROWS", n // period)
    assert df.fsel.entropy(bins=10)["entropy"].item() == approx(math.log(10), abs=1e-3)


@pytest.mark.parametrize("rho", [0, 0.5, 0.95])
def test_knn_on_gaussians(rho):
    df = noise(5000, ["x", "y"]).with_columns(
        y=rho * pl.col("x") + (1 - rho**2) ** 0.5 * pl.col("y")
    )
    ours = df.fsel.mutual_info("y", estimator="knn")["mutual_info"].item()
    assert ours == approx(-math.log(1 - rho**2) / 2, abs=0.04)
    assert ours == approx(mutual_info_regression(df[["x"]], df["y"], random_state=0)[0], abs=1e-4)


def test_knn_against_classes_equals_scikit_learn():
    y = np.append(np.arange(995) % 3, [3, 4, 4, 5, 5])
    df = noise(1000, ["x"]).with_columns(pl.col("x") + pl.Series(y), y=y)
    expected = mutual_info_classif(df[["x"]], y, random_state=0)[0]
    for feature, target in ("xy", "yx"):
        ours = df.fsel.mutual_info(target, feature, estimator="knn")["mutual_info"].item()
        assert ours == approx(expected, abs=2e-3)


def test_knn_on_tied_data():
    df = noise(6000, ["x", "z", "e"]).with_columns(y=0.8 * pl.col("x") + 0.6 * pl.col("e"))
    tied = df.select(pl.col("x", "y", "z").round(1), zeros=pl.col("z").clip(0))
    table = tied.fsel.mutual_info("y", estimator="knn")
    assert by_feature(table, "adjusted") == approx(
        {"x": -math.log(0.6), "z": 0, "zeros": 0}, abs=0.04
    )
    assert_frame_equal(tied.reverse().fsel.mutual_info("y", estimator="knn"), table)
    halves = df.select(x=(pl.col("x") > 0) + 0.5, y=pl.col("x") > 0)
    assert halves.fsel.mutual_info("y", estimator="knn")["mutual_info"][0] == approx(
        math.log(2), abs=0.02
    )


@pytest.mark.parametrize("dtype", [pl.Int8, pl.UInt8, pl.Int32, pl.Int64])
def test_long_columns_of_small_integers(dtype, monkeypatch):
    rng = np.random.default_rng(0)
    df = pl.DataFrame({"x": rng.integers(118, 128, 70_001), "y": rng.integers(0, 3, 70_001)})
    df = df.with_columns(x=pl.when(pl.int_range(pl.len()) > 4000).then("x").cast(dtype))
    expected = approx(mutual_info_score(*df.drop_nulls()))
    assert df.fsel.mutual_info("y")["mutual_info"].item() == expected
    monkeypatch.setattr("polars_fsel.stats.counts.EXACT_ROWS", 100)
    monkeypatch.setattr("polars_fsel.scan.driver.BATCH_ROWS", 3000)
    assert df.lazy().fsel.mutual_info("y").collect()["mutual_info"].item() == expected


@pytest.mark.parametrize("long", [False, True])
@pytest.mark.parametrize("bins", [None, 10])
def test_an_infinite_target_voids_only_the_features_on_its_row(form, long, bins, monkeypatch):
    df = pl.DataFrame({"x": [None, 1, 2, 3, 4], "z": range(5), "y": [math.inf, 1, 2, 4, 3]})
    if long:
        monkeypatch.setattr("polars_fsel.stats.counts.EXACT_ROWS", 2)
    expected = {"x": approx(math.log(4)), "z": None}
    assert df.select(pl.col("x", "z").fsel.mutual_info("y", bins=bins)).to_dicts() == [expected]
    for group_by in (None, pl.col("y") > 0):
        table = form(df).fsel.mutual_info("y", bins=bins, group_by=group_by)
        assert by_feature(table, "mutual_info") == expected
