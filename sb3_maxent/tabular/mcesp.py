"""Perkins's Monte Carlo exploring starts: each trial follows the policy with one entry overridden."""

import math

from sb3_maxent.finite.random_sampling import sample_uniform
from sb3_maxent.tabular.state import CE, PALO, SAA, Learner, compile_kernel


@compile_kernel
def start_trial(learner: Learner, env_index: int, observation: int) -> None:
    """Override the next entry that needs samples, in round-robin order over the visited observations only (ours)."""
    shared, state, n_actions = learner.shared[0], learner.env_states[env_index], learner.values.shape[1]
    _register_observation(learner, observation)
    state.override_observation, required_samples = -1, compute_required_samples(learner)
    for _ in range(0 if shared.converged else shared.n_visited * n_actions):
        visit_index, action = divmod(shared.cursor % (shared.n_visited * n_actions), n_actions)
        shared.cursor = visit_index * n_actions + action + 1
        if learner.sample_counts[learner.visited[visit_index], action] < required_samples:
            state.override_observation, state.override_action = learner.visited[visit_index], action
            break
    shared.converged = state.override_observation < 0
    state.trial_return, state.discount, state.n_switches = 0.0, 1.0, shared.n_switches
    state.override_age = state.override_visited = 0
    _select_action(learner, env_index, observation)


@compile_kernel
def process_step(learner: Learner, env_index: int, reward: float, observation: int, done: bool) -> None:
    """R_post = Σ_{t ≥ j} γ^t r_t, where j is the first visit to ``override_observation``."""
    shared, state = learner.shared[0], learner.env_states[env_index]
    state.trial_return += state.override_visited * state.discount * reward
    state.discount *= shared.gamma
    state.override_age += 1
    if not done and state.override_age < shared.trial_length:
        _register_observation(learner, observation)
        _select_action(learner, env_index, observation)
        return
    # If another environment changed the policy during the trial, `trial_return` is a sample of neither policy.
    if state.override_observation >= 0 and state.n_switches == shared.n_switches:
        _record_trial(learner, state.override_observation, state.override_action, state.trial_return)
    if not done:
        start_trial(learner, env_index, observation)


@compile_kernel
def _register_observation(learner: Learner, observation: int) -> None:
    if learner.choices[observation] < 0:
        learner.choices[observation] = int(sample_uniform(learner.rng_state) * learner.values.shape[1])
        learner.visited[learner.shared[0].n_visited] = observation
        learner.shared[0].n_visited += 1


@compile_kernel
def _select_action(learner: Learner, env_index: int, observation: int) -> None:
    state = learner.env_states[env_index]
    is_overridden = observation == state.override_observation
    state.override_visited |= is_overridden
    state.observation = observation
    state.action = state.override_action if is_overridden else learner.choices[observation]


@compile_kernel
def _record_trial(learner: Learner, observation: int, action: int, trial_return: float) -> None:
    values, counts, shared = learner.values[observation], learner.sample_counts[observation], learner.shared[0]
    if counts[action] >= compute_required_samples(learner):
        return
    counts[action] += 1
    count, n_actions = counts[action], len(values)
    step_size = shared.learning_rate * count**-shared.learning_rate_decay if shared.method == CE else 1 / count
    values[action] += step_size * (trial_return - values[action])

    best_action = policy_action = learner.choices[observation]
    for candidate in range(n_actions):
        threshold = compute_switch_threshold(learner, counts[candidate], counts[policy_action])
        if values[candidate] - threshold > values[policy_action] and values[candidate] > values[best_action]:
            best_action = candidate
    if best_action != policy_action:
        learner.choices[observation] = best_action
        shared.n_switches += 1
        # PALO compares equal sample counts, so round `cursor` up to the first action of an observation.
        shared.cursor = -(-shared.cursor // n_actions) * n_actions
        for row in learner.visited[: shared.n_visited]:
            for column in range(n_actions):
                learner.sample_counts[row, column] = 0


@compile_kernel
def compute_required_samples(learner: Learner) -> float:
    """For PALO, k_n = ⌈2 (y − x)² / ε² × ln(2N / δ_n)⌉."""
    shared = learner.shared[0]
    if shared.method == PALO:
        return math.ceil(2 * (shared.return_span / shared.palo_epsilon) ** 2 * math.log(2 * _compute_odds(learner)))
    return shared.n_samples if shared.method == SAA else math.inf


@compile_kernel
def compute_switch_threshold(learner: Learner, count: int, policy_count: int) -> float:
    """The value difference above which an action replaces the policy's action, given the sample count of each."""
    shared, required_samples = learner.shared[0], compute_required_samples(learner)
    if shared.method == CE:
        return shared.threshold
    if shared.method == SAA:
        return 0.0 if min(count, policy_count) >= required_samples else math.inf
    if count != policy_count or count == 0:
        return math.inf
    if count >= required_samples:
        return shared.palo_epsilon / 2
    return shared.return_span * math.sqrt(math.log(2 * (required_samples - 1) * _compute_odds(learner)) / (2 * count))


@compile_kernel
def _compute_odds(learner: Learner) -> float:
    """N / δ_n, with N = |O| (|A| − 1) neighboring policies, and δ_n = 6δ / (π² n²) for the n-th policy."""
    shared, n_actions = learner.shared[0], learner.values.shape[1]
    return shared.n_visited * max(n_actions - 1, 1) * (math.pi * (shared.n_switches + 1)) ** 2 / (6 * shared.palo_delta)
