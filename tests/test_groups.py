"""Tables by group: every way of reading the groups gives what each group gives alone."""

import datetime as dt
import tempfile
from decimal import Decimal
from operator import methodcaller as call

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_fsel as fsel
from tests.support import CountingSource, collected, mixed, noise

ROW = pl.int_range(pl.len())


def assert_equals_each_alone(name, df, *arguments, **options):
    alone = [
        getattr(rows.drop("key").fsel, name)(*arguments, **options).select(
            pl.lit(key, pl.Int64).alias("key"), pl.all()
        )
        for (key,), rows in sorted(df.partition_by("key", as_dict=True).items())
    ]
    together = getattr(df.fsel, name)(*arguments, **options, group_by="key")
    if name == "profile":  # Whether text is like IDs depends on the whole table.
        note = pl.when(~pl.col("note").str.contains("like names or IDs")).then("note")
        together, *alone = (table.with_columns(note) for table in (together, *alone))
    assert together["key"].is_sorted()
    order = [column for column in ("key", "feature", "other") if column in together]
    assert_frame_equal(together.sort(order), pl.concat(alone).sort(order), rel_tol=1e-6)


@st.composite
def awkward_groups(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    sizes = draw(st.lists(st.sampled_from([1, 2, 3, 4, 9, 9, 40, 200]), min_size=2, max_size=8))
    n = sum(sizes)
    a, b, c, d = rng.normal(size=(4, n))
    columns = {
        "shifted": 1e9 + c,
        "sum": a + b,
        "near_copy": a + 1e-4 * d,
        "constant": np.full(n, 0.1),
        "gappy": np.where(rng.random(n) < 0.4, np.nan, d),
        "far_where_gappy": np.where(c < 0, 1e8, c),
        "gaps_where_far": np.where(c < 0, np.nan, c + b),
        "infinite": np.where(np.arange(n) == 1, np.inf, rng.normal(size=n)),
        "flag": rng.random(n) < 0.3,
        "codes": np.where(rng.random(n) < 0.1, -99, rng.integers(1, 9, n)),
        "counter": np.arange(n),
        "text": rng.choice(["u", "v", "w", None], n).tolist(),
    }
    names = draw(st.lists(st.sampled_from(list(columns)), max_size=6, unique=True))
    keys = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    frame = {"a": a, "b": b, **{name: columns[name] for name in names}, "key": keys}
    return pl.DataFrame(frame, schema_overrides={"text": pl.String} if "text" in names else None)


@settings(max_examples=settings().max_examples * 2)
@given(awkward_groups())
def test_tables_of_pairs_and_profiles_equal_each_group_alone(df):
    assert_equals_each_alone("correlations", df)
    assert_equals_each_alone("correlations", df, min_abs_r=0.61)
    assert_equals_each_alone("vif", df)
    assert_equals_each_alone("profile", df)
    assert_equals_each_alone("profile", df.with_columns(pl.when(ROW % 5 > 0).then("a")), "a")


def test_each_group_lists_its_strongest_pair_first():
    table = noise(600, 5).fsel.correlations(group_by=(ROW % 7).alias("key"))
    assert table.select((pl.col("r").abs().diff() <= 0).all().over("key").all()).item()


KEYS = {
    "float": pl.Series([0.0, -0.0, np.nan, None, 1.5, -2.0]),
    "text": pl.Series(["b", "a", None, "", "c", "d"]),
    "category": pl.Series(["b", "a", None, "", "c", "d"], dtype=pl.Categorical),
    "enum": pl.Series(["b", "a", None, "c", "c", "d"], dtype=pl.Enum([*"dcba"])),
    "flag": pl.Series([True, False, None] * 2),
    "decimal": pl.Series([Decimal(i) / 4 for i in range(5)] + [None]),
    "long": pl.Series([2**70 + i for i in range(5)] + [None], dtype=pl.Int128),
    "time": pl.Series([dt.datetime(2020, 1, i, tzinfo=dt.UTC) for i in range(1, 6)] + [None]),
    "null": pl.Series([None] * 6),
}


@pytest.mark.parametrize("key", KEYS)
@pytest.mark.parametrize("reading", ["held", "filtered", "written out", "written twice"])
def test_keys_of_every_type(key, reading, small_batches, monkeypatch):
    df = mixed(120).select("a", "gappy", "h", "y", key=KEYS[key].gather(np.arange(120) % 6))
    df = df.with_columns(other=ROW % 4 // 2)
    if reading != "held":
        monkeypatch.setattr("polars_fsel.scan.groups.IN_MEMORY_CELLS", 100)
    monkeypatch.setattr("polars_fsel.scan.groups._MOST_RESCANS", 99 if reading == "filtered" else 1)
    monkeypatch.setattr("polars_fsel.scan.groups._MOST_FILES", 2 if "twice" in reading else 64)
    keys = [pl.col("key").fill_nan(None) if key == "float" else "key", "other"]
    expected = df.group_by(keys).agg(pl.col("a").fsel.chi2("y")).sort(keys, nulls_last=True)
    parts = [df[:50].lazy(), df[50:].lazy()]
    table = fsel.chi2(parts, "y", group_by=["key", "other"]).filter(feature="a")
    assert_frame_equal(table.select("key", "other", a="chi2"), expected)
    variances = fsel.variance(parts, "a", group_by=["key", "other"])
    assert_frame_equal(variances.select("key", "other"), expected.drop("a"))


@pytest.mark.parametrize(
    ("method", "scans"),
    [
        (call("mutual_info", "y", group_by="key"), 2),
        (call("correlations", group_by="key"), 2),
        (call("profile", "y", group_by="key"), 2),
        (call("rank", "y", ["a", "b"], group_by="key"), 4),  # As with a skewed target.
    ],
)
def test_scattered_groups_cost_few_scans(method, scans, small_batches, monkeypatch, tmp_path):
    df = mixed(600).with_columns(key=ROW * 7 % 30)
    expected, source = method(df.fsel), CountingSource(df)
    monkeypatch.setattr("polars_fsel.scan.groups.IN_MEMORY_CELLS", 400)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    assert_frame_equal(collected(method(source.frame.fsel)), expected)
    assert source.scans == scans
    assert not list(tmp_path.iterdir())


def test_sorted_groups_are_not_written_out(small_batches, monkeypatch):
    df = mixed(600).with_columns(key=ROW // 20)
    monkeypatch.setattr("polars_fsel.scan.groups.IN_MEMORY_CELLS", 400)
    monkeypatch.setattr(tempfile, "tempdir", "no such folder")
    lazy = df.lazy().fsel.entropy(group_by="key").collect()
    assert_frame_equal(lazy, df.fsel.entropy(group_by="key"))


def test_many_groups_in_many_batches(monkeypatch):
    monkeypatch.setattr("polars_fsel.scan.driver.BATCH_ROWS", 20_000)
    df = noise(100_000, ["x", "y"]).with_columns(key=ROW * 7919 % 25_000)
    expected = df.group_by("key").agg(r=pl.corr("x", "y")).sort("key")
    assert_frame_equal(df.lazy().fsel.r2("y", group_by="key").collect()["key", "r"], expected)


def test_a_first_value_far_from_the_rest_costs_no_digits(form):
    rng = np.random.default_rng(0)
    x, y = rng.integers(0, 5, (2, 2_000_000)) * 0.1
    x[0], y[0] = -9999, 555
    df = form(pl.DataFrame({"x": x, "y": y}).with_columns(key=1))
    variance = collected(df.fsel.variance("x", group_by="key"))["variance"].item()
    assert variance == pytest.approx(x.var(), 1e-9)
    r = collected(df.fsel.r2("y", group_by="key"))["r"].item()
    assert r == pytest.approx(np.corrcoef(x, y)[0, 1], 1e-9)


@pytest.mark.parametrize("name", ["rank", "anova_f"])
@pytest.mark.parametrize("text", [ROW, ROW // 30 % 4], ids=["ids", "levels"])
def test_groups_times_levels_may_pass_the_limit(name, text, form, monkeypatch):
    df = noise(1200, ["y"]).with_columns(key=ROW % 30, text=pl.format("t{}", text))
    expected = getattr(df.fsel, name)("y", group_by="key")
    monkeypatch.setattr("polars_fsel.stats.moments.MAX_GROUPS", 100)
    actual = collected(getattr(form(df).fsel, name)("y", group_by="key"))
    assert_frame_equal(actual.drop("n"), expected.drop("n"))


def test_profile_sets_aside_what_the_tables_do():
    df = noise(400, ["y"]).with_columns(
        key=ROW // 20, few=pl.format("t{}", ROW % 19), ids=pl.format("t{}", ROW)
    )
    for table in (df.fsel.profile("y", group_by="key"), df.fsel.rank("y", group_by="key")):
        assert set(table.filter(pl.col("note").str.contains("IDs"))["feature"]) == {"ids"}
