"""From a call's arguments to its columns, before any row is read."""

from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace

import polars as pl

from polars_fsel.core.arguments import Pick, display_name, pick, schema_of, spelling
from polars_fsel.core.columns import (
    ANY_KIND,
    KINDS,
    Data,
    IntoColumn,
    IntoColumns,
    Kind,
    require_kind,
    roots_of,
    unused_name,
)
from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, DataError, LimitError
from polars_fsel.core.limits import MAX_COLUMNS
from polars_fsel.scan.parts import common_schema, conform, naming_part, parts_of
from polars_fsel.scan.source import Source


def resolve(
    data: Data,
    target: IntoColumn | None,
    features: IntoColumns | None,
    *,
    kinds: Sequence[Kind] = ANY_KIND,
    target_kinds: Sequence[Kind] | None = ANY_KIND,
    also: Sequence[IntoColumn] = (),
    group_by: IntoColumns | None = None,
    unreserved: Collection[str] = (),
    roles: Mapping[str, IntoColumn] | None = None,
    executor: Executor | None = None,
) -> Source:
    """Check and name the target, the features, and the columns in other `roles`.

    `also` names features beyond `features`. `target_kinds=None` makes the target optional.
    The columns of the `unreserved` roles are features all the same.
    """
    schema = common_schema(data)
    if executor is not None and not callable(getattr(executor, "submit", None)):
        raise ArgumentTypeError(
            f"`executor` must be a `concurrent.futures.Executor`; got {type(executor).__name__}"
        )
    if not isinstance(target, str | pl.Expr | None):
        raise ArgumentTypeError(
            f"`target` is the name of one of the frame's columns, or an expression; got a "
            f"{type(target).__name__}. Add its values to the frame with `with_columns`"
        )
    targets = pick(target, schema)
    if len(targets) != 1 and (target is not None or target_kinds is not None):
        raise ArgumentError(f"`target` must be one column; got {len(targets)}")
    for column in targets:
        require_kind(column.name, column.dtype, target_kinds or ANY_KIND, "the target")
    role_picks = {role: pick(items, schema) for role, items in (roles or {}).items()}
    if grouping := pick(group_by, schema):
        role_picks["group_by"] = grouping
    others = targets + [column for columns in role_picks.values() for column in columns]
    for role, columns in role_picks.items():
        for column in columns:
            require_kind(column.name, column.dtype, ANY_KIND, f"the `{role}` column")
    # A feature that weights or a hold-out rule are computed from is still a feature.
    rules = [c for role in ("weights", "validation") for c in role_picks.get(role, [])]
    free = [c for c in rules if c.expression is not None]
    free += [c for role in unreserved for c in role_picks.get(role, [])]
    keys = [c for c in others if not any(c is column for column in free)]
    reserved = set(roots_of(column.given for column in keys))

    picks = pick(features, schema, reserved) + pick(also, schema, reserved)
    picks = [c for c in picks if c.named or reserved.isdisjoint(roots_of([c.given]))]
    for column in picks:
        if column.named:
            require_kind(column.name, column.dtype, kinds, "feature")
    defaults = [name for name in schema if name not in reserved] if features is None else []

    # An expression keeps the name that Polars gives it, unless another column of the call has it.
    taken = {*defaults, *(c.name for c in others + picks if c.expression is None)}
    computed: dict[str, pl.Expr] = {}
    dtypes = dict(schema)

    def take(column: Pick) -> str:
        name = display_name(column, computed)
        if name is None:
            assert column.expression is not None
            name = column.name
            if name in taken:
                name = unused_name(spelling(column.expression), taken)
            taken.add(name)
            computed[name], dtypes[name] = column.expression, column.dtype
        return name

    target_name = take(targets[0]) if targets else None
    role_names = {role: list(dict.fromkeys(map(take, c))) for role, c in role_picks.items()}
    names = [take(column) for column in picks]
    named = frozenset(name for name, column in zip(names, picks, strict=True) if column.named)
    names = list(dict.fromkeys(defaults + names)) if names else defaults
    unfit = {kind for kind in set(map(type, dtypes.values())) if KINDS.get(kind) not in kinds}
    unsuited = [name for name in names if type(dtypes[name]) in unfit] if unfit else []
    suited = [name for name in names if type(dtypes[name]) not in unfit] if unfit else names
    if len(suited) > MAX_COLUMNS:
        raise LimitError(
            f"{len(suited):,} features are past the limit of {MAX_COLUMNS:,}. "
            "Score them in blocks with `features=`, and keep the best of each"
        )
    parts = tuple(parts_of(data))
    source = Source(
        parts, dtypes, target_name, suited, schema, named, computed, role_names, unsuited, executor
    )
    if len(parts) > 1:
        source = _with_common_types(source, schema)
    if computed:
        added = [expression.alias(name) for name, expression in computed.items()]
        source = source.map_parts(lambda part: part.with_columns(added))
    return source


def _with_common_types(source: Source, schema: dict[str, pl.DataType]) -> Source:
    """Make sure that the parts give what they would give joined end to end."""
    for name in source.computed:
        if not source.is_row_by_row(name):
            raise DataError(
                f"the expression for {name!r} depends on other rows, as a mean or a rank does, so "
                "it would differ from part to part. Write its constants out"
            )
    keys = [name for names in source.roles.values() for name in names]
    used, parts = source.roots(*source.features, *source.required, *keys), []
    for index, part in enumerate(source.parts):
        with naming_part(index, len(source.parts)):
            parts.append(conform(part, {name: schema[name] for name in used}))
    # A column that the call skips need not match, and is then not looked at.
    schemas = [schema_of(part) for part in parts] if source.unsuited else []
    alike = [n for n in source.unsuited if all(own.get(n) == schema.get(n) for own in schemas)]
    return replace(source, parts=tuple(parts), unsuited=alike)
