import numpy as np
import polars as pl
import pytest
from pytest import approx
from scipy import stats

from tests.support import by_feature, dataset, mixed, noise


def test_each_pair_of_kinds_gets_its_test():
    df = mixed(200).with_columns(label=(pl.col("y") > 0).cast(int))
    numeric = df.fsel.rank("y", ["a", "g"])
    assert by_feature(numeric, "test") == {"a": "correlation", "g": "anova"}
    for name, effect in by_feature(numeric, "effect").items():
        assert effect == approx(max(df.fsel.fit("y", name).criteria["adj_r2"], 0))
    assert by_feature(df.fsel.rank("label", ["a", "g"]), "test") == {"a": "anova", "g": "chi2"}
    assert df.fsel.rank("label", "a", task="regression")["test"].item() == "correlation"
    table = df.fsel.rank("y")
    assert table["q_value"].to_list() == approx(stats.false_discovery_control(table["p_value"]))


def test_a_tiny_class_is_tested_on_ranks():
    df = noise(40, ["x"]).with_columns(y=pl.Series(["a"] * 20 + ["b"] * 18 + ["c"] * 2))
    ranks = stats.rankdata(df["x"])
    expected = stats.f_oneway(ranks[:20], ranks[20:38], ranks[38:])[1]
    for feature, target in ("xy", "yx"):
        assert df.fsel.rank(target, feature).select("test", "p_value").row(0) == (
            "anova_ranks",
            approx(expected),
        )


def skewed_levels(rng, n):
    return rng.choice(100, n, p=(weights := 1 / np.arange(1, 101)) / weights.sum()).astype(str)


@pytest.mark.parametrize(
    ("labels", "feature"),
    [
        ([0, 1] * 100, lambda rng, n: rng.normal(size=n)),
        ([0, 1] * 100 + [2, 3], lambda rng, n: rng.lognormal(size=n)),
        ([0, 1] * 100 + [2, 3], lambda rng, n: rng.integers(0, 4, n).astype(str)),
        ([0] * 1980 + [1] * 20, skewed_levels),
        ([0] * 1980 + [1] * 20, lambda rng, n: rng.binomial(1, 0.01, n)),
        (np.random.default_rng(0).lognormal(0, 1.5, 2000), lambda rng, n: rng.binomial(1, 0.01, n)),
        (
            np.random.default_rng(0).lognormal(0, 1.5, 500),
            lambda rng, n: rng.integers(0, 30, n).astype(str),
        ),
    ],
    ids=[
        "plain",
        "one-row classes",
        "one-row classes, sparse",
        "100 skewed levels",
        "rare events",
        "rare events, long tail",
        "levels, long tail",
    ],
)
def test_shuffled_labels_are_found_out_at_the_stated_rate(labels, feature):
    rng, runs = np.random.default_rng(0), 300
    df = pl.DataFrame({f"x{i}": feature(rng, len(labels)) for i in range(10)})
    found = sum(
        bool(df.with_columns(y=rng.permutation(labels)).fsel.screen("y", fdr=0.05).features)
        for _ in range(runs)
    )
    print(found / runs)
    assert 0.01 <= found / runs <= 0.09


def test_attrition_reads_as_an_analyst_expects():
    table = dataset("modeldata", "attrition").fsel.rank("Attrition")
    assert table["feature"][:2].to_list() == ["OverTime", "JobRole"]
    assert by_feature(table, "q_value")["HourlyRate"] > 0.5


def test_one_rare_level_leaves_the_effect_on_its_scale():
    df = mixed(2000).with_columns(pl.col("y").exp())
    typo = df.with_columns(g=df["g"].clone().scatter(0, "typo"))
    assert typo.fsel.rank("y", "g")["effect"][0] == approx(
        df.fsel.rank("y", "g")["effect"][0], abs=1e-3
    )
