"""From a call's arguments to its columns, before any row is read."""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import polars as pl

from polars_fsel.columns import (
    ANY_KIND,
    KINDS,
    Frame,
    IntoColumn,
    IntoColumns,
    Kind,
    Typed,
    require_kind,
    roots_of,
    unused_name,
    with_dtypes,
)
from polars_fsel.errors import (
    ArgumentError,
    ArgumentTypeError,
    ColumnNotFoundError,
    ColumnTypeError,
    LimitError,
    nearest,
)
from polars_fsel.source import Source

MAX_COLUMNS = 100_000


class Pick(NamedTuple):
    """One column that an argument stands for."""

    name: str
    expression: pl.Expr | None  # None for a column of the frame
    dtype: pl.DataType
    named: bool  # False if a selector matched it

    @property
    def given(self) -> IntoColumn:
        return self.name if self.expression is None else self.expression


def schema_of(frame: Frame) -> dict[str, pl.DataType]:
    if isinstance(frame, pl.DataFrame):
        return dict(zip(frame.columns, frame.dtypes, strict=True))
    if isinstance(frame, pl.LazyFrame):
        return dict(frame.collect_schema())
    raise ArgumentTypeError(
        f"expected a Polars DataFrame or LazyFrame; got {type(frame)}. "
        "`pl.from_pandas` and `pl.from_numpy` convert"
    )


def as_list(items: object) -> list[object]:
    if items is None:
        return []
    return list(items) if isinstance(items, Iterable) and not isinstance(items, str) else [items]


def not_found(name: str, known: Iterable[str]) -> ColumnNotFoundError:
    names = list(known)
    hint = nearest(name, names)
    if len(names) == 1 and re.search(r"[;\t|]", names[0]):
        hint = f"The only column is {names[0]!r}: was the file read with the wrong `separator=`?"
    elif sum(other == "" or other.startswith("_duplicated_") for other in names) > 1:
        hint += " If the file has a title above its header, read it with `skip_rows=`."
    return ColumnNotFoundError(f"there is no column {name!r}. {hint}")


def pick(items: object, schema: Mapping[str, pl.DataType]) -> list[Pick]:
    """The columns that names, expressions and selectors stand for."""
    picks = []
    for item in as_list(items):
        if isinstance(item, str):
            if item not in schema:
                raise not_found(item, schema)
            picks.append(Pick(item, None, schema[item], True))
        elif isinstance(item, pl.Expr):
            picks += _expand(item, schema)
        else:
            raise ArgumentTypeError(
                f"a column is given by its name or an expression; got {type(item).__name__}"
            )
    return picks


def _expand(expression: pl.Expr, schema: Mapping[str, pl.DataType]) -> list[Pick]:
    found: dict[str, pl.Expr] = {}

    def record(typed: Typed) -> pl.Expr:
        found[typed[0].meta.output_name()] = typed[0]
        return typed[0]

    plain = expression.meta.is_column_selection()
    planned = expression if plain else with_dtypes([expression], record)
    try:
        dtypes = pl.LazyFrame(schema=schema).select(planned).collect_schema()
    except pl.exceptions.ColumnNotFoundError as error:
        quoted = re.search(r'"(.*?)"', str(error))
        raise not_found(quoted[1] if quoted else str(expression), schema) from None
    except pl.exceptions.PolarsError as error:
        raise ColumnTypeError(f"cannot compute {expression}: {error}") from None
    named = _names_its_columns(expression)
    return [Pick(name, found.get(name), dtype, named) for name, dtype in dtypes.items()]


def _names_its_columns(expression: pl.Expr) -> bool:
    """Names fail on a frame without columns; a selector just matches nothing."""
    try:
        return len(pl.LazyFrame().select(expression).collect_schema()) > 0
    except pl.exceptions.PolarsError:
        return True


def display_name(column: Pick, computed: Mapping[str, pl.Expr]) -> str | None:
    """The name under which a column has been taken; None for an expression that has not."""
    if column.expression is None:
        return column.name
    same = (name for name, known in computed.items() if known.meta.eq(column.expression))
    return next(same, None)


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
