"""A class of environments as one Gymnasium environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, SupportsFloat

import gymnasium as gym

from sb3_maxent.wrappers.horizon import find_horizon
from sb3_maxent.wrappers.members import HasMembers, normalize_weights

Member = str | Callable[[], gym.Env] | gym.Env


class EnvClass(HasMembers, gym.Env):
    """
    Each episode runs in one member, sampled by weight and reported as ``info["member"]`` (its index).

    :param members: ids, functions that return an environment, or environments; a dict gives them names.
        All must have the same observation and action spaces.
    :param weights: the members' unnormalized probabilities. Equal by default.
    :param render_mode: for the members given as ids
    """

    def __init__(
        self,
        members: Sequence[Member] | Mapping[str, Member],
        weights: Sequence[float] | None = None,
        render_mode: str | None = None,
    ):
        if not isinstance(members, Sequence | Mapping) or isinstance(members, str) or not members:
            raise ValueError(f"members={members!r}: give a non-empty list of environment ids or functions.")
        members_by_name = members if isinstance(members, Mapping) else dict(enumerate(members))
        self.member_names = [str(name) for name in members_by_name]
        self.member_weights = normalize_weights(weights, len(members_by_name))
        self.members = [_make_member(member, render_mode) for member in members_by_name.values()]

        reference = self.members[0]
        for name, env in zip(self.member_names, self.members, strict=True):
            for space in ("observation_space", "action_space"):
                if getattr(env, space) != getattr(reference, space):
                    raise ValueError(
                        f"Member {name} has {space} {getattr(env, space)}, but member {self.member_names[0]} has "
                        f"{getattr(reference, space)}: wrap the members so that their spaces are equal."
                    )
        self.observation_space, self.action_space = reference.observation_space, reference.action_space
        self.metadata, self.render_mode = reference.metadata, reference.render_mode
        horizons = [horizon for env in self.members if (horizon := find_horizon(env)) is not None]
        self.max_episode_steps = max(horizons) if len(horizons) == len(self.members) else None
        self._member_index = 0

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._member_index = self._sample_member(self.np_random)
        # A member is not reset in every episode, so it needs a seed per episode to depend on this seed only.
        member_seed = int(self.np_random.integers(2**31))
        observation, info = self.members[self._member_index].reset(seed=member_seed, options=options)
        return observation, {**info, "member": self._member_index}

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.members[self._member_index].step(action)
        return observation, reward, terminated, truncated, {**info, "member": self._member_index}

    def render(self) -> Any:
        return self.members[self._member_index].render()

    def close(self) -> None:
        for env in self.members:
            env.close()


def _make_member(member: Member, render_mode: str | None) -> gym.Env:
    if isinstance(member, str):
        return gym.make(member, render_mode=render_mode) if render_mode else gym.make(member)
    env = member() if callable(member) else member
    if not isinstance(env, gym.Env):
        raise ValueError(f"Member {member!r} is not an environment: give an id, or a function that returns a gym.Env.")
    return env
