"""Noise wins nothing, however few its rows or many its levels; and gaps can be the signal."""

from operator import methodcaller as call

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytest import approx
from scipy import stats
from sklearn.metrics import adjusted_mutual_info_score

from tests.support import by_feature, classes, dataset, mixed, noise

SIGNALS = ["a", "b", "c"]
SCREENS = ["rank", "r2", "anova_f", "chi2", "mutual_info", "information_gain"]
CHOOSERS = {
    **{f"screen {m}": call("screen", "y", k=3, method=m) for m in SCREENS},
    **{
        f"mrmr {m}": call("mrmr", "y", k=3, method=m)
        for m in ("auto", "correlation", "mutual_info", "jmi", "cmim")
    },
    **{name: call(name, "y") for name in ("cfs", "stepwise", "best_subset", "lasso", "rfe")},
    "shortlist": call("shortlist", "y", k=3),
    "discover": call("discover", "y"),
    "backward": call("stepwise", "y", direction="backward"),
    "prune": call("prune", target="y", max_correlation=0.7, max_vif=5),
}


def only_some(column, count, rng):
    return pl.select(
        pl.when(pl.Series(rng.permutation(len(column)) < count)).then(column)
    ).to_series()


@pytest.mark.parametrize("name", CHOOSERS)
@settings(max_examples=settings().max_examples // 4)
@given(
    st.integers(0, 2**32 - 1),
    st.booleans(),
    st.lists(
        st.tuples(
            st.sampled_from([0, 2, 30, 120]), st.sampled_from([1, 2, 3, 5, 30, 400, 799, 800])
        ),
        min_size=1,
        max_size=4,
    ),
)
def test_noise_pushes_out_no_clear_signal(name, seed, two_classes, kinds):
    rng = np.random.default_rng([seed, 1])
    df = noise(800, "abcy", seed).with_columns(y=pl.sum_horizontal("a", "b", "c", pl.col("y") / 2))
    if two_classes or name == "screen anova_f":
        df = df.with_columns(pl.col("y") > 0)
    for index, (levels, count) in enumerate(kinds):
        values = pl.Series(rng.normal(size=800))
        if levels:
            values = "level " + pl.Series(rng.integers(0, levels, 800)).cast(str)
        df = df.insert_column(0, only_some(values, count, rng).alias(f"noise{index}"))
    assert set(SIGNALS) <= set(CHOOSERS[name](df.fsel).features)


def test_mrmr_prefers_real_features_that_overlap_to_noise():
    jobs = dataset("modeldata", "hpc_data")
    for seed in range(10):
        df = jobs.hstack(noise(jobs.height, 10, seed))
        assert set(df.fsel.mrmr("class", k=5).features) <= set(jobs.columns)


def test_jmi_still_finds_a_feature_that_matters_only_beside_another():
    df = noise(3000, ["gate", "partner", "weak"]).with_columns(
        pl.col("gate") > 0, pl.col("partner") > 0.8
    )
    df = df.with_columns(y=pl.col("gate") ^ pl.col("partner"))
    df = df.with_columns(pl.col("weak") + pl.col("y") / 2)
    assert df.fsel.mutual_info("y", "partner")["adjusted"].item() < 0.002
    assert df.fsel.mrmr("y", k=2, method="jmi").features == ["gate", "partner"]


def test_the_corrections_are_the_usual_ones():
    df = mixed(400).select("g", "b", "a", y=(pl.col("y") > 0).cast(str))
    first = df.fsel.mrmr("y", k=1, method="mutual_info").path.row(0, named=True)
    assert first["relevance"] == approx(df.fsel.mutual_info("y")["adjusted"][0], 1e-3)
    merit = df.fsel.cfs("y").path["merit"][1]
    assert merit == approx(adjusted_mutual_info_score(classes(df["a"]), df["y"]), 1e-3)


def gappy_signal(n=2000):
    rng = np.random.default_rng(0)
    y = rng.random(n) < 0.3
    gap = pl.Series(rng.random(n) < np.where(y, 0.9, 0.1))
    return noise(n, ["weak", "value"]).select(
        weak=pl.col("weak") + 0.3 * pl.Series(y),
        value=pl.when(~gap).then("value"),
        tick=pl.when(gap).then(pl.lit("yes")),
        one=pl.when(gap).then(1),
        y=pl.Series(y),
    )


@pytest.mark.parametrize("feature", ["value", "tick", "one"])
@pytest.mark.parametrize("name", [name for name in CHOOSERS if name != "prune"])
def test_gaps_can_be_the_signal(name, feature):
    df = gappy_signal().select("weak", feature, "y")
    if feature != "tick" or name not in ("screen r2", "mrmr correlation"):
        assert df.fsel.drop_low_variance().columns == df.columns
        first = CHOOSERS[name](df.fsel).features
        assert feature in first[: 2 if name in ("best_subset", "rfe", "backward") else 1]


def test_blank_lines_are_not_gaps():
    df = noise(20, "ab").with_columns(same=1, word=pl.lit("x"))
    assert pl.concat([df, df.clear(2)]).fsel.drop_low_variance().columns == ["a", "b"]


def test_a_gap_counts_as_a_value_for_the_mode():
    df = noise(100, "ab").with_columns(rare=pl.when(pl.int_range(100) < 4).then("a"))
    df = df.with_columns(half=pl.when(pl.int_range(100) < 50).then(1))
    assert df.fsel.prune(max_mode_share=0.9).excluded["feature", "value"].rows() == [("rare", 0.96)]


@pytest.mark.parametrize("feature", ["gappy", "h"])
@pytest.mark.parametrize("two_classes", [False, True])
def test_rank_sees_a_gap_as_the_model_does(feature, two_classes):
    df = mixed(600).with_columns(
        y=pl.col("c") + 0.3 * pl.col("gappy").fill_null(1) + pl.col("h").is_null() / 2
    )
    df = df.with_columns(pl.col("y") > 0) if two_classes else df
    model, row = (
        df.fsel.fit("y", feature, family="gaussian"),
        df.fsel.rank("y", feature).row(0, named=True),
    )
    assert row["n"] == 600
    assert row["effect"] == approx(
        model.criteria["adj_r2"], 1e-2 if row["test"] == "chi2" else 1e-9
    )
    r2 = model.criteria["r2"]
    log_p = stats.f.logsf(r2 / 2 / ((1 - r2) / 597), 2, 597)
    assert np.log(row["p_value"]) == approx(log_p, 0.15)
    own = df.fsel.rank("y", feature, missing="drop")
    assert own["n"].item() == df[feature].count()


def test_gaps_against_many_classes_give_pillais_trace():
    df = mixed(300).with_columns(pl.col("gappy") + (pl.col("g") == "p"))
    x = np.column_stack([df["gappy"].fill_null(strategy="mean"), df["gappy"].is_null()])
    x, dummies = x - x.mean(axis=0), df["g"].to_dummies().to_numpy()
    fitted = dummies @ np.linalg.lstsq(dummies, x)[0]
    trace = np.trace(np.linalg.solve(x.T @ x, fitted.T @ fitted))
    row = df.fsel.screen("g", "gappy", method="anova_f", k=1).path.row(0, named=True)
    assert (row["f"], row["df_between"], row["df_within"]) == approx(
        (trace / 4 / ((2 - trace) / 594), 4, 594)
    )


TARGETS = {
    "normal": lambda rng: rng.normal(size=500),
    "long tail": lambda rng: rng.lognormal(0, 1.5, 500),
    "heavy tails": lambda rng: rng.standard_t(3, 500),
    "rare events": lambda rng: np.arange(500) < 20,
    "five classes": lambda rng: np.arange(500) % 5,
}


@pytest.mark.parametrize("target", TARGETS)
def test_p_values_hold_their_level_with_gaps(target):
    rng, columns = np.random.default_rng(0), {}
    for count in (1, 3, 10, 60, 250, 480, 499):
        for index in range(60):
            values = rng.lognormal(size=500) if index % 2 else rng.normal(size=500)
            columns[f"{count} {index}"] = only_some(pl.Series(values), count, rng)
        words = "w" + pl.Series(rng.integers(0, 4, 500)).cast(str)
        columns[f"{count} text"] = only_some(words, count, rng)
    df = pl.DataFrame(columns)
    tables = [
        df.with_columns(y=rng.permutation(TARGETS[target](rng))).fsel.rank("y") for _ in range(12)
    ]
    p = pl.concat(tables).select("p_value", count=pl.col("feature").str.split(" ").list.first())
    assert p["p_value"].null_count() == 0
    assert 0.01 < (p["p_value"] < 0.05).mean() < 0.06
    assert (p["p_value"] < 0.005).mean() < 0.009
    by_count = p.group_by("count").agg(share=(pl.col("p_value") < 0.05).mean())
    assert by_count["share"].max() < 0.08


def test_a_feature_that_only_one_class_has():
    df = noise(40, "ab").with_columns(y=pl.int_range(40) % 2)
    df = df.with_columns(pl.col("a") + 3 * pl.col("y"), pl.when(pl.col("y") == 1).then("b"))
    assert by_feature(df.fsel.rank("y"), "effect")["b"] == approx(1)
    assert by_feature(df.fsel.rank("y", missing="drop"), "p_value")["b"] is None


def test_rfe_keeps_weak_numbers_longer_than_a_wide_noise_term():
    for seed in range(5):
        df = noise(500, "abcy", seed).with_columns(
            state=pl.format("s{}", pl.int_range(500) % 50),
            y=pl.col("y") + pl.col("a") + 0.25 * (pl.col("b") + pl.col("c")),
        )
        assert df.fsel.rfe("y").features == SIGNALS


@given(st.integers(0, 999), st.permutations(range(6)))
def test_pruning_ignores_the_order_of_the_columns(seed, order):
    rng = np.random.default_rng(seed)
    df = pl.DataFrame(
        rng.normal(size=(80, 3)) @ rng.normal(size=(3, 6)) + rng.normal(0, 0.3, (80, 6))
    )
    kept = [set(d.fsel.drop_correlated(threshold=0.7).columns) for d in (df, df[:, list(order)])]
    assert kept[0] == kept[1]


@pytest.mark.parametrize(
    ("values", "test"),
    [
        ([3, 70], "anova"),
        ([10, 20, 35, 99], "anova"),
        (range(20), "anova"),
        (range(1, 33), "anova"),
        (range(5, 25), "correlation"),
        ([*range(12), 14], "correlation"),
        (range(40), "correlation"),
    ],
)
def test_which_whole_numbers_are_classes(values, test):
    df = noise(400, "x").with_columns(y=np.resize(list(values), 400))
    assert df.fsel.rank("y")["test"].item() == test
    assert (
        df.fsel.profile("y")["note"][0] == f"taken as {'classes' if test == 'anova' else 'numbers'}"
    )


@pytest.mark.parametrize("criterion", ["auto", "cv"])
def test_lasso_reaches_a_late_signal_without_a_wide_noise_term(criterion):
    df = noise(3000, "abe").with_columns(b=pl.col("a") + pl.col("b") / 20)
    df = df.select(
        "a",
        "b",
        junk=pl.format("k{}", pl.int_range(3000) % 150),
        y=5 * pl.col("a") - 4 * pl.col("b") + pl.col("e"),
    )
    result = df.fsel.lasso("y", criterion=criterion)
    assert set(result.features) == {"a", "b"}
    assert "junk" in result.path["features"][-1]


def test_rfe_does_not_keep_both_of_two_near_copies():
    chosen = set(dataset("modeldata", "mlc_churn").fsel.rfe("churn").features)
    assert len(chosen & {"total_day_minutes", "total_day_charge"}) == 1
    assert "total_intl_calls" in chosen


@pytest.mark.parametrize("seed", range(3))
def test_unrelated_text_does_not_cost_a_small_table_its_signals(seed):
    air = dataset("datasets", "airquality")
    df = air.hstack(noise(153, 20, seed)).with_columns(text=pl.format("k{}", pl.int_range(153) % 2))
    assert "Wind" in df.fsel.cfs("Ozone").features
    for method in ("auto", "mutual_info"):
        assert {"Temp", "Wind"} <= set(df.fsel.mrmr("Ozone", k=3, method=method).features)
