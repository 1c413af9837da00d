"""PRESS: the sum of squared errors when each row is left out in turn."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_fsel.core.numerics import Array
from polars_fsel.scan.source import BATCH_CELLS
from polars_fsel.scan.splitters import HELD
from polars_fsel.scan.threads import threaded
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.encoder import Rows
from polars_fsel.stats.products.terms import VALUE


def press(rows: Rows, design: Design, models: Sequence[Sequence[int]]) -> Array:
    """Σ (eᵢ / (1 − hᵢ))² for each model, all from one scan."""
    problem, index = design.problem, design.products.index
    used = np.append(
        np.unique(problem.columns(sorted({t for m in models for t in m}))), len(problem.norms) - 1
    )
    to_model, means = design.parts_of(used)
    fits = [_Fit(design, terms, used) for terms in models]

    def errors(piece: pl.DataFrame) -> Array:
        block = rows.block(piece)
        x = -np.outer(means, block.dense[0])
        for keys, raw in ((block.dense_keys, block.dense), (block.sparse_keys, block.sparse)):
            known = [place for place, key in enumerate(keys) if key in index]
            if raw is not None and known:
                part = to_model[[index[keys[place]] for place in known]].T
                x += part @ raw[known] if raw is block.dense else (part @ raw[:, known].T).toarray()
        return np.array([fit.errors(x, block.dense[0] ** 2) for fit in fits])

    step = max(BATCH_CELLS // 8 // len(used), 64)
    total = np.zeros(len(models))
    pieces = (
        part for fold, piece in rows.pieces() if fold != HELD for part in piece.iter_slices(step)
    )
    threaded(errors, pieces, total.__iadd__)
    return total


class _Fit:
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
        name, *others = design.terms[term]
        parts = {c: design.columns[c][0][1] for c in design.problem.terms[term].tolist()}
        columns = [column for column, part in parts.items() if part != VALUE and not others]
        reference = next(iter(design.codings[name].shares or [VALUE]))
        level = next((parts[column] for column in columns if row[column] > 0.5), reference)
        lone = level != VALUE and design.products.parts[name][level] < weight * (1 + 1e-9)
        return columns if lone else []
