"""Fitting and comparing models that the user lists."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Unpack

import numpy as np
import polars as pl

from polars_fsel.core.arguments import as_list
from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError
from polars_fsel.fitting.arguments.descriptions import with_model_options
from polars_fsel.fitting.arguments.options import ModelOptions, Options
from polars_fsel.fitting.arguments.stand_in import ModelData, takes_cross_products
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.fitting.models.criteria import USUAL_CRITERIA, Criterion, check_criterion, suited
from polars_fsel.fitting.prepare import prepare
from polars_fsel.results.model import LinearModel


def _criteria(
    criteria: Criterion | Iterable[Criterion] | None, options: Options
) -> list[Criterion]:
    listed: list[Criterion] = as_list(criteria)  # type: ignore[assignment]
    for criterion in listed:
        check_criterion(criterion)
    return listed + ["validation"] * (options.validation is not None)


@takes_cross_products
@with_model_options
def fit(
    frame: ModelData,
    target: IntoColumn | None = None,
    features: IntoTerms | None = None,
    *,
    criteria: Criterion | Iterable[Criterion] | None = None,
    executor: Executor | None = None,
    **options: Unpack[ModelOptions],
) -> LinearModel:
    """Fit the target on the features: by least squares, or for classes by a logistic model.

    Least squares costs the scans of `cross_products`, usually one. The other families pass over the
    rows several times for each model.

    Parameters
    ----------
    criteria
        More criteria to work out: "cv", "press", or functions of (deviance, n, n_params).

    Returns
    -------
    A `LinearModel`, with `coefficients`, `terms`, `criteria`, `predict()` and `score()`.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 5, 8]})
    >>> df.fsel.fit("y").coefficients.select("term", pl.col("estimate").round(6)).rows()
    [('intercept', 0.8), ('x', 2.3)]
    """
    parsed = Options.parse(options, fit)
    extra = _criteria(criteria, parsed)
    evaluator = prepare(frame, target, features, parsed, executor, folded="cv" in extra)
    if features is None:
        evaluator.fitter.candidates.require_any()
    return evaluator.model(evaluator.full_terms, extra)


@takes_cross_products
@with_model_options
def compare(
    frame: ModelData,
    target: IntoColumn | None = None,
    models: Sequence[IntoTerms] | None = None,
    *,
    criteria: Criterion | Iterable[Criterion] | None = None,
    full: IntoTerms | None = None,
    executor: Executor | None = None,
    **options: Unpack[ModelOptions],
) -> pl.DataFrame:
    """Fit several models to the same rows, and list their criteria.

    Least squares costs the scans of `cross_products`, usually one. The other families pass over the
    rows several times for each model.

    Parameters
    ----------
    models
        A list of models, each a list of terms.
    criteria
        Names of criteria, or functions of (deviance, n, n_params). By default, the usual ones.
    full
        The terms of the model whose error variance Cp uses. By default, those of all the models.

    Returns
    -------
    One row for each model, in order: `features`, `n_params`, `rss` or `deviance`, `r2` and the
    criteria. With `cp` come `cp_predicts` (Cp ≤ p) and `cp_estimates` (Cp ≤ 2p − (P − 1)).

    Examples
    --------
    >>> df = pl.DataFrame({"a": [0, 1, 2, 3, 4], "b": [1, 0, 0, 1, 1], "y": [1, 3, 4, 8, 9]})
    >>> table = df.fsel.compare("y", [["a"], ["a", "b"]], criteria=["cp"])
    >>> table.select("features", "n_params", pl.col("cp").round(2)).rows()
    [(['a'], 2, 2.27), (['a', 'b'], 3, 3.0)]
    """
    parsed = Options.parse(options, compare)
    listed = [as_list(model) for model in as_list(models)]
    if not listed:
        raise ArgumentError("`models` must list at least one model, each a list of features")
    shown = _criteria(criteria, parsed)
    every = [item for model in (as_list(full), *listed) for item in model]
    evaluator = prepare(frame, target, every, parsed, executor, folded="cv" in shown)
    fitter = evaluator.fitter
    if full is not None:
        evaluator = replace(evaluator, full=fitter.candidates.find(as_list(full)))
    for criterion in shown:
        evaluator.require_defined(criterion)
    if criteria is None:
        shown = [*suited(USUAL_CRITERIA, fitter.family), *shown]

    terms = [fitter.candidates.find(model) for model in listed]
    fits = [(fitted.deviance, fitted.rank) for fitted in map(fitter.fit, terms)]
    deviance, rank = map(np.array, zip(*fits, strict=True))
    table = pl.DataFrame(evaluator.table(terms, deviance, rank, shown), nan_to_null=True)
    if "cp" not in table.columns:
        return table
    # The full model's Cp is p exactly, which rounding must not push over.
    cp, p = pl.col("cp") - 1e-11 * fitter.n, pl.col("n_params")
    return table.with_columns(
        cp_predicts=cp <= p, cp_estimates=cp <= 2 * p - (evaluator.full_params - 1)
    )
