"""The lasso as a search: each set of terms on its path is refitted and judged."""

from concurrent.futures import Executor
from dataclasses import dataclass
from typing import Unpack

from polars_fsel.core.columns import IntoColumn
from polars_fsel.fitting.arguments.options import ModelOptions, Options
from polars_fsel.fitting.arguments.stand_in import ModelData, takes_cross_products
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.criteria import Criterion
from polars_fsel.fitting.models.fitter import Fitter
from polars_fsel.fitting.models.scorers import Scorer
from polars_fsel.fitting.search.base import OUT_OF_ROWS, Path, Search, reached_max_features
from polars_fsel.fitting.search.request import SearchRequest
from polars_fsel.fitting.search.result import SearchResult, run_search
from polars_fsel.scan.progress import progress


@takes_cross_products
def lasso(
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
    """Follow the exact lasso path on standardised columns; refit and judge each active set.

    A term is active when any of its columns is, and `include` is not penalised. `.path` has
    `alpha`, the penalty at which each set begins. "cv" chooses the size by repeating the path in
    each fold. See `ModelOptions` for weights, folds and missing values.

    It costs the scans of `cross_products`, usually one, and one more for "press".

    >>> df = pl.DataFrame({"a": range(8), "b": [1, 0, 0, 1] * 2, "y": [0, 3, 4, 5, 8, 9, 12, 15]})
    >>> df.fsel.lasso("y").features
    ['a']
    """
    parsed = Options.parse(options, lasso)
    search = Lasso()
    request = SearchRequest.of(
        search, target, features, criterion, include, min_features, max_features, parsed
    )
    return run_search(frame, request, executor)


@dataclass(frozen=True)
class Lasso(Search):
    name = "lasso"

    def run(self, fitter: Fitter, constraints: Constraints, scorer: Scorer | None) -> Path:
        refit, path = fitter.start(constraints.include), Path("the path is complete")
        path.append(refit.terms, refit.deviance, refit.rank, alpha=None)
        with progress("Searching", "steps") as advance:
            for penalty, active in fitter.lasso_path(constraints.include):
                terms = constraints.with_parents([*constraints.include, *active])
                if len(terms) > constraints.max_terms:
                    path.stop_reason = reached_max_features(constraints)
                    break
                if set(terms) != set(refit.terms):
                    refit.become(terms)
                    if refit.rank >= constraints.rank_limit:
                        path.stop_reason = OUT_OF_ROWS
                        break
                    path.append(refit.terms, refit.deviance, refit.rank, alpha=penalty)
                advance(1)
        return path
