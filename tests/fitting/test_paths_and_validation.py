"""Lasso, RFE, cross-validated sizes and `validate`."""

import itertools
from functools import partial

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from sklearn.feature_selection import RFE
from sklearn.linear_model import LinearRegression, lars_path
from sklearn.preprocessing import scale

import polars_fsel as fsel
from tests.support import CountingSource, is_hierarchical, least_squares, mixed, noise, shuffling


def correlated(seed, rows=60, columns=8):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)).cumsum(axis=1) * rng.uniform(0.1, 10, columns)
    return pl.DataFrame(x).with_columns(
        y=scale(x) @ rng.normal(size=columns) + rng.normal(size=rows)
    )


@given(st.integers(0, 9999))
def test_lasso_equals_lars_path(seed):
    df = correlated(seed)
    alphas, _, slopes = lars_path(
        scale(df.drop("y")), scale(df["y"], with_std=False), method="lasso"
    )
    active = np.abs(slopes[:, 1:] + slopes[:, :-1]).T > 1e-12
    path = df.fsel.lasso("y").path[1:]
    assert [set(model) for model in path["features"]] == [
        set(np.array(df.columns[:-1])[a]) for a in active
    ]
    assert path["alpha"].to_list() == approx(alphas[:-1], 1e-6)
    assert path["rss"].to_list() == approx(
        [least_squares(df, model)[0] for model in path["features"]]
    )


@given(st.integers(0, 9999))
def test_rfe_equals_scikit_learn(seed):
    df = correlated(seed)
    ranking = (
        RFE(LinearRegression(), n_features_to_select=1)
        .fit(scale(df.drop("y")), df["y"].to_numpy())
        .ranking_
    )
    assert df.fsel.rfe("y").path["feature"][1:].to_list() == [
        df.columns[i] for i in np.argsort(-ranking)
    ]


@pytest.mark.parametrize("search", ["lasso", "rfe", "best_subset"])
def test_paths_keep_the_hierarchy(search):
    result = getattr(mixed(400).fsel, search)("y", ["a", "b", "g", "h"], interactions=True)
    assert all(map(is_hierarchical, result.path["features"].to_list()))
    assert "a:g" in result.features


def squared_errors(model, held):
    return held.select((pl.col("y") - model.predict()) ** 2).to_series().to_numpy()


@pytest.mark.parametrize("search", ["rfe", "best_subset"])
def test_cv_repeats_the_search_in_each_fold(search):
    df = correlated(0, 40, 5).with_columns(fold=pl.int_range(40) % 4)
    expected = np.zeros(6)
    for fold in range(4):
        training = df.filter(pl.col("fold") != fold).drop("fold")
        for features in getattr(training.fsel, search)("y").path["features"]:
            model = training.fsel.fit("y", features)
            expected[len(features)] += squared_errors(model, df.filter(fold=fold)).sum() / 40
    result = getattr(df.fsel, search)("y", criterion="cv", folds="fold")
    assert result.path.sort("n_params")["cv"].to_list() == approx(expected)
    assert len(result.features) == expected.argmin()


@pytest.mark.parametrize("search", ["best_subset", "lasso", "rfe"])
@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_cv_matches_sizes_in_folds_that_lack_a_level(search, family):
    rng = np.random.default_rng(0)
    g, x = rng.choice(list("abcde"), 600), rng.normal(size=600)
    y = rng.poisson(np.exp(2 + 0.3 * x + 0.7 * (g == "a") - (g == "b")))
    g[:10] = list("QRSTUVWXYZ")
    df = pl.DataFrame({"x": x, "g": g, "y": y})
    result = getattr(df.fsel, search)("y", criterion="cv", family=family, folds=5)
    alone = df.fsel.compare("y", result.path["features"], criteria="cv", family=family, folds=5)
    assert sorted(result.features) == ["g", "x"]
    assert sorted(result.path["cv"]) == approx(sorted(alone["cv"]), 1e-5)


