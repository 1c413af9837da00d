"""The cross-products of a model call, with its folds and its rule for missing values."""

from concurrent.futures import Executor
from dataclasses import replace
from typing import Unpack

import numpy as np

from polars_fsel.core.columns import Data, IntoColumn
from polars_fsel.core.errors import DataError
from polars_fsel.core.limits import check_square
from polars_fsel.core.numerics import best_first
from polars_fsel.fitting.arguments.curves import with_knots
from polars_fsel.fitting.arguments.descriptions import with_scan_options
from polars_fsel.fitting.arguments.options import Options, ScanOptions
from polars_fsel.fitting.arguments.specify import specify
from polars_fsel.fitting.arguments.terms import IntoTerms
from polars_fsel.results.model import DroppedRows
from polars_fsel.scan.census import Census
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import FoldColumn, GroupFolds, HeldOutShare, NumberedFolds, Splitter
from polars_fsel.scan.time_folds import TimeFolds
from polars_fsel.stats.products.compute import scan_products
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import require_two_classes
from polars_fsel.stats.products.folds import Fold, stacked
from polars_fsel.stats.products.terms import ModelSpec


@with_scan_options
def cross_products(
    frame: Data,
    target: IntoColumn,
    features: IntoTerms | None = None,
    *,
    executor: Executor | None = None,
    **options: Unpack[ScanOptions],
) -> CrossProducts:
    """Reduce the rows to the sums of products that least squares works from.

    With `folds`, `groups` or `order_by` the sums are kept by fold, for "cv" and `validate`.

    One scan. A second refines the sums if the columns are so nearly dependent that digits were
    lost, as with the interaction of a number and a categorical. `missing="drop"` repeats this once
    it has found gaps; `groups`, `order_by` and curves first read their columns, as parts with
    numbered folds first count their rows; and `engine="polars"` first looks for levels and gaps.

    Parameters
    ----------
    frame
        A DataFrame, a LazyFrame, or a list of parts.

    Returns
    -------
    `CrossProducts`, which can be added together, stored, and given to any fit or search.

    Examples
    --------
    >>> df = pl.DataFrame({"x": [1, 2, 3, 4, 5, 6], "y": [1, 3, 2, 5, 4, 6]})
    >>> df[:2].fsel.cross_products("y") + df[2:].fsel.cross_products("y")
    CrossProducts('y' on 'x'; 6 rows)
    """
    parsed = Options.parse(options, cross_products, ScanOptions)
    source, spec = specify(frame, target, features, parsed, executor=executor)
    folded = parsed.folds is not None or not source.roles.keys().isdisjoint({"groups", "order_by"})
    splitter = splitter_for(source, parsed, folded=folded)
    spec = with_knots(source, spec, splitter)
    check_square(len(spec.terms), splitter.least_blocks)
    _, products, _ = scan_usable(source, spec, splitter, parsed.engine)
    require_two_classes(products)
    if products.n > len(spec.terms):
        return products
    # With so few rows a factor is the rows themselves, which these must not hold.
    folds = {k: Fold(f.n, stacked([f.factor], rotate=True)) for k, f in products.folds.items()}
    return replace(products, folds=folds)


def splitter_for(source: Source, options: Options, *, folded: bool) -> Splitter:
    """The folds, if `folded`, and any held-out share. Groups and times cost a scan."""
    roles, share, folds = source.roles, options.validation_share, Splitter()
    if "order_by" in roles and (folded or share is not None):
        return TimeFolds.of(
            source, roles["order_by"][0], options.fold_count * folded, share, options.gap
        )
    if folded and "folds" in roles:
        folds = FoldColumn(roles["folds"][0])
    elif folded and "groups" in roles:
        folds = GroupFolds.of(source, roles["groups"][0], options.fold_count, options.seed)
    elif folded:
        folds = NumberedFolds(options.fold_count, options.seed)
    return folds if share is None else HeldOutShare(folds, share, options.seed)


def scan_usable(
    source: Source, spec: ModelSpec, splitter: Splitter, engine: str
) -> tuple[Census, CrossProducts, DroppedRows | None]:
    """`scan_products`, where a column that is set aside costs no rows under `missing="drop"`."""
    census, products = scan_products(source, replace(spec, missing="indicator"), splitter, engine)
    if spec.missing == "indicator":
        return census, products, None
    set_aside = products.set_aside()
    gaps = {name: parts[None] for name, parts in products.parts.items() if parts.get(None)}
    unread = {n: why for n, why in set_aside.items() if n in gaps or n in products.spec.set_aside}
    gaps = {name: weight for name, weight in gaps.items() if name not in set_aside}
    if not gaps:
        products = products.without(unread)
        return census, replace(products, spec=replace(products.spec, missing="drop")), None

    _, complete = scan_products(source.with_census(census), spec.without(unread), splitter, engine)
    names = list(gaps)
    worst = [names[i] for i in best_first(-np.array([*gaps.values()]), 0)]
    if complete.n < products.n / 2:
        shares = ", ".join(f"{name!r} ({gaps[name] / products.weight:.0%})" for name in worst[:8])
        raise DataError(
            f'missing="drop" would keep only {complete.n:,} of {products.n:,} rows. Most often '
            f'missing: {shares}. Leave those columns out, or use missing="indicator"'
        )
    return census, complete, DroppedRows(products.n - complete.n, worst)
