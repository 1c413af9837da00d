"""`fit`, `compare`, the criteria and prediction."""

import json
import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import polars_fsel as fsel
from polars_fsel import interaction
from polars_fsel.scan.splitters import HELD_OUT, HeldOutShare, Splitter
from polars_fsel.testing import regression_frames
from tests.support import (
    ROOT,
    R,
    least_squares,
    matrix,
    mixed,
    noise,
    reference,
    shuffling,
    textbook,
)

NIST = ["norris", "pontius", "noint1", "noint2", "filip", "longley"]
NIST += [f"wampler{i}" for i in range(1, 6)]
TERMS = ["a", "b", "gappy", "g", "h", "a:b", "a:g", "g:h", "gappy:h", "a:gappy"]


def predictions(model, df, **options):
    return df.select(model.predict(**options)).to_series().to_numpy()


@pytest.mark.parametrize("name", ["two_signals", "three_of_four", "three_signals"])
def test_criteria_equal_r(form, name):
    df, expected = textbook(name), pl.DataFrame(R[name])
    table = form(df).fsel.compare(
        "y", expected["features"].to_list(), criteria=expected.columns[2:], full=df.columns[1:]
    )
    assert_frame_equal(table[expected.columns], expected, rel_tol=1e-10)


def test_cp_with_a_given_variance_and_its_rules():
    df, given = textbook("two_signals"), R["two_signals_cp_with_sigma2"]
    models = [["x1"], ["x1", "x2"], ["x1", "x2", "x3"]]
    assert df.fsel.compare("y", models[:2], sigma2=given["sigma2"])["cp"].to_list() == approx(
        given["cp"], 1e-10
    )
    table = df.fsel.compare("y", models)
    assert table["cp_predicts"].to_list() == table["cp_estimates"].to_list() == [False, True, True]
    assert table.columns[:6] == ["features", "n_params", "rss", "r2", "adj_r2", "cp"]


def test_the_other_criteria_follow_their_formulas():
    def mine(rss, n, n_params):
        return rss * n_params / n

    names = ["ebic", "cp_islr", "aic_islr", "bic_islr", mine]
    table = textbook("two_signals").fsel.compare(
        "y", [["x1"]], full=["x1", "x2", "x3"], criteria=names
    )
    small, _, full = R["two_signals"]
    rss, s2 = small["rss"], full["rss"] / 96
    expected = [small["bic"] + 2 * math.log(3), (rss + 2 * s2) / 100, (rss + 2 * s2) / (100 * s2)]
    expected += [(rss + s2 * math.log(100)) / (100 * s2), rss / 50]
    assert table.row(0)[4:] == approx(expected)
    assert table.columns[-1] == "mine"


@pytest.mark.parametrize("engine", ["blas", "polars"])
@pytest.mark.parametrize("name", NIST)
def test_nist_regressions(name, engine):
    case = json.loads(reference("nist/expected.json").read_text())[name]
    df = pl.read_csv(reference(f"nist/{name}.csv"), infer_schema_length=None).cast(float)
    if case["degree"]:
        x = df["x"].to_numpy()
        df = df.select("y", **{f"x{k}": x**k for k in range(1, case["degree"] + 1)})
    model = df.fsel.fit("y", intercept=case["intercept"], engine=engine, family="gaussian")
    error = np.abs(model.coefficients["estimate"].to_numpy() / case["coefficients"] - 1).max()
    print(name, engine, -math.log10(max(error, 1e-15)), case["digits_of_r_lm"])
    assert -math.log10(max(error, 1e-15)) >= max(5.5, case["digits_of_r_lm"] - 1.5)
    assert model.rss == approx(case["rss"], rel=1e-6, abs=0)


@given(regression_frames(), st.booleans(), st.booleans())
def test_coefficients_equal_lstsq(df, intercept, weighted):
    w = np.linspace(0.5, 3, df.height) if weighted else np.ones(df.height)
    model = df.with_columns(w=w).fsel.fit("y", weights="w", intercept=intercept)
    x = (
        np.column_stack([np.ones(df.height)] * intercept + [df.drop("y").to_numpy()])
        * w[:, None] ** 0.5
    )
    slopes, (rss,), rank, _ = np.linalg.lstsq(x, df["y"].to_numpy() * w**0.5)
    errors = np.sqrt(np.linalg.inv(x.T @ x).diagonal() * rss / (df.height - rank))
    p = 2 * stats.t.sf(abs(slopes / errors), df.height - rank)
    assert (
        approx(np.array([slopes, errors, slopes / errors, p]))
        == model.coefficients[:, 1:5].to_numpy().T
    )
    centre = np.average(df["y"], weights=w) * intercept
    assert model.criteria["r2"] == approx(1 - rss / (w @ (df["y"].to_numpy() - centre) ** 2))


