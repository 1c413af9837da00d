"""Time and peak memory of scans over large files, each in a process of its own.

    python benchmarks/memory.py [data ...]

It needs about 25 GB of temporary disk space, and half an hour.
"""

import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl
from harness import peak_memory, regression, write_parquet_files

import polars_fsel as fsel
from polars_fsel.scan import driver

POSITIVE = pl.col("y") > 0
CALLS = {
    "Polars' `sum`": lambda lf: lf.select(pl.selectors.numeric()).sum(),
    "`variance`": fsel.variance,
    "`r2`": lambda lf: fsel.r2(lf, "y"),
    "`anova_f`": lambda lf: fsel.anova_f(lf, POSITIVE),
    "`chi2`": lambda lf: fsel.chi2(lf, "y"),
    "`entropy`": fsel.entropy,
    "`mutual_info`": lambda lf: fsel.mutual_info(lf, "y"),
    "`rank`": lambda lf: fsel.rank(lf, "y"),
    "`correlations`": fsel.correlations,
    "`vif`": fsel.vif,
    "`profile`": fsel.profile,
    "`prune`": partial(fsel.prune, max_correlation=0.9, max_vif=10),
    "`screen`": lambda lf: fsel.screen(lf, "y", k=5),
    "`mrmr`": lambda lf: fsel.mrmr(lf, "y", k=5),
    "`mrmr`, JMI": lambda lf: fsel.mrmr(lf, "y", k=3, method="jmi"),
    "`cfs`": lambda lf: fsel.cfs(lf, "y"),
    "`shortlist`": lambda lf: fsel.shortlist(lf, "y"),
    "`discover`": lambda lf: fsel.discover(lf, "y"),
    "`fit`, held-out share": lambda lf: fsel.fit(lf, "y", validation=0.2),
    "`fit`, press": lambda lf: fsel.fit(lf, "y", criteria="press"),
    "`stepwise`": lambda lf: fsel.stepwise(lf, "y"),
    "`stepwise`, cv": lambda lf: fsel.stepwise(lf, "y", criterion="cv"),
    "`stepwise`, curves": lambda lf: fsel.stepwise(lf, "y", curves=True),
    "`best_subset`": lambda lf: fsel.best_subset(lf, "y", all_sizes=False),
    "`lasso`": lambda lf: fsel.lasso(lf, "y"),
    "`rfe`": lambda lf: fsel.rfe(lf, "y"),
    "`validate`, a function": lambda lf: fsel.validate(
        lf, partial(fsel.stepwise, target="y"), folds=2
    ),
}
KEY = ((pl.col("x49") * 1e6).round() % 1000).alias("key")
MANY_GROUPS = {
    "`rank`, 1,000 groups": lambda lf: fsel.rank(lf, "y", group_by=KEY),
    "`mutual_info`, 1,000 groups": lambda lf: fsel.mutual_info(lf, "y", group_by=KEY),
}
LOGISTIC = {
    "`fit`, logistic": lambda lf: fsel.fit(lf, POSITIVE),
    "`stepwise`, logistic": lambda lf: fsel.stepwise(lf, POSITIVE),
}
CALLS |= MANY_GROUPS | LOGISTIC
FEW = ["Polars' `sum`", "`rank`", "`mutual_info`", "`stepwise`"]


def tall(folder):
    return write_parquet_files(folder, 100, 200_000, 50)


def pipeline(folder):
    return pl.scan_parquet(tall(folder)).filter(pl.col("y") > -5).with_columns(pl.all() * 2)


def mixed(folder):
    """Gaps, text of 5 and 100 levels, and a level of one row."""
    paths = [Path(folder) / f"mixed{index}" for index in range(10)]
    for index, (path, plain) in enumerate(zip(paths, tall(folder), strict=False)):
        if not path.exists():
            pl.read_parquet(plain).with_columns(
                pl.when(pl.col("x1") > -1.6).then("x1"),
                x2="level " + (pl.col("x2").rank("dense") % 5).cast(str),
                x3="level " + (pl.col("x3").rank("dense") % 100).cast(str),
            ).write_parquet(path, compression="uncompressed")
            if not index:
                once = pl.read_parquet(path, n_rows=1).with_columns(x2=pl.lit("once"))
                once.write_parquet(Path(folder) / "once")
    return pl.scan_parquet([Path(folder) / "once", *paths * 10])


def csv(folder, times):
    path = Path(folder) / "part.csv"
    if not path.exists():
        pl.scan_parquet(tall(folder)[:10]).sink_csv(path)
    return pl.scan_csv([path] * times)


def wide(folder):
    path = Path(folder) / "wide"
    if not path.exists():
        regression(100_000, 2000).write_parquet(
            path, compression="uncompressed", row_group_size=5000
        )
    return pl.scan_parquet(path)


def levels(folder):
    path = Path(folder) / "levels"
    if not path.exists():
        codes = pl.Series(np.random.default_rng(0).integers(0, 5000, 2_000_000))
        regression(2_000_000, 10).with_columns(level="level " + codes.cast(str)).write_parquet(path)
    return pl.scan_parquet(path)


NAMED = {
    "`fit`, the levels as a term": lambda lf: fsel.fit(lf, "y", ["x0", "level"]),
    "`stepwise`, the levels as a term": lambda lf: fsel.stepwise(lf, "y", include="level"),
}
DATA = {
    "parquet": (lambda folder: pl.scan_parquet(tall(folder)), CALLS),
    "pipeline": (pipeline, [*FEW, "`stepwise`, cv"]),
    "mixed": (mixed, [name for name in CALLS if name not in MANY_GROUPS | LOGISTIC]),
    "csv": (partial(csv, times=10), ["Polars' `sum`", "`rank`", "`stepwise`"]),
    "tenfold": (lambda folder: pl.scan_parquet(tall(folder) * 10), FEW),
    "wide": (wide, FEW),
    "levels": (levels, [*FEW[1:], *NAMED]),
}


def measure(folder, data, name):
    def run():
        result = (CALLS | NAMED)[name](DATA[data][0](folder))
        if isinstance(result, pl.LazyFrame):
            result.collect()

    scans, stream = [], driver.stream

    def counted(frame, *arguments, **options):  # A mock would keep every frame that it is given.
        scans.append(isinstance(frame, pl.LazyFrame))
        return stream(frame, *arguments, **options)

    start = time.perf_counter()
    with patch.object(driver, "stream", counted):
        peak = peak_memory(run)
    seconds = time.perf_counter() - start
    print(f"| {data} | {name} | {seconds:.1f} | {peak / 1e9:.2f} | {sum(scans)} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        measure(*sys.argv[2:])
        sys.exit()
    print("| Data | Call | Seconds | Peak GB | Scans |\n|---|---|--:|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for data in sys.argv[1:] or DATA:
            # Written and read once here, so that neither writing nor a cold disk is measured.
            DATA[data][0](folder).select(pl.selectors.numeric()).head(20_000_000).sum().collect()
            for name in DATA[data][1]:
                subprocess.run([sys.executable, __file__, "--here", folder, data, name], check=True)
