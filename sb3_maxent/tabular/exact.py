"""Exact evaluation of a memoryless policy on a finite model."""

from dataclasses import dataclass

import gymnasium as gym
import numpy as np
import scipy  # Loads its slow submodules on first use.

from sb3_maxent.common.tabular_policy import TabularPolicy
from sb3_maxent.finite.model import expand_rows
from sb3_maxent.finite.unwrapping import find_finite_task
from sb3_maxent.tabular.base import TabularAlgorithm
from sb3_maxent.validation.arguments import check_number


@dataclass(frozen=True)
class PolicyCheck:
    """
    Time limits are ignored.

    :param satisfices: whether episodes terminate from every start, with probability 1
    :param total_steps: the expected steps to termination, summed over the start states; infinite unless it satisfices
    :param value: the expected discounted return from the start
    :param stuck_starts: the start states from which an episode may never terminate
    """

    satisfices: bool
    total_steps: float
    value: float
    stuck_starts: tuple[int, ...]


def check_policy(model: TabularAlgorithm | TabularPolicy, env: gym.Env, gamma: float | None = None) -> PolicyCheck:
    """
    :param model: a tabular learner, or a ``TabularPolicy``
    :param env: an aliased gridworld, a .POMDP file or a toy-text environment, with or without ``OneBitMemory``
    :param gamma: below 1. By default the file's discount, or else 0.99.
    """
    if not isinstance(env, gym.Env) or (task := find_finite_task(env)) is None:
        raise ValueError(f"{env} is not a finite model, or has wrappers that change it: use evaluate_policy.")
    policy = model if isinstance(model, TabularPolicy) else model.policy
    finite, n_memories = task.build_model(), task.n_memories
    if policy.action_space != env.action_space or len(policy.values) < finite.n_observations * n_memories:
        raise ValueError(f"The policy is for {policy.observation_space} and {policy.action_space}: pass such an env.")
    gamma = min(getattr(task.unwrapped_env, "discount", 0.99), 1 - 1e-9) if gamma is None else gamma
    check_number("gamma", gamma, 1 - 1e-9, allow_zero=True)
    n_choices, outcomes = finite.n_actions * n_memories, finite.outcomes

    def get_next_nodes(entries: np.ndarray, memories: np.ndarray | int) -> np.ndarray:
        """A node of the Markov chain is a (state, action) pair."""
        actions = policy.get_greedy_actions(outcomes["observation"][entries] * n_memories + memories)
        return outcomes["state"][entries].astype(np.int64) * n_choices + actions

    start_entries = np.arange(*finite.offsets[-2:])
    nodes = np.unique([get_next_nodes(np.arange(len(outcomes)), memory) for memory in range(n_memories)])
    starts = np.searchsorted(nodes, get_next_nodes(start_entries, 0))
    sources, entries = expand_rows(finite.offsets, nodes // n_memories)
    weights, terminated = finite.probabilities[entries], outcomes["terminated"][entries]
    targets = np.searchsorted(nodes, get_next_nodes(entries, nodes[sources] % n_memories))
    edges = weights[~terminated], (sources[~terminated], targets[~terminated])
    chain = scipy.sparse.csr_array(edges, shape=(len(nodes),) * 2)

    is_stuck = _can_reach(chain, ~_can_reach(chain, np.bincount(sources, terminated, len(nodes)) > 0))
    values = _solve_values(gamma * chain, np.bincount(sources, weights * outcomes["reward"][entries], len(nodes)))
    start_weights, start_states = finite.probabilities[start_entries], outcomes["state"][start_entries]
    total_steps = np.inf
    if not is_stuck[starts].any():
        steps = _solve_values(chain.multiply(~is_stuck[:, None]), np.ones(len(nodes)))
        total_steps = round(steps[starts] @ (start_weights / np.bincount(start_states, start_weights)[start_states]), 6)
    stuck_starts = tuple(np.unique(start_states[is_stuck[starts]]).tolist())
    return PolicyCheck(not stuck_starts, float(total_steps), float(values[starts] @ start_weights), stuck_starts)


def _can_reach(chain: "scipy.sparse.csr_array", is_target: np.ndarray) -> np.ndarray:
    if not is_target.any():
        return is_target
    return np.isfinite(scipy.sparse.csgraph.dijkstra(chain.T, indices=np.flatnonzero(is_target), min_only=True))


def _solve_values(chain: "scipy.sparse.sparray", rewards: np.ndarray) -> np.ndarray:
    """Solve x = rewards + chain x."""
    return scipy.sparse.linalg.spsolve((scipy.sparse.eye_array(len(rewards)) - chain).tocsc(), rewards)