@given(
    st.integers(0, 999),
    st.sets(st.sampled_from(TERMS)),
    st.booleans(),
    st.sampled_from([None, "w"]),
)
def test_terms_of_every_kind_equal_lstsq(seed, terms, intercept, weights):
    df = mixed(60, seed)
    models = [
        df.fsel.fit("y", sorted(terms), intercept=intercept, weights=weights, engine=e)
        for e in ("blas", "polars")
    ]
    assert_frame_equal(*(model.coefficients for model in models))
    model = models[0]
    assert (model.rss, model.n_params) == approx(
        least_squares(df, model.features, weights, intercept)
    )
    residuals = df["y"].to_numpy() - predictions(model, df)
    assert residuals**2 @ (df["w"].to_numpy() if weights else np.ones(60)) == approx(model.rss)


def test_interaction_coefficients_are_on_the_users_scale():
    df = mixed().with_columns(pl.col("a", "b") + 5)
    table = df.fsel.fit("y", [interaction("a", "b"), interaction("a", "g")]).coefficients
    a, b, (q, r) = df["a"].to_numpy(), df["b"].to_numpy(), matrix(df, ["g"]).T[1:]
    x = {
        "intercept": a**0,
        "a": a,
        "b": b,
        "g[q]": q,
        "g[r]": r,
        "a:b": a * b,
        "a:g[q]": a * q,
        "a:g[r]": a * r,
    }
    slopes = np.linalg.lstsq(np.array(list(x.values())).T, df["y"].to_numpy())[0]
    assert dict(table["term", "estimate"].rows()) == approx(dict(zip(x, slopes, strict=True)))


def test_a_three_way_interaction():
    df = mixed(200)
    model = df.fsel.fit("y", interaction("g", "a", "h"))
    assert len(model.features) == 7
    assert (model.rss, model.n_params) == approx(least_squares(df, model.features))


