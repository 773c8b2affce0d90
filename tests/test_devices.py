import numpy as np
import pytest
import torch as th
from conftest import get_weights, train_explorer
from gymnasium import spaces
from image_envs import CodeMaze, make_noisy_pixel_env
from random_walk_envs import make_walk
from sb3_contrib import TRPO, RecurrentPPO
from stable_baselines3 import DQN, PPO, SAC, TD3

from sb3_maxent import (
    DualHeadDQN,
    DualHeadTD3,
    EntropyBonusCallback,
    HMepol,
    Mepol,
    OffPolicyMepol,
    SnnSkills,
    evaluate_exploration,
    load_explorer,
    warm_start,
)
from sb3_maxent.entropy.neighbors import find_neighbors
from sb3_maxent.spaces.devices import resolve_device

requires_gpu = pytest.mark.skipif(not th.cuda.is_available(), reason="needs a GPU")


def test_auto_device_selects_gpu_only_for_images():
    vector, image = spaces.Box(-1, 1, (4,)), spaces.Box(0, 255, (9, 9, 3), np.uint8)
    cases = [("auto", vector), ("auto", image), ("auto", spaces.Dict({"a": vector, "b": image})), ("cuda", vector)]
    assert [resolve_device(*case) for case in cases] == ["cpu", "auto", "auto", "cuda"]


@requires_gpu
def test_gpu_neighbors_match_cpu_neighbors():
    points = np.random.default_rng(0).normal(size=(3000, 70))
    np.testing.assert_allclose(*(find_neighbors(points, 5, th.device(name)).radii for name in ("cuda", "cpu")))


@requires_gpu
@pytest.mark.parametrize("algorithm", [Mepol, HMepol])
def test_explorer_trains_and_warm_starts_on_gpu(algorithm):
    train_explorer(algorithm, make_walk, 8000, device="cuda").save("explorer")
    entropies = [evaluate_exploration(m, make_walk, seed=0).entropy for m in (load_explorer("explorer", "cpu"), None)]
    assert entropies[0] > entropies[1] + 0.5
    assert warm_start(TRPO, "explorer", make_walk, device="cuda").learn(1).policy.device.type == "cuda"


@requires_gpu
@pytest.mark.parametrize("make_env", [CodeMaze, make_noisy_pixel_env])
def test_causal_explorer_on_gpu_resumes_on_cpu(make_env):
    model = HMepol("CnnPolicy", make_env, n_steps=8, device="cuda", seed=0).learn(256)
    model.save("explorer")
    for device in ("cpu", "cuda"):
        resumed = HMepol.load("explorer", make_env, device=device).learn(256, reset_num_timesteps=False)
        assert resumed.policy.device.type == device and np.abs(get_weights(resumed) - get_weights(model)).max() > 0


@requires_gpu
@pytest.mark.parametrize(
    ("algorithm", "env", "kwargs"),
    [
        (DualHeadDQN, "CartPole-v1", {"learning_starts": 10}),
        (DualHeadTD3, "Pendulum-v1", {"learning_starts": 10}),
        (SnnSkills, "Pendulum-v1", {"n_steps": 10}),
    ],
)
def test_gpu_trained_model_loads_on_cpu(algorithm, env, kwargs):
    model = algorithm("MlpPolicy", env, device="cuda", seed=0, **kwargs).learn(50)
    model.save("model")
    observation, loaded = model.observation_space.sample(), algorithm.load("model", device="cpu")
    np.testing.assert_allclose(
        *(candidate.predict(observation, deterministic=True)[0] for candidate in (model, loaded)), atol=1e-4
    )


@requires_gpu
@pytest.mark.parametrize(
    ("algorithm", "env", "kwargs"),
    [(PPO, "MountainCar-v0", {"n_steps": 64}), (DQN, "MountainCar-v0", {}), (SAC, "MountainCarContinuous-v0", {})],
)
def test_bonus_changes_training_on_gpu(algorithm, env, kwargs):
    weights = [
        get_weights(algorithm("MlpPolicy", env, device="cuda", seed=0, **kwargs).learn(200, callback))
        for callback in (None, EntropyBonusCallback())
    ]
    assert np.abs(weights[0] - weights[1]).max() > 1e-4


@requires_gpu
@pytest.mark.parametrize(
    ("env", "algorithms"), [("MaxEnt/Maze2d-v0", (SAC, TD3, RecurrentPPO)), ("MountainCar-v0", (DQN, PPO))]
)
def test_off_policy_explorer_trains_and_warm_starts_on_gpu(env, algorithms):
    explorer = OffPolicyMepol("MlpPolicy", env, device="cuda", seed=0).learn(1500)
    explorer.save("explorer")
    observation = explorer.observation_space.sample()
    actions = [m.predict(observation, deterministic=True)[0] for m in (explorer, load_explorer("explorer", "cpu"))]
    np.testing.assert_allclose(*actions, atol=1e-4)
    for algorithm in algorithms:
        agent = warm_start(algorithm, explorer, env, explorer_steps=256, device="cuda")
        initial_weights = get_weights(agent)
        assert agent.learn(20).policy.device.type == "cuda"
        assert algorithm in (PPO, RecurrentPPO) or np.abs(get_weights(agent) - initial_weights).max() > 0
