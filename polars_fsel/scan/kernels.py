"""The compiled loops of a scan."""

import numpy as np

from polars_fsel.core.jit import jit
from polars_fsel.core.numerics import Array

_SLOTS = 2**15  # Several times the most hashes, so that few need a second look.


@jit
def number_hashes(hashes: Array, codes: Array, firsts: Array) -> int:
    """Number hashes by first appearance, and note each one's first row.

    Returns how many there are; or 0, if more than `firsts` can hold.
    """
    code_of_slot, known = np.full(_SLOTS, -1, np.int16), np.empty(len(firsts), np.uint64)
    mask, count = np.uint64(_SLOTS - 1), 0
    for row in range(len(hashes)):
        slot = hashes[row] & mask
        while code_of_slot[slot] >= 0 and known[code_of_slot[slot]] != hashes[row]:
            slot = (slot + np.uint64(1)) & mask
        if code_of_slot[slot] < 0:
            if count == len(firsts):
                return 0
            code_of_slot[slot], known[count], firsts[count] = count, hashes[row], row
            count += 1
        codes[row] = code_of_slot[slot]
    return count
