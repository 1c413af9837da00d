"""Frames for every family, and plain fits and searches to compare against."""

import itertools

import numpy as np
import polars as pl
from hypothesis import strategies as st
from scipy import optimize, special

from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.prepare import prepare
from polars_fsel.testing import classification_frames
from tests.support import is_hierarchical, matrix

SUITED = ("signal_", "noise_", "copy", "shifted", "gappy", "flag", "category", "rare")


@st.composite
def cases(draw, max_terms=7):
    """A frame, its terms and the options. Levels may be rare, and classes separated."""
    df = draw(classification_frames(min_rows=40, max_signals=2, max_noise=2, awkward=True))
    rng, n = np.random.default_rng(draw(st.integers(0, 2**16))), df.height
    # Blur the classes, which the signals would often separate completely.
    blur = draw(st.sampled_from([0, 2, 5]))
    df = df.with_columns(
        pl.selectors.matches("signal_|copy") + blur * pl.Series(rng.normal(size=n)),
        rare=pl.Series(rng.choice(list("abcd"), n, p=[0.03, 0.5, 0.44, 0.03])),
        w=pl.Series(rng.integers(1, 4, n)),
        time=pl.Series(rng.uniform(0.5, 2, n)),
    )
    options = {"weights": "w"} if draw(st.booleans()) else {}
    if draw(st.integers(0, 3)) == 0:
        rate = df["y"].rank("dense").to_numpy() * 0.6
        df = df.with_columns(y=rng.poisson(rate * df["time"].to_numpy()))
        options |= {"family": "poisson", "exposure": "time", "dispersion": 1}
    names = [name for name in df.columns if name.startswith(SUITED)]
    terms = draw(st.permutations(names))[: max_terms - 1]
    if len(terms) > 1 and draw(st.booleans()):
        terms.append(":".join(terms[:2]))
    return df, terms, options


class Plain:
    """Newton's method on the whole matrix, with no bounds, warm starts or shared passes."""

    def __init__(self, df, options):
        self.df, self.intercept = df, options.get("intercept", True)
        self.weights = df["w"].to_numpy() * 1.0 if "weights" in options else np.ones(df.height)
        self.is_count = options.get("family") == "poisson"
        if self.is_count:
            self.y, self.offset = df["y"].to_numpy()[:, None] * 1.0, np.log(df["time"].to_numpy())
        else:
            codes = df["y"].rank("dense").to_numpy() - 1
            self.y = np.eye(codes.max() + 1)[codes][:, 1:]
        self._options, self._fits = options, {}

    def at(self, eta):
        """The deviance and the means."""
        if self.is_count:
            mean = np.exp((eta + self.offset[:, None]).clip(max=300))
            each = special.xlogy(self.y, self.y) - self.y * (eta + self.offset[:, None])
            return 2 * self.weights @ (each - self.y + mean)[:, 0], mean
        total = special.logsumexp(np.pad(eta, ((0, 0), (1, 0))), axis=1)
        return 2 * self.weights @ (total - (self.y * eta).sum(1)), np.exp(eta - total[:, None])

    def basis(self, terms):
        u, values, _ = np.linalg.svd(matrix(self.df, terms, self.intercept), full_matrices=False)
        return u[:, values > 1e-8]

    def fit(self, terms):
        """The least deviance, and the number of parameters."""
        if frozenset(terms) not in self._fits:
            x = self.basis(terms)
            deviance, eta = self._fit(x, np.zeros(self.y.shape))
            # Near separation these steps can stall. Any start in the model's span is a fair one.
            if np.abs(eta).max() > 100 and deviance > 1e-6:
                deviance = min(deviance, self._fit(x, x @ (x.T @ self._proposal(terms)))[0])
            self._fits[frozenset(terms)] = deviance, x.shape[1] * self.y.shape[1]
        return self._fits[frozenset(terms)]

    def _proposal(self, terms):
        """The linear predictors at which the package puts the supremum."""
        fitter = prepare(self.df, "y", list(terms), Options(**self._options), None).fitter
        solver, every = fitter._solver, range(len(fitter.widths))
        model, slopes = solver.likelihood.model(every), solver.solve(every).coefficients
        chunks = solver.likelihood.passes.chunks
        return np.hstack([chunk.predict(model, slopes) for chunk in chunks]).T

    def _fit(self, x, eta):
        size = x.shape[1] * self.y.shape[1]
        deviance, mean = self.at(eta)
        for _ in range(200 * (size > 0)):
            covariance = np.einsum("ik,kl->ikl", mean, np.eye(mean.shape[1]))
            covariance -= np.einsum("ik,il->ikl", mean, mean) * (not self.is_count)
            pairs = np.einsum("ia,ib->abi", x * self.weights[:, None], x)
            hessian = np.tensordot(pairs, covariance, 1).transpose(0, 2, 1, 3).reshape(size, size)
            gradient = (x.T * self.weights) @ (self.y - mean)
            step = x @ np.linalg.lstsq(hessian, gradient.ravel())[0].reshape(gradient.shape)
            trials = (eta + step / 2**halving for halving in range(40))
            eta = next((trial for trial in trials if self.at(trial)[0] <= deviance), eta)
            before, (deviance, mean) = deviance, self.at(eta)
            if before - deviance < 1e-10:
                break
        return deviance, eta

    def score(self, terms, penalty):
        deviance, size = self.fit(terms)
        return deviance + penalty * size

    def is_separated(self, terms):
        """By linear programming: can some rows' fit improve for ever, at no cost to any?"""
        x = self.basis(terms)
        if self.is_count:
            gains, fixed = -x[self.y[:, 0] == 0], x[self.y[:, 0] > 0]
        else:
            others = np.eye(self.y.shape[1] + 1)[:, 1:]
            gains = np.einsum("ia,ikl->ikal", x, self.y[:, None] - others)
            gains = gains.reshape(-1, x.shape[1] * self.y.shape[1])
            fixed = gains[:0]
        if not len(gains):
            return False
        zeros = np.zeros(len(gains)), np.zeros(len(fixed))
        best = optimize.linprog(-gains.sum(0), -gains, zeros[0], fixed, zeros[1], (-1, 1))
        return -best.fun > 1e-6


def neighbours(model, terms):
    return [
        other
        for term in terms
        if is_hierarchical(other := [t for t in terms if (t in model) != (t == term)])
    ]


def subsets(terms):
    sizes = range(len(terms) + 1)
    every = (list(s) for size in sizes for s in itertools.combinations(terms, size))
    return [subset for subset in every if is_hierarchical(subset)]
