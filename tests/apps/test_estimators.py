import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_wine
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils import estimator_checks

import scalehsic as sh
from scalehsic.estimators import HSICSelector, KernelCCA, KernelICA, SupervisedPCA

ESTIMATORS = [HSICSelector(), KernelCCA(), KernelICA(restarts=0), SupervisedPCA()]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("estimator", ESTIMATORS, ids=lambda e: type(e).__name__)
def test_scikit_learn_checks(estimator):
    estimator_checks.check_estimator(estimator)
    for check in (
        estimator_checks.check_dataframe_column_names_consistency,
        estimator_checks.check_transformer_get_feature_names_out,
        estimator_checks.check_transformer_get_feature_names_out_pandas,
        estimator_checks.check_set_output_transform,
        estimator_checks.check_set_output_transform_pandas,
        estimator_checks.check_global_output_transform_pandas,
    ):
        check(type(estimator).__name__, estimator)


@pytest.mark.parametrize("step", [HSICSelector(4), KernelCCA(), SupervisedPCA()])
def test_in_a_pipeline(step):
    x, y = load_wine(return_X_y=True)
    pipeline = make_pipeline(StandardScaler(), step, LogisticRegression())
    assert cross_val_score(pipeline, x, y, cv=3).mean() > 0.9


def test_numbers_are_classes_unless_y_has_a_kernel():
    x, y = load_wine(return_X_y=True, as_frame=True)
    assert SupervisedPCA().fit(x, y).result_.kernels[1] == sh.Delta()
    assert SupervisedPCA(kernel=(None, sh.Linear())).fit(x, y).result_.supervised == 1
    selector = HSICSelector(3).set_output(transform="pandas").fit(x, y)
    assert set(selector.transform(x).columns) == set(selector.result_.selected)


def test_cca_scores_both_sides_and_ica_inverts():
    x, y = load_wine(return_X_y=True)
    names = pd.Series(y).map({0: "a", 1: "b", 2: "c"})
    for target in (y, names):
        model = KernelCCA().fit(x[::2], target[::2])
        assert model.score(x[61::2], target[61::2]) > 0.8  # without the first class
    ica = KernelICA().fit(x[:, :3])
    np.testing.assert_allclose(ica.inverse_transform(ica.transform(x[:, :3])), x[:, :3])
