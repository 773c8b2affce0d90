"""A faster computation of the actor gradients of sb3-contrib's TRPO."""

import copy
from typing import Any

import torch as th
from sb3_contrib.common.utils import flat_grad
from stable_baselines3.common.distributions import kl_divergence

ActorGradients = tuple[list[th.nn.Parameter], th.Tensor, th.Tensor, list[tuple[int, ...]]]


def compute_actor_gradients(policy: Any, objective: th.Tensor, sampled: th.Tensor) -> ActorGradients:
    """
    As ``TRPO._compute_actor_grad``, but with one backward pass for all tensors. The KL is estimated on a subsample,
    since its Hessian-vector product runs about 12 times and determines only the step direction.

    :param sampled: the policy's ``action_parameters`` on that subsample
    """
    with th.no_grad():
        old_distribution = copy.copy(policy.distribution(sampled.detach()))
    kl = kl_divergence(policy.distribution(sampled), old_distribution).mean()
    candidates = [parameter for parameter in policy.parameters() if parameter.requires_grad]
    gradients = th.autograd.grad(objective, candidates, allow_unused=True)
    parameters = [p for p, gradient in zip(candidates, gradients, strict=True) if gradient is not None]
    objective_gradient = th.cat([gradient.reshape(-1) for gradient in gradients if gradient is not None])
    kl_gradient = flat_grad(kl, parameters, create_graph=True, retain_graph=True)
    return parameters, objective_gradient, kl_gradient, [tuple(parameter.shape) for parameter in parameters]
