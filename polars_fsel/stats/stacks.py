"""Held groups of one size as a stack of matrices, which NumPy multiplies in one call."""

from collections.abc import Callable, Sequence

import numpy as np

from polars_fsel.core.columns import floats
from polars_fsel.core.numerics import Array
from polars_fsel.scan.collect import Collect
from polars_fsel.scan.driver import scan
from polars_fsel.scan.source import Source
from polars_fsel.scan.threads import threaded
from polars_fsel.stats.origins import zero_gaps

_STACK_CELLS = 250_000  # In the products of a stack.


def map_stacks[R](
    source: Source, names: Sequence[str], work: Callable[[Array], R]
) -> list[tuple[slice, R]]:
    """Runs of a source's held groups, each with `work` on its values by (group, column, row)."""
    assert source.held is not None
    rows = scan(source, Collect(source, names))
    columns = [floats(rows.column(name)) for name in names]

    def of_block(block: tuple[slice, slice]) -> tuple[slice, R]:
        groups, span = block
        values = np.array([column[span] for column in columns])
        return groups, work(
            values.reshape(len(names), groups.stop - groups.start, -1).swapaxes(0, 1)
        )

    results: list[tuple[slice, R]] = []
    if names:
        threaded(of_block, source.held.blocks(_STACK_CELLS // len(names) ** 2), results.append)
    return results


@np.errstate(all="ignore")
def means_of(stack: Array) -> Array:
    """Of the values that are present, by (group, column, 1); 0 where there is no finite mean."""
    means = np.einsum("...j->...", stack) / stack.shape[-1]
    if np.isnan(means).any():
        filled = stack.copy()
        counts = stack.shape[-1] - np.count_nonzero(zero_gaps(filled), axis=-1)
        means = np.einsum("...j->...", filled) / counts
    return np.where(np.isfinite(means), means, 0)[..., None]
