"""Completing a docstring's Parameters, so that a shared one is described once."""

import re
from collections.abc import Callable, Iterable, Mapping
from inspect import cleandoc, signature
from textwrap import fill

_SECTION = "Parameters\n----------\n"
_SHARED = {
    "frame": "A DataFrame, a LazyFrame, or a list of frames that are the parts of one. "
    "As a method, it is the frame before `.fsel`.",
    "target": "The column to explain: a name or an expression.",
    "feature": "The expression that this is a method of. It may stand for several columns.",
    "features": "Names, selectors or expressions. By default, every other column that suits.",
    "group_by": "Columns whose groups each get their own rows in the table.",
    "executor": "A `concurrent.futures.Executor`, on which each part is read and reduced.",
    "bins": "How many bins of equal counts a number is cut into. With None, each value is a class.",
    "base": "Of the logarithm: e gives nats, and 2 bits.",
    "ddof": "What is taken off n in the variance's divisor.",
    "task": '"regression" or "classification", for a target of whole numbers that could be either.',
    "missing": '"indicator" takes a gap as a level of a category, or as a flag beside a number. '
    '"drop" judges each feature on the rows that have it.',
    "adjusted": "Whether to correct for chance. False gives the published rule.",
}


def documented[F: Callable[..., object]](
    shared: Mapping[str, str] | None = None, keywords: Iterable[str] = ()
) -> Callable[[F], F]:
    """List every parameter, and the `keywords` that `**options` takes, in order.

    One that the docstring does not describe gets its description from `shared`, or from those here.
    """
    known = _SHARED | dict(shared or {})

    def complete(function: F) -> F:
        if function.__doc__ is None:  # Python was asked to drop docstrings.
            return function
        before, after = cleandoc(function.__doc__).split("\nReturns\n")
        summary, _, own = before.partition(_SECTION)
        described = dict(re.findall(r"^(\w+)\n((?: .*\n)+)", own, re.MULTILINE))
        names = [n for n, p in signature(function).parameters.items() if p.kind != p.VAR_KEYWORD]
        entries = (
            f"{name}\n"
            + (
                described.get(name)
                or fill(known[name], 92, initial_indent="    ", subsequent_indent="    ") + "\n"
            )
            for name in (*names, *keywords)
        )
        function.__doc__ = f"{summary.rstrip()}\n\n{_SECTION}{''.join(entries)}\nReturns\n{after}"
        return function

    return complete
