"""Discoveries at a stated false discovery rate. benchmarks/discovery.py simulates at length."""

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as formula
from pytest import approx
from scipy import stats

import polars_fsel as fsel
from tests.support import CountingSource, by_feature, mixed, noise


def test_ample_rows_give_type_two_tests_from_one_scan():
    df = mixed(200)
    source = CountingSource(df)
    source.frame.fsel.discover("y")
    result = df.fsel.discover("y", ["b", "c", fsel.interaction("a", "g")])
    table = sm.stats.anova_lm(formula.ols("y ~ b + c + a * g", df.to_pandas()).fit(), typ=2)
    p = by_feature(result.path, "p_value")
    assert (p["b"], p["c"], p["a:g"]) == approx(tuple(table["PR(>F)"][["b", "c", "a:g"]]))
    assert (p["a"], p["g"]) == approx(tuple(table["PR(>F)"][["a", "g"]]))
    assert result.path["q_value"].to_numpy() == approx(
        stats.false_discovery_control(result.path["p_value"])
    )
    assert (set(result.features), source.scans) == ({"a", "b", "g", "a:g"}, 1)
    assert np.isfinite(
        df.fsel.validate(
            lambda rows: rows.fsel.discover(
                "y", ["b", fsel.interaction("a", "g"), fsel.curve("c")]
            ),
            folds=2,
        ).mse
    )


def test_a_stand_in_is_no_discovery_and_nor_is_a_copy():
    df = noise(500, "abce").select(
        "a",
        "c",
        y=pl.col("a") + pl.col("c") + pl.col("e"),
        proxy=pl.col("a") + pl.col("b") / 2,
        twin="c",
    )
    result = df.fsel.discover("y")
    assert result.features == ["a"]
    assert result.excluded["feature"].to_list() == ["c", "twin"]


def test_more_columns_than_rows_take_one_scan():
    source = CountingSource(
        noise(150, 400).with_columns(y=pl.sum_horizontal("x1", "x2", "x399")).drop("x399")
    )
    result = source.frame.fsel.discover("y")
    assert (sorted(result.features), source.scans) == (["x1", "x2"], 1)
    assert "split samples" in repr(result)


@pytest.mark.parametrize("columns", [15, 150])
@pytest.mark.parametrize("family", ["gaussian", "binomial", "multinomial", "poisson"])
def test_the_rate_holds_and_the_signals_are_found(family, columns):
    false, found = [], []
    for seed in range(12 if columns < 100 else 2):
        rng, df = (
            np.random.default_rng([seed, 1]),
            noise(200 if family == "gaussian" else 500, columns, seed),
        )
        df = df.with_columns(pl.all() + pl.col("x5") / 2).with_columns(
            pl.col("x6").round().cast(str).cast(pl.Categorical)
        )
        eta = (df["x0"] - df["x1"]).to_numpy()
        y = {
            "gaussian": eta + rng.normal(size=len(eta)),
            "binomial": eta + rng.logistic(size=len(eta)) > 1.5,
            "multinomial": (np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(len(eta), 3))).argmax(1),
            "poisson": rng.poisson(np.exp(eta / 2) * rng.gamma(2, 0.5, len(eta))),
        }[family]
        chosen = set(df.with_columns(y=y).fsel.discover("y", fdr=0.1, family=family).features)
        false.append(len(chosen - {"x0", "x1"}) / max(len(chosen), 1))
        found.append(len(chosen & {"x0", "x1"}) / 2)
    assert np.mean(false) <= 0.2 and np.mean(found) == 1


def test_split_samples_cope_with_a_class_of_two_rows():
    df = noise(300, 100).with_columns(
        y=pl.when(pl.int_range(300) < 2).then(2).otherwise(pl.col("x0") + pl.col("x99") / 2 > 0)
    )
    found = df.drop("x99").fsel.discover("y", family="multinomial")
    assert "split samples" in found.method
    assert found.features == ["x0"]


def test_a_class_that_no_split_can_share_is_refused():
    df = noise(120, 60).with_columns(y=pl.int_range(120) < 10, site=pl.int_range(120) // 10)
    with pytest.raises(fsel.DataError, match="one half always lacks a class of 'y'"):
        df.fsel.discover("y", groups="site")
