"""Scores on new rows, tests of terms, and intervals."""

import json

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from pytest import approx
from sklearn import metrics

import polars_fsel as fsel
from tests.support import DATA, CountingSource, dataset, matrix, mixed, noise

TERMS = ["a", "gappy", "g"]
TARGETS = {
    "gaussian": pl.col("y") + 1e6,
    "binomial": pl.col("y") > 0,
    "multinomial": (pl.col("y") / 2).round().clip(-1, 1).cast(int),
    "poisson": (pl.col("y") / 2).exp().floor(),
}


def by_scikit_learn(family, y, predicted, weights):
    def each(**scores):
        return {n: score(y, predicted, sample_weight=weights) for n, score in scores.items()}

    errors = {"mse": metrics.mean_squared_error, "mae": metrics.mean_absolute_error}
    if family == "gaussian":
        return each(**errors, r2=metrics.r2_score)
    if family == "poisson":
        return each(deviance=metrics.mean_poisson_deviance, **errors)
    auc = {"auc": metrics.roc_auc_score} if family == "binomial" else {}
    classes = predicted >= 0.5 if auc else predicted.argmax(axis=1) - 1
    accuracy = metrics.accuracy_score(y, classes, sample_weight=weights)
    return each(log_loss=metrics.log_loss, **auc, brier=metrics.brier_score_loss) | {
        "accuracy": accuracy
    }


@pytest.mark.parametrize("weights", [None, "w"])
@pytest.mark.parametrize("family", TARGETS)
def test_score_equals_scikit_learn(family, weights, small_batches):
    options = {"exposure": "w"} if family == "poisson" else {}
    model = mixed(200).fsel.fit(TARGETS[family], TERMS, family=family, **options)
    new = mixed(90, 1).with_columns(
        pl.col("a", "gappy").round(),  # So that predictions tie.
        pl.when(pl.int_range(90) >= 2).then("y"),
        g=pl.when(pl.int_range(90) < 7).then(pl.lit("new")).otherwise("g"),
    )
    used = new[2:]
    y, predicted = (
        used.select(e).to_series().to_numpy() for e in (TARGETS[family], model.predict())
    )
    expected = {
        "n": 88,
        **by_scikit_learn(family, y, predicted, weights and used["w"]),
        "unseen": 5,
    }
    source = CountingSource(new)
    for data in (new, source.frame, [new[:30], new[30:].lazy()]):
        row = model.score(data, weights=weights).row(0, named=True)
        assert (list(row), row) == (list(expected), approx(expected))
    assert source.scans == 1


@pytest.mark.parametrize("slope", [0.02, 1, 30])
def test_the_auc_of_many_rows_keeps_four_digits(slope):
    df = noise(300_000, "xe").with_columns(y=slope * pl.col("x") + pl.col("e") > 2)
    model = df.fsel.fit("y", "x")
    assert model.score(df.lazy())["auc"][0] == approx(
        metrics.roc_auc_score(df["y"], df["x"]), abs=1e-5
    )


def test_score_refuses_rows_that_it_cannot_judge():
    df = mixed().with_columns(pl.col("y") > 0)
    model = df.fsel.fit("g", ["a", "y"])
    for rows, message in [
        (df.drop("g"), "'g'"),
        (df.drop("a"), "'a'"),
        (df[:0], "no row"),
        (df.with_columns(g=pl.lit("other")), "'other'.*'p', 'q', 'r'"),
        (df.with_columns(a=np.inf), "infinite"),
    ]:
        with pytest.raises(fsel.FselError, match=message):
            model.score(rows)
    assert df.fsel.fit("y", "a").score(df.filter("y"))["auc"][0] is None


@pytest.mark.parametrize(
    ("family", "target"), [("gaussian", "Balance"), ("binomial", "Married"), ("poisson", "Cards")]
)
def test_terms_equal_rs_drop1(family, target):
    expected = pl.DataFrame(json.loads((DATA / "r_drop1.json").read_text())[family])
    terms = ["Income", "Ethnicity", fsel.interaction("Age", "Student")]
    table = dataset("ISLR", "Credit").fsel.fit(target, terms, family=family).terms
    assert table["term"].to_list() == ["Income", "Ethnicity", "Age", "Student", "Age:Student"]
    ours = expected.select("term").join(table, "term", maintain_order="left")
    assert ours[expected.columns[1:]].to_numpy() == approx(expected[:, 1:].to_numpy(), 1e-6)


