"""Test your own analytics code on frames with planted signals and awkward columns."""

import polars as pl
from hypothesis import given, settings

from polars_fsel import drop_low_variance, stepwise
from polars_fsel.testing import regression_frames


def my_features(df: pl.DataFrame) -> list[str]:
    return df.pipe(drop_low_variance, target="y").pipe(stepwise, "y").features


@settings(max_examples=25, deadline=None, database=None)
@given(regression_frames(min_rows=60, awkward=True))
def test_it_finds_every_signal_and_no_junk(df):
    features = set(my_features(df))
    assert features >= {name for name in df.columns if name.startswith("signal")}
    assert features.isdisjoint({"constant", "copy", "id", "empty"})


if __name__ == "__main__":
    test_it_finds_every_signal_and_no_junk()
    print("The property holds.")
