"""Linear models from cross-products: fits, criteria, searches and validation."""

from polars_fsel.fitting.arguments.options import ModelOptions, ScanOptions
from polars_fsel.fitting.arguments.terms import curve, interaction
from polars_fsel.fitting.fits import compare, fit
from polars_fsel.fitting.products import cross_products
from polars_fsel.fitting.reading import read_json
from polars_fsel.fitting.resampling.discover import discover
from polars_fsel.fitting.resampling.validate import validate
from polars_fsel.fitting.search.best_subset import best_subset
from polars_fsel.fitting.search.lasso import lasso
from polars_fsel.fitting.search.result import SearchResult
from polars_fsel.fitting.search.rfe import rfe
from polars_fsel.fitting.search.stepwise import stepwise
from polars_fsel.results.model import LinearModel
from polars_fsel.results.selection import Selection
from polars_fsel.results.validation import Validation
from polars_fsel.stats.products.cross_products import CrossProducts, read_cross_products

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
    "curve",
    "discover",
    "fit",
    "interaction",
    "lasso",
    "read_cross_products",
    "read_json",
    "rfe",
    "stepwise",
    "validate",
]
