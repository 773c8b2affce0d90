"""Building policies from their constructor arguments and weights."""

from copy import deepcopy
from typing import Any

import torch as th
from stable_baselines3.common.policies import BasePolicy


def build_policy[Policy: BasePolicy](
    policy_class: type[Policy], arguments: dict[str, Any], weights: dict[str, th.Tensor]
) -> Policy:
    """Build a policy that shares no module with ``arguments``, leaving torch's random state unchanged."""
    # A constructor reinitializes any module among its arguments.
    with th.random.fork_rng(devices=[]):
        policy = policy_class(**deepcopy(arguments))
    policy.load_state_dict(weights)
    return policy


def copy_policy[Policy: BasePolicy](policy: Policy, policy_kwargs: dict[str, Any] | None = None) -> Policy:
    """
    ``deepcopy`` would fail on the distribution that a policy caches from its last call.

    :param policy_kwargs: of its model. Some policies omit arguments, such as sb3-contrib's LSTM sizes.
    """
    return build_policy(type(policy), policy._get_constructor_parameters() | (policy_kwargs or {}), policy.state_dict())
