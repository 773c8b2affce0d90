"""The causal reward: its formulas, the encoding of wide features, and what explorers learn from it."""

import itertools
from collections import Counter
from functools import partial

import numpy as np
import pytest
import torch as th
from conftest import get_weights
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from image_envs import CodeMaze, make_noisy_pixel_env
from random_walk_envs import make_walk
from stable_baselines3.common.vec_env import VecNormalize
from torch.optim.optimizer import register_optimizer_step_post_hook

from sb3_maxent import AlphaMepol, EnvClass, HMepol, Mepol, evaluate_exploration, load_explorer, make_env_batch
from sb3_maxent.entropy.causal import compute_causal_terms
from sb3_maxent.rewards.causal_entropy import CausalEntropyReward, compute_pooled_rewards, compute_termination_reward
from sb3_maxent.rewards.state_encoder import find_noise_columns, hash_contents
from sb3_maxent.rollout.actors import PolicyActor
from sb3_maxent.rollout.features import EntropyFeatures


def compute_terms(points, categories, step_count=None, window_length=10**6, k=2):
    points = np.zeros((*np.shape(categories), 0)) if points is None else points
    arguments = step_count or len(points), window_length, k, 1e-9
    return [term.numpy() for term in compute_causal_terms(th.tensor(points), th.tensor(categories), *arguments)]


@given(st.lists(st.integers(0, 4), min_size=1, max_size=30))
def test_count_rewards_sum_to_the_entropy(states):
    probabilities = np.array(list(Counter(states).values())) / len(states)
    rewards, _ = compute_terms(None, np.array(states)[:, None])
    assert rewards.mean() + np.log(len(states)) == pytest.approx(-probabilities @ np.log(probabilities), abs=1e-9)


def test_counts_use_only_valid_earlier_steps_of_the_same_window():
    categories = np.array([[7, 7], [7, -1], [3, 7], [7, 3], [7, 7]])
    rewards, information = compute_terms(None, categories, step_count=2, window_length=3)
    np.testing.assert_allclose(rewards, -np.log([[4, 1], [4, 4]]))
    np.testing.assert_allclose(information, -np.log([[2 / 3, 1 / 2], [2 / 3, 2 / 3]]), rtol=1e-6)


def test_pooled_rewards_count_earlier_steps_of_all_windows_of_one_member():
    categories, members = np.array([[5, 5, 5], [5, 2, 5], [5, 2, 5]]), np.tile([0, 0, 1], (3, 1))
    log_counts = np.log([4, 2, 3])  # The visit itself, and 3, 1 and 2 earlier ones.
    np.testing.assert_allclose(compute_pooled_rewards(categories, members, 1), [log_counts.mean() - log_counts])


def test_distances_reach_the_kth_earlier_state_of_the_same_category():
    points, categories = np.array([0.0, 5, 1, 3, 2.5]).reshape(5, 1, 1), np.array([[0], [0], [0], [1], [0]])
    psi_1, psi_2, unit_volume = -np.euler_gamma, 1 - np.euler_gamma, np.log(12) / 2
    expected = [unit_volume, np.log(10) - psi_1, np.log(8) - psi_2, unit_volume, np.log(5) - psi_2]
    np.testing.assert_allclose(compute_terms(points, categories)[0].ravel(), expected)


def test_information_estimates_the_entropy_of_mixed_features():
    rng = np.random.default_rng(0)
    _, information = compute_terms(rng.normal(size=(900, 6, 2)), rng.integers(2, size=(900, 6)), 400, 500, k=3)
    assert information.mean() == pytest.approx(np.log(2) + np.log(2 * np.pi * np.e), abs=0.12)


@given(st.integers(0, 1000), st.integers(1, 9), st.integers(0, 2))
def test_rewards_depend_on_no_later_state(seed, step_count, n_dims):
    rng = np.random.default_rng(seed)
    points, categories = rng.normal(size=(10, 2, n_dims)), rng.integers(2, size=(10, 2))
    whole, prefix = (compute_terms(points[:end], categories[:end], window_length=6)[0] for end in (10, step_count))
    np.testing.assert_allclose(whole[:step_count], prefix)


