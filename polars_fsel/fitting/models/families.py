"""Families: how a deviance becomes a likelihood, and how a change in it is tested."""

from typing import Protocol

import numpy as np

from polars_fsel.core.numerics import Array
from polars_fsel.core.pvalues import f_log_p


class Family(Protocol):
    """The formulas that criteria and searches need of a model's distribution."""

    deviance_name: str
    """What tables call the deviance."""

    def minus_two_log_likelihood(self, deviance: Array, n: float) -> Array:
        """−2 ln L, up to a constant that all models of these rows share."""

    def log_p(self, change: Array, df: Array, deviance: Array, residual_df: Array) -> Array:
        """ln p for a term of `df` parameters that lowers the deviance by `change`.

        `deviance` and `residual_df` are those of the model that has the term.
        """


class Gaussian:
    """Normal errors of unknown variance. The deviance is the residual sum of squares."""

    deviance_name = "rss"

    def minus_two_log_likelihood(self, deviance: Array, n: float) -> Array:
        return np.asarray(n * np.log(deviance / n))

    def log_p(self, change: Array, df: Array, deviance: Array, residual_df: Array) -> Array:
        return f_log_p((change / df) / (deviance / residual_df), df, residual_df)
