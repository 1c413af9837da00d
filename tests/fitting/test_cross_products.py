"""Merging, storing and distributing cross-products."""

import itertools
import json
import multiprocessing
import os
import pickle
from concurrent.futures import ProcessPoolExecutor

import polars as pl
import pytest
from distributed import Client
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx

import polars_fsel as fsel
from polars_fsel import fitting
from tests.support import DATA, least_squares, mixed, noise

FEATURES = ["a", "b", "gappy", "g", "h", "a:g", "a:gappy"]


def assert_same_models(left, right, **options):
    models = [fitting.fit(products, **options) for products in (left, right)]
    assert models[0].criteria == approx(models[1].criteria, 1e-6)
    assert_frame_equal(models[0].coefficients, models[1].coefficients, rel_tol=1e-5)
    assert_frame_equal(models[0].excluded, models[1].excluded)


@given(
    st.integers(0, 999),
    st.lists(st.integers(0, 90), max_size=3),
    st.sampled_from(["g", "gappy", "a"]),
)
def test_merged_parts_equal_the_whole(seed, cuts, order):
    # Sorting leaves levels and gaps that only some parts have.
    df = mixed(90, seed).with_columns(pl.col("b") + 1e6, fold=pl.int_range(90) % 3).sort(order)
    bounds = [0, *sorted(cuts), 90]
    parts = [df[start:stop] for start, stop in itertools.pairwise(bounds)]
    options = {"weights": "w", "folds": "fold"}
    merged = sum(part.fsel.cross_products("y", FEATURES, **options) for part in parts)
    assert_same_models(merged, df.fsel.cross_products("y", FEATURES, **options), criteria="cv")


@pytest.mark.parametrize(
    "options", [{"folds": 4}, {"groups": "site"}, {"missing": "drop", "folds": 3}]
)
def test_a_list_of_parts_equals_the_whole(options):
    row = pl.int_range(200)
    df = mixed(200).with_columns(
        site=row % 7, late=row >= 150, id=pl.when(row > 3).then(pl.format("n{}", row))
    )
    df = df.with_columns(
        y=pl.when(pl.col("y") > 0).then(pl.lit("up")).otherwise(pl.lit("down"))
    ).sort("y")
    options |= {"max_levels": 50}
    parts = fitting.cross_products([df[:33].lazy(), df[33:120], df[120:].lazy()], "y", **options)
    assert_same_models(parts, df.fsel.cross_products("y", **options), criteria="cv")


def test_merging_keeps_refined_digits():
    df = noise(400, "abe").with_columns(y=1e6 * pl.col("a") + pl.col("b") + 0.01 * pl.col("e"))
    df = df.drop("e").with_columns(c=pl.col("a") - pl.col("b"))
    model = fitting.fit(df[:100].fsel.cross_products("y") + df[100:].fsel.cross_products("y"))
    assert (model.rss, model.n_params) == approx(least_squares(df, "ab"), 1e-6)


@pytest.mark.parametrize("options", [{"folds": 3, "weights": "w"}, {"missing": "drop", "folds": 4}])
@pytest.mark.usefixtures("small_batches")
def test_engines_agree(options):
    df = mixed().with_columns(sum=pl.col("a") + pl.col("b"), id=pl.format("n{}", pl.int_range(80)))
    both = (
        df.lazy().fsel.cross_products("y", engine=e, max_levels=9, **options)
        for e in ("blas", "polars")
    )
    assert_same_models(*both, criteria="cv")


def test_products_stand_in_for_frame_and_target():
    df = mixed()
    products = pickle.loads(pickle.dumps(df.fsel.cross_products("y")))
    for search in (fitting.stepwise, fitting.best_subset, fitting.lasso, fitting.rfe):
        assert_frame_equal(search(products).path, search(df, "y").path)
    assert fitting.fit(products, ["a", "g"]).rss == approx(df.fsel.fit("y", ["a", "g"]).rss)
    assert fitting.fit(products, intercept=False).rss == approx(
        df.fsel.fit("y", intercept=False).rss
    )
    assert_frame_equal(
        fitting.compare(products, [["a"], ["g"]]), df.fsel.compare("y", [["a"], ["g"]])
    )
    for options, message in [
        ({"criterion": "press"}, "needs a frame"),
        ({"criterion": "cv"}, "folds="),
        ({"weights": "w"}, "cross_products"),
        ({"include": "gapy"}, "gappy"),
    ]:
        with pytest.raises(fsel.FselError, match=message):
            fitting.stepwise(products, **options)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (lambda df: df.fsel.cross_products("a"), "target"),
        (lambda df: df.drop("b").fsel.cross_products("y"), "only one has 'b'"),
        (lambda df: df.fsel.cross_products("y", folds=3), "folds"),
        (lambda df: df.with_columns(b=pl.col("g")).fsel.cross_products("y"), "'b' is numeric"),
    ],
)
def test_unlike_products_do_not_merge(other, message):
    with pytest.raises(fsel.ArgumentError, match=message):
        mixed().fsel.cross_products("y") + other(mixed())