def test_termination_costs_most_where_it_is_frequent_and_states_repeat():
    distinct, repeated = np.arange(40).reshape(20, 2), np.arange(40).reshape(20, 2) % 4
    assert [compute_termination_reward(rate, distinct) for rate in (0, 0.01, 5)] == pytest.approx([0, -0.5, -1])
    assert compute_termination_reward(5, repeated) == -19
    assert [compute_termination_reward(rate, None) for rate in (1, 3, 50)] == [60, 0, -60]


@given(st.integers(0, 1000))
def test_contents_hash_depends_on_the_set_of_cells_only(seed):
    rng = np.random.default_rng(seed)
    cells = rng.integers(2, size=(40, 4, 2))
    labels = hash_contents(cells.reshape(40, 2, 2, 2).transpose(0, 3, 1, 2))
    sets = [frozenset(map(tuple, grid.tolist())) for grid in cells]
    assert len(set(zip(labels, sets, strict=True))) == len(set(labels)) == len(set(sets)) > 1


@pytest.mark.parametrize(("window_length", "expected_difference"), [(200, 5 + 1.5 * 2 * np.log(2)), (100, 0)])
def test_new_object_earns_more_than_a_moved_object_in_long_windows(window_length, expected_difference):
    grids = th.zeros(22, 1, 1, 7, 7, dtype=th.uint8)
    grids[:, 0, 0, 0, 0] = th.arange(22)
    grids[-1] = grids[-2].flip(-1)
    (features := EntropyFeatures(spaces.Box(0, 255, (1, 7, 7), np.uint8), None, embed_images=False))(grids[0], [{}])
    reward = CausalEntropyReward(features, spaces.Discrete(2), window_length, 1)
    reward.encoder.method = "count"
    states, zeros = reward.encoder.encode_fixed(grids.flatten(2).numpy()), np.zeros((22, 1), dtype=int)
    rewards = reward.estimate_entropies(states, zeros, zeros > 0).window.rewards[:, 0]
    assert rewards[-2] - rewards[-1] == pytest.approx(expected_difference)


def test_only_white_noise_counts_as_noise():
    noise = np.random.default_rng(0).normal(size=(32, 32))
    alternating = np.arange(32)[:, None] % 2 + 0 * noise
    states = np.stack([noise, noise.cumsum(axis=0), noise > 2, alternating, 0 * noise], axis=2)
    assert find_noise_columns(states).tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("env", "kwargs", "expected"),
    [
        ("CartPole-v1", {}, "causal"),
        (partial(make_walk, 500), {}, "causal"),
        (make_noisy_pixel_env, {}, "causal"),
        (make_walk, {"n_steps": 8}, "causal"),
        (make_walk, {}, "group"),
        ("MaxEnt/GridSlope-v0", {"trajectory_length": 500}, "group"),
        ("CartPole-v1", {"group_size": 5}, "group"),
        ("CartPole-v1", {"gradient": "importance"}, "group"),
    ],
)
def test_default_reward_is_selected_and_saved(env, kwargs, expected):
    Mepol("MlpPolicy", env, **kwargs).save("model")
    assert load_explorer("model").intrinsic_reward == Mepol.load("model").intrinsic_reward == expected


@pytest.mark.parametrize(
    ("kwargs", "message"),
    [
        ({"intrinsic_reward": "casual"}, "casual"),
        ({"n_trajectories": 10, "n_steps": 8}, "n_steps=8 does not apply"),
        ({"intrinsic_reward": "causal", "n_trajectories": 10}, "n_trajectories=10 does not apply"),
        ({"intrinsic_reward": "causal", "gradient": "importance"}, "needs whole groups"),
        ({"window_length": 1}, "window_length=1"),
        ({"ent_coef": -1}, "ent_coef=-1"),
    ],
)
def test_invalid_arguments_raise_value_error(kwargs, message):
    with pytest.raises(ValueError, match=message):
        Mepol("MlpPolicy", make_walk, **kwargs)


