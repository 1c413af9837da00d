"""The rules that every table, expression and selector keeps, eager and lazy."""

import gc
import inspect
import math
import pickle
import weakref
from functools import partial
from operator import methodcaller as call

import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pytest import approx
from scipy import stats

import polars_fsel as fsel
from polars_fsel.namespaces import FrameNamespace
from polars_fsel.testing import classification_frames, regression_frames
from tests.support import CountingSource, by_feature, close, collected, mixed, noise

# Each table's target, if it has one, and its options.
TABLES = {
    "variance": ((), {}),
    "entropy": ((), {"bins": 5}),
    "vif": ((), {}),
    "r2": (("y",), {}),
    "r2 spearman": (("y",), {"method": "spearman"}),
    "anova_f": (("label",), {}),
    "anova_f reversed": (("y",), {}),
    "chi2": (("y",), {}),
    "mutual_info": (("y",), {}),
    "mutual_info knn": (("y",), {"estimator": "knn"}),
    "information_gain": (("label",), {}),
    "rank": (("y",), {}),
    "rank classes": (("label",), {}),
}
SELECTORS = {
    "prune": call("prune", target="y", max_correlation=0.6, max_vif=5, max_mode_share=0.9),
    "screen": call("screen", "y", k=2),
    "mrmr": call("mrmr", "y", k=2),
    "jmi": call("mrmr", "y", k=2, method="jmi"),
    "cfs": call("cfs", "y"),
    "shortlist": call("shortlist", "y"),
    "discover": call("discover", "y"),
    "curves": call("stepwise", "y", curves=True),
    "stepwise": call("stepwise", "y"),
    "backward": call("stepwise", "y", direction="backward"),
    "stepwise cv": call("stepwise", "y", criterion="cv"),
    "best_subset": call("best_subset", "y"),
    "lasso": call("lasso", "y"),
    "rfe": call("rfe", "y"),
}
EXPRESSIONS = {"variance": "variance", "entropy": "entropy", "r2": "r2", "anova_f": "f"}
EXPRESSIONS |= {"chi2": "chi2", "mutual_info": "mutual_info"}
ODD_NAMES = ["^a$", "*", "a:b", "intercept", "feature", "n", "", "名前", "fold", "^.*$"]
DF = mixed().with_columns(
    label=pl.when(pl.col("y") > 0).then(pl.lit("up")).otherwise(pl.lit("down"))
)
FEATURES = DF.drop("label")


@pytest.fixture(params=TABLES)
def table(request):
    targets, options = TABLES[request.param]

    def run(frame, *features, collect=True, **more):
        result = getattr(frame.fsel, request.param.split()[0])(
            *targets, *features, **options, **more
        )
        assert type(result) is type(frame)
        return collected(result) if collect else result

    run.name, run.has_target = request.param, bool(targets)
    return run


@pytest.fixture(params=SELECTORS)
def select(request):
    def run(frame):
        return SELECTORS[request.param](frame.fsel)

    run.name = request.param
    return run


def same(left, right):
    assert_frame_equal(left, right, rel_tol=1e-6, abs_tol=1e-9)


def test_a_lazy_table_reads_nothing_until_collected(table):
    source = CountingSource(DF)
    lazy = table(source.frame, collect=False)
    assert lazy.collect_schema() == table(DF).schema
    assert source.scans == 0
    same(lazy.collect(), table(DF))
    same(
        lazy.filter(pl.col("n") > 70).head(2).collect(), table(DF).filter(pl.col("n") > 70).head(2)
    )


def test_table_ignores_chunks_and_row_order(table, form, request):
    expected = table(DF)
    request.getfixturevalue("small_batches")
    same(table(form(pl.concat([DF[:1], DF[1:30], DF[30:]], rechunk=False))), expected)
    same(table(form(DF.sort("y"))), expected)


@pytest.mark.parametrize("change", [lambda a: a + 1e9, lambda a: a * 1e12, lambda a: a * 1e-12])
def test_table_ignores_shift_and_scale(table, change):
    changed = DF.with_columns(change(pl.col("a")))
    expected, actual = (
        table(df).drop(cs.matches("^(ss_|variance)")).sort("feature") for df in (DF, changed)
    )
    assert_frame_equal(actual, expected, rel_tol=1e-4)


