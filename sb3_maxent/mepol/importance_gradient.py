"""The published gradient: Adam steps on an importance-weighted entropy, within a KL limit."""

import copy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.utils import update_learning_rate

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.entropy import importance
from sb3_maxent.rewards.estimate import GroupWeighting
from sb3_maxent.rewards.group_entropy import GroupEstimate
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.actions import apply_action_masks

# Small enough for a layer's activations to stay in the CPU's cache.
_ROWS_PER_BLOCK = 2048


class ImportanceEstimate(NamedTuple):
    """
    :param kl: between the state distributions, the largest over the groups
    :param log_probs: (T × n,) of the batch's actions under the candidate, with their graph
    :param grad_outputs: (T × n,) the objective's gradient with respect to ``log_probs``
    """

    kl: float
    log_probs: th.Tensor
    grad_outputs: th.Tensor


class Reweighter:
    """Evaluates candidate policies on one batch, whose neighbors and volumes stay fixed."""

    def __init__(self, rollout: Rollout, groups: GroupEstimate, compute_group_weights: GroupWeighting):
        self._rollout, self._groups, self._weighting = rollout, groups.groups, compute_group_weights
        self._neighborhoods = [importance.neighbourhood_matrix(group.neighbors) for group in self._groups]

    def evaluate_policy(self, policy: MlpPolicy) -> ImportanceEstimate:
        rollout = self._rollout
        latents, old_log_probs = policy.unroll(rollout.get_sequences()), rollout.log_probs.flatten()
        blocks = latents.split(_ROWS_PER_BLOCK) if latents.is_cpu else [latents]
        parameters = th.cat([policy.action_parameters(block) for block in blocks])
        parameters = apply_action_masks(parameters, rollout.action_masks.flatten(0, 1), policy.action_space)
        try:
            log_probs = policy.distribution(parameters).log_prob(rollout.actions.flatten(0, 1))
        except ValueError:  # Torch rejects a NaN mean, or a standard deviation that has underflowed.
            log_probs = th.full_like(old_log_probs, th.nan)
        if not log_probs.isfinite().all():
            return ImportanceEstimate(np.inf, log_probs, log_probs)
        log_ratios = (log_probs.detach() - old_log_probs).cpu().numpy().reshape(rollout.shape)
        path_log_ratios = log_ratios.cumsum(axis=0, dtype=np.float64).ravel()

        entropies, kls, gradients = [], [], []
        for group, neighborhoods in zip(self._groups, self._neighborhoods, strict=True):
            k = group.neighbors.shape[1]
            log_weights = path_log_ratios[group.steps]
            log_weights -= log_weights.max()
            log_weights -= np.log(np.exp(log_weights).sum())
            log_sums = importance.log_neighbourhood_weights(log_weights, neighborhoods)
            entropies.append(importance.weighted_entropy(log_sums, group.log_volume, k))
            kls.append(importance.kl_estimate(log_sums, k))
            gradients.append(importance.entropy_gradient(log_weights, log_sums, group.log_volume, neighborhoods, k))

        particle_gradients = np.zeros(len(log_probs))
        for group, weight, gradient in zip(self._groups, self._weighting(np.array(entropies)), gradients, strict=True):
            particle_gradients[group.steps] = weight * gradient
        # An action's probability ratio is a factor in the weight of every later particle on its trajectory.
        grad_outputs = particle_gradients.reshape(rollout.shape)[::-1].cumsum(axis=0)[::-1].ravel()
        # Negligible gradients would produce denormal floats, which slow down matrix products.
        grad_outputs[np.abs(grad_outputs) < 1e-12 * np.abs(grad_outputs).max()] = 0
        return ImportanceEstimate(float(np.max(kls)), log_probs, th.as_tensor(grad_outputs).to(log_probs))


@dataclass
class ImportanceGradient:
    """
    :param kl_limit: δ, on the estimated KL between state distributions
    :param max_steps: maximum number of optimizer steps on one batch
    :param max_backtracks: maximum number of halvings of a step that exceeds ``kl_limit``
    """

    kl_limit: float
    max_steps: int
    max_backtracks: int

    def update(
        self, policy: MlpPolicy, rollout: Rollout, groups: GroupEstimate, compute_group_weights: GroupWeighting
    ) -> dict[str, float]:
        """Update the policy, and return training metrics."""
        optimizer, reweighter = policy.optimizer, Reweighter(rollout, groups, compute_group_weights)
        learning_rate = optimizer.param_groups[0]["lr"]
        estimate = reweighter.evaluate_policy(policy)
        kl, n_steps, n_backtracks = 0.0, 0, 0
        while n_steps < self.max_steps and n_backtracks == 0:
            optimizer.zero_grad()
            estimate.log_probs.backward(-estimate.grad_outputs)
            policy_state, optimizer_state = copy.deepcopy((policy.state_dict(), optimizer.state_dict()))
            for n_backtracks in range(self.max_backtracks + 1):
                update_learning_rate(optimizer, learning_rate / 2**n_backtracks)
                optimizer.step()
                del estimate  # Its graph holds the activations of the whole batch.
                estimate = reweighter.evaluate_policy(policy)
                if estimate.kl <= self.kl_limit:
                    kl, n_steps = estimate.kl, n_steps + 1
                    break
                policy.load_state_dict(policy_state)
                optimizer.load_state_dict(copy.deepcopy(optimizer_state))
            else:
                break
        return {"kl": kl, "gradient_steps": n_steps, "backtracks": n_backtracks}
