"""Telling numbers that were read as text from ordinary text."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from polars_fsel.core.errors import listing

# A number as people write it: signs, currency, grouped thousands, either decimal mark, percent.
_NUMBER = re.compile(
    r"['\s]*[-+−(]?[$€£¥₹]?\s*-?"
    r"((\d+|\d{1,3}([,.'’\s]\d{3})+|\d{1,2}(,\d\d)+,\d{3})([.,٫]\d*)?|[.,]\d+)"
    r"([eE][-+]?\d+)?\s*[-%$€£)]?\s*"
)
_NO_VALUE = re.compile(r"[\s?.*_–—-]*|\s*(#.*|n[./]?[ad]\.?|null|none|missing|\\n)\s*", re.I)
_MOST_KEPT = 1000


_PLAIN = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)$"
_is_plain = re.compile(_PLAIN).fullmatch


class Spellings(NamedTuple):
    """A String column's first distinct values: those that Polars could parse, and the others."""

    numbers: list[str]
    strays: list[str]

    @classmethod
    def of(cls, distinct: pl.Series) -> "Spellings":
        if len(distinct) > 2 * _MOST_KEPT:  # Too many to go through in Python.
            plain = distinct.str.contains(_PLAIN)
            return cls(*(distinct.filter(rows)[:_MOST_KEPT].to_list() for rows in (plain, ~plain)))
        values = [value for value in distinct.to_list() if value is not None]
        numbers = list(filter(_is_plain, values))
        strays = [value for value in values if not _is_plain(value)] if numbers else values
        return cls(numbers[:_MOST_KEPT], strays[:_MOST_KEPT])

    def merge(self, later: "Spellings") -> "Spellings":
        both = zip(self, later, strict=True)
        return Spellings(*(list(dict.fromkeys(a + b))[:_MOST_KEPT] for a, b in both))

    @property
    def is_settled(self) -> bool:
        """So many strays decide the matter alone."""
        return len(self.strays) >= _MOST_KEPT

    def problem(self, name: str) -> str | None:
        """What is ambiguous about the column, if anything, and how to mend it."""
        spelled = set(filter(_NUMBER.fullmatch, self.strays))
        words = set(self.strays) - spelled
        count = len(spelled) + (0 if self.is_settled else len(self.numbers))
        if not self.strays:
            # Whole numbers as text are codes, cast on purpose. Measurements are not.
            if count <= 32 or not any("." in value for value in self.numbers):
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


def are_words(values: Sequence[str]) -> bool:
    """Whether none of these is a number, and some are more than marks for a missing value."""
    distinct = set(values)
    return not any(map(_NUMBER.fullmatch, distinct)) and not all(map(_NO_VALUE.fullmatch, distinct))
