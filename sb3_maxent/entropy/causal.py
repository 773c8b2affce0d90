"""Each state's contribution to the entropy of a sliding window that ends with it. The construction is ours."""

from typing import NamedTuple

import numpy as np
import torch as th

from sb3_maxent.entropy.knn import compute_log_unit_ball

_MAX_PAIRS_PER_BLOCK = 1 << 19
_MAX_STEPS_PER_BLOCK = 128


class CausalTerms(NamedTuple):
    """
    :param rewards: (T, n) the increase of N × H that each state causes, up to a constant
    :param information: (T, n) −log of each state's estimated probability or density. Its mean estimates H.
    """

    rewards: th.Tensor
    information: th.Tensor


def compute_count_rewards(counts: th.Tensor) -> th.Tensor:
    """r = −[n log n − (n − 1) log(n − 1)] for the visit that brings a state's count to n."""
    return th.xlogy(counts - 1, counts - 1) - th.xlogy(counts, counts)


def compute_causal_terms(
    points: th.Tensor, categories: th.Tensor, step_count: int, window_length: int, k: int, resolution: float
) -> CausalTerms:
    """
    Compare each of the last ``step_count`` states with the earlier states of its window, in the same environment.

    Without continuous features, states are counted. Otherwise the reward is log V − ψ(k), where V is the volume of the
    ball that reaches the k-th nearest earlier state of the same category; k is smaller where there are fewer.

    :param points: (W, n, d) float64 continuous features, at about unit variance; d may be 0
    :param categories: (W, n) integer labels; negative for a step that no window includes
    :param window_length: the maximum number of states in a window, the last one included
    :param resolution: the minimum radius
    """
    length, env_count, n_dims = points.shape
    if step_count > _MAX_STEPS_PER_BLOCK:  # Otherwise the cost would be quadratic in `step_count`.
        blocks = []
        for start in range(length - step_count, length, _MAX_STEPS_PER_BLOCK):
            steps = slice(max(0, start - window_length), end := min(start + _MAX_STEPS_PER_BLOCK, length))
            blocks.append(
                compute_causal_terms(points[steps], categories[steps], end - start, window_length, k, resolution)
            )
        return CausalTerms(*map(th.cat, zip(*blocks, strict=True)))
    envs_per_block = max(1, _MAX_PAIRS_PER_BLOCK // (step_count * length))
    indices = th.arange(length, device=points.device)
    ages = indices[-step_count:, None] - indices
    is_earlier = (ages > 0) & (ages < window_length)
    counts, radii = points.new_empty(2, env_count, step_count)
    for first in range(0, env_count, envs_per_block):
        rows = slice(first, first + envs_per_block)
        labels = categories[:, rows].T.contiguous()
        is_candidate = (labels[:, -step_count:, None] == labels[:, None]) & is_earlier
        counts[rows] = is_candidate.sum(dim=2, dtype=th.int32) + 1
        if n_dims:
            block = points[:, rows].transpose(0, 1).contiguous()
            distances = th.cdist(block[:, -step_count:], block).masked_fill_(~is_candidate, th.inf)
            ranks = (counts[rows, :, None].long() - 2).clamp(0, k - 1)
            radii[rows] = distances.topk(min(k, length), largest=False).values.gather(2, ranks)[..., 0]

    counts, radii = counts.T, radii.T
    log_sizes = (is_earlier.float() @ (categories >= 0).float() + 1).log()
    if n_dims == 0:
        return CausalTerms(compute_count_rewards(counts), log_sizes - counts.log())
    log_volumes = compute_log_unit_ball(n_dims) + n_dims * radii.clamp(min=resolution).log()
    # A category's first state has no neighbor: use the volume of a uniform distribution with unit variance.
    rewards = th.where(counts > 1, log_volumes - (counts - 1).clamp(1, k).digamma(), n_dims * np.log(12) / 2)
    return CausalTerms(rewards, log_sizes + rewards)
