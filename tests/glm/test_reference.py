"""R's values, on real tables and awkward ones."""

import json
import math

import numpy as np
import polars as pl
import pytest
from pytest import approx
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from tests.support import DATA, dataset, noise, textbook

R = json.loads((DATA / "r_glm.json").read_text())
POISSON = {"family": "poisson"}


def assert_as_in_r(model, expected):
    names = [term.replace("[", "").replace("]", "") for term in model.coefficients["term"]]
    ours = dict(zip(["(Intercept)", *names[1:]], model.coefficients.rows(), strict=True))
    assert [ours[term][1] for term in expected["terms"]] == approx(expected["estimates"], 1e-6)
    assert [ours[term][2] for term in expected["terms"]] == approx(expected["std_errors"], 1e-6)
    assert model.deviance == approx(expected["deviance"], 1e-9)
    assert [model.criteria[c] for c in ("aic", "bic")] == approx([expected["aic"], expected["bic"]])


def test_logistic_fit(form):
    assert_as_in_r(
        form(dataset("ISLR", "Default")).fsel.fit("default"), R["ISLR/Default: fit default"]
    )


def test_poisson_fit(form):
    # R sorts these levels by its locale.
    orders = {"Group": ["<1l", ">2l", "1-1.5l", "1.5-2l"], "Age": ["<25", ">35", "25-29", "30-35"]}
    df = dataset("MASS", "Insurance").cast({name: pl.Enum(o) for name, o in orders.items()})
    model = form(df).fsel.fit("Claims", exposure="Holders", **POISSON)
    assert_as_in_r(model, next(value for key, value in R.items() if "Insurance" in key))
    assert model.dispersion == 1


@pytest.mark.parametrize("key", [key for key in R if "stepwise" in key or "best_subset" in key])
def test_searches(key):
    (table, call), expected = key.split(": "), R[key]
    search, target = call.split()
    result = getattr(dataset(*table.split("/")).fsel, search)(target, missing="drop")
    assert (result.criterion, result.features) == ("bic", expected["features"])
    assert result.model.deviance == approx(expected["deviance"], 1e-9)
    assert result.n == expected.get("n", result.n)
    assert result.model.n_params == expected.get("n_params", result.model.n_params)
    if "steps" in expected:
        moves = result.path[1:].select("action", "feature").rows()
        assert [f"{'+' if a == 'add' else '-'} {term}" for a, term in moves] == expected["steps"]
        assert result.candidates["deviance"].is_not_null().mean() < 0.2  # Few were refitted.


def test_complete_separation_is_named_and_ends_the_search():
    df = noise(12, ["noise"]).with_columns(x=pl.int_range(1, 13), y=pl.int_range(1, 13) > 6)
    result = df.fsel.stepwise("y")
    assert (result.features, result.stop_reason) == (["x"], "perfect fit")
    assert result.path["deviance"].to_list() == [approx(16.636, abs=1e-3), 0]
    assert result.model.separated == ["x"]
    assert "Separation" in repr(result)
    assert df.select(result.model.classify())["class"].to_list() == df["y"].to_list()
    assert df.select(result.model.predict().is_between(1e-5, 1 - 1e-5).all()).item()


@pytest.mark.parametrize("far", [60, 1e4, 1e6])
def test_a_far_row_is_no_separation(far):
    x = [-2, -1, -1, 0, 0, 1, 1, 2, far]
    df = pl.DataFrame({"x": np.array(x), "y": [0, 0, 1, 0, 1, 0, 1, 1, 1]})
    model = df.fsel.fit("y")
    assert model.separated == []
    assert (model.coefficients["estimate"][1], model.deviance) == approx((0.7563076, 9.673128))


@pytest.mark.parametrize("empty", ["a", "z"])
def test_a_level_without_counts_stays_and_is_named(empty):
    counts = [0] * 6 + [2, 3, 1, 4, 2, 3, 5, 4, 6, 3, 5, 7]
    df = pl.DataFrame({"g": np.repeat([empty, "b", "c"], 6), "y": counts})
    result = df.fsel.stepwise("y", criterion="p_value", **POISSON)
    assert (result.features, result.model.separated) == (["g"], [f"g[{empty}]"])
    assert -result.path["deviance"].diff()[1] == approx(41.589, abs=1e-3)
    assert result.path["p_value"][1] == approx(math.exp(-41.589 / 2), 1e-3)
    assert 0 < df.select(result.model.predict()).item(0, 0) < 0.5


