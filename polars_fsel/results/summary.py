"""How results print, in a terminal and in a notebook."""

import html
from collections.abc import Sequence

import polars as pl

_WIDTH = 96
_MOST = 30


class Summarised:
    def _repr_html_(self) -> str:
        return f"<pre>{html.escape(repr(self))}</pre>"


def number(value: float | None) -> str:
    if value is None:
        return "null"
    return f"{value:,.1f}" if 1000 <= abs(value) < 1e10 else f"{value:.4g}"


def _plain(name: str) -> str:
    """A name as it is, unless it would not be seen or would disturb the terminal."""
    return name if name.isprintable() and name == name.strip() and name else repr(name)


def wrapped(lead: str, names: Sequence[str], most: int = _MOST) -> list[str]:
    words = [_plain(name) + "," for name in names[:most]] or ["none,"]
    words[-1] = words[-1][:-1]
    if len(names) > most:
        words.append(f"and {len(names) - most:,} more")
    lines = [lead.rstrip()]
    for word in words:
        if len(lines[-1]) + len(word) >= _WIDTH:
            lines.append(" ")
        lines[-1] += " " + word
    return lines


def text_table(table: pl.DataFrame, where: str) -> list[str]:
    """Names are set to the left, and numbers to the right."""
    columns = []
    for column in table[:_MOST]:
        is_name = column.dtype != pl.Float64
        cells = [column.name, *(_plain(str(v)) if is_name else number(v) for v in column)]
        width = max(map(len, cells))
        columns.append([cell.ljust(width) if is_name else cell.rjust(width) for cell in cells])
    lines = ["  ".join(row) for row in zip(*columns, strict=True)]
    return lines + [f"... and {table.height - _MOST:,} more in {where}"] * (table.height > _MOST)


def describe_excluded(excluded: pl.DataFrame) -> list[str]:
    by_reason: dict[str, list[str]] = {}
    for feature, reason, *_ in excluded.rows():
        by_reason.setdefault(reason, []).append(feature)
    lines = []
    for reason, names in list(by_reason.items())[:6]:
        lines += wrapped(f"Set aside ({reason}):", names, 8)
    return lines + ["... and more in .excluded"] * (len(by_reason) > 6)
