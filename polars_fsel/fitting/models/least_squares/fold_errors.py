"""The errors of each fold's model on its test rows, all from one scan."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import compress
from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.least_squares.fits import LeastSquaresFit
from polars_fsel.fitting.models.least_squares.press import TrainingRows
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.stats.families import Family
from polars_fsel.stats.metrics import ErrorReducer, ErrorSums
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.terms import Key, Term


class FoldModel(NamedTuple):
    """A fit as weights on the raw columns."""

    blocks: list[str]
    """The labels of its test rows."""
    terms: list[Term]
    residual: tuple[list[Key], Array]
    unseen: list[Key]
    """The levels that its terms did not meet in training."""

    @classmethod
    def of(cls, design: Design, fit: LeastSquaresFit, blocks: list[str]) -> FoldModel:
        products, terms = design.products, [design.terms[term] for term in fit.terms]
        columns = np.append(design.problem.columns(fit.terms)[fit.qr.basis], len(design.columns))
        residual = design.raw_weights(columns, np.append(-fit.qr.coefficients(), 1)[:, None])
        texts = {term[0] for term in terms if products.spec.variables[term[0]].text}
        absent = compress(products.keys, products.squares == 0)
        return cls(blocks, terms, residual, [k for k in absent if len(k) == 1 and k[0][0] in texts])


class FoldErrorReducer(TaskReducer[dict[int, ErrorSums], dict[int, ErrorSums]]):
    def __init__(
        self, rows: TrainingRows, design: Design, family: Family, models: Sequence[FoldModel]
    ) -> None:
        used = {term for model in models for term in model.terms}
        self._encoder, self._origins = rows.encoder(design, [t for t in design.terms if t in used])
        self._splitter, self._models = rows.splitter, models
        self._errors = ErrorReducer(rows.source, family, [])
        self._fold_of = {label: fold for fold, model in enumerate(models) for label in model.blocks}
        self.columns = [*self._encoder.columns, *self._errors.columns, *rows.splitter.columns]
        self.needs_positions = rows.splitter.by_position

    def empty(self) -> dict[int, ErrorSums]:
        return {}

    def tasks(self, batch: Batch, total: object) -> Iterator[Callable[[], dict[int, ErrorSums]]]:
        for label, rows in self._splitter.partition(batch):
            if (fold := self._fold_of.get(label)) is not None:
                for piece in rows.blas_pieces(self._encoder.width):
                    yield partial(self._reduce_piece, fold, piece)

    def _reduce_piece(self, fold: int, rows: Batch) -> dict[int, ErrorSums]:
        model, raw = self._models[fold], self._encoder.encode(rows, self._origins)
        residuals = raw.combined(*model.residual)[:, 0] / raw.dense[0]
        unseen = raw.combined(model.unseen, np.ones((len(model.unseen), 1)))[:, 0]
        fitted = self._errors.outcomes(rows) - residuals
        return {fold: self._errors.of(rows, fitted[None], unseen > 0)}

    def merge(
        self, total: dict[int, ErrorSums], later: dict[int, ErrorSums]
    ) -> dict[int, ErrorSums]:
        return total | {fold: total.get(fold, ErrorSums()) + sums for fold, sums in later.items()}
