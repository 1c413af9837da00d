"""The power of `discover` at fdr=0.1, and its share of false discoveries, by simulation.

    python benchmarks/discovery.py

Columns are AR(0.5). The least-squares settings also run through knockpy, if `PEER_PYTHON` has it.
"""

import warnings
from functools import partial

import numpy as np
import polars as pl
from harness import NotInstalled, correlated, frame
from outside import knockoffs, outside

import polars_fsel  # noqa: F401

FDR = 0.1
TARGETS = {
    "gaussian": lambda eta, rng: eta + rng.normal(size=len(eta)),
    "binomial": lambda eta, rng: eta + rng.logistic(size=len(eta)) > 0,
    "binomial, 4% events": lambda eta, rng: eta + rng.logistic(size=len(eta)) > 4,
    "multinomial": lambda eta, rng: (
        np.outer(eta, [0, 1, -1]) + rng.gumbel(size=(len(eta), 3))
    ).argmax(1),
    "poisson": lambda eta, rng: rng.poisson(np.exp(eta)),
    "poisson, overdispersed": lambda eta, rng: rng.poisson(
        np.exp(eta + 1) * rng.gamma(2, 0.5, len(eta))
    ),
}
# The target, rows, columns, signals, their size, how many noise columns are categorical, and draws.
SETTINGS = [
    ("gaussian", 1000, 100, 20, 0.14, 0, 200),
    ("gaussian", 1000, 100, 5, 0.2, 0, 200),
    ("gaussian", 300, 1000, 6, 0.45, 0, 20),
    ("gaussian", 1000, 40, 0, 0, 10, 200),
    ("binomial", 2000, 60, 10, 0.3, 10, 100),
    ("binomial", 400, 600, 4, 0.9, 5, 10),
    ("binomial, 4% events", 10_000, 40, 6, 0.4, 5, 100),
    ("binomial, 4% events", 2000, 60, 3, 0.9, 10, 10),
    ("multinomial", 2000, 40, 8, 0.2, 5, 100),
    ("multinomial", 400, 600, 4, 0.7, 5, 10),
    ("poisson", 1000, 40, 8, 0.15, 5, 100),
    ("poisson", 300, 600, 4, 0.4, 5, 10),
    ("poisson, overdispersed", 1000, 40, 8, 0.15, 5, 100),
]


def draw(target, rows, columns, signals, size, texts, seed):
    rng = np.random.default_rng(seed)
    x, order = correlated(rng, rows, columns, 0.5), rng.permutation(columns)
    eta = size * rng.choice([-1, 1], signals) @ x[order[:signals]]
    # About a dozen levels each, the outer ones rare.
    df = frame(x, TARGETS[target](eta, rng))
    for index in order[signals:][:texts].tolist():
        df = df.with_columns(
            pl.format("level {}", (pl.nth(index) * 2).round().cast(int)).alias(f"x{index}")
        )
    return df, {f"x{index}" for index in order[:signals]}


def ours(frames, family):
    return [df.fsel.discover("y", fdr=FDR, family=family).features for df in frames]


def simulate(method, setting, draws):
    frames, signals = zip(*(draw(*setting, seed) for seed in range(draws)), strict=True)
    results = [
        (len({*chosen} & true) / max(len(true), 1), len({*chosen} - true) / max(len(chosen), 1))
        for chosen, true in zip(method(frames), signals, strict=True)
    ]
    power, false = np.mean(results, axis=0)
    return f"{power:.2f} / {false:.2f}"


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print("| Target | Rows × columns | Signals × size | Categoricals | Draws | Power / false |")
    for *setting, draws in SETTINGS:
        target, rows, columns, signals, size, texts = setting
        title = f"{rows:,} × {columns:,} | {signals} × {size} | {texts}"
        rates = simulate(partial(ours, family=target.split(",")[0]), setting, draws)
        print(f"| {target} | {title} | {draws} | {rates} |", flush=True)
        if target == "gaussian" and not texts:
            try:
                rates = simulate(lambda frames: outside(knockoffs, frames, FDR), setting, 12)
            except NotInstalled as error:
                rates = f"not installed ({error})"
            print(f"| the same, by knockpy | | | | 12 | {rates} |", flush=True)
