"""Time the logistic fits and searches beside their peers, and compare the answers.

    python benchmarks/glm.py [job ...]

Each job runs in a process of its own. The R peers need `Rscript` on the PATH.
"""

from functools import partial

import numpy as np
from harness import best_time, in_r, job, logistic, numbers, report, run_jobs
from outside import glum_logistic, outside

import polars_fsel  # noqa: F401

FRAME = "d <- data.frame(x, y)"


def chosen(result):
    return sorted(numbers(result))


def branch_glm(df, kind, metric="BIC"):
    call = (
        f'VariableSelection(y ~ ., d, "binomial", "logit", type = "{kind}", metric = "{metric}", '
        "parallel = TRUE, nthreads = 2, showprogress = FALSE)"
    )
    # It uses its own threads only if BLAS has none.
    threads = {"OPENBLAS_NUM_THREADS": "1"}
    return partial(in_r, "BranchGLM", df, call, "which(coef(fit)[-1, 1] != 0) - 1", FRAME, threads)


@job
def fit():
    df = logistic(1_000_000, 50)
    x, y = df.drop("y"), df["y"].to_numpy()

    def scikit_learn():
        from sklearn.linear_model import LogisticRegression

        model = LogisticRegression(alpha=0, solver="newton-cholesky")
        return best_time(lambda: model.fit(x, y).coef_[0])

    report(
        "`fit`, 1M × 50",
        partial(df.fsel.fit, "y"),
        lambda model: model.coefficients["estimate"][1:].to_numpy(),
        {"LogisticRegression": scikit_learn, "glum": partial(outside, glum_logistic, x, y)},
        1e-2,
    )


@job
def stepwise():
    df = logistic(20_000, 40)
    call = "step(glm(y ~ 1, binomial, d), reformulate(colnames(x)), k = log(nrow(d)), trace = 0)"
    answer = "sort(as.numeric(substring(names(coef(fit))[-1], 2)))"
    peers = {
        "R step": partial(in_r, "stats", df, call, answer, FRAME),
        "R BranchGLM, forward": branch_glm(df, "forward"),
    }
    report("`stepwise`, 20k × 40", partial(df.fsel.stepwise, "y"), chosen, peers)


@job
def large_stepwise():
    df = logistic(200_000, 100, signals=15)

    def abess():
        from abess import LogisticRegression

        model = LogisticRegression(support_size=range(26), ic_type="bic", thread=2)
        x, y = df.drop("y"), df["y"].to_numpy()
        return best_time(lambda: np.flatnonzero(model.fit(x.to_numpy(), y).coef_))

    peers = {"R BranchGLM, forward": branch_glm(df, "forward"), "abess": abess}
    report("`stepwise`, 200k × 100", partial(df.fsel.stepwise, "y"), chosen, peers)


@job
def best_subset():
    df = logistic(2000, 35)
    for criterion in ("bic", "aic"):
        peer = branch_glm(df, "switch branch and bound", criterion.upper())
        ours = partial(df.fsel.best_subset, "y", criterion=criterion, all_sizes=False)
        report(f"`best_subset`, 2,000 × 35, {criterion}", ours, chosen, {"R BranchGLM": peer})


@job
def lasso():
    df = logistic(200_000, 100, signals=15)
    ours = partial(df.fsel.lasso, "y")
    # The peer's answer is its last active set that is no larger than our choice.
    result = ours()
    answer = f"which(fit$beta[, max(which(fit$df <= {len(result.features)}))] != 0) - 1"
    whole = partial(in_r, "glmnet", df, 'glmnet(x, y, "binomial")', answer)
    call = f'glmnet(x, y, "binomial", dfmax = {result.path["n_params"].max() - 1})'
    peers = {
        "R glmnet": whole,
        "R glmnet, stopped where we stop": partial(in_r, "glmnet", df, call, answer),
    }
    report("`lasso`, 200k × 100", ours, chosen, peers)


if __name__ == "__main__":
    run_jobs(__file__)
