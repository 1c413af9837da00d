"""However the rows are cut into parts or batches, every call gives the whole's result."""

import itertools
import multiprocessing
import pickle
import re
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from functools import partial

import numpy as np
import polars as pl
import pytest
from distributed import Client
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_fsel as fsel
from polars_fsel.namespaces import FrameNamespace
from polars_fsel.testing import classification_frames, regression_frames
from tests.support import collected, mixed, noise


def call(name, *arguments, **options):
    def run(data, **more):
        return getattr(fsel, name)(data, *arguments, **options, **more)

    run.name = name
    return run


def validate_result(data, **more):
    return fsel.validate(data, fsel.stepwise(data, "y", **more), folds=3, **more)


def validate_function(data, **more):
    return fsel.validate(data, partial(fsel.screen, target="y", k=2, **more), folds=3, **more)


KEY = (pl.col("key") > 0).alias("key")
CALLS = {
    "variance": call("variance"),
    "variance by group": call("variance", group_by="key"),
    "r2": call("r2", "y"),
    "r2 spearman": call("r2", "y", method="spearman"),
    "anova_f": call("anova_f", "y"),
    "anova_f by group": call("anova_f", "y", group_by=KEY),
    "chi2": call("chi2", "y"),
    "entropy": call("entropy"),
    "mutual_info": call("mutual_info", "y"),
    "mutual_info by group": call("mutual_info", "y", group_by=KEY),
    "mutual_info knn": call("mutual_info", "y", estimator="knn"),
    "information_gain": call("information_gain", "y"),
    "rank": call("rank", "y"),
    "rank by group": call("rank", "y", group_by=KEY),
    "correlations": call("correlations"),
    "correlations spearman": call("correlations", method="spearman"),
    "vif": call("vif"),
    "profile": call("profile", "y"),
    "profile by group": call("profile", "y", group_by=KEY),
    "prune": call("prune", target="y", max_correlation=0.7, max_vif=5, max_mode_share=0.55),
    "screen": call("screen", "y", k=2),
    "mrmr": call("mrmr", "y", k=3),
    "mrmr cmim": call("mrmr", "y", k=3, method="cmim"),
    "cfs": call("cfs", "y"),
    "shortlist": call("shortlist", "y"),
    "discover": call("discover", "y"),
    "curves": call("stepwise", "y", curves=True, max_features=2),
    "drop_low_variance": call("drop_low_variance"),
    "drop_correlated": call("drop_correlated"),
    "drop_collinear": call("drop_collinear", target="y"),
    "keep_best": call("keep_best", "y", k=2),
    "cross_products": call("cross_products", "y", folds=3),
    "fit": call("fit", "y", criteria=["press", "cv"], folds=4),
    "fit by polars": call("fit", "y", engine="polars", criteria="cv", folds=3),
    "fit, dropping": call("fit", "y", missing="drop", weights=pl.col("key") % 3),
    "fit, holding out": call("fit", "y", validation=0.3, criteria="press"),
    "fit, interacting": call("fit", "y", [fsel.interaction("signal_0", pl.format("k{}", KEY))]),
    "compare": call("compare", "y", [["signal_0"], ["key"]], validation=pl.col("key") == 1),
    "stepwise": call("stepwise", "y"),
    "stepwise by groups": call("stepwise", "y", criterion="cv", groups="key", folds=3),
    "best_subset": call("best_subset", "y", max_features=2),
    "lasso": call("lasso", "y", max_levels=2),
    "rfe": call("rfe", "y"),
    "fit, logistic": call("fit", KEY, ["signal_0"], criteria="cv", folds=2),
    "stepwise, Poisson": call(
        "stepwise", "key", ["signal_0"], family="poisson", exposure=pl.col("key") % 2 + 1
    ),
    "fit, in time order": call("fit", "y", order_by="key", gap=2, criteria="cv", folds=3),
    "validate": validate_result,
    "validate a function": validate_function,
}


def test_every_call_is_covered():
    covered = {getattr(run, "name", "validate") for run in CALLS.values()}
    assert covered == {name for name in vars(FrameNamespace) if not name.startswith("_")}


