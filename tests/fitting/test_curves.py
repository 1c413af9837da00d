"""Natural splines as terms."""

import json
from datetime import date

import numpy as np
import polars as pl
import pytest
from pytest import approx

import polars_fsel as fsel
from polars_fsel import curve
from tests.support import DATA, dataset, mixed, noise

R = json.loads((DATA / "r_splines.json").read_text())
IN_R = {
    "gaussian": ("medv", [curve("lstat"), curve("crim", 6), "rm"]),
    "binomial": (pl.col("medv") > 25, [curve("lstat", 3), curve("rm", knots=[5, 6, 7, 8])]),
    "poisson": ("rad", [curve("tax")]),
}
TARGETS = {
    "gaussian": lambda eta, rng: eta + rng.normal(size=len(eta)),
    "binomial": lambda eta, rng: eta + rng.logistic(size=len(eta)) > 1,
    "multinomial": lambda eta, rng: (
        np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(len(eta), 3))
    ).argmax(1),
    "poisson": lambda eta, rng: rng.poisson(np.exp(eta.clip(max=6) / 2)),
}
SEARCHES = ["stepwise", "backward", "best_subset", "lasso", "rfe"]


def search(df, name, **options):
    options |= {"direction": "backward"} if name == "backward" else {}
    return getattr(df.fsel, name.replace("backward", "stepwise"))("y", curves=True, **options)


@pytest.mark.parametrize("family", IN_R)
@pytest.mark.parametrize("scanned", [False, True])
def test_a_curve_equals_rs_ns_within_the_data_and_beyond(family, scanned, monkeypatch):
    df = dataset("MASS", "Boston")
    if scanned:
        monkeypatch.setattr("polars_fsel.fitting.prepare.IN_MEMORY_CELLS", 0)
        df = [df[:100].lazy(), df[100:].lazy()]
    model = fsel.fit(df, *IN_R[family], family=family)
    assert model.deviance == approx(R[family]["deviance"], 1e-9)
    predicted = pl.DataFrame(R["new"], strict=False).select(model.predict()).to_series()
    assert predicted.to_list() == approx(R[family]["predicted"], 1e-6)


@pytest.mark.parametrize("family", TARGETS)
@pytest.mark.parametrize("name", SEARCHES)
def test_what_bends_gets_a_curve_and_what_is_straight_a_line(name, family):
    df = noise(1500, ["noise", "u", "line", "step"])
    eta = df.select(pl.col("u").abs() * 1.5 + pl.col("line") + 3 * (pl.col("step") > 0) - 2)
    rng = np.random.default_rng(1)
    result = search(
        df.with_columns(y=TARGETS[family](eta.to_numpy()[:, 0], rng)), name, family=family
    )
    assert sorted(result.features) == ["curve(step)", "curve(u)", "line"]
    assert (sorted(result.columns), result.n_candidates) == (["line", "step", "u"], 4)
    straight = df.with_columns(y=TARGETS[family]((df["u"] - df["step"]).to_numpy(), rng))
    assert sorted(search(straight, name, family=family).features) == ["step", "u"]


@pytest.mark.parametrize("name", SEARCHES)
def test_a_curve_counts_once_toward_the_size(name):
    df = noise(500, "abce").select(
        "a",
        "b",
        "c",
        y=(2 * pl.col("a")).exp().sqrt() * 3
        + pl.col("b").pow(2)
        + pl.col("c") / 3
        + pl.col("e") / 2,
    )
    result = search(df, name, min_features=2, max_features=2)
    assert sorted(result.features) == ["curve(a)", "curve(b)"]
    assert result.transform(df).columns == ["a", "b", "y"]
    assert df.fsel.fit("y", result.features).rss == approx(result.model.rss)


@pytest.mark.parametrize("target", ["y", pl.col("y") > 0])
@pytest.mark.parametrize("intercept", [True, False])
def test_gaps_weights_and_held_out_rows(target, intercept):
    df = mixed(200).with_columns(y=target)
    terms = [
        curve("gappy"),
        curve(pl.col("a").exp(), 3),
        fsel.interaction("gappy", "g"),
        curve("b"),
    ]
    new = mixed(60, 1).with_columns(pl.when(pl.col("c") < 1).then("b"), y=target)
    model = df.fsel.fit("y", terms, weights="w", intercept=intercept, validation=new)
    assert model.coefficients["term"].is_unique().all()
    for rows, expected in [
        (df, model.deviance),
        (new, model.criteria["validation"] * new["w"].sum()),
    ]:
        y, p = pl.col("y").cast(float), model.predict()
        loss = (y - p) ** 2 if model.family == "gaussian" else -2 * (1 - (y - p).abs()).log()
        assert rows.select((loss * pl.col("w")).sum()).item() == approx(expected)


def test_press_equals_leaving_each_row_out():
    df, terms = mixed(40), [curve("gappy", knots=[-2, 0, 0.5, 2])]
    errors = [
        df[i]
        .select(pl.col("y") - pl.concat([df[:i], df[i + 1 :]]).fsel.fit("y", terms).predict())
        .item()
        for i in range(40)
    ]
    assert df.fsel.fit("y", terms, criteria="press").criteria["press"] == approx(
        np.dot(errors, errors)
    )


