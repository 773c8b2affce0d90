import gymnasium as gym
import numpy as np
import pytest
import scipy
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from image_envs import CodeMaze, make_image_env
from random_walk_envs import Chain, make_walk
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import OffPolicyMepol, evaluate_exploration, load_explorer, make_env_batch
from sb3_maxent.mepol.replay_sampling import compute_imitation_weights
from sb3_maxent.mepol.soft_actor_critic import Transitions

SMALL_KWARGS = {"learning_starts": 50, "batch_size": 16, "buffer_size": 500, "seed": 0}


def test_explorer_spreads_over_a_maze_and_loads_without_pickle(training_seed):
    def make_maze():
        return gym.make("MaxEnt/Maze2d-v0", layout="b")

    model = OffPolicyMepol("MlpPolicy", make_maze, batch_size=64, seed=training_seed).learn(8000)
    model.save("explorer")
    trained, uniform = (
        evaluate_exploration(candidate, make_maze, 4, 10, seed=0).entropy
        for candidate in (load_explorer("explorer"), None)
    )
    assert trained > uniform + 0.3


@given(st.integers(0, 1000))
def test_imitation_weights_are_discounted_volumes_until_the_episode_end(seed):
    rng = np.random.default_rng(seed)
    volumes, is_last = rng.random(12), rng.random(12) < 0.2
    is_last[rng.integers(12)] = True
    expected = []
    for start in range(12):
        length = np.roll(is_last, -start).argmax() + 1
        expected.append(np.roll(volumes, -start)[:length] @ 0.98 ** np.arange(length))
    np.testing.assert_allclose(compute_imitation_weights(volumes[:, None], is_last[:, None])[:, 0], expected)


def test_discrete_explorer_has_higher_entropy_than_random_actions(training_seed):
    model = OffPolicyMepol("MlpPolicy", Chain, learning_starts=200, batch_size=64, seed=training_seed).learn(3000)
    # With random actions the position is geometric, with an entropy of 0.95 nats.
    assert scipy.stats.entropy(np.bincount(model.replay_buffer.next_observations[:300].ravel())) > 1.4
    assert evaluate_exploration(model, Chain, seed=0).entropy > 1.4


def test_critic_target_is_the_soft_bellman_backup():
    model = OffPolicyMepol("MlpPolicy", "CartPole-v1", gamma=0.5, ent_coef=2.0, **SMALL_KWARGS).learn(10)
    for critic, values in ((model.critic, [1.0, 3.0]), (model.critic_target, [4.0, 8.0])):
        critic.net[-1].weight.data.zero_()
        critic.net[-1].bias.data[:] = th.tensor(values)
    batch = Transitions(th.zeros(1, 4), th.ones(1, 1), th.tensor([0.25]), th.zeros(1, 4))
    expected_target = 0.25 + 0.5 * (6 + 2 * np.log(2))  # The untrained policy is uniform.
    assert model._algorithm.update_critic(batch) == pytest.approx((3 - expected_target) ** 2, rel=1e-5)


def make_dict_walk():
    env = make_walk(end_beyond=0.1)
    space = spaces.Dict({"": env.observation_space, "side": spaces.Discrete(2)})
    return gym.wrappers.TransformObservation(env, lambda x: {"": x, "side": int(x[0] > 0)}, space)


@pytest.mark.parametrize(
    ("policy", "make_env", "features"),
    [
        ("MlpPolicy", lambda: VecNormalize(make_env_batch(make_walk, 3)), "info:position"),
        ("MultiInputPolicy", make_dict_walk, None),
        ("CnnPolicy", make_image_env, None),
        ("MlpPolicy", CodeMaze, None),
    ],
)
def test_explorer_trains_and_resumes_with_its_buffer(policy, make_env, features):
    model = OffPolicyMepol(policy, make_env(), entropy_features=features, **SMALL_KWARGS).learn(90)
    model.save("explorer")
    model.save_replay_buffer("buffer")
    resumed = OffPolicyMepol.load("explorer", make_env())
    resumed.load_replay_buffer("buffer")
    resumed.learn(30, reset_num_timesteps=False)
    assert resumed.replay_buffer.size() * resumed.n_envs >= 120 and resumed._n_updates > model._n_updates > 0
    assert np.isfinite(resumed.policy.parameters_to_vector()).all() and not resumed.policy.is_untrained


@pytest.mark.parametrize(
    ("policy", "kwargs", "message"),
    [("MlpHistoryPolicy", {}, "use HMepol"), ("MlpPolicy", {"gamma": 1}, "gamma=1"), ("MlpPolicy", {"k": 0}, "k=0")],
)
def test_invalid_arguments_are_rejected(policy, kwargs, message):
    with pytest.raises(ValueError, match=message):
        OffPolicyMepol(policy, make_walk(), **kwargs)
