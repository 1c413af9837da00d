"""PRESS: the sum of squared errors when each row is left out in turn."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_fsel.fitting.design import Design
from polars_fsel.fitting.rows import Rows
from polars_fsel.fitting.terms import VALUE
from polars_fsel.numerics import Array
from polars_fsel.source import BATCH_CELLS
from polars_fsel.threads import threaded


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

    step = max(BATCH_CELLS // 16 // len(used), 64)
    total = np.zeros(len(models))
    pieces = (part for _, piece in rows.pieces() for part in piece.iter_slices(step))
    threaded(errors, pieces, total.__iadd__)
    return total


class _Fit:
    def __init__(self, design: Design, terms: Sequence[int], used: Array) -> None:
        factor = design.problem.fit(terms)
        self.design, self.perfect = design, factor.rss == 0
        self.columns = design.problem.columns(terms)[factor.basis]
        self.places = np.searchsorted(used, self.columns)
        self.slopes, self.root = factor.coefficients(), factor.inverse()
        self.defined = factor.rank + design.intercept < design.n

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
            errors[row] = self._alone(x[:, row], y[row], weights[row])
        return float(errors @ errors)

    def _alone(self, x: Array, y: float, weight: float) -> float:
        """The error of a row of leverage 1, predicted as a model without it would."""
        design, new = self.design, x.copy()
        for place, column in enumerate(self.columns):
            (name, part), *others = design.columns[column]
            if not others and part != VALUE and self._only_row(name, x, weight):
                # The mean of the other rows, which is the mean effect for an unseen level.
                mean = design.means[column] * weight**0.5
                uncentred = x[place] + mean
                new[place] = (mean * design.weight - uncentred * weight) / (
                    design.weight - weight
                ) - mean
        # Without the row, the last column that it alone determined would be aliased.
        loose = self.root @ (self.root.T @ x)
        size = np.abs(loose) * design.problem.norms[self.columns]
        last = np.flatnonzero(size > 1e-7 * size.max())[-1]
        step = self.slopes[last] / loose[last]
        lift = weight / design.weight * design.intercept
        return float(y - self.slopes @ new + step * (loose @ new + lift))

    def _only_row(self, name: str, x: Array, weight: float) -> bool:
        """Whether this row is the only one with its level of a variable, or with a gap in it."""
        design = self.design
        parts, shares = design.products.parts[name], design.codings[name].shares
        level = next(iter(shares)) if shares else VALUE
        for place, column in enumerate(self.columns):
            (other, part), *rest = design.columns[column]
            if other == name and not rest and part != VALUE:
                level = part if x[place] / weight**0.5 + design.means[column] > 0.5 else level
        return level != VALUE and parts[level] < weight * (1 + 1e-9)
