"""Values that R's dHSIC, dcor and OpenTURNS give on real data."""

import json
import runpy

import pytest
from pytest import approx

import scalehsic as sh


@pytest.fixture(scope="module")
def entries(shared):
    load = runpy.run_path(shared / "golden" / "reader.py")["load"]

    def kernel(variable):
        if variable["kernel"] == "gaussian":
            return sh.Gaussian(variable["sigma"])
        return {"delta": sh.Delta(), "distance": sh.Distance()}[variable["kernel"]]

    def read(name):
        for entry in json.loads((shared / "golden" / f"{name}.json").read_text())["entries"]:
            yield (
                entry,
                [load(v) for v in entry["variables"]],
                [kernel(v) for v in entry["variables"]],
            )

    return read


def test_dhsic(entries):
    for entry, views, kernels in entries("dhsic"):
        if len(views) > 2:
            joint = sh.joint_test(views, kernels, rows="independent", permutations=9)
            assert joint.statistic == approx(entry["value"], rel=1e-9, abs=0)
            continue
        t = sh.independence_test(*views, kernels, calibration="gamma", rows="independent")
        assert t.statistic == approx(entry["value"], rel=1e-9, abs=0)
        assert t.pvalue == approx(entry["gamma_p_value"], rel=1e-6, abs=1e-300)


def test_dcor(entries):
    for entry, views, kernels in entries("dcor"):
        r = sh.hsic(*views, kernels, method="exact")
        expected = entry["value"], entry["unbiased"]["value"], entry["distance_correlation_sqr"]
        assert (r.statistic, r.unbiased, r.normalized) == approx(expected, rel=1e-9, abs=0)


def test_openturns(entries):
    for entry, views, kernels in entries("openturns"):
        estimator = "unbiased" if entry["id"].endswith("U") else "biased"
        for k, expected in enumerate(zip(entry["value"], entry["r2_hsic"], strict=True)):
            r = sh.hsic(views[k], views[-1], (kernels[k], kernels[-1]), estimator)
            assert (r.statistic, r.normalized) == approx(expected, rel=1e-9, abs=0)
