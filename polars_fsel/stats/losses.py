"""The deviance and its derivatives for each family, row by row. Each gives the fields of a `Loss`.

Where classes are separated, the best expected value is 0, which no finite coefficient reaches.
Taking a negligible one as 0 lets a fit arrive there, and stay.
"""

import math

import numpy as np

from polars_fsel.core.jit import jit
from polars_fsel.core.numerics import Array

_NEGLIGIBLE = 1e-12
_LARGE = 1e250

type _Loss = tuple[float, Array, Array, Array]


@jit
def binomial_loss(predictors: Array, outcomes: Array, weights: Array) -> _Loss:
    residuals, variances = np.empty_like(predictors), np.empty_like(predictors)
    loss, product = 0.0, 1.0
    for row in range(len(outcomes)):
        sign, weight = 2 * outcomes[row] - 1, weights[row]
        margin = sign * predictors[0, row]  # The log odds of what happened.
        odds = math.exp(-abs(margin))  # Of the less likely class.
        if odds < _NEGLIGIBLE:
            odds = 0.0
        likelier = 1 / (1 + odds)
        residuals[0, row] = weight * sign * likelier * (odds if margin > 0 else 1.0)
        variances[0, row] = weight * odds * likelier**2
        loss -= weight * min(margin, 0.0)
        if weight == 1 and product < _LARGE:  # One logarithm then serves hundreds of rows.
            product *= 1 + odds
        else:
            loss += weight * math.log1p(odds) + (math.log(product) if product > 1 else 0.0)
            product = 1.0
    return 2 * (loss + math.log(product)), residuals, variances, variances[:0]


@jit
def multinomial_loss(predictors: Array, outcomes: Array, weights: Array) -> _Loss:
    residuals, variances = np.empty_like(predictors), np.empty_like(predictors)
    means, odds = np.empty_like(predictors), np.empty(len(predictors) + 1)
    loss = 0.0
    for row in range(len(outcomes)):
        observed, weight = int(outcomes[row]), weights[row]
        odds[0], likeliest = 0.0, 0
        for k in range(1, len(odds)):
            odds[k] = predictors[k - 1, row]
            likeliest = k if odds[k] > odds[likeliest] else likeliest
        top, margin, others = odds[likeliest], odds[observed] - odds[likeliest], 0.0
        for k in range(len(odds)):  # Against the likeliest class.
            odds[k] = math.exp(odds[k] - top)
            if odds[k] < _NEGLIGIBLE:
                odds[k] = 0.0
            others += odds[k] * (k != likeliest)
        loss += weight * (math.log1p(others) - margin)
        share, root = 1 / (1 + others), math.sqrt(weight)
        for k in range(1, len(odds)):
            mean = odds[k] * share
            rest = others * share if k == likeliest else 1 - mean  # Without cancelling.
            residuals[k - 1, row] = weight * (rest if k == observed else -mean)
            variances[k - 1, row] = weight * mean * rest
            means[k - 1, row] = root * mean
    return 2 * loss, residuals, variances, means


@jit
def poisson_loss(predictors: Array, outcomes: Array, weights: Array) -> _Loss:
    residuals, variances = np.empty_like(predictors), np.empty_like(predictors)
    loss = 0.0
    for row in range(len(outcomes)):
        count, weight, mean = outcomes[row], weights[row], math.exp(predictors[0, row])
        if mean < _NEGLIGIBLE:
            mean = 0.0
        residuals[0, row], variances[0, row] = weight * (count - mean), weight * mean
        if count > 1e4 and mean > 0:  # The usual form would lose its digits near a fit.
            log_ratio = predictors[0, row] - math.log(count)
            loss += weight * count * (math.expm1(log_ratio) - log_ratio)
        elif count > 0:
            loss += weight * (mean - count + count * (math.log(count) - predictors[0, row]))
        else:
            loss += weight * mean
    return 2 * loss, residuals, variances, variances[:0]
