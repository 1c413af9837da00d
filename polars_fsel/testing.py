"""Hypothesis strategies for frames with planted signals. Needs the `test` extra.

A frame has the target `y`, the features `signal_0`, … that it depends on, and the features
`noise_0`, … that it does not. With `awkward=True` it may also have any of `constant`, `copy` (of
a signal), `shifted` (noise plus 1e6), `gappy` (nulls and NaN), `flag` (Boolean), `category` (text
with nulls), `id` (a different text in each row) and `empty` (all null).
"""

import numpy as np
import polars as pl

from polars_fsel.core.docstrings import documented
from polars_fsel.core.errors import needs_extra
from polars_fsel.core.numerics import Array

with needs_extra("testing", "hypothesis", "test"):
    from hypothesis import strategies as st

_AWKWARD = ("constant", "copy", "shifted", "gappy", "flag", "category", "id", "empty")


_with_sizes = documented(
    {
        "min_rows": "The fewest rows.",
        "max_rows": "The most rows.",
        "max_signals": "The most features that `y` depends on. There is at least one.",
        "max_noise": "The most features that it does not.",
        "max_classes": "The most classes. There are at least two.",
        "awkward": "Whether to add columns that are constant, copied, shifted, gappy or text.",
    }
)


@_with_sizes
def regression_frames(
    *,
    min_rows: int = 30,
    max_rows: int = 200,
    max_signals: int = 3,
    max_noise: int = 4,
    awkward: bool = False,
) -> st.SearchStrategy[pl.DataFrame]:
    """Frames where `y` is a sum of the signals, with slopes of 1 to 3, plus noise of sd 0.5.

    Returns
    -------
    A Hypothesis strategy for DataFrames.

    Examples
    --------
    >>> from hypothesis import given
    >>> @given(regression_frames(max_rows=40))
    ... def test_there_is_a_signal(df):
    ...     assert "signal_0" in df.columns
    >>> test_there_is_a_signal()
    """
    return _frames(min_rows, max_rows, max_signals, max_noise, awkward, None)


@_with_sizes
def classification_frames(
    *,
    min_rows: int = 30,
    max_rows: int = 200,
    max_signals: int = 3,
    max_noise: int = 4,
    max_classes: int = 4,
    awkward: bool = False,
) -> st.SearchStrategy[pl.DataFrame]:
    """Frames where `y` is text, in even classes that each move a signal by 2 to 3 sd.

    Returns
    -------
    A Hypothesis strategy for DataFrames.

    Examples
    --------
    >>> from hypothesis import given
    >>> @given(classification_frames(max_rows=40))
    ... def test_there_is_a_signal(df):
    ...     assert "signal_0" in df.columns
    >>> test_there_is_a_signal()
    """
    return _frames(min_rows, max_rows, max_signals, max_noise, awkward, max_classes)


@st.composite
def _frames(
    draw: st.DrawFn,
    min_rows: int,
    max_rows: int,
    max_signals: int,
    max_noise: int,
    awkward: bool,
    max_classes: int | None,
) -> pl.DataFrame:
    # Hypothesis draws the shape and a seed. Values drawn one by one would be far slower, and would
    # shrink to zeros that hold no signal.
    n, count = draw(st.integers(min_rows, max_rows)), draw(st.integers(1, max_signals))
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    signals = rng.normal(size=(count, n))
    noise = rng.normal(size=(draw(st.integers(0, max_noise)), n))
    if max_classes is None:
        slopes = rng.uniform(1, 3, count) * rng.choice([-1, 1], count)
        y = pl.Series(slopes @ signals + rng.normal(0, 0.5, n))
    else:
        classes = rng.permutation(n) % draw(st.integers(2, max_classes))
        signals += np.outer(rng.uniform(2, 3, count), classes)
        y = pl.Series([f"class_{code}" for code in classes])
    columns: dict[str, Array | pl.Series] = {
        **{f"signal_{index}": values for index, values in enumerate(signals)},
        **{f"noise_{index}": values for index, values in enumerate(noise)},
    }
    if awkward:
        every = _awkward(rng, signals[0])
        columns |= {name: every[name] for name in _AWKWARD if draw(st.booleans())}
    return pl.DataFrame({**columns, "y": y})


def _awkward(rng: np.random.Generator, signal: Array) -> dict[str, Array | pl.Series]:
    n = len(signal)
    gaps = rng.permutation(n)[: n // 5]
    return {
        "constant": np.full(n, 0.1),
        "copy": signal,
        "shifted": rng.normal(size=n) + 1e6,
        "gappy": pl.Series(rng.normal(size=n)).scatter(gaps, np.nan).scatter(gaps[::2], None),
        "flag": rng.random(n) < 0.4,
        "category": pl.Series(rng.choice(list("abc"), n)).scatter(
            rng.permutation(n)[: n // 8], None
        ),
        "id": pl.Series([f"row {index}" for index in range(n)]),
        "empty": pl.Series([None] * n, dtype=pl.Float64),
    }
