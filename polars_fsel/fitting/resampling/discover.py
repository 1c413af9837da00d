"""The terms that matter given all the others, at a stated false discovery rate."""

import math
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor
from contextlib import suppress
from functools import partial
from typing import Unpack

import numpy as np
import polars as pl

from polars_fsel.core.columns import IntoColumn
from polars_fsel.core.errors import ArgumentError, DataError, NothingToLearn, check_number
from polars_fsel.core.limits import MAX_CLASSES, MAX_PARAMETERS
from polars_fsel.core.numerics import Array, best_first
from polars_fsel.core.pvalues import q_values
from polars_fsel.fitting.arguments.descriptions import with_model_options
from polars_fsel.fitting.arguments.options import ModelOptions, Options
from polars_fsel.fitting.arguments.stand_in import ModelData, takes_cross_products
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.fitting.models.evaluator import Evaluator
from polars_fsel.fitting.models.fitter import Fit, Fitter, Moves
from polars_fsel.fitting.models.term_tests import drop_each
from polars_fsel.fitting.prepare import prepare
from polars_fsel.results.selection import Selection, excluded_table
from polars_fsel.scan.progress import progress
from polars_fsel.scan.splitters import Split

_SPLITS = 20
_MOST_DRAWS = 10 * _SPLITS
_LEAST_SHARE = 0.05  # Of the splits, whose p-values may speak for a term.
_ROWS_EACH = 6  # for each parameter that one half hands to the other


@takes_cross_products
@with_model_options
def discover(
    frame: ModelData,
    target: IntoColumn | None = None,
    features: IntoTerms | None = None,
    *,
    fdr: float = 0.05,
    executor: Executor | None = None,
    **options: Unpack[ModelOptions],
) -> Selection:
    """Find the terms that matter given all the others, with few false discoveries.

    With ample rows it tests each term in the full model. Otherwise it chooses terms on one half of
    the folds and tests them on the other, over 20 splits (Meinshausen, Meier and Bühlmann, 2009).
    Of two columns that are copies neither matters given the other, so `prune` them first. Least
    squares costs one scan.

    Parameters
    ----------
    fdr
        The share of the discoveries that may be expected to be false.
    validation
        Not taken.
    sigma2
        Not taken.

    Returns
    -------
    A `Selection`. Its `path` has every term's `p_value` and `q_value`, least first.

    Examples
    --------
    >>> i = pl.int_range(60)
    >>> df = pl.select(a=i, b=i + i * 7 % 11, y=i + i * 5 % 13)
    >>> df.fsel.discover("y").features
    ['a']
    """
    parsed = Options.parse(options, discover)
    check_number("fdr", fdr, 0, 1)
    for name in parsed.given & {"validation", "sigma2"}:
        raise ArgumentError(f"`discover` has no use for `{name}`")
    evaluator = prepare(frame, target, features, parsed, executor, folded=True, all_pairs=False)
    fitter, terms = evaluator.fitter, evaluator.full_terms
    candidates = fitter.candidates
    candidates.require_any()
    with evaluator.limited_threads():
        found = _in_full_model(fitter, terms) if _is_ample(fitter, terms) else None
        p, idle = found or (_over_splits(evaluator, parsed.seed), [])
    order, q = best_first(np.log(p.clip(1e-320))), q_values(p)
    chosen = [terms[place] for place in order if q[place] <= fdr]
    names = [candidates.names[term] for term in terms]
    path = pl.DataFrame({"feature": names, "p_value": p, "q_value": q, "chosen": q <= fdr})[order]
    excluded = dict.fromkeys((names[place] for place in idle), "the other terms determine it")
    return Selection(
        method=f"discover, by {'the full model' if found else 'split samples'} at fdr={fdr:g},",
        n=fitter.n,
        path=path,
        excluded=excluded_table(candidates.set_aside | excluded),
        **candidates.selected(chosen, fitter.family.name),
    )


def _size(fitter: Fitter, terms: Sequence[int]) -> int:
    return int(fitter.widths[list(terms)].sum()) * fitter.family.outputs


def _is_ample(fitter: Fitter, terms: Sequence[int]) -> bool:
    """F tests are exact. Likelihood ratios need several informative rows for each parameter."""
    if fitter.family.is_least_squares:
        return _size(fitter, terms) <= 0.6 * fitter.n
    return _size(fitter, terms) <= min(fitter.informative_rows / 4, MAX_PARAMETERS - MAX_CLASSES)


