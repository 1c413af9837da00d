"""Which columns matter? Feature selection for Polars.

Importing the package registers `.fsel` on DataFrame, LazyFrame and Expr. Every frame method is
also a function here, with the frame first, which is the spelling that type checkers can follow.
Each such function also takes a list of frames, as parts of one, and `executor=` to run them on.
"""

from polars_fsel import namespaces as _namespaces
from polars_fsel.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    ColumnNotFoundError,
    ColumnTypeError,
    DataError,
    FselError,
    FselWarning,
    LimitError,
)
from polars_fsel.filters.cfs import cfs
from polars_fsel.filters.mrmr import mrmr
from polars_fsel.filters.prune import prune
from polars_fsel.filters.screen import screen
from polars_fsel.filters.shortlist import shortlist
from polars_fsel.filters.verbs import drop_collinear, drop_correlated, drop_low_variance, keep_best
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
from polars_fsel.scan.progress import set_progress
from polars_fsel.scores.anova import anova_f
from polars_fsel.scores.chi2 import chi2
from polars_fsel.scores.correlations import correlations
from polars_fsel.scores.entropy import entropy
from polars_fsel.scores.information_gain import information_gain
from polars_fsel.scores.mutual_info import mutual_info
from polars_fsel.scores.profile import profile
from polars_fsel.scores.r2 import r2
from polars_fsel.scores.rank import rank
from polars_fsel.scores.variance import variance
from polars_fsel.scores.vif import vif
from polars_fsel.stats.products.cross_products import CrossProducts, read_cross_products

__version__ = "0.1.0"

__all__ = [
    "ArgumentError",
    "ArgumentTypeError",
    "ColumnNotFoundError",
    "ColumnTypeError",
    "CrossProducts",
    "DataError",
    "FselError",
    "FselWarning",
    "LimitError",
    "LinearModel",
    "SearchResult",
    "Selection",
    "Validation",
    "anova_f",
    "best_subset",
    "cfs",
    "chi2",
    "compare",
    "correlations",
    "cross_products",
    "curve",
    "discover",
    "drop_collinear",
    "drop_correlated",
    "drop_low_variance",
    "entropy",
    "fit",
    "information_gain",
    "interaction",
    "keep_best",
    "lasso",
    "mrmr",
    "mutual_info",
    "profile",
    "prune",
    "r2",
    "rank",
    "read_cross_products",
    "read_json",
    "rfe",
    "screen",
    "set_progress",
    "shortlist",
    "stepwise",
    "validate",
    "variance",
    "vif",
]

_namespaces.register()
