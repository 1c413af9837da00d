"""The rows of `validation=`, when that is a frame or a column."""

from dataclasses import replace

from polars_fsel.core.arguments import pick
from polars_fsel.core.columns import Data, col
from polars_fsel.core.errors import ColumnTypeError
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.scan.parts import common_schema, conformed, parts_of
from polars_fsel.scan.source import Source
from polars_fsel.stats.products.compute import scan_products
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.terms import ModelSpec, Variable


def training_and_held_out(
    source: Source, spec: ModelSpec, options: Options
) -> tuple[Source, Source | None]:
    """The second is there if `validation` is a frame or a column."""
    if options.validation_frame is not None:
        return source, _same_columns(options.validation_frame, source, spec)
    if "validation" not in source.roles:
        return source, None
    (flag,) = source.roles["validation"]
    return replace(source, flag=(flag, False)), replace(source, flag=(flag, True))


def _same_columns(held: Data, source: Source, spec: ModelSpec) -> Source:
    """Held-out rows, with the columns that the training rows have."""
    names = spec.scanned() + [name for name in (spec.weights, source.exposure) if name is not None]
    columns = {name: source.computed.get(name, name) for name in names}
    dtypes = [column.dtype for column in pick(list(columns.values()), common_schema(held))]
    selected = [(col(c) if isinstance(c, str) else c).alias(name) for name, c in columns.items()]
    parts = tuple(part.select(selected) for part in parts_of(conformed(held)))
    own = Source(
        parts,
        dict(zip(columns, dtypes, strict=True)),
        spec.target,
        [],
        executor=source.executor,
        exposure=source.exposure,
    )
    for name in spec.scanned():
        theirs, ours = Variable.of(own, name), spec.variables[name]
        if (theirs.text, theirs.unit) != (ours.text, ours.unit):
            raise ColumnTypeError(
                f"{name!r} is {own.dtypes[name]} in the validation frame, "
                f"and {source.dtypes[name]} in the training frame"
            )
    return own


def with_held_out(
    products: CrossProducts, held: Source, options: Options
) -> tuple[CrossProducts, CrossProducts]:
    """Scan the held-out rows for the training rows' terms, and give both the same columns."""
    products = products.without(products.set_aside())
    named = {name: replace(v, named=True) for name, v in products.spec.variables.items()}
    spec = replace(products.spec, variables=named)
    # The training rows have settled what the text is. These are checked for a row of totals.
    held = replace(
        held, features=[n for n in spec.scanned()[:-1] if not held.is_text(n)], unsuited=[]
    )
    return products.aligned(scan_products(held, spec, engine=options.engine)[1])
