"""The lasso as a search: each set of terms on its path is refitted and judged."""

from collections.abc import Callable, Iterator
from concurrent.futures import Executor
from dataclasses import dataclass
from itertools import compress
from typing import Unpack

import numpy as np

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.descriptions import with_model_options
from polars_fsel.fitting.arguments.options import ModelOptions, Options
from polars_fsel.fitting.arguments.stand_in import ModelData, takes_cross_products
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.fitting.models.constraints import Constraints
from polars_fsel.fitting.models.criteria import Criterion
from polars_fsel.fitting.models.fitter import NO_TERMS, Fitter, Moves, SteppingFit
from polars_fsel.fitting.models.scorers import CriterionScorer, Scorer
from polars_fsel.fitting.search.base import OUT_OF_ROWS, Path, Search, reached_max_features
from polars_fsel.fitting.search.request import SearchRequest
from polars_fsel.fitting.search.result import SearchResult, run_search
from polars_fsel.scan.progress import progress

_MOST_IN_FULL = 1000  # parameters, for the full model to be worth fitting as a bound
_HOPE = 3
_NARROW = 2  # columns, as for a number with gaps


@takes_cross_products
@with_model_options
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
    """Follow the lasso path on standardised columns; refit and judge each active set.

    A term is active when any of its columns is, and one of over two columns joins the refit once it
    also improves the criterion. `include` is not penalised. "cv" chooses the size by repeating the
    path in each fold. For least squares the path is exact; the other families follow a grid of
    penalties.

    Least squares costs the scans of `cross_products`, usually one. The other families pass over the
    rows several times for each model.

    Returns
    -------
    A `SearchResult`: the chosen `features`, their fitted `model`, and the `path` of models. There
    `alpha` is the penalty at which each set begins.

    Examples
    --------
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
        is_hopeless = _hopelessness(fitter, constraints, scorer)
        with progress("Searching", "steps") as advance:
            for penalty, terms in _sets_to_refit(fitter, constraints, scorer):
                if constraints.size(terms) > constraints.max_terms:
                    path.stop_reason = reached_max_features(constraints)
                    break
                if set(terms) != set(refit.terms):
                    refit.become(terms)
                    if refit.rank >= constraints.rank_limit:
                        path.stop_reason = OUT_OF_ROWS
                        break
                    path.append(refit.terms, refit.deviance, refit.rank, alpha=penalty)
                    if is_hopeless(path):
                        path.stop_reason = "no larger model could improve the criterion"
                        break
                advance(1)
        return path


def _hopelessness(
    fitter: Fitter, constraints: Constraints, scorer: Scorer | None
) -> Callable[[Path], bool]:
    """A test that no model of the last one's rank could win, even at the full model's deviance.

    It spares the end of the path, where fits cost most.
    """
    if not fitter.iterates or not isinstance(scorer, CriterionScorer):
        return lambda path: False
    size, least = fitter.widths.sum() * fitter.family.outputs, np.zeros(1)
    if size < min(fitter.informative_rows, _MOST_IN_FULL):
        least += fitter.fit(range(len(fitter.widths))).deviance

    def is_hopeless(path: Path) -> bool:
        scores = scorer.score(np.array(path.deviance), np.array(path.rank))
        allowed = scores[[*map(constraints.allows_size, path.models)]]
        return bool((scorer.score(least, np.array(path.rank[-1:])) > allowed).any())

    return is_hopeless


def _sets_to_refit(
    fitter: Fitter, constraints: Constraints, scorer: Scorer | None
) -> Iterator[tuple[float, list[int]]]:
    """The active terms along the path, less the wide ones that do not yet pay for themselves.

    Among many levels, one is active early by chance, and would bring the whole term into every
    later model. What never pays comes last, at a penalty of 0.
    """
    wide = set(np.flatnonzero(fitter.widths > _NARROW).tolist()) - set(constraints.include)
    fit = fitter.start([]) if wide else None
    active: list[int] = []
    terms: list[int] = []
    for penalty, now in fitter.lasso_path(constraints.include):
        if set(now) != set(active):
            active = list(dict.fromkeys(now))
            # A curve that has yet to pay stands for its line, whose column it shares.
            narrow = (constraints.lines.get(t) if t in wide else t for t in active)
            terms = constraints.with_parents(
                [*constraints.include, *(t for t in narrow if t is not None)]
            )
            waiting = [term for term in active if term in wide and term not in terms]
            if waiting and fit is not None:
                fit.become(terms)
                paying = list(compress(waiting, _pays(fitter, scorer, fit, np.array(waiting))))
                wide.difference_update(paying)
                terms = constraints.with_parents([*terms, *paying])
            yield penalty, terms
    for term in [term for term in active if term not in terms]:
        terms = constraints.with_parents([*terms, term])
        yield 0.0, terms


def _pays(fitter: Fitter, scorer: Scorer | None, fit: SteppingFit, terms: Array) -> Array:
    """Which additions improve the criterion; or AIC, if that is no formula in the deviance."""

    @np.errstate(divide="ignore")
    def improves(deviance: Array, rank: Array) -> Array:
        deviance, rank = np.append(fit.deviance, deviance), np.append(fit.rank, rank)
        if isinstance(scorer, CriterionScorer):
            scores = scorer.score(deviance, rank)
        else:
            scores = fitter.family.minus_two_log_likelihood(deviance, fitter.n) + 2 * rank
        return np.asarray(scores[1:] < scores[0])

    def is_close(moves: Moves) -> Array:
        """A term is refitted only if a few times its expected gain would pay."""
        hoped = fit.deviance - _HOPE * (fit.deviance - moves.deviance)
        return improves(np.maximum(hoped, moves.bound), moves.rank)

    moves = fit.weigh(NO_TERMS, terms, is_close)
    return improves(moves.deviance, moves.rank)
