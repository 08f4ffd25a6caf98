import numpy as np
import pandas as pd
import pytest

import scalehsic as sh

WORKFLOW = """
version: 1
inputs:
  x: {path: old.csv, drop: [y]}
  y: {path: old.csv, columns: [y]}
  new_x: {path: new.csv, drop: [y]}
  new_y: {path: new.csv, columns: [y]}
steps:
  cca: {task: kernel_cca, views: [x, y], regularization: [0.01, 0.02]}
  newer: {task: update, model: cca, views: [new_x, new_y]}
  scores: {task: transform, model: newer, views: [new_x], view: 0}
  coco: {task: coco, x: x, y: y, permutations: 19}
  picks: {task: select_features, x: x, y: y, k: 2}
  spca: {task: supervised_pca, x: picks.data, y: y}
  ica: {task: kernel_ica, x: x, restarts: 0}
  sources: {task: transform, model: ica, views: [new_x]}
  mvu: {task: coloured_mvu, x: picks.data, y: y}
"""


@pytest.fixture
def table(tmp_path):
    rows = [f"r{i}" for i in range(200)]
    table = pd.DataFrame(np.random.default_rng(0).random((200, 3)), rows, ["a", "b", "c"])
    table["y"] = table.a + table.c**2
    table[:150].to_csv(tmp_path / "old.csv")
    table[150:].to_csv(tmp_path / "new.csv")
    return table


def test_every_task_as_a_step(table, tmp_path):
    (tmp_path / "flow.yaml").write_text(WORKFLOW)
    sh.run_workflow(tmp_path / "flow.yaml")
    found = {
        folder.parent.name: sh.load(folder.parent)
        for folder in tmp_path.glob("results/*/result.json")
    }
    x, y = table[["a", "b", "c"]], table.y
    model = sh.kernel_cca([x[:150], y[:150]], regularization=[0.01, 0.02]).update(
        [x[150:], y[150:]]
    )
    scores = pd.read_csv(tmp_path / "results/scores/scores.csv", index_col=0)
    assert scores.index.equals(table.index[150:]) and list(scores) == ["view1.1", "view1.2"]
    np.testing.assert_allclose(scores, model.transform(x[150:], 0), atol=1e-6)
    np.testing.assert_allclose(found["sources"].data, found["ica"].transform(x[150:]), atol=1e-9)
    assert found["coco"].pvalue == 0.05
    assert sorted(found["picks"].selected) == sorted(found["spca"].columns) == ["a", "c"]
    assert list(found["mvu"].data.row_labels) == list(table.index[:150])


def test_only_models_score_and_only_cca_updates(table):
    x, y = table[["a", "b"]], table.y
    with pytest.raises(sh.InputError, match="cannot score"):
        sh.transform(sh.hsic(x, y), [x])
    with pytest.raises(sh.InputError, match="Only a kernel_cca"):
        sh.update(sh.supervised_pca(x, y), [x])