def test_a_model_too_large_to_refit_gets_walds_tests(monkeypatch):
    df = mixed(3000).with_columns(pl.col("y") > 0, twin="c")
    exact = df.fsel.fit("y", ["c", "h", "gappy"]).terms
    monkeypatch.setattr("polars_fsel.fitting.models.glm.fitter._REFIT_WORK", 0)
    wald = df.fsel.fit("y", ["c", "h", "gappy"]).terms
    assert (exact["test"][0], wald["test"][0]) == ("likelihood ratio", "Wald")
    assert wald["df", "statistic"].to_numpy() == approx(exact["df", "statistic"].to_numpy(), 1e-2)
    assert df.fsel.fit("y", ["c", "twin"]).terms.row(1) == ("twin", 0, "Wald", None, None)


@pytest.mark.parametrize("family", ["gaussian", "binomial", "poisson"])
def test_intervals_equal_statsmodels(family):
    df = mixed(100).with_columns(y=TARGETS[family].cast(float))
    options = {"dispersion": 1} if family == "poisson" else {}
    model, x = df.fsel.fit("y", TERMS, family=family, **options), matrix(df, TERMS)
    kind = {"gaussian": sm.OLS, "binomial": sm.Logit, "poisson": sm.Poisson}[family]
    expected = kind(df["y"].to_numpy(), x).fit(disp=0).conf_int()
    assert model.coefficients["lower", "upper"].to_numpy()[1:] == approx(expected[1:], 1e-5)
    assert "Reference levels: g[p]" in repr(model)


def test_validation_has_the_metrics_of_its_folds():
    df = mixed(300).with_columns(pl.col("y") > 0, fold=pl.int_range(300) % 3)
    result = df.fsel.validate(df.fsel.stepwise("y", TERMS), folds="fold")
    folds = [(df.filter(pl.col("fold") != i), df.filter(fold=i)) for i in range(3)]
    scores = pl.concat(a.fsel.stepwise("y", TERMS).model.score(b) for a, b in folds)
    assert result.metrics.row(0)[1:] == approx(scores.mean().row(0)[1:])
    assert result.loss == approx(2 * result.metrics["log_loss"][0])
    shares = [metrics.log_loss(b["y"], [a["y"].mean()] * 100) for a, b in folds]
    assert result.baseline == approx(2 * np.mean(shares))


@pytest.mark.parametrize("target", ["y", "g", pl.col("y") > 0])
def test_the_empty_model_is_scored_row_by_row_and_predicts_each_row(target):
    df = mixed()
    model = df.fsel.fit(target, [])
    # Any other expression makes Polars hold the columns that are beside it.
    assert all(column.meta.is_row_separable() for column in model._for_errors())
    assert df.select(model.predict()).height == model.score(df)["n"].item() == df.height


@pytest.mark.parametrize("dtype", [pl.Boolean, pl.Int64, pl.Float32])
def test_the_effect_of_a_flag_is_given_at_its_two_values(dtype):
    df = pl.DataFrame({"flag": [0, 1, 1, 1, None], "y": [1.0, 4, 5, 6, 9]}).cast({"flag": dtype})
    effect = df.fsel.fit("y").effect("flag")
    assert effect.to_numpy() == approx(np.array([[0, -3], [1, 1]]))


@pytest.mark.parametrize("classes", [False, True])
def test_predictions_are_the_same_to_the_last_bit_in_every_engine(classes):
    df = noise(3000, 30).with_columns(y=pl.col("x0") + pl.col("x1"), g=(pl.col("x2") > 0).cast(str))
    if classes:
        df = df.with_columns(y=(pl.int_range(3000) % 12).cast(str))
    prediction = df.drop("x1").fsel.fit("y").predict()
    rows = df.with_columns(g=pl.when(pl.col("x3") > 0).then("g"))  # A gap that the fit never saw.
    first = rows.select(prediction)
    assert np.isfinite(first.to_series().to_numpy()).all()
    for engine in ("streaming", "in-memory"):
        assert rows.lazy().select(prediction).collect(engine=engine).equals(first)
    assert rows[:7].select(prediction).equals(first[:7])
