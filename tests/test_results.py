"""What results say and do with expressions, dropped rows and choices too wide to fit."""

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from polars.testing import assert_frame_equal
from pytest import approx

import polars_fsel as fsel
from tests.support import collected, mixed, noise

SUM, CUBE = (pl.col("a") + pl.col("b")).alias("sum"), pl.col("c") ** 3


@pytest.mark.parametrize(
    "select",
    [
        lambda df: df.fsel.screen("y", [SUM, CUBE, "w"], k=2),
        lambda df: df.fsel.stepwise("y", [SUM, CUBE, "w"]),
    ],
)
def test_transform_adds_the_chosen_expressions(form, select):
    df = mixed(300).select(*"abcw", y=SUM + CUBE + pl.col("y") / 9)
    result = select(df)
    transformed = collected(result.transform(form(df)))
    expected = df.drop("w").with_columns(SUM, CUBE.alias("c.pow(3)"))
    assert_frame_equal(transformed, expected, check_column_order=False)
    assert "c.pow(3)" in str(result)


def test_messages_show_an_expression_as_such():
    df = mixed().with_columns(pl.col("y").clip(0), pl.col("a").abs())
    for select in (fsel.stepwise, fsel.cfs, fsel.fit):
        with pytest.raises(fsel.DataError, match=r"'y.log\(.*infinite"):
            select(df, pl.col("y").log())
    printed = str(df.fsel.fit(pl.col("y").sqrt(), pl.col("a").sqrt()))
    assert "model of 'y.sqrt()'" in printed
    assert "a = a.sqrt()" in printed


def test_a_numpy_function_as_a_term_predicts():
    df = mixed()
    model = df.fsel.fit("y", np.tanh(pl.col("a")))
    assert df.select(((pl.col("y") - model.predict()) ** 2).sum()).item() == approx(model.rss)


def test_dropped_rows_are_put_down_to_their_column():
    df = noise(30, "aby").with_columns(pl.when(pl.int_range(30) > 2).then("b"))
    result = df.fsel.stepwise("y", missing="drop")
    assert result.model.dropped == (3, ["b"])
    assert "Left out 3 rows, for gaps in: b" in str(result)
    assert df.fsel.fit("y").dropped is None


def test_a_choice_too_wide_to_fit_has_no_error_figure():
    df = noise(40, 100).with_columns(y=pl.col("x0") + pl.col("x1"))
    found = df.fsel.validate(lambda rows: rows.fsel.screen("y", k=50), folds=4)
    assert (found.mse, found.std_error, found.folds["mse"].null_count()) == (None, None, 4)
    assert "too wide" in str(found)
    assert found.frequency["share"][0] == 1


def test_summaries_print_in_any_code_page():
    df = noise(200, 40).with_columns(y=pl.sum_horizontal(pl.all()) + pl.int_range(200) % 3)
    result = df.fsel.stepwise("y")
    for printed in (result, result.model, df.fsel.validate(result), df.fsel.screen("y", k=1)):
        assert str(printed).isascii()


def test_only_names_in_a_selector_count_as_named():
    df = mixed().with_columns(id=pl.format("n{}", pl.int_range(80)))
    assert df.fsel.fit("y", cs.float() - cs.by_name("c", "w")).features == ["a", "b", "gappy"]
    assert "id" in df.fsel.fit("y", cs.all() - cs.by_name("c")).excluded["feature"]
    assert "id" in df.fsel.fit("y", cs.float() | cs.by_name("id")).features


def test_the_target_is_not_offered_for_an_absent_feature():
    with pytest.raises(fsel.ColumnNotFoundError) as error:
        noise(9, ["price", "area"]).fsel.stepwise("price", "prices")
    assert "'price'" not in str(error.value)


def test_a_constant_has_no_r_and_explains_nothing():
    assert noise(9, "y").with_columns(k=1).fsel.r2("y")["r2", "r"].row(0) == (0, None)


@pytest.mark.parametrize("n", [479, 49, 1001])
def test_the_median_falls_in_the_same_bin_in_expression_and_table(n):
    df = pl.DataFrame({"x": np.arange(n) + 0.5, "y": np.arange(n) >= n // 2})
    assert df.select(pl.col("x").fsel.chi2("y")).item() == approx(df.fsel.chi2("y")["chi2"].item())


def test_habits_from_scikit_learn_get_advice():
    df = mixed().with_columns(pl.col("y") > 0)
    model = df.fsel.fit("y", "a")
    for method in (model.predict, model.classify):
        with pytest.raises(fsel.ArgumentTypeError, match=r"frame\.select\(model"):
            method(df)
    with pytest.raises(fsel.ArgumentTypeError, match=r"\.features"):
        df.fsel.stepwise("y", df.fsel.screen("y", k=2))


def test_a_filter_names_the_line_ending_of_a_file_read_as_one_line():
    with pytest.raises(fsel.DataError, match="eol_char"):
        pl.read_csv(b"y,a,b\r1,2,3\r4,5,6").fsel.shortlist("y")


@pytest.mark.parametrize(
    ("call", "advice"),
    [
        (lambda df: df.fsel.stepwise("y", cv=5), "`folds=`"),
        (lambda df: df.select(pl.col("g").fsel.anova_f("h")), "use `chi2`"),
        (lambda df: df.fsel.validate(df.fsel.fit("y", "a")), 'criteria="cv"'),
    ],
)
def test_a_likely_mistake_is_answered_with_the_call_that_was_meant(call, advice):
    with pytest.raises(TypeError, match=advice):
        call(mixed())
