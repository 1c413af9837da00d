"""Which columns explain the price of a house? No encoding or imputing comes first."""

from pathlib import Path

import polars as pl

import polars_fsel  # noqa: F401  (registers .fsel)

ames = pl.read_csv(Path(__file__).with_name("ames.csv"))
train, test = ames[::2], ames[1::2]
price = pl.col("price").log()

print(train.fsel.rank(price).head(5))

chosen = train.fsel.stepwise(price)
print(chosen)
print(chosen.path.select("step", "action", "feature", "r2", "bic").head(6))

errors = test.select((chosen.model.predict().exp() / pl.col("price") - 1).abs())
print(f"Median error on {test.height:,} other houses: {errors.median().item():.1%}")
