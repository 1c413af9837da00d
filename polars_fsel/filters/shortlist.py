"""The columns that any model should get."""

from concurrent.futures import Executor
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fsel.core.columns import (
    Data,
    IntoColumn,
    IntoColumns,
    every_series,
    floats,
    without_gaps,
)
from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import DataError, check_count, infinite
from polars_fsel.core.numerics import Array, best_first
from polars_fsel.filters.report import require_two_rows, selection
from polars_fsel.filters.shortlisting import Shortlisting
from polars_fsel.results.selection import Exclusion, Selection, no_features
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.census import Census
from polars_fsel.scan.collect import IN_MEMORY_CELLS, Collect
from polars_fsel.scan.driver import count_rows, scan, scan_with_census
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.sampling import RandomRows, Shares
from polars_fsel.scan.source import Source
from polars_fsel.scan.strata import Strata
from polars_fsel.scan.threads import few_blas_threads, threaded
from polars_fsel.stats.bases import Basis, basis_width, level_basis, number_bases
from polars_fsel.stats.ranks import midranks
from polars_fsel.stats.task import Task, check_task, target_is_classes
from polars_fsel.stats.wilks import orthonormal

_MOST_ROWS = 100_000
_LEAST_ROWS = 2_000  # that a wide table is thinned to
_COUNTED_ROWS = 250_000  # So many show how common the usual value of a numeric target is.
_NEARLY_ALWAYS = 0.9
_BASIS_CELLS = 30_000_000
_BLOCK_CELLS = 200_000
_CLIPPED = 0.01  # Of a numeric target, at each end.


