"""Which columns tell one type of building from another?"""

from pathlib import Path

import polars as pl

import polars_fsel  # noqa: F401

ames = pl.read_csv(Path(__file__).with_name("ames.csv"))

chosen = (
    ames.fsel.drop_correlated(target="Bldg.Type")
    .fsel.keep_best("Bldg.Type", fdr=0.01)
    .fsel.mrmr("Bldg.Type", k=6)
)
print(chosen)
print(chosen.path)
print(ames.fsel.rank("Bldg.Type", chosen.features))
