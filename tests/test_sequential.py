"""Tabular MDPs, PTUM and sequential transfer."""

from itertools import islice, product

import gymnasium as gym
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.sequential import compute_estimation_errors
from sb3_maxent import PTUM, GenerativeModel, SequentialTransfer, TabularMDP, TabularPolicy
from sb3_maxent.sequential import families
from sb3_maxent.sequential.baselines import MaxQInit, RMax
from sb3_maxent.sequential.confidence import compute_information
from sb3_maxent.sequential.spectral import estimate_hmm, match_columns, project_onto_simplex


def make_bandit(*rewards):
    return TabularMDP(np.ones((1, len(rewards), 1)), [rewards], 0.9)


BANDITS = [make_bandit(1, 0), make_bandit(0, 1)]


@given(st.integers(0, 1000))
def test_solvers_match_exhaustive_policy_search(seed):
    generator = np.random.default_rng(seed)
    transitions, rewards = generator.dirichlet(np.ones(4) / 3, (4, 2)), generator.normal(size=(4, 2, 4))
    mdp, means, states = TabularMDP(transitions, rewards, 0.9), (transitions * rewards).sum(axis=2), range(4)
    values = {
        policy: np.linalg.solve(np.eye(4) - 0.9 * transitions[states, policy], means[states, policy])
        for policy in product(range(2), repeat=4)
    }
    np.testing.assert_allclose(mdp.solve().values, np.max(list(values.values()), axis=0))
    np.testing.assert_allclose(mdp.evaluate([0, 1, 1, 0]), values[0, 1, 1, 0])
    np.testing.assert_allclose(mdp.reward_stds**2, (transitions * rewards**2).sum(axis=2) - means**2, atol=1e-12)
    sampled_rewards, next_states = mdp.sampler(seed).query_many(np.full(5000, 2), np.full(5000, 1))
    np.testing.assert_allclose(np.bincount(next_states, minlength=4) / 5000, transitions[2, 1], atol=0.03)
    np.testing.assert_array_equal(sampled_rewards, rewards[2, 1, next_states])


def test_from_env_reads_toy_text_tables(training_seed):
    cliff, lake = TabularMDP.from_env("CliffWalking-v1", 0.9), TabularMDP.from_env("FrozenLake-v1", 1 - 1e-8)
    assert cliff.solve().values @ cliff.start == pytest.approx(-(1 - 0.9**13) / 0.1)
    assert lake.solve().values[0] == pytest.approx(14 / 17, abs=1e-4)
    tasks = [cliff, TabularMDP.from_env("CliffWalkingSlippery-v1", 0.9)]
    result = PTUM(tasks).solve(tasks[1].sampler(training_seed))
    assert result.certified and result.model == 1


class DeterministicBandit(GenerativeModel):
    def __init__(self, *rewards):
        self.rewards, self.n_calls = rewards, 0

    def query(self, state, action):
        self.n_calls += 1
        return self.rewards[action], 0


def test_the_two_model_case_takes_37_queries():
    task = DeterministicBandit(0, 1)
    result = PTUM(BANDITS, 0.1, 0.01, max_queries=1000).solve(task)
    assert (result.n_queries, task.n_calls, result.model, result.certified) == (37, 37, 1, True)
    result.policy.save("policy.pth")
    assert TabularPolicy.load("policy.pth").predict(0)[0] == 1


def test_each_probed_corner_takes_59_queries():
    tasks = [
        families.make_grid_mdp(np.zeros((6, 6), bool), np.eye(36)[corner].reshape(6, 6), 0.9, 0)
        for corner in (0, 5, 30, 35)
    ]
    query_counts = [PTUM(tasks, max_queries=10**5).solve(task.sampler(0)).n_queries for task in tasks]
    assert sorted(query_counts) == [59, 118, 177, 177]
    assert PTUM(tasks, max_queries=10**5, queries="round_robin").solve(tasks[0].sampler(0)).n_queries == 59 * 144


