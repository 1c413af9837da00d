"""Time the tables with no groups, 1,000 and 100,000, on 1M rows of 20 features, in milliseconds.

python benchmarks/groups.py
"""

import tempfile
from functools import partial

import numpy as np
import polars as pl
from harness import regression
from sweep import TWO_CLASSES, milliseconds, run

FEATURES = pl.selectors.starts_with("x")
CALLS = {
    "variance": ((), {}),
    "r2": (("y",), {}),
    "anova_f": ((TWO_CLASSES,), {}),
    "rank": (("y",), {}),
    "entropy": ((), {"bins": 10}),
    "chi2": (("y",), {}),
    "mutual_info": (("y",), {}),
    "correlations": ((), {"min_abs_r": 0.9}),
    "vif": ((), {}),
    "profile": (("y",), {}),
}


def table(name, key, frame):
    target, options = CALLS[name]
    return getattr(frame.fsel, name)(*target, FEATURES, group_by=key, **options)


if __name__ == "__main__":
    df, rng = regression(1_000_000, 20, seed=5), np.random.default_rng(0)
    df = df.with_columns(few=rng.integers(0, 1000, len(df)), many=rng.integers(0, 100_000, len(df)))
    print("DataFrame / Parquet scan\n")
    print("| Table | No groups | 1,000 | 100,000 |\n|---|--:|--:|--:|")
    with tempfile.TemporaryDirectory() as folder:
        df.write_parquet(f"{folder}/data.parquet", compression="uncompressed")
        frames = df, pl.scan_parquet(f"{folder}/data.parquet")
        for name in CALLS:
            run(df.head(20_000), partial(table, name, "few"))  # So that no time includes compiling.
            cells = [
                " / ".join(milliseconds(partial(run, f, partial(table, name, key))) for f in frames)
                for key in (None, "few", "many")
            ]
            print(f"| `{name}` |", " | ".join(cells), "|", flush=True)
