"""What the census finds in a file, and what it lets pass."""

import datetime as dt
import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polars_fsel as fsel
from tests.support import by_feature, collected, dataset, mixed, noise

ROW = pl.int_range(pl.len())


def beside(values, n=600):
    return noise(n, "ay").with_columns(x=pl.Series(np.resize(np.array(values, object), n).tolist()))


@pytest.mark.parametrize(
    "values",
    [
        [*map(str, range(1, 23)), "X", "Y"],
        ["K", *map(str, range(1, 13))],
        [*map(str, range(100, 160)), "136A"],
        [*map(str, range(10)), "10+"],
        [f"{year}-" for year in range(1935, 1970, 5)],
        ["A", *(f"0{i}.{j}" for i in range(1, 5) for j in range(1, 5))],
        ["0.5", "1.0", "2.0", "control"],
    ],
)
def test_codes_are_categories(values):
    assert beside(values).fsel.stepwise("y").n_candidates == 2


@pytest.mark.parametrize(
    ("values", "cause", "not_offered"),
    [
        ([*map(str, range(18, 80)), "unknown"], "null_values", "decimal_comma"),
        ([*(f"{i / 4}" for i in range(30)), "trace"], "'trace'", "decimal_comma"),
        ([f" {i}" for i in range(500)], "spaces", "decimal_comma"),
        ([f"{i},5" for i in range(50)], "decimal_comma", "spaces"),
        ([f"${i}" for i in range(50)], "units", "decimal_comma"),
        ([None] * 100 + [*map(str, range(20))] * 25, "infer_schema_length", "null_values"),
    ],
)
def test_numbers_as_text_are_refused_with_the_right_advice(form, values, cause, not_offered):
    df = form(beside(values))
    with pytest.raises(fsel.DataError, match=f"'x'.*{cause}") as error:
        df.fsel.stepwise("y")
    assert not_offered not in str(error.value)
    assert by_feature(df.fsel.profile("y"), "note")["x"] == str(error.value)


@pytest.mark.parametrize("call", ["shortlist", "cfs", "stepwise"])
def test_a_target_of_many_whole_numbers_and_a_word_is_refused(form, call):
    df = beside([*map(str, range(1000, 1300)), "about 1100"])
    with pytest.raises(fsel.DataError, match="'x' is text, but holds numbers, and also 'about"):
        getattr(form(df).fsel, call)("x")
    assert df.fsel.rank("x")["p_value"].is_null().all()
    assert df.cast({"x": pl.Categorical}).fsel.rank("x")["p_value"].is_not_null().all()


def test_a_call_judges_only_the_columns_that_it_uses():
    df = beside([*map(str, range(50)), "?"]).with_columns(b=-pl.col("a"))
    assert df.fsel.fit("y", "a").n == 600
    assert df.fsel.correlations().height == 3
    assert df.fsel.drop_correlated().columns == ["a", "y", "x"]
    excluded = df.fsel.screen("y", method="r2", k=1).excluded
    assert "'?'" in excluded.filter(feature="x")["reason"].item()


def test_skipped_text_is_judged_from_the_start_of_the_whole():
    df = beside([*(str(i / 2) for i in range(300)), *["pending"] * 300])
    notes = [by_feature(fsel.variance(data), "note") for data in (df, [df[:300], df[300:]])]
    assert "'pending'" in notes[0]["x"]
    assert notes[0] == notes[1]


def test_held_out_rows_are_not_judged_alone():
    df = beside([*map(str, range(9)), "?", "A", "B", "C"]).with_columns(
        held=~pl.col("x").is_in([*"ABC"]) & (ROW % 2 == 0)
    )
    by_column = df.fsel.fit("y", validation="held").criteria
    training, held = df.filter(~pl.col("held")).drop("held"), df.filter("held")
    assert by_column == approx(training.fsel.fit("y", validation=held).criteria)
    assert by_column == approx(training.fsel.fit("y", validation=[held[:9], held[9:]]).criteria)


@pytest.mark.parametrize(
    "spelling", ["%Y-%m-%d", "%d/%m/%Y", "%m/%d/%y", "%d %b %Y", "%Y-%m-%dT00:30"]
)
def test_dates_as_text_are_set_aside_unless_named(spelling):
    df = beside([(dt.date(2024, 1, 1) + dt.timedelta(day)).strftime(spelling) for day in range(90)])
    for result in (df.fsel.stepwise("y"), df.fsel.mrmr("y", k=2), df.fsel.screen("y", k=2)):
        assert "to_date" in result.excluded.filter(feature="x")["reason"].item()
    assert "to_date" in by_feature(df.fsel.profile(), "note")["x"]
    assert df.fsel.fit("y", "x").n_params == 90


def sales():
    rng = np.random.default_rng(0)
    return pl.DataFrame({name: rng.integers(10, 100, 30) * 1.0 for name in "abcy"})


def totalled(df):
    return pl.concat([df, df.sum()])