def test_table_uses_each_features_own_rows(table, form):
    if table.name == "vif":
        pytest.skip("a VIF depends on the other columns")
    if table.name.startswith("rank"):
        table = partial(table, missing="drop")
    row = table(form(DF), ["gappy"])
    same(row, table(DF.drop_nulls("gappy"), ["gappy"]))
    same(row, table(form(DF.with_columns(pl.col("gappy").fill_null(math.nan))), ["gappy"]))
    others = table(form(DF)).filter(pl.col("feature") != "gappy")
    same(*(t.drop("q_value", strict=False) for t in (others, table(DF.drop("gappy")))))


def test_table_ignores_blank_rows(table, form):
    same(table(form(pl.concat([DF.clear(2), DF, DF.clear(1)]))), table(DF))


@pytest.mark.parametrize("rows", [0, 1, 2, 3])
def test_table_of_almost_no_rows(table, form, rows):
    result = table(form(DF.head(rows)))
    assert result.schema == table(DF).schema
    assert set(result["feature"]) == set(table(DF)["feature"])
    scores = result.select(cs.float())
    assert not np.isnan(scores.fill_null(0).to_numpy()).any()
    assert result.filter(scores[:, 0].is_null())["note"].null_count() == 0


def test_table_of_no_features(table, form):
    assert table(form(DF), []).schema == table(DF).schema


@pytest.mark.parametrize("infinity", [math.inf, -math.inf])
def test_table_notes_infinity(table, form, infinity):
    df = DF.with_columns(a=DF["a"].clone().scatter(5, infinity))
    feature = "a"
    if table.name == "anova_f reversed":  # There the target has the values, and features split it.
        df, feature = df.with_columns(y="a"), "g"
    result = table(form(df)).filter(feature=feature)
    assert result.select(cs.float())[0, 0] is None
    assert "infinite" in result["note"].item()


def test_table_notes_numbers_read_as_text(table, form):
    df = DF.with_columns(a=DF["a"].cast(str).scatter(70, "?"))
    row = table(form(df)).filter(feature="a")
    assert row.select(cs.float())[0, 0] is None
    assert "'?'" in row["note"].item()
    assert "null_values" in row["note"].item()


def test_table_sets_ids_aside_unless_named(table, form):
    df = form(DF[:32].with_columns(id=pl.format("car {}", pl.int_range(32))))
    row = table(df).filter(feature="id")
    if table.name in ("variance", "vif", "r2", "r2 spearman", "anova_f"):  # They take no text.
        assert row.is_empty()
    elif table.has_target:
        assert "IDs" in row["note"].item()
        assert "IDs" not in (table(df, ["id"])["note"].item() or "")
    else:
        assert row.select("levels", "note").row(0) == (32, None)


@pytest.mark.parametrize("name", ODD_NAMES)
def test_table_takes_names_literally(table, form, name):
    for old in ("a", "g"):
        expected = table(DF).with_columns(pl.col("feature").replace(old, name))
        same(table(form(DF.rename({old: name}))), expected)
    assert table(form(DF.rename({"a": name})), [name])["feature"].to_list() == [name]
    grouped = table(form(DF.rename({"g": name})), ["a"], group_by=name)
    assert grouped[:, 0].to_list() == ["p", "q", "r"]


@pytest.mark.parametrize(("seed", "missing"), [(0, "indicator"), (1, "indicator"), (2, "drop")])
def test_many_small_groups_equal_each_alone(table, seed, missing):
    if table.name.startswith("rank"):
        table = partial(table, missing=missing)
    rng = np.random.default_rng(seed)
    df = DF.sample(400, with_replacement=True, seed=seed).with_columns(
        key=rng.geometric(0.25, 400),
        b=pl.when(pl.int_range(400) != 7).then(rng.lognormal(0, 2, 400)).otherwise(math.inf),
        y=pl.when(pl.int_range(400) % 30 > 0).then((pl.col("y") + rng.normal(size=400)).exp()),
        label=pl.when(pl.Series(rng.random(400) < 0.1)).then(pl.lit("rare")).otherwise("label"),
        count=rng.poisson(6, 400),
    )
    names = [n for n in table(df)["feature"] if n != "key"]
    alone = [
        table(rows, names).select(pl.lit(key, pl.Int64).alias("key"), pl.all())
        for (key,), rows in sorted(df.partition_by("key", as_dict=True).items())
    ]
    same(*(t.sort("key", "feature") for t in (table(df, names, group_by="key"), pl.concat(alone))))


