"""Reward-free pre-training and transfer for Stable-Baselines3."""

import importlib
from typing import TYPE_CHECKING, Any

import sb3_maxent.envs  # noqa: F401  (registers the MaxEnt/ ids)

if TYPE_CHECKING:
    from sb3_maxent.api import *  # noqa: F403
else:
    # Torch takes seconds to load, and neither simulator workers nor the command line's help need it.
    def __getattr__(name: str) -> Any:
        api = importlib.import_module("sb3_maxent.api")
        globals().update({public_name: getattr(api, public_name) for public_name in ["__all__", *api.__all__]})
        if name not in globals():
            raise AttributeError(f"module 'sb3_maxent' has no attribute {name!r}")
        return globals()[name]

    def __dir__() -> list[str]:
        return [*__getattr__("__all__"), *(name for name in globals() if name.startswith("__"))]
