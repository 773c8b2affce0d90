"""Removing text, such as MiniGrid's mission, from Dict observations. SB3's vector environments cannot hold it."""

from collections.abc import Callable

import gymnasium as gym


def remove_text_entries(env: gym.Env) -> gym.Env:
    """Return ``env`` itself unless its observation is a Dict with both text and other entries."""
    if not isinstance(space := env.observation_space, gym.spaces.Dict):
        return env
    keys = [key for key, part in space.items() if part.dtype is None or part.dtype.kind != "U"]
    return gym.wrappers.FilterObservation(env, keys) if 0 < len(keys) < len(space) else env


def make_without_text(make_env: Callable[[], gym.Env]) -> gym.Env:
    env = make_env()
    return remove_text_entries(env) if isinstance(env, gym.Env) else env