def test_exposure_explains_what_looks_like_an_effect():
    df = pl.DataFrame(
        {
            "g": list("aaaabbbb"),
            "y": [2, 4, 1, 5, 21, 39, 19, 41],
            "t": [1, 2, 1, 2, 10, 20, 10, 20],
        }
    )
    result = df.fsel.stepwise("y", exposure="t", criterion="aic", **POISSON)
    assert (result.features, result.n_candidates) == ([], 1)
    table = df.fsel.compare("y", [[], ["g"]], exposure="t", **POISSON)
    assert table["aic"].to_list() == approx([35.098, 37.098], abs=1e-3)
    assert pl.DataFrame({"t": [5]}).select(result.model.predict()).item() == approx(10)
    assert result.transform(df).columns == ["y", "t"]


def test_overdispersion_lets_no_noise_in():
    df = textbook("overdispersed")
    result = df.fsel.stepwise("y", **POISSON)
    assert (result.features, result.model.dispersion) == (["x1"], approx(20.55, abs=0.005))
    assert "overdispersed" in repr(result)
    assert len(df.fsel.stepwise("y", dispersion=1, **POISSON).features) == 5
    plain, scaled = (df.fsel.fit("y", dispersion=d, **POISSON).coefficients for d in (1, "auto"))
    assert (scaled["std_error"] / plain["std_error"]).to_list() == approx([20.55**0.5] * 10, 1e-3)


def test_overdispersion_is_seen_in_a_table_too_wide_for_a_full_model():
    df = pl.concat(
        [textbook("overdispersed"), noise(300, [f"z{i}" for i in range(400)])], how="horizontal"
    )
    result = df.fsel.stepwise("y", **POISSON)
    assert (result.features, result.model.dispersion) == (["x1"], approx(20, 0.3))


def test_weights_multiply_the_likelihood():
    table = pl.DataFrame({"x": [0, 0, 1, 1], "y": [1, 0, 1, 0], "w": [60, 40, 48, 52]})
    rows = table[np.repeat(range(4), table["w"])]

    def ratio(df, **options):
        return -df.fsel.compare("y", [[], ["x"]], **options)["deviance"].diff()[1]

    assert [ratio(rows), ratio(table, weights="w")] == approx([2.905777] * 2)
    assert ratio(table, weights=pl.col("w") * 0.4) == approx(1.162311)


@pytest.mark.parametrize("order", ["ABC", "BCA", "CAB"])
def test_three_classes(order):
    df = textbook("three_classes").cast({"y": pl.Enum(list(order))})
    full, result = df.fsel.fit("y"), df.fsel.stepwise("y", criterion="aic")
    assert (full.n_params, full.deviance) == (12, approx(257.361, abs=1e-3))
    assert (result.features, result.model.criteria["aic"]) == (["x"], approx(270.1593, abs=1e-4))
    assert full.classes == list(order)
    assert full.coefficients["class"].unique(maintain_order=True).to_list() == list(order[1:])


def test_an_aliased_flag_costs_nothing():
    y = np.concatenate([np.arange(8) < events for events in (2, 4, 7)])
    df = pl.DataFrame({"g": np.repeat(list("abc"), 8), "y": y}).with_columns(
        flag=pl.col("g") == "c"
    )
    model = df.fsel.fit("y")
    assert (model.n_params, model.separated) == (3, [])
    assert model.coefficients.row(-1) == ("flag", *[None] * 6)
    assert [model.criteria["aic"], df.fsel.fit("y", "g").criteria["aic"]] == approx([32.11604] * 2)


