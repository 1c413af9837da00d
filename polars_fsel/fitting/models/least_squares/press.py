"""PRESS: the sum of squared errors when each row is left out in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy import sparse

from polars_fsel.core.errors import reordered
from polars_fsel.core.numerics import Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter, is_fitted
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.encoder import BatchEncoder
from polars_fsel.stats.products.terms import VALUE, Key, Term, linear_map

_PIECE_CELLS = 1_250_000


class TrainingRows(NamedTuple):
    """The rows of a fit: the usable ones, less any that the splitter holds out."""

    source: Source
    splitter: Splitter

    def encoder(self, design: Design, terms: list[Term]) -> tuple[BatchEncoder, Array]:
        """For the raw columns of some of a design's terms, with the origins that it had."""
        encoder = BatchEncoder(self.source, replace(design.products.spec, terms=terms))
        return encoder, np.array([design.products.origins[name] for name in encoder.numbers])


def press(rows: TrainingRows, design: Design, models: Sequence[Sequence[int]]) -> Array:
    """Σ (eᵢ / (1 − hᵢ))² for each model, all from one scan."""
    # Folds do not matter here, and would cost a pass to find.
    splitter = rows.splitter if rows.splitter.holds_out else Splitter()
    reducer = _PressReducer(rows._replace(splitter=splitter), design, models)
    errors, with_target = scan(rows.source, reducer)
    # These must be the rows that were fitted, and then have the same products with the target.
    columns, norms = design.problem.matrix[:, reducer.used], design.problem.norms[reducer.used]
    slack = 1e-6 * norms * norms[-1] + design.problem.noise[reducer.used] * norms[-1]
    if splitter.by_position and (np.abs(with_target - columns[:, -1] @ columns) > slack).any():
        raise reordered()
    return errors


class _PressReducer(TaskReducer[tuple[Array, Array], tuple[Array, Array]]):
    """Each model's PRESS, and the product of each model column in use with the target."""

    def __init__(self, rows: TrainingRows, design: Design, models: Sequence[Sequence[int]]) -> None:
        terms, products = sorted({term for model in models for term in model}), design.products
        target = len(design.problem.norms) - 1
        self.used = np.append(np.unique(design.problem.columns(terms)), target)
        self._encoder, self._origins = rows.encoder(design, [design.terms[term] for term in terms])
        self._splitter = splitter = rows.splitter
        self._index, (self._to_model, self._means) = products.index, design.parts_of(self.used)
        self._models = [_LeaveOneOut(design, model, self.used) for model in models]
        self.columns = [*self._encoder.columns, *splitter.columns]
        self.needs_positions = splitter.by_position

    def empty(self) -> tuple[Array, Array]:
        return np.zeros(len(self._models)), np.zeros(len(self.used))

    def tasks(
        self, batch: Batch, total: tuple[Array, Array]
    ) -> Iterator[Callable[[], tuple[Array, Array]]]:
        step = min(max(_PIECE_CELLS // len(self.used), 64), 20_000)
        for label, rows in self._splitter.partition(batch):
            for piece in rows.pieces(step) if is_fitted(label) else ():
                yield partial(self._reduce_piece, piece)

    def _reduce_piece(self, piece: Batch) -> tuple[Array, Array]:
        raw = self._encoder.encode(piece, self._origins)
        root_weights = raw.dense[0]
        x = self._map(raw.dense_keys) @ raw.dense - np.outer(self._means, root_weights)
        if raw.sparse is not None:
            x += (self._map(raw.sparse_keys) @ raw.sparse.T).toarray()
        return np.array([model.errors(x, root_weights**2) for model in self._models]), x @ x[-1]

    def _map(self, keys: list[Key]) -> sparse.csc_array:
        """From these raw columns to the model columns in use. An unknown one counts for nothing."""
        return linear_map(keys, {}, self._index).T.dot(self._to_model).T

    def merge(self, total: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return total[0] + later[0], total[1] + later[1]


class _LeaveOneOut:
    def __init__(self, design: Design, terms: Sequence[int], used: Array) -> None:
        qr, every = design.problem.fit(terms), design.problem.columns(terms)
        self.design, self.perfect = design, qr.rss == 0
        self.columns = every[qr.basis]
        self.places = np.searchsorted(used, self.columns)
        self.slopes, self.root = qr.coefficients(), qr.inverse()
        self.defined = qr.rank + design.intercept < design.n
        self.used, self.terms = used, terms

    def errors(self, columns: Array, weights: Array) -> float:
        if not self.defined:
            return np.nan
        x, y = columns[self.places], columns[-1]
        whitened = self.root.T @ x
        slack = 1 - np.einsum("ij,ij->j", whitened, whitened)
        slack -= weights / self.design.weight * self.design.intercept
        alone = slack < 1e-10
        errors = (y - self.slopes @ x) * (not self.perfect) / np.where(alone, 1, slack)
        for row in np.flatnonzero(alone):
            errors[row] = self._alone(columns[:, row], weights[row]) * weights[row] ** 0.5
        return float(errors @ errors)

    def _alone(self, weighted: Array, weight: float) -> float:
        """The error of a row of leverage 1, predicted as a model without it would."""
        design = self.design
        row = np.zeros(len(design.means))
        row[self.used] = weighted / weight**0.5
        new = row + design.means
        for term in self.terms:
            columns = self._lone_indicators(term, new, weight)
            # The mean of the other rows gives the mean effect, as for an unseen level.
            others = design.averages[columns] * design.weight - new[columns] * weight
            new[columns] = others / (design.weight - weight)
        x, new = row[self.columns], (new - design.means)[self.columns]
        error = row[-1] - self.slopes @ new
        # Without the row, the last column that it alone determined would be aliased.
        loose = self.root @ (self.root.T @ x)
        size = np.abs(loose) * design.problem.norms[self.columns]
        last = np.flatnonzero(size > 1e-7 * size.max())[-1]
        reach = loose @ new + design.intercept / design.weight
        return float(error + self.slopes[last] / loose[last] * reach)

    def _lone_indicators(self, term: int, row: Array, weight: float) -> list[int]:
        """A plain term's indicator columns, if no other row shares this one's level or gap."""
        design = self.design
        name, *others = design.products.spec.reads(design.terms[term])
        parts = {c: design.columns[c][0][1] for c in design.problem.terms[term].tolist()}
        columns = [
            column for column, part in parts.items() if not isinstance(part, int) and not others
        ]
        reference = next(iter(design.codings[name].shares or [VALUE]))
        level = next((parts[column] for column in columns if row[column] > 0.5), reference)
        lone = level != VALUE and design.products.parts[name][level] < weight * (1 + 1e-9)
        return columns if lone else []
