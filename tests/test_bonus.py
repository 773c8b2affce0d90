import pickle
from pathlib import Path

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from image_envs import CodeMaze
from random_walk_envs import Chain, make_walk
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.buffers import ReplayBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_maxent import DualHeadDQN, EntropyBonusCallback, Mepol, QLambda, RecurrentTRPO, Soap, make_env_batch
from sb3_maxent.bonus.task_progress import RewardSummary, TaskProgress
from sb3_maxent.entropy.causal import compute_causal_terms
from sb3_maxent.rewards.replay_entropy import ReplayEntropyReward

OFF_POLICY_KWARGS = {"learning_starts": 20, "train_freq": 10, "batch_size": 32}


class Inspector(BaseCallback):
    """Records ``inspect(model)`` just before each update."""

    def __init__(self, inspect):
        super().__init__()
        self.inspect, self.results = inspect, []

    def _on_step(self):
        return True

    def _on_rollout_end(self):
        self.results.append(self.inspect(self.model))


def get_success_rate(model):
    return np.mean([episode["r"] for episode in model.ep_info_buffer])


@pytest.mark.parametrize("algorithm", [PPO, A2C, TRPO, RecurrentPPO, MaskablePPO, RecurrentTRPO])
def test_bonus_reaches_advantages_and_not_the_monitor(algorithm):
    def copy_buffer(model):
        names = ("rewards", "advantages", "returns", "values", "episode_starts")
        return [getattr(model.rollout_buffer, name).copy() for name in names]

    before, after = Inspector(copy_buffer), Inspector(copy_buffer)
    kwargs = {"n_steps": 40, "gae_lambda": 0.9, **({} if algorithm is A2C else {"batch_size": 80})}
    model = algorithm("MlpLstmPolicy" if algorithm is RecurrentPPO else "MlpPolicy", make_vec_env(Chain, 2), **kwargs)
    model.learn(80, [before, EntropyBonusCallback(), after])
    bonuses, advantages, returns, *_ = np.subtract(after.results[0], before.results[0])
    episode_indices = after.results[0][4].cumsum(axis=0)
    expected = [
        sum((0.99 * 0.9) ** (t - s) * bonuses[t] * (episode_indices[t] == episode_indices[s]) for t in range(s, 40))
        for s in range(40)
    ]
    assert bonuses.std() == pytest.approx(0.02, rel=0.05) and get_success_rate(model) == 0
    np.testing.assert_allclose([advantages, returns], [expected] * 2, atol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "make_env", "kwargs"),
    [
        (DQN, Chain, {"optimize_memory_usage": True, "replay_buffer_kwargs": {"handle_timeout_termination": False}}),
        (DualHeadDQN, CodeMaze, {}),
        (SAC, make_walk, {"n_steps": 3}),
        (TD3, make_walk, {}),
    ],
)
def test_sampled_rewards_have_the_bonus_and_stored_ones_do_not(algorithm, make_env, kwargs):
    kwargs = OFF_POLICY_KWARGS | kwargs | {"learning_starts": 180}
    model = algorithm("MlpPolicy", make_vec_env(make_env, 2), buffer_size=150, seed=0, **kwargs)

    def inspect(model):
        return model.replay_buffer.sample(200).rewards.std(), pickle.loads(pickle.dumps(model.replay_buffer)).rewards

    model.learn(200, [EntropyBonusCallback(), inspector := Inspector(inspect)])
    sampled_std, pickled_rewards = inspector.results[-1]
    assert sampled_std > 0.005 and not pickled_rewards.any() and not model.replay_buffer.rewards.any()


