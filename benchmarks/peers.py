"""Time polars_fsel beside its peers, and check that the answers agree.

    python benchmarks/peers.py [job ...]

Each job runs in a process of its own. The R peers need `Rscript` on the PATH.
"""

import tempfile
from functools import partial

import numpy as np
import polars as pl
from harness import (
    best_time,
    cells,
    classification,
    discrete,
    in_r,
    job,
    numbers,
    regression,
    report,
    run_jobs,
    write_parquet_files,
)
from outside import mrmrs_regression, outside

import polars_fsel  # noqa: F401


def in_order(column):
    """A table's column, in the order of the features."""
    return lambda table: table.sort(pl.col("feature").str.slice(1).cast(int))[column].to_numpy()


def scikit_learn(df, score):
    """A peer that calls `score(module, X, y)`, starting from the same Polars frame."""

    def peer():
        from sklearn import feature_selection

        x = df.drop("y")
        return best_time(lambda: score(feature_selection, x, df["y"].to_numpy()))

    return peer


def moments(title, df, classes):
    peers = {
        "variance": (
            "VarianceThreshold",
            df,
            lambda m, x, y: m.VarianceThreshold().fit(x).variances_,
        ),
        "r2": (
            "f_regression",
            df,
            lambda m, x, y: (f := m.f_regression(x, y)[0]) / (f + len(y) - 2),
        ),
        "anova_f": ("f_classif", classes, lambda m, x, y: m.f_classif(x, y)[0]),
    }
    for name, (peer, data, score) in peers.items():
        own, arguments = (data.drop("y"), ()) if name == "variance" else (data, ("y",))
        answer = in_order(name.removeprefix("anova_"))
        against = {peer: scikit_learn(data, score)}
        report(f"`{name}`, {title}", partial(getattr(own.fsel, name), *arguments), answer, against)
        lazy = partial(getattr(own.lazy().fsel, name), *arguments)
        report("the same, lazy", lambda lazy=lazy: lazy().collect(), answer, against)


@job
def tall_scores():
    moments("1M × 100", regression(1_000_000, 100), classification(1_000_000, 100))


@job
def wide_scores():
    moments("2,000 × 10,000", regression(2000, 10_000), classification(2000, 10_000))


@job
def wide_information():
    df = discrete(2000, 10_000)
    peer = scikit_learn(df, lambda m, x, y: m.mutual_info_classif(x, y, discrete_features=True))
    ours = partial(df.fsel.mutual_info, "y")
    report(
        "`mutual_info`, 2,000 × 10,000",
        ours,
        in_order("mutual_info"),
        {"mutual_info_classif": peer},
    )


FACTORS = "x <- as.data.frame(lapply(as.data.frame(x), factor)); y <- factor(y)"


@job
def information():
    df = discrete(1_000_000, 50)
    peers = {
        "mutual_info_classif": scikit_learn(
            df, lambda m, x, y: m.mutual_info_classif(x, y, discrete_features=True)
        ),
        "R praznik": partial(in_r, "praznik", df, "miScores(x, y)", "fit", FACTORS),
    }
    report(
        "`mutual_info`, 1M × 50", partial(df.fsel.mutual_info, "y"), in_order("mutual_info"), peers
    )
    peer = partial(in_r, "praznik", df, "JMI(x, y, 10)", "fit$selection - 1", FACTORS)
    ours = partial(df.fsel.mrmr, "y", k=10, method="jmi", adjusted=False)
    report("`mrmr` JMI, 1M × 50, k = 10", ours, numbers, {"R praznik": peer})


@job
def knn():
    df = regression(200_000, 5)
    peer = scikit_learn(df, lambda m, x, y: m.mutual_info_regression(x, y, n_jobs=2))
    ours = partial(df.fsel.mutual_info, "y", estimator="knn")
    report(
        "kNN information, 200k × 5",
        ours,
        in_order("mutual_info"),
        {"mutual_info_regression": peer},
        1e-3,
    )


@job
def mrmr():
    df = regression(200_000, 200, signals=30)
    report(
        "`mrmr` correlation, 200k × 200, k = 20",
        partial(df.fsel.mrmr, "y", k=20, adjusted=False),
        numbers,
        {"mrmrs": partial(outside, mrmrs_regression, df.drop("y"), df["y"], 20)},
    )


