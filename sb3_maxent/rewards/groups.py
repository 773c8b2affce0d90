"""Forming groups of trajectories from one member."""

from dataclasses import dataclass

import numpy as np

# The tail fraction that CVaR is reported for, unless the algorithm has its own.
DEFAULT_ALPHA = 0.2


@dataclass
class Group:
    """
    :param member: index of the member that generated the steps
    :param steps: (N,) indices into the flattened (T, n) arrays of the batch
    :param entropy: in the features' own units
    """

    member: int
    steps: np.ndarray
    entropy: float


@dataclass
class NeighborGroup(Group):
    """
    :param neighbors: (N, k) each particle and its nearest neighbors, as indices into ``steps``
    :param log_volume: (N,) in the scaled features
    """

    neighbors: np.ndarray
    log_volume: np.ndarray


def assign_members_round_robin(
    member_weights: np.ndarray, n_trajectories: int, group_size: int, epoch: int
) -> list[int]:
    """
    Each trajectory's member. Whole groups are assigned round-robin to the members with nonzero weight.

    :param epoch: number of earlier batches. The rotation continues from them, in case members outnumber groups.
    """
    n_groups = n_trajectories // group_size
    active_members = np.flatnonzero(member_weights)
    groups = epoch * n_groups + np.arange(n_trajectories) * n_groups // n_trajectories
    return active_members[groups % len(active_members)].tolist()


def split_into_groups(members: np.ndarray, group_size: int) -> list[tuple[int, np.ndarray]]:
    """
    Each group's member and steps, from the (T, n) members of the steps. Member −1 marks invalid steps.

    A member's steps are concatenated and split into trajectories of length T, so that this also works when the member
    changes at a reset. Remaining trajectories are distributed among the member's groups.
    """
    length, n_trajectories = members.shape
    steps_by_trajectory = np.arange(members.size).reshape(length, n_trajectories).T.ravel()
    by_member = steps_by_trajectory[np.argsort(members.T.ravel(), kind="stable")]
    groups = []
    for member, steps in enumerate(np.split(by_member, np.cumsum(np.bincount(members.ravel() + 1))[:-1]), -1):
        if len(steps) and member >= 0:
            trajectory_count = len(steps) // length
            n_groups = max(1, trajectory_count // group_size)
            split_indices = -(-np.arange(1, n_groups) * trajectory_count // n_groups) * length
            groups += [(member, group_steps) for group_steps in np.split(steps, split_indices)]
    return groups


def check_group_size(k: int, group_size: int, length: int) -> None:
    if k >= (step_count := group_size * length):
        hint = f"use k below {step_count}, or a larger group_size or trajectory_length"
        raise ValueError(f"k={k} is too large for groups of {group_size} × {length} steps: {hint}.")
