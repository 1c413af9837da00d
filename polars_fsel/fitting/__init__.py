"""Linear models from cross-products: fits, criteria, searches and validation."""

from polars_fsel.fitting.arguments.options import ModelOptions, ScanOptions
from polars_fsel.fitting.fits import compare, fit
from polars_fsel.fitting.products import cross_products
from polars_fsel.fitting.recipe import SearchResult
from polars_fsel.fitting.resampling.validate import Validation, validate
from polars_fsel.fitting.searches import best_subset, lasso, rfe, stepwise
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import Selection
from polars_fsel.stats.products.cross_products import CrossProducts, read_cross_products
from polars_fsel.stats.products.terms import interaction

__all__ = [
    "CrossProducts",
    "LinearModel",
    "ModelOptions",
    "ScanOptions",
    "SearchResult",
    "Selection",
    "Validation",
    "best_subset",
    "compare",
    "cross_products",
    "fit",
    "interaction",
    "lasso",
    "read_cross_products",
    "rfe",
    "stepwise",
    "validate",
]