def tables(result):
    """All that a result shows, as frames."""
    if isinstance(result, fsel.CrossProducts):
        result = fsel.fit(result, criteria="cv")
    if isinstance(result, fsel.LinearModel):
        criteria = pl.DataFrame([result.criteria], dict.fromkeys(result.criteria, pl.Float64))
        return [result.coefficients, criteria, result.excluded]
    if isinstance(result, fsel.Selection):
        return [result.path, result.excluded, pl.DataFrame([[result.n, *map(len, result.columns)]])]
    if isinstance(result, fsel.Validation):
        return [result.folds, result.frequency]
    return [pl.concat(map(collected, result)) if isinstance(result, list) else collected(result)]


def outcome(run, data, **options):
    try:
        return tables(run(data, **options))
    except fsel.FselError as error:
        return type(error), re.sub(r"^part \d+ of \d+ \(from 0\) failed: ", "", str(error))


def assert_same(actual, expected):
    if isinstance(expected, tuple) or isinstance(actual, tuple):
        assert actual == expected
    else:
        for ours, theirs in zip(actual, expected, strict=True):
            assert_frame_equal(ours, theirs, rel_tol=1e-5, abs_tol=1e-7)


class Pickling(Executor):
    """Runs each task at once, but lets nothing reach it or come back except by pickle."""

    def submit(self, function, *arguments):
        future = Future()
        try:
            function, arguments = pickle.loads(pickle.dumps((function, arguments)))
            future.set_result(pickle.loads(pickle.dumps(function(*arguments))))
        except Exception as error:
            future.set_exception(error)
        return future


def with_totals(df):
    totals = df.drop("shifted", strict=False).select(pl.selectors.float().fill_nan(0).sum())
    return pl.concat([df, totals], how="diagonal")


def spoil(name, row, value):
    return lambda df: df.with_columns(df[name].cast(type(value)).scatter(row % df.height, value))