def test_few_values_ties_and_extremes_get_sound_knots():
    df = noise(400, "xe").select(
        two=pl.col("x") > 0,
        three=pl.col("x").round().clip(-1, 1),
        zeros=(pl.col("x") - 1).clip(0),
        skewed=(pl.col("x") * 6).exp(),
        day=pl.lit(date(2020, 1, 1)).dt.offset_by(pl.format("{}d", (pl.col("x") * 99).cast(int))),
        same=1.0,
        y=pl.col("x") + pl.col("e"),
    )
    for name, size in {"two": 2, "three": 3, "zeros": 5, "skewed": 5, "day": 5, "same": 1}.items():
        model = df.fsel.fit("y", curve(name))
        assert model.n_params == size
        assert df.select((pl.col("y") - model.predict()).pow(2).sum()).item() == approx(model.rss)
    offered = df.fsel.fit("y", ["two", "three"], curves=True)
    assert offered.features == ["two", "curve(three)"]


def test_an_effect_is_the_prediction_less_its_mean():
    df = mixed(200)
    model = df.fsel.fit("y", [curve("a"), "g", "b"])
    for name in "abg":
        effect = model.effect(name)
        rows = df[[0] * effect.height].with_columns(effect["value"].alias(name))
        assert (rows.select(model.predict()).to_series() - effect["effect"]).std() < 1e-12
    alone = df.fsel.fit("y", curve("a"))
    effect = alone.effect("curve(a)")
    assert (effect.select(a="value").select(alone.predict()).to_series() - effect["effect"])[
        0
    ] == approx(df["y"].mean())


def test_cross_products_with_curves_merge_and_are_stored(tmp_path):
    df, terms = mixed(), ["a", curve("gappy", knots=[-2, 0, 1, 2])]
    merged = df[:30].fsel.cross_products("y", terms) + df[30:].fsel.cross_products("y", terms)
    merged.write_parquet(tmp_path / "new")
    expected = df.select(df.fsel.fit("y", terms).predict()).to_numpy()
    for path in (tmp_path / "new", DATA / "cross_products_v2.parquet"):
        model = fsel.fit(fsel.read_cross_products(path))
        assert df.select(model.predict()).to_numpy() == approx(expected)
    with pytest.raises(fsel.ArgumentError, match="knots="):
        sum(part.fsel.cross_products("y", "a", curves=True) for part in (df[:30], df[30:]))
    products = df.fsel.cross_products("y", ["a", "b"], curves=True)
    assert fsel.fit(products, ["b", "curve(a)"]).rss == approx(
        df.fsel.fit("y", ["b", curve("a")]).rss
    )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: curve("g"), "must be numeric"),
        (lambda: curve("a", 0), "df"),
        (lambda: curve("a", knots=[0, 1]), "three"),
        (lambda: curve("a", knots=[0, 1, np.nan]), "knot"),
        (lambda: curve("nope"), "nope"),
        (lambda: fsel.interaction(curve("a"), "b"), "not curves"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(fsel.FselError, match=message):
        mixed().fsel.fit("y", [make()])


def test_knots_come_from_the_rows_that_are_fitted():
    df = noise(400, "de").select(
        t=pl.int_range(400), x=pl.int_range(400) / 40 + pl.col("d") * 0.2, e="e"
    )
    df = df.with_columns(y=(pl.col("x") + 1).log() * 3 + pl.col("e") * 0.3, late=pl.col("t") >= 200)
    expected = df[:200].fsel.fit("y", curve("x"), validation=df[200:]).criteria
    for options in ({"validation": "late"}, {"validation": 0.5, "order_by": "t"}):
        assert df.fsel.fit("y", curve("x"), **options).criteria == approx(expected)


def test_a_cycle_in_the_rows_does_not_hide_from_the_knots(monkeypatch):
    monkeypatch.setattr("polars_fsel.fitting.arguments.curves._KNOT_ROWS", 100)
    df = noise(700, "e").select(
        day=pl.int_range(700) % 7, y=(pl.int_range(700) % 7 - 3) ** 2 + pl.col("e")
    )
    assert df.fsel.stepwise("y", curves=True).features == ["curve(day)"]


def test_a_line_is_tested_without_its_curve():
    df = mixed(200)
    assert "a" in df.fsel.discover("y", ["a", "c"], curves=True, interactions=True).features
    beside, alone = (df.fsel.fit("y", terms).terms for terms in ([curve("a"), "a:c"], ["a", "c"]))
    assert beside.filter(term="a")["statistic"][0] == approx(alone["statistic"][0], 0.1)


def test_a_mostly_missing_column_gets_the_knots_of_all_its_values(form, monkeypatch):
    df = noise(40_000, "xy").with_columns(x=pl.when(pl.int_range(40_000) % 400 == 0).then("x"))
    exact = df.fsel.fit("y", curve("x"))
    monkeypatch.setattr("polars_fsel.fitting.arguments.curves._KNOT_ROWS", 500)
    effect = form(df).fsel.fit("y", curve("x")).effect("x")
    assert effect.to_numpy() == approx(exact.effect("x").to_numpy())
    assert effect["value"].gather([0, -1]).to_list() == [df["x"].min(), df["x"].max()]
