"""What `help()` says of the parameters that model calls share."""

from polars_fsel.core.docstrings import documented
from polars_fsel.fitting.arguments.options import ModelOptions, ScanOptions

_DESCRIPTIONS = {
    "frame": "A DataFrame, a LazyFrame, or a list of parts. Or `CrossProducts`, which stand in "
    "for the target too. As a method, it is the frame before `.fsel`.",
    "features": "The terms: names, selectors, expressions, `curve(...)` or `interaction(...)`. "
    "By default, every other column. A categorical is one term.",
    "criterion": 'What to minimise. "auto" is "bic", or "ebic" if there are too many columns for'
    ' the rows. The others are "aic", "aicc", "hqc", "mdl", "cv" and "validation"; for least '
    'squares "adj_r2", "cp", "press", "cp_islr", "aic_islr" and "bic_islr"; for `stepwise` '
    '"p_value"; or a function of (deviance, n, n_params).',
    "include": "Terms that are in every model.",
    "min_features": "The fewest terms that the choice may have.",
    "max_features": "The most terms that the choice may have.",
    "weights": "A column of weights, as in R's `lm` and `glm`. Rows of weight 0 are left out.",
    "intercept": "True by default. Without one, R² is measured from 0.",
    "interactions": "True offers every pair of features as well.",
    "curves": "True offers each number as a `curve` as well as a line.",
    "missing": '"indicator", the default, keeps rows with gaps: a gap is a level of a category, '
    'or is filled with the mean and flagged. "drop" keeps complete rows.',
    "max_levels": "Text with more levels than this, 256 by default, is set aside unless it is "
    "named.",
    "folds": "How many folds, 10 by default where they are needed; or a column of fold ids.",
    "groups": "A column whose groups each stay in one fold.",
    "order_by": "A column of times. Folds and a held-out share then come after their training "
    "rows.",
    "gap": "With `order_by`, how many rows or how long to leave out before each test, such as "
    '"30d".',
    "seed": "It decides random folds and a held-out share. 0 by default.",
    "engine": '"blas", which "auto" takes; or for least squares "polars", native expressions '
    "alone.",
    "family": '"auto" is "binomial" for two classes, "multinomial" for more, and otherwise '
    '"gaussian", which is least squares. "poisson" is for counts.',
    "positive_class": 'For "binomial", the class whose probability is modelled. By default the '
    "last.",
    "exposure": 'For "poisson", a column that the counts are in proportion to.',
    "dispersion": 'For "poisson", a number; or "auto", which estimates it if it is clearly above'
    " 1.",
    "validation": "Rows to hold out of the fit: a frame or its parts, a Boolean column, or a "
    "share.",
    "sigma2": "The error variance for Cp and its kin, in place of the full model's.",
}

with_scan_options = documented(_DESCRIPTIONS, ScanOptions.__annotations__)
with_model_options = documented(_DESCRIPTIONS, ModelOptions.__annotations__)