@pytest.mark.parametrize("held", [10**9, 300, 10])
def test_table_by_group_equals_each_group_alone(table, form, held, monkeypatch, request):
    if table.name == "rank":  # Alone, the group with no target would not show it to be numbers.
        table = partial(table, task="regression")
    df = DF.with_columns(pl.when(pl.col("h").ne_missing("v")).then(pl.col("y", "label", "a")), k=1)
    groups = df.sort("h", nulls_last=True, maintain_order=True).partition_by("h")
    expected = [
        table(g.drop("h", "k")).select(pl.lit(g["h"][0], str).alias("h"), pl.all()) for g in groups
    ]
    monkeypatch.setattr("polars_fsel.scan.groups.IN_MEMORY_CELLS", held)
    request.getfixturevalue("small_batches")
    actual = table(form(df), group_by=["h", "k"]).drop("k")
    same(actual, pl.concat(expected))
    assert actual.filter(h="v", feature="a").select("n", pl.col("note").is_null()).row(0) == (
        0,
        False,
    )


def test_table_refuses_bad_names_before_reading(table):
    source = CountingSource(DF.with_columns(nested=pl.lit([1])))
    for absent in ("gapy", pl.col("gapy").abs()):
        with pytest.raises(fsel.ColumnNotFoundError, match="Did you mean 'gappy'"):
            table(source.frame, absent, collect=False)
    with pytest.raises(fsel.ColumnTypeError, match="nested"):
        table(source.frame, "nested", collect=False)
    assert source.scans == 0


