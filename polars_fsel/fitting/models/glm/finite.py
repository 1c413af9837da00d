"""Finite estimates. Where terms separate the outcomes, their coefficients get a weak prior."""

import math
from collections.abc import Iterator, Sequence
from itertools import compress
from typing import Any, NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.linalg import lapack

from polars_fsel.core.numerics import Array, slices
from polars_fsel.fitting.models.glm.likelihood import Likelihood, Probe
from polars_fsel.fitting.models.glm.newton import NEAR_FLOOR, Newton, converge
from polars_fsel.fitting.models.glm.solver import ROUGH, Solver, is_fragile
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.terms import Atom, column_names, term_names
from polars_fsel.stats.qr import UpdatableQR

_PRIOR_SD = 2.5  # Of the log odds, between two levels or across two sd (Gelman and others, 2008).
_MOST_REFITS = 30
_SINGULAR = 1e-11
_PRECISE = 1e-6  # How far each column may yet move a row's log odds, once the curvature is taken.


class FiniteFit(NamedTuple):
    deviance: float
    """At the likelihood's supremum."""
    coefficients: Array
    """By (column, output), after the intercept if there is one. 0 for an aliased column."""
    root: Array
    """By (column, output, anything): times its transpose, the coefficients' covariance."""
    separating: list[str]
    """The terms or levels that separate the outcomes."""


class _Coordinates(NamedTuple):
    """The parameters that a fit moves: a model's independent columns, or combinations of them."""

    likelihood: Likelihood
    terms: Array
    free: Array | slice
    rotation: Any
    """From the free columns to the model's; sparse, if it only picks some."""

    @classmethod
    def rotated(cls, likelihood: Likelihood, model: Array, rotation: Array) -> _Coordinates:
        own = likelihood.rotated(model, rotation)
        return cls(own, own.model([0]), slice(None), rotation)

    def fit(self, start: Array | None = None, precision: Array | None = None) -> Newton:
        """`precision` is a prior's, by free column."""
        prior = (
            None if precision is None else np.kron(precision, _among(self.likelihood.outputs + 1))
        )
        most_reach = _PRECISE * max(self.rotation.shape[1], 1)
        return converge(
            Newton(
                self.likelihood,
                self.terms,
                start,
                free=self.free,
                prior=prior,
                most_reach=most_reach,
            )
        )

    def to_model(self, values: Array) -> Array:
        """From (free parameter, anything) to (column, output, anything)."""
        (columns, free), outputs = self.rotation.shape, self.likelihood.outputs
        flat = self.rotation @ values.reshape(free, outputs * values.shape[1])
        return np.asarray(flat).reshape(columns, outputs, values.shape[1])

    def coefficients(self, fit: Newton) -> Array:
        return self.to_model(fit.coefficients.reshape(-1, 1)[self.free])[..., 0]


def finite_fit(solver: Solver, terms: Sequence[int], qr: UpdatableQR) -> FiniteFit:
    """`qr` is the least-squares fit of these terms alone."""
    likelihood, outputs = solver.likelihood, solver.likelihood.outputs
    intercept, model, start = int(likelihood.intercept), likelihood.model(terms), None
    if rough := is_fragile(qr, ROUGH):
        coordinates = _Coordinates.rotated(likelihood, model, solver.orthonormal(terms, qr))
    else:
        kept = np.array([0] * intercept + [intercept + c for c in sorted(qr.basis)], np.intp)
        free = (kept[:, None] * outputs + np.arange(outputs)).ravel() if qr.aliased else slice(None)
        picking = sparse.eye_array(len(likelihood.columns(model)), format="csc")[:, kept]
        coordinates = _Coordinates(likelihood, model, free, picking)
        if not qr.aliased:  # Otherwise a start would lean on the aliased columns.
            known = frozenset(terms) in solver.solved
            start = solver.solve(terms).coefficients if known else solver.guess(terms)

    fit = coordinates.fit(start)
    deviance, (responsible, names) = fit.deviance, _separation(solver, terms, coordinates, fit)
    if responsible.any():
        coordinates, fit = _with_prior(solver, terms, responsible, coordinates, rough=rough)
    assert fit.factor is not None
    inverse = lapack.dtrtri(fit.factor)[0] if len(fit.factor) else fit.factor
    return FiniteFit(deviance, coordinates.coefficients(fit), coordinates.to_model(inverse), names)


def _with_prior(
    solver: Solver, terms: Sequence[int], responsible: Array, plain: _Coordinates, *, rough: bool
) -> tuple[_Coordinates, Newton]:
    """The prior is normal. For numbers it has Cauchy's tails, so that it yields if the rows call
    for a steep slope, as those of a skewed column can. That is done by refitting its variance."""
    design, likelihood = solver.design, solver.likelihood
    intercept, outputs = int(likelihood.intercept), likelihood.outputs
    root = _prior_root(solver, terms, responsible)
    has_number = (
        any(isinstance(part, int) for _, part in design.columns[c])
        for c in design.problem.columns(terms)
    )
    yields = np.array([False] * intercept + list(has_number)) & root.any(axis=1)
    coordinates, start, variances = plain, None, np.ones(len(root))
    for _ in range(_MOST_REFITS):
        own = root / np.sqrt(variances)[:, None] @ plain.rotation
        if rough:  # The prior can then be far stronger in some directions, so give each a column.
            turn = linalg.block_diag(np.eye(intercept), np.linalg.svd(own[:, intercept:])[2].T)
            coordinates = _Coordinates.rotated(
                likelihood, likelihood.model(terms), plain.rotation @ turn
            )
            own, start = own @ turn, None
        fit = coordinates.fit(start, own.T @ own)
        start, scaled = fit.coefficients, root @ coordinates.coefficients(fit)
        squares = np.vecdot(scaled @ _among(outputs + 1), scaled)
        before, variances = variances, np.maximum(yields * (1 + squares) / (1 + outputs), 1)
        if np.allclose(variances, before, rtol=0.05):
            break
    return coordinates, fit