def test_her_gets_the_bonus_on_real_and_relabeled_goals():
    env = BitFlippingEnv(n_bits=6, continuous=True)
    model = SAC("MultiInputPolicy", env, replay_buffer_class=HerReplayBuffer, buffer_size=200, **OFF_POLICY_KWARGS)

    def sample_task_reward_mask(buffer):
        return np.isin(buffer.sample(100).rewards.numpy()[:, 0], [-1, 0])

    inspector = Inspector(lambda m: (sample_task_reward_mask(m.replay_buffer), pickle.dumps(m.replay_buffer)))
    model.learn(100, [EntropyBonusCallback(), inspector])
    is_task_reward, saved_bytes = inspector.results[-1]
    assert is_task_reward[20:].mean() < 0.5 and is_task_reward[:20].mean() < 0.5
    (saved_buffer := pickle.loads(saved_bytes)).set_env(model.env)
    assert b"sb3_maxent" not in saved_bytes
    assert sample_task_reward_mask(saved_buffer).all() and sample_task_reward_mask(model.replay_buffer).all()


def test_interrupted_update_leaves_no_bonus_in_later_training(monkeypatch):
    model = DQN("MlpPolicy", Chain(), **OFF_POLICY_KWARGS)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(DQN, "train", lambda *args, **kwargs: 1 / 0)
        model.learn(100, EntropyBonusCallback())
    model.save_replay_buffer("buffer")
    assert not pickle.loads(Path("buffer.pkl").read_bytes()).rewards.any()
    assert not model.learn(10, reset_num_timesteps=False).replay_buffer.sample(50).rewards.any()


def test_vec_normalize_does_not_change_the_ranking_of_states():
    def collect_bonuses(wrap):
        model = PPO("MlpPolicy", wrap(make_env_batch(make_walk, 2, 0)), n_steps=32, seed=0, n_epochs=1)
        model.policy.action_net.weight.data.zero_()
        th.manual_seed(0)
        model.learn(64, [EntropyBonusCallback(), inspector := Inspector(lambda m: m.rollout_buffer.rewards.copy())])
        return inspector.results[0]

    raw, normalized = collect_bonuses(lambda env: env), collect_bonuses(lambda env: VecFrameStack(VecNormalize(env), 2))
    # VecNormalize clips a reward of 1 to 10 while all rewards so far are 0.
    np.testing.assert_allclose(normalized, 10 * raw, atol=1e-5)


@pytest.mark.parametrize("coef", [0, 1])
def test_ppo_solves_the_chain_only_with_the_bonus(coef, training_seed):
    kwargs = {
        "n_steps": 32,
        "batch_size": 128,
        "n_epochs": 4,
        "gamma": 0.95,
        "policy_kwargs": {"optimizer_class": Soap},
    }
    model = PPO("MlpPolicy", make_vec_env(lambda: Chain(16), 16), 3e-3, seed=training_seed, **kwargs)
    model.learn(15_000 if coef else 4000, EntropyBonusCallback(coef=coef))
    assert get_success_rate(model) > 0.9 if coef else get_success_rate(model) < 0.05
    if coef:
        model.save("model")
        resumed = PPO.load("model", make_vec_env(lambda: Chain(16), 16))
        resumed.learn(1, EntropyBonusCallback(), reset_num_timesteps=False)
        assert resumed.logger.name_to_value["bonus/scale"] < 0.004 < 0.8 < resumed.entropy_bonus_state["peak"]


def test_tabular_learner_solves_the_chain_only_with_the_bonus(training_seed):
    models = [
        QLambda("TabularPolicy", Chain(), 0.3, gamma=0.9, exploration_final_eps=0.2, seed=training_seed)
        for _ in range(2)
    ]
    models[0].learn(12_000, EntropyBonusCallback())
    assert get_success_rate(models[0]) > 0.3 > 0.05 > get_success_rate(models[1].learn(12_000))


def test_invalid_use_is_rejected():
    with pytest.raises(ValueError, match="coef=-1"):
        EntropyBonusCallback(coef=-1)
    with pytest.raises(ValueError, match="Mepol has its own"):
        Mepol("MlpPolicy", make_walk).learn(1, EntropyBonusCallback())
    with pytest.raises(ValueError, match="'info:speed'"):
        SAC("MlpPolicy", make_walk(), buffer_size=100).learn(20, EntropyBonusCallback("info:speed"))


