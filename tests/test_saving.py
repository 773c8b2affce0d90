import json
import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from conftest import compute_action_distributions, get_weights
from gymnasium import spaces
from random_walk_envs import make_walk
from stable_baselines3 import PPO
from stable_baselines3.common.callbacks import CheckpointCallback
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import AlphaMepol, HMepol, Mepol, load_explorer, make_env_batch
from sb3_maxent.serialization.manifest import decode_value, encode_value

SLOPE_ENV_ID = "MaxEnt/GridSlope-v0"
SMALL_KWARGS = {"n_trajectories": 10, "trajectory_length": 20, "max_gradient_steps": 2, "batch_size": 50}


def read_manifest(path):
    return json.loads(zipfile.ZipFile(path).read("sb3_maxent.json"))


@pytest.mark.parametrize("stop_timestep", [400, 410, 590])
@pytest.mark.parametrize(
    ("algorithm", "gradient"), [(HMepol, "advantage"), (AlphaMepol, "advantage"), (Mepol, "importance")]
)
def test_resumed_run_equals_uninterrupted_run(algorithm, gradient, stop_timestep):
    uninterrupted = algorithm("MlpPolicy", SLOPE_ENV_ID, gradient=gradient, seed=3, **SMALL_KWARGS).learn(1000)
    model = algorithm("MlpPolicy", SLOPE_ENV_ID, gradient=gradient, seed=3, **SMALL_KWARGS)
    model.learn(1000, lambda *_: model.num_timesteps < stop_timestep).save("stopped")
    resumed = algorithm.load("stopped", SLOPE_ENV_ID)
    resumed.learn(1000 - resumed.num_timesteps, reset_num_timesteps=False)
    assert resumed.num_timesteps == 1000
    np.testing.assert_array_equal(get_weights(resumed), get_weights(uninterrupted))


def test_unseeded_checkpoint_resumes_exactly():
    uninterrupted = HMepol("MlpPolicy", SLOPE_ENV_ID, **SMALL_KWARGS).learn(1000, CheckpointCallback(40, "."))
    resumed = HMepol.load("rl_model_400_steps", SLOPE_ENV_ID).learn(600, reset_num_timesteps=False)
    np.testing.assert_array_equal(get_weights(resumed), get_weights(uninterrupted))


def test_manifest_records_model_configuration():
    env = VecNormalize(make_env_batch(make_walk, 5))
    AlphaMepol("MlpHistoryPolicy", env, alpha=0.4, policy_kwargs={"encoder": "lstm"}, **SMALL_KWARGS).learn(200).save(
        "model"
    )
    manifest = read_manifest("model.zip")
    assert (manifest["format_version"], manifest["algorithm"]) == (1, "AlphaMepol")
    assert decode_value(manifest["observation_space"]) == env.observation_space
    assert manifest["policy_kwargs"]["encoder"] == "lstm"
    assert manifest["hyperparameters"]["alpha"] == 0.4
    assert len(manifest["input_scaling"][0]["gain"]) == 2
    assert manifest["vec_normalize"]["parts"][0]["mean"] == env.obs_rms.mean.tolist()


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(np.float32([-np.inf, 0.1]), np.float32([3, np.inf])),
        spaces.Box(0, 255, (3, 8, 8), np.uint8),
        spaces.Box(-np.inf, np.inf, (2,), np.float64),
        spaces.Dict([("b", spaces.Discrete(3, start=1)), ("a", spaces.MultiBinary(2))]),
        spaces.MultiDiscrete([2, 5]),
    ],
)
def test_spaces_round_trip_through_strict_json(space):
    decoded = decode_value(json.loads(json.dumps(encode_value(space), allow_nan=False)))
    assert decoded == space
    assert repr(decoded) == repr(space)


def test_resuming_without_vec_normalize_preserves_actions():
    env = VecNormalize(make_env_batch(make_walk, 5, scale=(50, 0.1)), clip_obs=1.5)
    model = Mepol("MlpPolicy", env, seed=0, **SMALL_KWARGS).learn(1000)
    model.save("model")
    raw_observations = np.random.default_rng(0).normal(size=(50, 2)) * [15, 0.03]
    resumed = Mepol.load("model", make_walk).learn(0)
    expected = model.predict(env.normalize_obs(raw_observations), deterministic=True)[0]
    np.testing.assert_allclose(resumed.predict(raw_observations, deterministic=True)[0], expected, atol=1e-5)
    new_env = VecNormalize(make_env_batch(make_walk, 5, scale=(50, 0.1)))
    Mepol.load("model", new_env).learn(0)
    np.testing.assert_allclose(new_env.obs_rms.var, env.obs_rms.var, rtol=0.05)


def test_failed_save_preserves_existing_file(monkeypatch):
    model = Mepol("MlpPolicy", SLOPE_ENV_ID, **SMALL_KWARGS)
    model.save("model")
    expected_contents = Path("model.zip").read_bytes()

    def raise_disk_full(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        model.learn(200).save("model")
    assert Path("model.zip").read_bytes() == expected_contents
    assert os.listdir() == ["model.zip"]


def test_unreadable_files_raise_descriptive_errors():
    Mepol("MlpPolicy", SLOPE_ENV_ID, **SMALL_KWARGS).save("model")
    contents = Path("model.zip").read_bytes()
    Path("partial.zip").write_bytes(contents[: len(contents) // 2])
    Path("corrupt.zip").write_bytes(contents[:30_000] + b"damage" + contents[30_006:])
    with zipfile.ZipFile("newer.zip", "w") as archive:
        archive.writestr("sb3_maxent.json", '{"format_version": 99}')
    PPO("MlpPolicy", SLOPE_ENV_ID).save("ppo")
    expected_messages = {"partial": "truncated", "corrupt": "damaged", "newer": "99.*upgrade", "ppo": "not saved"}
    for name, message in expected_messages.items():
        with pytest.raises(ValueError, match=message):
            Mepol.load(name)


@pytest.mark.parametrize("load", [HMepol.load, load_explorer])
def test_format_1_file_reproduces_recorded_distributions(load):
    data_directory = Path(__file__).parent / "data"
    recorded = json.loads((data_directory / "format_1.json").read_text())
    model = load(data_directory / "format_1.zip")
    actual = compute_action_distributions(model, np.float32(recorded["observations"]))
    np.testing.assert_allclose(actual, recorded["distributions"], atol=1e-5)
    model.set_env(SLOPE_ENV_ID)
    assert model.learn(200, reset_num_timesteps=False).num_timesteps == 4200
