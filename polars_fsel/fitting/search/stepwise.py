"""Stepwise search: weigh every single move, make the best, and repeat."""

from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array, first_best, margin
from polars_fsel.core.pvalues import f_log_p
from polars_fsel.fitting.search.rules import OUT_OF_ROWS, Constraints, Judge, Path, weigh
from polars_fsel.scan.progress import progress
from polars_fsel.stats.qr import LeastSquaresProblem, Moves, UpdatableQR

_NONE = np.zeros(0, np.intp)
PERFECT = "perfect fit"


class Thresholds(NamedTuple):
    """The p-values below which a term enters, and above which it leaves."""

    enter: float
    stay: float


def stepwise_path(
    problem: LeastSquaresProblem,
    constraints: Constraints,
    judge: Judge | Thresholds,
    *,
    direction: str,
    tolerance: float = 0,
    full_path: bool = False,
) -> Path:
    qr, path = UpdatableQR(problem, constraints.start), Path()
    path.append(qr, step=0, action="start", feature=None)
    value = np.nan
    if isinstance(judge, Judge):
        value = judge.models(path.models, np.array(path.rss), np.array(path.rank))[0]
    path.values, seen = [value], {frozenset(qr.terms)}

    with progress("Searching", "steps") as advance:
        while True:
            size = len(qr.terms)
            drops = constraints.droppable(qr.terms) if direction != "forward" else _NONE
            adds = constraints.addable(qr.terms) if direction != "backward" else _NONE
            drops = drops if size > constraints.least else _NONE
            room = size < constraints.most and (qr.rss > 0 or size < constraints.least)
            adds = adds if room else _NONE
            if not len(drops) + len(adds):
                path.stop_reason = _dead_end(qr, constraints, direction)
                break

            moves, terms = weigh(qr, drops, adds), np.concatenate([drops, adds])
            adding = np.arange(len(terms)) >= len(drops)
            if isinstance(judge, Judge):
                values = keys = judge.moves(qr.terms, drops, adds, moves)
                good = _improves(values, value + tolerance, adding, judge.scale)
                scale = judge.scale
            else:
                log_p = _partial_log_p(qr, moves, adding, constraints.df)
                values, keys, scale = np.exp(log_p), np.where(adding, log_p, -log_p), 1.0
                good = np.where(adding, values < judge.enter, values > judge.stay)
                good &= ~adding | ~(good & ~adding).any()  # Clear out before letting in.
            step = np.full(len(terms), len(path.models))
            path.candidates.append(
                {"step": step, "adding": adding, "feature": terms, "value": values}
                | {"rss": moves.rss, "rank": moves.rank}
            )

            # An addition must bring something new, and leave a residual degree of freedom.
            possible = ~adding | ((moves.rank > qr.rank) & (moves.rank < constraints.df))
            free = ~adding & ((moves.rank == qr.rank) | (moves.rss == 0))
            choices = [(free, -moves.rss), (good & possible, keys)]
            if size < constraints.least or (full_path and direction != "backward"):
                choices.append((adding & possible, keys))
            too_big = size > constraints.most or qr.rank >= constraints.df
            if too_big or (full_path and direction == "backward"):
                choices.append((~adding, keys))
            best = _choose(choices, scale, moves, terms, qr.terms, seen)
            settled = best is None or not (good[best] or free[best])
            if settled and path.chosen is None and constraints.least <= size <= constraints.most:
                path.chosen = len(path.models) - 1
            if best is None:
                path.stop_reason = _no_move(qr, constraints, judge, adding & possible, adding)
                break

            term, value = int(terms[best]), values[best]
            if adding[best]:
                qr.add([term])
            else:
                qr.drop(term)
            seen.add(frozenset(qr.terms))
            action = "add" if adding[best] else "drop"
            path.append(qr, step=len(path.models), action=action, feature=term)
            path.values.append(value)
            advance(1)

    if full_path and isinstance(judge, Judge):
        path.chosen = None  # The best of the whole path.
    elif not full_path or path.chosen is None:
        path.chosen = len(path.models) - 1
    return path


def _improves(values: Array, current: float, adding: Array, scale: float) -> Array:
    """An addition must win by more than rounding; a drop need only tie."""
    if np.isnan(current):
        return np.asarray(~np.isnan(values))
    slack = margin(current, scale)
    return np.asarray(np.where(adding, values < current - slack, values <= current + slack))


@np.errstate(all="ignore")
def _partial_log_p(qr: UpdatableQR, moves: Moves, adding: Array, df: int) -> Array:
    """The partial F test of each move's term."""
    rss = qr.rss
    larger_rss = np.where(adding, moves.rss, rss)
    residual_df = df - np.maximum(moves.rank, qr.rank)
    term_df, change = np.abs(moves.rank - qr.rank), np.abs(moves.rss - rss)
    log_p = f_log_p((change / term_df) / (larger_rss / residual_df), term_df, residual_df)
    return np.where((term_df == 0) | (change == 0), 0.0, log_p)


def _choose(
    choices: list[tuple[Array, Array]],
    scale: float,
    moves: Moves,
    terms: Array,
    model: list[int],
    seen: set[frozenset[int]],
) -> int | None:
    """The best move of the first kind that has one to a model not yet seen."""
    for allowed, keys in choices:
        keys = np.where(allowed, keys, np.nan)
        while (best := first_best(keys, scale)) is not None:
            if np.isinf(keys[best]):  # Such moves tie; the fewest parameters settle it.
                best = int(np.argmin(np.where(keys == keys[best], moves.rank, np.inf)))
            if frozenset(model) ^ {int(terms[best])} not in seen:
                return best
            keys[best] = np.nan
    return None


def _dead_end(qr: UpdatableQR, constraints: Constraints, direction: str) -> str:
    if qr.rss == 0:
        return PERFECT
    if direction == "backward":
        more = len(constraints.droppable(qr.terms))
        return "reached min_features" if more else "no term is left to drop"
    return (
        _size_limit(constraints) if len(constraints.addable(qr.terms)) else "no term is left to add"
    )


def _size_limit(constraints: Constraints) -> str:
    return f"reached max_features ({constraints.most})"


def _no_move(
    qr: UpdatableQR,
    constraints: Constraints,
    judge: Judge | Thresholds,
    possible: Array,
    adding: Array,
) -> str:
    if qr.rss == 0:
        return PERFECT
    if len(qr.terms) == constraints.most < len(constraints.parents) and not adding.any():
        return _size_limit(constraints)
    if adding.any() and not possible.any() and qr.rank + 1 >= constraints.df:
        return OUT_OF_ROWS
    if isinstance(judge, Thresholds):
        return "no term passes the p-value thresholds"
    return "no move improves the criterion"
