"""Training on the past, and testing on what follows."""

from datetime import date, datetime, timedelta

import numpy as np
import polars as pl
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pytest import approx

import polars_fsel as fsel
from tests.support import dataset, noise


def series(seed=0, days=60, rows=150):
    """Unsorted, with many rows on one day."""
    offsets = pl.Series(np.random.default_rng(seed).integers(0, days, rows))
    return noise(rows, "abe", seed).select(
        "a",
        "b",
        y=pl.col("a") + pl.col("e") + offsets / 30,
        day=date(2020, 1, 1) + pl.duration(days=offsets),
    )


def recorded(df, data, **options):
    """The validation, and each fold's training rows as the function got them."""
    seen = []

    def select(rows):
        seen.append(
            pl.concat(
                [part.lazy() for part in rows] if isinstance(rows, list) else [rows.lazy()]
            ).collect()
        )
        return fsel.stepwise(rows, "y", ["a", "b"])

    return fsel.validate(data, select, order_by="day", **options), seen[1:]


@given(
    st.integers(0, 999),
    st.sampled_from([25, 60, 5000]),
    st.integers(2, 5),
    st.sampled_from([0, 1, 7, "2d", timedelta(hours=36), timedelta(days=3)]),
    st.sampled_from(["eager", "lazy", "parts"]),
    st.sampled_from([pl.Date, pl.Datetime("ms"), pl.Datetime("ns", "Asia/Tokyo")]),
)
def test_no_training_row_is_later_than_the_gap_allows(seed, days, folds, gap, form, dtype):
    df = series(seed, days).cast({"day": dtype})
    data = {"eager": df, "lazy": df.lazy(), "parts": [df[:40], df[40:].lazy()]}[form]
    result, trainings = recorded(df, data, folds=folds, gap=gap)
    assume(len(trainings) == result.folds.height)
    # The tests follow each other to the end, so their sizes say which rows they are.
    ordered, stops = df.sort("day"), df.height - result.folds["n"].cum_sum(reverse=True)
    losses, baselines = [], []
    for training, start, n in zip(trainings, stops, result.folds["n"], strict=True):
        test, last = ordered[start : start + n], training["day"].max()
        assert ordered["day"][start - 1] < test["day"][0]  # Equal times stay together.
        assert training.height == (df["day"] <= last).sum()
        if isinstance(gap, int):
            assert gap <= start - training.height < gap + 15
        else:
            span = timedelta(days=2) if gap == "2d" else gap
            assert test["day"][0] - last > span
            assert test["day"][0] - ordered["day"][training.height] <= span + timedelta(days=1)
        losses.append(training.fsel.stepwise("y", ["a", "b"]).model.score(test)["mse"][0])
        baselines.append(((test["y"] - training["y"].mean()) ** 2).mean())
    search = fsel.stepwise(data, "y", ["a", "b"])
    for validation in (result, fsel.validate(data, search, order_by="day", folds=folds, gap=gap)):
        assert validation.folds["loss"].to_list() == approx(losses)
        assert validation.folds["baseline"].to_list() == approx(baselines)
        assert validation.metrics.row(0) == approx(result.metrics.row(0))


@pytest.mark.parametrize("target", [pl.col("a") + pl.col("b"), pl.col("a") + pl.col("b") > 0])
def test_cv_and_a_held_out_share_follow_time(target, form):
    df = series(days=10**6, rows=200).with_columns(y=target)
    ordered = df.sort("day")

    def loss(training, test):
        return ordered[training].fsel.fit("y", "a", validation=ordered[test]).criteria["validation"]

    model = form(df).fsel.fit(
        "y", "a", order_by="day", gap=5, validation=0.25, criteria="cv", folds=2
    )
    assert model.n == 145
    assert model.criteria["validation"] == approx(loss(slice(145), slice(150, 200)))
    expected = 48 * loss(slice(43), slice(48, 96)) + 49 * loss(slice(91), slice(96, 145))
    assert model.criteria["cv"] == approx(expected / 97)


def test_stored_cross_products_keep_their_order(tmp_path):
    df, options = series(), {"order_by": "day", "gap": "3d", "folds": 3}
    df.fsel.cross_products("y", **options).write_parquet(tmp_path / "file")
    products = fsel.read_cross_products(tmp_path / "file")
    assert products.features == ["a", "b"]
    assert fsel.fit(products, criteria="cv").criteria == approx(
        df.fsel.fit("y", criteria="cv", **options).criteria
    )
    result = fsel.validate(products, fsel.stepwise(products))
    assert result.loss == approx(df.fsel.validate(df.fsel.stepwise("y", **options), folds=3).loss)


def test_the_time_stays_a_feature_if_the_search_had_it():
    df = series()
    result = df.fsel.validate(df.fsel.stepwise("y"), order_by="day", folds=2)
    assert "day" in result.frequency["feature"]


