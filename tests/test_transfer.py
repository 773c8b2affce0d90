import io
import itertools
import json
import pickle
import zipfile
from functools import partial
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from conftest import compute_action_distributions, get_weights, train_explorer
from random_walk_envs import make_walk
from sb3_contrib import TRPO
from stable_baselines3 import A2C, DQN, PPO, SAC, TD3
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import (
    AlphaMepol,
    HMepol,
    Mepol,
    RecurrentTRPO,
    evaluate_exploration,
    export_onnx,
    fill_replay_buffer,
    load_explorer,
    make_env_batch,
    warm_start,
)
from sb3_maxent.rollout.sparse_trpo import CollapseGuard

make_scaled_walk_env = partial(make_walk, scale=(30, 0.01))
EPISODE_OBSERVATIONS = np.random.default_rng(0).normal(size=(400, 3, 2)).cumsum(axis=0).astype(np.float32) * np.float32(
    [1, 3e-4]
)


@pytest.mark.parametrize(
    ("explorer_class", "encoder", "algorithm", "expected_class"),
    [
        (Mepol, None, TRPO, TRPO),
        (AlphaMepol, None, PPO, PPO),
        (HMepol, "gru", TRPO, RecurrentTRPO),
        (HMepol, "lstm", RecurrentTRPO, RecurrentTRPO),
        (HMepol, "mlp", TRPO, RecurrentTRPO),
    ],
)
def test_warm_start_preserves_action_distribution(explorer_class, encoder, algorithm, expected_class, training_seed):
    explorer = train_explorer(
        explorer_class, make_scaled_walk_env, seed=training_seed, policy_kwargs=encoder and {"encoder": encoder}
    )
    explorer.save("explorer")
    expected, initial_weights = compute_action_distributions(explorer, EPISODE_OBSERVATIONS), get_weights(explorer)
    assert expected[0].std() > 0.015
    for source in (explorer, "explorer"):
        agent = warm_start(algorithm, source, partial(make_scaled_walk_env, reward=1), n_steps=8, seed=training_seed)
        assert type(agent) is expected_class
        assert not agent.policy.optimizer.state
        np.testing.assert_allclose(compute_action_distributions(agent, EPISODE_OBSERVATIONS), expected, atol=1e-5)
    agent.learn(256).save("agent")
    finetuned_distributions = compute_action_distributions(expected_class.load("agent"), EPISODE_OBSERVATIONS)
    np.testing.assert_array_equal(finetuned_distributions, compute_action_distributions(agent, EPISODE_OBSERVATIONS))
    assert abs(finetuned_distributions - expected).max() > 1e-3
    np.testing.assert_array_equal(get_weights(explorer), initial_weights)


def test_vec_normalize_statistics_are_transferred():
    env = VecNormalize(make_env_batch(make_scaled_walk_env, 10), clip_obs=2)
    explorer = train_explorer(HMepol, env)
    explorer.save("explorer")
    expected = compute_action_distributions(explorer, env.normalize_obs(EPISODE_OBSERVATIONS))
    for model in (load_explorer("explorer"), warm_start(TRPO, "explorer", make_scaled_walk_env)):
        np.testing.assert_allclose(compute_action_distributions(model, EPISODE_OBSERVATIONS), expected, atol=1e-5)
    task_env = VecNormalize(make_env_batch(make_scaled_walk_env, 2), training=False)
    agent = warm_start(TRPO, "explorer", task_env)
    actual = compute_action_distributions(agent, task_env.normalize_obs(EPISODE_OBSERVATIONS))
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("reward", [0.0, -1.0, 0.3])
@pytest.mark.parametrize(("explorer_class", "algorithm"), [(Mepol, TRPO), (Mepol, PPO), (HMepol, TRPO)])
def test_constant_reward_leaves_policy_unchanged(explorer_class, algorithm, reward):
    explorer = train_explorer(explorer_class, make_walk)
    wrap_env = partial(gym.wrappers.TransformReward, func=lambda _: reward)
    agent = warm_start(algorithm, explorer, lambda: wrap_env(make_walk()), n_steps=8, seed=0).learn(5 * 128)
    np.testing.assert_array_equal(*(compute_action_distributions(x, EPISODE_OBSERVATIONS) for x in (agent, explorer)))


