"""Checks of the explorers' arguments."""

from collections.abc import Mapping
from typing import Any

from sb3_maxent.validation.arguments import check_choice, check_count, check_number

_ZERO_ALLOWED_NAMES = ("learning_rate", "action_penalty", "ent_coef")


def check_explorer_arguments(arguments: Mapping[str, Any]) -> None:
    """:param arguments: those of ``EntropyPretrainer``, by name"""
    _check_reward_arguments(arguments)
    for name in ("group_size", "chunk_length", "max_gradient_steps"):
        check_count(name, arguments[name])
    check_count("max_backtracks", arguments["max_backtracks"], minimum=0)
    minima = dict.fromkeys(("trajectory_length", "batch_size", "k", "n_epochs", "n_steps"), 1)
    for name, minimum in {**minima, "n_trajectories": arguments["group_size"], "window_length": 2}.items():
        if arguments[name] is not None:
            check_count(name, arguments[name], minimum)
    for name in ("gamma", "gae_lambda"):
        if arguments[name] is not None:
            check_number(name, arguments[name], high=1, allow_zero=True)
    check_number("balance_fraction", arguments["balance_fraction"], high=1, allow_zero=True)
    for name in ("clip_range", "target_kl", "max_grad_norm", *_ZERO_ALLOWED_NAMES):
        if arguments[name] is not None and not callable(arguments[name]):
            check_number(name, arguments[name], allow_zero=name in _ZERO_ALLOWED_NAMES)


def _check_reward_arguments(arguments: Mapping[str, Any]) -> None:
    check_choice("intrinsic_reward", reward := arguments["intrinsic_reward"], ("auto", "causal", "group"))
    for name in ("n_trajectories",) if reward == "causal" else ("n_steps", "window_length"):
        if arguments[name] is not None:
            raise ValueError(
                f"{name}={arguments[name]!r} does not apply to intrinsic_reward={reward!r}: "
                "'group' takes n_trajectories and group_size, and 'causal' takes n_steps and window_length."
            )
    if reward == "causal" and arguments["gradient"] == "importance":
        raise ValueError("gradient='importance' needs whole groups: use intrinsic_reward='group'.")
