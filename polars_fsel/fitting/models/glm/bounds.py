"""From the derivatives at one model: the first Newton step of every move, and what it proves."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from polars_fsel.core.numerics import Array
from polars_fsel.fitting.models.glm.likelihood import Derivatives, Likelihood, Probe
from polars_fsel.fitting.models.glm.newton import Newton, overshoot
from polars_fsel.stats.qr import solve_upper

_SHARES = np.array([0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 1.0])[:, None]


class Survey(NamedTuple):
    """The derivatives of a model, and of the terms that could join it."""

    probe: Probe
    found: Derivatives


class Steps(NamedTuple):
    """For each of several moves."""

    bound: Array
    """The least that its deviance can be."""
    deviance: Array
    """What the quadratic model expects."""
    shifts: Array
    """By (move, parameter): its step in the present model's parameters."""


class Additions(NamedTuple):
    steps: Steps
    own: list[Array]
    """Each one's step in its own parameters."""
    decrement: Array
    reach: Array


def _by_width(
    likelihood: Likelihood, terms: Array, starts: Array
) -> Iterator[tuple[Array, Array, Array]]:
    """Terms of equal width together: their positions, columns, and parameters from `starts` on."""
    widths = likelihood.widths[terms]
    for width in sorted(set(widths.tolist())):
        which = np.flatnonzero(widths == width)
        columns = likelihood.firsts[terms[which], None] + np.arange(width)
        yield which, columns, starts[which, None] + np.arange(width * likelihood.outputs)


@np.errstate(all="ignore")
def bound_additions(likelihood: Likelihood, model: Newton, survey: Survey) -> Additions:
    """`model` must stand at the survey's probe, and have its factor."""
    found, terms, factor = survey.found, survey.probe.others, model.factor
    assert factor is not None
    sizes = likelihood.widths[terms] * likelihood.outputs
    explained = solve_upper(factor, found.across.T, transposed=True).T
    gradient = found.other_gradient - found.across @ model.step
    decrement, reach = np.full(len(terms), model.decrement), np.zeros(len(terms))
    pushes, own = np.zeros((len(terms), len(factor))), [np.zeros(0)] * len(terms)
    blocks = np.cumsum(sizes**2) - sizes**2
    for which, columns, parameters in _by_width(likelihood, terms, np.cumsum(sizes) - sizes):
        size, known = parameters.shape[1], explained[parameters]
        matrix = found.within[blocks[which, None] + np.arange(size**2)]
        least = np.repeat(likelihood.least_curvature[columns], likelihood.outputs, axis=1)
        matrix[:, :: size + 1] += 1e-10 * matrix[:, :: size + 1] + least
        matrix = matrix.reshape(len(which), size, size) - known @ known.mT
        steps = np.linalg.solve(matrix, gradient[parameters][..., None])[..., 0]
        decrement[which] += np.abs(np.vecdot(steps, gradient[parameters]))
        reach[which] = likelihood.reach(steps, columns)
        pushes[which] = (steps[:, None] @ known)[:, 0]
        for index, step in zip(which, steps, strict=True):
            own[index] = step
    shifts = model.step - solve_upper(factor, pushes.T).T
    reach += likelihood.reach(shifts, model.columns)
    bound = np.where(reach <= 1, model.value - decrement * overshoot(reach), 0).clip(0)
    return Additions(
        Steps(bound, (model.value - decrement).clip(bound), shifts), own, decrement, reach
    )


@np.errstate(all="ignore")
def bound_drops(likelihood: Likelihood, model: Newton, places: Array) -> Steps:
    """For the terms at these places in `model.terms`. It needs no pass.

    The Newton step that sets a term to 0 gives a dual point of the smaller model, and so does any
    share of that step. A share is taken that is valid.
    """
    assert model.factor is not None
    sizes = likelihood.widths[model.terms] * likelihood.outputs
    root = lapack.dtrtri(model.factor)[0] if len(model.factor) else model.factor
    covariance, best = root @ root.T, model.point + model.step
    wald, drift = np.zeros((2, len(places)))
    shifts = np.zeros((len(places), len(best)))
    starts = (np.cumsum(sizes) - sizes)[places]
    for which, _, parameters in _by_width(likelihood, model.terms[places], starts):
        own = covariance[parameters[:, :, None], parameters[:, None]]
        pulls = np.linalg.solve(own, best[parameters][..., None])[..., 0]
        wald[which] = np.vecdot(pulls, best[parameters])
        drift[which] = np.vecdot(pulls, model.step[parameters])
        shifts[which] = -(pulls[:, None] @ covariance[parameters])[:, 0]
    reach = likelihood.reach(shifts, model.columns)
    shares = _SHARES * np.minimum((1 - model.reach) / reach, 1)
    energy = model.decrement - 2 * shares * drift + shares**2 * wald
    gains = 2 * shares * (wald - drift) - overshoot(model.reach + shares * reach) * energy
    bound = np.fmax(model.value + gains.max(axis=0) if model.reach < 1 else 0 * wald, model.bound)
    return Steps(bound, np.fmax(model.deviance + wald, bound), shifts + model.step)