def test_default_risks_are_calibrated():
    df = dataset("ISLR", "Default")
    tested = df[1::2].with_columns(df[::2].fsel.stepwise("default").model.predict())
    assert tested["prediction"].is_between(0, 1, closed="none").all()
    riskiest = tested.top_k(100, by="prediction")
    assert riskiest["prediction"].mean() == approx((riskiest["default"] == "Yes").mean(), abs=0.07)


@pytest.mark.parametrize("columns", [40, 500])
@pytest.mark.parametrize("search", ["stepwise", "lasso"])
def test_noise_that_could_separate_is_not_chosen(search, columns):
    frames = (noise(100, columns, seed).with_columns(y=pl.int_range(100) % 2) for seed in range(3))
    assert sum(len(getattr(df.fsel, search)("y").features) for df in frames) <= 1


def test_nearly_dependent_columns_keep_their_digits():
    df = noise(400, ["start", "wait", "z", "e"]).with_columns(
        y=pl.col("wait") + pl.col("e") > 0, start=pl.col("start") * 1e7
    )
    times = df.select("y", "z", "start", end=pl.col("start") + pl.col("wait"))
    plain, model = df.fsel.fit("y", ["z", "start", "wait"]), times.fsel.fit("y")
    assert model.separated == []
    assert model.coefficients.row(-1)[1:] == approx(plain.coefficients.row(-1)[1:], 1e-5)
    for search in (times.fsel.best_subset("y"), times.fsel.stepwise("y", include="start")):
        assert search.features == ["start", "end"]
        assert search.model.deviance == approx(df.fsel.fit("y", ["start", "wait"]).deviance)


def test_the_prior_is_on_a_columns_spread_not_its_size():
    df = noise(60, ["x"]).with_columns(y=pl.col("x") > 0, g=pl.Series(["a", "b"] * 30))
    shifted = df.with_columns(pl.col("x") + 1e6)
    plain, moved = (frame.fsel.fit("y", ["x", "g"], intercept=False) for frame in (df, shifted))
    assert plain.separated == moved.separated == ["x", "g"]
    assert moved.coefficients["estimate"].is_finite().all()


def test_separation_beside_huge_uncentred_columns_converges():
    for seed in range(25):
        rng = np.random.default_rng(seed)
        codes = rng.permutation(40) % rng.integers(2, 5)
        shifted, rare = (
            rng.normal(size=40) + 1e6,
            rng.choice(list("abcd"), 40, p=[0.03, 0.5, 0.44, 0.03]),
        )
        signal = rng.normal(size=40) + 2.5 * codes
        df = pl.DataFrame({"x": shifted, "g": rare, "s": signal, "y": codes.astype(str)})
        plain, model = (df.fsel.fit("y", ["x:g", "s"], intercept=i) for i in (True, False))
        assert model.deviance == approx(plain.deviance, 1e-3)


def test_the_prior_yields_to_a_skewed_column_that_separates():
    df = dataset("AER", "CreditCard")
    model = df[:1000].fsel.fit("card", ["expenditure", "reports"])
    assert model.separated == ["expenditure"]
    assert model.score(df[1000:])["log_loss"][0] < 0.07


def test_classes_that_are_only_just_not_separated():
    # Newton's plain steps crawl here for hundreds of passes.
    x, y = load_digits(return_X_y=True)
    df = pl.DataFrame(x).with_columns(y=pl.Series(y).cast(str))
    chosen = df.fsel.lasso("y")
    x = df[chosen.columns].to_numpy()
    weakly_penalised = LogisticRegression(alpha=0.01, solver="newton-cholesky").fit(x, y)
    theirs = 2 * log_loss(y, weakly_penalised.predict_proba(x), normalize=False)
    assert 0 < chosen.model.deviance < theirs
    assert chosen.model.score(df)["accuracy"].item() > 0.97


@pytest.mark.parametrize("seed", range(4))
def test_separation_is_named_beside_a_shifted_column_without_an_intercept(seed):
    df = noise(60, ["x", "e"], seed).with_columns(g=pl.Series(["rare"] * 2 + ["b", "c"] * 29))
    df = df.select("g", pl.col("x") + 1e6, y=(pl.col("e") > 0) | (pl.col("g") == "rare"))
    assert df.fsel.fit("y", ["x", "g"], intercept=False).separated
