"""Every family, with gaps, categoricals, interactions, weights and rare levels."""

import math
from unittest.mock import patch

import numpy as np
import polars as pl
import pytest
import statsmodels.api as sm
from hypothesis import given, settings
from hypothesis import strategies as st

import polars_fsel
from polars_fsel.fitting.arguments.options import Options
from polars_fsel.fitting.models.glm.group_lasso import lasso_points
from polars_fsel.fitting.prepare import prepare
from tests.glm.oracles import Plain, cases, neighbours, subsets
from tests.support import matrix


def examples(count):
    """So many in CI, and more under a profile that asks for more."""
    return settings(max_examples=count * settings().max_examples // 40)


def near(value):
    return pytest.approx(value, rel=1e-7, abs=5e-5)


@examples(40)
@given(cases(), st.booleans())
def test_fit_reaches_the_supremum_and_knows_if_it_is_attained(case, intercept):
    df, terms, options = case
    options = options | {"intercept": intercept}
    plain, model = Plain(df, options), df.fsel.fit("y", terms, **options)
    deviance, size = plain.fit(terms)
    assert (model.deviance, model.n_params) == (near(deviance), size)
    assert bool(model.separated) == plain.is_separated(terms)
    assert model.coefficients["std_error"].drop_nulls().is_finite().all()


@examples(40)
@given(cases(max_terms=4))
def test_fit_equals_statsmodels(case):
    df, terms, options = case
    model = df.fsel.fit("y", terms, **options)
    if model.separated or model.coefficients["estimate"].has_nulls():
        return
    ours = model.coefficients.filter(pl.col("term") == pl.col("term").last())
    # Whole weights are repeats of a row.
    index = np.repeat(np.arange(df.height), df["w"] if "weights" in options else 1)
    filled = df[index]
    x, y = matrix(filled, terms), filled["y"].rank("dense").to_numpy() - 1
    x = x[:, x.any(axis=0)]
    predicted = filled.select(model.predict())
    if model.family == "poisson":
        counts, exposure = filled["y"].to_numpy(), filled["time"].to_numpy()
        theirs = sm.Poisson(counts, x, exposure=exposure).fit(disp=0, maxiter=200)
    else:
        theirs = sm.MNLogit(y, x).fit(disp=0, maxiter=200)
    expected = theirs.predict().reshape(len(x), -1)
    if model.family == "multinomial":
        assert predicted.unnest("prediction").to_numpy() == pytest.approx(expected, abs=1e-7)
    else:
        assert predicted.to_numpy()[:, 0] == pytest.approx(expected[:, -1], 1e-6, 1e-7)
    assert model.criteria["aic"] == near(-2 * theirs.llf + 2 * theirs.params.size)
    if ":" not in terms[-1]:  # The last column is then the same in both.
        for column, values in [("estimate", theirs.params), ("std_error", theirs.bse)]:
            assert ours[column].to_numpy() == pytest.approx(np.ravel(values[-1]), 1e-5, 1e-7)


@examples(40)
@given(cases(), st.sampled_from(["aic", "bic"]), st.sampled_from([None, "full"]))
def test_stepwise_makes_the_move_that_refitting_everything_would(case, criterion, start):
    df, terms, options = case
    plain, penalty = Plain(df, options), 2 if criterion == "aic" else math.log(df.height)
    result = df.fsel.stepwise("y", terms, criterion=criterion, start=start, **options)
    models = result.path["features"].to_list()
    for model, deviance in zip(models, result.path["deviance"], strict=True):
        assert deviance == near(plain.fit(model)[0])
    for before, after in zip(models, [*models[1:], models[-1]], strict=True):
        best = min(plain.score(other, penalty) for other in [before, *neighbours(before, terms)])
        costs_nothing = (
            len(after) < len(before) and plain.fit(after)[0] < plain.fit(before)[0] + 1e-6
        )
        assert costs_nothing or plain.score(after, penalty) == near(best)
    for step, term, bound in result.candidates.select("step", "feature", "bound").rows():
        model = set(models[step - 1]) ^ {term}
        constant = result.path[criterion][0] - plain.score(models[0], penalty)
        # A refitted move's bound is its deviance, which near separation is only as good as `near`.
        assert bound <= plain.score(sorted(model), penalty) + constant + 5e-5


@examples(20)
@given(cases(max_terms=6), st.booleans(), st.sampled_from([None, None, 1, 2]))
def test_best_subset_equals_brute_force(case, all_sizes, most):
    df, terms, options = case
    plain = Plain(df, options)
    result = df.fsel.best_subset(
        "y", terms, criterion="aic", all_sizes=all_sizes, max_features=most, **options
    )
    allowed = [subset for subset in subsets(terms) if len(subset) <= (most or 99)]
    assert result.exact
    assert plain.score(result.features, 2) == near(min(plain.score(s, 2) for s in allowed))
    if all_sizes:
        found = dict(result.path.select("n_params", "deviance").rows())
        for deviance, size in map(plain.fit, allowed):
            assert min(d for s, d in found.items() if s == size or d == 0) <= deviance + 5e-5


@examples(25)
@given(cases())
def test_the_lasso_path_meets_its_optimality_conditions(case):
    df, terms, options = case
    terms = [term for term in terms if ":" not in term]
    plain, solver = (
        Plain(df, options),
        prepare(df, "y", terms, Options(**options), None).fitter._solver,
    )
    weights = plain.weights / plain.weights.sum()

    def standardised(term):
        x = matrix(df, [term], intercept=False)  # With a column for every level.
        if df[term].dtype.is_float() and x.shape[1] > 1:  # Gaps take the weighted mean.
            x[x[:, 1] > 0, 0] = np.average(x[:, 0], weights=weights * (1 - x[:, 1]))
        x = x - weights @ x
        return x[:, weights @ x**2 > 0] / np.sqrt(weights @ x**2)[weights @ x**2 > 0]

    columns = list(map(standardised, terms))
    (chunk,) = solver.likelihood.passes.chunks
    for point in lasso_points(solver, []):
        eta = chunk.predict(solver.likelihood.model(point.terms), point.coefficients).T
        residuals = (plain.y - plain.at(eta)[1]) * weights[:, None]
        if residuals.shape[1] > 1:
            residuals = np.column_stack([-residuals.sum(axis=1), residuals])
        assert np.abs(residuals.sum(axis=0)).max() < 2e-3 * point.penalty
        for term, x in enumerate(columns):
            pull = np.linalg.norm(x.T @ residuals, axis=1).max(initial=0) / point.penalty
            assert pull < 1.002
            assert pull > 0.998 or term not in point.active


SEARCHES = [polars_fsel.stepwise, polars_fsel.best_subset, polars_fsel.lasso, polars_fsel.rfe]


@examples(24)
@given(cases(max_terms=5), st.sampled_from(SEARCHES), st.sampled_from(["bic", "bic", "cv"]))
def test_relabelling_the_classes_changes_no_choice(case, search, criterion):
    df, terms, options = case
    if "family" in options:
        return
    options = options | {"criterion": criterion, "folds": 3}
    renamed = df.with_columns(pl.col("y").replace({"class_0": "z", "class_1": "m"}))
    a, b = (search(frame, "y", terms, **options) for frame in (df, renamed))
    assert a.features == b.features
    assert a.model.criteria[criterion] == pytest.approx(b.model.criteria[criterion], 1e-5)


@examples(16)
@given(cases(max_terms=4), st.sampled_from(SEARCHES), st.sampled_from([None, 0.25]))
def test_scanning_parts_equals_holding_the_rows(case, search, share):
    df, terms, options = case
    options = options | {"validation": share}
    held = search(df, "y", terms, **options)
    with patch("polars_fsel.fitting.prepare.IN_MEMORY_CELLS", 0):
        scanned = search([df[:17].lazy(), df[17:].lazy()], "y", terms, **options)
    assert scanned.features == held.features
    assert scanned.model.criteria == pytest.approx(held.model.criteria, 1e-5)
