"""Computing cross-products, from one frame or from parts."""

from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, as_completed
from contextlib import closing
from dataclasses import replace
from functools import partial, reduce
from itertools import accumulate, chain
from operator import add
from typing import TypeVar, Unpack

import numpy as np
import polars as pl

from polars_fsel.core.columns import Frame, IntoColumn
from polars_fsel.core.errors import ArgumentError, DataError, FselError
from polars_fsel.core.numerics import Array
from polars_fsel.fitting.arguments.options import Options, ScanOptions
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.scan.progress import progress
from polars_fsel.scan.source import MAX_SQUARE, Source, check_square, infinite
from polars_fsel.scan.splitters import Splitter, group_values
from polars_fsel.scan.threads import drain
from polars_fsel.stats.products.cholesky import factors
from polars_fsel.stats.products.cross_products import CrossProducts, Fold, many_levels, stacked
from polars_fsel.stats.products.encoder import Rows
from polars_fsel.stats.products.gram import (
    Preconditioner,
    Sums,
    blas_sums,
    polars_sums,
    polars_survey,
)
from polars_fsel.stats.products.terms import ONE, Key, ModelSpec

T = TypeVar("T")
R = TypeVar("R")


def cross_products(
    frame: Frame | Sequence[Frame],
    target: IntoColumn,
    features: IntoTerms | None = None,
    *,
    executor: Executor | None = None,
    **options: Unpack[ScanOptions],
) -> CrossProducts:
    """Reduce the rows to the sums of products that every fit and search works from.

    `frame` may be a list of parts, which `executor` then runs; only statistics come back.
    `folds=` keeps the sums by fold, for `cv` and `validate`. See `ScanOptions` for the rest.

    One scan. A second refines the sums if the columns are so nearly dependent that digits were
    lost, as with the interaction of a number and a categorical. `missing="drop"` repeats this
    once it has found gaps; `groups=` first reads its column, as parts with numbered folds first
    count their rows; and `engine="polars"` first looks for levels and gaps.

    >>> df = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 6]})
    >>> df[:2].fsel.cross_products("y") + df[2:].fsel.cross_products("y")
    CrossProducts('y' on 'x'; 6 rows)
    """
    parsed = Options.parse(options, cross_products, ScanOptions)
    frames = list(frame) if isinstance(frame, Sequence) else [frame]
    if not frames:
        raise ArgumentError("the list of parts is empty")
    parts = _each(lambda part: specify(part, target, features, parsed), frames, None)
    folded = parsed.folds is not None or parsed.groups is not None
    return scan_parts(parts, parsed, folded, executor, rotate=True)[0]


def scan_parts(
    parts: Sequence[tuple[Source, ModelSpec]],
    options: Options,
    folded: bool,
    executor: Executor | None = None,
    *,
    rotate: bool = False,
    square: bool = True,
    share: float | None = None,
) -> tuple[CrossProducts, Rows]:
    """The merged cross-products, and what reads the first part's rows."""
    folding = (
        folding_for([source for source, _ in parts], options, executor) if folded else Splitter()
    )
    if share is not None:
        folding = replace(folding, share=share, seed=options.seed)
    if square:
        check_square(len(parts[0][1].terms), max(folding.count, 1))
    scan = partial(scan_rows, engine=options.engine, rotate=rotate)

    def merged(missing: str, reasons: dict[str, str]) -> tuple[CrossProducts, Rows]:
        rows = [
            Rows(s, replace(spec.without(reasons), missing=missing), folding) for s, spec in parts
        ]
        if folding.column is None and folding.count and len(rows) > 1:
            starts = accumulate(_each(_count, rows, executor), initial=0)
            rows = [replace(part, offset=start) for part, start in zip(rows, starts, strict=False)]
        return reduce(add, _each(scan, rows, executor)), rows[0]

    # Columns that are set aside must not cost rows, so they are found before any row is dropped.
    products, rows = merged("indicator", {})
    if parts[0][1].missing == "indicator":
        return products, rows
    reasons = products.set_aside()
    gaps = {n: p[None] for n, p in products.parts.items() if p.get(None) and n not in reasons}
    reasons = {
        n: why
        for n, why in reasons.items()
        if products.parts.get(n, {}).get(None) or n in products.spec.set_aside
    }
    if not gaps:
        products = products.without(reasons)
        return replace(products, spec=replace(products.spec, missing="drop")), rows
    complete, rows = merged("drop", reasons)
    if complete.n < products.n / 2:
        total = products.squares[products.index[ONE]]
        worst = sorted(gaps, key=lambda name: -gaps[name])[:8]
        raise DataError(
            f'missing="drop" would keep only {complete.n:,} of {products.n:,} rows. Most often '
            f"missing: {', '.join(f'{name!r} ({gaps[name] / total:.0%})' for name in worst)}. "
            'Leave those columns out, or use missing="indicator"'
        )
    return complete, rows


