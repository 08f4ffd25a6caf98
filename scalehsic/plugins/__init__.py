"""Our conditional test inside other libraries' searches for causal graphs.

Each needs its library, which is imported when the name is first used:

    from scalehsic.plugins import CAUSAL_LEARN       # pc(data, 0.01, CAUSAL_LEARN)
    from scalehsic.plugins import TigramiteTest      # PCMCI(dataframe, TigramiteTest())
"""

from importlib import import_module
from typing import Any

from scalehsic.errors import needs_extra

_HOMES = {
    "CAUSAL_LEARN": "causal_learn",
    "CausalLearnTest": "causal_learn",
    "TigramiteTest": "tigramite",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    try:
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
    except ModuleNotFoundError as error:
        raise needs_extra(name, _HOMES[name].replace("_", "-"), "plugins") from error


def __dir__() -> list[str]:
    return sorted(_HOMES)
