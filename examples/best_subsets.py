"""The best model of every size, proven, with charts in the folder `charts`."""

from pathlib import Path

import polars as pl
import polars.selectors as cs

import polars_fsel  # noqa: F401

ames = pl.read_csv(Path(__file__).with_name("ames.csv"))
candidates = [cs.ends_with("SF", "Area", "Bath", "Porch"), "area", "Overall.Qual", "Neighborhood"]

best = ames.fsel.best_subset(pl.col("price").log(), candidates, max_features=12)
print(best)
print(ames.fsel.validate(best, folds=5))

Path("charts").mkdir(exist_ok=True)
for kind in ("path", "inclusion", "cp"):
    best.plot(kind).save(f"charts/{kind}.html")