@pytest.mark.parametrize(
    ("search", "options"),
    [
        ("stepwise", {}),
        ("stepwise", {"criterion": "cv", "folds": 3}),
        ("best_subset", {"criterion": "aic", "weights": "w"}),
        ("lasso", {"missing": "drop"}),
        ("rfe", {"include": "g"}),
    ],
)
def test_validate_equals_a_plain_loop(form, search, options):
    df = mixed(150).with_columns(fold=pl.int_range(150) % 5)
    df = df.with_columns(g=df["g"].scatter(7, "alone"), h=pl.col("h").fill_null("w"))

    def run(frame):
        return getattr(frame.fsel, search)("y", **options)

    errors, weights, chosen = [], [], []
    for fold in range(5):
        result, held = run(df.filter(pl.col("fold") != fold).drop("fold")), df.filter(fold=fold)
        held = held.drop_nulls() if "missing" in options else held
        weights.append(held["w"].to_numpy() if "weights" in options else np.ones(held.height))
        errors.append(np.average(squared_errors(result.model, held), weights=weights[-1]))
        chosen += result.features
    for given_search in (run(df.drop("fold")), run):
        found = form(df).fsel.validate(given_search, folds="fold")
        assert found.mse == approx(np.average(errors, weights=[w.sum() for w in weights]))
        assert found.std_error == approx(np.std(errors, ddof=1) / 5**0.5)
        assert dict(found.frequency.rows()) == {name: chosen.count(name) / 5 for name in chosen}


def test_validate_takes_two_scans_or_none():
    df = mixed(150)
    result, source = df.fsel.stepwise("y"), CountingSource(df)
    found = source.frame.fsel.validate(result)
    assert source.scans == 2
    assert found.mse == approx(df.fsel.validate(lambda rows: rows.fsel.stepwise("y")).mse)
    assert found.mse == approx(fsel.validate(df.fsel.cross_products("y", folds=10), result).mse)


def test_validate_exposes_selection_from_noise():
    df = noise(100, 1001).rename({"x1000": "y"})

    def procedure(rows):
        return rows.fsel.keep_best("y", k=20).fsel.stepwise("y")

    assert procedure(df).model.rss / 100 < 0.7 * df["y"].var()
    assert df.fsel.validate(procedure, folds=5).mse > df["y"].var()
    assert df.fsel.validate(lambda rows: rows.fsel.screen("y", k=5), folds=5).mse > df["y"].var()


def test_folds_are_even_fixed_and_seeded(form):
    def folds(**options):
        df = form(pl.DataFrame({"row": range(23), "y": np.arange(23.0) ** 2}))
        seen = []
        fsel.validate(
            df,
            lambda rows: seen.append(rows.lazy().collect()["row"]) or rows.fsel.stepwise("y"),
            **options,
        )
        return [sorted(set(range(23)) - set(rows)) for rows in seen[1:]]

    assert sorted(map(len, folds(folds=5))) == [4, 4, 5, 5, 5]
    assert sorted(itertools.chain(*folds(folds=5))) == list(range(23))
    assert folds(folds=5)[0] == [2, 7, 12, 15]
    assert folds(folds=5, seed=1) != folds(folds=5)


def test_groups_stay_in_one_fold(form):
    df = mixed(120).with_columns(site=pl.format("s{}", pl.int_range(120) % 4))
    by_group = form(df).fsel.fit("y", criteria="cv", groups="site")
    assert "site" not in by_group.features
    assert by_group.criteria["cv"] == approx(
        df.fsel.fit("y", criteria="cv", folds="site").criteria["cv"]
    )
    found = form(df).fsel.validate(lambda rows: rows.fsel.stepwise("y"), folds=2, groups="site")
    assert found.folds["n"].to_list() == [60, 60]


@pytest.mark.parametrize("seed", range(5))
def test_lasso_does_not_depend_on_the_reference_level(seed):
    df = mixed(100, seed).with_columns(y=pl.col("y") + (pl.col("g") == "p"))
    paths = [d.fsel.lasso("y").path for d in (df, df.with_columns(pl.col("g").replace("p", "z")))]
    assert paths[0]["features"].to_list() == paths[1]["features"].to_list()
    assert paths[0]["alpha"][1:].to_list() == approx(paths[1]["alpha"][1:].to_list())


def test_validate_keeps_a_searchs_groups():
    df = mixed(200).with_columns(
        site=(pl.int_range(200) % 20).cast(str), fold=pl.int_range(200) // 50
    )
    df = df.with_columns(y=pl.col("y") + pl.col("site").cast(int))
    result = df.fsel.stepwise("y", groups="site")
    assert df.fsel.validate(result).mse == approx(df.fsel.validate(result, groups="site").mse)
    assert "site" not in df.fsel.validate(result, folds="fold").frequency["feature"]


@pytest.mark.parametrize(
    "change", [pl.col("a") * 100, pl.col("y") + 1, pl.col("y").alias("new") + pl.col("c")]
)
def test_validate_refuses_a_function_that_changes_values(change):
    with pytest.raises(fsel.ArgumentError, match="changes or adds"):
        mixed().fsel.validate(lambda rows: rows.with_columns(change).fsel.stepwise("y"))


