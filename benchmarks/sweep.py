"""Time every public call on several shapes of data, through each interface, in milliseconds.

Expressions take at most 100 columns.

python benchmarks/sweep.py [shape ...]
"""

import subprocess
import sys
import tempfile
import time
from functools import partial

import numpy as np
import polars as pl
from harness import best_time, regression

import polars_fsel as fsel


def with_nulls(df):
    rng = np.random.default_rng(0)
    masks = {name: pl.Series(rng.random(df.height) > 0.1) for name in df.columns[:-1]}
    return df.with_columns(pl.when(mask).then(name) for name, mask in masks.items())


def with_text(df):
    return df.with_columns((pl.nth(range(0, 30, 3)) * 2).round().cast(pl.String) + " units")


SHAPES = {
    "small": lambda: regression(1000, 20, seed=1),
    "tall": lambda: regression(300_000, 30, seed=2),
    "nulls": lambda: with_nulls(SHAPES["tall"]()),
    "text": lambda: with_text(SHAPES["tall"]()),
    "wide": lambda: regression(500, 3000, seed=3),
    "tenfold": lambda: regression(3_000_000, 30, seed=4),
}
FEW = [f"x{i}" for i in range(10)]
GROUP = ((pl.col("y") * 1e4).round() % 100).alias("group")
TWO_CLASSES = pl.col("y") > 0
THREE_CLASSES = (pl.col("y").clip(-1, 1).cast(pl.Int8)).cast(pl.String)
COUNTS = (pl.col("y") / 4).exp().round()
TIME = (pl.col("y") * 1e6 % 1).alias("time")


def call(name, *arguments, **options):
    return lambda subject: getattr(subject.fsel, name)(*arguments, **options)


CALLS = {
    "variance": call("variance"),
    "r2": call("r2", "y"),
    "anova_f": call("anova_f", TWO_CLASSES),
    "chi2": call("chi2", "y"),
    "entropy": call("entropy", bins=10),
    "mutual_info": call("mutual_info", "y"),
    "r2, Spearman": call("r2", "y", method="spearman"),
    "r2, 100 groups": call("r2", "y", group_by=GROUP),
    "rank, 100 groups": call("rank", "y", group_by=GROUP),
    "mutual_info, 100 groups": call("mutual_info", "y", group_by=GROUP),
    "mutual_info, kNN": call("mutual_info", "y", FEW[:4], estimator="knn"),
    "information_gain": call("information_gain", "y"),
    "rank": call("rank", "y"),
    "correlations": call("correlations", min_abs_r=0.3),
    "vif": call("vif"),
    "profile": call("profile"),
    "drop_low_variance": call("drop_low_variance"),
    "drop_correlated": call("drop_correlated"),
    "drop_collinear": call("drop_collinear"),
    "keep_best": call("keep_best", "y", k=10),
    "mrmr": call("mrmr", "y", k=10),
    "cfs": call("cfs", "y"),
    "shortlist": call("shortlist", "y"),
    "cross_products": call("cross_products", "y"),
    "fit": call("fit", "y", FEW),
    "compare, press": call("compare", "y", [FEW[:5], FEW], criteria="press"),
    "stepwise": call("stepwise", "y"),
    "stepwise, cv": call("stepwise", "y", criterion="cv", max_features=10),
    "best_subset": call("best_subset", "y", max_features=2),
    "lasso": call("lasso", "y"),
    "rfe": call("rfe", "y", FEW),
    "validate": lambda rows: rows.fsel.validate(rows.fsel.stepwise("y")),
    "validate, in time order": lambda rows: rows.fsel.validate(
        rows.fsel.stepwise("y"), order_by=TIME
    ),
    "stepwise, two parts": lambda rows: fsel.stepwise([rows.slice(0, 200), rows.slice(200)], "y"),
    "stepwise, curves": call("stepwise", "y", curves=True),
    "discover": call("discover", "y"),
    "fit and score": lambda rows: rows.fsel.fit("y", FEW).score(rows),
    "fit, logistic": call("fit", TWO_CLASSES, FEW),
    "fit, multinomial": call("fit", THREE_CLASSES, FEW),
    "fit, Poisson": call("fit", COUNTS, FEW, family="poisson"),
    "stepwise, logistic": call("stepwise", TWO_CLASSES),
    "lasso, logistic": call("lasso", TWO_CLASSES),
    "discover, logistic": call("discover", TWO_CLASSES),
}
EXPRESSIONS = list(CALLS)[:6]


def run(frame, method):
    result = method(frame)
    if isinstance(result, pl.LazyFrame):
        result.head().collect()


def milliseconds(function):
    """The best of several runs; or of one, if it takes over a second."""
    start = time.perf_counter()
    function()
    if (seconds := time.perf_counter() - start) < 1:
        seconds = min(seconds, best_time(function, budget=0.1)[0])
    return f"{seconds * 1e3:,.0f}"


def first_call():
    program = (
        "import time, polars as pl; a = time.time(); import polars_fsel; b = time.time();"
        "pl.DataFrame({'x': [1, 2, 4, 3], 'y': [1, 3, 4, 5]}).fsel.%s('y');"
        "print(f'{(b - a) * 1e3:.0f} + {(time.time() - b) * 1e3:.0f}')"
    )
    for name in ("r2", "stepwise", "mutual_info"):
        for _ in range(2):  # The first run may compile.
            done = subprocess.run([sys.executable, "-c", program % name], capture_output=True)
        print(f"import + first {name}: {done.stdout.decode().strip()} ms")


if __name__ == "__main__":
    shapes, cells = sys.argv[1:] or list(SHAPES), {}
    for shape in ("small", "nulls", "text"):  # So that no time includes compiling.
        for method in CALLS.values():
            run(SHAPES[shape]().head(1000), method)
    for shape in shapes:
        df = SHAPES[shape]()
        with tempfile.TemporaryDirectory() as folder:
            df.write_parquet(f"{folder}/data.parquet", compression="uncompressed")
            frames = df, pl.scan_parquet(f"{folder}/data.parquet")
            for name, method in CALLS.items():
                times = [milliseconds(partial(run, frame, method)) for frame in frames]
                if name in EXPRESSIONS:
                    expression = method(pl.col(df.select(pl.selectors.float()).columns[:-1][:100]))
                    times.append(milliseconds(partial(df.select, expression)))
                cells.setdefault(name, []).append(" / ".join(times))
    print("DataFrame / Parquet scan / expression\n")
    print("| Call |", " | ".join(shapes), "|\n|---|" + "--:|" * len(shapes))
    for name, row in cells.items():
        print("|", name, "|", " | ".join(row), "|")
    first_call()
