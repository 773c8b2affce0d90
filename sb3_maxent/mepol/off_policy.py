"""An explorer that learns from a replay buffer."""

import math
from collections import defaultdict
from typing import Any, Self

import numpy as np
import scipy  # Loads its slow submodules on first use.
import torch as th
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer
from stable_baselines3.common.noise import ActionNoise
from stable_baselines3.common.off_policy_algorithm import OffPolicyAlgorithm
from stable_baselines3.common.preprocessing import is_image_space
from stable_baselines3.common.type_aliases import MaybeCallback, Schedule
from stable_baselines3.common.utils import polyak_update

from sb3_maxent.common.fourier import FourierExtractor
from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.common.policy_copies import copy_policy
from sb3_maxent.common.sequences import Sequences
from sb3_maxent.mepol.average_policy import Imitation
from sb3_maxent.mepol.defaults import CAUSAL_LOGIT_GAIN
from sb3_maxent.mepol.explorer import Explorer
from sb3_maxent.mepol.replay_sampling import Samplers, make_samplers
from sb3_maxent.mepol.soft_actor_critic import PRIOR_STD, Critic, SoftActorCritic
from sb3_maxent.rewards.replay_entropy import DEFAULT_K, ReplayEntropyReward
from sb3_maxent.rollout.actors import ActionSampler
from sb3_maxent.rollout.algorithm import limit_threads
from sb3_maxent.rollout.features import EntropyFeatures, FeatureSpec
from sb3_maxent.rollout.normalization import read_statistics
from sb3_maxent.rollout.off_policy import OffPolicyMixin
from sb3_maxent.spaces.actions import draw_noise
from sb3_maxent.spaces.checks import check_finite_observations
from sb3_maxent.spaces.observations import convert_to_arrays, copy_to_tensors, get_subspaces, map_observations
from sb3_maxent.validation.arguments import check_count, check_number, convert_numpy_scalars
from sb3_maxent.vec_env.batch import EnvIdOrFactory, is_id_or_factory, make_env_batch
from sb3_maxent.vec_env.conversion import AnyEnv
from sb3_maxent.vec_env.tensor_env import ActionMaskReader

STEPS_PER_UPDATE = 10
_ACTOR_INTERVAL = 2
_SCALING_SAMPLE_COUNT = 4096
_SCALING_GROWTH = 2.0


