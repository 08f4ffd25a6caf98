"""The power of the test given covariates, beside that of causal-learn's KCI and RCIT."""

import argparse
import warnings

import numpy as np
from scipy import linalg, stats
from scipy.spatial.distance import cdist

import scalehsic as sh

ROWS, NULLS, LEVEL = 1000, 4, 0.05


# Each family draws x, d covariates that x and y both follow, and several y. The last NULLS of
# those are independent of x given the covariates.
def normal(rng, m, d):
    z, (e, f) = rng.normal(size=(m, d)), rng.normal(size=(2, m))
    along = z.sum(axis=1) / np.sqrt(d)
    x, base = np.tanh(2 * along) + e, along**2 / 2
    related = {
        "line": base + 0.11 * e + f,
        "parabola": base + 0.07 * x**2 + f,
        "sine": base + 0.25 * np.sin(2 * x) + f,
        "funnel": base + np.exp(0.1 * x) * f,
        "a slope that changes sign with z": base + 0.2 * e * np.sign(along) + f,
    }
    return x, z, related, base + rng.normal(size=(NULLS, m))


def heavy_tailed(rng, m, d):
    z, e, f = rng.uniform(-2, 2, (m, d)), rng.laplace(size=m) / np.sqrt(2), rng.standard_t(5, m)
    x, base = z[:, 0] / 2 + np.cos(z[:, -1]) + e, np.sin(z.sum(axis=1))
    related = {
        "step": base + 0.3 * (x > 1) + f,
        "V": base + 0.17 * np.abs(x) + f,
        "bump": base + 0.4 * np.exp(-2 * (x - 0.5) ** 2) + f,
        "noise that grows on both sides": base + (1 + 0.2 * np.abs(e)) * f,
        "a product with one covariate": base + 0.12 * x * z[:, 0] + f,
        "a line in a quarter of the rows": base + 0.35 * x * (z[:, -1] > 1) + f,
        "a line inside an exponential": np.exp((base + 0.12 * x + f) / 2),
    }
    return x, z, related, base + rng.standard_t(5, (NULLS, m))


def skewed(rng, m, d):
    """The test's shapes and weights were chosen on the other two families, and not on this."""
    z, e, f = rng.gamma(4, 0.5, (m, d)), rng.gamma(4, 0.5, m) - 2, rng.logistic(0, 0.55, m)
    x, base = np.log(z).mean(axis=1) + e, np.sqrt(z[:, 0] * z[:, -1]) - z[:, 0] ** 2 / 8
    related = {
        "saturation": base + 0.15 * np.tanh(2 * e) + f,
        "hinge": base + 0.2 * np.maximum(x - 1, 0) + f,
        "cosine": base + 0.2 * np.cos(3 * x) + f,
        "a cubic": base + 0.35 * np.tanh(e) ** 3 - 0.1 * e + f,
        "noise that steps up": base + (1 + 0.25 * (x > 0.5)) * f,
        "a slope that grows with z": base + 0.05 * x * z[:, 0] + f,
    }
    return x, z, related, base + rng.logistic(0, 0.55, (NULLS, m))


FAMILIES = normal, heavy_tailed, skewed


def default(x, ys, z):
    """A screen gives each pair the p-value that a test of it would."""
    found = sh.screen(x, ys.T, given=z, keep="all", runtime=sh.Runtime(workers=1))
    return found.matrix.pvalue.values[0]


def peer(name, x, ys, z):
    from causallearn.utils.cit import CIT

    return [CIT(np.c_[x, y, z], name)(0, 1, list(range(2, 2 + z.shape[1]))) for y in ys]


def kci(x, ys, z):
    """causal-learn's KCI at its defaults for 1,000 rows, where it takes a second for each y.

    This shares the work on x and z, and factors y's kernel. `main` checks that the two agree.
    """

    def gram(a, b):
        return np.exp(cdist(a, b, "sqeuclidean") / (-2 * 0.7**2 * z.shape[1]))

    def centred(points):
        values = gram(points, points)
        values -= values.mean(axis=0)
        return values - values.mean(axis=1, keepdims=True)

    x, z, found = stats.zscore(x, ddof=1), stats.zscore(z, ddof=1), []
    residuals = 1e-3 * linalg.inv(centred(z) + 1e-3 * np.eye(len(z)), assume_a="pos")
    left = residuals @ centred(np.c_[x, z / 2]) @ residuals
    for y in stats.zscore(ys, axis=1, ddof=1)[..., None]:
        grid = np.unique(np.round(4 * y))[:, None] / 4
        spectrum, axes = np.linalg.eigh(gram(grid, grid))
        factor = gram(y, grid) @ (axes[:, spectrum > 1e-9] / np.sqrt(spectrum[spectrum > 1e-9]))
        factor = residuals @ (factor - factor.mean(axis=0))
        products = left * (factor @ factor.T)
        mean, variance = products.trace(), 2 * np.vdot(products, products)
        found.append(stats.gamma.sf(products.sum(), mean**2 / variance, scale=variance / mean))
    return found


def rcit(x, ys, z):
    return peer("rcit", x, ys, z)


def draw(family, d, seed):
    x, z, related, nulls = family(np.random.default_rng([d, seed]), ROWS, d)
    np.random.seed(seed)  # noqa: NPY002 (RCIT draws from the global generator)
    return x, np.array([*related.values(), *nulls]), z


def shares(pvalues):
    """From draws × y: the real size at LEVEL, then the power where the real size is LEVEL."""
    related, nulls = pvalues[:, :-NULLS], pvalues[:, -NULLS:]
    return [(nulls < LEVEL).mean(), *(related < np.quantile(nulls, LEVEL)).mean(axis=0)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--alone", action="store_true", help="leave out the peers, which are slow")
    options = parser.parse_args()
    warnings.simplefilter("ignore")  # the peers'
    tests = [default] if options.alone else [default, kci, rcit]
    columns = [(d, test) for d in (1, 3) for test in tests]
    print("| Relation |", " | ".join(f"{test.__name__}, {d}" for d, test in columns), "|")
    for family in FAMILIES:
        for d in (1, 3) if kci in tests else ():
            x, ys, z = draw(family, d, 0)
            np.testing.assert_allclose(kci(x, ys[:2], z), peer("kci", x, ys[:2], z), rtol=0.01)
        found = [
            shares(np.array([test(*draw(family, d, seed)) for seed in range(options.draws)]))
            for d, test in columns
        ]
        names = f"{family.__name__}: none", *family(np.random.default_rng(), 1, 1)[2]
        for name, row in zip(names, np.transpose(found), strict=True):
            print(f"| {name} |", " | ".join(f"{share:.2f}" for share in row), "|", flush=True)


if __name__ == "__main__":
    main()
