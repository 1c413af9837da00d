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

from polars_fsel.fitting.search.factor import Factor, Problem
from polars_fsel.fitting.search.record import Record
from polars_fsel.fitting.search.rules import Formula, Judge, Path, Rules
from polars_fsel.numerics import EPSILON, Array, best_first
from polars_fsel.progress import progress
from polars_fsel.threads import one_blas_thread, thread_count

if TYPE_CHECKING:
    from polars_fsel.fitting.search.branch import Walk

_MAX_VIF = 1e9  # The walk loses about this factor of precision.
_MAX_WALK = 256  # columns; a walk's stack is cubic in them.

Task: TypeAlias = "Region | Subtree"


def subsets_path(
    problem: Problem,
    rules: Rules,
    judge: Judge,
    *,
    n_best: int,
    all_sizes: bool,
    time_limit: float | None,
) -> Path:
    deadline = time.monotonic() + (math.inf if time_limit is None else time_limit)
    record = Record(problem, rules, n_best)
    root = Region(rules.include, [t for t in range(len(problem.terms)) if t not in rules.include])
    goal = judge if isinstance(judge, Formula) else None
    goals = [goal, None] if goal and all_sizes else [goal]
    with one_blas_thread():
        proven, seeds = 0, _seeds(record, deadline)
        # The goal's own best lies near where the forward path peaks, and needs no other seeds.
        scores = [np.inf]
        for factor in seeds if goal else ():
            assert goal is not None
            if len(factor.terms) >= rules.least:
                scores.append(goal.formula(np.array([factor.rss]), np.array([factor.rank]))[0])
            if len(scores) - np.nanargmin(scores) > 2 + n_best:
                break
        for aim in goals:
            if aim is None:
                deque(seeds, maxlen=0)
            record.aim(aim)
            if not _explore(root, record, deadline):
                break
            proven += 1

    best = record.best()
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


def _seeds(record: Record, deadline: float) -> Iterator[Factor]:
    """Record the forward path, a model at a time, then the backward: early bounds cut most."""
    problem, rules = record.problem, record.rules
    factor = Factor(problem, rules.include)
    record.offer(factor.terms, factor)
    while len(factor.terms) < rules.most and len(terms := rules.addable(factor.terms)):
        moves = factor.additions(terms)
        gains = (factor.rss - moves.rss) / np.maximum(moves.rank - factor.rank, 1)
        gains[(moves.rank >= rules.df) | (moves.rank == factor.rank)] = -1
        late = time.monotonic() > deadline + 1 and len(factor.terms) >= rules.least
        if gains.max() < 0 or late:
            break
        factor.add([int(terms[np.argmax(gains)])])
        record.offer(factor.terms, factor)
        yield factor
    if problem.widths.sum() < min(rules.df, _MAX_WALK):
        factor.become(range(len(problem.terms)))
        while len(terms := rules.droppable(factor.terms)):
            moves = factor.removals(terms)
            losses = (moves.rss - factor.rss) / np.maximum(factor.rank - moves.rank, 1)
            factor.drop(int(terms[np.argmin(losses)]))
            record.offer(factor.terms, factor)