def folding_for(
    sources: Sequence[Source], options: Options, executor: Executor | None = None
) -> Splitter:
    groups = _each(group_values, sources, executor) if "groups" in sources[0].roles else []
    return Splitter.of(sources[0], options.fold_count, options.seed, groups)


def _count(rows: Rows) -> int:
    return int(rows.source.frame.lazy().select(rows.usable().cast(pl.Int64).sum()).collect().item())


def _each(function: Callable[[T], R], parts: Sequence[T], executor: Executor | None) -> list[R]:
    """The results in the order of the parts. An error says which part it came from."""

    def result(index: int, get: Callable[[], R]) -> R:
        try:
            return get()
        except Exception as error:
            if len(parts) == 1:
                raise
            kind = type(error) if isinstance(error, FselError) else DataError
            raise kind(f"part {index} of {len(parts)} (from 0) failed: {error}") from error

    if executor is None:
        return [result(index, partial(function, part)) for index, part in enumerate(parts)]
    futures = {executor.submit(function, part): index for index, part in enumerate(parts)}
    try:
        with progress("Scanning", "parts", len(parts)) as advance:
            for future in as_completed(futures):
                result(futures[future], future.result)
                advance(1)
        return [future.result() for future in futures]
    finally:
        for future in futures:
            future.cancel()


def scan_rows(rows: Rows, engine: str = "auto", rotate: bool = False) -> CrossProducts:
    spec = rows.spec

    def cell_of(key: Key) -> Key:
        return tuple([atom for atom in key if spec.variables[atom[0]].text])

    def rescan(sums: Sums, preconditioner: Preconditioner) -> None:
        if engine == "polars":
            polars_sums(rows, sums, preconditioner)
        else:
            blas_sums(rows, rows.pieces(), sums, preconditioner)

    by_fold = None
    if engine == "polars":
        sums = Sums(polars_survey(rows))
        polars_sums(rows, sums)
    else:
        sums = Sums([ONE])
        with closing(rows.pieces()) as pieces:
            first, short = _first_rows(pieces, len(spec.terms))
            if short:
                by_fold = _rows_as_factors(rows, first, sums)
            else:
                check_square(len(spec.terms), max(rows.folding.count, 1))
                blas_sums(rows, chain(drain(first), pieces), sums)
        rows.source.refuse_misread()
    if by_fold is None:
        sums.forget([key for key in sums.index if any(n in rows.overflowed for n, _ in key)])
        by_fold = factors(sums, cell_of, rescan)
    elif rotate:
        by_fold = {label: stacked([factor], rotate=True) for label, factor in by_fold.items()}
    folds = {label: Fold(sums.n[label], by_fold[label]) for label in sorted(by_fold)}
    origins = dict(zip(rows.numbers, rows.origins.tolist(), strict=True))
    products = CrossProducts(spec, list(sums.index), origins, folds, rows.folding.rule)
    return (
        products.without(dict.fromkeys(rows.overflowed, many_levels(spec)))
        if rows.overflowed
        else products
    )


def _first_rows(
    pieces: Iterator[tuple[str, pl.DataFrame]], width: int
) -> tuple[list[tuple[str, pl.DataFrame]], bool]:
    """Read until there are more rows than columns. Also returns whether the rows ran out first."""
    first, height = [], 0
    for piece in pieces:
        first.append(piece)
        height += piece[1].height
        if height > width or height * width > MAX_SQUARE**2:
            return first, False
    return first, True


def _rows_as_factors(
    rows: Rows, pieces: list[tuple[str, pl.DataFrame]], sums: Sums
) -> dict[str, Array]:
    """With no more rows than columns, the rows are the smaller factor, and an exact one."""
    blocks = [(label, rows.block(piece)) for label, piece in pieces]
    places = [(sums.positions(b.dense_keys), sums.positions(b.sparse_keys)) for _, b in blocks]
    by_fold: dict[str, list[Array]] = {}
    for (label, block), (dense, levels) in zip(drain(blocks), places, strict=True):
        factor = np.zeros((len(sums.index), block.dense.shape[1]))
        factor[dense] = block.dense
        if block.sparse is not None:
            factor[levels] = block.sparse.T.toarray()
        for column in np.flatnonzero(~np.isfinite(np.einsum("ij,ij->i", factor, factor))):
            raise infinite(":".join(name for name, _ in list(sums.index)[column]))
        by_fold.setdefault(label, []).append(factor.T)
        sums.n[label] = sums.n.get(label, 0) + factor.shape[1]
    return {label: stacked(parts) for label, parts in by_fold.items()}
