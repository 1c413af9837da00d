"""How many columns `best_subset` proves, for every size, within its default minute."""

import time
import warnings

from harness import cells, regression

import polars_fsel

TABLES = {
    "modeldata's cells": [cells()],
    "independent noise": (regression(1000, p, signals=0) for p in range(70, 200, 10)),
    "AR(0.8), all weakly relevant": (regression(1000, p, p, 0.8, 10) for p in range(50, 100, 5)),
}

warnings.simplefilter("ignore", polars_fsel.FselWarning)
for name, frames in TABLES.items():
    for df in frames:
        start = time.perf_counter()
        result = df.fsel.best_subset("y", family="gaussian")
        seconds = time.perf_counter() - start
        print(f"{name}, {df.width - 1} columns: {seconds:.1f} s, {result.stop_reason}")
        if not result.exact:
            break
