"""Exact best-subset search.

The compiled walk needs independent, well-conditioned columns. Where they are not, a `Region`
splits on a term at fault: once that is fixed it is projected out, and once dropped it is gone,
so the trouble shrinks either way. Every find is judged again by a stable fit.
"""

import math
import queue
import threading
import time
from collections import deque
from collections.abc import Iterator
from concurrent.futures import FIRST_EXCEPTION, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np
from scipy.linalg import lapack

from polars_fsel.core.numerics import EPSILON, Array, best_first
from polars_fsel.fitting.search.record import BestModels
from polars_fsel.fitting.search.rules import Constraints, Formula, Judge, Path
from polars_fsel.scan.progress import progress
from polars_fsel.scan.threads import one_blas_thread, thread_count
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR

if TYPE_CHECKING:
    from polars_fsel.fitting.models.least_squares.walk import Walk

_MAX_VIF = 1e9  # The walk loses about this qr of precision.
_MAX_WALK = 256  # columns; a walk's stack is cubic in them.

Task: TypeAlias = "Region | Subtree"


def subsets_path(
    problem: LeastSquaresProblem,
    constraints: Constraints,
    judge: Judge,
    *,
    n_best: int,
    all_sizes: bool,
    time_limit: float | None,
) -> Path:
    deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
    best_models = BestModels(problem, constraints, n_best)
    root = Region(
        constraints.include, [t for t in range(len(problem.terms)) if t not in constraints.include]
    )
    goal = judge if isinstance(judge, Formula) else None
    goals = [goal, None] if goal and all_sizes else [goal]
    with one_blas_thread():
        proven, seeds = 0, _seeds(best_models, deadline)
        # The goal's own best lies near where the forward path peaks, and needs no other seeds.
        scores = [np.inf]
        for qr in seeds if goal else ():
            assert goal is not None
            if len(qr.terms) >= constraints.least:
                scores.append(goal.formula(np.array([qr.rss]), np.array([qr.rank]))[0])
            if len(scores) - np.nanargmin(scores) > 2 + n_best:
                break
        for aim in goals:
            if aim is None:
                deque(seeds, maxlen=0)
            best_models.aim(aim)
            if not _explore(root, best_models, deadline):
                break
            proven += 1

    best = best_models.best()
    if goal and not all_sizes and best:
        _, rss, rank = map(list, zip(*best, strict=True))
        order = best_first(goal.formula(np.array(rss), np.array(rank)), goal.scale)
        best = [best[index] for index in np.sort(order[:n_best])]
    path = Path(exact=proven == len(goals), stop_reason="every subset is accounted for")
    if not path.exact:
        path.stop_reason = "time_limit ran out " + (
            "after the chosen model was proven, but before the other sizes were"
            if proven
            else "before the chosen model was proven"
        )
    for terms, model_rss, model_rank in best:
        path.models.append(list(terms))
        path.rss.append(model_rss)
        path.rank.append(model_rank)
    return path


def _seeds(best_models: BestModels, deadline: float) -> Iterator[UpdatableQR]:
    """BestModels the forward path, a model at a time, then the backward: early bounds cut most."""
    problem, constraints = best_models.problem, best_models.constraints
    qr = UpdatableQR(problem, constraints.include)
    best_models.offer(qr.terms, qr)
    while len(qr.terms) < constraints.most and len(terms := constraints.addable(qr.terms)):
        moves = qr.additions(terms)
        gains = (qr.rss - moves.rss) / np.maximum(moves.rank - qr.rank, 1)
        gains[(moves.rank >= constraints.df) | (moves.rank == qr.rank)] = -1
        late = time.monotonic() > deadline + 1 and len(qr.terms) >= constraints.least
        if gains.max() < 0 or late:
            break
        qr.add([int(terms[np.argmax(gains)])])
        best_models.offer(qr.terms, qr)
        yield qr
    if problem.widths.sum() < min(constraints.df, _MAX_WALK):
        qr.become(range(len(problem.terms)))
        while len(terms := constraints.droppable(qr.terms)):
            moves = qr.removals(terms)
            losses = (moves.rss - qr.rss) / np.maximum(qr.rank - moves.rank, 1)
            qr.drop(int(terms[np.argmin(losses)]))
            best_models.offer(qr.terms, qr)


