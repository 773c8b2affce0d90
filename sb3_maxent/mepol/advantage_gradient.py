"""The low-variance gradient (ours): clipped-ratio steps on advantages of the particles' log volumes."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import torch as th
from stable_baselines3.common.distributions import Distribution
from stable_baselines3.common.utils import explained_variance

from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.mepol.advantage_estimation import compute_advantages, estimate_discount_horizon
from sb3_maxent.mepol.baseline import Baseline
from sb3_maxent.rewards.estimate import EntropyEstimate, GroupWeighting
from sb3_maxent.rollout.collection import RolloutState
from sb3_maxent.rollout.storage import Rollout
from sb3_maxent.spaces.actions import apply_action_masks

_TRACE_DECAY_FACTOR = 2.5
_BASELINE_MINIBATCH_COUNT = 8
_MAX_BACKTRACKS = 10
_CLIP_RANGE_FACTOR = 3.5


class _MinibatchResult(NamedTuple):
    """The current policy on a minibatch: its rows, the head's raw outputs, π, π / π_old, and the estimated KL."""

    steps: th.Tensor
    latents: th.Tensor
    outputs: th.Tensor
    distribution: Distribution
    ratios: th.Tensor
    kl: float


class _Targets(NamedTuple):
    """One row per step. ``contexts`` are the baseline's inputs other than the latents."""

    advantages: th.Tensor
    returns: th.Tensor
    contexts: th.Tensor


