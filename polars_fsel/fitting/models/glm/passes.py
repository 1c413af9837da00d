"""Passes over some blocks of rows: over chunks that are held, or else by a scan."""

import copy
import math
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from itertools import product
from typing import Protocol

from polars_fsel.core.errors import reordered
from polars_fsel.scan.batch import Batch, checksum_of
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import Sums, TaskReducer, add_sums
from polars_fsel.scan.sampling import RandomRows, Shares
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter
from polars_fsel.scan.threads import thread_count, threaded

_SAMPLE_CELLS = 8_000_000
_CHUNK_ROWS = 10_000
_THREADED_WORK = 2_000_000  # Fewer multiplications than this do not repay the handover.


class Encoder[C](Protocol):
    @property
    def columns(self) -> list[str]: ...

    @property
    def width(self) -> int: ...

    def __call__(self, batch: Batch) -> C: ...


@dataclass(frozen=True, eq=False)
class Blocks:
    """The usable rows of a source that a splitter puts in these blocks."""

    source: Source
    splitter: Splitter
    labels: frozenset[str]
    _checksum: list[int] = field(default_factory=list, init=False)

    def scan[C, R](
        self, encoder: Encoder[C], work: Callable[[C], R], merge: Callable[[R, R], R]
    ) -> R:
        result, checksum = scan(self.source, _PassReducer(self, encoder, work, merge))
        self._checksum[:] = self._checksum or [checksum]
        if checksum != self._checksum[0]:
            raise reordered()
        assert result is not None
        return result


class _PassReducer[C, R](TaskReducer[tuple[R | None, int], tuple[R | None, int]]):
    """The merged work on each chunk, and a checksum that tells one set of rows from another."""

    def __init__(
        self,
        blocks: Blocks,
        encoder: Encoder[C],
        work: Callable[[C], R],
        merge: Callable[[R, R], R],
    ) -> None:
        self._splitter, self._labels = blocks.splitter, blocks.labels
        self._encoder, self._work, self._merge = encoder, work, merge
        self.needs_positions = blocks.splitter.by_position
        source = blocks.source
        checked = self.needs_positions and not source.is_in_memory
        self._checked = [*source.required, *source.features[:2]] if checked else []
        self.columns = [*encoder.columns, *blocks.splitter.columns, *self._checked]

    def empty(self) -> tuple[R | None, int]:
        return None, 0

    def tasks(self, batch: Batch, total: object) -> Iterator[Callable[[], tuple[R | None, int]]]:
        rows = self._splitter.only(batch, self._labels)
        for piece in rows.pieces(
            min(max(2_000_000 // max(self._encoder.width, 1), 512), _CHUNK_ROWS)
        ):
            yield partial(self._reduce_piece, piece)

    def _reduce_piece(self, piece: Batch) -> tuple[R | None, int]:
        checksum = sum(checksum_of(piece.column(name)) for name in self._checked)
        return self._work(self._encoder(piece)), checksum

    def merge(
        self, total: tuple[R | None, int], later: tuple[R | None, int]
    ) -> tuple[R | None, int]:
        ours, theirs = total[0], later[0]
        both = theirs if ours is None else ours if theirs is None else self._merge(ours, theirs)
        return both, total[1] + later[1]


class Passes[C]:
    """`encoder(terms)` makes chunks with at least those terms; with None, all, to be held."""

    def __init__(
        self,
        blocks: Blocks,
        encoder: Callable[[Collection[int] | None], Encoder[C]],
        n: int,
        *,
        hold: bool,
    ) -> None:
        self._blocks, self._encoder, self._n = blocks, encoder, n
        self._change: Callable[[C], C] | None = None
        self.chunks: list[C] | None = None
        if hold:  # The rows are in memory, so an executor could only send them back.
            local = replace(blocks, source=replace(blocks.source, executor=None))
            self.chunks = local.scan(encoder(None), _listed, list.__add__)

    @cached_property
    def sample(self) -> Passes[C] | None:
        """A share of the rows, held, if they are so many that a share says much.

        Unless all are held it costs a scan, and ignores the blocks: it is only for first guesses.
        """
        other, source = copy.copy(self), self._blocks.source
        if self.chunks is not None:
            other.chunks = self.chunks[5::10]
            return other if len(self.chunks) >= 20 else None
        encoder = self._encoder(None)
        stride = self._n * (encoder.width + len(encoder.columns)) // _SAMPLE_CELLS
        if stride < 2:
            return None
        source = source.in_memory(
            scan(source, RandomRows(source, encoder.columns, Shares(1 / stride))).rows
        )
        return Passes(
            Blocks(source, Splitter(), frozenset()), self._encoder, self._n // stride, hold=True
        )

    def changed(self, change: Callable[[C], C], terms: Collection[int]) -> Passes[C]:
        """The same rows, with each chunk of these terms changed as it is used."""
        other = copy.copy(self)
        other._change, other._encoder = change, lambda _: self._encoder(terms)
        return other

    def run(
        self,
        works: Sequence[Callable[[C], Sums]],
        terms: Callable[[], Collection[int]],
        cost: float = math.inf,
        merge: Callable[[Sums, Sums], Sums] = add_sums,
    ) -> list[Sums]:
        """Each work's sums over all chunks, in one pass. `cost` is about its multiplications."""
        if self.chunks is None:
            each = partial(_each, self._change, works)
            return self._blocks.scan(self._encoder(terms()), each, partial(_merge_each, merge))
        shares = min(-(-2 * thread_count() // len(self.chunks)), len(works))
        totals: dict[int, list[Sums]] = {}

        def work(task: tuple[C, int]) -> tuple[int, list[Sums]]:
            return task[1], _each(self._change, works[task[1] :: shares], task[0])

        def keep(done: tuple[int, list[Sums]]) -> None:
            share, sums = done
            totals[share] = _merge_each(merge, totals[share], sums) if share in totals else sums

        tasks = product(self.chunks, range(shares))
        if cost < _THREADED_WORK:
            for task in tasks:
                keep(work(task))
        else:
            threaded(work, tasks, keep)
        return [totals[index % shares][index // shares] for index in range(len(works))]


def _listed[C](chunk: C) -> list[C]:
    return [chunk]


def _each[C](
    change: Callable[[C], C] | None, works: Sequence[Callable[[C], Sums]], chunk: C
) -> list[Sums]:
    chunk = chunk if change is None else change(chunk)
    return [work(chunk) for work in works]


def _merge_each(
    merge: Callable[[Sums, Sums], Sums], total: list[Sums], later: list[Sums]
) -> list[Sums]:
    return list(map(merge, total, later, strict=True))
