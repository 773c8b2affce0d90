"""Measuring how well a model explores."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from sb3_maxent.entropy.risk import cvar
from sb3_maxent.evaluation.coverage import compute_grid_coverage
from sb3_maxent.evaluation.sampling import sample_trajectories
from sb3_maxent.rewards.group_entropy import GroupEntropyReward
from sb3_maxent.rewards.groups import DEFAULT_ALPHA, check_group_size
from sb3_maxent.rollout.features import FeatureSpec
from sb3_maxent.validation.arguments import check_count, check_number, convert_numpy_scalars
from sb3_maxent.vec_env.batch import EnvIdOrFactory
from sb3_maxent.vec_env.conversion import AnyEnv

# Raw coordinates, as the papers use, unless a feature has under a quarter of the largest standard deviation.
_MAX_STD_RATIO = 4.0


@dataclass(frozen=True)
class ExplorationResult:
    """
    Entropies are in nats, in the features' own units.

    :param entropy: the mean over groups, under the class' weights
    :param by_member: the mean for each value of ``info["member"]``
    :param worst: the minimum of ``by_member``
    :param cvar: the mean over the worst ``alpha`` of the groups
    :param coverage: the fraction of grid cells that a group visits, averaged like ``entropy``
    :param member_names: the display name of each member
    :param constant_features: indices of the real-valued features that never changed. Each adds −27.6 nats.
    """

    entropy: float
    by_member: dict[Hashable, float]
    worst: float
    cvar: float
    coverage: float
    member_names: dict[Hashable, str] = field(repr=False)
    constant_features: tuple[int, ...] = ()

    def __str__(self) -> str:
        members = ", ".join(f"{self.member_names[member]} {value:.2f}" for member, value in self.by_member.items())
        summary = f"entropy {self.entropy:.2f}, worst {self.worst:.2f}, CVaR {self.cvar:.2f}"
        summary += f", coverage {self.coverage:.0%}" + (f"; {members}" if len(self.by_member) > 1 else "")
        return summary + (f"; features {list(self.constant_features)} are constant" if self.constant_features else "")


@convert_numpy_scalars
def evaluate_exploration(
    model: Any,
    env: AnyEnv | EnvIdOrFactory,
    n_groups: int = 20,
    group_size: int = 5,
    k: int = 30,
    trajectory_length: int | None = None,
    entropy_features: FeatureSpec = None,
    alpha: float | None = None,
    deterministic: bool = False,
    seed: int | None = None,
) -> ExplorationResult:
    """
    Estimate the entropy of the states that ``model`` visits, on fresh trajectories.

    :param model: any object with SB3's ``predict``, or None for uniformly random actions
    :param env: an id, a function, an environment, a VecEnv or a VectorEnv
    :param n_groups: per member; in total, if the members cannot be pinned
    :param group_size: trajectories pooled for one estimate
    :param k: which nearest neighbor the estimate uses
    :param trajectory_length: by default the model's own, or else the environment's episode limit
    :param entropy_features: as for the algorithms; by default the model's own, or else the whole observation
    :param alpha: the tail fraction of the CVaR; by default the model's own, or else 0.2
    :param deterministic: take the most likely actions. Explorers are trained to sample theirs.
    :param seed: for the environments and the actions
    """
    alpha = getattr(model, "alpha", DEFAULT_ALPHA) if alpha is None else alpha
    check_number("alpha", alpha, high=1)
    for name, value in {"n_groups": n_groups, "group_size": group_size, "k": k}.items():
        check_count(name, value)
    sample = sample_trajectories(
        model, env, n_groups * group_size, group_size, trajectory_length, entropy_features, deterministic, seed
    )
    collector, weights = sample.collector, sample.collector.member_weights
    check_group_size(k, group_size, collector.length)
    reward = GroupEntropyReward(collector.features, group_size, k, weights, _MAX_STD_RATIO, equal_sizes=True)
    estimate = reward.estimate_entropies(sample.rollout.features, sample.rollout.member_ids)
    probabilities, by_member = estimate.compute_probabilities(), estimate.compute_member_entropies()
    return ExplorationResult(
        entropy=float(estimate.entropies @ probabilities),
        by_member={collector.member_labels[member]: value for member, value in by_member.items()},
        worst=min(by_member.values()),
        cvar=cvar(estimate.entropies, probabilities, alpha),
        coverage=float(compute_grid_coverage(sample, estimate.groups) @ probabilities),
        member_names={collector.member_labels[member]: collector.get_member_name(member) for member in by_member},
        constant_features=estimate.particles.constant_features,
    )
