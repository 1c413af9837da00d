"""What a call costs, and how it behaves while it runs."""

import _thread
import io
import os
import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from operator import methodcaller as call

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from polars.io.plugins import register_io_source
from polars.testing import assert_frame_equal, assert_series_equal
from threadpoolctl import threadpool_info

import polars_fsel as fsel
from polars_fsel.scan.classes import factorize
from polars_fsel.scan.driver import count_rows
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.streaming import stream
from polars_fsel.scan.threads import one_blas_thread
from tests.support import CountingSource, collected, mixed, noise

NUMBERS = ["a", "b", "c"]
DEPENDENT = ["a", "b", (pl.col("a") + pl.col("b")).alias("sum")]
COUNT = LOOK = 1  # A count of the rows, or a look at the target, is a scan of a source like this.


@pytest.mark.parametrize(
    ("method", "scans"),
    [
        (call("variance"), 1),
        (call("variance", group_by="g"), 1),
        (call("r2", "y"), 1),
        (call("r2", "y", method="spearman"), COUNT + 1),
        (call("anova_f", "g"), 1),
        (call("anova_f", "y", ["g", "h"]), 1),
        (call("chi2", "y"), COUNT + 1),
        (call("entropy"), COUNT + 1),
        (call("entropy", group_by="g"), 2),
        (call("mutual_info", "y"), COUNT + 1),
        (call("mutual_info", "y", estimator="knn"), COUNT + 1),
        (call("information_gain", "y"), COUNT + 1),
        (call("rank", "y"), 2 * LOOK + 1),
        (call("rank", "g"), 1 + COUNT + 1),
        (call("correlations"), 1),
        (call("vif"), 2),
        (call("profile"), 1),
        (call("prune", NUMBERS, max_mode_share=0.001), 3),
        (call("drop_low_variance"), 2),
        (call("drop_correlated", NUMBERS), 2),
        (call("drop_collinear", NUMBERS, target="y"), 3),
        (call("screen", "y", k=2), 2 * LOOK + 1),
        (call("keep_best", "y", k=2, method="r2"), 1),
        (call("mrmr", "y", NUMBERS, k=3), LOOK + 2),
        (call("cfs", "y", NUMBERS), LOOK + 2),
        (call("cross_products", "y", folds=5), 1),
        (call("cross_products", "y", DEPENDENT), 2),
        (call("cross_products", "y", missing="drop"), 2),
        (call("cross_products", "y", groups="g"), 2),
        (call("cross_products", "y", engine="polars"), 2),
        (call("fit", "y"), 1),
        (call("fit", "y", [fsel.interaction("a", "g")]), 2),
        (call("fit", "y", validation=0.2), 1),
        (call("compare", "y", [["a"], ["b"], NUMBERS], criteria=["press", "cv"]), 2),
        (call("stepwise", "y"), 1),
        (call("stepwise", "y", criterion="cv"), 1),
        (call("stepwise", "y", "a", criterion="press", direction="forward"), 3),
        (call("best_subset", "y", criterion="press"), 2),
        (call("lasso", "y", criterion="cv"), 1),
        (call("rfe", "y"), 1),
        (call("validate", lambda rows: rows.fsel.stepwise("y"), folds=3), 2 + 3 * (1 + 2)),
        (call("validate", lambda rows: rows.head(99).fsel.stepwise("y"), folds=3), 2 + 3 * (1 + 2)),
    ],
)
def test_scans(method, scans):
    source = CountingSource(mixed(200))
    result = method(source.frame.fsel)
    if isinstance(result, pl.LazyFrame) and source.scans == 0:
        result.collect()
    assert source.scans == scans


def test_long_columns_cost_one_scan_more(monkeypatch):
    monkeypatch.setattr("polars_fsel.stats.counts.EXACT_ROWS", 100)
    source = CountingSource(mixed(200))
    source.frame.fsel.mutual_info("y").collect()
    assert source.scans == COUNT + 2


def blas_threads():
    return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]


def test_a_later_caller_takes_over_the_limit_on_blas():
    before, later = blas_threads(), one_blas_thread()
    with ThreadPoolExecutor(1) as other:
        with one_blas_thread():
            take_over = other.submit(later.__enter__).result()
        other.submit(take_over).result()
        assert set(blas_threads()) == {1}
        other.submit(later.__exit__, None, None, None).result()
    assert blas_threads() == before


def chunk_setting():
    """The size in the user's settings, which child processes inherit, and the size in effect."""
    heights = []
    frame = pl.select(x=pl.int_range(1_200_000)).lazy()
    frame.map_batches(lambda rows: heights.append(rows.height) or rows, streamable=True).collect()
    return os.environ.get("POLARS_IDEAL_MORSEL_SIZE"), round(max(heights), -3)


UNTOUCHED = chunk_setting()


