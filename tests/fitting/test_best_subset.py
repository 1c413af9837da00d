import _thread
import itertools
import json
import threading
import time

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx

import polars_fsel as fsel
from tests.support import ROOT, is_hierarchical, least_squares, mixed, noise, reference

POOL = ["a", "b", "c", "gappy", "g", "h", "twin", "sum", "is_q", "a:b", "a:g", "g:h", "b:c"]


def enumerate_best(df, terms, n_best, include=(), least=0, most=99, **options):
    """By rank, the least RSS of models in which every term adds something."""
    subsets = (
        s for k in range(min(len(terms), most) + 1) for s in itertools.combinations(terms, k)
    )
    fits = {frozenset(s): least_squares(df, s, **options) for s in subsets if is_hierarchical(s)}
    best = {}
    for model, (rss, rank) in fits.items():
        smaller = [fits.get(model - {term}) for term in model - set(include)]
        minimal = all(fit[1] < rank for fit in smaller if fit)
        if set(include) <= model and len(model) >= least and minimal and rank < df.height:
            best.setdefault(rank, []).append(rss)
    return [(rank, rss) for rank in sorted(best) for rss in sorted(best[rank])[:n_best]]


def check(result, expected):
    assert result.exact
    assert result.path["n_params"].to_list() == [rank for rank, _ in expected]
    assert result.path["rss"].to_list() == approx([rss for _, rss in expected], 1e-7)


@given(
    st.integers(0, 999),
    st.lists(st.sampled_from(POOL), min_size=2, max_size=7, unique=True),
    st.integers(1, 3),
    st.sampled_from([None, "w"]),
    st.sampled_from([(), ("c",), ("g",)]),
    st.sampled_from([99, 2, 3, 4]),
    st.booleans(),
)
def test_best_subset_equals_enumeration(seed, features, n_best, weights, include, most, intercept):
    df = mixed(50, seed).with_columns(
        twin=-pl.col("a"), sum=pl.col("b") + pl.col("c"), is_q=pl.col("g") == "q"
    )
    options = {"weights": weights, "intercept": intercept}
    terms = df.fsel.fit("y", [*features, *include]).features
    limits = {"n_best": n_best, "include": include, "max_features": most, "criterion": "aic"}
    result = df.fsel.best_subset("y", features, **limits, **options)
    check(result, enumerate_best(df, terms, n_best, include, most=most, **options))
    quick = df.fsel.best_subset("y", features, all_sizes=False, **limits, **options)
    assert sorted(quick.path["aic"]) == approx(sorted(result.path["aic"])[:n_best])
    assert quick.features == result.features


@pytest.mark.parametrize("correlated", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_plain_columns_and_a_least_size(seed, correlated):
    x = np.random.default_rng(seed).normal(size=(150, 12))
    x = x.cumsum(axis=1) if correlated else x
    df = pl.DataFrame(x).rename({"column_5": "y"})
    result = df.fsel.best_subset("y", n_best=4, min_features=2)
    check(result, enumerate_best(df, df.drop("y").columns, 4, least=2))


@given(
    st.integers(0, 999),
    st.sampled_from([1, 1e-2, 1e-4]),
    st.sampled_from([10, 1e-3, 1e-7]),
    st.integers(1, 3),
)
def test_close_columns_and_nearly_perfect_fits(seed, apart, error, n_best):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(40, 3)) @ rng.normal(size=(3, 9)) + apart * rng.normal(size=(40, 9))
    y = x[:, 1] - x[:, 4] + x[:, 7] + error * rng.normal(size=40)
    x, y = x - x.mean(axis=0), y - y.mean()
    expected = []
    for size in range(10):
        subsets = (x[:, list(s)] for s in itertools.combinations(range(9), size))
        sums = sorted(((y - own @ np.linalg.lstsq(own, y)[0]) ** 2).sum() for own in subsets)
        expected += sums[:n_best]
    result = pl.DataFrame(x).with_columns(y=y).fsel.best_subset("y", n_best=n_best)
    assert result.path["rss"].to_list() == approx(expected, rel=1e-5, abs=0)


@pytest.mark.parametrize(("rows", "columns", "most"), [(10, 18, 3), (9, 13, 5), (30, 70, 2)])
def test_more_columns_than_rows(rows, columns, most):
    df = noise(rows, columns + 1).rename({"x0": "y"})
    result = df.fsel.best_subset("y", max_features=most, n_best=2)
    check(result, enumerate_best(df, df.columns[1:], 2, most=most))