def _undecided(scale: float, fit: Fit, moves: Moves) -> Array:
    """A drop needs no refit if its bound is close, or already beyond all doubt."""
    least, df = moves.bound - fit.deviance, fit.rank - moves.rank
    return np.asarray(
        (least < 0.98 * (moves.deviance - fit.deviance)) & (least < scale * (300 + 3 * df))
    )


def _in_full_model(fitter: Fitter, terms: Sequence[int]) -> tuple[Array, list[int]] | None:
    """The p-values, and the places of terms that add nothing; None if the tests would mislead."""
    tests, inflation = drop_each(fitter, terms, partial(_undecided, fitter.family.scale)), 1.0
    if not fitter.family.is_least_squares:
        # Likelihood ratios swell as the parameters use up the rows that are still in doubt (Sur,
        # Chen and Candès, 2019). Tosses of an even coin have a deviance of 2 ln 2 each, and half
        # of them count as informative.
        rows = fitter.informative_rows
        if fitter.family.classes:
            rows = min(rows, tests.deviance / (4 * math.log(2)) * fitter.n / fitter.weight)
        if rows < 2 * _size(fitter, terms):
            return None
        inflation = 1 / (1 - _size(fitter, terms) / rows)
    return np.exp(tests.log_p(fitter.family, inflation)), np.flatnonzero(tests.df == 0).tolist()


def _over_splits(evaluator: Evaluator, seed: int) -> Array:
    """P-values that are valid on average over the terms, which is what a q-value needs."""
    terms = evaluator.full_terms
    place = {term: index for index, term in enumerate(terms)}
    adjusted = np.ones((_SPLITS, len(terms)))
    with progress("Splitting", "splits", _SPLITS) as advance:
        for row, (chooser, tester) in zip(adjusted, _halves(evaluator, seed), strict=False):
            chosen = [
                t for t in _screen(chooser, tester.informative_rows / _ROWS_EACH) if t in place
            ]
            while chosen and (found := _in_full_model(tester, chosen)) is None:
                chosen = chosen[: len(chosen) // 2]  # They all but separate the classes.
            if chosen and found:
                row[[place[term] for term in chosen]] = found[0] * len(chosen)
            advance(1)
    shares = np.arange(1, _SPLITS + 1)[:, None] / _SPLITS
    ordered = np.sort(np.where(adjusted < 1, adjusted, np.inf), axis=0)
    combined = (1 - math.log(_LEAST_SHARE)) * (ordered / shares)[shares[:, 0] >= _LEAST_SHARE].min(
        axis=0
    )
    return np.where(combined < len(terms), combined / len(terms), 1.0)


def _halves(evaluator: Evaluator, seed: int) -> Iterator[tuple[Fitter, Fitter]]:
    """Fitters of random halves. A split in which one half lacks a rare class is drawn again."""
    fitter, found = evaluator.fitter, False
    for split in evaluator.splitter.halves(fitter.blocks, _MOST_DRAWS, seed):
        with suppress(NothingToLearn):
            halves = fitter.on_split(split), fitter.on_split(Split(split.test, split.training))
            found = True
            yield halves
    if not found:
        raise DataError(
            f"`discover` must split these rows in two, but one half always lacks a class of "
            f"{fitter.candidates.target!r}, or all its counts. Merge rare classes"
        )


def _screen(fitter: Fitter, room: float) -> list[int]:
    """The first terms on the lasso's path, each after its parents, up to so many parameters."""
    candidates = fitter.candidates
    room = min(max(room, fitter.family.outputs), 200 * fitter.family.outputs)
    curve_of = {line: curve for curve, line in candidates.lines.items()}
    chosen: list[int] = []
    for _, active in fitter.lasso_path([]):
        for term in active:
            needed = [*candidates.parents[term], term]
            more = list(
                dict.fromkeys([*chosen, *needed, *(curve_of[t] for t in needed if t in curve_of)])
            )
            if len(more) > len(chosen) and _size(fitter, more) <= room:
                chosen = more
        if _size(fitter, chosen) + fitter.family.outputs > room or len(active) > 3 * room:
            break
    return chosen
