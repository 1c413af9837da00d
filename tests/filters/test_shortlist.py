"""The one call for any model's columns."""

import numpy as np
import polars as pl
import pytest
from pytest import approx
from statsmodels.multivariate.manova import MANOVA

import polars_fsel as fsel
from polars_fsel.sklearn import Selector
from polars_fsel.stats.wilks import ForwardRegression, orthonormal
from tests.support import CountingSource, dataset, noise

X = pl.col("x0")


def test_the_statistic_is_wilks_lambda():
    x, y = np.split(noise(50, 7).to_numpy().T, [4])
    x, y = x - x.mean(1, keepdims=True), y - y.mean(1, keepdims=True) + x[1] / 3 - x[1].mean() / 3
    fit = ForwardRegression(y, orthonormal(x[1:]), [range(3)])
    fit.add(x[:1])
    theirs = MANOVA(y.T, np.vstack([np.ones(50), x]).T).mv_test([("h", np.eye(5)[2:])])
    wilks = theirs["h"]["stat"].loc["Wilks' lambda"]
    assert 1 - fit.test_sets().explained[0] == approx(wilks["Value"], 1e-4)
    assert np.exp(fit.test_sets().log_p[0]) == approx(wilks["Pr > F"], 1e-2)


@pytest.mark.parametrize("kind", ["number", "skewed", "outliers", "two", "five", "codes"])
def test_it_finds_every_shape_and_nothing_else(kind, form):
    df = noise(3000, ["line", "u", "left", "right", "g", "gaps", "e", *"nop"]).with_columns(
        y=pl.col("line")
        + pl.col("u") ** 2
        + 1.5 * pl.col("left") * pl.col("right")
        + (pl.col("g").abs() > 1) * 2
        + (pl.col("gaps") > 1) * 2
        + pl.col("e")
    )
    y = pl.col("y")
    codes = (y.rank() * 5 // 3001).cast(int)
    targets = {
        "number": y,
        "skewed": y.exp(),
        "outliers": pl.when(pl.col("e") > 2.6).then(1e9).otherwise(y),
        "two": y > 2,
        "five": codes.cast(str),
        "codes": codes * 7 % 5,
    }
    df = df.with_columns(
        (pl.col("line") * 5).exp(),
        pl.col("g").round().cast(str).cast(pl.Categorical),
        pl.when(pl.col("gaps") <= 1).then("n").alias("gaps"),
        y=targets[kind],
        copy=pl.col("line") + pl.col("o") / 50,
    ).drop("e")
    result = form(df).fsel.shortlist("y")
    real = {name.replace("copy", "line") for name in result.features}
    assert len(real) == len(result.features)
    assert real == {"line", "u", "left", "right", "g", "gaps"}
    shapes = dict(result.path.select("feature", "shape").rows())
    assert (shapes["u"], shapes["g"]) == ("curve", "levels")


@pytest.mark.parametrize("rate", [None, 0.5, 0.02])
@pytest.mark.parametrize(("rows", "columns"), [(60, 1000), (1000, 40)])
def test_pure_noise_gives_nearly_nothing(rows, columns, rate):
    counts = []
    for seed in range(10):
        df = noise(rows, columns, seed).with_columns(
            (pl.nth(range(1, columns, 4)) > 2.3),  # Rare flags, which meet rare classes by chance.
            pl.nth(range(2, 40, 8)).mul(4).round().cast(str).cast(pl.Categorical),
            x0=X.exp() if rate is None else X.rank() <= max(rate * rows, 3),
        )
        counts.append(len(df.fsel.shortlist("x0").features))
    assert sum(counts) <= 4


def test_k_gives_a_prefix_and_then_fills_up_without_copies():
    df = noise(500, 6).with_columns(
        y=X * 3 + pl.col("x1") + pl.col("x5"), twin=X * 2, kin=X + pl.col("x4") / 2
    )
    df = df.drop("x5", "x4")
    assert df.fsel.shortlist("y", k=1).features == ["x0"]
    result = df.fsel.shortlist("y", k=9)
    assert result.features[:3] == ["x0", "x1", "kin"]
    assert result.path["shape"].to_list()[-2:] == ["filler"] * 2
    assert result.excluded.row(0) == ("twin", "a near-copy of a chosen feature", "x0", approx(1))


def test_a_sample_keeps_a_rare_class_and_is_the_same_in_parts(monkeypatch):
    monkeypatch.setattr("polars_fsel.filters.shortlist._MOST_ROWS", 1000)
    df = noise(50_000, 6).with_columns(y=X + pl.col("x1") > 4.3)
    assert df["y"].sum() < 80
    source = CountingSource(df)
    whole, parts = (
        source.frame.fsel.shortlist("y"),
        fsel.shortlist([df[:777], df[777:].lazy()], "y"),
    )
    assert (sorted(whole.features), source.scans) == (["x0", "x1"], 3)
    assert whole.n < 700 and whole.path.equals(parts.path)


def test_too_wide_a_table_keeps_its_most_related_columns(monkeypatch):
    monkeypatch.setattr("polars_fsel.filters.shortlist._BASIS_CELLS", 50_000)
    monkeypatch.setattr("polars_fsel.filters.shortlist._BLOCK_CELLS", 5000)
    df = noise(200, 900).with_columns(y=pl.sum_horizontal("x3", "x450", pl.col("x899").abs() * 2))
    assert sorted(df.fsel.shortlist("y").features[:3]) == ["x3", "x450", "x899"]


def test_genes_tell_cell_lines_apart():
    df = dataset("ISLR", "NCI60")
    result = df.fsel.shortlist("labs")
    assert 2 <= len(result.features) <= 25
    assert len(df.with_columns(pl.col("labs").shuffle(0)).fsel.shortlist("labs").features) <= 1


def test_the_selector_takes_it():
    df = noise(300, 4)
    assert Selector("shortlist").fit_transform(df, df["x2"].abs().to_numpy()).columns == ["x2"]


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("seed", range(3))
def test_a_rare_level_that_stands_out_is_found_and_brings_no_noise(classes, seed):
    n, rng = 20_000, np.random.default_rng(seed)
    df = pl.DataFrame({name: rng.integers(0, 100, n).astype(str) for name in ("store", "noise")})
    is_new = pl.int_range(n) >= n - 80
    y = pl.Series(rng.normal(size=n)) + 30 * is_new
    df = df.with_columns(
        store=pl.when(is_new).then(pl.lit("new")).otherwise("store"), y=y > 1 if classes else y
    )
    assert df.fsel.shortlist("y").features == ["store"]


@pytest.mark.parametrize("limit", [("_MOST_ROWS", 4000), ("_BASIS_CELLS", 40_000)])
@pytest.mark.parametrize("classes", [False, True])
def test_a_sample_keeps_the_rare_values_of_the_target(form, limit, classes, monkeypatch):
    df = noise(100_000, ["x", "e", "amount"])
    y = (pl.col("x") + pl.col("e") > 4.6) * pl.col("amount").exp()
    monkeypatch.setattr(f"polars_fsel.filters.shortlist.{limit[0]}", limit[1])
    df = df.select("x", noise=pl.col("x").reverse(), y=y > 0 if classes else y)
    chosen = form(df).fsel.shortlist("y")
    assert chosen.features == ["x"]
    assert chosen.n == approx(2000 + (df["y"].cast(float) > 0).sum(), abs=150)