class OffPolicyMepol(OffPolicyMixin, Explorer, OffPolicyAlgorithm):  # type: ignore[misc]
    """
    Maximizes the entropy of all the states that it has visited, for environments whose steps are expensive (ours).
    The reward is the log distance to the ``k``-th nearest state in the replay buffer, which is relabeled as it grows.
    ``actor`` maximizes it and collects the steps. ``policy``, which ``predict`` uses, imitates the whole buffer.

    :param policy: "MlpPolicy", "CnnPolicy", "MultiInputPolicy" or a class, without history
    :param env: an id or a function, from which 10 environments are built; one environment; a VecEnv; or a VectorEnv.
        Its actions are Box or Discrete.
    :param learning_rate: of Adam; a number or a schedule. By default 0.003.
    :param buffer_size: the maximum number of stored transitions
    :param learning_starts: steps before the first update
    :param batch_size: transitions per update, sampled in proportion to the square root of their neighbor distance
    :param tau: the target critic's update rate
    :param gamma: discount of the intrinsic reward
    :param train_freq: steps of each environment between training phases
    :param gradient_steps: per training phase. By default the two give one update per 10 steps.
    :param ent_coef: weight of the KL divergence from the random policy. Rewards have unit variance.
    :param k: which nearest neighbor the reward uses
    :param entropy_features: as for ``Mepol``

    The other arguments are those of ``Mepol``.
    """

    _algorithm: SoftActorCritic | None = None
    _reward: ReplayEntropyReward | None = None
    _samplers: Samplers | None = None
    actor: MlpPolicy
    replay_buffer: ReplayBuffer

    @convert_numpy_scalars
    def __init__(
        self,
        policy: str | type[MlpPolicy],
        env: AnyEnv | EnvIdOrFactory | None,
        learning_rate: float | Schedule | None = None,
        buffer_size: int = 1_000_000,
        learning_starts: int = 1000,
        batch_size: int = 256,
        tau: float = 0.02,
        gamma: float = 0.95,
        train_freq: int | tuple[int, str] | None = None,
        gradient_steps: int | None = None,
        ent_coef: float = 0.1,
        k: int = DEFAULT_K,
        entropy_features: FeatureSpec = None,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        self.ent_coef, self.k, self.entropy_features = ent_coef, k, entropy_features
        self._scaled_state_count = 0
        super().__init__(
            policy, make_env_batch(env, STEPS_PER_UPDATE) if is_id_or_factory(env) else env,
            3e-3 if learning_rate is None else learning_rate, _init_setup_model, buffer_size=buffer_size,
            learning_starts=learning_starts, batch_size=batch_size, tau=tau, gamma=gamma, sde_support=False,
            stats_window_size=stats_window_size, tensorboard_log=tensorboard_log, policy_kwargs=policy_kwargs,
            verbose=verbose, seed=seed, device=device,
        )  # fmt: skip
        env_count = STEPS_PER_UPDATE if self.env is None else self.env.num_envs
        train_freq = tuple(train_freq) if isinstance(train_freq, list) else train_freq  # From JSON or YAML.
        self.train_freq = train_freq or max(1, round(STEPS_PER_UPDATE / env_count))  # type: ignore[assignment]
        self.gradient_steps = gradient_steps or max(1, round(env_count / STEPS_PER_UPDATE))
        if _init_setup_model:
            self.policy_kwargs = _get_policy_defaults(self.observation_space) | self.policy_kwargs
            EntropyFeatures(self.observation_space, entropy_features)  # Raises for an invalid selection.
            self._setup_model()

    def _setup_model(self) -> None:
        for name in ("buffer_size", "batch_size", "k"):
            check_count(name, getattr(self, name))
        check_count("learning_starts", self.learning_starts, minimum=0)
        check_count("gradient_steps", self.gradient_steps, minimum=-1)
        check_number("tau", self.tau, high=1)
        check_number("gamma", self.gamma, high=0.9999, allow_zero=True)
        check_number("ent_coef", self.ent_coef, allow_zero=True)
        if not isinstance(self.action_space, spaces.Box | spaces.Discrete):
            raise ValueError(f"OffPolicyMepol takes Box or Discrete actions, not {self.action_space}: use Mepol.")
        if self.policy_class.is_recurrent:  # type: ignore[attr-defined]
            raise ValueError(
                f"OffPolicyMepol cannot train {self.policy_class.__name__}, which has history: use HMepol."
            )
        self._convert_train_freq()
        self._setup_policy(th.optim.Adam)
        if isinstance(self.action_space, spaces.Discrete):
            self.policy.squash.gain.fill_(CAUSAL_LOGIT_GAIN)  # type: ignore[operator]
        self.actor = copy_policy(self.policy).to(self.device).eval()
        for own, shared in zip(
            self.actor.features_extractor.scalers, self.policy.features_extractor.scalers, strict=True
        ):
            for name, statistic in shared.named_buffers():
                setattr(own, name, statistic)
        self.critic, self.critic_target = (Critic(self.policy).to(self.device) for _ in range(2))
        self.critic_target.load_state_dict(self.critic.state_dict())
        self.critic_optimizer = th.optim.Adam(self.critic.parameters(), self.lr_schedule(1), fused=True)
        if self.env is not None:
            self._setup_replay_buffer()

    def _setup_replay_buffer(self) -> None:
        if self.replay_buffer is None or self.replay_buffer.n_envs != self.n_envs:
            if self.replay_buffer is not None and self.replay_buffer.size():
                raise ValueError(
                    f"The replay buffer is for {self.replay_buffer.n_envs} environments, not {self.n_envs}: "
                    "use that many, or set replay_buffer = None to discard it."
                )
            buffer_class: Any = DictReplayBuffer if isinstance(self.observation_space, spaces.Dict) else ReplayBuffer
            self.replay_buffer = buffer_class(
                self.buffer_size, self.observation_space, self.action_space, self.device, self.n_envs
            )

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int = 4,
        tb_log_name: str = "OffPolicyMepol",
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        """
        As in SB3. The zip does not hold the replay buffer: to resume, also call ``load_replay_buffer``.

        :param log_interval: episodes between dumps of the log
        """
        if self.env is None:
            raise ValueError("This model has no environment: pass env to load(), or call set_env().")
        self._setup_replay_buffer()
        self.match_normalization()
        if self._reward is None or self._reward_settings != (self.replay_buffer, self.entropy_features, self.k):
            self._reward_settings: tuple[Any, ...] = self.replay_buffer, self.entropy_features, self.k
            self._reward, self._samplers = ReplayEntropyReward(*self._reward_settings), None
        critics = self.critic, self.critic_target
        self._algorithm = SoftActorCritic(self.actor, critics, self.critic_optimizer, self.gamma, self.ent_coef)
        self._imitation = Imitation(self.policy)
        self._action_sampler, self._read_masks = ActionSampler(self.actor), ActionMaskReader(self.env, self.device)
        self._rng = np.random.default_rng([self._stream_seed, self._n_updates])
        with limit_threads(self.policy):
            return super().learn(
                total_timesteps, callback, log_interval, tb_log_name, reset_num_timesteps, progress_bar
            )

    def _sample_action(
        self, learning_starts: int, action_noise: ActionNoise | None = None, n_envs: int = 1
    ) -> tuple[np.ndarray, np.ndarray]:
        """An untrained policy is random, so there is no separate warm-up."""
        observations, noise = (
            copy_to_tensors(x, self.device) for x in (self._last_obs, draw_noise(self.action_space, self._rng, n_envs))
        )
        check_finite_observations(observations)
        actions = convert_to_arrays(
            self._action_sampler(observations, noise[:, :0], noise, self._read_masks())[0]
        ).copy()
        return actions, self.policy.scale_action(actions) if isinstance(self.action_space, spaces.Box) else actions

    def _store_transition(self, buffer: Any, action: Any, new_obs: Any, reward: Any, dones: Any, infos: Any) -> None:
        assert self._reward is not None
        self._reward.record_step(infos)
        super()._store_transition(buffer, action, new_obs, reward, dones, infos)

    def train(self, gradient_steps: int, batch_size: int) -> None:
        assert self._algorithm is not None and self._reward is not None
        if (self._reward.is_stale or self._samplers is None) and not self._relabel(self._reward):
            return
        self._update_learning_rate([self.policy.optimizer, self.actor.optimizer, self.critic_optimizer])
        assert self._samplers is not None
        self.policy.set_training_mode(True)
        self.actor.set_training_mode(True)
        losses = defaultdict(list)
        for _ in range(gradient_steps):
            batch = self._samplers.learning.sample(batch_size, self._rng, self._vec_normalize_env)
            losses["critic_loss"].append(self._algorithm.update_critic(batch))
            self._n_updates += 1
            if self._n_updates % _ACTOR_INTERVAL == 0:
                losses["actor_loss"].append(self._algorithm.update_actor(batch))
                batch = self._samplers.imitation.sample(batch_size, self._rng, self._vec_normalize_env)
                losses["imitation_loss"].append(self._imitation.update(batch.observations, batch.actions))
                rate = 1 - (1 - self.tau) ** _ACTOR_INTERVAL
                polyak_update(self.critic.parameters(), self.critic_target.parameters(), rate)
        self.actor.set_training_mode(False)
        self.logger.record("train/n_updates", self._n_updates, exclude="tensorboard")
        for name, values in losses.items():
            self.logger.record(f"train/{name}", np.mean(values))
        self.logger.record("entropy/buffer", self._reward.information_mean - scipy.special.digamma(self.k))

    def _relabel(self, reward: ReplayEntropyReward) -> bool:
        if not reward.relabel(self._rng):
            return False
        self._samplers = make_samplers(reward)
        self.vec_normalize_statistics = read_statistics(self._vec_normalize_env)
        # Each change of the input scaling moves the Fourier features, so it follows the doublings of the buffer.
        if (state_count := self.replay_buffer.size() * self.n_envs) >= _SCALING_GROWTH * self._scaled_state_count:
            self._scaled_state_count = state_count
            observations = self._samplers.learning.sample(_SCALING_SAMPLE_COUNT, self._rng, self._vec_normalize_env)[0]
            self.policy.update_scaling(Sequences(map_observations(lambda x: x[None], observations), *th.empty(2, 0)))
        return True

    def _get_hyperparameters(self) -> dict[str, Any]:
        return {**super()._get_hyperparameters(), "train_freq": (self.train_freq.frequency, self.train_freq.unit.value)}  # type: ignore[union-attr]

    def _excluded_save_params(self) -> list[str]:
        transient = ["_algorithm", "_imitation", "_reward", "_reward_settings", "_samplers"]
        return [*super()._excluded_save_params(), *transient, "_action_sampler", "_read_masks", "_rng"]

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        networks = ["policy", "actor", "critic", "critic_target"]
        return [*networks, "policy.optimizer", "actor.optimizer", "critic_optimizer"], []


def _get_policy_defaults(space: spaces.Space) -> dict[str, Any]:
    """Vectors get Fourier features."""
    parts = get_subspaces(space).values()
    is_vector = all(isinstance(part, spaces.Box) and len(part.shape) < 2 and not is_image_space(part) for part in parts)
    extractor = {"features_extractor_class": FourierExtractor} if is_vector else {}
    return {
        "net_arch": {"pi": [128, 128], "vf": [64, 64]},
        "ortho_init": False,
        "log_std_init": math.log(PRIOR_STD),
        **extractor,
    }
