"""Supervised PCA of 10 million stored rows, checked against a direct computation.

python -m benchmarks.spca
"""

import tempfile

import numpy as np
import zarr

import scalehsic as sh
from benchmarks.measure import run_python

ROWS, COLUMNS, STEP = 10_000_000, 20, 500_000


def main():
    with tempfile.TemporaryDirectory() as folder:
        x, y = (
            zarr.create_array(
                f"{folder}/{name}.zarr", shape=(ROWS, d), dtype="f4", chunks=(50_000, d)
            )
            for name, d in (("x", COLUMNS), ("y", 1))
        )
        random, sums, counts = np.random.default_rng(0), np.zeros((COLUMNS, 4)), np.zeros(4)
        centres = random.standard_normal((4, COLUMNS))
        for start in range(0, ROWS, STEP):
            labels = random.integers(0, 4, STEP)
            block = (centres[labels] + random.standard_normal((STEP, COLUMNS))).astype("f4")
            x[start : start + STEP], y[start : start + STEP, 0] = block, labels
            sums, counts = sums + block.T @ np.eye(4)[labels], counts + np.bincount(labels)
        direct = np.linalg.svd(sums - np.outer(sums.sum(axis=1), counts) / ROWS)[0][:, :3]
        for kernel in ("(None, sh.Delta())", "None"):
            found = run_python(
                "import scalehsic as sh\n"
                "runtime = sh.Runtime(workers=2, memory='1GB')\n"
                f"sh.supervised_pca('{folder}/x.zarr', '{folder}/y.zarr', 3, {kernel}, "
                f"runtime=runtime).save('{folder}/model')"
            )
            print(f"kernel={kernel}: {found}", flush=True)
            if "Delta" in kernel:
                error = np.abs(
                    np.abs(sh.load(f"{folder}/model").components.T) - np.abs(direct)
                ).max()
                print(f"  largest difference from the direct eigenvectors: {error:.1g}")


if __name__ == "__main__":
    main()
