"""Saving and loading a policy or network without its algorithm."""

from typing import Self

import torch as th
from stable_baselines3.common.utils import get_device

import sb3_maxent.migration as migration
from sb3_maxent.atomic_files import PathOrFile, open_atomically


class ModuleFileMixin:
    """For an SB3 policy or network: ``save`` is atomic, and ``load`` migrates names. List it before the SB3 class."""

    def save(self, path: PathOrFile) -> None:
        with open_atomically(path) as file:
            super().save(file)  # type: ignore[misc]

    @classmethod
    def load(cls, path: str, device: th.device | str = "auto") -> Self:
        checkpoint = th.load(path, get_device(device), pickle_module=migration, weights_only=False)
        module = cls(**checkpoint["data"])
        module.load_state_dict(checkpoint["state_dict"])  # type: ignore[attr-defined]
        return module.to(get_device(device))  # type: ignore[attr-defined]
