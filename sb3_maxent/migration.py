"""The import paths that earlier releases wrote into pickles, and where those objects are now."""

import io
import pickle
from typing import Any

MOVED_NAMES = {
    "sb3_maxent.common.soap.Soap": "sb3_maxent.optim.soap.Soap",
    "sb3_maxent.transfer.sequence_buffer.SequenceRolloutBuffer": "sb3_maxent.rollout.trpo_buffer.TRPOBuffer",
    "sb3_maxent.transfer.loading._unsaved_features": "sb3_maxent.transfer.loading._raise_unsaved_features",
}


def migrate_name(module_name: str, global_name: str) -> tuple[str, str]:
    if (new_path := MOVED_NAMES.get(f"{module_name}.{global_name}")) is None:
        return module_name, global_name
    new_module_name, _, new_global_name = new_path.rpartition(".")
    return new_module_name, new_global_name


class Unpickler(pickle.Unpickler):
    """``torch.load`` looks for this name in its ``pickle_module``."""

    def find_class(self, module_name: str, global_name: str) -> Any:
        return super().find_class(*migrate_name(module_name, global_name))


def unpickle(payload: bytes) -> Any:
    return Unpickler(io.BytesIO(payload)).load()


def needs_migration(payload: bytes) -> bool:
    return any(path.rpartition(".")[0].encode() in payload for path in MOVED_NAMES)
