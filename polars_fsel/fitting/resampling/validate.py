"""The error and stability of a whole selection procedure."""

import math
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np
import polars as pl

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, DataError
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.stand_in import ModelData
from polars_fsel.fitting.models.criteria import FROM_ROWS
from polars_fsel.fitting.models.least_squares.fitter import LeastSquares
from polars_fsel.fitting.models.least_squares.fold_errors import FoldErrorReducer, FoldModel
from polars_fsel.fitting.resampling.rerun import FoldResult, require_same_family, rerun
from polars_fsel.fitting.resampling.time_check import refuse_series
from polars_fsel.fitting.search.choose import choose
from polars_fsel.fitting.search.request import SearchRequest
from polars_fsel.fitting.search.result import SearchResult, run_search
from polars_fsel.results.selection import Selection
from polars_fsel.results.validation import Validation
from polars_fsel.scan.driver import scan
from polars_fsel.scan.splitters import DEFAULT_FOLDS, Split, in_runs
from polars_fsel.scan.time_folds import Gap
from polars_fsel.stats.families import FamilyName
from polars_fsel.stats.metrics import ErrorSums
from polars_fsel.stats.products.cross_products import CrossProducts

_SPLITTING = {"folds", "groups", "order_by"}


def validate(
    frame: ModelData,
    search: Selection | Callable[..., Selection],
    *,
    folds: int | IntoColumn = DEFAULT_FOLDS,
    groups: IntoColumn | None = None,
    order_by: IntoColumn | Literal[False] | None = None,
    gap: Gap | None = None,
    seed: int = 0,
    family: FamilyName = "auto",
    exposure: IntoColumn | None = None,
    executor: Executor | None = None,
) -> Validation:
    """Cross-validate the choice itself, by repeating it without each fold.

    The result of a least-squares search costs the scans of `cross_products`, and one more. Anything
    else is run on all the rows, and then again on each fold's training rows.

    Parameters
    ----------
    frame
        A DataFrame, a LazyFrame, a list of parts, or cross-products with folds. As a method, it is
        the frame before `.fsel`.
    search
        The result of a search; or a function from a frame to a `Selection`, which can cover filters
        too. A function may choose columns and rows, but must not change values: give transforms as
        expressions. Given parts, it gets a list of parts. A result repeats only its own search, so
        if the same rows chose its candidates, give a function of both steps.
    folds
        How many, or a column of fold ids. A search's own column is used again.
    groups
        A column whose groups each stay in one fold. A search's own is used again.
    order_by
        A column of times: each fold then trains on the past, and tests on what follows. A search's
        own is used again. Random folds are refused for a series in time, unless this is False.
    gap
        How many rows, or how long, to leave out before each test: 12, "30d" or a `timedelta`. By
        default the search's own, or none.
    seed
        It decides random folds.
    family
        Of the model that a filter's choice is judged by. A search has its own.
    exposure
        For that model, if it is Poisson.
    executor
        Runs the parts.

    Returns
    -------
    A `Validation`: the `loss` beside its `baseline`, other `metrics`, and the `frequency` of
    each feature.

    Examples
    --------
    >>> df = pl.DataFrame({"a": range(20), "y": [2 * i + i % 2 for i in range(20)]})
    >>> df.fsel.validate(df.fsel.stepwise("y"), folds=5).frequency.rows()
    [('a', 1.0)]
    """
    if isinstance(search, SearchResult) and search._request is not None:
        own = search._request.options
        if order_by is None and groups is None and not isinstance(folds, str | pl.Expr):
            order_by = own.order_by
        if gap is None and isinstance(order_by, str | pl.Expr):
            gap = own.gap
    options = Options(
        folds=folds,
        groups=groups,
        order_by=order_by,
        gap=gap or 0,
        seed=seed,
        family=family,
        exposure=exposure,
    )
    if isinstance(search, SearchResult):
        return _summary(_of_result(frame, search, options, executor), options)
    if not callable(search):
        raise ArgumentTypeError(
            "`search` must be the result of a search, or a function from a frame to a Selection, "
            'such as `lambda rows: rows.fsel.shortlist("y")`. To cross-validate a fixed model, '
            'give `fit` criteria="cv"'
        )
    if isinstance(frame, CrossProducts):
        raise ArgumentError("a function needs a frame, not cross-products")
    return _summary(rerun(frame, search, options, executor), options)


