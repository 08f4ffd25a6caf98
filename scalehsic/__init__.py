"""Find dependence, linear or not, in data too large for memory."""

from importlib import import_module
from typing import TYPE_CHECKING

from scalehsic.engine.runtime import Runtime as Runtime
from scalehsic.errors import BusyError as BusyError
from scalehsic.errors import InputError as InputError
from scalehsic.errors import RunError as RunError
from scalehsic.specs import Cholesky as Cholesky
from scalehsic.specs import Delta as Delta
from scalehsic.specs import Distance as Distance
from scalehsic.specs import Gaussian as Gaussian
from scalehsic.specs import Kernel as Kernel
from scalehsic.specs import Laplace as Laplace
from scalehsic.specs import Linear as Linear
from scalehsic.specs import Nystrom as Nystrom
from scalehsic.specs import Polynomial as Polynomial
from scalehsic.specs import RandomFourier as RandomFourier
from scalehsic.tasks import TASKS as _TASKS

__version__ = "0.1.0"

# Imported on first use, so that the command line starts quickly. Every task is exported.
_LAZY = {name: f"tasks.{module}" for name, module in _TASKS.items()} | {
    "load": "results.base",
    "open_data": "data.open",
    "run_workflow": "workflow.run",
}

if TYPE_CHECKING:
    from scalehsic.data.open import open_data as open_data
    from scalehsic.results.base import load as load
    from scalehsic.tasks.cca import coco as coco
    from scalehsic.tasks.cca import kernel_cca as kernel_cca
    from scalehsic.tasks.components import coloured_mvu as coloured_mvu
    from scalehsic.tasks.components import kernel_ica as kernel_ica
    from scalehsic.tasks.components import supervised_pca as supervised_pca
    from scalehsic.tasks.hsic import hsic as hsic
    from scalehsic.tasks.hsic import independence_test as independence_test
    from scalehsic.tasks.hsic import joint_test as joint_test
    from scalehsic.tasks.models import transform as transform
    from scalehsic.tasks.models import update as update
    from scalehsic.tasks.screen import direct_links as direct_links
    from scalehsic.tasks.screen import screen as screen
    from scalehsic.tasks.selection import select_features as select_features
    from scalehsic.tasks.tables import ingest as ingest
    from scalehsic.tasks.tables import inspect as inspect
    from scalehsic.tasks.tables import simulate as simulate
    from scalehsic.workflow.run import run_workflow as run_workflow
else:

    def __getattr__(name):
        if name not in _LAZY:
            raise AttributeError(f"module 'scalehsic' has no attribute {name!r}")
        globals()[name] = getattr(import_module(f"scalehsic.{_LAZY[name]}"), name)
        return globals()[name]

    def __dir__():
        return sorted({*globals(), *_LAZY})
