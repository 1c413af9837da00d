"""From a call's arguments to its columns, before any row is read."""

import re
from collections.abc import Sequence

import polars as pl

from polars_fsel.core.arguments import Pick, display_name, pick, schema_of
from polars_fsel.core.columns import (
    ANY_KIND,
    KINDS,
    Frame,
    IntoColumn,
    IntoColumns,
    Kind,
    require_kind,
    roots_of,
    unused_name,
)
from polars_fsel.core.errors import ArgumentError, ArgumentTypeError, LimitError
from polars_fsel.scan.source import Source

MAX_COLUMNS = 100_000


def resolve(
    frame: Frame,
    target: IntoColumn | None,
    features: IntoColumns | None,
    *,
    kinds: Sequence[Kind] = ANY_KIND,
    target_kinds: Sequence[Kind] | None = ANY_KIND,
    also: Sequence[IntoColumn] = (),
    **roles: IntoColumns | None,
) -> Source:
    """Check and name the target, the features, and the columns in other `roles`.

    `also` names features beyond `features`. `target_kinds=None` makes the target optional.
    """
    schema = schema_of(frame)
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
    role_picks = {role: pick(items, schema) for role, items in roles.items()}
    others = targets + [column for columns in role_picks.values() for column in columns]
    for role, columns in role_picks.items():
        for column in columns:
            require_kind(column.name, column.dtype, ANY_KIND, f"the `{role}` column")
    # A feature that weights or a hold-out rule are computed from is still a feature.
    rules = [c for role in ("weights", "validation") for c in role_picks.get(role, [])]
    keys = [c for c in others if c.expression is None or not any(c is rule for rule in rules)]
    reserved = set(roots_of(column.given for column in keys))

    picks = pick(features, schema) + pick(also, schema)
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
                name = unused_name(_spelling(column.expression), taken)
            taken.add(name)
            computed[name], dtypes[name] = column.expression, column.dtype
        return name

    target_name = take(targets[0]) if targets else None
    role_names = {role: list(dict.fromkeys(map(take, c))) for role, c in role_picks.items()}
    names = [take(column) for column in picks]
    named = {name for name, column in zip(names, picks, strict=True) if column.named}
    names = list(dict.fromkeys(defaults + names)) if names else defaults
    unfit = {kind for kind in set(map(type, dtypes.values())) if KINDS.get(kind) not in kinds}
    unsuited = [name for name in names if type(dtypes[name]) in unfit] if unfit else []
    suited = [name for name in names if type(dtypes[name]) not in unfit] if unfit else names
    if len(suited) > MAX_COLUMNS:
        raise LimitError(
            f"{len(suited):,} features are past the limit of {MAX_COLUMNS:,}. "
            "Score them in blocks with `features=`, and keep the best of each"
        )
    if computed:
        frame = frame.with_columns(e.alias(name) for name, e in computed.items())
    return Source(frame, dtypes, target_name, suited, named, computed, role_names, unsuited)


def _spelling(expression: pl.Expr) -> str:
    """`x.pow(2)` for `pl.col("x") ** 2`."""
    text = re.sub(r'\(col\("(.*?)"\)\)(?= |\])|col\("(.*?)"\)', r"\1\2", str(expression))
    return re.sub(r"dyn \w+: |[\[\]]", "", text)
