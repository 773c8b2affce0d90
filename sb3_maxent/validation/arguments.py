"""Argument checks whose errors name the value and the remedy."""

import math
import operator
from collections.abc import Callable
from functools import wraps
from numbers import Integral, Real
from typing import Any

import numpy as np


def convert_numpy_scalars[**Parameters, Result](function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """Convert NumPy scalar arguments to Python numbers, which SB3, Gymnasium's seeding and JSON require."""

    @wraps(function)
    def call_with_python_numbers(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        return function(*_convert_scalars(args), **_convert_scalars(kwargs))

    return call_with_python_numbers


def _convert_scalars(value: Any) -> Any:
    if isinstance(value, np.number):
        return value.item()
    if type(value) not in (dict, list, tuple):
        return value
    items = list(value.values() if isinstance(value, dict) else value)
    converted_items = list(map(_convert_scalars, items))
    # A container without NumPy numbers keeps its identity, since the caller may mutate it later.
    if all(map(operator.is_, items, converted_items)):
        return value
    return dict(zip(value, converted_items, strict=True)) if isinstance(value, dict) else type(value)(converted_items)


def check_state_is_passed(policy: Any, is_stateless_call: bool) -> None:
    """Reject the second of two consecutive ``predict`` calls with neither ``state`` nor ``episode_start``."""
    if is_stateless_call and getattr(policy, "_was_stateless_call", False):
        raise ValueError(
            "predict() was called twice with neither state nor episode_start, so the policy would lose its state at "
            "every step. Pass the state back:\n"
            "    state, episode_start = None, True\n"
            "    while ...:\n"
            "        action, state = model.predict(observation, state, episode_start)\n"
            "        observation, reward, episode_start, info = vec_env.step(action)\n"
            "For observations that each start an episode, pass episode_start=True."
        )
    policy._was_stateless_call = is_stateless_call


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < minimum:
        raise ValueError(f"{name}={value!r}: use an integer of at least {minimum}.")


def check_number(name: str, value: object, high: float = math.inf, allow_zero: bool = False) -> None:
    if not isinstance(value, Real) or not 0 <= float(value) <= high or (value == 0 and not allow_zero):
        interval = f"{'[' if allow_zero else '('}0, {high:g}{']' if high < math.inf else ')'}"
        raise ValueError(f"{name}={value!r}: use a number in {interval}.")


def check_choice(name: str, value: object, choices: tuple[object, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name}={value!r}: use one of {choices}.")
