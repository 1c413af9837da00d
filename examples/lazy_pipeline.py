"""Select features from files without holding their rows, and add a new file later."""

import tempfile
from pathlib import Path

import numpy as np
import polars as pl

from polars_fsel import fitting


def write_month(path, seed, rows=100_000):
    rng = np.random.default_rng(seed)
    df = pl.DataFrame({f"x{i}": rng.normal(size=rows) for i in range(20)})
    df = df.with_columns(shop=pl.Series(rng.choice(["north", "south"], rows)), version=1)
    signal = 2 * pl.col("x3") - pl.col("x11") + (pl.col("shop") == "south")
    df.with_columns(sales=signal + pl.Series(rng.normal(size=rows))).write_parquet(path)


with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    for month in range(3):
        write_month(folder / f"month-{month}.parquet", month)

    sales = pl.scan_parquet(folder / "month-*.parquet")
    print(sales.fsel.rank("sales").head(3).collect())
    print(sales.fsel.drop_low_variance().fsel.stepwise("sales"))

    # Stored cross-products stand in for the rows, so a new month costs only its own scan.
    sales.fsel.cross_products("sales").write_parquet(folder / "history.parquet")
    write_month(folder / "new.parquet", 3)
    new = pl.scan_parquet(folder / "new.parquet").fsel.cross_products("sales")
    print(fitting.stepwise(fitting.read_cross_products(folder / "history.parquet") + new))
