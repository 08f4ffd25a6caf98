"""The classes that may be stored. Loading builds these and no others."""

from importlib import import_module
from typing import Any

from scalehsic.errors import InputError

# Stored name -> "module:Class" under scalehsic: results by their `kind`, and dataclasses in them.
KINDS = {
    "gaussian": "specs:Gaussian",
    "laplace": "specs:Laplace",
    "linear": "specs:Linear",
    "polynomial": "specs:Polynomial",
    "distance": "specs:Distance",
    "delta": "specs:Delta",
    "custom": "specs:Kernel",
    "cholesky": "specs:Cholesky",
    "nystrom": "specs:Nystrom",
    "random_fourier": "specs:RandomFourier",
    "form": "core.kernels:Form",
    "scaler": "core.scaling:Scaler",
    "landmarks": "core.maps:Landmarks",
    "fourier": "core.maps:Fourier",
    "indicators": "core.maps:Indicators",
    "coordinates": "core.maps:Coordinates",
    "moments": "core.moments:Moments",
    "feature_map": "passes.views:FeatureMap",
    "hsic": "analyses.hsic:HSICResult",
    "independence_test": "analyses.independence:IndependenceResult",
    "joint_test": "analyses.joint:JointResult",
    "projection": "passes.models.projection:Projection",
    "kernel_cca": "analyses.cca_result:CCAResult",
    "coco": "analyses.coco:COCOResult",
    "transform": "analyses.transform:Scores",
    "select_features": "analyses.selection:Selection",
    "kernel_ica": "analyses.ica:ICAResult",
    "coloured_mvu": "analyses.mvu:Embedding",
    "supervised_pca": "analyses.spca:SupervisedPCAResult",
    "simulate": "analyses.simulation:Simulation",
    "ingest": "analyses.stored:Ingested",
    "inspect": "analyses.inspection:Inspection",
    "screen": "analyses.screen_result:ScreenResult",
}


def kind_of(value: object) -> str:
    place = f"{type(value).__module__.removeprefix('scalehsic.')}:{type(value).__qualname__}"
    for kind, known in KINDS.items():
        if known == place:
            return kind
    raise TypeError(f"{place} cannot be stored: it is not in the table of kinds.")


def class_of(kind: str) -> Any:
    if kind not in KINDS:
        raise InputError(f"This scalehsic cannot read a stored {kind!r}. Try a newer version.")
    module, name = KINDS[kind].split(":")
    return getattr(import_module(f"scalehsic.{module}"), name)
