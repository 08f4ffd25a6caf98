"""scikit-learn wrappers. Each keeps the task's own result as `result_`."""
# scikit-learn has no types.
# mypy: disable-error-code="import-untyped, misc"

from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import check_array
from sklearn.utils.validation import check_is_fitted, validate_data

from scalehsic.data.open import open_data
from scalehsic.tasks.cca import kernel_cca
from scalehsic.tasks.components import kernel_ica, supervised_pca
from scalehsic.tasks.selection import select_features

__all__ = ["HSICSelector", "KernelCCA", "KernelICA", "SupervisedPCA"]

_CLASSES = 20  # whole numbers with at most this many values are class labels
_FLOATS = [np.float64, np.float32]


class _Estimator(BaseEstimator):
    """The parameters are the task's own, so they are checked there."""

    _supervised = True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.target_tags.required = tags.target_tags.multi_output = self._supervised
        return tags

    def _data(self, X: Any, y: Any = None) -> list[Any]:
        """X, named if it was, and y with class labels as categories."""
        options = {"accept_sparse": ["csc", "csr"], "dtype": _FLOATS, "ensure_min_samples": 2}
        if not self._supervised:
            return [self._named(validate_data(self, X, **options))]
        X, y = validate_data(self, X, y, multi_output=True, **options)
        return [self._named(X), _target(y, self.get_params().get("kernel"))]

    def _named(self, X: Any) -> Any:
        if not (hasattr(self, "feature_names_in_") and isinstance(X, np.ndarray)):
            return X
        names = self.feature_names_in_  # all are features, even one that looks like an identifier
        return open_data(pd.DataFrame(X, columns=names, copy=False), columns=names)


class _Projector(ClassNamePrefixFeaturesOutMixin, TransformerMixin, _Estimator):
    def transform(self, X: Any) -> Any:
        """The scores of X's rows."""
        check_is_fitted(self)
        X = validate_data(self, X, accept_sparse=["csc", "csr"], dtype=_FLOATS, reset=False)
        return np.asarray(self.result_.transform(X, 0, runtime=self.runtime))

    @property
    def _n_features_out(self) -> int:
        return int(self.result_._projections[0].weights.shape[1])


class KernelCCA(_Projector):
    """Kernel CCA of X and y. See `scalehsic.kernel_cca`.

    `transform` gives X's scores, so that it can be a step of a pipeline, and `transform_y` y's.
    """

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: Any = None,
        regularization: Any = "auto",
        method: Any = "auto",
        solver: str = "eigen",
        rows: str = "auto",
        seed: int = 0,
        runtime: Any = None,
    ) -> None:
        self.n_components, self.kernel, self.regularization = n_components, kernel, regularization
        self.method, self.solver, self.rows = method, solver, rows
        self.seed, self.runtime = seed, runtime

    def fit(self, X: Any, y: Any) -> Self:
        self.result_ = kernel_cca(self._data(X, y), **self.get_params())
        self.correlations_ = self.result_.correlations
        self.heldout_correlations_ = self.result_.heldout_correlations
        self.pvalue_ = self.result_.pvalue
        return self

    def transform_y(self, y: Any) -> Any:
        """The scores of y's rows."""
        check_is_fitted(self)
        y = pd.DataFrame(check_array(y, ensure_2d=False, dtype=None))
        y = y.astype(dict.fromkeys(self.result_._projections[1].levels, "category"))
        return np.asarray(self.result_.transform(y, 1, runtime=self.runtime))

    def score(self, X: Any, y: Any) -> float:
        """The correlation of X's and y's scores, averaged over the components."""
        f, g = (s - s.mean(axis=0) for s in (np.asarray(self.transform(X)), self.transform_y(y)))
        lengths = np.linalg.norm(f, axis=0) * np.linalg.norm(g, axis=0)
        return float(np.mean((f * g).sum(axis=0) / np.where(lengths > 0, lengths, 1)))


class SupervisedPCA(_Projector):
    """The directions of X that depend most on y. See `scalehsic.supervised_pca`."""

    def __init__(
        self,
        n_components: int = 2,
        *,
        kernel: Any = None,
        method: Any = "auto",
        seed: int = 0,
        runtime: Any = None,
    ) -> None:
        self.n_components, self.kernel, self.method = n_components, kernel, method
        self.seed, self.runtime = seed, runtime

    def fit(self, X: Any, y: Any) -> Self:
        self.result_ = supervised_pca(*self._data(X, y), **self.get_params())
        self.components_ = self.result_.components
        return self


class KernelICA(_Projector):
    """X's independent sources. See `scalehsic.kernel_ica`."""

    _supervised = False

    def __init__(
        self,
        n_components: int | None = None,
        *,
        restarts: int = 2,
        max_iterations: int = 100,
        seed: int = 0,
        runtime: Any = None,
    ) -> None:
        self.n_components, self.restarts = n_components, restarts
        self.max_iterations, self.seed, self.runtime = max_iterations, seed, runtime

    def fit(self, X: Any, y: Any = None) -> Self:
        self.result_ = found = kernel_ica(*self._data(X), **self.get_params())
        self.components_, self.mixing_, self.mean_ = found.unmixing, found.mixing, found.mean
        self.n_iter_, self.converged_ = found.iterations, found.converged
        return self

    def inverse_transform(self, X: Any) -> Any:
        """The mixtures of the sources X."""
        check_is_fitted(self)
        return check_array(X) @ self.mixing_.T + self.mean_


class HSICSelector(SelectorMixin, _Estimator):
    """The columns of X that y depends on. See `scalehsic.select_features`.

    `k=None` selects 10, or all if there are fewer. `order_` holds their positions, best first, and
    `scores_` every column's own normalized HSIC with y.
    """

    def __init__(
        self,
        k: int | None = None,
        *,
        strategy: str = "lasso",
        kernel: Any = None,
        seed: int = 0,
        runtime: Any = None,
    ) -> None:
        self.k, self.strategy, self.kernel = k, strategy, kernel
        self.seed, self.runtime = seed, runtime

    def fit(self, X: Any, y: Any) -> Self:
        X, y = self._data(X, y)
        k = min(10, X.shape[1]) if self.k is None else self.k
        self.result_ = select_features(X, y, **self.get_params() | {"k": k})
        self.order_, self.scores_ = self.result_.indices, self.result_.relevance.to_numpy()
        return self

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags

    def _get_support_mask(self) -> Any:
        check_is_fitted(self)
        return np.isin(np.arange(self.n_features_in_), self.order_)


def _target(y: Any, kernel: Any) -> pd.DataFrame:
    """scikit-learn's users give classes as numbers. A kernel for y says that they are not."""
    frame = pd.DataFrame(y.toarray() if hasattr(y, "toarray") else y).infer_objects()
    given = kernel[-1] if isinstance(kernel, list | tuple) else kernel
    column = frame[0]
    if column.dtype.kind not in "fiu":
        return frame.astype("category")
    classes = frame.shape[1] == 1 and (column % 1 == 0).all() and column.nunique() <= _CLASSES
    return frame.astype("category") if classes and given is None else frame
