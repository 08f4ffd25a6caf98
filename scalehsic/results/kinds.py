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
    "form": "kernels.gram:Form",
    "scaler": "kernels.scaling:Scaler",
    "landmarks": "kernels.maps:Landmarks",
    "fourier": "kernels.maps:Fourier",
    "indicators": "kernels.maps:Indicators",
    "coordinates": "kernels.maps:Coordinates",
    "moments": "features.summary:Moments",
    "feature_map": "features.views:FeatureMap",
    "hsic": "independence.hsic:HSICResult",
    "independence_test": "independence.test:IndependenceResult",
    "joint_test": "independence.joint:JointResult",
    "projection": "models.projection:Projection",
    "row_sketch": "models.cca.sketch:RowSketch",
    "kernel_cca": "models.cca.result:CCAResult",
    "coco": "models.coco:COCOResult",
    "transform": "models.transform:ScoredRows",
    "select_features": "models.selection.select:Selection",
    "kernel_ica": "models.ica.fit:ICAResult",
    "coloured_mvu": "models.mvu.fit:Embedding",
    "supervised_pca": "models.spca:SupervisedPCAResult",
    "simulate": "tables.simulation:Simulation",
    "ingest": "tables.stored:Ingested",
    "inspect": "tables.inspection:Inspection",
    "screen": "screening.result:ScreenResult",
    "direct_links": "links.result:DirectLinks",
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
