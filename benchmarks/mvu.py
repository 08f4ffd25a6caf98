"""Unfolding a Swiss roll, beside a general SDP solver, and coloured by some digits' labels.

python -m benchmarks.mvu [roll] [sdp] [digits]
"""

import sys
import time

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_s_curve, make_swiss_roll

import scalehsic as sh

ONE_CORE = sh.Runtime(workers=1)


def timed(*data, **options):
    start = time.process_time()
    return sh.coloured_mvu(*data, runtime=ONE_CORE, **options), time.process_time() - start


def roll():
    for m, noise in ((2000, 0.0), (2000, 0.2), (10_000, 0.0)):
        x, along = make_swiss_roll(m, noise=noise, random_state=0)
        found, seconds = timed(x)
        a, b = found.edges.T
        flat = np.linalg.norm(found.embedding[a] - found.embedding[b], axis=1)
        arc = abs(np.corrcoef(found.embedding[:, 0], along**2)[0, 1])
        change = np.abs(flat / np.linalg.norm(x[a] - x[b], axis=1) - 1).mean()
        print(
            f"m={m:,}, noise {noise}: {seconds:.1f} s; {found.variance_ratios.sum():.1%} of the "
            f"variance in two dimensions; distances change by {found.strain:.2%}, "
            f"and by {change:.2%} in those two; correlation with the arc {arc:.4f}",
            flush=True,
        )


def sdp_objective(x, edges):
    import cvxpy as cp

    (a, b), gram = edges.T, cp.Variable((len(x), len(x)), PSD=True)
    lengths = cp.diag(gram)[a] + cp.diag(gram)[b] - 2 * gram[a, b]
    kept = [lengths == np.square(x[a] - x[b]).sum(axis=1), cp.sum(gram) == 0]
    try:
        return cp.Problem(cp.Maximize(cp.trace(gram)), kept).solve(solver="CLARABEL")
    except cp.SolverError:  # as it may on a nearly rigid frame
        return np.nan


def cases():
    turn = np.linspace(1, 10, 60)
    return {
        "Swiss roll": make_swiss_roll(60, random_state=0)[0],
        "S curve": make_s_curve(60, random_state=0)[0],
        "spiral": np.c_[
            turn * np.cos(turn), turn * np.sin(turn), np.random.default_rng(0).random(60)
        ],
        "digits": load_digits().data[:60],
    }


def sdp():
    for name, x in cases().items():
        for neighbours in (4, 6):
            found, seconds = timed(x, neighbours=neighbours)
            start = time.process_time()
            ratio = found.objective / sdp_objective(x, found.edges)
            peer = time.process_time() - start
            print(
                f"{name}, {neighbours} neighbours: {ratio:.3f} of Clarabel's value, "
                f"strain {found.strain:.0e}; {seconds:.2f} s against {peer:.1f} s"
            )


def digits():
    from sklearn.decomposition import PCA
    from sklearn.neighbors import KNeighborsClassifier

    x, y = load_digits(return_X_y=True)
    known = np.random.default_rng(0).random(len(y)) < 0.5
    labels = pd.Series(y, dtype="category").where(known)
    for name, (points, seconds) in {
        "PCA": (PCA(2).fit_transform(x), 0),
        "plain MVU": timed(x),
        "plain MVU, tolerance 0.05": timed(x, tolerance=0.05),
        "coloured MVU": timed(x, labels),
    }.items():
        points = getattr(points, "embedding", points)
        nearest = KNeighborsClassifier(1).fit(points[known], y[known])
        print(
            f"{name}: {nearest.score(points[~known], y[~known]):.1%} of withheld labels, "
            f"{seconds:.1f} s"
        )


if __name__ == "__main__":
    for part in sys.argv[1:] or ("roll", "sdp", "digits"):
        globals()[part]()
