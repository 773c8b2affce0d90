import gymnasium as gym
import numpy as np
import pytest
import torch as th
from conftest import compute_action_distributions
from gymnasium import spaces
from image_envs import make_image_env
from random_walk_envs import make_walk
from sb3_contrib import TRPO, MaskablePPO, RecurrentPPO
from stable_baselines3 import DQN, SAC, TD3, HerReplayBuffer
from stable_baselines3.common.envs import BitFlippingEnv
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import HMepol, Mepol, collect_dataset, make_env_batch, warm_start


def make_explorer(env, algorithm=Mepol, policy="MlpPolicy", gain=0.3, **kwargs):
    """Its actions depend strongly on the observation."""
    model = algorithm(policy, env, seed=0, **kwargs)
    model.policy.action_net.weight.data.normal_(0, gain)
    for _, scaler in model.policy.features_extractor.get_named_scalers():
        scaler.gain.fill_(3.0)
    return model


@pytest.mark.parametrize("algorithm", [SAC, TD3, RecurrentPPO])
def test_student_imitates_the_explorer_and_is_a_valid_source(algorithm, training_seed):
    explorer = make_explorer(make_walk, gain=0.1, policy_kwargs={"log_std_init": -1})
    kwargs = {"policy_kwargs": {"lstm_hidden_size": 16}} if algorithm is RecurrentPPO else {"buffer_size": 5000}
    model = warm_start(
        algorithm, explorer, make_env_batch(make_walk, 32), explorer_steps=4000, seed=training_seed, **kwargs
    )
    env, state, differences = make_env_batch(make_walk, 50, 0), None, []
    observations = env.reset()
    for _ in range(15):
        actual, state = model.predict(observations, state, deterministic=True)
        differences.append([actual - (expected := explorer.predict(observations, deterministic=True)[0]), expected])
        observations = env.step(explorer.predict(observations)[0])[0]
    error, magnitude = np.abs(differences).mean(axis=(0, 2, 3))
    assert error < 0.4 * magnitude
    if algorithm is not RecurrentPPO:
        assert model.replay_buffer.size() == 125 and model.learning_starts == 0

    model.save("agent")
    copy = warm_start(algorithm, "agent", make_walk, explorer_steps=10)
    np.testing.assert_array_equal(*(x.predict(observations, deterministic=True)[0] for x in (copy, model)))


def test_discrete_weights_are_copied_exactly():
    explorer, observations = make_explorer("CartPole-v1"), np.random.default_rng(0).normal(size=(50, 4))
    dqn = warm_start(DQN, explorer, "CartPole-v1", explorer_steps=20, buffer_size=100)
    np.testing.assert_array_equal(*(x.predict(observations, deterministic=True)[0] for x in (dqn, explorer)))
    tensor = th.tensor(observations).float()
    th.testing.assert_close(dqn.q_net(tensor), dqn.q_net_target(tensor))
    maskable = warm_start(MaskablePPO, explorer, "CartPole-v1")
    th.testing.assert_close(*(x.policy.get_distribution(tensor).distribution.probs for x in (maskable, explorer)))


def test_trpo_imitates_a_dqn_zip(training_seed):
    dqn = warm_start(DQN, make_explorer("CartPole-v1"), "CartPole-v1", explorer_steps=20, buffer_size=100)
    dqn.save("agent")
    student = warm_start(TRPO, "agent", "CartPole-v1", explorer_steps=3000, seed=training_seed)
    observations = make_env_batch("CartPole-v1", 50, 0).reset()
    assert np.equal(*(x.predict(observations, deterministic=True)[0] for x in (student, dqn))).mean() > 0.8


def make_goal_walk():
    space = spaces.Box(-np.inf, np.inf, (3,), np.float32)
    return gym.wrappers.TransformObservation(make_walk(reward=1.0), lambda x: np.float32([x[1], 0.5, x[0]]), space)


