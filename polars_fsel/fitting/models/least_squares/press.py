"""PRESS: the sum of squared errors when each row is left out in turn."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from polars_fsel.core.errors import reordered
from polars_fsel.core.numerics import EPSILON, Array
from polars_fsel.scan.batch import Batch
from polars_fsel.scan.driver import scan
from polars_fsel.scan.reducer import TaskReducer
from polars_fsel.scan.source import Source
from polars_fsel.scan.splitters import Splitter, is_fitted
from polars_fsel.stats.products.cross_products import CrossProducts
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.encoder import BatchEncoder, RawColumns
from polars_fsel.stats.products.folds import Fold
from polars_fsel.stats.products.terms import VALUE, Term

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
    expected = design.problem.matrix[:, -1] @ design.products.factor
    slack = design.raw_sizes * (1e-6 * design.problem.norms[-1] + design.problem.noise[-1])
    read = with_target != 0
    if splitter.by_position and (np.abs(with_target - expected) > slack)[read].any():
        raise reordered()
    return errors


class _PressReducer(TaskReducer[tuple[Array, Array], tuple[Array, Array]]):
    """Each model's PRESS, and the product of each raw column that is read with the target."""

    def __init__(self, rows: TrainingRows, design: Design, models: Sequence[Sequence[int]]) -> None:
        terms = sorted({term for model in models for term in model})
        self._encoder, self._origins = rows.encoder(design, [design.terms[term] for term in terms])
        self._splitter = splitter = rows.splitter
        self._index, self._models = design.products.index, [_LeaveOneOut(design, m) for m in models]
        self._target = design.raw_weights(np.array([len(design.columns)]), np.ones((1, 1)))
        self._width = int(design.problem.widths[terms].sum()) + 1
        self.columns = [*self._encoder.columns, *splitter.columns]
        self.needs_positions = splitter.by_position

    def empty(self) -> tuple[Array, Array]:
        return np.zeros(len(self._models)), np.zeros(len(self._index))

    def tasks(
        self, batch: Batch, total: tuple[Array, Array]
    ) -> Iterator[Callable[[], tuple[Array, Array]]]:
        step = min(max(_PIECE_CELLS // self._width, 64), 20_000)
        for label, rows in self._splitter.partition(batch):
            for piece in rows.pieces(step) if is_fitted(label) else ():
                yield partial(self._reduce_piece, piece)

    def _reduce_piece(self, piece: Batch) -> tuple[Array, Array]:
        raw = self._encoder.encode(piece, self._origins)
        with_target = raw.products_with(raw.combined(*self._target)[:, 0], self._index)
        return np.array([model.errors(raw) for model in self._models]), with_target

    def merge(self, total: tuple[Array, Array], later: tuple[Array, Array]) -> tuple[Array, Array]:
        return total[0] + later[0], total[1] + later[1]


class _LeaveOneOut:
    def __init__(self, design: Design, terms: Sequence[int]) -> None:
        qr = design.problem.fit(terms)
        self.design, self.terms, self.perfect = design, terms, qr.rss == 0
        self.columns = design.problem.columns(terms)[qr.basis]
        self.slopes, self.root = qr.coefficients(), qr.inverse()
        self.defined = qr.rank + design.intercept < design.n
        self.has_interactions = any(len(design.terms[term]) > 1 for term in terms)
        # A leverage is known only as well as the columns' condition number allows.
        condition = (design.problem.norms[self.columns] @ np.abs(self.root)).max(initial=0)
        self.rounding = 1e-10 + 4 * EPSILON * condition

        # A leverage is the sum of the squared whitened columns. With the categoricals first, their
        # share of it depends only on a row's levels, and is looked up.
        first = [term for term in terms if term in design.categoricals]
        order = first + [term for term in terms if term not in first]
        columns, slopes, root = self.columns, self.slopes, self.root
        if order != list(terms):
            qr = design.problem.fit(order)
            columns = design.problem.columns(order)[qr.basis]
            slopes, root = qr.coefficients(), qr.inverse()
        split = int(np.isin(columns, design.problem.columns(first)).sum())
        self.levels = None
        if split:
            keys, whitened = design.raw_weights(columns[:split], root[:split, :split])
            padded = np.pad(whitened, ((0, 1), (0, 0)))
            self.levels = keys, padded @ padded.T
        # Sums of raw columns, which keep levels sparse: the other whitened ones, and the residual.
        weights = np.zeros((qr.rank + 1, qr.rank - split + 1))
        weights[:-1], weights[-1, -1] = np.column_stack([root[:, split:], -slopes]), 1
        self.sums = design.raw_weights(np.append(columns, len(design.columns)), weights)

    def errors(self, raw: RawColumns) -> float:
        if not self.defined:
            return np.nan
        sums, weights = raw.combined(*self.sums), raw.dense[0] ** 2
        slack = 1 - np.einsum("ij,ij->i", sums[:, :-1], sums[:, :-1])
        slack -= weights / self.design.weight * self.design.intercept
        if self.levels is not None:
            slack -= raw.quadratic_form(*self.levels)
        alone = slack < self.rounding
        errors = sums[:, -1] * (not self.perfect) / np.where(alone, 1, slack)
        for row in np.flatnonzero(alone).tolist():
            own = raw.products_with(np.eye(1, len(weights), row)[0], self.design.products.index)
            if self.has_interactions:
                errors[row] = self._refitted(own)
            else:
                errors[row] = self._alone(own, weights[row]) * weights[row] ** 0.5
        return float(errors @ errors)

    def _refitted(self, raw: Array) -> float:
        """The size of the weighted error of a row of leverage 1, from a fit to the other rows."""
        products, norms, inverse = self._own_products
        raw = raw[[self.design.products.index[key] for key in products.keys]]
        # The row is the only one with a part along this direction of the factor's rows.
        direction = (raw / norms) @ inverse
        direction /= np.linalg.norm(direction)
        factor = products.factor - np.outer(direction, direction @ products.factor)
        factor[:, raw**2 > (1 - 1e-9) * products.squares] = 0  # What no other row has.
        others = replace(
            products, folds={"all": Fold(products.n - 1, factor)}, whole_squares=products.squares
        )
        design = Design(others, [self.design.terms[term] for term in self.terms])
        problem = replace(design.problem, held=design.project(raw[None]))
        return float(problem.fit(range(len(self.terms))).held_error() ** 0.5)

    @cached_property
    def _own_products(self) -> tuple[CrossProducts, Array, Array]:
        """Those of the model's variables, their columns' norms, and the scaled factor's inverse."""
        every = self.design.products
        terms = [self.design.terms[term] for term in self.terms]
        used = {every.target, *(n for term in terms for n in (*term, *every.spec.reads(term)))}
        products = every.without({name: "" for name in every.spec.variables if name not in used})
        norms = np.sqrt(products.squares) + (products.squares == 0)
        return products, norms, np.linalg.pinv(products.factor / norms, 1e-11)

    def _alone(self, raw: Array, weight: float) -> float:
        """The same error, unweighted and without a refit, for a model with no interaction."""
        design = self.design
        row = design.project(raw[None])[0] / weight**0.5
        new = row + design.means
        for term in self.terms:
            columns = self._lone_indicators(term, new, weight)
            # The mean of the other rows gives the mean effect, as for an unseen level.
            others = design.averages[columns] * design.weight - new[columns] * weight
            new[columns] = others / (design.weight - weight)
        x, new = row[self.columns], (new - design.means)[self.columns]
        error = row[-1] - self.slopes @ new
        whitened = self.root.T @ x
        reach = whitened @ (self.root.T @ new) + design.intercept / design.weight
        if abs(reach) * weight < self.rounding:  # The other rows determine this prediction.
            return float(error)
        # Without the row, the last column that it alone determined would be aliased.
        loose = self.root @ whitened
        is_real = np.abs(loose) > self.rounding * np.abs(self.root).sum(axis=1) / weight**0.5
        size = np.abs(loose) * design.problem.norms[self.columns] * is_real
        last = np.flatnonzero(size >= 1e-7 * size.max())[-1]
        return float(error + self.slopes[last] / loose[last] * reach)

    def _lone_indicators(self, term: int, row: Array, weight: float) -> list[int]:
        """A term's indicator columns, if no other row shares this one's level or gap."""
        design = self.design
        (name,) = design.products.spec.reads(design.terms[term])
        parts = {c: design.columns[c][0][1] for c in design.problem.terms[term].tolist()}
        columns = [column for column, part in parts.items() if not isinstance(part, int)]
        reference = next(iter(design.codings[name].shares or [VALUE]))
        level = next((parts[column] for column in columns if row[column] > 0.5), reference)
        lone = level != VALUE and design.products.parts[name][level] < weight * (1 + 1e-9)
        return columns if lone else []
