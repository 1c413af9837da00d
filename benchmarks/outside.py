"""The peers that have no wheels for our Python, and so run in the one that `PEER_PYTHON` names.

That Python needs the dependency group `peers`, and not polars_fsel.
"""

import os
import pickle
import subprocess
import sys
import warnings

import numpy as np
from harness import NotInstalled, best_time


def outside(peer, *arguments):
    """`peer(*arguments)` in that Python, for a function of this file."""
    if "PEER_PYTHON" not in os.environ:
        raise NotInstalled("PEER_PYTHON is not set")
    command, call = [os.environ["PEER_PYTHON"], __file__], pickle.dumps((peer.__name__, arguments))
    done = subprocess.run(command, input=call, stdout=subprocess.PIPE, check=True)
    return pickle.loads(done.stdout)


def glum_logistic(x, y):
    from glum import GeneralizedLinearRegressor

    model = GeneralizedLinearRegressor(family="binomial", alpha=0)
    return best_time(lambda: model.fit(x.to_numpy(), y).coef_)


def mrmrs_regression(x, y, k):
    import mrmrs

    seconds, chosen = best_time(lambda: mrmrs.mrmr(x, y, k, "regression"))
    return seconds, [int(feature.name[1:]) for feature in chosen]


def knockoffs(frames, fdr):
    """The columns that knockpy keeps in each frame. All are of one width, and AR(0.5)."""
    from knockpy import KnockoffFilter

    # It is told the true covariance, which it would otherwise have to estimate.
    names, solved, choices = frames[0].drop("y").columns, None, []
    covariance = 0.5 ** np.abs(np.subtract.outer(range(len(names)), range(len(names))))
    for df in frames:
        search = KnockoffFilter(ksampler="gaussian", fstat="lasso", knockoff_kwargs={"S": solved})
        kept = search.forward(df[names].to_numpy(), df["y"].to_numpy(), Sigma=covariance, fdr=fdr)
        solved = search.S
        choices.append([name for name, keep in zip(names, kept, strict=True) if keep])
    return choices


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    answers, sys.stdout = sys.stdout.buffer, sys.stderr  # A peer may print.
    name, arguments = pickle.load(sys.stdin.buffer)
    pickle.dump(globals()[name](*arguments), answers)
