"""How far columns explain each other."""

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.scan.source import Source
from polars_fsel.stats.products.compute import scan_products
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.terms import ModelSpec, Variable
from polars_fsel.stats.qr import LeastSquaresProblem, UpdatableQR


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
