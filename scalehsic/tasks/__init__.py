"""The tasks. Their modules import nothing heavy, so that --help and validate are quick."""

from functools import cache
from importlib import import_module

from scalehsic.tasks.definition import Task

# Function name -> its module in this package, in the order that --help lists them.
TASKS: dict[str, str] = {
    "hsic": "hsic",
    "independence_test": "hsic",
    "joint_test": "hsic",
    "screen": "screen",
    "direct_links": "screen",
    "kernel_cca": "cca",
    "coco": "cca",
    "select_features": "selection",
    "supervised_pca": "components",
    "kernel_ica": "components",
    "coloured_mvu": "components",
    "transform": "models",
    "update": "models",
    "simulate": "tables",
    "ingest": "tables",
    "inspect": "tables",
}

# The tasks whose result has `data`, which later steps of a workflow can use.
GIVE_DATA = {"select_features", "coloured_mvu", "transform", "simulate", "ingest"}


@cache
def find(name: str) -> Task:
    definition: Task = getattr(import_module(f"{__name__}.{TASKS[name]}"), name).task
    return definition