def _summary(folds: Iterable[FoldResult], options: Options) -> Validation:
    results = [result for result in folds if result.empty.n]
    if len(results) < 2:
        raise DataError("cross-validation needs at least two folds with rows")
    table = pl.DataFrame(
        [
            (
                fold,
                empty.n,
                own and own.squared / own.weight,
                features,
                own and own.deviance / own.weight,
                empty.deviance / empty.weight,
            )
            for fold, features, _, own, empty in results
        ],
        {
            "fold": pl.String,
            "n": pl.Int64,
            "mse": pl.Float64,
            "features": pl.List(pl.String),
            "loss": pl.Float64,
            "baseline": pl.Float64,
        },
        orient="row",
    )
    counts = Counter(feature for result in results for feature in result.features).most_common()
    frequency = pl.DataFrame(
        [(feature, count / len(results)) for feature, count in counts],
        {"feature": pl.String, "share": pl.Float64},
        orient="row",
    )
    baseline = float(np.average(table["baseline"], weights=[r.empty.weight for r in results]))
    errors = [result.errors for result in results if result.errors is not None]
    if len(errors) < len(results):
        reason = (
            f"in {len(results) - len(errors)} of {len(results)} folds the choice was too wide for "
            "a fit to its rows. Choose fewer features, or end the function with a search"
        )
        return Validation(None, None, baseline, None, None, frequency, table, reason)

    total = sum(errors, ErrorSums())
    metrics = total.table(results[0].family)
    # Each fold has its own model, so ranking their rows together would mix unlike scores.
    if areas := [auc for own in errors if own.ranking and (auc := own.ranking.auc()) is not None]:
        metrics = metrics.with_columns(auc=float(np.mean(areas)))
    std_error = float(np.std(table["loss"].to_numpy(), ddof=1)) / len(errors) ** 0.5
    loss, mse = float(total.deviance / total.weight), float(total.squared / total.weight)
    return Validation(
        loss,
        std_error,
        baseline,
        mse,
        metrics,
        frequency,
        table,
        None,
        options.describe_folds(len(results)),
    )


def _of_result(
    data: ModelData, result: SearchResult, folding: Options, executor: Executor | None
) -> Iterable[FoldResult]:
    require_same_family(result.model.family, folding)
    if result._request is None or result._request.lost:
        lost = "its search, in a file" if result._request is None else result._request.lost
        raise ArgumentError(f"this result does not keep {lost}; give `validate` a function")
    own = replace(result._request.options, family=result.model.family)
    request = replace(result._request, options=own)
    if isinstance(data, CrossProducts):
        if (data.target, data.n) != (result.target, result.n) or not own.suit_cross_products:
            raise ArgumentError(
                "this result is not of these cross-products; run the search on them"
            )
        if folding.order_by is not None:
            raise ArgumentError(
                "cross-products keep their folds; give `order_by` to `cross_products`"
            )
        return _from_one_scan(data, request, executor)
    if result._of_cross_products:
        raise ArgumentError("this result is of cross-products; give `validate` those, with folds")

    if folding.is_random:
        folding = replace(folding, **own.fold_columns)  # type: ignore[arg-type]
    # The search's own column of folds, groups or times is no feature, even if others are asked for.
    others = any(
        folding.columns.get(role) is not own.columns[role]
        for role in own.columns.keys() & _SPLITTING
    )
    if (
        others
        or request.criterion in FROM_ROWS
        or own.family != "gaussian"
        or own.validation is not None
        or request.has_curves  # Each fold must place its own knots.
    ):
        return rerun(
            data, partial(run_search, request=request, executor=executor), folding, executor
        )
    if folding.is_random:
        assert request.target is not None
        refuse_series(data, request.target, executor)
    options = replace(
        own,
        folds=folding.folds,
        groups=folding.groups,
        order_by=folding.order_by,
        time_is_feature="order_by" not in own.columns,
        gap=folding.gap,
        seed=folding.seed,
    )
    return _from_one_scan(data, replace(request, options=options), executor)


def _from_one_scan(
    data: ModelData, request: SearchRequest, executor: Executor | None
) -> list[FoldResult]:
    """Least squares, whose cross-products serve every fold. Only the absolute errors need rows."""
    evaluator = request.prepare(data, executor, folded=True)
    whole, models = evaluator.fitter, []
    assert isinstance(whole, LeastSquares)

    def without(split: Split) -> FoldResult:
        fitter = whole.on_split(split, screen_again=True)
        terms = choose(replace(evaluator, fitter=fitter), request).terms
        fit, (n, weight) = fitter.fit(terms), fitter.held_out_size
        loss = fit.held_out_loss()
        errors = ErrorSums(n, np.nan, weight, loss, loss, np.nan, tss=np.nan)
        empty = ErrorSums(n, 0, weight, fitter.fit([]).held_out_loss())
        if whole.rows is not None:
            models.append(FoldModel.of(fitter.design, fit, in_runs(whole.blocks, split.test)))
        features = [fitter.candidates.names[term] for term in terms]
        return FoldResult(split.name, features, whole.family, errors, empty)

    results = evaluator.splitter.for_each_split(whole.blocks, without)
    if whole.rows is None:
        return results
    scanned = scan(
        whole.rows.source, FoldErrorReducer(whole.rows, whole.design, whole.family, models)
    )
    pairs = [(result, scanned.get(fold, ErrorSums())) for fold, result in enumerate(results)]
    # If a lazy frame has changed its order, these were other folds, and only the sums stand.
    for result, sums in pairs:
        assert result.errors is not None
        if not math.isclose(
            sums.squared, result.errors.squared, rel_tol=1e-5, abs_tol=1e-9 * result.empty.deviance
        ):
            return results
    return [result._replace(errors=sums) for result, sums in pairs]