@pytest.mark.parametrize(
    ("task", "kwargs", "solve_kwargs", "reason"),
    [
        (DeterministicBandit(0.9, 1), {}, {}, "contradict"),
        (DeterministicBandit(0.6, 1), {"model_error": 0.001}, {}, "contradict"),
        (DeterministicBandit(1, 1), {}, {"check_samples": 3}, "contradict"),
        (DeterministicBandit(0, 1), {"model_error": 0.002}, {}, "too large"),
        (DeterministicBandit(0, 1), {"max_queries": 20}, {}, "spent"),
        (DeterministicBandit(0, 1), {"model_error": 0.1, "heuristic": True}, {}, "heuristic"),
        (DeterministicBandit(0, 1), {}, {"candidates": [1]}, "left out"),
    ],
)
def test_result_is_uncertified_if_assumptions_fail(task, kwargs, solve_kwargs, reason):
    result = PTUM(BANDITS, **kwargs).solve(task, **solve_kwargs)
    assert not result.certified and reason in result.reason
    assert task.rewards[result.policy.predict(0)[0]] == 1 and result.n_queries == task.n_calls


def test_task_within_model_error_is_certified():
    assert PTUM(BANDITS, model_error=0.001).solve(DeterministicBandit(0.9995, 0)).certified


def test_information_index_matches_formula():
    np.testing.assert_allclose(
        compute_information(np.array([0, 0, 0.5, 0.1]), np.array([0, 1, 0, 0.5]), 1), [0, 0, 0.5, 0.04]
    )


@pytest.mark.parametrize(
    "make_family",
    [lambda: families.two_rooms(6), lambda: families.frozen_lakes(4, 4), lambda: families.multi_goal(4)[:3]],
)
def test_every_task_of_a_family_is_solved(make_family, training_seed):
    tasks = make_family()
    ptum = PTUM(tasks)
    for seed, task in enumerate(tasks, start=len(tasks) * training_seed):
        result = ptum.solve(task.sampler(seed))
        assert result.certified and task.suboptimality(result.policy) <= 0.1


@given(st.integers(0, 1000), st.integers(2, 5))
def test_exact_moments_recover_hmm_parameters(seed, size):
    generator = np.random.default_rng(seed)
    means = generator.random((30, size))
    chain = 0.7 * np.roll(np.eye(size), 1, 0) + 0.3 * generator.dirichlet(np.ones(size), size).T
    triples, initial_distribution = (
        np.array(list(product(range(size), repeat=3))),
        generator.dirichlet(np.full(size, 5)),
    )
    weights = np.array([initial_distribution[i] * chain[j, i] * chain[k, j] for i, j, k in triples])
    estimated_means, estimated_chain = estimate_hmm(means.T, size, generator, triples, weights)
    order = match_columns(means, estimated_means)
    np.testing.assert_allclose(estimated_means[:, order], means, atol=1e-8)
    np.testing.assert_allclose(estimated_chain[np.ix_(order, order)], chain, atol=1e-8)


def test_estimation_error_scales_as_inverse_square_root(training_seed):
    seeds = range(5 * training_seed, 5 * (training_seed + 1))
    small_sample_errors, large_sample_errors = (
        np.median([compute_estimation_errors(n_tasks, seed) for seed in seeds], axis=0) for n_tasks in (150, 2400)
    )
    # With 16 times the tasks, the expected ratio is 4.
    assert (small_sample_errors / large_sample_errors).min() > 1.7
    assert large_sample_errors.max() < 0.06


@given(st.lists(st.floats(-2, 2), min_size=2, max_size=5))
def test_simplex_projection_is_optimal(values):
    projected = project_onto_simplex(np.array(values))
    assert projected.min() >= 0 and projected.sum() == pytest.approx(1)
    assert ((np.eye(len(values)) - projected) @ (values - projected) <= 1e-9).all()