def test_validate_refuses_a_result_of_other_data():
    df = mixed()
    products = df.fsel.cross_products("y", folds=5)
    for data, result in [
        (products, df.fsel.stepwise("a")),
        (products, df.fsel.stepwise("y", weights="w")),
        (df, fsel.stepwise(products)),
    ]:
        with pytest.raises(fsel.ArgumentError, match="cross-products"):
            fsel.validate(data, result)


@pytest.mark.parametrize("split", [{"folds": 4}, {"folds": 4, "groups": "site"}])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"missing": "drop"}])
def test_unusable_rows_do_not_move_the_folds(form, split, options):
    clean = mixed(120).drop("h").with_columns(site=pl.int_range(120) % 9 + 1)
    clean = clean.with_columns(pl.col("w") * (pl.int_range(120) % 7 > 0))
    unlabelled = clean[:3].with_columns(y=None, site=pl.lit(0, pl.Int64))
    df = pl.concat([unlabelled, clean[:50], clean.clear(2), clean[50:]], how="vertical_relaxed")

    def run(rows):
        return rows.fsel.stepwise("y", ["a", "b", "gappy", "g"], **options)

    expected = clean.fsel.validate(run(clean), **split).folds
    for search in (run, run(df)):
        assert_frame_equal(form(df).fsel.validate(search, **split).folds, expected)


def test_validate_needs_a_steady_order_only_for_numbered_folds():
    df = mixed(120).with_columns(fold=pl.int_range(120) % 3)

    def run(rows):
        return rows.filter(pl.col("a") > -2).fsel.stepwise("y", ["a", "b"])

    with pytest.raises(fsel.DataError, match=r"another order.*maintain_order"):
        shuffling(df).fsel.validate(run)
    expected = df.fsel.validate(run, folds="fold").mse
    assert shuffling(df).fsel.validate(run, folds="fold").mse == approx(expected)


def test_an_expression_for_folds_sees_every_row():
    df = mixed(120).with_columns(pl.when(pl.int_range(120) % 6 > 0).then("y"))
    folds = (pl.int_range(pl.len()) % 3).alias("fold")
    found = df.fsel.validate(lambda rows: rows.fsel.stepwise("y"), folds=folds)
    assert found.folds["n"].to_list() == [20, 40, 40]


@pytest.mark.parametrize(
    "run",
    [
        lambda rows: rows.filter(pl.col("a") > -1).with_columns(pl.col("a") * 10).fsel.lasso("y"),
        lambda rows: rows.with_columns(new=pl.col("w") * 2).fsel.stepwise("y", weights="new"),
    ],
)
def test_validate_sees_changes_beside_filters_and_in_weights(run):
    with pytest.raises(fsel.ArgumentError, match="changes or adds"):
        mixed().fsel.validate(run)


@pytest.mark.parametrize("order_by", [None, "c"])
@pytest.mark.parametrize(
    "options",
    [
        {"intercept": False},
        {"weights": "w"},
        {"curves": True},
        {"interactions": True},
        {"missing": "drop"},
    ],
)
def test_a_result_validates_as_its_function_does(options, order_by):
    df, select = mixed(150), partial(fsel.stepwise, target="y", features=["a", "b", "g"], **options)
    a, b = (df.fsel.validate(s, folds=3, order_by=order_by) for s in (select(df), select))
    assert (a.baseline, *a.metrics.row(0)) == approx((b.baseline, *b.metrics.row(0)))


@pytest.mark.parametrize("options", [{"weights": "w"}, {"family": "poisson", "exposure": "w"}])
def test_a_discovery_is_judged_by_its_own_kind_of_model(options):
    df = mixed(300).with_columns((pl.col("y") / 2).exp().floor() + pl.int_range(300) // 299 * 9)
    options = {"family": "gaussian"} | options
    a, b = (
        df.fsel.validate(partial(s, target="y", features="a", **options), folds=3)
        for s in (fsel.discover, fsel.stepwise)
    )
    assert a.loss == approx(b.loss)


def test_a_function_that_ignores_its_rows_is_refused():
    df = mixed()
    with pytest.raises(fsel.ArgumentError, match="more rows than it was given"):
        df.fsel.validate(lambda rows: df.fsel.shortlist("y"))


@pytest.mark.parametrize("weights", [None, "w"])
def test_a_result_and_its_function_give_the_same_metrics(form, weights):
    df = mixed().with_columns(
        g=pl.when(pl.int_range(pl.len()) == 3).then(pl.lit("once")).otherwise("g"),
        w=pl.int_range(pl.len()) % 3 + 1,
    )
    search = partial(fsel.stepwise, target="y", include=["g", "gappy"], weights=weights)
    ours, refitted = (form(df).fsel.validate(how, folds=4).metrics for how in (search(df), search))
    assert ours.row(0) == approx(refitted.row(0))
    assert ours["unseen"].item() == 1
