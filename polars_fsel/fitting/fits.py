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

    A categorical is one term, against its first level. By default a gap in a number is filled
    with the mean and flagged, and a missing category is a level. `criteria` adds "press", "cv" or
    your own to the model's. See `ModelOptions` for the rest.

    It costs the scans of `cross_products`, usually one, and one more for "press".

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
    """One row for each model, in order, with its deviance and criteria. All use the same rows.

    σ̂² comes from the union of the models, or from `full`, unless `sigma2` gives it. With `cp`
    come `cp_predicts` (Cp ≤ p) and `cp_estimates` (Cp ≤ 2p − (P − 1)). See `ModelOptions`.

    It costs the scans of `cross_products`, usually one, and one more for "press".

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