def make_scheduled_reward_walk(reward_steps):
    counter = itertools.count()
    return gym.wrappers.TransformReward(make_walk(), lambda _: float(next(counter) in reward_steps))


@pytest.mark.parametrize("explorer_class", [Mepol, HMepol])
def test_trust_region_follows_the_number_of_rewards(explorer_class):
    # The first five steps are warm_start's probe. The four batches then have 1, 0, 2 and 8 separate rewards.
    env = make_scheduled_reward_walk({10, 11, 140, 150, *range(200, 240, 5)})
    agent = warm_start(TRPO, explorer_class("MlpPolicy", make_walk), env, n_steps=64, seed=0)
    for expected_limit in (0.01, 0, 0.02, 0.05):
        agent.learn(64, reset_num_timesteps=False)
        assert 0.3 * expected_limit <= agent.logger.name_to_value["train/kl_divergence_loss"] <= expected_limit
    agent.save("agent")
    loaded = (RecurrentTRPO if explorer_class is HMepol else TRPO).load("agent")
    assert loaded.target_kl == 0.01 and isinstance(loaded, TRPO)


def test_weights_are_restored_when_frequent_rewards_stop():
    guard, weights = CollapseGuard(layer := th.nn.Linear(1, 1)), []
    for index, event_count in enumerate([8, 8, 1, 0, 0, 0, 0]):
        layer.weight.data.fill_(index)
        guard.record_batch(event_count)
        weights.append(layer.weight.item())
    # The best rate is 3.5 events per batch, so 12 are missing after four empty batches.
    assert weights == [0, 1, 2, 3, 4, 5, 1]


def test_seed_determines_the_reward_probe():
    def get_reward_variance():
        env = VecNormalize(make_env_batch("Pendulum-v1", 2), norm_obs=False)
        warm_start(TRPO, Mepol("MlpPolicy", "Pendulum-v1"), env, seed=0)
        return env.ret_rms.var

    assert get_reward_variance() == get_reward_variance() != 1


def test_explicit_target_kl_gives_the_stock_trpo():
    agent = warm_start(TRPO, Mepol("MlpPolicy", make_walk), make_walk, target_kl=0.02)
    assert (type(agent), agent.n_steps * agent.n_envs) == (TRPO, 2048)


def test_finetuning_reaches_sparse_goal_unlike_untrained_policy(training_seed):
    # Pre-training on the task's member alone gives an explorer that reaches the goal often enough to learn from.
    env = partial(gym.make, "MaxEnt/GridSlope-v0", member=1)
    explorer = HMepol("MlpPolicy", env, seed=training_seed).learn(200_000)
    make_task_env = partial(make_env_batch, "MaxEnt/GridSlope-v0", 16, seed=training_seed, member=1, goal=(0.6, -0.6))

    def measure_episode_length(model):
        return np.mean(evaluate_policy(model, make_task_env(), 32, deterministic=False, return_episode_rewards=True)[1])

    # An episode that misses the goal is truncated at 400 steps.
    assert measure_episode_length(RecurrentTRPO("MlpPolicy", make_task_env(), seed=training_seed)) > 375
    agent = warm_start(TRPO, explorer, make_task_env(), seed=training_seed).learn(30_000)
    assert measure_episode_length(agent) < measure_episode_length(explorer) / 2


