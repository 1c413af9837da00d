"""Fitting and comparing models that the user lists."""

from collections.abc import Iterable, Sequence
from typing import Unpack

import numpy as np
import polars as pl

from polars_fsel.core.arguments import as_list
from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError
from polars_fsel.fitting.arguments.options import ModelOptions, check_options
from polars_fsel.fitting.models.criteria import USUAL, Criterion, check_criterion
from polars_fsel.fitting.prepare import Data, prepare, shift_arguments
from polars_fsel.results.model import LinearModel
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.terms import IntoTerms


def _criteria(
    criteria: Criterion | Iterable[Criterion] | None, options: ModelOptions
) -> list[Criterion]:
    listed: list[Criterion] = as_list(criteria)  # type: ignore[assignment]
    for criterion in listed:
        check_criterion(criterion)
    return listed + ["validation"] * (options.get("validation") is not None)


def fit(
    frame: Data,
    target: IntoColumn | IntoTerms | None = None,
    features: IntoTerms | None = None,
    *,
    criteria: Criterion | Iterable[Criterion] | None = None,
    **options: Unpack[ModelOptions],
) -> LinearModel:
    """Fit the target on the features by least squares.

    A categorical is one term, against its first level. By default a gap in a number is filled
    with the mean and flagged, and a missing category is a level. `criteria` adds "press", "cv" or
    your own to the model's. See `ModelOptions` for the rest.

    It costs the scans of `cross_products`, usually one, and one more for "press".

    >>> df = pl.DataFrame({"x": [0, 1, 2, 3], "y": [1, 3, 5, 8]})
    >>> df.fsel.fit("y").coefficients.select("term", pl.col("estimate").round(6)).rows()
    [('intercept', 0.8), ('x', 2.3)]
    """
    check_options(options, fit)
    extra = _criteria(criteria, options)
    study = prepare(frame, *shift_arguments(frame, target, features), options, folded="cv" in extra)
    if features is None and (target is None or not isinstance(frame, CrossProducts)):
        study.require_terms()
    return study.model(study.full_terms(), extra)


def compare(
    frame: Data,
    target: IntoColumn | Sequence[IntoTerms] | None = None,
    models: Sequence[IntoTerms] | None = None,
    *,
    criteria: Criterion | Iterable[Criterion] | None = None,
    full: IntoTerms | None = None,
    **options: Unpack[ModelOptions],
) -> pl.DataFrame:
    """One row for each model, in order, with its RSS and criteria. All use the same rows.

    σ̂² comes from the union of the models, or from `full`, unless `sigma2` gives it. With `cp`
    come `cp_predicts` (Cp ≤ p) and `cp_estimates` (Cp ≤ 2p − (P − 1)). See `ModelOptions`.

    It costs the scans of `cross_products`, usually one, and one more for "press".

    >>> df = pl.DataFrame({"a": [0, 1, 2, 3, 4], "b": [1, 0, 0, 1, 1], "y": [1, 3, 4, 8, 9]})
    >>> table = df.fsel.compare("y", [["a"], ["a", "b"]], criteria=["cp"])
    >>> table.select("features", "n_params", pl.col("cp").round(2)).rows()
    [(['a'], 2, 2.27), (['a', 'b'], 3, 3.0)]
    """
    check_options(options, compare)
    response, given = shift_arguments(frame, target, models)
    listed = [as_list(model) for model in as_list(given)]
    if not listed:
        raise ArgumentError("`models` must list at least one model, each a list of features")
    shown = _criteria(USUAL if criteria is None else criteria, options)
    every = [item for model in (as_list(full), *listed) for item in model]
    study = prepare(frame, response, every, options, folded="cv" in shown)
    if full is not None:
        study.full = study.find(as_list(full))
    for criterion in shown if criteria is not None else ():
        study.require(criterion)

    terms = [study.find(model) for model in listed]
    fits = [(factor.rss, factor.rank) for factor in map(study.fit, terms)]
    rss, rank = map(np.array, zip(*fits, strict=True))
    table = pl.DataFrame(study.table(terms, rss, rank, shown), nan_to_null=True)
    if "cp" not in table.columns:
        return table
    # The full model's Cp is p exactly, which rounding must not push over.
    cp, p = pl.col("cp") - 1e-11 * study.n, pl.col("n_params")
    return table.with_columns(
        cp_predicts=cp <= p, cp_estimates=cp <= 2 * p - (study.full_params - 1)
    )