@job
def forward():
    df = regression(200_000, 200, signals=20)
    x, y = df.drop("y"), df["y"].to_numpy()

    def fastcan():
        from fastcan import FastCan

        return best_time(lambda: FastCan(20, verbose=0).fit(x, y).get_support(indices=True))

    def abess():
        from abess import LinearRegression

        return best_time(
            lambda: np.flatnonzero(LinearRegression(support_size=[20]).fit(x.to_numpy(), y).coef_)
        )

    ours = partial(df.fsel.stepwise, "y", direction="forward", min_features=20, max_features=20)
    peers = {"fastcan": fastcan, "abess": abess}
    report("forward, 200k × 200, 20 steps", ours, lambda result: sorted(numbers(result)), peers)


def leaps(df, method):
    call = f'regsubsets(x, y, nvmax = ncol(x), method = "{method}", really.big = TRUE)'
    return partial(in_r, "leaps", df, call, "summary(fit)$rss")


def rss_by_size(result):
    return result.path.sort("n_params")["rss"][1:].to_numpy()


@job
def forward_path():
    df = regression(1_000_000, 100)
    ours = partial(df.fsel.stepwise, "y", direction="forward", full_path=True)
    report("forward, 1M × 100, whole path", ours, rss_by_size, {"R leaps": leaps(df, "forward")})


@job
def backward():
    df = regression(100_000, 50)
    ours = partial(df.fsel.stepwise, "y", direction="backward", criterion="aic")
    step = partial(
        in_r, "stats", df, "step(lm(y ~ ., d), trace = 0)", "deviance(fit)", "d <- data.frame(x, y)"
    )
    report("backward, 100k × 50", ours, lambda result: [result.model.rss], {"R step": step})
    report(
        "the same, whole path",
        partial(ours, full_path=True),
        rss_by_size,
        {"R leaps": leaps(df, "backward")},
    )


@job
def forward_cv():
    df = regression(20_000, 30)

    def select(module, x, y):
        from sklearn.linear_model import LinearRegression

        selector = module.SequentialFeatureSelector(
            LinearRegression(), n_features_to_select=10, scoring="neg_mean_squared_error"
        )
        return selector.fit(x, y).get_support(indices=True)

    ours = partial(
        df.fsel.stepwise,
        "y",
        direction="forward",
        criterion="cv",
        folds=5,
        min_features=10,
        max_features=10,
    )
    peers = {"SequentialFeatureSelector": scikit_learn(df, select)}
    report(
        "forward by 5-fold CV, 20k × 30, 10 steps",
        ours,
        lambda result: sorted(numbers(result)),
        peers,
    )


def subsets(title, df, with_leaps=False):
    peers = {"R lmSubsets": partial(in_r, "lmSubsets", df, "lmSubsets(x, y)", "deviance(fit)")}
    if with_leaps:
        peers["R leaps"] = leaps(df, "exhaustive")
    report(
        f"`best_subset`, {title}",
        partial(df.fsel.best_subset, "y", family="gaussian"),
        rss_by_size,
        peers,
    )


CORRELATED = partial(regression, 1000, 40, signals=40, rho=0.8, noise=10)


@job
def subsets_independent():
    subsets("1,000 × 40, independent noise", regression(1000, 40, signals=0), with_leaps=True)
    subsets("the same, 10 plain signals", regression(1000, 40))


@job
def subsets_correlated():
    subsets("1,000 × 40, AR(0.8), noisy", CORRELATED(), with_leaps=True)


@job
def one_subset():
    df = CORRELATED()
    for criterion in ("bic", "aic"):
        peer = partial(
            in_r,
            "lmSubsets",
            df,
            f'lmSelect(x, y, penalty = "{criterion.upper()}")',
            "deviance(fit)",
        )
        ours = partial(df.fsel.best_subset, "y", all_sizes=False, criterion=criterion)
        report(
            f"AR(0.8), `all_sizes=False`, {criterion}",
            ours,
            lambda result: [result.model.rss],
            {"R lmSelect": peer},
        )


@job
def subsets_real():
    # The perimeter is an exact sum of two other columns, and lmSubsets would fit its rounding.
    df = cells().drop("perim_ch_1")
    subsets("modeldata's cells, 2,019 × 40", df.select(pl.nth(range(40)), "y"))


@job
def parquet():
    with tempfile.TemporaryDirectory() as folder:
        lf = pl.scan_parquet(write_parquet_files(folder, 100, 200_000, 50))
        best_time(lf.sum().collect, 15)  # Both sides must find the files in the page cache.
        peer = {"Polars, summing each column": lambda: (best_time(lf.sum().collect)[0], None)}
        report(
            "`stepwise` on Parquet, 20M × 50",
            partial(lf.fsel.stepwise, "y"),
            lambda r: sorted(numbers(r)),
            peer,
        )


if __name__ == "__main__":
    run_jobs(__file__)