def test_random_folds_would_flatter_a_forecast():
    df = dataset("ggplot2", "economics").with_columns(
        pl.col("date").str.to_date(), y=pl.col("unemploy").shift(-12)
    )
    result = df.fsel.stepwise("y", pl.exclude("date", "y"))
    for search in (result, lambda rows: rows.fsel.screen("y", k=2)):
        with pytest.raises(fsel.DataError, match="order_by='date'"):
            df.lazy().fsel.validate(search)
    random, in_time = (df.fsel.validate(result, order_by=by).mse for by in (False, "date"))
    assert random == approx(1.2e6, 0.1) and in_time > 2 * random
    shuffled = df.with_columns(pl.col("y").shuffle(0))
    assert shuffled.fsel.validate(shuffled.fsel.stepwise("y"), folds=2).loss


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": 3}, "needs `order_by`"),
        ({"order_by": True}, "a column, or False"),
        ({"order_by": "day", "groups": "a"}, "its own folds"),
        ({"order_by": "day", "gap": "soon"}, "30d"),
        ({"order_by": "day", "gap": "1m"}, "1mo"),
        ({"order_by": "day", "gap": -1}, "at least 0"),
        ({"order_by": "day", "gap": "-1d"}, "negative"),
        ({"order_by": "day", "gap": "1y"}, "too few times"),
        ({"order_by": "a", "gap": "1d"}, "needs dates"),
        ({"order_by": pl.col("day").cast(str)}, "to_date"),
        ({"order_by": pl.when(pl.col("a") > 0).then("day")}, "missing values"),
        ({"order_by": pl.lit(datetime(2020, 1, 1))}, "different times"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(fsel.FselError, match=message):
        series().fsel.stepwise("y", ["b"], criterion="cv", **options)


@pytest.mark.parametrize("family", ["binomial", "poisson"])
def test_early_folds_without_an_event_are_skipped(family):
    df = (
        series(days=10**6)
        .sort("day")
        .with_columns(y=pl.int_range(150).is_in([50, 80, 100, 140]).cast(int))
    )
    result = df.fsel.stepwise("y", "a", family=family, criterion="cv", order_by="day", folds=3)
    assert result.model.criteria["cv"] > 0
    result = df.fsel.stepwise("y", "a", family=family)
    assert df.fsel.validate(result, order_by="day", folds=3).folds["fold"].to_list() == ["1", "2"]


def test_a_search_keeps_its_gap_unless_another_is_given():
    df = series()
    result = df.fsel.stepwise("y", order_by="day", gap=20)
    losses = [
        df.fsel.validate(result, folds=3, **o).loss
        for o in ({}, {"order_by": "day"}, {"gap": 20}, {"gap": 0})
    ]
    assert losses[0] == approx(losses[1]) == losses[2] != losses[3]


def test_a_panel_is_guarded_and_its_gap_can_be_in_years():
    df = dataset("AER", "Grunfeld").with_columns(y=pl.col("invest").shift(-5).over("firm"))
    dated = df.with_columns(year=pl.date("year", 1, 1))
    with pytest.raises(fsel.DataError, match="order_by='year'"):
        dated.fsel.validate(dated.fsel.stepwise("y", "value"))
    by_number, by_date = (
        rows.fsel.validate(rows.fsel.stepwise("y", "value"), order_by="year", gap=gap, folds=3)
        for rows, gap in [(df, "5i"), (dated, "5y")]
    )
    assert by_number.loss == approx(by_date.loss)
    assert "trained on the past, with a gap of 5y" in repr(by_date)


def test_a_long_panel_is_cut_at_all_its_times(monkeypatch):
    df = noise(12_000, "ay").with_columns(month=pl.int_range(pl.len()) % 12)
    monkeypatch.setattr("polars_fsel.scan.time_folds._CUT_ROWS", 1000)
    tested = df.fsel.validate(df.fsel.stepwise("y", "a"), order_by="month", folds=4).folds
    assert tested["n"].to_list() == [2000, 3000, 2000, 3000]


def test_the_summary_counts_the_folds_that_were_skipped():
    df = noise(440, "ae").with_row_index("t")
    df = df.select("a", "t", y=(pl.col("a") + pl.col("e") > 0) & (pl.col("t") > 130))
    search = df.fsel.stepwise("y", "a")
    assert "Skipped 3 of 10 folds" in repr(df.fsel.validate(search, order_by="t"))
    assert "Skipped" not in repr(df[130:].fsel.validate(search, order_by="t"))


@pytest.mark.parametrize("classes", [False, True])
@pytest.mark.parametrize("order", [("day", "unit"), ("unit", "day")])
def test_a_panel_is_guarded_in_either_order(order, classes):
    row = pl.int_range(6000)
    df = noise(6000, "ae").with_columns(unit=row // 200, day=(row % 200).cast(pl.Date))
    df = df.with_columns(walk=pl.col("e").cum_sum().over("unit")).sort(order)
    walk, white = ((pl.col(y) > 0).cast(str) if classes else y for y in ("walk", "e"))
    with pytest.raises(fsel.DataError, match="order_by='day'"):
        df.fsel.validate(df.fsel.stepwise(walk, "a"), folds=2)
    assert df.fsel.validate(df.fsel.stepwise(white, "a"), folds=2).folds.height == 2
