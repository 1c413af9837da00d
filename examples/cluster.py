"""Each worker of a Dask cluster reads its own files, and sends back only statistics."""

import tempfile

import numpy as np
import polars as pl
from distributed import Client

import polars_fsel

if __name__ == "__main__":
    # For a real cluster, give its scheduler's address, and paths that the workers can read.
    local = {"n_workers": 2, "host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with tempfile.TemporaryDirectory() as folder, Client(**local) as client:
        parts = []
        for part in range(4):
            df = pl.DataFrame(np.random.default_rng(part).normal(size=(50_000, 5)), list("abcde"))
            df = df.with_columns(y=pl.col("a") + pl.col("c") + pl.col("e")).drop("e")
            df.write_parquet(f"{folder}/{part}.parquet")
            parts.append(pl.scan_parquet(f"{folder}/{part}.parquet"))

        executor = client.get_executor()
        print(polars_fsel.rank(parts, "y", executor=executor))
        print(polars_fsel.stepwise(parts, "y", criterion="cv", executor=executor))
