"""Dealing rows by their positions. The hash is our own, so that it never changes with Polars'."""

import polars as pl

_GOLDEN = 0x9E3779B97F4A7C15
_RUN = 32


def _u64(value: int) -> pl.Expr:
    return pl.lit(value % 2**64, pl.UInt64)


def _start(seed: int) -> pl.Expr:
    return _u64((int(seed) + 1) * 0xD1B54A32D192ED03)


def mixed(x: pl.Expr, seed: int) -> pl.Expr:
    """Multiply, fold the high half down, and multiply again; products wrap."""
    x = (x + _start(seed)) * _u64(_GOLDEN)
    return x.xor(x // _u64(2**32)) * _u64(0xBF58476D1CE4E5B9) // _u64(2**32)


def dealt(position: pl.Expr, folds: int, seed: int) -> pl.Expr:
    """Each run of `folds` positions goes once round the folds, from a random start."""
    position, count = position.cast(pl.UInt64), _u64(int(folds))
    return ((position + mixed(position // count, seed)) % count).cast(pl.Int64)


def rotated(position: pl.Expr, seed: int) -> pl.Expr:
    """Each run of positions starts from a random one of them, so that no period survives."""
    return position.cast(pl.Int64) // _RUN * _RUN + dealt(position, _RUN, seed)


def in_share(position: pl.Expr, share: float, seed: int) -> pl.Expr:
    """Steps of the golden ratio spread the share evenly."""
    turn = position.cast(pl.UInt64) * _u64(_GOLDEN) + _start(seed)
    return turn < _u64(min(int(share * 2**64), 2**64 - 1))
