"""
Files saved by a release must open in every later one.

`data/0.3.0` was saved under Python 3.11, and `recorded.json` has the deterministic actions that each model gave then.
"""

import json
import shutil
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from image_envs import make_image_env
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecNormalize

import sb3_maxent
from sb3_maxent import DualHeadTD3, Hierarchy, HMepol, Mepol, SkillWrapper, SnnSkills, load_explorer, make_env_batch
from sb3_maxent.sequential.families import objectworld
from sb3_maxent.zoo.cli import main
from sb3_maxent.zoo.logs import read_protocol

DATA_DIRECTORY = Path(__file__).parent / "data"
RECORDINGS_020 = json.loads((DATA_DIRECTORY / "0.2.0/recorded.json").read_text())
RECORDINGS = json.loads((DATA_DIRECTORY / "0.3.0/recorded.json").read_text())
IMAGE_ENV_KWARGS = {"image": {}, "dict": {"is_dict": True}, "discrete image": {"is_discrete": True}}
# SB3 only warns about a pickled class that it cannot import.
pytestmark = pytest.mark.filterwarnings("error:Could not deserialize", "error:.*holds bytecode")

# What each zip holds as bytecode.
CUSTOM_OBJECTS = {
    "hmepol_with_functions": {"learning_rate": 0.01, "entropy_features": [0, 1]},
    "mepol_with_class": {"policy_kwargs": {"net_arch": [8], "activation_fn": th.nn.SiLU}},
    "dual_head_extractor": {"learning_rate": 1e-3},
    "snn_skills": {"proxy_reward": None},
    "hierarchy_with_function": {"agent_part": slice(4)},
}


def get_zip_path(name):
    return DATA_DIRECTORY / "0.3.0" / f"{name}.zip"


def assert_recorded_actions(model, recording):
    observations = recording["observations"]
    if isinstance(observations, dict):
        observations = {key: np.array(part) for key, part in observations.items()}
    else:
        observations = np.array(observations)
    np.testing.assert_allclose(model.predict(observations, deterministic=True)[0], recording["actions"], atol=1e-5)


@pytest.mark.parametrize("name", RECORDINGS)
def test_zip_reproduces_recorded_actions_and_trains(name):
    recording, env_name = RECORDINGS[name], RECORDINGS[name]["env"]
    algorithm = {"TRPO": TRPO, "PPO": PPO}.get(recording["algorithm"]) or getattr(sb3_maxent, recording["algorithm"])
    load = partial(algorithm.load, get_zip_path(name), custom_objects=CUSTOM_OBJECTS.get(name))
    assert_recorded_actions(load(), recording)
    if algorithm is Hierarchy or name in ("manager", "hmepol_saved_again"):
        return
    is_image = env_name in IMAGE_ENV_KWARGS
    env = make_env_batch(
        partial(make_image_env, shape=(1, 5, 5), **IMAGE_ENV_KWARGS[env_name]) if is_image else env_name, 2
    )
    model = load(env=VecNormalize(env) if algorithm is SnnSkills else env)
    saved_timesteps = model.num_timesteps
    assert model.learn(2, reset_num_timesteps=False).num_timesteps > saved_timesteps > 0


@pytest.mark.parametrize("name", [name for name in RECORDINGS if "mepol" in name and name != "mepol_with_class"])
def test_load_explorer_reproduces_recorded_actions(name):
    assert_recorded_actions(load_explorer(get_zip_path(name)), RECORDINGS[name])


