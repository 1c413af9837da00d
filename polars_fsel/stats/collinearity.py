"""How far columns explain each other."""

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.scan.source import Source
from polars_fsel.stats.origins import zero_gaps
from polars_fsel.stats.products.compute import scan_products
from polars_fsel.stats.products.design import COMPUTED, Design, stored_rounding
from polars_fsel.stats.products.folds import stacked
from polars_fsel.stats.products.terms import ModelSpec, Variable
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR
from polars_fsel.stats.stacks import means_of

_CLEAR = 1e-5  # An eigenvalue of correlations above this has kept ten digits.
_FEW_COLUMNS = 64


def collinearity(source: Source, names: list[str]) -> LeastSquaresProblem:
    """The centred, mean-filled columns, one to a term."""
    spec = ModelSpec(
        None, {name: Variable.of(source, name) for name in names}, [(n,) for n in names]
    )
    problem = Design(scan_products(source, spec)[1], spec.terms).problem
    return LeastSquaresProblem(problem.matrix, problem.noise, [own[:1] for own in problem.terms])


def inflation(qr: UpdatableQR) -> Array:
    """The VIF of each term of the decomposition, in its order."""
    values = np.full(len(qr.problem.norms), np.inf)
    inverse, aliased = qr.inverse(), np.array(qr.aliased, np.intp)
    lengths = np.linalg.norm(inverse, axis=1)
    # A column that helps to make an aliased one is itself made by the others.
    leaning = np.abs(qr.coefficients(aliased)) / lengths[:, None] > qr.tolerance(aliased)
    inflated = np.maximum((lengths * qr.problem.norms[qr.basis]) ** 2, 1)
    values[qr.basis] = np.where(leaning.any(axis=1), np.inf, inflated)
    return values[qr.problem.firsts[qr.terms]]


@np.errstate(all="ignore")
def stacked_inflation(stack: Array) -> Array:
    """The VIFs in each group of a stack, by (group, column); NaN for a constant."""
    count, width, height = stack.shape
    means = means_of(stack)
    deviations = stack - means
    deviations -= means_of(deviations)  # What rounding left of the mean.
    zero_gaps(deviations)
    norms = np.sqrt(np.vecdot(deviations, deviations))
    varies = (np.fmax.reduce(stack, 2) > np.fmin.reduce(stack, 2)) & (norms > 0) & (norms < np.inf)
    units = deviations / norms[..., None]
    units[~varies] = 0

    values = np.full((count, width), np.nan)
    if width <= max(height, _FEW_COLUMNS):
        values = _plain_inflation(units, varies)
    for group in np.flatnonzero((np.isnan(values) & varies).any(axis=1)):
        own = np.flatnonzero(varies[group])
        noise = COMPUTED + stored_rounding(means[group, own, 0], norms[group, own] / height**0.5)
        factor = stacked([units[group, own].T])
        problem = LeastSquaresProblem(factor, noise, list(np.arange(len(own))[:, None]))
        values[group, own] = inflation(UpdatableQR(problem, range(len(own))))
    return np.where(varies, values, np.nan)


def _plain_inflation(units: Array, varies: Array) -> Array:
    """From the eigenvectors of the correlations; NaN wherever rounding could matter."""
    eigenvalues, vectors = np.linalg.eigh(units @ units.mT)
    is_clear, loadings = eigenvalues[:, None] > _CLEAR, vectors**2
    values = np.maximum(np.vecdot(loadings, is_clear / eigenvalues[:, None].clip(_CLEAR)), 1)
    rank, columns = is_clear.sum(axis=2), varies.sum(axis=1, keepdims=True)
    # With so few rows that the columns span them all, what is left over is exactly dependent.
    is_made = (rank == units.shape[2] - 1) & (np.vecdot(loadings, ~is_clear) > _CLEAR)
    return np.where(rank == columns, values, np.where(is_made, np.inf, np.nan))