def _explore(root: "Region", best_models: BestModels, deadline: float) -> bool:
    """Work through the tasks on all threads. Returns whether they were finished in time."""
    tasks: queue.LifoQueue[Task | None] = queue.LifoQueue()
    tasks.put(root)
    stop, workers = threading.Event(), thread_count()

    def finish() -> None:
        stop.set()
        for _ in range(workers):
            tasks.put(None)

    def work() -> None:
        while (task := tasks.get()) is not None and not stop.is_set():
            for more in task.run(best_models, share=tasks.qsize() < workers - 1):
                tasks.put(more)
            tasks.task_done()
            if not tasks.unfinished_tasks:
                finish()

    with (
        one_blas_thread() as keep_blas_limited,
        ThreadPoolExecutor(workers) as pool,
        progress("Proving", "checks") as advance,
    ):
        try:
            running = [pool.submit(work) for _ in range(workers)]
            # Short waits keep this thread free to see Ctrl-C.
            while not (done := wait(running, 0.05, FIRST_EXCEPTION).done) and not stop.is_set():
                advance(1)
                keep_blas_limited()
                if time.monotonic() > deadline:
                    return False
            for future in done:
                future.result()
            return True
        finally:
            finish()


class Region(NamedTuple):
    """The models that hold all the `fixed` terms and any of the `free` ones."""

    fixed: list[int]
    free: list[int]

    def run(self, best_models: BestModels, share: bool) -> list[Task]:
        problem, constraints = best_models.problem, best_models.constraints
        room = constraints.most - len(self.fixed)
        if room < 0 or len(self.fixed) + len(self.free) < constraints.least:
            return []
        qr = UpdatableQR(problem, self.fixed)
        best_models.offer(self.fixed, qr)
        if not room or not self.free or best_models.limits()[qr.rank + 1 :].max(initial=-1) < 0:
            return []

        # Columns that the fixed terms explain play no further part.
        columns = problem.columns(self.free)
        term_of = np.repeat(self.free, problem.widths[self.free])
        live = qr.independent(columns)
        columns, term_of = columns[live], term_of[live]
        free, widths = np.unique(term_of, return_counts=True)
        if not len(free):
            return []
        region = Region(
            self.fixed, sorted(set(constraints.with_parents(free.tolist())) - {*self.fixed})
        )
        if len(region.free) > len(free):  # A parent that adds nothing itself.
            return region._split(min({*region.free} - {*free.tolist()}), constraints)

        moves = qr.additions(free)
        hopeful = np.flatnonzero(moves.rss <= best_models.limits()[moves.rank])
        for index in hopeful[np.argsort(moves.rss[hopeful])]:
            if moves.rss[index] <= best_models.limits()[moves.rank[index]]:
                best_models.offer([*self.fixed, int(free[index])])
        if room == 1:
            return []
        residuals = qr.rotated[qr.rank :, columns]
        residuals /= np.linalg.norm(residuals, axis=0)
        if room == 2 and len(free) == len(columns):
            _offer_pairs(best_models, qr, free, residuals)
            return []

        suspects = np.ones(len(free), bool) if room > 2 else widths >= min(widths.max(), 2)
        few_of_many = room == 2 or (room <= 4 and len(columns) > 64)
        if not few_of_many and len(columns) < min(constraints.df - qr.rank, _MAX_WALK):
            whole = UpdatableQR(
                LeastSquaresProblem(
                    qr.rotated[qr.rank :, np.append(columns, -1)],
                    qr.tolerance(np.append(columns, -1)),
                    [np.arange(len(columns))],
                ),
                [0],
            )
            limits = best_models.limits()[qr.rank + 1 : qr.rank + whole.rank + 1]
            if whole.rss > limits.max(initial=-1):
                return []
            vif = _inflation(residuals)
            vif[whole.aliased] = np.inf
            if vif.max() <= _MAX_VIF:
                best_models.offer(self.fixed + region.free)
                return [Subtree.of(region, qr.rank, whole, term_of, vif.max(), constraints)]
            suspects = np.isin(free, term_of[vif > _MAX_VIF])
        return region._split(int(free[suspects][np.argmin(moves.rss[suspects])]), constraints)

    def _split(self, term: int, constraints: Constraints) -> list[Task]:
        without = [t for t in self.free if t != term and term not in constraints.parents[t]]
        fixed = constraints.with_parents([*self.fixed, term])
        return [Region(self.fixed, without), Region(fixed, sorted({*self.free} - {*fixed}))]