@pytest.mark.parametrize("intercept", [True, False])
@settings(max_examples=settings().max_examples // 4)
@given(st.integers(0, 999), st.sampled_from([None, "w"]))
def test_press_and_cv_equal_refitting(intercept, seed, weights):
    row = pl.int_range(24)
    df = mixed(24, seed).with_columns(
        g=pl.when(row == seed % 24).then(pl.lit("alone" if seed % 2 else "zero")).otherwise("g"),
        b=pl.when(row != 5).then("b"),
        spike=(row == 9) * 2.5,
        fold=row % 4,
    )
    features, options = ["a", "b", "g", "spike"], {"weights": weights, "intercept": intercept}
    w = df["w"].to_numpy() if weights else np.ones(24)

    def errors(folds):
        predicted = np.zeros(24)
        for fold in set(folds):
            model = df.filter(folds != fold).fsel.fit("y", features, **options)
            predicted[folds == fold] = predictions(model, df.filter(folds == fold))
        return w * (df["y"].to_numpy() - predicted) ** 2

    model = df.fsel.fit("y", features, criteria=["press", "cv"], folds="fold", **options)
    assert model.criteria["press"] == approx(errors(np.arange(24)).sum())
    assert model.criteria["cv"] == approx(errors(np.arange(24) % 4).sum() / w.sum())


def test_validation_in_each_form(form):
    df = mixed(200).with_columns(held=pl.int_range(200) >= 150).drop("w")
    df = df.with_columns(g=df["g"].scatter(199, "new"), c=df["c"].clone().scatter(198, None))
    training, held = df[:150].drop("held"), df[150:]
    model = training.fsel.fit("y")
    expected = np.mean((held["y"].to_numpy() - predictions(model, held)) ** 2)
    for frame, validation in ((df, "held"), (training, form(held))):
        result = form(frame).fsel.fit("y", validation=validation)
        assert (result.n, result.rss, result.criteria["validation"]) == approx(
            (150, model.rss, expected)
        )
    shares = [
        form(df).fsel.stepwise("y", criterion="validation", validation=0.25, seed=s)
        for s in (0, 0, 1)
    ]
    assert shares[0].n == approx(150, abs=2)
    assert shares[0].model.rss == approx(shares[1].model.rss) != shares[2].model.rss


@pytest.mark.parametrize("change", [lambda a: a, lambda a: a * 1e8, lambda a: a + 1e9])
@pytest.mark.parametrize("engine", ["blas", "polars"])
def test_an_exact_sum_is_aliased(form, change, engine):
    df = (
        noise(50, "aby").with_columns(change(pl.col("a"))).with_columns(c=pl.col("a") + pl.col("b"))
    )
    model = form(df).fsel.fit("y", engine=engine)
    assert model.n_params == 3
    assert model.coefficients.filter(pl.col("estimate").is_null())["term"].to_list() == ["c"]
    df = df.with_columns(y=pl.col("y") + 3 * pl.col("b") + 5 * noise(50, "a")["a"])
    for search in ("stepwise", "best_subset", "lasso", "rfe"):
        assert getattr(form(df).fsel, search)("y").model.n_params == 3


def test_a_tiny_signal_beside_a_huge_one(form):
    df = (
        noise(200, "abcde")
        .with_columns(y=1e6 * pl.col("a") + pl.col("b") + 0.01 * pl.col("e"))
        .drop("e")
    )
    for result in (form(df).fsel.stepwise("y"), form(df).fsel.best_subset("y")):
        assert result.features == ["a", "b"]
        assert result.model.rss == approx(least_squares(df, "ab")[0], 1e-6)


def test_a_categorical_costs_its_rank(form):
    df = noise(100, "xy").with_columns(g=pl.Series([*"abcde"] * 20))
    model = form(df).fsel.fit("y")
    assert (model.n_params, model.criteria["cp"]) == approx((6, 6))
    other = form(df.cast({"g": pl.Enum([*"zedcba"])})).fsel.fit("y")
    assert other.criteria == approx(model.criteria)
    assert other.coefficients["term"].to_list() == [
        "intercept",
        "x",
        "g[d]",
        "g[c]",
        "g[b]",
        "g[a]",
    ]
    gone = df.with_columns(
        y=pl.when(pl.col("g") != "c").then("y"), w=(pl.col("g") != "d").cast(int)
    )
    model = form(gone).fsel.fit("y", weights="w")
    assert (model.n, model.coefficients.height) == (60, 4)
    no_intercept = df.fsel.fit("y", intercept=False).coefficients["term"].to_list()
    assert no_intercept == ["x", "g[a]", "g[b]", "g[c]", "g[d]", "g[e]"]


def test_two_classes_are_fitted_as_0_and_1(form):
    df = mixed().with_columns(y=pl.col("y") > 0)
    text = df.with_columns(pl.col("y").replace_strict([True, False], ["yes", "no"]))
    model = form(text).fsel.fit("y")
    assert model.positive_class == "yes"
    assert "'yes'" in repr(model)
    assert_frame_equal(model.coefficients, df.fsel.fit("y").coefficients)


def test_missing_value_policies(form):
    df = noise(30, ["a", "noise", "y"]).with_columns(y=pl.col("y") + 2 * pl.col("a"))
    df = df.with_columns(noise=df["noise"].scatter([1, 2, 3], None), blank=None)
    for missing, rows in (("indicator", df), ("drop", df.drop_nulls("noise"))):
        result = form(df).fsel.stepwise("y", missing=missing, full_path=True)
        assert result.model.n == rows.height
        for features, rss in result.path["features", "rss"].rows():
            assert rss == approx(least_squares(rows, features)[0])
    with pytest.raises(fsel.DataError, match=r"only 10 of 30 rows.*'a' \(67%\)"):
        form(df.with_columns(a=df["a"].scatter(range(20), None))).fsel.fit("y", missing="drop")


def test_what_was_never_seen_takes_the_mean_effect():
    df = mixed()
    model = df.fsel.fit("y", ["a", "g"])
    new = pl.DataFrame({"a": [None, 1.0, 1.0], "g": ["new", None, "p"]})
    expected = [df["y"].mean(), predictions(model, df.with_columns(a=1.0)).mean()]
    assert predictions(model, new)[:2] == approx(expected)
    assert np.isnan(predictions(model, new, unseen="null")).tolist() == [True, True, False]
    assert predictions(df.fsel.fit("y", []), new) == approx([df["y"].mean()] * 3)
    assert "python" not in new.lazy().select(model.predict()).explain().lower()


def test_ames_runs_whole_and_predicts_every_row(form):
    ames = pl.read_csv(ROOT / "examples/ames.csv")
    assert ames.drop_nulls().height == 0
    assert form(ames).fsel.stepwise("price").model.n == 2930
    model, held = form(ames[::2]).fsel.stepwise("price").model, ames[1::2]
    assert np.corrcoef(predictions(model, held), held["price"])[0, 1] > 0.9
    full = ames.fsel.fit("price")
    x = matrix(ames, full.features)
    assert full.n_params == np.linalg.matrix_rank(x / np.linalg.norm(x, axis=0))


def test_colliding_names_go_in_backticks():
    df = noise(40, ["a", "b", "a:b", "intercept", "y"]).with_columns(
        g=pl.Series(["missing", None, "a", "a"] * 10)
    )
    model = df.fsel.fit("y", [pl.all(), interaction("a", "b")])
    assert model.features == ["a", "b", "`a:b`", "intercept", "g", "a:b"]
    names = ["intercept", "a", "b", "`a:b`", "`intercept`", "g[`missing`]", "g[missing]", "a:b"]
    assert model.coefficients["term"].to_list() == names


def test_expression_terms_predict_from_source_columns():
    df = noise(60, "xzy").with_columns(y=pl.col("x") ** 2 + 0.1 * pl.col("y"))
    result = df.fsel.stepwise("y", ["z", "x", (pl.col("x") ** 2).alias("square")], max_features=1)
    assert (result.features, result.columns) == (["square"], ["x"])
    assert predictions(result.model, pl.DataFrame({"x": [3.0]})) == approx([9], abs=0.2)


def test_a_column_that_weights_are_computed_from_stays_a_feature():
    df = mixed().drop("w").with_columns(pl.col("a") + 9)
    assert "a" in df.fsel.stepwise("y", weights=1 / pl.col("a")).features


def test_an_expression_of_other_rows_is_not_carried_to_new_ones():
    df, centred = mixed(), pl.col("a") - pl.col("a").mean()
    with pytest.raises(fsel.DataError, match="depends on other rows"):
        df.fsel.fit("y", centred).predict()
    with pytest.raises(fsel.DataError, match="depends on other rows"):
        fsel.cross_products([df[:40], df[40:]], "y", centred)


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize("engine", ["blas", "polars"])
@pytest.mark.parametrize("seed", range(4))
def test_slopes_by_level_of_a_number_that_the_level_nearly_fixes(intercept, engine, seed):
    """Like latitude by town and by county: dependent columns, among nearly dependent ones."""
    town = pl.Series(np.random.default_rng(seed).integers(0, 5, 300))
    df = noise(300, "aby", seed).with_columns(
        a=pl.col("a") / 1000 + 3 * town,
        town=town.cast(str),
        county=(town // 2).cast(str),
        side=(pl.col("b") > 0).cast(str),
    )
    terms = ["a", "town", "county", "side", "a:town", "a:side", "a:county"]
    model = df.fsel.fit("y", terms, intercept=intercept, engine=engine)
    assert (model.rss, model.n_params) == approx(least_squares(df, terms, None, intercept), 1e-8)


@pytest.mark.parametrize(("engine", "folds"), [("blas", None), ("blas", 5), ("polars", None)])
@pytest.mark.parametrize("start", [2000, 2010])
def test_a_cubic_in_the_year_for_each_level(engine, folds, start):
    year = pl.Series(np.random.default_rng(0).uniform(start, 2021, 400)).floor()
    powers, terms = {"t": 1, "t2": 2, "t3": 3}, ["g", "t", "t2", "t3", "t:g", "t2:g", "t3:g"]
    df = mixed(400).with_columns(y=pl.col("a") + ((year - 2010) / 5) ** 3 * (pl.col("g") == "p"))
    centred = df.with_columns(**{name: (year - 2012) ** k for name, k in powers.items()})
    df = df.with_columns(**{name: year**k for name, k in powers.items()})
    model = df.fsel.cross_products("y", terms, engine=engine, folds=folds)
    model = fsel.fit(model)
    assert (model.rss, model.n_params) == approx(least_squares(centred, terms), 1e-6)


@pytest.mark.parametrize("options", [{}, {"engine": "polars"}, {"criteria": "cv", "folds": 3}])
def test_a_share_is_held_out_whatever_order_the_rows_come_in(options):
    df = noise(200, "xy").with_columns(y=pl.col("y") + 1e5 * (pl.int_range(200) == 7))
    for seed in range(8):
        model = shuffling(df, seed).fsel.fit("y", validation=0.5, **options)
        assert (model.rss > 1e9) != (model.criteria["validation"] > 1e7)


@pytest.mark.parametrize("shift", [1e6, 1e9])
def test_press_with_rows_of_leverage_one_beside_a_column_far_from_zero(shift):
    rng = np.random.default_rng(0)
    a = np.round(rng.normal(size=100) * 64) / 64  # Shifting these loses no digit.
    g, spike = [*"uvwxyz", *rng.choice(list("abcd"), 94)], (np.arange(100) == 9) * 2.5
    df = pl.DataFrame({"spike": spike, "a": a, "g": g, "y": 2 * a + rng.normal(size=100)})
    refits = (df.filter(pl.int_range(100) != row).fsel.fit("y") for row in range(100))
    errors = [df["y"][row] - predictions(m, df[row])[0] for row, m in enumerate(refits)]
    far = df.with_columns(pl.col("a") + shift).fsel.fit("y", criteria=["press"], intercept=False)
    assert far.criteria["press"] == approx(np.square(errors).sum(), rel=1e-4)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("term", ["a:g", "g:h", "gappy:g"])
def test_press_with_a_lone_level_in_an_interaction(seed, term):
    row = pl.int_range(30)
    lone, pair = pl.lit("alone" if seed % 2 else "zero"), pl.lit("pair")
    df = mixed(30, seed).with_columns(
        pl.col("a") + 100, g=pl.when(row == 3).then(lone).when(row < 2).then(pair).otherwise("g")
    )
    options = {"weights": "w" if seed % 3 else None, "intercept": seed != 4}
    terms, w = [fsel.interaction(*term.split(":")), "b"], df["w"] if seed % 3 else np.ones(30)
    refits = (df.filter(row != i).fsel.fit("y", terms, **options) for i in range(30))
    errors = [df["y"][i] - predictions(model, df[i])[0] for i, model in enumerate(refits)]
    model = df.fsel.fit("y", terms, criteria="press", **options)
    assert model.criteria["press"] == approx(np.dot(w, np.square(errors)))


def test_press_leaves_out_the_held_out_share():
    df = noise(200, "xy")
    held = pl.select(
        HeldOutShare(Splitter(), 0.3, 0).block(pl.int_range(200)) == HELD_OUT
    ).to_series()
    found = df.fsel.fit("y", validation=0.3, criteria="press").criteria
    assert found == approx(
        df.filter(~held).fsel.fit("y", validation=df.filter(held), criteria="press").criteria
    )


@pytest.mark.parametrize("seed", range(12))
def test_slopes_by_level_of_a_number_that_the_level_fixes(seed):
    df = mixed(60, seed).with_columns(a=pl.col("g").replace_strict({"p": 0.1, "q": 0.7, "r": 2.9}))
    terms = ["a", "b", "g", "h", "a:g", "a:h"]
    model = fsel.fit(df.fsel.cross_products("y", terms, weights="w", folds=3))
    assert (model.rss, model.n_params) == approx(least_squares(df, terms, "w"))


def test_press_refuses_rows_that_change_order_beside_a_share():
    with pytest.raises(fsel.DataError, match="maintain_order"):
        shuffling(mixed(200)).fsel.fit("y", validation=0.3, criteria="press")


@pytest.mark.parametrize("cheap", [0, 1e9])
@pytest.mark.parametrize("seed", [53, 57, 69, 81])
def test_slopes_by_three_categoricals_of_which_one_nearly_fixes_the_number(
    monkeypatch, cheap, seed
):
    monkeypatch.setattr("polars_fsel.stats.products.householder._CHEAP", cheap)
    df = mixed(50, seed).with_columns(
        k=pl.Series(np.random.default_rng(seed).choice([*"wxyz"], 50)),
        a=pl.col("g").replace_strict({"p": 0.1, "q": 0.7, "r": 2.9}) + 1e-6 * pl.col("c"),
    )
    terms = ["a", "g", "h", "k", "a:g", "a:h", "a:k", "g:h"]
    model = df.fsel.fit("y", terms)
    assert (model.rss, model.n_params) == approx(least_squares(df, terms), 1e-5)


def test_as_many_folds_as_rows_give_press():
    criteria = noise(300, "aby").fsel.fit("y", criteria=["cv", "press"], folds=300).criteria
    assert criteria["cv"] * 300 == approx(criteria["press"])


def test_flags_that_repeat_each_other_add_no_rank_in_folds():
    """One odd row lacks three columns, and alone has a fourth."""
    df = textbook("repeated_flags").cast({"empty": float})
    model = df.fsel.fit("y", criteria="cv", folds=3)
    assert (model.rss, model.n_params) == approx(least_squares(df, df.drop("y").columns))
    assert model.criteria["cv"] < 1


@pytest.mark.parametrize("period", [55, 89, 144, 288])
def test_a_held_out_share_takes_rows_from_every_phase_of_a_cycle(period):
    n = 40 * period
    df = noise(n, "y").with_columns(slot=(pl.int_range(n) % period).cast(str))
    df = df.with_columns(y=pl.col("y") + 10 * pl.col("slot").cast(int).sin())
    model = df.fsel.fit("y", "slot", validation=0.2)
    assert model.n == approx(0.8 * n, abs=4)
    assert model.criteria["validation"] == approx(1, abs=0.25)