@dataclass
class AdvantageGradient:
    """
    The other fields are the algorithm's arguments of the same names; ``kl_limit`` is ``target_kl``.

    :param state: at the end of the rollout, from which an unfinished trajectory's value is bootstrapped
    :param minibatch_count: per epoch, unless ``batch_size`` is given
    :param shares_features: whether the baseline is trained in the policy's steps, where its loss also trains the
        policy's encoder. Otherwise it is fitted to the batch before use, which requires a large batch.
    """

    baseline: Baseline
    state: RolloutState
    trajectory_length: int
    generator: np.random.Generator
    kl_limit: float
    gamma: float | None
    gae_lambda: float | None
    n_epochs: int
    batch_size: int | None
    chunk_length: int
    clip_range: float | None
    action_penalty: float
    max_grad_norm: float
    ent_coef: float
    minibatch_count: int
    shares_features: bool

    def update(
        self, policy: MlpPolicy, rollout: Rollout, estimate: EntropyEstimate, compute_group_weights: GroupWeighting
    ) -> dict[str, float]:
        """Update the policy and the baseline, and return training metrics."""
        gamma, gae_lambda = self._resolve_discounts(rollout, estimate)
        length, remaining_steps = self.trajectory_length, self.trajectory_length - self.state.step_count
        make_inputs = partial(self.baseline.make_inputs, length=length, gamma=gamma)
        history = th.as_tensor(estimate.compute_reward_history(rollout.shape)).to(rollout.latents)
        inputs = make_inputs(rollout.latents, rollout.member_ids, history[:-1], remaining_steps + rollout.shape[0])
        last_inputs = None
        if remaining_steps and self.state.policy_states is not None:
            with th.no_grad():
                states = self.state.policy_states * ~self.state.episode_starts[:, None]
                last_latents = policy.advance(self.state.observations, states)[0]
            last_inputs = make_inputs(last_latents[None], rollout.member_ids[-1], history[-1:], remaining_steps)
        # This factor keeps the returns near unit variance for any discount.
        rewards = estimate.compute_rewards().reshape(rollout.shape) * 2 * max(1 - gamma, 1 / length)

        def estimate_advantages() -> tuple[np.ndarray, np.ndarray]:
            values = self.baseline.predict(inputs)
            last_values = 0.0 if last_inputs is None else self.baseline.predict(last_inputs)
            advantages = compute_advantages(rewards, values.reshape(rollout.shape), gamma, gae_lambda, last_values)
            return advantages.ravel(), values

        if not self.shares_features:
            rows = th.arange(len(inputs), device=inputs.device)
            minibatches = self._make_minibatches(rows, _BASELINE_MINIBATCH_COUNT)
            self.baseline.fit(inputs, th.as_tensor(np.add(*estimate_advantages())).to(inputs), minibatches)
        advantages, values = estimate_advantages()
        returns = th.as_tensor(advantages + values).to(inputs)
        metrics = {"gamma": gamma, "explained_variance": explained_variance(values, advantages + values)}
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
        advantages *= estimate.compute_step_weights(compute_group_weights(estimate.entropies))
        # The longer the horizon, the more a small change of the actions shifts the state distribution.
        clip_range = self.clip_range or float(np.clip(_CLIP_RANGE_FACTOR * (1 - gamma), 0.02, 0.2))
        targets = _Targets(th.as_tensor(advantages).to(inputs), returns, inputs[:, policy.latent_dim :])
        return metrics | self._update_policy(policy, rollout, targets, clip_range)

    def _resolve_discounts(self, rollout: Rollout, estimate: EntropyEstimate) -> tuple[float, float]:
        gamma, points = self.gamma, estimate.particles.points
        if gamma is None:
            episode_starts = rollout.episode_starts.numpy(force=True)
            gamma = 1 - 1 / estimate_discount_horizon(points.reshape(*rollout.shape, points.shape[1]), episode_starts)
        return gamma, max(0.0, 1 - _TRACE_DECAY_FACTOR * (1 - gamma)) if self.gae_lambda is None else self.gae_lambda

    def _update_policy(
        self, policy: MlpPolicy, rollout: Rollout, targets: _Targets, clip_range: float
    ) -> dict[str, float]:
        parameters = policy.optimizer.param_groups[0]["params"]
        initial_parameters = [parameter.detach().clone() for parameter in parameters]
        chunks = rollout.get_chunk_rows(self.chunk_length if policy.is_recurrent else 1)
        minibatches = self._make_minibatches(chunks, self.minibatch_count)
        optimizers = [policy.optimizer, self.baseline.optimizer] if self.shares_features else [policy.optimizer]
        n_steps = 0
        for rows in minibatches:
            result = _evaluate_minibatch(policy, rollout, rows)
            if n_steps == 0:
                # The scaler update has already changed the policy, so its KL is added to the limit.
                kl_limit = self.kl_limit + result.kl
            elif result.kl > kl_limit:
                break
            for optimizer in optimizers:
                optimizer.zero_grad()
            self._compute_loss(result, targets, clip_range).backward()
            th.nn.utils.clip_grad_norm_(parameters, self.max_grad_norm, error_if_nonfinite=True, foreach=True)
            for optimizer in optimizers:
                optimizer.step()
            n_steps += 1

        with th.no_grad():
            for n_backtracks in range(_MAX_BACKTRACKS + 1):
                kl = _evaluate_minibatch(policy, rollout, minibatches[0]).kl
                if not (kl > kl_limit and n_backtracks < _MAX_BACKTRACKS):
                    break
                th._foreach_lerp_(parameters, initial_parameters, 0.3 if n_backtracks + 1 < _MAX_BACKTRACKS else 1.0)
        return {"kl": kl, "gradient_steps": n_steps, "backtracks": n_backtracks}

    def _compute_loss(self, result: _MinibatchResult, targets: _Targets, clip_range: float) -> th.Tensor:
        advantages, clipped = targets.advantages[result.steps], result.ratios.clamp(1 - clip_range, 1 + clip_range)
        objective = th.minimum(result.ratios * advantages, clipped * advantages).mean()
        loss = self.action_penalty * result.outputs.square().mean() - objective
        if self.ent_coef:
            loss = loss - self.ent_coef * result.distribution.entropy().mean()  # type: ignore[union-attr]
        if self.shares_features:
            inputs = th.cat([result.latents, targets.contexts[result.steps]], dim=1)
            loss = loss + self.baseline.compute_loss(inputs, targets.returns[result.steps])
        return loss

    def _make_minibatches(self, rows: th.Tensor, default_count: int) -> list[th.Tensor]:
        """``n_epochs`` permutations of the last axis of ``rows``, each split into minibatches."""
        count = rows.shape[-1]
        n_minibatches = default_count if self.batch_size is None else max(1, round(rows.numel() / self.batch_size))
        return [
            rows[..., th.as_tensor(columns)]
            for _ in range(self.n_epochs)
            for columns in np.array_split(self.generator.permutation(count), min(n_minibatches, count))
        ]


def _evaluate_minibatch(policy: MlpPolicy, rollout: Rollout, rows: th.Tensor) -> _MinibatchResult:
    # The last chunks extend past the end of the rollout; those rows get a constant ratio.
    is_in_rollout, steps = rows.flatten() < len(rollout), rows.flatten().clamp(max=len(rollout) - 1)
    actions, masks = rollout.select_rows(rollout.actions, steps), rollout.select_rows(rollout.action_masks, steps)
    latents = policy.unroll(rollout.get_sequences(rows))
    outputs = policy.head(latents)
    # The default action_parameters would compute the head a second time.
    is_default = type(policy).action_parameters is MlpPolicy.action_parameters
    parameters = policy.squash(outputs) if is_default else policy.action_parameters(latents)
    distribution = policy.distribution(apply_action_masks(parameters, masks, policy.action_space))
    log_probs = distribution.log_prob(actions)
    log_ratios = (log_probs - rollout.select_rows(rollout.log_probs, steps)) * is_in_rollout
    ratios = log_ratios.clamp(max=20).exp()
    kl = (ratios.detach() - 1 - log_ratios.detach()).mean().item()
    return _MinibatchResult(steps, latents, outputs, distribution, ratios, kl)
