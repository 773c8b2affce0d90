"""TRPO for history policies."""

from typing import Any, ClassVar

from sb3_contrib import TRPO
from stable_baselines3.common.policies import BasePolicy

from sb3_maxent.common.extractors import add_image_layout
from sb3_maxent.common.policies import HISTORY_POLICY_ALIASES, MlpHistoryPolicy
from sb3_maxent.rollout.trpo import RolloutTRPO
from sb3_maxent.spaces.devices import resolve_device
from sb3_maxent.transfer.defaults import get_finetuning_settings, make_task_env
from sb3_maxent.validation.arguments import check_count, convert_numpy_scalars
from sb3_maxent.vec_env.batch import EnvIdOrFactory
from sb3_maxent.vec_env.conversion import AnyEnv


class RecurrentTRPO(RolloutTRPO):
    """
    sb3-contrib's TRPO with a history encoder, which it trains through time. The update itself is the stock one.

    :param policy: "MlpPolicy", "CnnPolicy" or "MultiInputPolicy", all with history; or a class
    :param env: an id or a factory, from which 16 environments are built; one environment;
        a VecEnv; or a VectorEnv
    :param freeze_encoder: train only the head, on top of the features extractor and the encoder as they are
    :param chunk_length: steps that gradients flow back through the encoder; None for the whole rollout.
        The KL limit is always checked on the whole rollout.
    :param kwargs: for TRPO. The defaults are about 2048 steps per update over all environments, 10 conjugate-gradient
        steps, and for the critic 5 epochs of 4 minibatches at a learning rate of 0.003.
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {**HISTORY_POLICY_ALIASES}
    policy: MlpHistoryPolicy

    @convert_numpy_scalars
    def __init__(
        self,
        policy: str | type[MlpHistoryPolicy],
        env: AnyEnv | EnvIdOrFactory,
        *,
        freeze_encoder: bool = False,
        chunk_length: int | None = 16,
        **kwargs: Any,
    ):
        self.freeze_encoder, self.chunk_length = freeze_encoder, chunk_length
        task_env = make_task_env(env)
        if task_env is not None:
            kwargs["device"] = resolve_device(kwargs.get("device", "auto"), task_env.observation_space)
            kwargs["policy_kwargs"] = add_image_layout(policy, task_env.observation_space, kwargs.get("policy_kwargs"))
        defaults = get_finetuning_settings(TRPO, task_env, kwargs.get("n_steps"))
        super().__init__(policy, task_env, **defaults | kwargs)

    def _setup_model(self) -> None:
        if self.chunk_length is not None:
            check_count("chunk_length", self.chunk_length)
        if self.sub_sampling_factor != 1:
            raise ValueError(f"sub_sampling_factor={self.sub_sampling_factor} would break the sequences: use 1.")
        if not issubclass(self.policy_class, MlpHistoryPolicy):
            raise ValueError(f"{self.policy_class.__name__} has no history: use 'MlpPolicy', or sb3_contrib.TRPO.")
        super()._setup_model()
