"""Recursive feature elimination."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Unpack

import numpy as np

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.numerics import first_best
from polars_fsel.fitting.arguments.descriptions import with_model_options
from polars_fsel.fitting.arguments.options import ModelOptions, Options
from polars_fsel.fitting.arguments.stand_in import ModelData, takes_cross_products
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.criteria import Criterion
from polars_fsel.fitting.models.fitter import Fitter
from polars_fsel.fitting.models.scorers import Scorer
from polars_fsel.fitting.search.base import Path, Search
from polars_fsel.fitting.search.request import SearchRequest
from polars_fsel.fitting.search.result import SearchResult, run_search
from polars_fsel.scan.progress import progress


@takes_cross_products
@with_model_options
def rfe(
    frame: ModelData,
    target: IntoColumn | None = None,
    features: IntoTerms | None = None,
    *,
    criterion: Criterion = "auto",
    include: IntoTerms | None = None,
    min_features: int | None = None,
    max_features: int | None = None,
    executor: Executor | None = None,
    **options: Unpack[ModelOptions],
) -> SearchResult:
    """From the full model, drop the term whose part of the fit varies least per parameter.

    The criterion chooses among the models on the way; "cv" chooses the size by repeating the
    elimination in each fold.

    Least squares costs the scans of `cross_products`, usually one. The other families pass over the
    rows several times for each model.

    Returns
    -------
    A `SearchResult`: the chosen `features`, their fitted `model`, and the `path` of models.

    Examples
    --------
    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.rfe("y").path["features"].to_list()
    [['a', 'b'], ['a'], []]
    """
    parsed = Options.parse(options, rfe)
    search = RecursiveElimination()
    request = SearchRequest.of(
        search, target, features, criterion, include, min_features, max_features, parsed
    )
    return run_search(frame, request, executor)


@dataclass(frozen=True)
class RecursiveElimination(Search):
    name = "rfe"
    start = None

    def run(self, fitter: Fitter, constraints: Constraints, scorer: Scorer | None) -> Path:
        fit, path = fitter.start(constraints.start), Path("no term is left to drop")
        path.append_move(fit, "start", None)
        with progress("Searching", "steps", len(fit.terms)) as advance:
            while len(terms := constraints.droppable(fit.terms)):
                if constraints.size(fit.terms) <= constraints.min_terms:  # A curve may yet unbend.
                    terms = terms[np.isin(terms, list(constraints.lines))]
                if not len(terms):
                    path.stop_reason = "reached min_features"
                    break
                term = int(terms[first_best(fit.contributions(terms))])
                fit.drop(term)
                path.append_move(fit, "drop", term)
                advance(1)
        return path
