"""With a fixed trajectory length, a termination has the same value as a transition to the initial state."""

from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from conftest import get_weights, train_explorer
from random_walk_envs import make_walk

from sb3_maxent import Mepol, evaluate_exploration


class HiddenReset(gym.Wrapper):
    """Resets the environment on termination, and reports terminated=False."""

    def step(self, action):
        observation, reward, terminated, truncated, info = self.env.step(action)
        return self.env.reset()[0] if terminated else observation, reward, False, truncated, info


def test_termination_and_hidden_reset_give_equal_weights(training_seed):
    def make_terminating_env():
        return make_walk(end_beyond=0.1)

    shared_kwargs = {"steps": 1200, "seed": training_seed, "gamma": 0.9, "entropy_features": "info:position"}
    terminating_model = train_explorer(Mepol, make_terminating_env, **shared_kwargs)
    resetting_model = train_explorer(Mepol, lambda: HiddenReset(make_terminating_env()), **shared_kwargs)
    assert min(episode["l"] for episode in terminating_model.ep_info_buffer) < 10
    np.testing.assert_array_equal(get_weights(terminating_model), get_weights(resetting_model))


@pytest.mark.parametrize(("env_id", "action"), [("CartPole-v1", 0), ("Hopper-v5", [-1.0, -1.0, -1.0])])
def test_early_termination_has_lower_entropy_than_random_actions(env_id, action, training_seed):
    constant_policy = SimpleNamespace(predict=lambda observations, **_: (np.array([action] * len(observations)), None))
    entropies = [
        evaluate_exploration(m, env_id, 1, trajectory_length=200, seed=training_seed).entropy
        for m in (constant_policy, None)
    ]
    assert entropies[0] < entropies[1] - 0.3
