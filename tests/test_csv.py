"""A small CSV, saved as people and spreadsheets save it, through a default search."""

import io

import polars as pl
import pytest

import polars_fsel as fsel
from tests.support import dataset

CARS = dataset("datasets", "mtcars").select(
    pl.format("car {}", pl.int_range(32)).alias("name"), "mpg", "cyl", "hp", "wt", "qsec"
)
TEXT = CARS.write_csv()


def search(text):
    result = pl.read_csv(io.BytesIO(text.encode())).fsel.stepwise("mpg")
    return result.features, result.n, round(result.model.rss, 8)


@pytest.mark.parametrize(
    "text",
    [
        TEXT.replace("\n", "\r\n"),
        "\ufeff" + TEXT,
        TEXT.replace("\ncar 9,", "\n,,,,,\n\ncar 9,") + ",,,,,\n",
        TEXT.replace("\n", ",\n"),
        TEXT.replace("car", "車"),
        TEXT + "Source: Motor Trend,,,,,\n",
        CARS.write_csv(quote_style="always"),
    ],
)
def test_the_clean_answer(text):
    assert search(text) == search(TEXT)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (CARS.write_csv(separator=";"), "separator="),
        (CARS.write_csv(decimal_comma=True), "decimal_comma=True"),
        (TEXT.replace(",110,", ",?,"), r"'hp'.*'\?'"),
        (TEXT.replace(",6,", ",NA,", 1), "'cyl'.*'NA'"),
        (TEXT.replace("\n", "\r"), "eol_char"),
        ("Road tests,,,,,\n" + TEXT, "skip_rows="),
        (TEXT + TEXT, "'cyl'.*remove its rows"),
        (TEXT + CARS.sum().write_csv(include_header=False) + ",,,,,\n", "row of totals"),
    ],
)
def test_a_message_that_names_the_cause(text, cause):
    with pytest.raises(fsel.FselError, match=cause):
        search(text)
