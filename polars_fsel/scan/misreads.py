"""Telling numbers and dates that were read as text from ordinary text."""

import re
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import polars as pl

from polars_fsel.core.columns import MAX_LABELS
from polars_fsel.core.errors import listing
from polars_fsel.core.limits import MAX_CLASSES

# A number as people write it: signs, currency, grouped thousands, either decimal mark, percent.
_NUMBER = re.compile(
    r"['\s]*[-+−(]?[$€£¥₹]?\s*-?"
    r"((\d+|\d{1,3}([,.'’\s]\d{3})+|\d{1,2}(,\d\d)+,\d{3})([.,٫]\d*)?|[.,]\d+)"
    r"([eE][-+]?\d+)?\s*[-%$€£)]?\s*"
)
_NO_VALUE = re.compile(
    r"[\s?.*_–—-]*|\s*(#.*|n[./]?[ad]\.?|null|none|missing|unknown|not available|\\n)\s*", re.I
)
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    rf"\s*(\d{{4}}[-/.][01]?\d[-/.][0-3]?\d|[0-3]?\d[-/.][0-3]?\d[-/.]\d{{4}}"
    rf"|[0-3]?\d/[0-3]?\d/\d\d|[0-3]?\d[- ]?{_MONTH}[- ]?(\d\d){{1,2}}|{_MONTH} [0-3]?\d,? \d{{4}})"
    r"([T ]\d\d?:\d\d.*)?\s*",
    re.I,
)
INFERRED_FROM = 100  # Polars guesses a CSV column's type from so many rows.
DATES_AS_TEXT = "dates held as text: parse them with `str.to_date` or `try_parse_dates=True`"
_MOST_KEPT = 1000


_PLAIN = r"(?i)^[-+]?(([0-9]+\.?[0-9]*|\.[0-9]+)(e[-+]?[0-9]+)?|inf|infinity|nan)$"
_is_plain = re.compile(_PLAIN).fullmatch


class Spellings(NamedTuple):
    """A String column's first distinct values: those that Polars could parse, and the others."""

    numbers: list[str]
    strays: list[str]

    @classmethod
    def of(cls, distinct: pl.Series) -> Spellings:
        if len(distinct) > 2 * _MOST_KEPT:  # Too many to go through in Python.
            plain = distinct.str.contains(_PLAIN)
            return cls(*(distinct.filter(rows)[:_MOST_KEPT].to_list() for rows in (plain, ~plain)))
        values = [value for value in distinct.to_list() if value is not None]
        numbers = list(filter(_is_plain, values))
        strays = [value for value in values if not _is_plain(value)] if numbers else values
        return cls(numbers[:_MOST_KEPT], strays[:_MOST_KEPT])

    def merge(self, later: Spellings) -> Spellings:
        both = zip(self, later, strict=True)
        return Spellings(*(list(dict.fromkeys(a + b))[:_MOST_KEPT] for a, b in both))

    @property
    def is_settled(self) -> bool:
        """So many strays decide the matter alone."""
        return len(self.strays) >= _MOST_KEPT

    @property
    def are_dates(self) -> bool:
        dates = (_DATE.fullmatch(value) for value in self.strays if not _NO_VALUE.fullmatch(value))
        return not self.numbers and bool(next(dates, None)) and all(dates)

    def problem(self, name: str, starts_blank: bool, is_target: bool) -> str | None:
        """If the column may be numbers that were read as text: the cause, and how to mend it."""
        spelled = list(filter(_NUMBER.fullmatch, self.strays))
        words = set(self.strays).difference(spelled)
        numbers = spelled if self.is_settled else self.numbers + spelled
        if not numbers:
            return None
        if not self.strays and starts_blank:
            cause = f"holds only numbers, after {INFERRED_FROM} blank rows"
            fix = "Read the file with `infer_schema_length=None`, or cast the column to a number"
        elif not self.strays:
            # Whole numbers as text are codes, and a few doses are levels, both cast on purpose.
            if len(numbers) <= MAX_LABELS or not _have_fractions(numbers):
                return None
            cause, fix = "holds only numbers", "Cast it to Float64"
        elif _are_measurements(name, numbers, words, is_target):
            cause = f"holds numbers, and also {listing(sorted(words) + sorted(spelled), 4)}"
            fix = _advice(words, spelled)
        else:
            return None
        return (
            f"column {name!r} is text, but {cause}. {fix}. "
            "If the values are categories, cast the column to Categorical"
        )


def _have_fractions(numbers: Iterable[str]) -> bool:
    return any(re.search(r"[.,٫]\d", number) for number in numbers)


def _are_measurements(name: str, numbers: list[str], words: set[str], is_target: bool) -> bool:
    # A repeated header and a line of totals leave their words too.
    others = [w for w in words if not _NO_VALUE.fullmatch(w) and w != name and w.lower() != "total"]
    if all(number.endswith("-") for number in numbers):  # Periods such as "1935-", not debits.
        return False
    if not others:
        # A few prices or percentages are the usual names of categories.
        return len(numbers) >= (8 if any(set(value) & set("%$€£¥₹") for value in numbers) else 3)
    # Beside other words, whole numbers are codes, as chromosomes are. So are the likes of "01.1".
    if any(re.match(r"0\d", number) for number in numbers):
        return False
    mostly_numbers = len(numbers) >= 8 and len(others) <= max(2, len(numbers) // 10)
    # A target of so many whole numbers is likelier prices than classes.
    return mostly_numbers and (
        _have_fractions(numbers) or (is_target and len(numbers) > MAX_CLASSES)
    )


def _advice(words: set[str], spelled: list[str]) -> str:
    fixes = (
        ["list stray text in `null_values=` when reading the file, or remove its rows"]
        if words
        else []
    )
    unpadded = [value for value in spelled if not _is_plain(value.strip())]
    if len(unpadded) < len(spelled):
        fixes.append("remove the spaces with `str.strip_chars` and cast to Float64")
    if any("," in value for value in unpadded):
        fixes.append("pass `decimal_comma=True` if the commas are decimal")
    if unpadded:
        fixes.append("strip units and separators with `str.replace_all` and cast to Float64")
    return "To mend it, " + "; ".join(fixes)


def are_words(values: Sequence[str]) -> bool:
    """Whether none of these is a number, and some are more than marks for a missing value."""
    distinct = set(values)
    return not any(map(_NUMBER.fullmatch, distinct)) and not all(map(_NO_VALUE.fullmatch, distinct))
