"""Every kind of space, from pre-training through evaluation and saving to fine-tuning."""

from functools import partial

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import TRPO

from sb3_maxent import HMepol, Mepol, evaluate_exploration, export_onnx, load_explorer, warm_start

CELL_COUNT = 12


def render_cell(cell, side=CELL_COUNT):
    image = np.zeros((side, side, 3), np.uint8)
    image[:, cell * side // CELL_COUNT : (cell + 1) * side // CELL_COUNT, 0] = 9
    return image


IMAGE_SPACE = spaces.Box(0, 255, (CELL_COUNT, CELL_COUNT, 3), np.uint8)
OBSERVATION_CASES = {
    "box": ("MlpPolicy", spaces.Box(-np.inf, np.inf, (1, 1), np.float64), lambda cell: np.array([[1e3 * cell]])),
    "discrete": ("MlpPolicy", spaces.Discrete(CELL_COUNT), int),
    "multi-discrete": ("MlpPolicy", spaces.MultiDiscrete([4, 3]), lambda cell: np.array(divmod(cell, 3))),
    "multi-binary": ("MlpPolicy", spaces.MultiBinary(4), lambda cell: np.int8([cell >> bit & 1 for bit in range(4)])),
    "image": ("CnnPolicy", IMAGE_SPACE, render_cell),
    "large image": ("CnnPolicy", spaces.Box(0, 255, (45, 45, 3), np.uint8), partial(render_cell, side=45)),
    "dict": (
        "MultiInputPolicy",
        spaces.Dict({"a.cell": spaces.Discrete(CELL_COUNT), "noise": spaces.Box(-9, 9, (2,)), "view": IMAGE_SPACE}),
        lambda cell: {"view": render_cell(cell), "a.cell": cell, "noise": np.float32([np.sin(cell), 0.5])},
    ),
}
ACTION_CASES = {
    "box": (spaces.Box(100, 300, (1, 1)), lambda action: action[0, 0] > 200),
    "discrete": (spaces.Discrete(2), bool),
    "multi-discrete": (spaces.MultiDiscrete([3, 2]), lambda action: action[1]),
    "multi-binary": (spaces.MultiBinary(2), lambda action: action[1]),
}


class ChainEnv(gym.Env):
    """One action increments the cell index and the other subtracts 2, so random actions stay near cell 0."""

    max_episode_steps = 15

    def __init__(self, observation_case, action_case):
        _, self.observation_space, self.encode_observation = OBSERVATION_CASES[observation_case]
        self.action_space, self.is_increment = ACTION_CASES[action_case]

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.cell = 0
        return self.encode_observation(0), {}

    def step(self, action):
        assert action in self.action_space
        self.cell = min(self.cell + 1, CELL_COUNT - 1) if self.is_increment(action) else max(self.cell - 2, 0)
        return self.encode_observation(self.cell), float(self.cell == 3), False, False, {"cell": self.cell}


@pytest.mark.parametrize(
    ("algorithm", "observation_case", "action_case"),
    [
        (HMepol, "box", "discrete"),
        (Mepol, "discrete", "box"),
        (HMepol, "discrete", "multi-binary"),
        (HMepol, "multi-discrete", "multi-discrete"),
        (Mepol, "multi-binary", "multi-binary"),
        (HMepol, "image", "discrete"),
        (Mepol, "large image", "discrete"),
        (HMepol, "dict", "box"),
        (Mepol, "dict", "multi-discrete"),
    ],
)
def test_pretraining_and_transfer_support_space(algorithm, observation_case, action_case, training_seed):
    def make_env():
        return gym.wrappers.TimeLimit(ChainEnv(observation_case, action_case), 15)

    policy_name, _, encode_observation = OBSERVATION_CASES[observation_case]
    model = algorithm(policy_name, make_env, n_trajectories=20, batch_size=100, seed=training_seed)
    model.learn(6000).save("explorer")
    explorer = load_explorer("explorer")
    evaluate = partial(evaluate_exploration, env=make_env, n_groups=4, entropy_features="info:cell", seed=training_seed)
    assert evaluate(explorer).entropy > evaluate(None).entropy + 0.5

    agent = warm_start(TRPO, explorer, make_env, n_steps=16, seed=training_seed)
    observation = encode_observation(2)
    np.testing.assert_array_equal(*(model.predict(observation, deterministic=True)[0] for model in (agent, explorer)))
    agent.learn(256).save("agent")
    assert type(agent).load("agent").predict(observation)[0] in agent.action_space


def test_onnx_with_dict_observations_and_discrete_actions():
    env = partial(ChainEnv, "dict", "discrete")
    policy = HMepol("MultiInputPolicy", env, n_trajectories=10, seed=0).learn(300).policy
    observation, state = policy.obs_to_tensor(OBSERVATION_CASES["dict"][2](3))[0], th.zeros(1, policy.state_dim)
    inputs = {f"observation.{key}": part.numpy() for key, part in observation.items()}
    logits, _ = onnxruntime.InferenceSession(export_onnx(policy, "policy")).run(
        None, {**inputs, "state": state.numpy()}
    )
    expected = policy.action_parameters(policy.advance(observation, state)[0]).detach()
    np.testing.assert_allclose(logits, expected, atol=1e-5)


@pytest.mark.parametrize(
    ("policy", "env", "message"),
    [
        ("CnnPolicy", "Pendulum-v1", "not a .* image"),
        ("MultiInputPolicy", "Pendulum-v1", "not a Dict"),
        ("MlpPolicy", "Blackjack-v1", "FlattenObservation"),
        (
            "MlpPolicy",
            lambda: gym.wrappers.TransformAction(gym.make("CartPole-v1"), int, spaces.Discrete(2, start=1)),
            "start at 0",
        ),
    ],
)
def test_unsupported_spaces_raise_value_error(policy, env, message):
    with pytest.raises(ValueError, match=message):
        Mepol(policy, env, trajectory_length=10)