def test_polars_queues_little_behind_a_filter():
    rows, read = noise(100_000, "ab"), [0]

    def endless(columns, predicate, n_rows, batch_size):
        while True:
            read[0] += rows[:batch_size].height
            yield rows[:batch_size]

    frame = register_io_source(endless, schema=rows.schema).with_columns(pl.all() * 2)
    with stream(frame.filter(pl.col("a") + pl.col("b") > -99), 100_000) as batches:
        next(batches)
        threading.Event().wait(0.5)
        assert read[0] < 400_000 + 200_000 * pl.thread_pool_size()


@pytest.mark.parametrize("own", [None, 9999])
def test_polars_chunk_size_is_left_as_it_was(own):
    lf = noise(300_000, "aby").lazy()
    with pl.Config(streaming_chunk_size=own):
        before = chunk_setting()
        with stream(lf, 50_000) as outer:
            next(outer)
            during = chunk_setting()
            lf.fsel.stepwise("y")
            assert chunk_setting() == during == (("9999", 10_000) if own else (None, 5000))
        for method in (call("fit", "y"), call("drop_correlated"), call("mrmr", "y", k=1)):
            with pytest.raises(fsel.DataError) as held:
                method(lf.with_columns(pl.col("a") / 0).fsel)
            assert held.traceback and chunk_setting() == before


def test_a_chunk_size_set_during_a_scan_stays():
    with pl.Config():
        with stream(noise(10, "a").lazy(), 50_000):
            pl.Config.set_streaming_chunk_size(7000)
        assert chunk_setting() == ("7000", 7000)


def test_threads_and_nesting_neither_hang_nor_change_blas():
    before, lf = blas_threads(), noise(250_000, "abcy").lazy()
    expected = lf.fsel.r2("y").collect()

    def work(_):
        tables = [lf.fsel.r2("y").join(lf.fsel.variance(), "feature") for _ in range(4)]
        assert pl.concat(tables).fsel.variance("r2").collect()["n"].item() == 12
        assert [t.height for t in pl.collect_all(tables)] == [3] * 4
        lf.fsel.stepwise("y")
        return lf.fsel.r2("y").collect()

    with ThreadPoolExecutor(4) as pool:
        for table in pool.map(work, range(6), timeout=120):
            assert_frame_equal(table, expected)
    assert chunk_setting() == UNTOUCHED
    assert blas_threads() == before


@pytest.mark.parametrize("method", [call("stepwise", "y"), call("screen", "y", k=1, method="r2")])
def test_ctrl_c_stops_a_scan(method):
    batch, read, before = noise(50_000, "aby"), [], blas_threads()

    def endless(columns, *_):
        for index in range(5000):
            read.append(index)
            if index == 20:
                _thread.interrupt_main()
            yield batch[columns or batch.columns]

    with pytest.raises(KeyboardInterrupt) as held:  # As a notebook holds the last traceback.
        method(register_io_source(endless, schema=batch.schema).fsel)
    assert held.traceback and chunk_setting() == UNTOUCHED
    threading.Event().wait(0.5)
    assert len(read) < 500
    assert blas_threads() == before


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(
    ("output", "delay", "enabled", "shown"),
    [
        (Terminal, 0, True, True),
        (Terminal, 60, True, False),
        (Terminal, 0, False, False),
        (io.StringIO, 0, True, False),
    ],
)
def test_progress(monkeypatch, output, delay, enabled, shown):
    monkeypatch.setattr(sys, "stderr", output())
    monkeypatch.setattr("polars_fsel.scan.progress.DELAY", delay)
    fsel.set_progress(enabled)
    try:
        mixed().fsel.stepwise("y")
    finally:
        fsel.set_progress(True)
    text = sys.stderr.getvalue()
    assert ("Scanning" in text and "Searching" in text) if shown else not text


def columns(count):
    return CountingSource(
        pl.DataFrame(schema={"y": float} | {f"x{i}": float for i in range(count)})
    )


@pytest.mark.parametrize(
    ("count", "method", "message"),
    [
        (100_001, call("r2", "y"), "100,001 features.*blocks"),
        (20_001, call("fit", "y"), r"3\.2 GB.*`screen`"),
        (20_001, call("correlations"), r"3\.2 GB"),
        (20_001, call("stepwise", "y", direction="backward"), r"3\.2 GB"),
        (7000, call("cross_products", "y", folds=10), r"3\.9 GB.*fewer folds"),
        (500, call("stepwise", "y", interactions=True), "125,250 terms"),
    ],
)
def test_too_many_columns_are_refused_before_reading(count, method, message):
    source = columns(count)
    with pytest.raises(fsel.LimitError, match=message):
        method(source.frame.fsel)
    assert source.scans == 0