def _separation(
    solver: Solver, terms: Sequence[int], coordinates: _Coordinates, fit: Newton
) -> tuple[Array, list[str]]:
    """Which of the terms' columns would grow for ever, and what to call them."""
    likelihood = solver.likelihood
    sizes = likelihood.sizes[likelihood.columns(np.array(terms, np.intp)), None]
    if fit.deviance == 0 and likelihood.family.classes:
        names = term_names(solver.design.terms)
        return np.ones(len(sizes), bool), [names[term] for term in terms]
    if not fit.is_suspect or not (directions := _separating_directions(fit)).size:
        return np.zeros(len(sizes), bool), []
    moved = (
        np.abs(coordinates.to_model(directions)).max(axis=1)[int(likelihood.intercept) :] * sizes
    )
    responsible = (moved > 1e-3 * moved.max(axis=0, initial=0)).any(axis=1)
    return responsible, _names(solver, terms, responsible, coordinates.coefficients(fit))


def _separating_directions(fit: Newton) -> Array:
    """As columns, the directions in which only rows that are fitted perfectly would move."""
    assert fit.factor is not None
    matrix = fit.factor.T @ fit.factor
    scale = np.where(matrix.diagonal() > 4 * fit.least, matrix.diagonal(), np.inf) ** -0.5
    matrix -= NEAR_FLOOR * np.diag(fit.least)
    _, vectors = linalg.eigh(matrix * scale * scale[:, None], subset_by_value=(-np.inf, _SINGULAR))
    directions = vectors * np.where(scale > 0, scale, (1e20 * fit.least) ** -0.5)[:, None]
    still_moving = fit.step[fit.free, None][:, : int(fit.reach > 0.1)]
    return np.hstack([directions, still_moving])


def _among(count: int) -> Array:
    """The precision of effects against the first of `count`, if any two differ with variance 1."""
    return 2 * (np.eye(count - 1) - 1 / count)


def _spans(design: Design, terms: Sequence[int]) -> Iterator[tuple[int, slice]]:
    return zip(terms, slices(design.problem.widths[list(terms)]), strict=True)


def _prior_root(solver: Solver, terms: Sequence[int], responsible: Array) -> Array:
    """R, by column, where RᵀR is the prior's precision on each term with a responsible column."""
    design, intercept = solver.design, int(solver.design.intercept)
    root = np.zeros((intercept + len(responsible),) * 2)
    for term, span in _spans(design, terms):
        if responsible[span].any():
            columns = [design.columns[column] for column in design.problem.terms[term]]
            own = np.diag([math.prod(_scale(solver, atom) for atom in atoms) for atoms in columns])
            if term in design.categoricals:
                own = linalg.cholesky(_among(len(columns) + 1))
            root[intercept:, intercept:][span, span] = own / _PRIOR_SD
    return root


def _scale(solver: Solver, atom: Atom) -> float:
    """A typical change in a part of a variable: its range if it has two values, or else two sd."""
    design, (_, part) = solver.design, atom
    if not isinstance(part, int):
        return 1.0
    column = design.columns.index((atom,))
    mean = design.averages[column] - design.means[column]  # Without an intercept it is still in.
    high, low = solver.likelihood.extremes[:, column] + [-mean, mean]
    variance = max(design.problem.norms[column] ** 2 / design.weight - mean**2, 0)
    return float(high + low if variance > 0.99 * high * low else 2 * variance**0.5)


def _names(
    solver: Solver, terms: Sequence[int], responsible: Array, coefficients: Array
) -> list[str]:
    """The responsible terms; for a categorical, the levels in which an outcome never occurs."""
    design, likelihood, names = solver.design, solver.likelihood, []
    found = next(likelihood.evaluate([Probe(likelihood.model(terms), coefficients)]))
    width, outputs = coefficients.shape
    blocks = np.einsum("ikil->ikl", found.curvature.reshape(width, outputs, width, outputs))
    # Each column's curvature for each class. The first class has minus the sum of the others' odds.
    variances = np.column_stack([blocks.sum(axis=(1, 2)), np.einsum("ikk->ik", blocks)])
    term_labels = term_names(design.terms)
    for term, span in _spans(design, terms):
        if not responsible[span].any():
            continue
        own = design.problem.terms[term][responsible[span]]
        atoms = [design.columns[column] for column in own]
        if term in design.categoricals:
            (name,), levels = design.terms[term], variances[1:][span]
            levels = np.vstack([variances[0] - levels.sum(axis=0), levels])
            pure = (levels <= 1e-11 * variances[0].max()).any(axis=1)
            every = [[(name, level)] for level in design.codings[name].shares or ()]
            atoms = [] if pure.all() else list(compress(every, pure))
        elif len(design.terms[term]) > 1 or any(isinstance(part, int) for ((_, part),) in atoms):
            atoms = []
        names += column_names(atoms, False) or [term_labels[term]]
    return names