def run_episodes(progress, episodes):
    for rewards in episodes:
        for index, reward in enumerate(rewards):
            progress.record_step(np.array([reward]), np.array([index == len(rewards) - 1]))
    return progress.compute_scale(np.asarray) * (1 - progress.compute_solved_fraction())


@pytest.mark.parametrize("unit", [0.01, 100.0])
def test_scale_follows_the_task_and_decays_only_on_success(unit):
    progress, rng = TaskProgress(RewardSummary(), 1), np.random.default_rng(0)
    initial_scale = run_episodes(progress, -unit * rng.random((5, 300)) ** 2)
    assert unit < initial_scale < 4 * unit
    assert run_episodes(progress, np.zeros((10, 300))) == initial_scale  # Avoiding the action cost is no success.
    assert run_episodes(progress, [[0] * 50 + [1000 * unit]] * 5) == pytest.approx(10 * unit, rel=0.01)
    assert run_episodes(progress, [[0] * 50 + [1000 * unit]] * 5) == 0


def test_dense_rewards_get_almost_no_bonus():
    rewards = -5 + np.sin(np.arange(1200) / 10)
    assert run_episodes(TaskProgress(RewardSummary(), 1), rewards.reshape(6, 200)) < 0.01


def make_buffer(states, space, buffer_size=1000):
    buffer = ReplayBuffer(buffer_size, space, spaces.Discrete(2))
    for state in states:
        buffer.add(np.array([state]), np.array([state]), np.zeros(1), np.zeros(1), np.zeros(1), [{}])
    return buffer


def test_replay_reward_is_the_standardized_log_neighbor_distance():
    states = np.random.default_rng(0).normal(size=(200, 2)).astype(np.float32) * [1, 50]
    reward = ReplayEntropyReward(make_buffer(states, spaces.Box(-np.inf, np.inf, (2,))), None, k=3)
    assert reward.relabel(np.random.default_rng(0))
    points = states / states.std(axis=0)
    distances = np.sort(np.linalg.norm(points[:, None] - points, axis=2), axis=1)[:, 3]
    expected = (np.log(distances) - np.log(distances).mean()) / np.log(distances).std()
    np.testing.assert_allclose(reward.rewards[:200, 0], expected.clip(-4, 4), atol=1e-3)
    assert np.corrcoef(reward.radii[:200, 0], distances)[0, 1] > 0.99


@given(st.lists(st.integers(0, 5), min_size=12, max_size=60))
def test_replay_reward_follows_the_counts_of_a_wrapped_buffer(states):
    buffer = make_buffer([], spaces.Discrete(6), buffer_size=20)
    reward = ReplayEntropyReward(buffer, None)
    for state in states:
        reward.record_step([{}])
        buffer.add(np.array([state]), np.array([state]), np.zeros(1), np.zeros(1), np.zeros(1), [{}])
        reward.relabel(np.random.default_rng(0))
    stored = buffer.next_observations[: buffer.size(), 0, 0]
    scores = -np.log(np.bincount(stored)[stored])
    expected = (scores - scores.mean()) / (scores.std() + 1e-8)
    np.testing.assert_allclose(reward.rewards[: buffer.size(), 0], expected.clip(-4, 4), atol=1e-4)


def test_long_rollouts_give_the_terms_of_single_steps():
    points, categories = th.rand(300, 1, 2, dtype=th.float64), th.zeros(300, 1, dtype=th.int64)
    actual = compute_causal_terms(points, categories, 290, 40, 3, 1e-3)
    for step in (10, 137, 138, 299):
        expected = compute_causal_terms(points[: step + 1], categories[: step + 1], 1, 40, 3, 1e-3)
        np.testing.assert_allclose([x[step - 10] for x in actual], [x[0] for x in expected], atol=1e-5)
