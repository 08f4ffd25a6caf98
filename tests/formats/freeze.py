"""Save one result of each kind as <format>.zip, for later versions to open.

Run it once when the format changes, and leave the older archives as they are:
python tests/formats/freeze.py
"""

import contextlib
import json
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

import scalehsic as sh
from scalehsic.engine.marker import FORMAT


def results(x, y, labelled):
    rough = sh.Nystrom(8), sh.RandomFourier(8)
    return {
        "hsic": sh.hsic(x, y, kernel=(sh.Laplace(), sh.Polynomial())),
        "test": sh.independence_test(x, y, permutations=99),
        "joint": sh.joint_test([x.a, x.b, y], permutations=99),
        "screen": sh.screen(labelled),
        "cca": sh.kernel_cca([x, y], method=rough),
        "coco": sh.coco(x, labelled.kind, kernel=sh.Gaussian(scale="rank"), align="position"),
        "selection": sh.select_features(x, y, 2),
        "spca": sh.supervised_pca(x, y),
        "ica": sh.kernel_ica(x),
        "mvu": sh.coloured_mvu(x, tolerance=0.01),
        "inspection": sh.inspect(labelled),
        "simulation": sh.simulate(12, 4),
    }


def freeze():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.uniform(-1, 1, (40, 3)).round(3), columns=["a", "b", "c"])
    y = pd.DataFrame({"y": x.a**2, "z": x.b + x.c})
    labelled = x.assign(y=y.y, kind=np.where(x.b > 0, "up", "down"))
    labelled.index = pd.date_range("2020-01-01", periods=40, name="day")
    expected = {"x": x.to_dict("list"), "scores": {}}
    for name, result in results(x, y, labelled).items():
        result.save(name)
        if hasattr(result, "transform"):
            expected["scores"][name] = result.transform(x, 0).tolist()
    sh.transform("spca", [x], out="scores")
    sh.ingest(labelled, "table.zarr")
    sh.ingest(sparse.csr_array(x.clip(lower=0).to_numpy()), "sparse.zarr")
    Path("expected.json").write_text(json.dumps(expected))


if __name__ == "__main__":
    archive = str(Path(__file__).absolute().with_name(str(FORMAT)))
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        freeze()
        shutil.make_archive(archive, "zip")
