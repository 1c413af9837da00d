import math
import pickle

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy import stats

import polars_fsel as fsel
from polars_fsel.testing import regression_frames
from tests.support import R, dataset, is_hierarchical, least_squares, mixed, noise

SEARCHES = ["stepwise", "best_subset", "lasso", "rfe"]


@pytest.mark.parametrize("direction", ["forward", "backward", "best"])
def test_hitters_paths_equal_leaps(form, direction):
    df = form(dataset("ISLR", "Hitters"))
    if direction == "best":
        result = df.fsel.best_subset("Salary")
    else:
        result = df.fsel.stepwise("Salary", direction=direction, full_path=True)
    empty, *rows = result.path.sort("n_params").to_dicts()
    assert result.n == R["hitters"]["n"]
    for row, expected in zip(rows, R["hitters"][direction], strict=True):
        assert set(row["features"]) == set(expected["features"])
        row["leaps_bic"] = row["bic"] - 263 * math.log(empty["rss"] / 263)
        for name in ("rss", "adj_r2", "cp", "leaps_bic"):
            assert row[name] == approx(expected[name], 1e-10)
    assert result.model.criteria["bic"] == approx(result.path["bic"].min())


@pytest.mark.parametrize(
    ("name", "options"),
    [("backward_aic", {"direction": "backward", "criterion": "aic"}), ("both_bic_from_empty", {})],
)
def test_credit_equals_r_step(form, name, options):
    result, expected = (
        form(dataset("ISLR", "Credit").drop("ID")).fsel.stepwise("Balance", **options),
        R["credit"][name],
    )
    steps = [
        f"{'+' if action == 'add' else '-'} {term}"
        for action, term in result.path["action", "feature"][1:].rows()
    ]
    assert (steps, result.features) == (expected["steps"], expected["features"])
    assert result.model.criteria["aic"] == approx(expected["aic"], 1e-10)


def check_every_move(df, result, direction, score):
    """Each move weighed has the refitted value, all were weighed, and the best was made."""
    every = df.fsel.fit("y", result.candidates["feature"].unique(maintain_order=True)).features
    for step, model in enumerate(result.path["features"].to_list(), 1):
        moves = result.candidates.filter(step=step)
        expected = {}
        for term in every:
            after = [t for t in model if t != term] if term in model else [*model, term]
            if is_hierarchical(after) and direction != ("forward" if term in model else "backward"):
                expected[term] = score(after)
        assert dict(moves["feature", result.criterion].rows()) == approx(expected, 1e-7, 1e-7)
        best = min(expected.values(), default=math.inf)
        if step < result.path.height:
            made = result.path["feature"][step]
            assert moves.filter("chosen")["feature"].to_list() == [made]
            assert expected[made] <= max(best, score(model) if made in model else best) + 1e-6
            assert expected[made] <= best + 1e-6 or expected[made] == approx(score(model))
        else:
            assert best >= score(model) - 1e-6


@given(regression_frames(awkward=True), st.sampled_from(["forward", "backward", "both"]))
def test_stepwise_equals_a_search_that_refits(df, direction):
    def aic(terms):
        rss, rank = least_squares(df, terms)
        return df.height * math.log(rss / df.height) + 2 * rank

    check_every_move(
        df, df.fsel.stepwise("y", direction=direction, criterion="aic"), direction, aic
    )


@pytest.mark.parametrize("criterion", ["bic", "press", "cv"])
@pytest.mark.parametrize("direction", ["both", "backward"])
def test_stepwise_with_interactions_and_overlapping_terms(criterion, direction):
    df = mixed(200).with_columns(is_q=pl.col("g") == "q", fold=pl.int_range(200) % 3)
    features = ["a", "b", "g", "h", "is_q", "gappy", "a:g", "g:h", "a:b"]
    options = {"weights": "w", "folds": "fold"}
    result = df.fsel.stepwise("y", features, direction=direction, criterion=criterion, **options)

    def score(terms):
        return df.fsel.fit("y", terms, criteria=criterion, **options).criteria[criterion]

    check_every_move(df, result, direction, score)


def test_very_wide_terms_are_weighed_like_any_other():
    row = pl.int_range(900)
    df = noise(900, "aby").with_columns(g=(row % 100).cast(str), h=(row % 140).cast(str))
    df = df.with_columns(y=pl.col("y") + pl.col("a") + (row % 100) / 20)

    def aic(terms):
        rss, rank = least_squares(df, terms)
        return 900 * math.log(rss / 900) + 2 * rank

    check_every_move(df, df.fsel.stepwise("y", criterion="aic"), "both", aic)


def test_p_values_are_partial_f_tests():
    df = mixed(120)
    result = df.fsel.stepwise("y", criterion="p_value", start=["c", "h"], enter=0.01, stay=0.2)
    for step, _, term, _, _, p, _ in result.candidates.rows():
        model = set(result.path["features"][step - 1])
        (small, d0), (large, d1) = (least_squares(df, m) for m in (model - {term}, model | {term}))
        assert p == approx(
            stats.f.sf((small - large) / (d1 - d0) / (large / (120 - d1)), d1 - d0, 120 - d1)
        )
    last = result.candidates.filter(step=result.path.height)
    assert last.filter(action="add")["p_value"].min() >= 0.01
    assert last.filter(action="drop")["p_value"].max() <= 0.2
    assert "drop" in result.path["action"]


def test_tolerance_lets_drops_lose_a_little():
    df = dataset("ISLR", "Hitters")
    strict, loose = (
        df.fsel.stepwise("Salary", direction="backward", criterion="aic", tolerance=t)
        for t in (0, 2)
    )
    assert len(loose.features) < len(strict.features)
    assert 0 < loose.path["aic"].diff().max() <= 2
    assert loose.path["chosen"][-1]


