"""The training loop that all tabular learners share."""

from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback, Schedule
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.rollout.algorithm import AlgorithmMixin
from sb3_maxent.tabular import loops
from sb3_maxent.tabular.callback_scheduler import CallbackScheduler, has_reward_modifier
from sb3_maxent.tabular.simulation import Simulation
from sb3_maxent.tabular.state import ENV_STATE, SHARED_STATE, TRACE, Learner
from sb3_maxent.validation.arguments import check_count, check_number, convert_numpy_scalars


class TabularAlgorithm(AlgorithmMixin, BaseAlgorithm):
    """
    Subclasses define the update method and its hyperparameters. The other arguments are SB3's.

    :param n_steps: steps per environment in a rollout. Logs and the learning rate are updated once per rollout.
    :param callback_interval: on a finite model, the maximum steps between callback calls. By default SB3's periodic
        callbacks are called only when they are due, and others every 100 steps.
    :param compile_env: False steps the environment itself even if it is a finite model
    """

    policy_aliases: ClassVar[dict[str, type[BasePolicy]]] = {"TabularPolicy": TabularPolicy}
    policy: TabularPolicy
    dump_logs = OnPolicyAlgorithm.dump_logs

    @convert_numpy_scalars
    def __init__(
        self,
        policy: str | type[TabularPolicy],
        env: GymEnv | str,
        learning_rate: float | Schedule = 0.05,
        gamma: float = 0.99,
        *,
        n_steps: int = 10_000,
        callback_interval: int | None = None,
        compile_env: bool = True,
        stats_window_size: int = 100,
        tensorboard_log: str | None = None,
        policy_kwargs: dict[str, Any] | None = None,
        verbose: int = 0,
        seed: int | None = None,
        device: th.device | str = "auto",
        _init_setup_model: bool = True,
    ):
        if isinstance(policy, str) and policy not in self.policy_aliases:
            raise ValueError(f"policy={policy!r}: use 'TabularPolicy'.")
        super().__init__(
            policy, env, learning_rate, policy_kwargs, stats_window_size, tensorboard_log, verbose, "cpu",
            support_multi_env=True, seed=seed, supported_action_spaces=(spaces.Discrete,),
        )  # fmt: skip
        self.gamma, self.n_steps = gamma, n_steps
        self.callback_interval, self.compile_env = callback_interval, compile_env
        if _init_setup_model:
            self._setup_model()

    def _setup_model(self) -> None:
        check_number("gamma", self.gamma, 1, allow_zero=True)
        check_count("n_steps", self.n_steps)
        check_count("callback_interval", 1 if self.callback_interval is None else self.callback_interval)
        self._get_hyperparameters()
        self._setup_lr_schedule()
        self.set_random_seed(self.seed)
        self.policy = self.policy_class(self.observation_space, self.action_space, **self.policy_kwargs)  # type: ignore[assignment]
        self._last_obs = None  # Traces and simulated episodes are not saved.
        self._simulation: Simulation | None = None

    def _get_hyperparameters(self) -> dict[str, float]:
        """Validate the subclass's constructor arguments, and return them as fields of ``SHARED_STATE``."""
        raise NotImplementedError

    def _make_learner(self) -> Learner:
        values = self.policy.values.numpy()
        return Learner(
            values, self.policy.choices.numpy(), np.zeros(1, SHARED_STATE), np.zeros(self.n_envs, ENV_STATE),
            np.empty((self.n_envs, values.size), TRACE), np.zeros((0, 0), np.int64), np.zeros(0, np.int64),
            np.random.randint(2**63, size=1, dtype=np.uint64),
        )  # fmt: skip

    def _record_progress(self, shared: np.void) -> bool:
        """Log the training metrics after a rollout. Return whether to continue training."""
        raise NotImplementedError

    @property
    def is_compiled(self) -> bool:
        """Whether the latest ``learn`` simulated a finite model, instead of stepping the environment."""
        return self._simulation is not None

    def set_env(self, env: GymEnv, force_reset: bool = True) -> None:
        super().set_env(env, force_reset=True)

    def set_parameters(self, *args: Any, **kwargs: Any) -> None:
        super().set_parameters(*args, **kwargs)
        self._last_obs = None

    def learn(
        self,
        total_timesteps: int,
        callback: MaybeCallback = None,
        log_interval: int | None = 1,
        tb_log_name: str | None = None,
        reset_num_timesteps: bool = True,
        progress_bar: bool = False,
    ) -> Self:
        # A simulation runs many steps between callbacks, and it holds the state of its episodes.
        needs_env_steps = has_reward_modifier(callback)
        if needs_env_steps and self.is_compiled:
            self._last_obs = None
        resets_env = reset_num_timesteps or self._last_obs is None
        total_timesteps, callback = self._setup_learn(
            total_timesteps, callback, reset_num_timesteps, tb_log_name or type(self).__name__, progress_bar
        )
        env = self.env
        assert env is not None
        self._setup_learner(env, resets_env, self.compile_env and not needs_env_steps)
        callback.on_training_start(locals(), globals())
        scheduler, iteration = CallbackScheduler(callback, self.n_envs, self.callback_interval), 0
        continue_training = True
        while continue_training and self.num_timesteps < total_timesteps:
            self._update_current_progress_remaining(self.num_timesteps, total_timesteps)
            self._learner.shared["learning_rate"] = learning_rate = self.lr_schedule(self._current_progress_remaining)
            check_number("learning_rate", learning_rate, 1, allow_zero=True)
            n_steps = min(self.n_steps, -((self.num_timesteps - total_timesteps) // self.n_envs))
            callback.on_rollout_start()
            if self._simulation is None:
                continue_training = self._step_env(env, n_steps, callback, bool(scheduler.active_callbacks))
            else:
                continue_training = self._step_simulation(self._simulation, n_steps, callback, scheduler)
            if continue_training:
                callback.on_rollout_end()
            iteration += 1
            self.logger.record("train/learning_rate", learning_rate)
            continue_training &= self._record_progress(self._learner.shared[0])
            if log_interval is not None and iteration % log_interval == 0:
                self.dump_logs(iteration)  # type: ignore[misc]
        callback.on_training_end()
        return self

    def _setup_learner(self, env: VecEnv, was_reset: bool, may_compile: bool) -> None:
        if was_reset:
            self._learner = self._make_learner()
            self._simulation = Simulation.from_vec_env(env) if may_compile else None
        for name, value in dict(self._get_hyperparameters(), gamma=self.gamma, timesteps=self.num_timesteps).items():
            self._learner.shared[name] = value
        loops.advance_schedule(self._learner, 0)
        for env_index, row in enumerate(self.policy.encode_observations(self._last_obs) if was_reset else ()):
            loops.start_episode(self._learner, env_index, row)

    def _step_simulation(
        self, simulation: Simulation, n_steps: int, callback: BaseCallback, scheduler: CallbackScheduler
    ) -> bool:
        while n_steps:
            stride = int(min(n_steps, scheduler.count_steps_until_due(self.num_timesteps)))
            episodes = simulation.run_steps(self._learner, stride)
            n_steps -= stride
            self.num_timesteps += stride * self.n_envs
            self._episode_num += len(episodes)
            self.ep_info_buffer.extend(simulation.make_episode_infos(episodes[-self._stats_window_size :]))  # type: ignore[union-attr]
            if scheduler.active_callbacks:
                step_locals = simulation.make_callback_locals(self._learner, self.policy, episodes)
                scheduler.advance_counters(stride - 1, len(episodes) - int(np.count_nonzero(step_locals["dones"])))
                callback.update_locals(step_locals)
                if not callback.on_step():
                    return False
        return True

    def _step_env(self, env: VecEnv, n_steps: int, callback: BaseCallback, has_callbacks: bool) -> bool:
        learner, policy = self._learner, self.policy
        next_actions, action_offset = learner.env_states["action"].copy(), int(policy.action_space.start)
        encode_observations = np.asarray if policy.has_identity_encoding else policy.encode_observations
        # If a step raises an error, the next learn() must reset.
        self._last_obs, continue_training = None, True
        for _ in range(n_steps):
            actions = next_actions + action_offset if action_offset else next_actions.copy()
            new_obs, rewards, dones, infos = env.step(actions)
            self.num_timesteps += self.n_envs
            if has_callbacks:  # As in SB3, they run before the rewards are used.
                callback.update_locals(locals())
                continue_training = callback.on_step()
            rows = encode_observations(new_obs)
            if n_done := loops.step_batch(learner, rows, rewards, dones, next_actions):
                if n_done == loops.INVALID_STEP:
                    raise ValueError(f"Got {new_obs=}, {rewards=}: return finite rewards and {self.observation_space}.")
                self._update_info_buffer(infos, dones)
                for index in dones.nonzero()[0].tolist():
                    next_actions[index] = self._end_episode(index, float(rewards[index]), infos[index], rows[index])
            if not continue_training:
                break
        self._last_obs = new_obs  # type: ignore[assignment]
        return bool(continue_training)

    def _end_episode(self, env_index: int, reward: float, info: dict[str, Any], next_row: int) -> int:
        self._episode_num += 1
        truncated = bool(info.get("TimeLimit.truncated", False))
        # After termination, `terminal_observation` is unused, and some environments return one outside their space.
        final_row = self.policy.encode_observations(info["terminal_observation"])[0] if truncated else next_row
        return loops.end_episode(self._learner, env_index, reward, int(final_row), truncated, int(next_row))

    def _get_torch_save_params(self) -> tuple[list[str], list[str]]:
        return ["policy"], []

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_learner", "_simulation"]