def _inflation(unit_columns: Array) -> Array:
    """Variance inflation factors, which a ridge caps at well above the walk's limit."""
    gram = unit_columns.T @ unit_columns + np.eye(unit_columns.shape[1]) * 1e-3 / _MAX_VIF
    return np.asarray(lapack.dpotri(lapack.dpotrf(gram)[0])[0].diagonal().copy())


@np.errstate(all="ignore")
def _offer_pairs(
    best_models: BestModels, qr: UpdatableQR, terms: Array, unit_columns: Array
) -> None:
    """Weigh every pair of single-column terms at once, and offer those that might do."""
    rank, rss, floor = qr.rank + 2, qr.rss, qr.floor()
    c = qr.rotated[qr.rank :, -1] @ unit_columns
    for start in range(0, len(terms) if rank < len(best_models.limits()) else 0, 128):
        rows = slice(start, start + 128)
        r = unit_columns[:, rows].T @ unit_columns[:, start:]
        apart = 1 - r * r
        after = rss - c[rows, None] ** 2 - (c[start:] - r * c[rows, None]) ** 2 / apart
        after = np.where(apart > 1e-12, after - 1e-12 * rss / apart, 0)  # Less its rounding.
        left, right = np.nonzero(np.triu(after <= best_models.limits(floor=floor)[rank], 1))
        for index in np.argsort(after[left, right]):
            if after[left[index], right[index]] > best_models.limits(floor=floor)[rank]:
                break
            best_models.offer(
                [*qr.terms, *terms[[start + left[index], start + right[index]]].tolist()]
            )


class Subtree(NamedTuple):
    """A well-conditioned region, or part of one, in the hands of the compiled walk."""

    region: Region
    walk: "Walk"
    reachable: Array
    slack: float
    floor: float

    @classmethod
    def of(
        cls,
        region: Region,
        rank: int,
        whole: UpdatableQR,
        term_of: Array,
        vif: float,
        constraints: Constraints,
    ) -> "Subtree":
        from polars_fsel.fitting.models.least_squares.walk import Walk

        free, root = region.free, whole.inverse()
        takes = np.eye(len(free), dtype=bool)
        for child, term in enumerate(free):
            takes[[free.index(p) for p in constraints.parents[term] if p in free], child] = True
        local = np.searchsorted(free, term_of)
        fixed = len(region.fixed)
        sizes = constraints.least, constraints.most
        least = (
            np.linalg.svd(whole.triangle() / whole.problem.norms[:-1], compute_uv=False)[-1] ** 2
        )
        walk = Walk(
            root @ root.T,
            whole.coefficients(),
            local,
            takes,
            whole.rss,
            float(least),
            (rank, fixed),
            sizes,
        )
        # A rank that no model can have would never get a bound, and would keep every branch open.
        ways = np.zeros((len(free) + 1, len(local) + 1), bool)
        ways[0, 0] = True
        for width in np.bincount(local):
            ways[1:, width:] |= ways[:-1, :-width].copy()
        reachable = ways[max(constraints.least - fixed, 0) : constraints.most - fixed + 1].any(
            axis=0
        )
        reachable = np.append(np.zeros(rank, bool), reachable)
        return cls(region, walk, reachable, 1e-9 + 100 * EPSILON * vif, 100 * whole.floor())

    def run(self, best_models: BestModels, share: bool) -> list[Task]:
        limits = best_models.limits(self.slack, self.floor)[: len(self.reachable)]
        lacks = self.walk.advance(np.where(self.reachable, limits, -np.inf))
        if lacks is not None:
            best_models.offer(self.region.fixed + np.array(self.region.free)[~lacks].tolist())
        if self.walk.level < 0:
            return []
        other = self.walk.split() if share and lacks is None else None
        return [self] if other is None else [self._replace(walk=other), self]
