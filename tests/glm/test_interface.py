"""Which family a target gets, what the models give, and what is refused."""

import pickle

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn import metrics

import polars_fsel as fsel
from polars_fsel.fitting.models.glm.newton import Newton
from polars_fsel.sklearn import Selector
from tests.support import CountingSource, mixed, noise, shuffling

DF = mixed(200).with_columns(
    two=pl.when(pl.col("y") > 0).then(pl.lit("yes")).otherwise(pl.lit("no")),
    codes=(pl.col("y") / 2).round().clip(-1, 1).cast(int),
    count=(pl.col("y") / 2).exp().floor().cast(int),
)
TERMS = ["a", "b", "gappy", "g"]


@pytest.mark.parametrize(
    ("target", "family", "classes"),
    [
        (pl.col("two"), "binomial", ["no", "yes"]),
        (pl.col("y") > 0, "binomial", [False, True]),
        ((pl.col("y") > 0) * 5 + 2, "binomial", [2, 7]),
        ((pl.col("y") > 0) * 1.0, "binomial", [0.0, 1.0]),
        (pl.col("codes").cast(str), "multinomial", ["-1", "0", "1"]),
        (pl.col("codes") / 2, "gaussian", []),
        ((pl.col("y") * 100).cast(int), "gaussian", []),
        (pl.col("codes").cast(pl.Date), "gaussian", []),
    ],
)
def test_the_default_family(target, family, classes, form):
    df = DF.with_columns(target=target)
    model = form(df).fsel.fit("target", TERMS)
    assert (model.family, model.classes) == (family, classes)
    if classes:
        assert df.select((model.classify() == pl.col("target")).mean()).item() > 0.6


def test_the_positive_class_and_the_threshold():
    yes, no = (DF.fsel.fit("two", TERMS, positive_class=c) for c in (None, "no"))
    assert (yes.positive_class, no.positive_class) == ("yes", "no")
    p = DF.select(yes.predict()).to_series().to_numpy()
    assert DF.select(no.predict()).to_series().to_numpy() == approx(1 - p)
    assert DF.select(yes.classify(0.8)).to_series().to_list() == [*np.where(p >= 0.8, "yes", "no")]


def test_probabilities_by_class_take_any_name_and_any_size():
    names = {-1: "*", 0: "^a.*$", 1: "0"}
    df = DF.with_columns(pl.col("codes").replace_strict(names))
    model = pickle.loads(pickle.dumps(df.fsel.fit("codes", TERMS)))
    new = df[:3].with_columns(a=pl.Series([1e6, -1e6, 0]), g=pl.Series(["p", "q", "new"]))
    rows = new.lazy().select(model.predict(), model.classify()).collect().rows()
    assert [max(shares, key=shares.get) for shares, _ in rows] == [name for _, name in rows]
    assert [sum(shares.values()) for shares, _ in rows] == approx([1, 1, 1])
    assert rows[0] == ({"*": 0, "0": 1, "^a.*$": 0}, "0")
    shares, name = new.select(model.predict(unseen="null"), model.classify(unseen="null")).row(2)
    assert name is None and set(shares.values()) == {None}


@pytest.mark.parametrize("target", ["two", pl.col("codes").cast(str)])
def test_the_empty_model_predicts_the_shares(target):
    model = DF.fsel.fit(target, [])
    predicted = DF.select(model.predict(), model.classify())
    shares = DF.select(target).to_series().value_counts(normalize=True, sort=True)
    assert predicted["class"].to_list() == [shares.item(0, 0)] * 200
    first = predicted.item(0, 0)
    assert max(first.values() if isinstance(first, dict) else [first, 1 - first]) == approx(
        shares.item(0, 1)
    )


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("codes", {}, r'-1, 0, 1.*"multinomial".*"gaussian".*"poisson"'),
        ("codes", {"family": "binomial"}, "two classes.*-1, 0, 1"),
        ("g", {"family": "binomial"}, "two classes.*'p', 'q', 'r'"),
        ("y", {"family": "multinomial"}, r"takes classes.*\d\.\d"),
        ("codes", {"family": "poisson"}, "counts.*-1"),
        ("w", {"family": "poisson"}, r"counts.*0\.5.*exposure"),
        ("two", {"family": "poisson"}, "counts.*'no'"),
        (pl.col("codes").cast(pl.Date), {"family": "multinomial"}, "classes.*1970-01-01"),
        ("count", {"family": "poisson", "exposure": "c"}, r"exposure 'c'.*-\d"),
        ("count", {"family": "poisson", "exposure": "h"}, "exposure column"),
        ("count", {"exposure": "w"}, "poisson"),
        ("count", {"family": "poisson", "dispersion": 0}, "dispersion"),
        ("two", {"family": "logistic"}, "'binomial'"),
        ("two", {"positive_class": "Yes"}, "'no', 'yes'"),
        ("g", {"positive_class": "p"}, "for a binomial model"),
        ("y", {"positive_class": 1}, "for a binomial model"),
        ("two", {"criterion": "cp"}, "nearest criterion is `aic`"),
        ("two", {"criterion": "press"}, "nearest criterion is `cv`"),
        ("two", {"sigma2": 1.0}, "gaussian"),
        ("two", {"engine": "polars"}, "gaussian"),
        (pl.col("y").rank().cast(int), {"family": "multinomial"}, "more than 100 classes"),
        (pl.format("id{}", pl.col("y").rank("dense")), {}, "more than 100 classes"),
        (pl.int_range(200).clip(197).cast(str), {"criterion": "cv"}, "only 1 row of '198', '199'"),
        ("two", {"criterion": "cv", "groups": pl.col("y") > 0}, "held out at once"),
    ],
)
def test_refusals(target, options, message):
    with pytest.raises(fsel.FselError, match=message):
        DF.fsel.stepwise(target, ["a", "b"], **options)


