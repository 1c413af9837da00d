"""What files bring that is not data: numbers left as text, and a row of totals."""

import re

import numpy as np
import polars as pl

from polars_fsel.core.columns import floats, kind_of, present, series
from polars_fsel.core.errors import DataError, listing

# A number as people write it: signs, currency, grouped thousands, either decimal mark, percent.
_NUMBER = re.compile(
    r"['\s]*[-+−(]?[$€£¥₹]?\s*-?"
    r"((\d+|\d{1,3}([,.'’\s]\d{3})+|\d{1,2}(,\d\d)+,\d{3})([.,٫]\d*)?|[.,]\d+)"
    r"([eE][-+]?\d+)?\s*[-%$€£)]?\s*"
)
_NO_VALUE = re.compile(r"[\s?.*_–—-]*|\s*(#.*|n[./]?[ad]\.?|null|none|missing|\\n)\s*", re.I)
_MOST_KEPT = 1000


class NumberWatch:
    """Watches the batches of one String column for numbers with strays among them."""

    def __init__(self) -> None:
        self._numbers: set[str] = set()
        self._strays: set[str] = set()

    def see(self, column: pl.Series) -> None:
        if len(self._numbers) >= _MOST_KEPT <= len(self._strays):
            return
        column = column.drop_nulls()
        sample = set(column.gather_every(len(column) // 64 + 1).to_list())
        # Ordinary categories are dismissed on a sample, so they cost next to nothing.
        if not any(map(_NUMBER.fullmatch, sample)) and not all(map(_NO_VALUE.fullmatch, sample)):
            self._keep(self._strays, list(sample))
            return
        parsed = column.cast(pl.Float64, strict=False).is_not_null()
        for kept, rows in ((self._numbers, parsed), (self._strays, ~parsed)):
            if len(kept) < _MOST_KEPT:
                self._keep(kept, column.filter(rows).unique(maintain_order=True)[:_MOST_KEPT])

    @staticmethod
    def _keep(kept: set[str], values: list[str] | pl.Series) -> None:
        if len(kept) < _MOST_KEPT:
            kept.update(list(values))

    def problem(self, name: str) -> str | None:
        """What is ambiguous about the column, if anything, and how to mend it."""
        words = {value for value in self._strays if not _NUMBER.fullmatch(value)}
        spelled = self._strays - words
        count = len(self._numbers) + len(spelled)
        if not self._strays:
            # Whole numbers as text are codes, cast on purpose. Measurements are not.
            if count <= 32 or not any("." in value for value in self._numbers):
                return None
            cause, fix = "holds only numbers", "Cast it to Float64"
        elif _mostly_numbers(count, words, spelled):
            cause = f"holds numbers, and also {listing(sorted(words) + sorted(spelled), 4)}"
            fixes = ["list stray text in `null_values=`, or remove its rows"] * bool(words)
            fixes += [
                "pass `decimal_comma=True` for decimal commas, or strip spaces, units and "
                "separators with `str.replace_all` and cast to Float64"
            ] * bool(spelled)
            fix = "When reading the file, " + "; ".join(fixes)
        else:
            return None
        return (
            f"column {name!r} is text, but {cause}. {fix}. "
            "If the values are categories, cast the column to Categorical"
        )


def _mostly_numbers(count: int, words: set[str], spelled: set[str]) -> bool:
    if all(map(_NO_VALUE.fullmatch, words)):
        # A few prices or percentages are the usual names of categories.
        return count >= (8 if any(set(value) & set("%$€£¥₹") for value in spelled) else 3)
    open_ended = all(word.endswith("+") for word in words)  # 1, 2, …, 10+
    return count >= 8 and len(words) <= max(2, count // 10) and not open_ended


def refuse_totals(rows: pl.DataFrame, target: str | None) -> None:
    """Refuse a table whose last row is the sum of the others, as a spreadsheet's often is."""
    columns = {name: series(rows, name) for name in rows.columns[-8:]}
    if target is not None and (kept := present(series(rows, target))) is not None:
        columns = {name: column.filter(kept) for name, column in columns.items()}
    numbers = {n: column for n, column in columns.items() if kind_of(column.dtype) == "numeric"}
    totals = [name for name, column in numbers.items() if _ends_in_its_total(column)]
    if len(totals) >= max(2, len(numbers) / 2):
        raise DataError(
            f"the last row is the sum of the others in {listing(totals)}, like a row of totals. "
            "Remove it, for instance with `head(-1)`; if it is data, move it from the end"
        )


@np.errstate(all="ignore")
def _ends_in_its_total(column: pl.Series) -> bool:
    # A total stands far above its parts, which a glance rules out for nearly all data.
    glance = floats(column[-50:])
    if len(glance) < 6 or not abs(glance[-1]) > 2 * np.fmax.reduce(np.abs(glance[:-1]), initial=0):
        return False
    others = np.nan_to_num(floats(column)[:-1])
    return bool(np.count_nonzero(others) >= 5 and abs(others.sum() / glance[-1] - 1) < 1e-4)
