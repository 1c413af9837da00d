"""From a model call's arguments to the columns that it reads and the terms that it offers."""

import re
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import timedelta
from itertools import combinations

import polars as pl

from polars_fsel.core.columns import INTEGERS, NUMERIC, Data, IntoColumn, require_kind
from polars_fsel.core.errors import ArgumentError, ColumnTypeError, LimitError
from polars_fsel.core.limits import MAX_COLUMNS
from polars_fsel.fitting.arguments.curves import with_curves
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.arguments.terms import (
    Interaction,
    IntoTerms,
    as_terms,
    columns_of,
    find_terms,
    with_parents,
)
from polars_fsel.scan.parts import common_schema
from polars_fsel.scan.resolve import resolve
from polars_fsel.scan.source import Source
from polars_fsel.scan.time_folds import Gap
from polars_fsel.stats.products.terms import ModelSpec, Term, Variable


def specify(
    frame: Data,
    target: IntoColumn | None,
    features: IntoTerms | None,
    options: Options,
    also: Sequence[object] = (),
    executor: Executor | None = None,
) -> tuple[Source, ModelSpec]:
    """Resolve a model call. `also` has terms to add to the features."""
    schema = common_schema(frame)
    listed, also = as_terms(features, schema), as_terms(also, schema)
    products = [item for item in listed + also if isinstance(item, Interaction)]

    def flat(items: list[object]) -> list[IntoColumn]:
        return [column for item in items for column in columns_of(item)]

    # A name that only an expression among the features defines is found by `find_terms` later.
    later = [c for c in flat(also) if not isinstance(c, str) or c in schema or features is None]
    source = resolve(
        frame,
        target,
        None if features is None else flat(listed),
        also=later,
        roles=options.columns,
        unreserved=["order_by"] * options.time_is_feature,
        executor=executor,
    )
    source.require_target_apart()
    _check_roles(source, options)

    terms: list[Term] = [(name,) for name in source.features]
    terms += [term for term, _ in find_terms(products, schema, source.computed)]
    if options.interactions:
        if (count := len(source.features) * (len(source.features) + 1) // 2) > MAX_COLUMNS:
            raise LimitError(
                f"`interactions=True` would make {count:,} terms; the limit is {MAX_COLUMNS:,}. "
                "Narrow the features first, or list the interactions"
            )
        terms += combinations(source.features, 2)
    assert source.target is not None
    spec = ModelSpec(
        source.target,
        {name: Variable.of(source, name) for name in (*source.features, source.target)},
        with_parents(terms) if len(terms) > len(source.features) else terms,
        next(iter(source.roles.get("weights", [])), None),
        options.missing,
        options.max_levels,
        options.intercept,
        source.unsuited_reasons(),
    )
    source = replace(source, exposure=next(iter(source.roles.get("exposure", [])), None))
    items = [*listed, *also]
    return source, with_curves(
        source, spec, items, all_lines=features is None, every=options.curves
    )


def _check_roles(source: Source, options: Options) -> None:
    for role, names in source.roles.items():
        if len(names) != 1:
            raise ArgumentError(f"`{role}` must be one column; got {len(names)}")
        dtype = source.dtypes[names[0]]
        if role in ("weights", "exposure"):
            require_kind(names[0], dtype, NUMERIC, f"the {role} column")
        if role == "order_by":
            _check_times(names[0], dtype, options.gap)
        if role == "folds" and dtype == pl.Duration:
            raise ColumnTypeError(
                f"the folds column {names[0]!r} is {dtype}; cast it to an integer"
            )
        if role == "validation" and dtype != pl.Boolean:
            raise ColumnTypeError(f"the validation column {names[0]!r} is {dtype}, not Boolean")


def _check_times(name: str, dtype: pl.DataType, gap: Gap) -> None:
    if not (dtype.is_temporal() or dtype in INTEGERS or dtype.is_float() or dtype == pl.UInt64):
        raise ColumnTypeError(
            f"the `order_by` column {name!r} is {dtype}, and must be dates, times or numbers. "
            "Parse text with `str.to_date`, or read it with `try_parse_dates=True`"
        )
    if not isinstance(gap, str | timedelta) or isinstance(dtype, pl.Date | pl.Datetime):
        return
    if dtype.is_temporal() or not re.fullmatch(r"\d+i", str(gap)):
        raise ColumnTypeError(
            f"a `gap` of {gap!r} needs dates, but {name!r} is {dtype}. For numbers such as years, "
            '"5i" is five of their units, and 5 is five rows'
        )