@pytest.mark.parametrize(("algorithm", "has_noise"), [(Mepol, True), (AlphaMepol, False), (HMepol, False)])
def test_explorers_cover_a_grid_of_codes(algorithm, has_noise, training_seed):
    make_env = partial(CodeMaze, has_noise=has_noise)
    model = algorithm("MlpPolicy", make_env, seed=training_seed).learn(10_000)
    trained, random = (evaluate_exploration(m, make_env, 4, entropy_features="info:position") for m in (model, None))
    assert model._reward_state["encoder"]["method"] == "count"
    assert trained.entropy > random.entropy + 0.5


def test_explorer_covers_continuous_features_with_one_environment(training_seed):
    model = Mepol("MlpPolicy", make_walk(), intrinsic_reward="causal", seed=training_seed).learn(8000)
    trained, random = (evaluate_exploration(m, make_walk, 6, seed=0).entropy for m in (model, None))
    assert trained > random + 1.2


def test_learned_features_recover_the_controlled_position(training_seed):
    model = Mepol("CnnPolicy", make_noisy_pixel_env, learning_rate=0, seed=training_seed).learn(12_000)
    collector = model._make_collector()
    encoder = model._make_reward(collector).encoder
    rollout = collector.collect([None] * 32, PolicyActor(model.policy), 0, 1)
    features = encoder.encode(rollout, np.random.default_rng(0)).values
    is_transition = ~rollout.episode_starts[1:].numpy()
    changes, actions = np.diff(features, axis=0)[is_transition], rollout.actions[1:].clamp(-1, 1).numpy()[is_transition]
    residuals = np.linalg.lstsq(changes, actions)[1]
    assert encoder.method == "learn" and (residuals / np.square(actions).sum(axis=0)).max() < 0.35


def test_cvar_weights_the_member_with_the_lowest_window_entropy():
    env = EnvClass({"wide": make_walk, "narrow": partial(make_walk, scale=(0.1, 0.1))}, [0.5, 0.5])
    model = AlphaMepol("MlpPolicy", make_env_batch(lambda: env, 1), alpha=0.5, n_steps=800, seed=0)
    metrics = model.learn(1, log_interval=None).logger.name_to_value
    assert metrics["entropy/member_wide"] - metrics["entropy/member_narrow"] == pytest.approx(2 * np.log(10), abs=1.5)
    assert metrics["entropy/cvar"] == pytest.approx(metrics["entropy/member_narrow"])


@pytest.mark.parametrize(
    ("make_env", "interrupted_step"),
    [
        (partial(make_walk, 24, end_beyond=0.1), 20),
        (partial(make_walk, 24), 70),
        (make_noisy_pixel_env, 20),
    ],
)
def test_resuming_in_the_middle_of_trajectories_is_exact(make_env, interrupted_step):
    def make_model():
        return HMepol("MlpPolicy", make_env_batch(make_env, 4), n_steps=4, learning_rate=0.01, seed=0)

    def interrupt_once(*_):
        if next(counter) == interrupted_step:
            raise KeyboardInterrupt

    model, counter = make_model(), itertools.count(1)
    with register_optimizer_step_post_hook(interrupt_once), pytest.raises(KeyboardInterrupt):
        model.learn(128)
    model.save("interrupted")
    expected = get_weights(make_model().learn(128))
    for resumed in (HMepol.load("interrupted", make_env_batch(make_env, 4)), model):
        assert resumed._trajectory_log["actions"]
        resumed.learn(128 - resumed.num_timesteps, reset_num_timesteps=False)
        np.testing.assert_array_equal(get_weights(resumed), expected)


def test_replay_leaves_vec_normalize_statistics_unchanged():
    model = Mepol("MlpPolicy", VecNormalize(make_env_batch(make_walk, 4)), n_steps=10, seed=0).learn(80)
    model.save("model")
    resumed = Mepol.load("model", env := VecNormalize(make_env_batch(make_walk, 4)))
    resumed.learn(40, reset_num_timesteps=False)
    assert env.obs_rms.count - model.get_env().obs_rms.count == pytest.approx(40, abs=4.5)


def test_changed_features_start_new_windows():
    model = Mepol("MlpPolicy", make_walk, n_steps=8, seed=0).learn(512)
    model.entropy_features = [0]
    model.learn(256, reset_num_timesteps=False)
    assert model._reward_state["window"]["features"].shape == (8, 32, 1)
