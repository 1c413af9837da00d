"""Forward regression of several responses at once, judged by Wilks' lambda.

It keeps the rows, not the cross-products, so a step is linear in the number of columns.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import chi2_log_p

_ALIASED = 1e-6  # If the model leaves less than this share of a column, that counts for nothing.
_MOST_RESPONSES = 10  # in the search for products


class Tests(NamedTuple):
    """Of adding each of some sets of columns."""

    statistic: Array
    """Bartlett's χ²."""
    df: Array
    explained: Array
    """The share of the remaining variation that it would explain: 1 − Λ."""

    @property
    def log_p(self) -> Array:
        return np.where(self.df > 0, chi2_log_p(self.statistic, np.maximum(self.df, 1)), 0.0)


def orthonormal(rows: Array) -> Array:
    """Of the span of rows whose lengths were about 1 before anything was taken off them."""
    values, vectors = np.linalg.eigh(rows @ rows.T)
    kept = values > _ALIASED
    return np.asarray((vectors[:, kept] / np.sqrt(values[kept])).T @ rows)


class ForwardRegression:
    """Arrays are by (column, row), and centred. Each of the `sets` lists orthonormal `columns`."""

    def __init__(self, responses: Array, columns: Array, sets: Sequence[range]) -> None:
        self.columns, self.sets, self.n = columns, sets, columns.shape[1]
        self._model = np.zeros((0, self.n))
        self._unexplained = self.residuals = orthonormal(responses)
        """Uncorrelated, and of length 1. There are none once the fit is perfect."""
        # Sets of equal size are tested together: their numbers, their columns, and the
        # cross-products of what the model leaves of those.
        sizes = np.array(list(map(len, sets)))
        self._groups = []
        for size in np.unique(sizes).tolist():
            which = np.flatnonzero(sizes == size)
            starts = np.array([sets[index].start for index in which.tolist()])
            members = starts[:, None] + np.arange(size)
            self._groups.append((which, members, np.tile(np.eye(size), (len(which), 1, 1))))

    def unexplained(self, columns: Array) -> Array:
        """An orthonormal basis for what the model leaves of some columns."""
        return orthonormal(columns - (columns @ self._model.T) @ self._model)

    def add(self, columns: Array) -> None:
        new = self.unexplained(columns)
        self._model = np.vstack([self._model, new])
        self._unexplained = self._unexplained - (self._unexplained @ new.T) @ new
        self.residuals = orthonormal(self._unexplained)
        overlaps = self.columns @ new.T
        for _, members, products in self._groups:
            products -= overlaps[members] @ overlaps[members].mT

    def test_sets(self) -> Tests:
        results, overlaps = np.zeros((3, len(self.sets))), self.columns @ self.residuals.T
        for which, members, products in self._groups:
            inverse = np.linalg.inv(products + _ALIASED * np.eye(members.shape[1]))
            ranks = np.einsum("sij,sji->s", inverse, products).round()
            results[:, which] = self._test(
                overlaps[members].mT @ inverse @ overlaps[members], ranks
            )
        return Tests(*results)

    def _test(self, explained: Array, ranks: Array) -> Tests:
        responses = len(self.residuals)
        log_lambda = np.linalg.slogdet(np.eye(responses) - explained)[1].clip(-700, 0)
        spare = self.n - 1 - len(self._model) - ranks
        ranks = ranks * (spare > responses)
        scale = (spare + (ranks - responses - 1) / 2) * (ranks > 0)
        return Tests(-scale * log_lambda, ranks * responses, -np.expm1(log_lambda))

    def test_closely(self, columns: Array) -> Tests:
        """One test, which allows for skewness.

        A rare value that meets a rare class by chance gives a huge χ². Wilson and Hilferty's cube
        root brings the statistic back to normal, given the skewness of the two sides.
        """
        new = self.unexplained(columns)
        overlaps = new @ self.residuals.T
        test = self._test((overlaps.T @ overlaps)[None], np.array([len(new)]))
        if not test.df[0]:
            return test
        left, _, right = np.linalg.svd(overlaps, full_matrices=False)
        x, y = left[:, 0] @ new, right[0] @ self.residuals
        skewness = max((x * x @ x) * (y * y @ y) * self.n**0.5, 1e-6)
        z = 6 / skewness * (np.cbrt(1 + skewness * np.sqrt(test.statistic) / 2) - 1) + skewness / 6
        return test._replace(statistic=np.minimum(test.statistic, z**2))

    def product_log_p(self, lines: Array) -> Array:
        """For each pair of these columns, ln p for their product against the residuals.

        Each row supplies its own variance, so a spread that changes is not taken for an effect.
        """
        statistic, residuals = np.zeros((len(lines), len(lines))), self.residuals[:_MOST_RESPONSES]
        for residual in residuals:
            weighted = lines * residual
            statistic += (weighted @ lines.T) ** 2 / (weighted**2 @ (lines**2).T + 1e-300)
        return chi2_log_p(statistic, np.array(len(residuals)))