def _explore(root: "Region", record: Record, deadline: float) -> bool:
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
            for more in task.run(record, share=tasks.qsize() < workers - 1):
                tasks.put(more)
            tasks.task_done()
            if not tasks.unfinished_tasks:
                finish()

    with ThreadPoolExecutor(workers) as pool, progress("Proving", "checks") as advance:
        try:
            running = [pool.submit(work) for _ in range(workers)]
            # Short waits keep this thread free to see Ctrl-C.
            while not (done := wait(running, 0.05, FIRST_EXCEPTION).done) and not stop.is_set():
                advance(1)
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

    def run(self, record: Record, share: bool) -> list[Task]:
        problem, rules = record.problem, record.rules
        room = rules.most - len(self.fixed)
        if room < 0 or len(self.fixed) + len(self.free) < rules.least:
            return []
        factor = Factor(problem, self.fixed)
        record.offer(self.fixed, factor)
        if not room or not self.free or record.limits()[factor.rank + 1 :].max(initial=-1) < 0:
            return []

        # Columns that the fixed terms explain play no further part.
        columns = problem.columns(self.free)
        term_of = np.repeat(self.free, problem.widths[self.free])
        live = factor.independent(columns)
        columns, term_of = columns[live], term_of[live]
        free, widths = np.unique(term_of, return_counts=True)
        if not len(free):
            return []
        region = Region(self.fixed, sorted(set(rules.with_parents(free.tolist())) - {*self.fixed}))
        if len(region.free) > len(free):  # A parent that adds nothing itself.
            return region._split(min({*region.free} - {*free.tolist()}), rules)

        moves = factor.additions(free)
        hopeful = np.flatnonzero(moves.rss <= record.limits()[moves.rank])
        for index in hopeful[np.argsort(moves.rss[hopeful])]:
            if moves.rss[index] <= record.limits()[moves.rank[index]]:
                record.offer([*self.fixed, int(free[index])])
        if room == 1:
            return []
        residuals = factor.rotated[factor.rank :, columns]
        residuals /= np.linalg.norm(residuals, axis=0)
        if room == 2 and len(free) == len(columns):
            _offer_pairs(record, factor, free, residuals)
            return []

        suspects = np.ones(len(free), bool) if room > 2 else widths >= min(widths.max(), 2)
        few_of_many = room == 2 or (room <= 4 and len(columns) > 64)
        if not few_of_many and len(columns) < min(rules.df - factor.rank, _MAX_WALK):
            whole = Factor(
                Problem(
                    factor.rotated[factor.rank :, np.append(columns, -1)],
                    factor.tolerance(np.append(columns, -1)),
                    [np.arange(len(columns))],
                ),
                [0],
            )
            limits = record.limits()[factor.rank + 1 : factor.rank + whole.rank + 1]
            if whole.rss > limits.max(initial=-1):
                return []
            vif = _inflation(residuals)
            vif[whole.aliased] = np.inf
            if vif.max() <= _MAX_VIF:
                record.offer(self.fixed + region.free)
                return [Subtree.of(region, factor.rank, whole, term_of, vif.max(), rules)]
            suspects = np.isin(free, term_of[vif > _MAX_VIF])
        return region._split(int(free[suspects][np.argmin(moves.rss[suspects])]), rules)

    def _split(self, term: int, rules: Rules) -> list[Task]:
        without = [t for t in self.free if t != term and term not in rules.parents[t]]
        fixed = rules.with_parents([*self.fixed, term])
        return [Region(self.fixed, without), Region(fixed, sorted({*self.free} - {*fixed}))]


def _inflation(unit_columns: Array) -> Array:
    """Variance inflation factors, which a ridge caps at well above the walk's limit."""
    gram = unit_columns.T @ unit_columns + np.eye(unit_columns.shape[1]) * 1e-3 / _MAX_VIF
    return np.asarray(lapack.dpotri(lapack.dpotrf(gram)[0])[0].diagonal().copy())


@np.errstate(all="ignore")
def _offer_pairs(record: Record, factor: Factor, terms: Array, unit_columns: Array) -> None:
    """Weigh every pair of single-column terms at once, and offer those that might do."""
    rank, rss, floor = factor.rank + 2, factor.rss, factor.floor()
    c = factor.rotated[factor.rank :, -1] @ unit_columns
    for start in range(0, len(terms) if rank < len(record.limits()) else 0, 128):
        rows = slice(start, start + 128)
        r = unit_columns[:, rows].T @ unit_columns[:, start:]
        apart = 1 - r * r
        after = rss - c[rows, None] ** 2 - (c[start:] - r * c[rows, None]) ** 2 / apart
        after = np.where(apart > 1e-12, after - 1e-12 * rss / apart, 0)  # Less its rounding.
        left, right = np.nonzero(np.triu(after <= record.limits(floor=floor)[rank], 1))
        for index in np.argsort(after[left, right]):
            if after[left[index], right[index]] > record.limits(floor=floor)[rank]:
                break
            record.offer(
                [*factor.terms, *terms[[start + left[index], start + right[index]]].tolist()]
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
        cls, region: Region, rank: int, whole: Factor, term_of: Array, vif: float, rules: Rules
    ) -> "Subtree":
        from polars_fsel.fitting.search.branch import Walk

        free, root = region.free, whole.inverse()
        takes = np.eye(len(free), dtype=bool)
        for child, term in enumerate(free):
            takes[[free.index(p) for p in rules.parents[term] if p in free], child] = True
        local = np.searchsorted(free, term_of)
        fixed = len(region.fixed)
        sizes = rules.least, rules.most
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
        reachable = ways[max(rules.least - fixed, 0) : rules.most - fixed + 1].any(axis=0)
        reachable = np.append(np.zeros(rank, bool), reachable)
        return cls(region, walk, reachable, 1e-9 + 100 * EPSILON * vif, 100 * whole.floor())

    def run(self, record: Record, share: bool) -> list[Task]:
        limits = record.limits(self.slack, self.floor)[: len(self.reachable)]
        lacks = self.walk.advance(np.where(self.reachable, limits, -np.inf))
        if lacks is not None:
            record.offer(self.region.fixed + np.array(self.region.free)[~lacks].tolist())
        if self.walk.level < 0:
            return []
        other = self.walk.split() if share and lacks is None else None
        return [self] if other is None else [self._replace(walk=other), self]
