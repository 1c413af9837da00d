import numpy as np
import polars as pl
import polars.selectors as cs
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_fsel.testing import regression_frames
from tests.support import collected, dataset, least_squares, matrix, mixed, noise


@given(regression_frames(awkward=True), st.floats(0.05, 0.95))
def test_no_kept_pair_is_over_the_limit(df, most):
    result = df.fsel.prune(target="y", max_correlation=most)
    # A gap holds its column's mean, and beside the target it counts as a flag too.
    numbers = result.transform(df).drop("y").select(cs.numeric() | cs.boolean()).columns
    filled = np.array([matrix(df, [name])[:, 1] for name in numbers])
    assert (np.abs(np.triu(np.atleast_2d(np.corrcoef(filled)), 1)) <= most).all()
    tss = least_squares(df, [])[0]
    closeness = {name: 1 - least_squares(df, [name])[0] / tss for name in df.drop("y").columns}
    for feature, _, partner, r in result.excluded.drop_nulls("partner").rows():
        assert partner in result.features
        assert abs(r) > most
        assert closeness[partner] >= closeness[feature] - 1e-9


@given(st.integers(0, 1000), st.floats(1.5, 20))
def test_collinear_columns_go_as_in_a_plain_loop(seed, most):
    rng = np.random.default_rng(seed)
    df = pl.DataFrame(rng.normal(size=(60, 6)) @ rng.normal(size=(6, 6)))
    names = df.columns
    while len(names) > 1:
        vif = np.linalg.inv(np.corrcoef(df[names].to_numpy().T)).diagonal()
        if vif.max() <= most:
            break
        del names[np.flatnonzero(vif > vif.max() * (1 - 1e-9))[-1]]
    assert df.fsel.drop_collinear(threshold=most).columns == names
    assert set(df.fsel.prune(max_vif=most).excluded["partner"]) <= set(names)


@pytest.mark.usefixtures("small_batches")
def test_mode_share(form):
    row = pl.int_range(100)
    df = pl.select(
        late=row.clip(upper_bound=9), text=(row < 3).cast(str), even=row % 2, spread=row / 3
    )
    result = form(df).fsel.prune(max_mode_share=0.9)
    assert result.excluded.select("feature", "value").rows() == [("late", 0.91), ("text", 0.97)]


def test_verbs_chain_and_keep_the_target(form):
    df = mixed(300).with_columns(twin=-pl.col("a"), same=pl.lit("x"))
    result = (
        form(df)
        .fsel.drop_low_variance(target="y")
        .fsel.drop_correlated(threshold=0.5, target="y")
        .fsel.drop_collinear(target="y")
        .fsel.keep_best("y", fdr=1e-3)
    )
    assert type(result) is type(form(df))
    assert collected(result).columns == ["a", "b", "y"]
    assert df.fsel.drop_low_variance(threshold=1e9, target="y").columns == ["y", "g", "h"]


@pytest.mark.parametrize(
    "method", ["rank", "r2", "anova_f", "chi2", "mutual_info", "information_gain"]
)
def test_screen_is_the_top_of_its_table(method):
    df = mixed(300).with_columns(y=pl.col("y") > 0)
    top = getattr(df.fsel, method)("y")["feature"][:2].to_list()
    assert df.fsel.screen("y", method=method, k=2).features == top


def test_screen_applies_every_limit():
    df = noise(200, 30).with_columns(y=pl.sum_horizontal(pl.nth(i) / (i + 1) for i in range(30)))
    table = df.fsel.rank("y")
    for limits, rule in [
        ({"alpha": 0.2}, pl.col("p_value") <= 0.2),
        ({"fdr": 0.2}, pl.col("q_value") <= 0.2),
        ({"alpha": 0.2, "threshold": 0.05, "k": 20}, pl.col("effect") >= 0.05),
    ]:
        assert df.fsel.screen("y", **limits).features == table.filter(rule)["feature"].to_list()


def test_a_wide_real_table():
    df = dataset("ISLR", "NCI60")
    short = df.fsel.keep_best("labs", k=200).fsel.drop_correlated(threshold=0.8, target="labs")
    assert len(short.fsel.mrmr("labs", k=10).features) == 10
    assert 50 < short.width < 200