def test_warm_start_errors_name_supported_arguments():
    markov_explorer, history_explorer = Mepol("MlpPolicy", make_walk), HMepol("MlpPolicy", make_walk)
    for algorithm, explorer, env, kwargs, message in [
        (PPO, history_explorer, make_walk, {}, "PPO cannot start from a history explorer.*TRPO"),
        (RecurrentTRPO, markov_explorer, make_walk, {}, "Markov explorer"),
        (A2C, markov_explorer, make_walk, {}, "'A2C' cannot start"),
        ("TRPO", markov_explorer, make_walk, {}, "pass one of the classes"),
        (RecurrentTRPO, A2C("MlpPolicy", make_walk()), make_walk, {}, "cannot imitate"),
        (TRPO, markov_explorer, "Pendulum-v1", {}, "observation_space"),
        (TRPO, markov_explorer, "MountainCar-v0", {}, "action_space"),
        (TRPO, markov_explorer, VecNormalize(make_env_batch(make_walk, 1)), {}, "norm_obs=False"),
        (TRPO, markov_explorer, make_walk, {"policy_kwargs": {"activation_fn": th.nn.Tanh}}, "changes the actor"),
    ]:
        with pytest.raises(ValueError, match=message):
            warm_start(algorithm, explorer, env, **kwargs)
    wide_critic = warm_start(
        TRPO, markov_explorer, make_walk, policy_kwargs={"net_arch": {"pi": [64, 64], "vf": [256]}}
    )
    assert wide_critic.policy.value_net.in_features == 256


def copy_zip_with_replacements(path, replacements):
    with zipfile.ZipFile(path) as source_zip, zipfile.ZipFile("modified.zip", "w") as target_zip:
        for name in source_zip.namelist():
            target_zip.writestr(name, replacements.get(name, source_zip.read(name)))
    return "modified.zip"


class MarkerFilePayload:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


def test_load_explorer_does_not_unpickle(monkeypatch):
    kwargs = {"policy_kwargs": {"activation_fn": th.nn.SiLU, "net_arch": [8]}, "learning_rate": lambda _: 0.01}
    explorer = train_explorer(AlphaMepol, make_scaled_walk_env, alpha=0.7, entropy_features=slice(1), **kwargs)
    explorer.save("explorer")
    for module in (pickle, cloudpickle):
        monkeypatch.setattr(module, "loads", None)
    loaded = load_explorer(copy_zip_with_replacements("explorer.zip", {"data": "not even JSON"}))
    assert (type(loaded), loaded.alpha, loaded.entropy_features) == (AlphaMepol, 0.7, slice(1))
    np.testing.assert_array_equal(
        compute_action_distributions(loaded, EPISODE_OBSERVATIONS),
        compute_action_distributions(explorer, EPISODE_OBSERVATIONS),
    )
    loaded.set_env(make_scaled_walk_env)
    assert loaded.learn(400, reset_num_timesteps=False).num_timesteps == explorer.num_timesteps + 400


def test_load_explorer_rejects_modified_files():
    Mepol("MlpPolicy", make_walk).save("explorer")
    manifest, payload = json.loads(zipfile.ZipFile("explorer.zip").read("sb3_maxent.json")), io.BytesIO()
    th.save(MarkerFilePayload(), payload)
    changes = [
        {"policy_class": {":class:": "os.system"}},
        {"algorithm": "eval"},
        {"policy_kwargs": {"net_arch": [10**6, 10**6]}},
        {"observation_space": {":space:": {**manifest["observation_space"][":space:"], "shape": [10**6, 10**6]}}},
    ]
    for files in [
        {"policy.pth": payload.getvalue()},
        *({"sb3_maxent.json": json.dumps(manifest | c)} for c in changes),
    ]:
        with pytest.raises(ValueError, match=r"damaged|not part of sb3_maxent"):
            load_explorer(copy_zip_with_replacements("explorer.zip", files))
    assert not Path("marker").exists()


