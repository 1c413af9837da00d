"""Computing cross-products from rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from polars_fsel.core.errors import infinite
from polars_fsel.core.numerics import Array
from polars_fsel.scan.census import Census
from polars_fsel.scan.driver import scan, scan_with_census
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter
from polars_fsel.scan.threads import drain
from polars_fsel.stats.products.cholesky import factor_blocks
from polars_fsel.stats.products.cross_products import CrossProducts, Fold, many_levels, stacked
from polars_fsel.stats.products.encoder import BatchEncoder, many_classes
from polars_fsel.stats.products.gram import Gram, GramReducer, RefiningReducer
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
    text_target = [name for name in encoder.texts if name == spec.target]
    census, gram = scan_with_census(source, first, counted=text_target)
    if source.census is None:  # Otherwise the caller has judged it.
        census.refuse_misread()
        if text_target and census.level_count(target := text_target[0]) > 2:
            raise many_classes(target, census.levels[target].sort())

    def rescan(preconditioner: Preconditioner) -> Gram:
        kept = BatchEncoder(source, _without_past_limit(spec, gram))
        if engine == "polars":
            return polars_gram(source, kept, splitter, gram, preconditioner)
        return scan(source, RefiningReducer(kept, splitter, gram, preconditioner))

    def cell_of(key: Key) -> Key:
        return tuple([atom for atom in key if spec.variables[atom[0]].text])

    if engine == "polars":
        gram = polars_gram(source, encoder, splitter, gram)
    if gram.unmultiplied:
        factors = _rows_as_factors(encoder, gram)
    else:
        _refuse_infinite(spec, gram, [gram.matrix(label).diagonal() for label in gram.counts])
        factors = factor_blocks(gram, cell_of, rescan)
    folds = {label: Fold(*factors[label]) for label in sorted(factors)}
    origins = dict(zip(encoder.numbers, gram.origins.tolist(), strict=True))
    spec = _without_past_limit(spec, gram)
    return census, CrossProducts(spec, list(gram.index), origins, folds, splitter.rule)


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
            raise infinite(":".join(term))


def _rows_as_factors(encoder: BatchEncoder, gram: Gram) -> dict[str, tuple[int, Array]]:
    """With no more rows than columns, the rows are the smaller factor, and an exact one."""
    for name in encoder.texts:
        levels = pl.concat(rows.classes(name).values for _, rows in gram.unmultiplied)
        if levels.drop_nulls().n_unique() > encoder.level_limit(name):
            gram.past_limit.add(name)
    encoded = [
        (label, encoder.encode(rows, gram.origins, gram.past_limit))
        for label, rows in drain(gram.unmultiplied)
    ]
    places = [(gram.positions(c.dense_keys), gram.positions(c.sparse_keys)) for _, c in encoded]
    pieces: dict[str, list[Array]] = {}
    for (label, columns), (dense, levels_at) in zip(drain(encoded), places, strict=True):
        piece = np.zeros((len(gram.index), columns.dense.shape[1]))
        piece[dense] = columns.dense
        if columns.sparse is not None:
            piece[levels_at] = columns.sparse.T.toarray()
        pieces.setdefault(label, []).append(piece.T)
    squares = [np.einsum("ij,ij->j", piece, piece) for own in pieces.values() for piece in own]
    _refuse_infinite(encoder.spec, gram, squares)
    return {label: (sum(map(len, own)), stacked(own)) for label, own in pieces.items()}
