"""Progress bars for long scans and searches."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

DELAY = 2.0  # seconds
_enabled = True


def set_progress(enabled: bool) -> None:
    """Turn progress bars on or off for the whole process.

    A bar appears only after two seconds, and only on a terminal or in a notebook.

    Parameters
    ----------
    enabled
        Whether bars may appear.

    Returns
    -------
    None.

    Examples
    --------
    >>> set_progress(True)
    """
    global _enabled
    _enabled = enabled


def _watched() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def progress(label: str, unit: str, total: int | None = None) -> Iterator[Callable[[int], None]]:
    """Give a function that counts work done. Short jobs never pay for a bar."""
    start, done, bar = time.monotonic(), 0, None

    def advance(amount: int) -> None:
        nonlocal done, bar
        done += amount
        if bar is not None:
            bar.update(amount)
        elif _enabled and time.monotonic() - start >= DELAY and _watched():
            bar = tqdm(
                desc=label, total=total, initial=done, unit=f" {unit}", unit_scale=True, leave=False
            )

    try:
        yield advance
    finally:
        if bar is not None:
            bar.close()
            bar = None  # Or a traceback would keep it, and finalise it during Ctrl-C.