@pytest.mark.parametrize("levels", [0, 4092, 4093])
def test_long_text_is_numbered_in_order_however_many_levels_it_has(levels):
    distinct = ["a", "", "a long level that is not held inline", *map(str, range(levels)), None]
    text = pl.Series(distinct * (60_000 // len(distinct)))
    codes, values = factorize(text)
    assert values.to_list() == distinct
    assert values.gather(codes).to_list() == text.to_list()


def test_many_long_categoricals_equal_statsmodels():
    rng = np.random.default_rng(0)
    df = noise(30_000, ["x", "y"]).with_columns(
        pl.when(pl.Series(rng.random(30_000) < 0.9)).then("x"),
        w=rng.uniform(1, 2, 30_000),
        **{name: rng.choice(list("pqrs"), 30_000) for name in "abcdefg"},
    )
    dummies = df.select(*"abcdefg").to_dummies(drop_first=True)
    x = df.select(pl.col("x").fill_null(0), gap=pl.col("x").is_null(), one=1).hstack(dummies)
    expected = sm.WLS(df["y"].to_numpy(), x.cast(float).to_numpy(), df["w"].to_numpy()).fit()
    assert df["x"].has_nulls()
    assert df.fsel.fit("y", weights="w").rss == pytest.approx(expected.ssr, rel=1e-10)


def test_too_many_levels_or_groups(form):
    row = pl.int_range(1_000_001)
    df = form(pl.select(id=row, x=row % 7, y=row % 3))
    for method in (
        call("variance", group_by="id"),
        call("entropy", group_by="id"),
        call("anova_f", "id"),
    ):
        with pytest.raises(fsel.LimitError, match=r"'id'.*1,000,000 groups"):
            collected(method(df.fsel))
    with pytest.raises(fsel.LimitError, match="GB"):
        df.fsel.fit("y", pl.col("id").cast(str))


def test_rows_are_counted_in_64_bits(tmp_path):
    pl.select(x=pl.repeat(True, 50_000_000)).write_parquet(tmp_path / "part", row_group_size=10**6)
    frame = pl.scan_parquet([tmp_path / "part"] * 87)
    assert count_rows(resolve(frame, None, None, target_kinds=None)) == 4_350_000_000


@pytest.mark.parametrize("target", ["y", "g"])
def test_long_columns_are_ranked_without_being_held(monkeypatch, form, target):
    df = mixed(5000).select(
        "a", "gappy", "g", "y", rare=pl.col("b").clip(2), count=pl.col("c") // 1
    )
    df = df.with_columns(pl.col("y").exp(), g=df["g"].scatter(3, "once"))
    exact = df.fsel.rank(target).sort("feature")
    monkeypatch.setattr("polars_fsel.scores.rank.EXACT_ROWS", 100)
    monkeypatch.delattr("polars_fsel.stats.ranks.whole_columns")
    rough = collected(form(df).fsel.rank(target)).sort("feature")
    assert "anova_ranks" in rough["test"]
    assert_frame_equal(rough.drop("^._value$"), exact.drop("^._value$"))
    assert_series_equal(rough["p_value"].log(), exact["p_value"].log(), rel_tol=0.02, abs_tol=0.1)


def test_columns_past_the_limit_of_levels_are_noted():
    row = pl.int_range(1_100_000)
    df = pl.select(id=pl.when(row > 9).then(row / 2), half=row % 2 * 0.5, third=row % 3)
    table = df.lazy().fsel.entropy(base=2).collect()
    assert table.select("feature", pl.col("entropy").round(3), "n", "note").rows() == [
        ("third", 1.585, 1_100_000, None),
        ("half", 1.0, 1_100_000, None),
        ("id", None, 1_099_990, "more than 1,000,000 levels"),
    ]


def peak_bytes(function):
    """NumPy reports its arrays to tracemalloc."""
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def text_columns(rows, count, levels):
    codes = pl.DataFrame(np.random.default_rng(0).integers(0, levels, (rows, count)))
    return codes.select(pl.all().cast(str) + "k").hstack(noise(rows, "y"))


def test_many_wide_terms_take_a_few_matrices():
    df = text_columns(3000, 14, 70)
    assert peak_bytes(lambda: df.fsel.stepwise("y")) < 8 * 8 * (14 * 70) ** 2


def test_memory_is_linear_in_the_folds():
    df = noise(800, [*"abcdefghy"])
    few, many = (peak_bytes(partial(df.fsel.fit, "y", criteria="cv", folds=k)) for k in (100, 400))
    assert many < 5 * few


def test_too_many_levels_in_all_are_refused_before_they_are_multiplied():
    def run():
        with pytest.raises(fsel.LimitError, match="GB"):
            text_columns(5000, 110, 200).fsel.cross_products("y")

    assert peak_bytes(run) < 100e6


def test_too_many_folds_of_levels_are_refused_before_each_has_a_matrix():
    def run():
        with pytest.raises(fsel.LimitError, match="fewer folds"):
            text_columns(5000, 10, 100).fsel.cross_products("y", folds=1000)

    assert peak_bytes(run) < 300e6


def test_mrmr_on_many_columns_needs_no_full_matrix():
    df = noise(50, 6000).with_columns(y=pl.col("x5") + pl.col("x2500"))
    assert peak_bytes(lambda: df.fsel.mrmr("y", k=10)) < 8 * 6000**2 / 5