def stored_products(df):
    features = [*FEATURES, (pl.col("c") ** 2).alias("square")]
    return df.cast({"g": pl.Enum([*"rqp"])}).fsel.cross_products(
        "y", features, weights="w", folds=3
    )


def test_version_1_always_opens():
    stored = fitting.read_cross_products(DATA / "cross_products_v1.parquet")
    model = fitting.fit(stored, criteria="cv")
    assert (model.n, model.n_params, model.rss, model.criteria["cv"]) == approx(
        (80, 14, 72.14174195, 1.14930024)
    )
    assert model.coefficients["term"][5:7].to_list() == ["g[q]", "g[p]"]
    with pytest.raises(fsel.DataError, match="'square' was an expression"):
        model.predict()
    newer = mixed(40, 1)
    assert (
        newer.select(fitting.fit(stored + stored_products(newer)).predict()).null_count().item()
        == 0
    )


def test_a_file_round_trips_and_is_replaced_whole(tmp_path, monkeypatch):
    path, products = tmp_path / "[x]*.parquet", stored_products(mixed())
    products.write_parquet(path)

    def fail(_, file, **options):
        file.write(b"half")
        raise OSError("disk full")

    monkeypatch.setattr(pl.DataFrame, "write_parquet", fail)
    with pytest.raises(OSError, match="disk full"):
        stored_products(mixed(30)).write_parquet(path)
    assert list(tmp_path.iterdir()) == [path]
    assert_same_models(fitting.read_cross_products(path), products, criteria="cv")


def test_damaged_foreign_and_newer_files(tmp_path):
    good, path = DATA / "cross_products_v1.parquet", tmp_path / "bad.parquet"
    content, table = good.read_bytes(), pl.read_parquet(good)
    metadata = {
        k: v for k, v in pl.read_parquet_metadata(good).items() if k.startswith("polars_fsel")
    }
    for write in (
        lambda: path.write_bytes(b""),
        lambda: path.write_bytes(content[:-50]),
        lambda: path.write_bytes(content[:500] + bytes(8) + content[508:]),
        lambda: table.write_parquet(path),
        lambda: (table * 2).write_parquet(path, metadata=metadata),
    ):
        write()
        with pytest.raises(fsel.DataError, match="damaged"):
            fitting.read_cross_products(path)
    table.write_parquet(path, metadata={"polars_fsel": json.dumps({"version": 3})})
    with pytest.raises(fsel.DataError, match=r"version 3.*Upgrade"):
        fitting.read_cross_products(path)


@pytest.fixture
def parts(tmp_path):
    for index in range(4):
        mixed(5000, index).write_parquet(tmp_path / f"{index}.parquet")
    return [pl.scan_parquet(tmp_path / f"{index}.parquet") for index in range(4)]


def test_a_process_pool(parts, tmp_path):
    whole = pl.concat(parts).fsel.cross_products("y", folds=5)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        merged = fitting.cross_products(parts, "y", folds=5, executor=pool)
        assert_same_models(merged, whole, criteria="cv")
        assert len(pickle.dumps(merged)) < 20_000
        parts[2] = parts[2].with_columns(pl.col("g").cast(int).cast(str))
        with pytest.raises(fsel.DataError, match=r"part 2 .*conversion"):
            fitting.cross_products(parts, "y", executor=pool)


@pytest.mark.filterwarnings("ignore::ResourceWarning")
def test_a_dask_cluster_that_loses_a_worker(parts, tmp_path):
    whole, marker = pl.concat(parts).fsel.cross_products("y"), tmp_path / "killed"

    def die_once(batch):
        if not marker.exists():
            marker.touch()
            os._exit(1)
        return batch

    parts[1] = parts[1].map_batches(die_once, streamable=True)
    cluster = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with Client(**cluster, scheduler_kwargs={"dashboard_address": "127.0.0.1:0"}) as client:
        assert_same_models(
            fitting.cross_products(parts, "y", executor=client.get_executor()), whole
        )
        assert marker.exists()
        parts[3] = parts[3].with_columns(pl.col("g").cast(int).cast(str))
        with pytest.raises(fsel.DataError, match="part 3 "):
            fitting.cross_products(parts, "y", executor=client.get_executor())


def test_a_missing_folder_is_reported_by_the_users_path(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent.products\.parquet'$"):
        mixed().fsel.cross_products("y").write_parquet(tmp_path / "absent" / "products.parquet")
