"""The file of a model or a selection."""

import json
from datetime import date

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx

import polars_fsel as fsel
from tests.support import DATA, mixed

DF = mixed(120).with_columns(
    day=date(2020, 1, 1) + pl.duration(days=(pl.col("c") * 50).cast(int)),
    binomial=pl.col("y") > 0,
    multinomial=(pl.col("y") / 2).round().clip(-1, 1).cast(int),
    poisson=(pl.col("y") / 2).exp().floor(),
    gaussian="y",
)
NEW = DF[:6].with_columns(
    g=pl.Series(["p", "q", "r", "new", None, "p"]), b=pl.Series([None, *range(5)])
)
TERMS = [fsel.curve("gappy"), "b", "day", "h", fsel.interaction("a", "g")]
FAMILIES = ["gaussian", "binomial", "multinomial", "poisson"]


def search(family):
    options = {"exposure": "w"} if family == "poisson" else {}
    return DF.fsel.stepwise(family, TERMS, include=TERMS, family=family, **options)


def round_trip(result, folder):
    result.write_json(folder / "file.json")
    json.loads((folder / "file.json").read_bytes(), parse_constant=pytest.fail)  # Strict JSON.
    return fsel.read_json(folder / "file.json")


@pytest.mark.parametrize("family", FAMILIES)
def test_a_search_comes_back_whole(family, tmp_path):
    result = search(family)
    back = round_trip(result, tmp_path)
    assert (type(back), repr(back)) == (type(result), repr(result))
    assert_frame_equal(back.path, result.path, check_exact=True)
    assert back.transform(DF).equals(result.transform(DF))
    for model in (back.model, round_trip(result.model, tmp_path)):
        assert (repr(model), model.criteria) == (repr(result.model), result.model.criteria)
        assert model.terms.equals(result.model.terms) and model.classes == result.model.classes
        assert NEW.select(model.predict()).equals(NEW.select(result.model.predict()))
        assert model.score(NEW).equals(result.model.score(NEW))
    with pytest.raises(fsel.ArgumentError, match="in a file"):
        DF.fsel.validate(back)


@pytest.mark.parametrize("family", FAMILIES)
def test_version_1_opens(family):
    stored = fsel.read_json(DATA / f"{family}_v1.json")
    expected = json.loads((DATA / "predictions_v1.json").read_text())[family]
    assert NEW.select(stored.model.predict()).to_series().to_numpy().ravel() == approx(
        expected, 1e-13
    )
    assert stored.transform(DF).columns == search(family).transform(DF).columns
    assert "Chosen: curve(gappy)" in repr(stored) and stored.model.terms.height == 7


@pytest.mark.parametrize("method", ["shortlist", "discover", "cfs", "screen", "mrmr", "prune"])
def test_a_filter_comes_back_whole(method, tmp_path):
    options = {"k": 2} if method in ("screen", "mrmr") else {}
    result = getattr(mixed().with_columns(same=1).fsel, method)(target="y", **options)
    back = round_trip(result, tmp_path)
    assert (repr(back), back.columns) == (repr(result), result.columns)
    assert back.path.equals(result.path) and back.excluded.equals(result.excluded)


AWKWARD = (
    st.sampled_from(["", "*", "^a$", "0", "null", "[\n 1\n]", "a:b", "\u2028", "inf"]) | st.text()
)


@given(
    st.lists(AWKWARD, min_size=3, max_size=3, unique=True),
    st.lists(AWKWARD, min_size=3, max_size=3, unique=True),
)
def test_any_name_or_level_survives(tmp_path_factory, names, levels):
    levels = dict(zip("pqr", levels, strict=True))
    columns = (
        DF["a"],
        DF["g"].replace(levels).cast(pl.Categorical),
        DF["g"].reverse().replace(levels),
    )
    df = pl.DataFrame(
        dict(zip(names, [*columns[:2], columns[2].cast(pl.Categorical)], strict=True))
    )
    model = df.fsel.fit(names[2])
    back = round_trip(model, tmp_path_factory.mktemp("json"))
    assert back.coefficients.equals(model.coefficients)
    assert df.select(back.predict(), back.classify()).equals(
        df.select(model.predict(), model.classify())
    )


def test_a_perfect_fit_and_an_expression_for_the_target_are_stored(tmp_path):
    back = round_trip(DF.fsel.stepwise(pl.col("a").alias("twice") * 2, ["a"]), tmp_path)
    assert back.model.criteria["aic"] == back.path["aic"][-1] == float("-inf")
    assert DF.select(back.model.predict()).to_series().to_list() == approx(list(DF["a"] * 2))


def test_what_cannot_be_stored_leaves_the_old_file(tmp_path, monkeypatch):
    path, square = tmp_path / "file.json", pl.col("a") ** 2
    path.write_text("old")
    counted = DF.fsel.fit("poisson", "a", family="poisson", exposure=pl.col("w") * 2)
    for result in (DF.fsel.fit("y", square), DF.fsel.screen("y", square, k=1), counted):
        with pytest.raises(fsel.DataError, match="with_columns"):
            result.write_json(path)

    def fail(descriptor):
        raise OSError("the disk is full")

    monkeypatch.setattr("os.fsync", fail)
    with pytest.raises(OSError, match="full"):
        DF.fsel.fit("y", "a").write_json(path)
    assert (path.read_text(), list(tmp_path.iterdir())) == ("old", [path])


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-200], "damaged"),
        (lambda text: text.replace('"n": 120', '"n": 121'), "damaged"),
        (lambda text: "[]", "damaged"),
        (lambda text: "", "damaged"),
        (lambda text: text.replace('"version": 1', '"version": 2'), "version 2.*Upgrade"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(damage, message, tmp_path):
    text = (DATA / "gaussian_v1.json").read_text(encoding="utf-8")
    (tmp_path / "file").write_text(damage(text), encoding="utf-8")
    with pytest.raises(fsel.DataError, match=message):
        fsel.read_json(tmp_path / "file")
    (tmp_path / "file").write_text(
        text, encoding="utf-8-sig", newline="\r\n"
    )  # As Windows saves it.
    assert fsel.read_json(tmp_path / "file").n == 120


def test_decimal_classes_are_stored(tmp_path):
    df = DF.with_columns((pl.col("binomial") / 10).cast(pl.Decimal(5, 1)))
    model = round_trip(df.fsel.fit("binomial", "a", family="binomial"), tmp_path)
    assert (model.classes, model.score(df)["n"][0]) == ([0, 0.1], 120)
