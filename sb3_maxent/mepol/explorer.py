"""The explorers' base class: policy construction, seeding, serialization and environment replacement."""

import inspect
import io
from collections.abc import Iterable
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, Schedule
from stable_baselines3.common.utils import get_device

from sb3_maxent.atomic_files import PathOrFile
from sb3_maxent.common.extractors import add_code_extractors, add_image_layout
from sb3_maxent.common.policies import MARKOV_POLICY_ALIASES, MlpPolicy
from sb3_maxent.rollout import normalization
from sb3_maxent.rollout.algorithm import AlgorithmMixin, MaskedPredictMixin
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.serialization.archive import EXPLORER_NAMES, read_archive, write_archive
from sb3_maxent.serialization.manifest import encode_value
from sb3_maxent.spaces.devices import resolve_device
from sb3_maxent.vec_env.batch import EnvIdOrFactory, is_id_or_factory, make_env_batch
from sb3_maxent.vec_env.tensor_env import get_vec_normalize

_ACTION_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
_NON_HYPERPARAMETERS = {"policy", "env", "policy_kwargs", "device", "tensorboard_log", "verbose"}


class Explorer(MaskedPredictMixin, AlgorithmMixin, BaseAlgorithm):  # type: ignore[misc]
    """
    :param is_new: False for a model that is being loaded, whose saved ``policy_kwargs`` stay as they are

    The other arguments are those of SB3's ``BaseAlgorithm``.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {**MARKOV_POLICY_ALIASES}
    policy: MlpPolicy
    entropy_features: FeatureSpec

    def __init__(
        self, policy: str | type[MlpPolicy], env: Any, learning_rate: float | Schedule, is_new: bool, **kwargs: Any
    ):
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise ValueError(f"Policy {policy!r} is unknown: choose from {', '.join(self.policy_aliases)}.")
        kwargs.update(support_multi_env=True, supported_action_spaces=_ACTION_SPACES)
        super().__init__(policy, env, learning_rate, **kwargs)
        if not issubclass(self.policy_class, MlpPolicy):
            raise ValueError(f"Policy {policy!r} is not supported: subclass sb3_maxent.common.policies.MlpPolicy.")
        if self.env is not None and is_new:
            self.policy_kwargs = add_code_extractors(self.env, self.policy_kwargs)
            self.policy_kwargs = add_image_layout(policy, self.observation_space, self.policy_kwargs)
        self._chooses_device = kwargs["device"] == "auto"
        self._stream_seed = int(np.random.randint(2**31)) if self.seed is None else self.seed
        # The statistics of the VecNormalize that the policy was last trained under.
        self.vec_normalize_statistics: normalization.Statistics | None = None

    def _setup_policy(self, optimizer_class: type[th.optim.Optimizer]) -> None:
        space = self.observation_space
        if self._chooses_device:
            self.device = get_device(resolve_device("auto", space))
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        arguments = {"optimizer_class": optimizer_class, **self.policy_kwargs}
        self.policy = self.policy_class(space, self.action_space, self.lr_schedule, **arguments).to(self.device)  # type: ignore[assignment]

    def set_random_seed(self, seed: int | None = None) -> None:
        super().set_random_seed(seed)
        if seed is not None:
            self.seed = self._stream_seed = seed

    def set_env(self, env: GymEnv | EnvIdOrFactory, force_reset: bool = True) -> None:
        """As in SB3, but ``env`` may also be an id or a function, and may have any number of environments."""
        batch = self._wrap_env(make_env_batch(env, self.n_envs) if is_id_or_factory(env) else env, self.verbose)  # type: ignore[arg-type]
        previous_n_envs, self.n_envs = self.n_envs, batch.num_envs
        try:
            super().set_env(batch, force_reset)
        except ValueError:
            self.n_envs = previous_n_envs
            raise

    def match_normalization(self) -> None:
        """Apply the saved VecNormalize statistics to the current environment, or else to the policy."""
        normalization.match_normalization(self.vec_normalize_statistics, self.env, self.policy)
        if get_vec_normalize(self.env) is None:
            self.vec_normalize_statistics = None

    def save(
        self, path: PathOrFile, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None
    ) -> None:
        """Write an SB3 zip with the manifest. The write is atomic: ``path`` holds the old file or the new one."""
        sb3_zip = io.BytesIO()
        super().save(sb3_zip, exclude, include)
        write_archive(path, sb3_zip, self._build_manifest())

    def _get_hyperparameters(self) -> dict[str, Any]:
        explorer_classes = [cls for cls in type(self).__mro__ if issubclass(cls, Explorer)]
        names = {name for cls in explorer_classes for name in inspect.signature(cls.__init__).parameters}
        return {name: vars(self)[name] for name in sorted(names - _NON_HYPERPARAMETERS) if name in vars(self)}

    def _build_manifest(self) -> dict[str, Any]:
        scaling = [
            {"key": key, **{name: getattr(scaler, name).cpu().numpy() for name in ("mean", "gain", "low", "high")}}
            for key, scaler in self.policy.features_extractor.get_named_scalers()
        ]
        manifest = {
            "algorithm": next(cls.__name__ for cls in type(self).__mro__ if cls.__module__.startswith("sb3_maxent.")),
            "observation_space": self.observation_space,
            "action_space": self.action_space,
            "policy_class": self.policy_class,
            "policy_kwargs": self.policy.get_architecture(),
            "input_scaling": scaling,
            "vec_normalize": self.vec_normalize_statistics,
            "hyperparameters": self._get_hyperparameters(),
            "n_envs": self.n_envs,
            "num_timesteps": self.num_timesteps,
        }
        return encode_value(manifest)

    @classmethod
    def load(cls, path: PathOrFile, env: GymEnv | EnvIdOrFactory | None = None, *args: Any, **kwargs: Any) -> Self:  # type: ignore[override]
        """
        As in SB3, which unpickles parts of the file: for untrusted files, use ``load_explorer``.

        :param env: also an id or a function
        """
        manifest, contents = read_archive(path, EXPLORER_NAMES)
        if is_id_or_factory(env):
            env = make_env_batch(env, manifest["n_envs"])
        return super().load(contents, env, *args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        # Every trajectory starts from a reset, so the last observations are not needed.
        return [*super()._excluded_save_params(), "_chooses_device", "_last_obs", "_last_original_obs", "lr_schedule"]