@documented()
def shortlist(
    frame: Data,
    target: IntoColumn,
    features: IntoColumns | None = None,
    *,
    k: int | None = None,
    task: Task = "auto",
    executor: Executor | None = None,
) -> Selection:
    """Choose the columns that a model of any kind should get, best first.

    Each step takes the column that explains most of what the chosen ones leave, as a line, a curve,
    a set of levels, or a product with another. Numbers count by their ranks, so outliers and skew
    do no harm. Near-copies and noise are left out.

    Of over 100,000 rows it takes a sample, which keeps the rare classes, or the rare values of a
    target that is nearly always the same. It costs one scan, and up to two of the target alone.

    Parameters
    ----------
    k
        How many to choose. By default, as many as the rows give evidence for.

    Returns
    -------
    A `Selection`. Its `path` has each feature's `shape`, the share of the remaining variation that
    it `explained`, and its `p_value` when it entered.

    Examples
    --------
    >>> x = pl.int_range(-50, 50)
    >>> df = pl.select(x=x, twice=2 * x, noise=x * 37 % 11, y=x**2 + x * 17 % 7)
    >>> df.fsel.shortlist("y").path.select("feature", "shape").row(0)
    ('x', 'curve')
    """
    check_count("k", k, 1, optional=True)
    source = resolve(frame, target, features, executor=executor)
    source.require_target_apart()
    check_task(source, task)
    classes = target_is_classes(source, task)
    most = min(_MOST_ROWS, max(IN_MEMORY_CELLS // (len(source.features) + 1), _LEAST_ROWS))
    census, rows = _sample(source, classes, most)
    excluded: dict[str, str | Exclusion] = {**source.set_aside(census)}
    census.refuse_misread(unless=source.unsuited)
    require_two_rows(source, census)

    names = [name for name in source.features if name not in excluded]
    width = sum(basis_width(len(census.levels[n]) if source.is_text(n) else None) for n in names)
    if rows.height > (most := max(_BASIS_CELLS // max(width, 1), _LEAST_ROWS)):
        held_rows = replace(source.in_memory(rows.rows), census=census)
        rows = _sample(held_rows, classes, most)[1]
    responses = _responses(source, rows, classes)
    with few_blas_threads(rows.height * width // 20):
        bases = _bases(source, rows, names, responses, excluded)
        if not bases:
            raise no_features({name: str(why) for name, why in excluded.items()})
        count, names, held = len(names), list(bases), list(bases.values())
        del bases
        search = Shortlisting(responses, held, list(map(source.is_text, names)), count)
        entries = search.run(k)

    chosen = [names[entry.feature] for entry in entries]
    for feature, (partner, likeness) in search.copies.items():
        if feature not in search.entries and names[partner] in chosen:
            excluded[names[feature]] = Exclusion(
                "a near-copy of a chosen feature", names[partner], likeness
            )
    path = pl.DataFrame(
        {
            "step": range(1, len(chosen) + 1),
            "feature": chosen,
            "shape": [entry.shape for entry in entries],
            "partner": [None if e.partner is None else names[e.partner] for e in entries],
            "explained": np.array([entry.explained for entry in entries]),
            "p_value": np.exp([entry.log_p for entry in entries]),
        },
        schema_overrides={
            "step": pl.Int64,
            **dict.fromkeys(("feature", "shape", "partner"), pl.String),
        },
        nan_to_null=True,
    )
    return selection("shortlist", source, replace(census, rows=rows.height), chosen, path, excluded)


def _sample(source: Source, classes: bool, most: int) -> tuple[Census, Batch]:
    """At most about so many rows, shared out so that the rare values of the target are kept."""
    shares, height = Shares(1), count_rows(source)
    if height > most and classes:
        counts = Strata.of(source, with_positions=False).counts
        shares = Shares(0, {value: most / len(counts) / n for value, n in counts.items()})
    elif height > most:
        assert source.target is not None
        stride = -(-height // _COUNTED_ROWS)
        codes, values = scan(source, Collect(source, [], stride)).classes(source.target)
        sizes = np.bincount(codes, minlength=1) * stride
        n, usual = max(int(sizes.sum()), 1), int(sizes.max())
        shares = Shares(most / n)
        if n > most and usual > _NEARLY_ALWAYS * n:  # As a claim is nearly always 0.
            mode = values[int(sizes.argmax())]
            shares = Shares(most / 2 / max(n - usual, 1), {mode: most / 2 / usual})
    return scan_with_census(source, RandomRows(source, source.features, shares), height=height)


def _responses(source: Source, rows: Batch, classes: bool) -> Array:
    """The target as orthonormal columns: its classes, or its values with the extremes pulled in."""
    assert source.target is not None
    if classes:
        responses = level_basis(rows.classes(source.target).codes, least_rows=2).columns
    else:
        values = floats(rows.column(source.target))
        if not np.isfinite(values).all():
            raise infinite(source.label(source.target))
        distinct = np.unique(values)
        low, high = np.quantile(values, [_CLIPPED, 1 - _CLIPPED], method="nearest")
        # A target that is nearly always 0 has all its news in the rest.
        values = (
            values.clip(low, high) if low < high else values.clip(*np.quantile(distinct, [0, 0.9]))
        )
        values = (values - values[0]) / max(np.ptp(values), 1e-300)
        responses = orthonormal(values[None] - values.mean())
    if not len(responses):
        raise DataError(f"the target {source.label(source.target)!r} is constant, or like an ID")
    return responses


def _bases(
    source: Source,
    rows: Batch,
    names: list[str],
    responses: Array,
    excluded: dict[str, str | Exclusion],
) -> dict[str, Basis]:
    """Of the features that vary. If they would not fit in memory, of the most related."""
    columns = every_series(rows.rows)

    def of_block(block: list[str]) -> dict[str, Basis]:
        numbers = [name for name in block if not source.is_text(name)]
        ranks = np.array([midranks(floats(columns[name])) for name in numbers]).reshape(
            len(numbers), rows.height
        )
        for index in np.flatnonzero(np.isinf(ranks).any(axis=1)):
            raise infinite(source.label(numbers[index]))
        found = dict(zip(numbers, number_bases(ranks), strict=True))
        return {
            n: found[n] if n in found else level_basis(rows.classes(n).codes, responses)
            for n in block
        }

    bases: dict[str, Basis] = {}

    def keep(found: dict[str, Basis]) -> None:
        for name, basis in found.items():
            if len(basis.columns):
                bases[name] = basis
            else:
                excluded[name] = _why_useless(columns[name])
        if sum(basis.columns.size for basis in bases.values()) > _BASIS_CELLS * 1.1:
            is_text = list(map(source.is_text, bases))
            log_p = Shortlisting(responses, list(bases.values()), is_text, len(names)).log_p_alone
            for name in np.array(list(bases), object)[best_first(log_p)[len(bases) * 2 // 3 :]]:
                del bases[name]

    step = max(_BLOCK_CELLS // rows.height, 1)
    threaded(of_block, (names[start : start + step] for start in range(0, len(names), step)), keep)
    return bases


def _why_useless(column: pl.Series) -> str:
    values = without_gaps(column).n_unique()
    return (
        "all missing" if not values else "constant" if values == 1 else "no level has enough rows"
    )