def test_sequential_transfer_learns_the_chain_and_resumes_exactly(training_seed):
    tasks = families.objectworld(4, size=3, seed=1)
    order = list(islice(families.task_stream(families.cyclic_chain(4), training_seed), 90))
    first_seed = len(order) * training_seed
    transfer = SequentialTransfer(
        4, 9, 4, gamma=0.9, epsilon=0.5, startup_tasks=60, eta=0.2, min_candidates=1, seed=training_seed
    )
    for task_number in range(70):
        transfer.solve(tasks[order[task_number]].sampler(first_seed + task_number))
        if task_number == 10:
            transfer.save("early")
            transfer = SequentialTransfer.load("early")

    def get_model_indices():
        return [min(range(4), key=lambda i: abs(transfer.models[i].rewards - task.rewards).max()) for task in tasks]

    initial_indices = get_model_indices()
    np.testing.assert_allclose(
        transfer.chain[np.ix_(initial_indices, initial_indices)], families.cyclic_chain(4), atol=0.3
    )
    transfer.save("transfer")
    runs = [
        [instance.solve(tasks[order[task_number]].sampler(first_seed + task_number)) for task_number in range(70, 90)]
        for instance in (transfer, SequentialTransfer.load("transfer"))
    ]
    assert [(result.model, result.n_queries) for result in runs[0]] == [
        (result.model, result.n_queries) for result in runs[1]
    ]
    assert get_model_indices() == initial_indices and not any(result.certified for result in runs[0])
    assert np.median([result.identification_queries for result in runs[0]]) == 0
    # A task outside the candidates is detected. PTUM stops once one policy is ε-optimal for all surviving models.
    task, model_index = tasks[order[-1]], initial_indices[order[-1]]
    assert model_index not in transfer.get_candidates()
    result = transfer.solve(task.sampler(first_seed + len(order)))
    assert model_index in result.survivors
    assert task.suboptimality(result.policy) <= transfer.epsilon


def test_rank_deficient_tasks_raise_warning():
    transfer = SequentialTransfer(2, 1, 2, startup_tasks=5)
    with pytest.warns(UserWarning, match="rank is below 2"):
        results = [transfer.solve(DeterministicBandit(0, 1)) for _ in range(5)]
    assert not transfer.models and results[-1].policy.predict(0)[0] == 1


def test_max_q_init_is_more_sample_efficient_than_rmax(training_seed):
    tasks = families.two_rooms(6, gamma=0.95)
    task = tasks[5]
    max_q_init, r_max = (
        MaxQInit(task.as_env(30), tasks, seed=training_seed),
        RMax(task.as_env(30), 0.95, seed=training_seed),
    )
    early_values = [task.evaluate(learner.learn(600).policy)[0] for learner in (max_q_init, r_max)]
    assert early_values[0] > 2 * early_values[1]
    assert task.evaluate(r_max.learn(4000).policy)[0] > 0.9 * task.solve().values[0]


@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: TabularMDP(np.full((2, 1, 2), 0.4), np.zeros((2, 1))), "state 0 and action 0 sum to 0.8"),
        (lambda: TabularMDP(np.ones((3, 1, 1)), np.zeros((1, 3))), r"pass \(S, A, S\)"),
        (lambda: TabularMDP(np.ones((1, 1, 1)), [[0]], gamma=1), "gamma=1"),
        (lambda: TabularMDP.from_env(gym.make("CartPole-v1")), "no P table"),
        (lambda: PTUM([make_bandit(1), make_bandit(1, 0)]), "make them equal"),
        (lambda: PTUM(BANDITS).solve(BANDITS[0]), r"sampler\(\)"),
        (lambda: PTUM(BANDITS).solve(DeterministicBandit(5, 5)), "widen reward_range"),
    ],
)
def test_invalid_input_raises_value_error(build, message):
    with pytest.raises(ValueError, match=message):
        build()
