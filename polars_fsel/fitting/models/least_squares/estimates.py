"""The coefficients of a least-squares fit, in the units of the user's columns."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from polars_fsel.core.pvalues import f_log_p
from polars_fsel.results.model import Estimates
from polars_fsel.results.predictor import Predictor
from polars_fsel.stats.products.design import Design
from polars_fsel.stats.products.terms import ONE, Atom, column_names, key_of, linear_map
from polars_fsel.stats.qr import UpdatableQR


@np.errstate(all="ignore")
def estimate(design: Design, terms: Sequence[int], qr: UpdatableQR) -> Estimates:
    """The table of coefficients and the predictor, from `design.problem.fit(terms)`."""
    columns, basis = design.problem.columns(terms), qr.basis
    atoms = [design.columns[column] for column in columns]
    df = design.n - design.intercept - qr.rank

    # Row 0 is the constant. Each row has an estimate, and then the root of its covariance.
    centred = np.zeros((len(columns) + 1, qr.rank + 2))
    centred[1:][basis, 0], centred[1:][basis, 2:] = qr.coefficients(), qr.inverse()
    if design.intercept:
        centred[0] = -design.means[columns] @ centred[1:]
        centred[0, :2] += design.target_centre + design.means[-1], design.weight**-0.5
    names = {name for term in terms for name in design.terms[term]}
    predictor = Predictor(
        float(centred[0, 0]),
        list(zip(atoms, centred[1:, 0].tolist(), strict=True)),
        {name: coding for name, coding in design.codings.items() if name in names},
    )

    keys = [ONE, *map(key_of, atoms)]
    index = {key: place for place, key in enumerate(keys)}
    plain = linear_map(keys, design.uncentring(), index) @ centred
    plain[1:][qr.aliased] = np.nan
    rows = _shown_rows(design, atoms, set(qr.aliased))
    labels = column_names([atoms[row] for row in rows], design.intercept)
    shown = [0] * design.intercept + [row + 1 for row in rows]
    variances = np.vecdot(plain[:, 1:], plain[:, 1:])[shown] * (qr.rss / df if df else np.nan)
    slopes, error = plain[shown, 0], np.sqrt(variances)
    t = np.where(error > 0, slopes / error, np.nan)
    values = {"estimate": slopes, "std_error": error, "t": t}
    values["p_value"] = np.exp(f_log_p(t * t, 1, df))
    terms_column = pl.Series(["intercept"] * design.intercept + labels, dtype=pl.String)
    table = pl.DataFrame({"term": terms_column, **values}, nan_to_null=True)
    return Estimates(table, predictor, design.positive_class)


def _shown_rows(design: Design, atoms: list[Sequence[Atom]], aliased: set[int]) -> list[int]:
    """Without an intercept a reference level comes last; show it first, or not if unneeded."""
    if design.intercept:
        return list(range(len(atoms)))
    references = {(n, next(iter(c.shares))) for n, c in design.codings.items() if c.shares}
    starts: dict[tuple[str, ...], int] = {}
    order = []
    for row, column in enumerate(atoms):
        start = starts.setdefault(tuple(name for name, _ in column), row)
        ordinary = references.isdisjoint(column)
        if ordinary or row not in aliased:
            order.append((start, ordinary, row))
    return [row for _, _, row in sorted(order)]
