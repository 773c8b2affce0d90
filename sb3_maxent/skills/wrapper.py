"""Skills as the actions of an environment."""

from typing import Any

import gymnasium as gym
import numpy as np
import torch as th
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvIndices, VecEnvObs, VecEnvStepReturn

from sb3_maxent.skills.controller import AgentPart, Controller, add_batch_axis
from sb3_maxent.skills.drivers import make_driver
from sb3_maxent.vec_env.conversion import CPU, bridge_vector_env
from sb3_maxent.vec_env.tensor_env import ActionMaskReader
from sb3_maxent.wrappers.horizon import has_env_attribute

# Makes the skills' random stream independent of that of an environment with the same seed.
_NOISE_STREAM_ID = 2


class SkillWrapper(gym.Wrapper):
    """
    Action i runs skill i for ``switch_time`` steps, or until the episode ends. The reward is their undiscounted sum,
    and ``info["skill_steps"]`` is the step count. For a VecEnv or a VectorEnv, the result is a VecEnv,
    whose skills run batched.

    :param skills: an ``SnnSkills`` or its zip; or a list of those and of any other SB3 models. They are copied.
    :param agent_part: selects the skills' input: indices, a slice, a key, or a function of a batch. By default the
        whole observation if its shape matches, or else the environment's own ``agent_part``.
    :param deterministic: whether skills take their most likely actions, instead of sampling as in training
    """

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        env = bridge_vector_env(env)
        return VecSkillWrapper(env, *args, **kwargs) if isinstance(env, VecEnv) else super().__new__(cls)

    def __init__(
        self, env: Any, skills: Any, switch_time: int, agent_part: AgentPart = None, deterministic: bool = False
    ):
        if not isinstance(env, gym.Env):
            raise ValueError(f"env={env!r}: pass an environment or a VecEnv, such as make_env_batch(id, 50).")
        super().__init__(env)
        self.controller = Controller.from_env(env, skills, switch_time, agent_part, deterministic)
        self.action_space = gym.spaces.Discrete(self.controller.skills.n_skills)
        self._generator, self._has_masks = np.random.default_rng(), has_env_attribute(env, "action_masks")

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._generator = np.random.default_rng([seed, _NOISE_STREAM_ID])
        self._observation, info = self.env.reset(seed=seed, options=options)
        return self._observation, info

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        act, total_reward, step_count = self.controller.start_skills(action, self._generator), 0.0, 0
        env, terminated, truncated = self.env, False, False
        while step_count < self.controller.switch_time and not (terminated or truncated):
            masks = th.tensor(env.get_wrapper_attr("action_masks")()).bool().view(1, -1) if self._has_masks else None
            [skill_action] = act(self.controller.get_agent_view(add_batch_axis(self._observation)), masks)
            self._observation, reward, terminated, truncated, info = env.step(skill_action)
            total_reward, step_count = total_reward + float(reward), step_count + 1
        return self._observation, total_reward, terminated, truncated, {**info, "skill_steps": step_count}


class VecSkillWrapper(VecEnvWrapper):
    """The wrapper that ``SkillWrapper`` returns for a VecEnv."""

    def __init__(
        self, venv: VecEnv, skills: Any, switch_time: int, agent_part: AgentPart = None, deterministic: bool = False
    ):
        self.controller = Controller.from_env(venv, skills, switch_time, agent_part, deterministic)
        self._driver, self._generator = make_driver(venv, self.controller), np.random.default_rng()
        self._get_action_masks = ActionMaskReader(venv, CPU)
        super().__init__(venv, action_space=gym.spaces.Discrete(self.controller.skills.n_skills))

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        # SB3's constructor reads it, and a third-party VecEnv need not implement get_attr.
        if attr_name == "render_mode" and not has_env_attribute(self.venv, attr_name):
            return [None for _ in self._get_indices(indices)]
        return super().get_attr(attr_name, indices)

    def reset(self) -> VecEnvObs:
        if (seed := getattr(self.venv, "_seeds", [None])[0]) is not None:
            self._generator = np.random.default_rng([seed, _NOISE_STREAM_ID])
        observations = self.venv.reset()
        self._driver.set_observations(observations)
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._act = self.controller.start_skills(actions, self._generator)

    def step_wait(self) -> VecEnvStepReturn:
        rows, total_rewards = np.arange(self.num_envs), np.zeros(self.num_envs)
        dones, lengths = np.zeros(self.num_envs, dtype=bool), np.full(self.num_envs, self.controller.switch_time)
        for step in range(self.controller.switch_time):
            actions = self._act(self._driver.get_agent_views(), self._get_action_masks())
            rewards, ended = self._driver.step_rows(rows, actions)
            total_rewards[rows] += rewards
            if np.count_nonzero(ended):
                dones[rows[ended]], lengths[rows[ended]] = True, step + 1
                if not len(rows := rows[~ended]):
                    break
        observations, infos = self._driver.finish_step()
        infos = [{**info, "skill_steps": length} for info, length in zip(infos, lengths.tolist(), strict=True)]
        return observations, total_rewards.astype(np.float32), dones, infos