def test_zips_with_user_code_raise_value_error():
    class Swish(th.nn.SiLU):
        pass

    HMepol("MlpPolicy", make_walk, policy_kwargs={"activation_fn": Swish}).save("custom")
    with pytest.raises(ValueError, match=r"Swish.*HMepol.load\('custom'\)"):
        warm_start(TRPO, "custom", make_walk)
    assert warm_start(TRPO, HMepol.load("custom"), make_walk).policy.activation_fn.__name__ == "Swish"

    Mepol("MlpPolicy", make_walk, entropy_features=np.abs).save("features")
    with pytest.raises(ValueError, match="entropy_features was a function"):
        evaluate_exploration(load_explorer("features"), make_walk)


@pytest.mark.parametrize(("algorithm", "wrap"), [(TD3, VecNormalize), (SAC, lambda env: env)])
def test_fill_replay_buffer_stores_unnormalized_transitions(algorithm, wrap, training_seed):
    def make_task_env():
        return gym.wrappers.RescaleAction(make_walk(reward=2), np.float32(0), np.float32(10))

    explorer = train_explorer(HMepol, make_task_env, steps=12_000, seed=training_seed)
    model = algorithm("MlpPolicy", wrap(make_env_batch(make_task_env, 2)), buffer_size=4000, seed=training_seed)
    buffer = fill_replay_buffer(model, explorer, 2100).replay_buffer
    assert (buffer.size(), model.learning_starts, model.num_timesteps) == (1050, 0, 0)
    states, actions, next_states = (x[:1050] for x in (buffer.observations, buffer.actions, buffer.next_observations))
    np.testing.assert_allclose(next_states, np.clip(states + 0.05 * actions, -1, 1), atol=0.03)  # 6 σ of noise.
    np.testing.assert_allclose(buffer.rewards[:1050], 2 * next_states[..., 0], atol=1e-5)
    assert buffer.timeouts[:1050, 0].nonzero()[0].tolist() == [*range(39, 1050, 40), 1049]
    assert next_states.std() > 0.3  # Uniform actions give 0.13.
    assert model.learn(4)._n_updates > 0


def test_fill_replay_buffer_supports_dqn_and_rejects_invalid_arguments():
    explorer, model = Mepol("MlpPolicy", "CartPole-v1"), DQN("MlpPolicy", "CartPole-v1", buffer_size=500)
    buffer = fill_replay_buffer(model, explorer, 300).replay_buffer
    pushed_right = (buffer.next_observations - buffer.observations)[:300, 0, 1] > 0
    np.testing.assert_array_equal(buffer.actions[:300, 0, 0], pushed_right)
    with pytest.raises(ValueError, match="n_steps=501"):
        fill_replay_buffer(model, explorer, 501)
    with pytest.raises(ValueError, match="warm_start"):
        fill_replay_buffer(PPO("MlpPolicy", "CartPole-v1"), explorer, 1)


@pytest.mark.parametrize("encoder", [None, "gru", "lstm", "mlp"])
def test_onnx_matches_torch_over_an_episode_and_a_reset(encoder):
    env = VecNormalize(make_env_batch(make_scaled_walk_env, 10))
    explorer = train_explorer(HMepol if encoder else Mepol, env, policy_kwargs=encoder and {"encoder": encoder})
    path = export_onnx(explorer, "exported/explorer")
    assert b"site-packages" not in path.read_bytes()
    session = onnxruntime.InferenceSession(path)
    for episode in (EPISODE_OBSERVATIONS, -EPISODE_OBSERVATIONS[:50, :1]):
        state, outputs = np.zeros((episode.shape[1], explorer.policy.state_dim), np.float32), []
        for observation in episode:
            inputs = {"observation": observation, "state": state} if encoder else {"observation": observation}
            outputs.append(session.run(["action_mean", "action_std"], inputs))
            state = session.run(["next_state"], inputs)[0] if encoder else state
        expected = compute_action_distributions(explorer, env.normalize_obs(episode))
        np.testing.assert_allclose(np.swapaxes(outputs, 0, 1), expected, atol=1e-4)
