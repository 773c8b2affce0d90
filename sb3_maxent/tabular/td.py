"""CEQ(λ), SARSA(λ) and Watkins's Q(λ). CEQ(λ) is reconstructed from the authors' slides; isolation is ours."""

from sb3_maxent.finite.random_sampling import sample_uniform
from sb3_maxent.tabular.state import CEQ, SARSA, WATKINS, Learner, compile_kernel

# Smaller traces are dropped, so that a step's cost does not grow with the table.
_MIN_TRACE = 1e-8


@compile_kernel
def start_episode(learner: Learner, env_index: int, observation: int) -> None:
    state = learner.env_states[env_index]
    state.n_traces, state.override_observation = 0, -1
    policy_action = _select_greedy_action(learner, observation)
    _set_action(learner, env_index, observation, policy_action, _sample_action(learner, policy_action))


@compile_kernel
def process_step(learner: Learner, env_index: int, reward: float, observation: int, terminated: bool) -> None:
    """δ = r + γ Q(o′, b) − Q(o, a), where b is the target policy's action at o′; then Q += α δ e."""
    values, shared, state = learner.values, learner.shared[0], learner.env_states[env_index]
    is_overridden = observation == state.override_observation
    policy_action = state.override_action if is_overridden else _select_greedy_action(learner, observation)
    action = _sample_action(learner, policy_action)
    target_action = action if shared.method == SARSA else policy_action
    if is_overridden and shared.max_target:
        target_action = _select_greedy_action(learner, observation)
    next_value = 0.0 if terminated else values[observation, target_action]
    td_error = reward + shared.gamma * next_value - values[state.observation, state.action]
    is_greedy = values[observation, action] >= values[observation, policy_action]

    # Without isolation, the TD errors of an override that causes a cycle update every observation on that cycle.
    is_isolated = shared.isolation and state.override_observation >= 0 and state.override_visited
    _update_values(learner, env_index, td_error, not is_isolated or state.observation == state.override_observation)

    state.override_visited |= is_overridden
    state.override_age += 1
    # With ε = 0, no exploratory action would replace an override that causes a cycle.
    has_expired = shared.epsilon == 0 or 0 < shared.max_override_steps <= state.override_age
    if state.override_observation >= 0 and has_expired and action == policy_action:
        state.n_traces, state.override_observation = 0, -1
        policy_action = action = _select_greedy_action(learner, observation)
    if shared.method == WATKINS and not is_greedy:
        state.n_traces = 0
    _set_action(learner, env_index, observation, policy_action, action)


@compile_kernel
def _set_action(learner: Learner, env_index: int, observation: int, policy_action: int, action: int) -> None:
    """Under CEQ(λ), an ``action`` other than ``policy_action`` replaces the override, and clears the traces."""
    state = learner.env_states[env_index]
    state.observation, state.action = observation, action
    if learner.shared[0].method == CEQ and action != policy_action:
        state.override_observation, state.override_action = observation, action
        state.n_traces = state.override_age = state.override_visited = 0


@compile_kernel
def _update_values(learner: Learner, env_index: int, td_error: float, sets_trace: bool) -> None:
    """Set the trace of the latest pair if ``sets_trace``, add α δ e to every traced entry, and decay e by γ λ."""
    values, traces, shared, state = learner.values, learner.traces, learner.shared[0], learner.env_states[env_index]
    increment, decay = shared.learning_rate * td_error, shared.gamma * shared.trace_decay
    observation, action, n_kept, latest_weight = state.observation, state.action, 0, 1.0
    for index in range(state.n_traces):
        trace = traces[env_index, index]
        weight, row, column = trace.weight, trace.observation, trace.action
        if sets_trace and row == observation and column == action:
            latest_weight += weight * shared.accumulating
        elif weight >= _MIN_TRACE:
            values[row, column] += increment * weight
            trace = traces[env_index, n_kept]
            trace.weight, trace.observation, trace.action = weight * decay, row, column
            n_kept += 1
    if sets_trace:
        values[observation, action] += increment * latest_weight
        trace = traces[env_index, n_kept]
        trace.weight, trace.observation, trace.action = latest_weight * decay, observation, action
    state.n_traces = n_kept + sets_trace


@compile_kernel
def _select_greedy_action(learner: Learner, observation: int) -> int:
    """Ties are broken uniformly at random."""
    values = learner.values
    best_action, max_value, n_tied = 0, values[observation, 0], 1
    for action in range(1, values.shape[1]):
        if values[observation, action] > max_value:
            best_action, max_value, n_tied = action, values[observation, action], 1
        elif values[observation, action] == max_value:
            n_tied += 1
            if sample_uniform(learner.rng_state) * n_tied < 1:
                best_action = action
    return best_action


@compile_kernel
def _sample_action(learner: Learner, policy_action: int) -> int:
    explores = sample_uniform(learner.rng_state) < learner.shared[0].epsilon
    return int(sample_uniform(learner.rng_state) * learner.values.shape[1]) if explores else policy_action