FAULTS = st.sampled_from(
    [
        with_totals,
        lambda df: pl.concat([with_totals(df), df.head(5)]),  # The sum is not the last row.
        lambda df: pl.concat([df.clear(3), df, df.clear(2)]),
        lambda df: df.with_columns(pl.col("signal_0").cast(str)),
        lambda df: df.with_columns(code=pl.format("{}", pl.int_range(pl.len()) // 3)),
        lambda df: df.with_columns(
            late=pl.format("{}", (pl.int_range(pl.len()) - 20).clip(0)).replace("0", "none yet")
        ),
        lambda df: df.sort("signal_0"),
        lambda df: df.sort(pl.nth(-3), "y"),
    ]
) | st.builds(spoil, st.just("signal_0"), st.integers(0, 99), st.sampled_from(["?", np.inf]))


@pytest.mark.parametrize("name", CALLS)
@settings(max_examples=settings().max_examples // 5)
@given(
    df=regression_frames(max_rows=70, max_noise=2, awkward=True)
    | classification_frames(max_rows=70, max_noise=2, max_classes=3, awkward=True),
    fault=st.none() | FAULTS,
    cuts=st.lists(st.integers(0, 75), max_size=3),
    lazy=st.booleans(),
    batch_rows=st.sampled_from([9, 25, 100_000]),
    threads=st.integers(1, 4),
    long=st.booleans(),
)
def test_any_split_gives_the_result_of_the_whole(
    name, df, fault, cuts, lazy, batch_rows, threads, long
):
    df = df.with_columns(key=pl.int_range(pl.len()) * 7 % 5)
    df = df if fault is None else fault(df)
    parts = [df[start:stop] for start, stop in itertools.pairwise([0, *sorted(cuts), None])]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("polars_fsel.scan.census._PREVIEW", 5)
        if long:  # Take the paths of tables that are too long to hold.
            for module in ("stats.counts", "scores.rank"):
                patch.setattr(f"polars_fsel.{module}.EXACT_ROWS", 10)
            patch.setattr("polars_fsel.stats.sample._SAMPLE_ROWS", 20)
        expected = outcome(CALLS[name], df)
        patch.setattr("polars_fsel.scan.driver.BATCH_ROWS", batch_rows)
        patch.setattr("polars_fsel.scan.threads.thread_count", lambda: threads)
        parts = [part.lazy() for part in parts] if lazy else parts
        assert_same(outcome(CALLS[name], parts, executor=Pickling()), expected)


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    df = mixed(900).rename({"a": "signal_0"}).with_columns(key=pl.int_range(900) % 5)
    df = df.with_columns(pl.col("g").cast(pl.Categorical)).sort("g")
    folder = tmp_path_factory.mktemp("parts")
    for index, part in enumerate(df.iter_slices(400)):
        part.write_parquet(folder / f"{index}.parquet")
    return df, [pl.scan_parquet(path) for path in sorted(folder.iterdir())]


def assert_every_call_runs_on(executor, df, parts):
    for run in CALLS.values():
        assert_same(tables(run(parts, executor=executor)), tables(run(df)))
    with pytest.MonkeyPatch.context() as patch:  # Now each pass of a fit runs on the workers.
        patch.setattr("polars_fsel.fitting.prepare.IN_MEMORY_CELLS", 0)
        for search in ("stepwise", "best_subset"):
            run = call(search, "g", ["y", "signal_0", "h"], validation=0.2)
            assert_same(tables(run(parts, executor=executor)), tables(run(df)))


def test_every_call_on_a_process_pool(files):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        assert_every_call_runs_on(pool, *files)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_every_call_on_a_dask_cluster(files):
    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(**local) as client:
        assert_every_call_runs_on(client.get_executor(), *files)


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_forked_worker_is_refused(files, method):
    with (
        ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool,
        pytest.raises(fsel.ArgumentError, match="spawn"),
    ):
        fsel.rank(files[1], "y", executor=pool)


def test_parts_may_differ_in_type_and_order_of_columns():
    df = mixed(90).with_columns(pl.col("b").round(), pl.when(pl.int_range(90) < 60).then("c"))
    parts = [
        df[:30].cast({"b": pl.Int8, "g": pl.Enum([*"pqr"])}).with_columns(unused=pl.lit([1])),
        df[30:60].select(reversed(df.columns)).lazy(),
        df[60:75].with_columns(c=None),
        df[75:].with_columns(c=pl.lit(None, str)),
    ]
    for run in (call("rank", "y", [*"abcg"]), call("fit", "y", [*"abcg"])):
        assert_same(tables(run(parts)), tables(run(df)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda df: df.drop("b"), "part 1 .*no column 'b'"),
        (
            lambda df: df.with_columns(b=pl.date(2024, 1, 1)),
            "part 1 .*'b' is Date here, and Float64",
        ),
        (lambda df: df.with_columns(b=pl.lit("?")).lazy(), r"(?s)part 1 .*'b'.*\?"),
        (lambda df: df.with_columns(b=pl.lit("?")), r"(?s)part 1 .*'b'.*\?"),
        (lambda df: df.to_numpy(), "part 1 .*expected a Polars"),
    ],
)
def test_a_part_that_does_not_match_is_named(change, message):
    with pytest.raises(fsel.FselError, match=message):
        fsel.rank([mixed(), change(mixed())], "y")


def test_bad_parts_and_executors():
    with pytest.raises(fsel.ArgumentError, match="empty"):
        fsel.variance([])
    with pytest.raises(fsel.ArgumentTypeError, match="Executor"):
        fsel.variance([mixed()], executor="dask")
    with pytest.raises(fsel.DataError, match="depends on other rows"):
        fsel.r2([mixed(), mixed()], "y", pl.col("a").rank())


def test_many_levels_merge_across_parts():
    df = noise(3000, "ay").with_columns(level=pl.format("l{}", pl.int_range(3000) % 700)).sort("a")
    run = call("fit", "y", ["a", "level"])
    assert_same(tables(run([df[:1000], df[1000:]])), tables(run(df)))
    within = df.select(pl.col("a", "y") - pl.col("a", "y").mean().over("level"))
    assert run(df).rss == pytest.approx(within.fsel.fit("y").rss)


@pytest.mark.parametrize("role", ["folds", "groups"])
def test_validate_reads_parts_in_their_common_types(role):
    df = mixed(120).with_columns(site=pl.int_range(120) % 4 * 1.0)
    parts = [df[:60].cast({"site": pl.Int8}), df[60:]]
    run = call("validate", partial(fsel.stepwise, target="y"), **{role: "site"})
    assert_same(tables(run(parts)), tables(run(df)))


def test_text_that_a_call_skips_need_not_match():
    df = mixed()
    assert_same(tables(fsel.variance([df[:9].drop("g"), df[9:]])), tables(df.fsel.variance()))
