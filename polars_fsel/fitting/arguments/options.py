"""The options that all model calls share, and the terms that a call's arguments name."""

from collections.abc import Callable, Mapping, Sequence
from inspect import signature
from itertools import combinations
from typing import Literal, TypedDict

import polars as pl

from polars_fsel.core.arguments import as_list, display_name, pick, schema_of
from polars_fsel.core.columns import NUMERIC, Frame, IntoColumn, require_kind
from polars_fsel.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    ColumnTypeError,
    LimitError,
    check_choice,
    check_count,
    check_number,
    nearest,
)
from polars_fsel.scan.resolve import MAX_COLUMNS, resolve
from polars_fsel.scan.source import Source
from polars_fsel.stats.products.terms import (
    MAX_LEVELS,
    Interaction,
    IntoTerms,
    ModelSpec,
    Term,
    Variable,
    with_parents,
)


class ScanOptions(TypedDict, total=False):
    """Keyword options that decide what is read. Every model call takes them.

    weights: a column of weights, as in R's `lm`.
    intercept: True. Without one, TSS is uncentred.
    interactions: False. True offers every pair of features as well.
    missing: "indicator" keeps rows with gaps in their features; "drop" keeps complete rows.
    max_levels: 256. Text with more levels is set aside, unless it is named.
    folds: how many folds (10, where they are needed), or a column of fold ids.
    groups: a column whose groups each stay in one fold.
    seed: 0. It decides the folds and a held-out share.
    engine: "blas", "polars" (native expressions alone), or "auto".
    """

    weights: IntoColumn | None
    intercept: bool
    interactions: bool
    missing: Literal["indicator", "drop"]
    max_levels: int
    folds: int | IntoColumn | None
    groups: IntoColumn | None
    seed: int
    engine: Literal["auto", "blas", "polars"]


class ModelOptions(ScanOptions, total=False):
    """The `ScanOptions`, and those of the criteria.

    validation: rows to hold out: a frame, a Boolean column, or a share.
    sigma2: σ̂² for Cp and its kin, in place of the full model's.
    """

    validation: Frame | IntoColumn | float | None
    sigma2: float | None


def is_column(value: object) -> bool:
    return isinstance(value, str | pl.Expr)


def check_options(
    options: ModelOptions | ScanOptions, function: Callable[..., object], kind: type = ModelOptions
) -> None:
    """Check the options that `function` was given beyond its own."""
    for name in options.keys() - kind.__annotations__.keys():
        hint = nearest(name, [*list(signature(function).parameters)[1:-1], *kind.__annotations__])
        if name == "group_by":  # `groups` is near in spelling, but means something else.
            hint = "For a model of each group, run it on each frame of `partition_by`."
        raise ArgumentTypeError(f"there is no option `{name}`. {hint}")
    given: Mapping[str, object] = options
    check_choice("missing", options.get("missing", "indicator"), ("indicator", "drop"))
    check_choice("engine", options.get("engine", "auto"), ("auto", "blas", "polars"))
    check_count("max_levels", options.get("max_levels", MAX_LEVELS), 1)
    check_count("seed", options.get("seed", 0))
    for name in ("intercept", "interactions"):
        if not isinstance(given.get(name, True), bool):
            raise ArgumentTypeError(f"`{name}` must be True or False; got {given[name]!r}")
    folds, held, sigma2 = options.get("folds"), given.get("validation"), given.get("sigma2")
    if not is_column(folds):
        check_count("folds", folds, 2, optional=True)  # type: ignore[arg-type]
    elif options.get("groups") is not None:
        raise ArgumentError("give a column for `folds` or for `groups`, not both")
    if not is_column(held) and not isinstance(held, pl.DataFrame | pl.LazyFrame):
        check_number("validation", held, 0, 1, optional=True)  # type: ignore[arg-type]
    check_number("sigma2", sigma2, 1e-300, optional=True)  # type: ignore[arg-type]


def as_terms(items: object, schema: Mapping[str, pl.DataType]) -> list[object]:
    """Arguments as a list, with the names that results show read back into terms."""
    terms = as_list(items)
    for index, item in enumerate(terms):
        if isinstance(item, str) and item not in schema:
            parts = [part.strip("`") for part in item.split(":")]
            if item.strip("`") in schema:
                terms[index] = item.strip("`")
            elif all(part in schema for part in parts):
                terms[index] = Interaction(tuple(parts))
    return terms


def find_terms(
    items: object, schema: Mapping[str, pl.DataType], computed: Mapping[str, pl.Expr]
) -> list[tuple[Term, bool]]:
    """The terms that arguments stand for, each with whether it was named."""
    found: list[tuple[Term, bool]] = []
    for item in as_terms(items, schema):
        picks = pick(item.columns if isinstance(item, Interaction) else item, schema)
        names = [display_name(column, computed) or column.name for column in picks]
        if not isinstance(item, Interaction):
            found += [((name,), c.named) for name, c in zip(names, picks, strict=True)]
        elif len(set(names)) == len(item.columns) == len(names):
            found.append((tuple(names), True))
        else:
            raise ArgumentError(
                f"an interaction takes different, single columns; got {names}. "
                "For a square, use `pl.col(name) ** 2`"
            )
    return found


def specify(
    frame: Frame,
    target: IntoColumn | None,
    features: IntoTerms | None,
    options: ModelOptions | ScanOptions,
    also: Sequence[object] = (),
) -> tuple[Source, ModelSpec]:
    """Resolve a model call. `also` has terms to add to the features."""
    schema, given = schema_of(frame), dict(options)
    listed, also = as_terms(features, schema), as_terms(also, schema)
    products = [item for item in listed + also if isinstance(item, Interaction)]
    roles = {
        role: given[role]
        for role in ("weights", "folds", "groups", "validation")
        if is_column(given.get(role))
    }

    def flat(items: list[object]) -> list[IntoColumn]:
        return [c for i in items for c in (i.columns if isinstance(i, Interaction) else [i])]  # type: ignore[misc]

    # A name that only an expression among the features defines is found by `find_terms` later.
    later = [c for c in flat(also) if not isinstance(c, str) or c in schema or features is None]
    source = resolve(frame, target, None if features is None else flat(listed), also=later, **roles)  # type: ignore[arg-type]
    source.require_target_apart()
    _check_roles(source)

    terms: list[Term] = [(name,) for name in source.features]
    terms += [term for term, _ in find_terms(products, schema, source.computed)]
    if options.get("interactions"):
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
        options.get("missing", "indicator"),
        options.get("max_levels", MAX_LEVELS),
        options.get("intercept", True),
        source.unsuited_reasons(),
    )
    return source, spec


def _check_roles(source: Source) -> None:
    for role, names in source.roles.items():
        if len(names) != 1:
            raise ArgumentError(f"`{role}` must be one column; got {len(names)}")
        dtype = source.dtypes[names[0]]
        if role == "weights":
            require_kind(names[0], dtype, NUMERIC, "the weights column")
        if role == "folds" and dtype == pl.Duration:
            raise ColumnTypeError(
                f"the folds column {names[0]!r} is {dtype}; cast it to an integer"
            )
        if role == "validation" and dtype != pl.Boolean:
            raise ColumnTypeError(f"the validation column {names[0]!r} is {dtype}, not Boolean")
