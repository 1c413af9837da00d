"""The four searches.

Each takes `criterion`, `include` (terms in every model), `min_features` and `max_features`
(counting terms), and the `ModelOptions`. The criterion "auto" is "bic"; when the candidate
columns outnumber half the rows it is "ebic", with at most n / ln n terms.
"""

from functools import partial
from typing import Literal, Unpack

from polars_fsel.core.arguments import as_list
from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError, check_choice, check_count, check_number
from polars_fsel.fitting.arguments.options import ModelOptions, check_options
from polars_fsel.fitting.models.criteria import Criterion
from polars_fsel.fitting.prepare import Data
from polars_fsel.fitting.recipe import Recipe, SearchResult, search
from polars_fsel.fitting.search.best_subset import subsets_path
from polars_fsel.fitting.search.lasso import lasso_path
from polars_fsel.fitting.search.rfe import rfe_path
from polars_fsel.fitting.search.stepwise import Thresholds, stepwise_path
from polars_fsel.stats.products.terms import IntoTerms


def stepwise(
    frame: Data,
    target: IntoColumn | IntoTerms | None = None,
    features: IntoTerms | None = None,
    *,
    direction: Literal["both", "forward", "backward"] = "both",
    criterion: Criterion = "auto",
    include: IntoTerms | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    start: IntoTerms | None = None,
    tolerance: float = 0,
    full_path: bool = False,
    enter: float = 0.05,
    stay: float = 0.10,
    **options: Unpack[ModelOptions],
) -> SearchResult:
    """Add or drop one whole term at a time, until no move improves the criterion.

    "backward" starts from every candidate and the others from none, unless `start` lists terms
    or is "full". `tolerance` lets each backward drop lose that much of the criterion.
    `full_path=True` runs to the end, and chooses the best model on the way.
    `criterion="p_value"` uses partial F tests: a term enters below `enter`, and leaves above
    `stay`. See `ModelOptions` for weights, folds and missing values.

    It costs the scans of `cross_products`, usually one; "press" adds one for each step.

    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.stepwise("y").path.select("step", "action", "feature").rows()
    [(0, 'start', None), (1, 'add', 'a')]
    """
    check_options(options, stepwise)
    check_choice("direction", direction, ("both", "forward", "backward"))
    check_number("tolerance", tolerance)
    check_number("enter", enter, 0, 1)
    check_number("stay", stay, 0, 1)
    if tolerance and (direction != "backward" or criterion == "p_value"):
        raise ArgumentError('`tolerance` is for direction="backward" with a criterion to minimise')
    if criterion == "p_value" and direction == "both" and enter > stay:
        raise ArgumentError(f"`enter` ({enter}) must not be above `stay` ({stay})")
    full = start == "full" if isinstance(start, str) else start is None and direction == "backward"
    recipe = Recipe(
        "stepwise" if direction == "both" else f"{direction} stepwise",
        partial(stepwise_path, direction=direction, tolerance=tolerance, full_path=full_path),
        *(target, features, criterion, as_list(include), min_features, max_features),
        options,
        start=None if full else as_list(start),
        thresholds=Thresholds(enter, stay),
        steps=True,
        square=full,
    )
    return search(frame, recipe)


def best_subset(
    frame: Data,
    target: IntoColumn | IntoTerms | None = None,
    features: IntoTerms | None = None,
    *,
    criterion: Criterion = "auto",
    include: IntoTerms | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    n_best: int = 1,
    all_sizes: bool = True,
    time_limit: float | None = 60,
    **options: Unpack[ModelOptions],
) -> SearchResult:
    """The exact best subsets of whole terms, by branch and bound on all cores.

    `.path` has the `n_best` models of least RSS for each `n_params`. `all_sizes=False` keeps only
    the `n_best` by the criterion, and is far faster. The chosen model is proven first. If
    `time_limit` seconds run out, it warns, and `.exact` is False. "press" and "validation" choose
    among the best of each size; "cv" chooses the size by repeating the search in each fold, each
    with its own time limit. See `ModelOptions` for weights, folds and missing values.

    It costs the scans of `cross_products`, usually one, and one more for "press".

    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.best_subset("y").path.select("features", "chosen").rows()
    [([], False), (['a'], True), (['a', 'b'], False)]
    """
    check_options(options, best_subset)
    check_count("n_best", n_best, 1)
    check_number("time_limit", time_limit, optional=True)
    run = partial(subsets_path, n_best=n_best, all_sizes=all_sizes, time_limit=time_limit)
    shared = target, features, criterion, as_list(include), min_features, max_features
    return search(frame, Recipe("best subset", run, *shared, options))


def lasso(
    frame: Data,
    target: IntoColumn | IntoTerms | None = None,
    features: IntoTerms | None = None,
    *,
    criterion: Criterion = "auto",
    include: IntoTerms | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    **options: Unpack[ModelOptions],
) -> SearchResult:
    """Follow the exact lasso path on standardised columns; refit and judge each active set.

    A term is active when any of its columns is, and `include` is not penalised. `.path` has
    `alpha`, the penalty at which each set begins. "cv" chooses the size by repeating the path in
    each fold. See `ModelOptions` for weights, folds and missing values.

    It costs the scans of `cross_products`, usually one, and one more for "press".

    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.lasso("y").features
    ['a']
    """
    check_options(options, lasso)
    shared = target, features, criterion, as_list(include), min_features, max_features
    return search(frame, Recipe("lasso", lasso_path, *shared, options, square=False))


def rfe(
    frame: Data,
    target: IntoColumn | IntoTerms | None = None,
    features: IntoTerms | None = None,
    *,
    criterion: Criterion = "auto",
    include: IntoTerms | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    **options: Unpack[ModelOptions],
) -> SearchResult:
    """From the full model, drop the term whose part of the fit varies least; refit; repeat.

    The criterion chooses among the models on the way; "cv" chooses the size by repeating the
    elimination in each fold. See `ModelOptions` for weights, folds and missing values.

    It costs the scans of `cross_products`, usually one, and one more for "press".

    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.rfe("y").path["features"].to_list()
    [['a', 'b'], ['a'], []]
    """
    check_options(options, rfe)
    shared = target, features, criterion, as_list(include), min_features, max_features
    return search(frame, Recipe("rfe", rfe_path, *shared, options, start=None))