def test_too_many_parameters_are_refused_before_any_fit():
    df = noise(3000, 60).with_columns(
        y=pl.format("c{}", pl.int_range(3000) % 100), g=pl.format("g{}", pl.int_range(3000) // 50)
    )
    with pytest.raises(fsel.LimitError, match=r"the model would have 5,940 parameters.*5,000"):
        df.drop("g").fsel.fit("y")
    with pytest.raises(fsel.LimitError, match="the term 'g'"):
        df.fsel.stepwise("y")


def test_cross_products_are_least_squares():
    products = DF.fsel.cross_products("two", TERMS)
    model = fsel.fit(products, family="gaussian")
    assert model.rss == approx(DF.fsel.fit("two", TERMS, family="gaussian").rss)
    assert model.positive_class == "yes"
    with pytest.raises(fsel.ArgumentError, match="needs a frame"):
        fsel.fit(products, family="binomial")
    with pytest.raises(fsel.DataError, match="more than two classes"):
        DF.fsel.cross_products("g", "a")
    assert not hasattr(DF.fsel.fit("two", TERMS), "rss")


def test_rows_without_exposure_are_left_out():
    idle = DF[:2].with_columns(w=pl.Series([0, None], dtype=float), count=pl.Series([0, 3]))
    a, b = (
        df.fsel.fit("count", TERMS, family="poisson", exposure="w")
        for df in (DF, pl.concat([idle, DF]))
    )
    assert (a.n, a.criteria) == (b.n, approx(b.criteria))


def test_a_negative_exposure_is_refused_in_new_rows():
    model = DF.fsel.fit("count", "a", family="poisson", exposure="w")
    rows = DF[[0, 0, 0, 0]].with_columns(w=pl.Series([0, None, 1, 2]))
    none, unknown, once, twice = rows.select(model.predict()).to_series()
    assert (none, unknown, twice) == (0, None, approx(2 * once))
    with pytest.raises(pl.exceptions.InvalidOperationError, match="'w' must not be negative"):
        rows.with_columns(-pl.col("w")).select(model.predict())
    with pytest.raises(fsel.DataError, match="no row with 'count' and 'w'"):
        model.score(rows[1])


@pytest.mark.parametrize("seed", range(5))
def test_each_class_is_dealt_evenly(seed):
    df = noise(40, 2, seed).with_columns(y=pl.col("x1").rank() > 38)
    seen = []

    def select(rows):
        seen.append((rows.height, rows["y"].sum()))
        return (
            rows.fsel.stepwise("y", "x0", criterion="cv", folds=5)
            if rows.height == 40
            else rows.fsel.stepwise("y", "x0")
        )

    assert np.isfinite(df.fsel.validate(select, folds=5, seed=seed).loss)
    assert sorted(seen[1:]) == [(32, 1)] * 2 + [(32, 2)] * 3


@pytest.mark.parametrize("target", ["two", pl.col("codes").cast(str), "count"])
def test_held_out_losses_equal_a_loop_of_refits(target):
    # One level is in a single fold, and another has one class in all folds but one.
    df = DF.select(*TERMS, "w", y=target, fold=pl.int_range(200) % 3, z=DF["y"]).with_columns(
        g=pl.when(pl.int_range(200) == 0)
        .then(pl.lit("once"))
        .when((pl.col("z") > 3) | (pl.col("z") == pl.col("z").min()))
        .then(pl.lit("high"))
        .otherwise("g")
    )
    options = (
        {"family": "poisson", "exposure": "w"}
        if isinstance(target, str) and target == "count"
        else {}
    )
    total = errors = 0
    for fold in range(3):
        training, test = df.filter(pl.col("fold") != fold), df.filter(fold=fold)
        model = training.fsel.fit("y", TERMS, validation=test, **options)
        predicted = test.select(model.predict()).to_series()
        if options:
            loss = metrics.mean_poisson_deviance(test["y"], predicted)
            error = metrics.mean_squared_error(test["y"], predicted)
        else:
            shares = predicted.to_numpy()
            loss = 2 * metrics.log_loss(test["y"], shares)
            error = metrics.brier_score_loss(test["y"], shares, pos_label=model.positive_class)
        assert model.criteria["validation"] == approx(loss)
        total, errors = total + loss * test.height, errors + error * test.height
    result = df.fsel.stepwise("y", TERMS, include=TERMS, folds="fold", **options)
    assert df.fsel.fit("y", TERMS, criteria="cv", folds="fold", **options).criteria["cv"] == approx(
        total / 200
    )
    validation = df.fsel.validate(result)
    assert (validation.loss, validation.mse) == approx((total / 200, errors / 200))


def test_a_filter_is_judged_by_the_family_of_its_target():
    df = DF.select(*TERMS, "codes")

    def select(rows):
        return rows.fsel.screen("codes", k=2)

    with pytest.raises(fsel.DataError, match="family="):
        df.fsel.validate(select)
    classes, amounts = (
        df.fsel.validate(select, folds=3, family=f) for f in ("multinomial", "gaussian")
    )
    assert "deviance" in repr(classes) and classes.loss > classes.mse
    assert "squared error" in repr(amounts) and amounts.loss == amounts.mse


def test_the_selector_takes_codes_as_classes():
    selector = Selector().fit(DF.select(TERMS), DF["codes"].to_numpy())
    assert selector.selection_.model.classes == [-1, 0, 1]
    selector = Selector(family="gaussian").fit(DF.select(TERMS), DF["codes"].to_numpy())
    assert selector.selection_.model.family == "gaussian"


def test_few_rows_are_read_twice_and_many_about_twice_a_step(monkeypatch):
    df = noise(60_000, [*"abcdefgh", "e0"]).with_columns(
        y=pl.col("e0") + 0.2 * pl.col("a") + 0.1 * pl.col("b") + 0.05 * pl.sum_horizontal("c", "d")
        > 0
    )
    source = CountingSource(df.drop("e0"))
    held = source.frame.fsel.stepwise("y")
    assert source.scans == 2
    monkeypatch.setattr("polars_fsel.fitting.prepare.IN_MEMORY_CELLS", 0)
    monkeypatch.setattr("polars_fsel.fitting.models.glm.fitter._REFIT_WORK", 0)
    source.scans = 0
    assert source.frame.fsel.stepwise("y").features == held.features
    assert source.scans <= 6 + 2 * len(held.features)


def test_rows_that_change_order_between_scans_are_refused(monkeypatch):
    df = DF.select(*TERMS, "two")
    assert shuffling(df).fsel.fit("two", validation=0.3).n == approx(140, abs=1)  # Read and kept.
    monkeypatch.setattr("polars_fsel.fitting.prepare.IN_MEMORY_CELLS", 0)
    assert shuffling(df).fsel.fit("two").deviance == approx(df.fsel.fit("two").deviance)
    with pytest.raises(fsel.DataError, match="maintain_order"):
        shuffling(df).fsel.fit("two", validation=0.3)


def test_a_fit_that_does_not_converge_is_an_error(monkeypatch):
    monkeypatch.setattr("polars_fsel.fitting.models.glm.newton._MOST_PASSES", 2)
    with pytest.raises(fsel.DataError, match="did not converge"):
        DF.fsel.fit("two", TERMS)


def test_a_start_from_a_sample_changes_nothing(monkeypatch):
    df = DF.sort("two")  # The sample then lacks levels, and is nearly separated.
    whole = df.fsel.fit("two", TERMS)
    monkeypatch.setattr("polars_fsel.fitting.models.glm.passes._CHUNK_ROWS", 5)
    assert df.fsel.fit("two", TERMS).coefficients[:, 1:].to_numpy() == approx(
        whole.coefficients[:, 1:].to_numpy(), 1e-5
    )


@pytest.mark.parametrize("family", ["binomial", "multinomial", "poisson"])
def test_a_level_without_some_class_takes_few_passes(family, monkeypatch):
    rng = np.random.default_rng(0)
    y = rng.integers(0, 3 if family == "multinomial" else 2, 400)
    level = np.where(np.arange(400) < 6, np.char.add("rare", y.astype(str)), "common")
    df = pl.DataFrame({"x": rng.normal(size=400), "level": level, "y": y})
    common = df[6:].fsel.fit("y", "x", family=family)

    passes, take = [], Newton.take
    monkeypatch.setattr(Newton, "take", lambda *both: passes.append(both[0]) or take(*both))
    model = df.fsel.fit("y", family=family)
    assert max(map(passes.count, passes)) <= 7
    assert model.separated
    if family != "poisson":  # The rare rows are fitted perfectly, and add nothing.
        assert model.deviance == pytest.approx(common.deviance)
