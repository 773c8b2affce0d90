"""Recognizing unmodified environments and wrappers, whose ``step`` compiled code can replace."""

import sys
from functools import cache
from typing import ClassVar, TypeGuard

import gymnasium as gym

# Importing RL Zoo rebinds gym.wrappers.TimeLimit to a subclass that gives the same episodes.
_TIME_LIMIT = next(cls for cls in gym.wrappers.TimeLimit.__mro__ if cls.__module__.startswith("gymnasium."))
CHECK_WRAPPERS = (gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)


class BatchableEnv(gym.Env):
    """
    :cvar batch_class_name: its ``CompiledBatch``, by name because that loads torch. Subclasses do not inherit it.
    :ivar assigned_names: receives the name of each assigned attribute, once a ``CompiledBatch`` has set it
    """

    batch_class_name: ClassVar[str]
    assigned_names: set[str] | None = None

    def __setattr__(self, name: str, value: object) -> None:
        super().__setattr__(name, value)
        if self.assigned_names is not None:
            self.assigned_names.add(name)


def is_stock_time_limit(env: gym.Env) -> TypeGuard[gym.wrappers.TimeLimit]:
    return type(env) in (_TIME_LIMIT, getattr(sys.modules.get("rl_zoo3.gym_patches"), "PatchedTimeLimit", None))


def has_replaced_method(instance: object) -> bool:
    """Whether an instance attribute shadows a method, or the class's ``step`` was defined in another module."""
    cls: type = type(instance)
    step_module = getattr(getattr(cls, "step", None), "__module__", None)
    return step_module != cls.__module__ or not _get_method_names(cls).isdisjoint(vars(instance))


@cache
def _get_method_names(cls: type) -> set[str]:
    return {name for name in dir(cls) if callable(getattr(cls, name, None))}


def find_time_limits(env: gym.Env) -> list[gym.wrappers.TimeLimit]:
    """Return the time limits of an unmodified ``BatchableEnv`` in ``gym.make``'s wrappers; otherwise an empty list."""
    time_limits: list[gym.wrappers.TimeLimit] = []
    while not has_replaced_method(env):
        if not isinstance(env, gym.Wrapper):
            return time_limits if "batch_class_name" in vars(type(env)) else []
        if is_stock_time_limit(env):
            time_limits.append(env)
        elif type(env) not in CHECK_WRAPPERS:
            break
        env = env.env
    return []
