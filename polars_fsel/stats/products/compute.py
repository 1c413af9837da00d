"""Computing cross-products from rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fsel.core.errors import infinite
from polars_fsel.core.limits import MAX_CLASSES, too_many_classes
from polars_fsel.core.numerics import Array
from polars_fsel.scan.census import Census
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter
from polars_fsel.scan.threads import drain
from polars_fsel.stats.products.cholesky import factor_blocks
from polars_fsel.stats.products.cross_products import CrossProducts, many_levels
from polars_fsel.stats.products.encoder import BatchEncoder
from polars_fsel.stats.products.folds import Fold, stacked
from polars_fsel.stats.products.gram import Gram, GramReducer, RefiningReducer
from polars_fsel.stats.products.householder import HouseholderReducer, needs_householder
from polars_fsel.stats.products.polars_engine import KeyReducer, polars_gram
from polars_fsel.stats.products.preconditioner import Preconditioner
from polars_fsel.stats.products.terms import Key, ModelSpec


def scan_products(
    source: Source, spec: ModelSpec, splitter: Splitter | None = None, engine: str = "auto"
) -> tuple[Census, CrossProducts]:
    """Of the rows that `spec` allows. One scan, and another if the first has lost digits."""
    source, splitter = model_rows(source, spec), splitter or Splitter()
    encoder = BatchEncoder(source, spec)
    first = (KeyReducer if engine == "polars" else GramReducer)(encoder, splitter)
    census, gram = scan_with_census(source, first, for_model=True)
    dates = source.dates_as_text(census)
    if source.census is None:  # Otherwise the caller has judged it.
        census.refuse_misread()
        for target, classes in census.levels.items():
            if source.is_text(target) and len(classes) > MAX_CLASSES:
                raise too_many_classes(source.label(target), classes.to_list())

    if engine == "polars":
        gram = polars_gram(source, encoder, splitter, gram)
    gram.leave_out(set(dates))
    if gram.unmultiplied:
        folds = _rows_as_factors(encoder, gram)
    else:
        _refuse_infinite(spec, gram, [gram.matrix(label).diagonal() for label in gram.counts])
        kept = BatchEncoder(source, _without_past_limit(spec, gram)) if gram.past_limit else encoder
        folds = _factor(source, kept, splitter, gram, engine)
    folds = dict(sorted(folds.items()))
    origins = dict(zip(encoder.numbers, gram.origins.tolist(), strict=True))
    spec = _without_past_limit(spec.without(dates), gram)
    return census, CrossProducts(spec, list(gram.index), origins, folds, splitter.rule)


def _factor(
    source: Source, encoder: BatchEncoder, splitter: Splitter, gram: Gram, engine: str
) -> dict[str, Fold]:
    """Factor the sums, reading the rows again if they have lost digits."""

    def cell_of(key: Key) -> Key:
        return tuple([atom for atom in key if encoder.spec.variables[atom[0]].text])

    def rescan(preconditioner: Preconditioner) -> Gram:
        if engine == "polars":
            return polars_gram(source, encoder, splitter, gram, preconditioner)
        return scan(source, RefiningReducer(encoder, splitter, gram, preconditioner))

    if encoder.has_interactions and needs_householder(gram, cell_of):
        return scan(source, HouseholderReducer(encoder, splitter, gram))
    return factor_blocks(gram, cell_of, rescan)


def model_rows(source: Source, spec: ModelSpec) -> Source:
    """The source, with the model's rule for which rows are usable."""
    complete = tuple(spec.scanned()) if spec.missing == "drop" else ()
    return replace(source, complete=complete, weights=spec.weights)


def _without_past_limit(spec: ModelSpec, gram: Gram) -> ModelSpec:
    names = [name for name in spec.variables if name in gram.past_limit] if gram.past_limit else []
    return spec.without(dict.fromkeys(names, many_levels(spec))) if names else spec


@np.errstate(all="ignore")
def _refuse_infinite(spec: ModelSpec, gram: Gram, squares: Sequence[Array]) -> None:
    """`squares` has each block's sums of squares. The first term at fault is named."""
    keys = list(gram.index)
    faults = {frozenset(n for n, _ in keys[i]) for i in np.flatnonzero(~np.isfinite(sum(squares)))}
    for term in sorted(spec.scanned_terms(), key=len) if faults else ():
        if frozenset(term) in faults:
            raise infinite(":".join(spec.variables[name].label for name in term))


def _rows_as_factors(encoder: BatchEncoder, gram: Gram) -> dict[str, Fold]:
    """With no more rows than columns, the rows are the smaller factor, and an exact one."""
    for name in encoder.texts:
        levels = pl.concat(rows.classes(name).values for _, rows in gram.unmultiplied)
        if levels.drop_nulls().n_unique() > encoder.level_limit(name):
            gram.past_limit.add(name)
    encoded = [
        (label, encoder.encode(rows, gram.origins, gram.past_limit))
        for label, rows in drain(gram.unmultiplied)
    ]
    for _, columns in encoded:
        gram.positions(columns.dense_keys + columns.sparse_keys)
    pieces: dict[str, list[Array]] = {}
    for label, columns in drain(encoded):
        pieces.setdefault(label, []).append(columns.to_rows(gram.index))
    squares = [np.einsum("ij,ij->j", piece, piece) for own in pieces.values() for piece in own]
    _refuse_infinite(encoder.spec, gram, squares)
    return {label: Fold(sum(map(len, own)), stacked(own)) for label, own in pieces.items()}
