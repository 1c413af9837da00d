"""Correlations, VIF and the profile."""

import math

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from pytest import approx

from polars_fsel.testing import regression_frames
from tests.support import by_feature, collected, noise


@pytest.mark.parametrize("method", ["pearson", "spearman"])
@given(regression_frames(awkward=True))
def test_correlations_equal_pandas(method, df):
    numbers = df.select(pl.selectors.numeric() | pl.selectors.boolean()).cast(float).to_pandas()
    expected, table = numbers.corr(method), df.fsel.correlations(method=method)
    assert table.height == math.comb(numbers.shape[1], 2)
    assert table["r"].abs().round(9).is_sorted(descending=True, nulls_last=True)
    for a, b, r, n in table.rows():
        assert n == len(numbers[[a, b]].dropna())
        if {"empty", "constant"} & {a, b}:
            assert r is None
        else:
            assert r == approx(expected[a][b], abs=1e-8)


@given(regression_frames())
def test_vif_is_the_diagonal_of_the_inverse_correlations(df):
    expected = np.linalg.inv(np.corrcoef(df.to_numpy().T)).diagonal()
    assert by_feature(df.fsel.vif(), "vif") == approx(dict(zip(df.columns, expected, strict=True)))


def test_vif_of_dependent_and_constant_columns(form):
    df = noise(50, "abc").with_columns(d=pl.col("a") + pl.col("b"), k=1)
    values = by_feature(form(df).fsel.vif(), "vif")
    assert values == {
        "a": math.inf,
        "b": math.inf,
        "d": math.inf,
        "c": approx(1, abs=0.3),
        "k": None,
    }


@pytest.mark.usefixtures("small_batches")
def test_profile(form):
    df = noise(50, ["x"]).with_columns(
        row=pl.int_range(50),
        name=pl.format("n{}", pl.int_range(50)),
        grade=pl.when(pl.int_range(50) > 1).then(pl.int_range(50) % 3),
        read_as_text=pl.Series([*map(str, range(49)), "?"]),
        nested=pl.lit([1]),
        y=pl.int_range(50) % 2,
    )
    rows = {row["feature"]: row for row in collected(form(df).fsel.profile("y")).to_dicts()}
    assert (rows["y"]["role"], rows["y"]["note"]) == ("target", "taken as classes")
    assert (rows["x"]["kind"], rows["x"]["levels"], rows["x"]["note"]) == ("numeric", None, None)
    assert [rows["grade"][key] for key in ("kind", "missing", "levels")] == ["labels", 2, 3]
    assert "row counter" in rows["row"]["note"]
    assert "IDs" in rows["name"]["note"]
    assert "'?'" in rows["read_as_text"]["note"]
    assert rows["nested"]["kind"] is None