@pytest.mark.parametrize("criterion", fsel.fitting.models.criteria.NAMES)
@pytest.mark.parametrize("search", SEARCHES)
def test_every_criterion_finds_a_plain_signal(search, criterion):
    options = {"validation": 0.3} if criterion == "validation" else {}
    result = getattr(mixed(300).fsel, search)("y", criterion=criterion, **options)
    assert {"a", "b"} <= set(result.features)
    values = result.path[criterion] * (-1 if criterion == "adj_r2" else 1)
    assert values.filter(result.path["chosen"]).item() == values.min()
    assert result.model.criteria[criterion] == approx(
        result.path.filter("chosen")[criterion].item()
    )


def test_a_users_own_criterion():
    df = mixed(200)
    for search in ("stepwise", "best_subset"):
        run = getattr(df.fsel, search)
        own = run("y", criterion=lambda rss, n, p: n * math.log(rss / n) + 2 * p)
        assert pickle.loads(pickle.dumps(own)).features == run("y", criterion="aic").features


@pytest.mark.parametrize("search", SEARCHES)
def test_include_and_size_limits(form, search):
    df = noise(100, ["x", "x1", "^x.*$", "x2", "s", "t", "y"]).with_columns(
        y=pl.sum_horizontal("s", "t", "y")
    )
    run = getattr(form(df).fsel, search)
    result = run("y", include=["x", "^x.*$"])
    assert all({"x", "^x.*$"} <= set(model) for model in result.path["features"].to_list())
    assert set(result.features) == {"x", "^x.*$", "s", "t"}
    assert len(run("y", min_features=5).features) == 5
    assert len(run("y", max_features=1).features) == 1
    assert set(run("y", ["s"], include="x2").features) == {"s", "x2"}


def test_more_columns_than_rows(form):
    df = form(noise(8, 16).rename({"x15": "y"}))
    assert df.fsel.stepwise("y", direction="forward", criterion="aic").model.n_params == 7
    assert df.fsel.stepwise("y").model.criteria["cp"] is None
    for options in ({"direction": "backward"}, {"criterion": "cp"}):
        with pytest.raises(fsel.DataError, match="no residual degrees of freedom"):
            df.fsel.stepwise("y", **options)


@pytest.mark.parametrize("search", ["stepwise", "lasso"])
def test_wide_noise_selects_nearly_nothing(form, search):
    df = noise(100, 501).rename({"x500": "y"})
    result = getattr(form(df).fsel, search)("y")
    assert result.criterion == "ebic"
    assert len(result.features) <= 1
    planted = df.with_columns(y=pl.sum_horizontal("y", "x3", "x200", "x499"))
    assert set(getattr(form(planted).fsel, search)("y").features) == {"x3", "x200", "x499"}


@pytest.mark.parametrize("criterion", ["auto", "cp", "adj_r2", "cv", "press", "p_value"])
@pytest.mark.parametrize("direction", ["both", "forward", "backward"])
def test_a_perfect_fit_stops_the_search(form, direction, criterion):
    df = form(noise(60, "cadbe").with_columns(y=pl.col("a") + pl.col("b")))
    result = df.fsel.stepwise("y", direction=direction, criterion=criterion)
    assert (sorted(result.features), result.stop_reason, result.model.rss) == (
        ["a", "b"],
        "perfect fit",
        0,
    )
    assert result.path.height >= 3


def test_all_or_nothing(form):
    df = noise(200, "abcy")
    needed = form(df.with_columns(y=pl.sum_horizontal(pl.all()))).fsel.stepwise(
        "y", direction="backward"
    )
    assert (needed.features, needed.path.height) == (["a", "b", "c"], 1)
    nothing = form(df).fsel.stepwise("y", direction="forward")
    assert (nothing.features, nothing.path["action"].to_list()) == ([], ["start"])
    assert nothing.transform(df).columns == ["y"]
    assert np.allclose(df.select(nothing.model.predict()), df["y"].mean())


def test_the_summary_says_what_happened():
    df = mixed().with_columns(pl.col("a").alias("<b>"), same=1).drop("a")
    result = df.fsel.stepwise("y")
    for fact in ("<b>", "by bic", "80 rows", "(constant): same", "ignore the search"):
        assert fact in repr(result)
    assert "ignore the search" in repr(result.model)
    assert "ignore the search" not in repr(df.fsel.fit("y"))
    assert "<b>" not in result._repr_html_() + result.model._repr_html_()


@pytest.mark.parametrize("options", [{"direction": "backward"}, {}])
def test_wide_terms_do_not_use_up_the_rows_by_default(options):
    result = dataset("ggplot2", "msleep").fsel.stepwise("sleep_cycle", **options)
    assert result.model.n_params <= result.n / 2 + 1


@pytest.mark.parametrize("criterion", ["validation", "cv"])
def test_a_wide_categorical_is_judged_on_the_held_out_rows(criterion):
    df = noise(2000, "xe").with_columns(junk=(pl.int_range(2000) * 37 % 101).cast(str))
    df = df.select("x", "junk", y=pl.col("x") + pl.col("e"))
    options = {"validation": 0.2} if criterion == "validation" else {}
    result = df.fsel.stepwise("y", criterion=criterion, **options)
    assert result.features == ["x"]
    weighed = result.candidates.filter(step=1, feature="junk")[criterion].item()
    alone = df.fsel.fit("y", "junk", criteria=criterion, **options)
    assert weighed == approx(alone.criteria[criterion])
