"""The formulas as textbooks write them, on whole Gram matrices."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist, pdist
from scipy.stats import rankdata

import scalehsic as sh


class Dense:
    def scaled(self, x, scale):
        x = np.asarray(x, float).reshape(len(x), -1)
        if scale == "rank":
            return rankdata(x, axis=0) / len(x)
        if scale == "standard":
            x = x - np.median(x, axis=0)
            return x / [np.median(np.abs(c[c != 0])) if c.any() else 1 for c in x.T]
        return x

    def median(self, x):
        distances = pdist(x)
        return np.median(distances[distances > 0])

    def gram(self, x, kernel):
        x = self.scaled(x, getattr(kernel, "scale", None))
        match kernel:
            case sh.Gaussian(bandwidth=width):
                return np.exp(-cdist(x, x, "sqeuclidean") / (2 * width**2))
            case sh.Laplace(bandwidth=width):
                return np.exp(-cdist(x, x) / width)
            case sh.Linear():
                return x @ x.T
            case sh.Polynomial(degree=degree):
                return (1 + x @ x.T / x.shape[1]) ** degree
            case sh.Distance():
                return -cdist(x, x) / 2
            case sh.Delta():
                return 1.0 * (cdist(x, x) == 0)
        return kernel.function(x, x)

    def centred(self, k):
        k = k - k.mean(axis=0)
        return k - k.mean(axis=1, keepdims=True)

    def biased(self, k, g):
        return np.vdot(self.centred(k), self.centred(g)) / (len(k) - 1) ** 2

    def unbiased(self, k, g):
        m, k, g = len(k), k - np.diag(np.diag(k)), g - np.diag(np.diag(g))
        total = np.vdot(k, g) + k.sum() * g.sum() / ((m - 1) * (m - 2))
        return (total - 2 * k.sum(0) @ g.sum(0) / (m - 2)) / (m * (m - 3))

    def hsic(self, x, y, kernels, estimator="biased"):
        """The statistic and the normalized score."""
        f, k, g = getattr(self, estimator), self.gram(x, kernels[0]), self.gram(y, kernels[1])
        return f(k, g), f(k, g) / np.sqrt(f(k, k) * f(g, g))

    def joint(self, views, kernels):
        grams = [self.gram(view, kernel) for view, kernel in zip(views, kernels, strict=True)]
        means = np.mean(grams, axis=1)
        return np.prod(grams, 0).mean() + means.mean(1).prod() - 2 * means.prod(0).mean()


@pytest.fixture(scope="session")
def dense():
    return Dense()


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def pair(rng):
    def make(m, d=1, noise=1.0):
        x = rng.normal(size=(m, d))
        return x, x**2 + noise * rng.normal(size=(m, d))

    return make


@pytest.fixture
def stored(tmp_path):
    import zarr

    def store(values, chunks):
        path = tmp_path / f"{len(list(tmp_path.iterdir()))}.zarr"
        zarr.create_array(path, shape=values.shape, dtype=values.dtype, chunks=chunks)[:] = values
        return path

    return store