def test_foreign_functions_are_named_and_never_run():
    with pytest.warns(UserWarning, match="Python 3.11") as caught:
        model = HMepol.load(get_zip_path("hmepol_with_functions"), "Pendulum-v1")
    assert sorted(str(warning.message).split()[0] for warning in caught) == ["entropy_features", "learning_rate"]
    assert_recorded_actions(model, RECORDINGS["hmepol_with_functions"])
    with pytest.raises(ValueError, match=r"custom_objects=\{'entropy_features'"):
        model.learn(1)
    model.entropy_features = None
    with pytest.raises(ValueError, match=r"custom_objects=\{'learning_rate'"):
        model.learn(1)
    with pytest.raises(ValueError, match=r"custom_objects=\{'policy_kwargs'"):
        Mepol.load(get_zip_path("mepol_with_class"))
    with pytest.raises(ValueError, match=r"custom_objects=\{'agent_part'"):
        Hierarchy.load(get_zip_path("hierarchy_with_function"))
    with pytest.raises(ValueError, match="entropy_features was a function"):
        HMepol.load(get_zip_path("hmepol_saved_again"), "Pendulum-v1").learn(1)


def test_skills_and_hierarchy_open_without_unpickling():
    assert_recorded_actions(Hierarchy.load(get_zip_path("hierarchy"), unpickle=False), RECORDINGS["hierarchy"])
    [skills] = SkillWrapper(gym.make("MaxEnt/PointMaze0-v0"), get_zip_path("snn_skills"), 5).controller.skills.members
    assert_recorded_actions(skills.policy, RECORDINGS["snn_skills"])
    assert skills.statistics["parts"][0]["mean"] == RECORDINGS["snn_skills"]["normalized_mean"]


def test_replay_buffer_opens():
    model = DualHeadTD3("MlpPolicy", "Pendulum-v1", buffer_size=60)
    model.load_replay_buffer(DATA_DIRECTORY / "0.3.0/replay_buffer.pkl")
    assert model.replay_buffer.rewards.sum() == pytest.approx(RECORDINGS["dual_head_extractor"]["replay_reward_sum"])
    assert model.replay_buffer.sample(7).observations.shape == (7, 3)


def test_run_directory_opens_in_every_command(capsys):
    shutil.copytree(DATA_DIRECTORY / "0.3.0/zoo", "logs")
    run, recording = Path("logs/hmepol/Pendulum-v1_1"), json.loads(Path("logs/recorded.json").read_text())
    assert_recorded_actions(HMepol.load(run / "Pendulum-v1.zip"), recording)
    main(["evaluate", str(run), "--json", "--n-groups", "2"])
    [result] = json.loads(capsys.readouterr().out)
    assert result["entropy"] == pytest.approx(recording["evaluation"]["entropy"], abs=1e-3)
    assert read_protocol(run) == {"entropy_features": "[0, 1]", "trajectory_length": "20"}
    common_flags = "--algo hmepol --env Pendulum-v1 -n 200"
    main(f"enjoy {common_flags} --no-render".split())
    main(f"train {common_flags} --eval-freq -1 -i {run}/Pendulum-v1.zip -params n_trajectories:10".split())
    assert load_explorer("logs/hmepol/Pendulum-v1_2/Pendulum-v1.zip").num_timesteps == 2200
    main(["plot", "curves", "logs"])
    assert Path("curves.png").exists()


@pytest.mark.parametrize("name", RECORDINGS_020["policies"])
def test_zip_of_020_reproduces_recorded_actions(name):
    model, recording = (
        getattr(sb3_maxent, name).load(DATA_DIRECTORY / f"0.2.0/{name}.zip"),
        RECORDINGS_020["policies"][name],
    )
    assert_recorded_actions(model, recording)
    if "next_states" in recording:
        next_states = model.predict_next_state(np.array(recording["observations"]), recording["actions"])
        np.testing.assert_allclose(next_states, recording["next_states"], atol=1e-4)


def test_sequential_transfer_resumes():
    transfer = sb3_maxent.SequentialTransfer.load(DATA_DIRECTORY / "0.2.0/SequentialTransfer.zip")
    np.testing.assert_allclose(transfer.chain, RECORDINGS_020["chain"])
    assert transfer.solve(objectworld(2, 2, seed=2)[0].sampler(0)).model is not None
    assert transfer.n_tasks == 13


def test_skills_keep_their_saved_mi_weight():
    assert SnnSkills.load(DATA_DIRECTORY / "0.2.0/SnnSkills.zip").mi_weight == 0.1