@pytest.mark.parametrize("score", EXPRESSIONS)
@settings(max_examples=settings().max_examples // 2)
@given(regression_frames(awkward=True) | classification_frames(awkward=True), st.booleans())
def test_expression_equals_table(score, df, lazy):
    df = df.drop("id", strict=False).with_columns(k=pl.int_range(pl.len()) % 2)
    if score == "r2" and df["y"].dtype == pl.String:
        df = df.with_columns(pl.col("y").str.slice(-1).cast(int))
    target = () if score in ("variance", "entropy") else ("y",)
    frame, column = df.lazy() if lazy else df, EXPRESSIONS[score]
    expected = by_feature(getattr(frame.fsel, score)(*target), column)
    expected.pop("k")
    expression = getattr(cs.by_name(expected).fsel, score)(*target)
    assert collected(frame.select(expression)).row(0, named=True) == close(expected, 1e-7)

    grouped = collected(getattr(frame.fsel, score)(*target, list(expected), group_by="k"))
    aggregated = collected(frame.group_by("k").agg(expression)).sort("k").drop("k")
    windowed = collected(frame.select(expression.over("k")))
    assert set(aggregated.dtypes) == {pl.Float64}
    for k in (0, 1):
        expected = by_feature(grouped.filter(k=k), column)
        assert aggregated.row(k, named=True) == close(expected, 1e-7)
        assert windowed.row(k, named=True) == close(expected, 1e-7)


@pytest.mark.parametrize("score", EXPRESSIONS)
@pytest.mark.parametrize("x", [[], [1.0], [None, None], [1.0, math.inf, 2.0, 4.0], [2.0] * 4])
def test_expression_equals_table_where_undefined(form, score, x):
    df = pl.DataFrame({"*": x, "^y$": [0, 0, 1, 1][: len(x)]}, {"*": pl.Float64, "^y$": pl.Int64})
    target = () if score in ("variance", "entropy") else ("^y$",)
    expected = by_feature(getattr(df.fsel, score)(*target), EXPRESSIONS[score])["*"]
    result = collected(form(df).select(getattr(cs.by_name("*").fsel, score)(*target)))
    assert result.to_dicts() == [{"*": expected}]


@pytest.mark.parametrize("score", EXPRESSIONS)
def test_expression_runs_no_python_on_rows(score):
    target = () if score in ("variance", "entropy") else ("y",)
    plan = DF.lazy().select(getattr(pl.col("a").fsel, score)(*target)).explain()
    assert "python" not in plan.lower()


def test_selection_is_the_same_however_the_data_comes(select, form, request):
    expected = select(FEATURES)
    assert "a" in expected.features
    request.getfixturevalue("small_batches")
    variants = [
        FEATURES,
        pl.concat([FEATURES.clear(2), FEATURES[:9], FEATURES.clear(1), FEATURES[9:]]),
    ]
    variants += [FEATURES.with_columns(pl.col("a") + 1e9, pl.col("b") * 1e12, pl.col("c") * 1e-12)]
    if select.name != "stepwise cv":
        variants.append(FEATURES.sort("y"))
    for df in variants:
        assert select(form(df)).features == expected.features


def test_selection_transforms_and_pickles(select, form):
    result = pickle.loads(pickle.dumps(select(form(FEATURES))))
    new = form(FEATURES.drop("y").with_columns(other=1))
    assert set(collected(result.transform(new)).columns) == {*result.columns, "other"}
    assert "y" in result.transform(FEATURES).columns
    assert result.excluded.columns == ["feature", "reason", "partner", "value"]
    assert len(pickle.dumps(select(mixed(20_000)))) < 60_000
    with pytest.raises(fsel.ColumnNotFoundError):
        result.transform(FEATURES.drop("a"))


@pytest.mark.parametrize("name", ODD_NAMES)
def test_selection_takes_names_literally(select, form, name):
    expected = select(FEATURES).columns
    for old in ("a", "g"):
        df = FEATURES.rename({old: name})
        result = select(form(df))
        assert result.columns == [name if column == old else column for column in expected]
        assert set(result.transform(df).columns) == {*result.columns, "y"}
        if hasattr(result, "model"):
            assert result.model.coefficients["term"].is_unique().all()
            errors = df["y"] - df.select(result.model.predict()).to_series()
            assert errors.dot(errors) == approx(result.model.rss)


def test_selection_sets_aside_with_reasons(select, form):
    df = FEATURES[:32].with_columns(id=pl.format("car {}", pl.int_range(32)), same=0.1, none=None)
    result = select(form(df))
    aside = {"same", "none"} | ({"id"} if select.name != "prune" else set())
    assert aside <= set(result.excluded["feature"])
    assert [f for f in result.features if f != "id"] == select(FEATURES[:32]).features


@pytest.mark.parametrize("column", ["a", "y"])
@pytest.mark.parametrize("stray", ["?", "NA", "3,5", " 3.5", math.inf])
def test_selection_refuses_ambiguous_data(select, form, column, stray):
    values = FEATURES[column].cast(type(stray)).clone().scatter(70, stray)
    cause = "infinite" if stray == math.inf else repr(stray).replace("?", r"\?")
    with pytest.raises(fsel.DataError, match=f"'{column}'.*{cause}"):
        select(form(FEATURES.with_columns(values)))


@pytest.mark.parametrize("df", [FEATURES[:0], FEATURES[:1], FEATURES.clear(5), FEATURES[["y"]]])
def test_selection_from_nothing_is_a_plain_error(select, form, df):
    if select.name == "prune" and df.height > 1:
        assert select(form(df)).features == []
    else:
        with pytest.raises(fsel.DataError):
            select(form(df))


def test_ties_go_to_the_earlier_column(select):
    df = noise(60, ["first", "y"]).select(
        "first", second=pl.col("first") * 3 + 1, y=pl.col("y") + 2 * pl.col("first")
    )
    # `screen` ignores that they are copies, and to `discover` neither matters given the other.
    expected = {"screen": ["first", "second"], "discover": []}.get(select.name, ["first"])
    assert select(df).features == expected


def test_expressions_as_target_and_features(form):
    df = form(DF.with_columns(pl.col("y").exp()))
    table = df.fsel.r2(pl.col("y").log(), [cs.by_name("a", "b").abs(), "c", pl.col("c") ** 2])
    plain = DF.select(pl.col("a", "b").abs(), "c", (pl.col("c") ** 2).alias("c.pow(2)"), "y")
    same(collected(table), plain.fsel.r2("y"))
    assert "y" not in collected(df.fsel.r2(pl.col("y").log().alias("z"), cs.all()))["feature"]


def test_codes_cast_to_text_are_categories():
    df = noise(400, ["y"]).with_columns(zip=(pl.int_range(400) % 50 + 10_000).cast(str))
    assert df.fsel.fit("y").n_params == 50
    kids = df.select("y", kids=pl.Series(["0", "1", "2", "3+"] * 100))
    assert kids.fsel.fit("y").n_params == 4
    assert (
        df.select("y", off=pl.Series(["5%", "10%", "20%", "30%"] * 100)).fsel.fit("y").n_params == 4
    )


def test_each_method_is_its_top_level_function():
    for name in (name for name in vars(FrameNamespace) if not name.startswith("_")):
        function, method = getattr(fsel, name), getattr(DF.fsel, name)
        assert method.__doc__ == function.__doc__
        assert "scan" in function.__doc__ or "counts the rows" in function.__doc__
        assert ["frame", *inspect.signature(method).parameters] == [
            *inspect.signature(function).parameters
        ]


def test_the_namespace_does_not_keep_its_frame_alive():
    df = noise(10, 2)
    gc.disable()
    try:
        df.fsel.variance()
        alive = weakref.ref(df)
        del df
        assert alive() is None
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (call("stepwise", "y", direction="up"), "'forward'"),
        (call("stepwise", "y", criterion="BIC"), "'bic'"),
        (call("stepwise", "y", weight="w"), "Did you mean 'weights'"),
        (call("stepwise", "y", min_features=3, max_features=2), "above"),
        (call("stepwise", "y", include=["a", "b"], max_features=1), "include"),
        (call("stepwise", "y", criterion="validation"), "validation="),
        (call("stepwise", "y", ["y", "a"]), "cannot also be a feature"),
        (call("stepwise", "g", family="gaussian"), 'more than two classes.*"multinomial"'),
        (call("stepwise"), "target"),
        (call("stepwise", "y", directon="forward"), "Did you mean 'direction'"),
        (call("stepwise", "y", group_by="g"), "partition_by"),
        (call("stepwise", "y", criterion=lambda *_: None), "undefined for every model"),
        (call("fit", "y", validation=DF.drop("a")), "no column 'a'"),
        (call("fit", "y", validation=DF.cast({"a": str})), "in the validation frame"),
        (call("rank", DF["g"]), "with_columns"),
        (call("drop_correlated", "y"), "target="),
        (call("drop_correlated", threshold=90), "threshold"),
        (call("variance", ddof=None), "must be a number"),
        (call("variance", group_by=pl.concat_list("a")), "group_by"),
        (call("fit", "y", weights="a"), "negative"),
        (call("fit", "y", criteria="cv", folds=1), "at least 2"),
        (call("screen", "y"), "at least one limit"),
        (call("screen", "y", method="mutual_info", fdr=0.1), "no p-value"),
        (call("mrmr", "y", k=1.5), "whole number"),
        (call("r2", "g"), "must be numeric"),
        (call("r2", cs.float()), "one column"),
        (call("entropy", base=1), "above 1"),
        (call("variance", [3]), "name or an expression"),
    ],
)
def test_bad_arguments(method, message):
    with pytest.raises(fsel.FselError, match=message) as caught:
        method(DF.fsel)
    assert isinstance(caught.value, ValueError | TypeError)


