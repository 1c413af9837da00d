"""mRMR and CFS."""

import itertools

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from pytest import approx
from scipy import stats
from sklearn.feature_selection import f_classif, f_regression

from polars_fsel.testing import classification_frames, regression_frames
from tests.support import classes, dataset, noise, textbook

FRAMES = regression_frames(min_rows=100) | classification_frames(min_rows=100)


def entropy(*columns):
    return stats.entropy(np.unique(np.array(columns), axis=1, return_counts=True)[1])


def information(x, y):
    return entropy(*x) + entropy(*y) - entropy(*x, *y)


def naive_scores(df, method):
    """The score of a candidate given those chosen."""
    c = {column.name: classes(column) for column in df}
    y = [c["y"]]
    if method == "correlation":
        test = f_classif if df["y"].dtype == pl.String else f_regression
        f = dict(
            zip(df.columns, test(df.drop("y").to_numpy(), df["y"].to_numpy())[0], strict=False)
        )

    def score(x, chosen):
        if method == "correlation":
            r = [abs(np.corrcoef(df[x], df[s])[0, 1]) for s in chosen]
            return f[x] / np.maximum(r or [1], 1e-3).mean()
        alone = information([c[x]], y)
        if not chosen:
            return alone
        if method == "mutual_info":
            return alone - np.mean([information([c[x]], [c[s]]) for s in chosen])
        joint = {s: information([c[x], c[s]], y) for s in chosen}
        if method == "jmi":
            return sum(joint.values())
        return min(alone, *(joint[s] - information([c[s]], y) for s in chosen))

    return score


@pytest.mark.parametrize("method", ["correlation", "mutual_info", "jmi", "cmim"])
@settings(max_examples=settings().max_examples // 2)
@given(FRAMES)
def test_mrmr_equals_a_naive_search(method, df):
    score, chosen, left = naive_scores(df, method), [], df.columns[:-1]
    for feature, value in (
        df.fsel.mrmr("y", k=4, method=method, adjusted=False).path["feature", "score"].rows()
    ):
        assert value == approx(max(score(x, chosen) for x in left), 1e-9, 1e-9)
        assert value == approx(score(feature, chosen), 1e-9, 1e-9)
        chosen.append(feature)
        left.remove(feature)
    assert len(chosen) == min(4, df.width - 1)


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        ("mutual_info", "x2 x0 x8 x1 x3 x6"),
        ("jmi", "x2 x0 x4 x7 x1 x9"),
        ("cmim", "x2 x0 x7 x4 x8 x1"),
    ],
)
def test_mrmr_equals_praznik(method, expected):
    assert (
        textbook("praznik").fsel.mrmr("y", k=6, method=method, adjusted=False).features
        == expected.split()
    )


@pytest.mark.parametrize("method", ["auto", "mutual_info", "jmi", "cmim"])
def test_mrmr_skips_near_copies(form, method):
    x = pl.col("x")
    df = noise(3000, ["x", "near", "weak1", "weak2", "y"]).with_columns(
        minus=-x, near=x + 0.01 * pl.col("near"), y=3 * x + 0.4 * pl.sum_horizontal("^weak.$", "y")
    )
    result = form(df).fsel.mrmr("y", k=5, method=method)  # Room for all, were they not copies.
    assert sorted(result.features[1:]) == ["weak1", "weak2"]
    assert result.excluded["partner"].to_list() == [result.features[0]] * 2


def test_mrmr_scores_hold_past_the_first_correlations_fetched():
    df = noise(200, 3000).with_columns(y=pl.col("x5") + pl.col("x2500") + 0.1 * pl.col("x7"))
    result = df.fsel.mrmr("y", k=40, method="correlation", adjusted=False)
    assert {"x5", "x2500"} <= set(result.features)
    *before, last = result.features
    assert result.path["score"][-1] == approx(
        naive_scores(df[[*result.features, "y"]], "correlation")(last, before)
    )


@settings(max_examples=settings().max_examples // 2)
@given(FRAMES)
def test_cfs_equals_enumeration(df):
    def association(a, b):
        if df["y"].dtype != pl.String:
            return abs(np.corrcoef(df[a], df[b])[0, 1])
        a, b = classes(df[a]), classes(df[b])
        return 2 * information([a], [b]) / (entropy(a) + entropy(b))

    r = {pair: association(*pair) for pair in itertools.combinations(df.columns, 2)}

    def merit(subset):
        within = sum(r[pair] for pair in itertools.combinations(subset, 2))
        return sum(r[x, "y"] for x in subset) / np.sqrt(len(subset) + 2 * within)

    result = df.fsel.cfs("y", adjusted=False)
    names = df.columns[:-1]
    subsets = [s for k in range(1, df.width) for s in itertools.combinations(names, k)]
    assert set(result.features) == set(max(subsets, key=merit))
    assert result.path["merit"][-1] == approx(max(map(merit, subsets)))


def test_defaults_do_not_choose_noise_on_real_tables():
    assert "case" not in dataset("modeldata", "cells").fsel.mrmr("class", k=10).features
    hitters = dataset("ISLR", "Hitters")
    assert (
        "Errors"
        not in hitters.fsel.mrmr("Salary", k=5).features + hitters.fsel.cfs("Salary").features
    )


@pytest.mark.parametrize("seed", range(5))
def test_a_nearly_empty_column_displaces_nothing(seed):
    df = noise(200, "zaby", seed).with_columns(y=pl.col("y") + 2 * pl.col("a") + pl.col("b"))
    df = df.with_columns(z=pl.when(pl.int_range(200) < 3).then("a"), empty=pl.lit(None, float))
    assert "a" in df.fsel.cfs("y").features
    for kept in (df.fsel.drop_correlated(target="y"), df.fsel.drop_correlated(threshold=0.95)):
        assert kept.columns == df.columns
    assert df.fsel.drop_collinear().columns == df.columns
