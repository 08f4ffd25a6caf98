"""HSIC indices and p-values of Ishigami's function, beside those of OpenTURNS."""

import numpy as np
import openturns as ot

import scalehsic as sh


def main():
    x = np.random.default_rng(0).uniform(-np.pi, np.pi, (500, 4))
    y = np.sin(x[:, 0]) * (1 + 0.1 * x[:, 2] ** 4) + 7 * np.sin(x[:, 1]) ** 2
    *widths, of_y = np.c_[x, y].std(axis=0, ddof=1)
    kernels = [ot.SquaredExponential([width]) for width in (*widths, of_y)]
    peer = ot.HSICEstimatorGlobalSensitivity(kernels, x, y[:, None], ot.HSICVStat())
    ours = sh.screen(x, y).matrix.pvalue.values[:, 0]
    print("| Input | Our index | OpenTURNS' index | Our default p-value | OpenTURNS' p-value |")
    for j, name in enumerate(["X1", "X2", "X3", "idle"]):
        index = sh.hsic(x[:, j], y, (sh.Gaussian(widths[j]), sh.Gaussian(of_y))).normalized
        indices = f"{index:.6f} | {peer.getR2HSICIndices()[j]:.6f}"
        print(f"| {name} | {indices} | {ours[j]:.2g} | {peer.getPValuesAsymptotic()[j]:.2g} |")


if __name__ == "__main__":
    main()
