"""The adapter between frozen skills and the spaces of one environment."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import create_empty_array
from numpy.typing import ArrayLike
from stable_baselines3.common.vec_env import VecEnv

from sb3_maxent.skills.frozen import SkillSet
from sb3_maxent.spaces.observations import map_observations
from sb3_maxent.validation.arguments import check_count
from sb3_maxent.wrappers.horizon import has_env_attribute

AgentPart = Sequence[int] | slice | np.ndarray | str | Callable[[Any], Any] | None


class Controller:
    """Computes the low-level actions of the selected skills. The parameters are those of ``SkillWrapper``."""

    def __init__(self, skills: SkillSet, switch_time: int, agent_part: AgentPart, deterministic: bool):
        check_count("switch_time", switch_time)
        self.skills, self.switch_time = skills, switch_time
        self.agent_part, self.deterministic = agent_part, deterministic

    @classmethod
    def from_env(
        cls, env: gym.Env | VecEnv, skills: Any, switch_time: int, agent_part: AgentPart, deterministic: bool
    ) -> Self:
        controller = cls(SkillSet.from_models(skills), switch_time, agent_part, deterministic)
        if env.action_space != (expected := controller.skills.action_space):
            raise ValueError(f"The environment has action_space={env.action_space}, but the skills output {expected}.")
        if agent_part is None and not controller._is_compatible(env.observation_space):
            controller.agent_part = _get_env_agent_part(env)
        if not controller._is_compatible(env.observation_space):
            raise ValueError(
                f"agent_part={agent_part!r} does not map {env.observation_space} to the skills' observation space "
                f"{controller.skills.observation_space}: pass indices, a key, or a function of a batch of observations."
            )
        return controller

    def _is_compatible(self, space: spaces.Space) -> bool:
        try:
            actual = self.get_agent_view(create_empty_array(space, 2))
        except (IndexError, KeyError, TypeError, AttributeError):
            return False
        expected = create_empty_array(self.skills.observation_space, 2)
        return bool(map_observations(_get_layout, actual) == map_observations(_get_layout, expected))

    def get_agent_view(self, observations: Any) -> Any:
        """Apply ``agent_part`` to a batch of observations."""
        part = self.agent_part
        if part is None or callable(part):
            return observations if part is None else part(observations)
        return observations[part] if isinstance(part, str) else observations[:, part]

    def start_skills(self, selection: ArrayLike, generator: np.random.Generator) -> Callable[..., np.ndarray]:
        """Return a function that maps agent views and optional action masks to the actions of the selected skills."""
        skills, states = np.ravel(selection), dict[int, Any]()
        if skills.dtype.kind not in "iu" or skills.min() < 0 or skills.max() >= self.skills.n_skills:
            raise ValueError(f"Invalid action {selection!r}: pass a skill index from 0 to {self.skills.n_skills - 1}.")
        noise_generator = None if self.deterministic else generator
        return lambda views, masks=None: self.skills.compute_actions(views, skills, states, noise_generator, masks)


def _get_layout(batch: Any) -> list[int]:
    """The shape of ``batch``. For uint8 images the order is ignored, since SB3 moves their channels."""
    is_image = np.ndim(batch) == 4 and batch.dtype == np.uint8
    return sorted(batch.shape) if is_image else list(np.shape(batch))


def _get_env_agent_part(env: gym.Env | VecEnv) -> AgentPart:
    if not has_env_attribute(env, "agent_part"):
        return None
    return env.get_attr("agent_part", 0)[0] if isinstance(env, VecEnv) else env.get_wrapper_attr("agent_part")


def add_batch_axis(observation: Any) -> Any:
    return map_observations(lambda part: np.asarray(part)[None], observation)