@pytest.mark.parametrize("encoder", [None, "gru", "lstm", "mlp"])
def test_added_entries_start_at_zero_and_are_learned(encoder):
    explorer = make_explorer(make_walk, *([HMepol] if encoder else []), policy_kwargs=encoder and {"encoder": encoder})
    agent = warm_start(TRPO, explorer, make_env_batch(make_goal_walk, 2), observation_map=[2, 0], n_steps=32, seed=0)
    observations = np.random.default_rng(0).normal(size=(4, 5, 3)).astype(np.float32)
    expected = compute_action_distributions(explorer, observations[..., [2, 0]])
    np.testing.assert_allclose(compute_action_distributions(agent, observations), expected, atol=1e-5)

    agent.learn(128).save("agent")
    copy = warm_start(TRPO, "agent", make_goal_walk)
    trained = compute_action_distributions(copy, observations)
    np.testing.assert_array_equal(trained, compute_action_distributions(agent, observations))
    assert not np.allclose(trained, compute_action_distributions(copy, observations * np.float32([1, 0, 1])))


def test_her_buffer_is_seeded_through_an_observation_map():
    def make_task():
        return BitFlippingEnv(n_bits=4, continuous=True)

    source = gym.wrappers.TransformObservation(make_task(), lambda x: x["observation"], spaces.MultiBinary(4))
    explorer = make_explorer(source, trajectory_length=20)
    kwargs = {"replay_buffer_class": HerReplayBuffer, "buffer_size": 200, "batch_size": 8}
    model = warm_start(SAC, explorer, make_task, observation_map="observation", explorer_steps=50, **kwargs)
    assert (model.replay_buffer.ep_length[:50] > 0).all() and model.learn(2)._n_updates == 2


@pytest.mark.parametrize(
    ("observation_map", "message"),
    [(None, "pass observation_map"), ([0], "selects 1 entries"), ([0, 3], "out of range"), ("goal", "give indices")],
)
def test_invalid_observation_map_is_rejected(observation_map, message):
    with pytest.raises(ValueError, match=message):
        warm_start(TRPO, make_explorer(make_walk()), make_goal_walk(), observation_map=observation_map)


def test_agent_zip_without_its_statistics_is_rejected():
    explorer = Mepol("MlpPolicy", VecNormalize(make_env_batch(make_walk, 5)), seed=0).learn(1)
    warm_start(TRPO, explorer, VecNormalize(make_env_batch(make_walk, 2))).save("agent")
    with pytest.raises(ValueError, match=r"VecNormalize statistics.*TRPO"):
        warm_start(TRPO, "agent", make_walk)


@pytest.fixture
def minari():
    return pytest.importorskip("minari")


def test_dataset_episodes_replay_in_the_recovered_environment(minari):
    env = make_env_batch("MaxEnt/Maze2d-v0", 3, layout="d", goal=(3.5, 2.5))
    collect_dataset(make_explorer(env, gain=0), env, 600, "maze/explorer-v0", seed=0)
    dataset = minari.load_dataset("maze/explorer-v0")
    maze = dataset.recover_environment().unwrapped
    assert dataset.total_steps == 600 and {episode.rewards.sum() for episode in dataset} == {0, 1}
    for episode in dataset:
        assert (episode.terminations ^ episode.truncations).tolist() == [False] * (len(episode) - 1) + [True]
        maze.agent.positions[0] = episode.observations[0]
        observations, rewards, terminations, *_ = zip(*map(maze.step, episode.actions), strict=True)
        np.testing.assert_allclose(observations, episode.observations[1:], atol=1e-4)
        np.testing.assert_array_equal([rewards, terminations], [episode.rewards, episode.terminations])
    with pytest.raises(ValueError, match="'maze/explorer-v0' exists"):
        collect_dataset(make_explorer(env), env, 10, "maze/explorer-v0")
    assert minari.load_dataset("maze/explorer-v0").total_steps == 600


def test_dataset_keeps_the_layout_of_images(minari):
    dataset = collect_dataset(make_explorer(make_image_env(), policy="CnnPolicy"), make_image_env, 5, "images-v0")
    assert dataset.observation_space == make_image_env().observation_space
    assert [frame in dataset.observation_space for frame in dataset[0].observations] == [True] * 6


def test_failed_collection_leaves_no_dataset(minari):
    with pytest.raises(ValueError, match="NaN"):
        collect_dataset(make_explorer(make_walk()), make_walk(nan_at=300), 400, "walk-v0")
    assert collect_dataset(make_explorer(make_walk()), make_walk(), 10, "walk-v0").total_steps == 10