TOTALS = {
    "beside rates": totalled(sales()).with_columns(
        pl.when(ROW < 30).then(ROW / i).alias(f"r{i}") for i in range(2, 9)
    ),
    "before text": totalled(sales()).with_columns(
        pl.format("k{}", ROW % i).alias(f"t{i}") for i in range(2, 12)
    ),
    "rounded": totalled(sales()).select((pl.all() / 7).round(1)),
    "after a large row": totalled(
        sales().select(pl.all() * pl.when(ROW == 4).then(90).otherwise(1))
    ),
    "of mixed signs": totalled(noise(30, "abcy")),
    "with a gap in the target": totalled(sales().with_columns(pl.when(ROW != 3).then("y"))),
}


@pytest.mark.parametrize("name", TOTALS)
@pytest.mark.parametrize(
    "options", [{}, {"weights": ROW != 7}, {"validation": ROW > 25}, {"engine": "polars"}]
)
def test_a_row_of_totals_is_refused(form, name, options):
    options = {k: v.alias("role") if isinstance(v, pl.Expr) else v for k, v in options.items()}
    with pytest.raises(fsel.DataError, match="row of totals"):
        form(TOTALS[name]).fsel.stepwise("y", **options)


def test_profile_reports_a_row_of_totals():
    df = totalled(sales()).with_columns(k=ROW % 2)
    for table in (df.fsel.profile("y"), df.fsel.profile("y", group_by="k")):
        assert "row of totals" in by_feature(table, "note")["a"]


def test_growth_is_not_a_total():
    assert (
        pl.DataFrame({"a": 2.0 ** np.arange(20), "y": 3 * 2.0 ** np.arange(20)}).fsel.fit("y").n
        == 20
    )


@pytest.mark.parametrize(("code", "scale"), [(-200, 1), (-200, 400), (9999, 10), (-1, 20)])
@pytest.mark.usefixtures("small_batches")
def test_profile_points_out_a_code_for_a_gap(code, scale):
    clean = noise(300, "ab").with_columns(
        pl.col("a").abs() * scale, c=pl.col("b").clip(0), d=ROW % 7
    )
    df = clean.with_columns(a=pl.when(ROW % 20 == 0).then(code).otherwise("a"))
    assert by_feature(df.fsel.profile(), "note")["a"].startswith(f"{code} occurs 15 times")
    assert clean.fsel.profile()["note"].null_count() == 4


@pytest.mark.parametrize("dtype", [pl.Int64, pl.UInt64, pl.Int128])
@pytest.mark.parametrize("name", ["r2", "anova_f", "mutual_info", "rank", "information_gain"])
def test_integers_too_long_for_float64_keep_their_digits(form, dtype, name):
    df = mixed(200).select("b", x=((pl.col("y") * 2).round() + 50).cast(dtype), y=pl.col("y") > 0)
    long = form(df.with_columns(pl.col("x") + pl.lit(10**18, dtype)))
    assert_frame_equal(collected(getattr(long.fsel, name)("y")), getattr(df.fsel, name)("y"))
    assert "x" in long.fsel.prune().features
    assert "15 digits" in long.fsel.stepwise("y").excluded["reason"].item()


def test_a_correlation_far_from_the_first_rows(form):
    df = noise(400, "xy").with_columns(y=pl.col("x") + pl.col("y"))
    odd = pl.DataFrame({"x": [9_999_999_999.0] * 900, "y": [np.nan] * 900})
    r = collected(form(pl.concat([odd, df])).fsel.correlations())["r"].item()
    assert r == approx(np.corrcoef(df["x"], df["y"])[0, 1])


def test_predict_refuses_a_column_of_another_kind():
    df = noise(90, "ay").with_columns(
        store=pl.format("0{}", ROW % 3), day=pl.date(2024, 1, 1) + pl.duration(days=ROW)
    )
    prediction = df.fsel.fit("y").predict()
    reread = pl.read_csv(io.StringIO(df.write_csv()), try_parse_dates=True)
    for wrong, message in [
        (reread, "'store' must be text"),
        (df.cast({"a": str}), "'a' must be a number"),
        (df.cast({"day": pl.Int32}), "'day' must be a date"),
        (df.cast({"day": str}), "'day' must be a date"),
    ]:
        with pytest.raises(pl.exceptions.InvalidOperationError, match=message):
            wrong.select(prediction)
    alike = df.cast({"store": pl.Categorical, "day": pl.Datetime("ms")})
    assert_frame_equal(alike.select(prediction), df.select(prediction))
    blank = [df.with_columns(a=pl.lit(None, dtype)).select(prediction) for dtype in (str, float)]
    assert_frame_equal(*blank)
    blank = [df.with_columns(day=pl.lit(None, t)).select(prediction) for t in (str, pl.Date)]
    assert_frame_equal(*blank)


@pytest.mark.parametrize("codes", [[999, 998], [999, 777], [-9, -8, -7]])
def test_profile_points_out_several_codes(codes):
    ages = pl.DataFrame({"age": [*range(18, 90)] * 3 + codes * 4})
    assert ages.fsel.profile()["note"].item().startswith(" or ".join(map(str, codes)))


@pytest.mark.parametrize(("package", "name"), [("AER", "Affairs"), ("MASS", "Boston")])
def test_a_top_category_is_no_code_for_a_gap(package, name):
    assert (
        dataset(package, name).fsel.profile()["note"].null_count() == dataset(package, name).width
    )