def test_pairs_of_many_columns_and_a_few_categoricals():
    rng = np.random.default_rng(1)
    df = noise(500, 240).with_columns(
        y=pl.col("x2") + rng.normal(size=500),
        g=rng.choice(list("abc"), 500),
        h=rng.choice(list("abcd"), 500),
    )
    result = df.fsel.best_subset("y", max_features=2, time_limit=None)
    others = [name for name in df.columns if name not in ("x2", "y")]
    pairs = df.fsel.compare("y", [["x2", name] for name in others] + [["g", "h"]])
    best = pairs.group_by("n_params").agg(pl.col("rss").min()).sort("n_params")
    assert result.path["rss"][2:].to_list() == approx(best["rss"].to_list())


def test_nearly_dependent_powers():
    x = np.linspace(1, 2, 40)
    df = pl.DataFrame({f"p{k}": x**k for k in range(1, 8)}).with_columns(
        y=noise(40, 1)["x0"] + np.sin(9 * x)
    )
    subsets = [s for k in range(8) for s in itertools.combinations(df.columns[:-1], k)]
    expected = (
        df.fsel.compare("y", subsets).group_by("n_params").agg(pl.col("rss").min()).sort("n_params")
    )
    check(df.fsel.best_subset("y"), expected.rows())


@pytest.mark.parametrize("order", ["17", "20", "reversed", "shuffled"])
def test_solubility_equals_leaps(order):
    df = pl.read_csv(reference("solubility.csv"))
    expected = json.loads(reference("expected.json").read_text())["solubility_17"]
    names = df.columns[:-1]
    features = {
        "17": expected[-1]["features"],
        "20": names,
        "reversed": names[::-1],
        "shuffled": np.random.default_rng(0).permutation(names).tolist(),
    }[order]
    path = df.fsel.best_subset("Solubility", features).path[1:]
    if order == "17":
        assert path["features"].to_list() == [row["features"] for row in expected]
    for name in ("rss", "adj_r2", "cp"):
        assert path[name].to_list() == approx([row[name] for row in expected], 1e-9)


def test_a_perfect_fit_ends_the_path():
    df = noise(100, 40).with_columns(y=pl.col("x7") + pl.col("x30"))
    result = df.fsel.best_subset("y")
    assert (result.features, result.exact, result.path.height) == (["x7", "x30"], True, 3)


@pytest.mark.parametrize("seed", range(20))
def test_the_runners_up_to_a_perfect_fit(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(30, 2)) @ rng.normal(size=(2, 8)) + 0.1 * rng.normal(size=(30, 8))
    df = pl.DataFrame(x).with_columns(y=x[:, :4] @ rng.normal(size=4))
    every = df.fsel.best_subset("y", n_best=5).path
    quick = df.fsel.best_subset("y", n_best=5, all_sizes=False).path
    assert sorted(quick["bic"]) == approx(sorted(every["bic"])[:5])


def test_the_answer_does_not_depend_on_the_threads(monkeypatch):
    df = noise(200, 31).rename({"x30": "y"}).with_columns(twin=pl.col("x3"))
    paths = []
    for threads in (1, 2, 7):
        monkeypatch.setattr(
            "polars_fsel.fitting.search.best_subset.thread_count", lambda t=threads: t
        )
        paths.append(df.fsel.best_subset("y", n_best=2).path)
        assert_frame_equal(paths[0], paths[-1], rel_tol=1e-11)


HARD = noise(400, 121).rename({"x120": "y"})


def test_running_out_of_time_warns_at_the_callers_line():
    with pytest.warns(fsel.FselWarning, match="time_limit") as caught:
        result = HARD.pipe(fsel.best_subset, "y", time_limit=0.2)
    assert caught[0].filename == __file__
    assert result.exact is False
    assert result.path["chosen"].sum() == 1


def test_ctrl_c_stops_it():
    mixed().fsel.best_subset("y")  # Compiled, so that the interrupt lands in the search.
    before, start = threading.active_count(), time.monotonic()
    timer = threading.Timer(1, _thread.interrupt_main)
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        HARD.fsel.best_subset("y")
    timer.join()
    assert time.monotonic() - start < 30  # It would run for a minute.
    assert threading.active_count() <= before


def test_out_of_time_it_is_no_worse_than_stepwise():
    ames = pl.read_csv(ROOT / "examples" / "ames.csv")
    with pytest.warns(fsel.FselWarning, match="time_limit"):
        result = ames.fsel.best_subset("price", time_limit=0.1)
    assert result.model.criteria["bic"] <= ames.fsel.stepwise("price").model.criteria["bic"] + 1e-6