def test_anova_takes_a_categorical_feature_as_the_groups(form):
    expected = stats.f_oneway(*(group["y"] for group in DF.partition_by("g")))
    row = collected(form(DF).fsel.anova_f("y")).filter(feature="g")
    assert row["f", "p_value"].row(0) == approx(tuple(expected))


@pytest.mark.parametrize("score", ["r2", "anova_f", "chi2", "mutual_info"])
@pytest.mark.parametrize("feature", [pl.col("a").diff(), pl.col("a") - pl.col("a").mean()])
def test_an_expression_may_depend_on_other_rows(score, feature):
    target = pl.col("y") > pl.col("y").median()
    direct, plain = getattr(feature.fsel, score)(target), getattr(pl.col("a").fsel, score)("y")
    assert DF.select(direct).item() == approx(DF.select(feature, target).select(plain).item())
    within = DF.with_columns(feature.over("g"), target.over("g"))
    same(DF.group_by("g").agg(direct).sort("g"), within.group_by("g").agg(plain).sort("g"))


def test_an_expression_refuses_more_bins_than_memory_allows():
    with pytest.raises(fsel.LimitError, match="bins"):
        pl.col("a").fsel.entropy(bins=2**30)


def test_all_the_rows_decide_the_test_of_each_group(form):
    df = noise(200, ["x"]).with_columns(y=pl.int_range(200) % 4, g=pl.int_range(200) // 10)
    assert set(collected(form(df).fsel.rank("y", group_by="g"))["test"]) == {"anova_ranks"}


@pytest.mark.parametrize(("score", "column"), [("anova_f", "f"), ("chi2", "chi2")])
def test_expressions_in_one_select_keep_their_own_groups(form, score, column):
    df = noise(300, ["x", "y"]).with_columns(y=pl.when(pl.col("x") < 1).then("y"))
    x, y = pl.col("x"), pl.col("y")
    pairs = [
        (x, y > 0),
        (x, y > 1),
        (x, y.round()),
        (x, y.map_batches(lambda values: values > 0.5, pl.Boolean)),
        (x.cum_sum().over(y > 0), y > 0),
        (x.cum_sum().over(y > 1), y > 0),
    ]
    scores = [getattr(a.fsel, score)(b).alias(str(i)) for i, (a, b) in enumerate(pairs)]
    expected = [getattr(df.fsel, score)(b, a)[column].item() for a, b in pairs]
    assert collected(form(df).select(scores)).row(0) == approx(expected)
