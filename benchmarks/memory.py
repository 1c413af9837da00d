"""Time and peak memory of scans over large files, each in a process of its own.

    python benchmarks/memory.py [data ...]

It needs about 20 GB of temporary disk space.
"""

import subprocess
import sys
import tempfile
import time
from operator import methodcaller as call
from pathlib import Path

import numpy as np
import polars as pl
from harness import peak_memory, regression, write_parquet_files

import polars_fsel  # noqa: F401

CALLS = {
    "variance": call("variance"),
    "r2": call("r2", "y"),
    "anova_f": call("anova_f", pl.col("y") > 0),
    "rank": call("rank", "y"),
    "mutual_info": call("mutual_info", "y"),
    "correlations": call("correlations", min_abs_r=0.5),
    "prune": call("prune", max_correlation=0.9, max_vif=10),
    "mrmr": call("mrmr", "y", k=5),
    "mrmr jmi": call("mrmr", "y", k=3, method="jmi"),
    "cfs": call("cfs", "y"),
    "stepwise": call("stepwise", "y"),
    "stepwise cv": call("stepwise", "y", criterion="cv"),
    "best_subset": call("best_subset", "y", all_sizes=False),
    "stepwise, level named": call("stepwise", "y", include="level"),
    "fit, level named": call("fit", "y", ["x0", "level"]),
}


def tall(folder):
    return write_parquet_files(folder, 100, 200_000, 50)


def csv(folder):
    path = Path(folder) / "part.csv"
    if not path.exists():
        pl.scan_parquet(tall(folder)[:10]).sink_csv(path)
    return path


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


DATA = {
    "parquet": ("20M × 50, Parquet", lambda f: pl.scan_parquet(tall(f)), list(CALLS)[:-2]),
    "tenfold": (
        "200M × 50, Parquet",
        lambda f: pl.scan_parquet(tall(f) * 10),
        ["rank", "mutual_info", "stepwise"],
    ),
    "csv": ("20M × 50, CSV", lambda f: pl.scan_csv([csv(f)] * 10), ["rank", "stepwise"]),
    "wide": ("100k × 2,000, Parquet", wide, ["rank", "mutual_info", "stepwise"]),
    "levels": ("2M × 10 and 5,000 levels", levels, ["rank", "mutual_info", *list(CALLS)[-2:]]),
}


def measure(folder, data, name):
    title, scan, _ = DATA[data]

    def run():
        result = CALLS[name](scan(folder).fsel)
        if isinstance(result, pl.LazyFrame):
            result.collect()

    start = time.perf_counter()
    peak = peak_memory(run)
    print(f"| {title} | `{name}` | {time.perf_counter() - start:.1f} | {peak / 1e9:.2f} |")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        measure(*sys.argv[2:])
        sys.exit()
    print("| Data | Call | Seconds | Peak GB |\n|---|---|--:|--:|", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        for data in sys.argv[1:] or DATA:
            DATA[data][1](folder)  # Written here, so that writing is not measured.
            for name in DATA[data][2]:
                subprocess.run([sys.executable, __file__, "--here", folder, data, name], check=True)
