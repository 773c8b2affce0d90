"""Only an explicit `load` unpickles a file."""

import base64
import json
import pickle
import zipfile
from pathlib import Path

import cloudpickle
import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from sb3_contrib import TRPO

from sb3_maxent import Hierarchy, Mepol, SkillWrapper, SnnSkills, evaluate_skills, make_env_batch
from sb3_maxent.serialization.manifest import UnregisteredNameError
from sb3_maxent.serialization.pickles import parse_pickle, resolve_records
from sb3_maxent.zoo.cli import main

PLANE, MAZE = "MaxEnt/PointPlane-v0", "MaxEnt/PointMaze0-v0"


class MarkerPayload:
    def __reduce__(self):
        return Path.touch, (Path("marker"),)


PAYLOAD = pickle.dumps(MarkerPayload())


def replace_member(path, name, contents):
    with zipfile.ZipFile(path) as archive:
        members = {member: archive.read(member) for member in archive.namelist()} | {name: contents}
    with zipfile.ZipFile(path, "w") as archive:
        for member, data in members.items():
            archive.writestr(member, data)


def read_as_data(value):
    return resolve_records(parse_pickle(cloudpickle.dumps(value)))


@given(hnp.arrays(hnp.integer_dtypes() | hnp.floating_dtypes(), hnp.array_shapes(min_dims=0)), st.booleans())
def test_arrays_are_read_as_data(array, is_transposed):
    array = array.T if is_transposed else array
    np.testing.assert_array_equal(read_as_data(array), array)


def test_spaces_and_network_classes_are_read_as_data():
    parts = {"b": spaces.Box(np.float32([0, -np.inf]), 3), "a": spaces.Discrete(3, start=1)}
    space = spaces.Dict([*parts.items(), ("c", spaces.MultiDiscrete([2, 5])), ("d", spaces.MultiBinary((2, 2)))])
    value = {"space": space, "other": [slice(1, 4), (th.nn.SiLU, np.int64(3))]}
    assert read_as_data(value) == value and list(read_as_data(space)) == list(space)


@pytest.mark.parametrize("value", [MarkerPayload(), lambda: 0, type("Local", (), {})(), th.load, th.nn.Linear(1, 1)])
def test_other_objects_are_rejected(value):
    with pytest.raises(UnregisteredNameError):
        read_as_data(value)
    assert not Path("marker").exists()


def test_skill_zip_is_never_unpickled():
    skills = SnnSkills("MlpPolicy", PLANE, n_skills=2, mi_features=[0], policy_kwargs={"activation_fn": th.nn.SiLU})
    skills.save("skills")
    data, serialized = json.loads(zipfile.ZipFile("skills.zip").read("data")), base64.b64encode(PAYLOAD).decode()
    replace_member("skills.zip", "data", json.dumps(data | {"learning_rate": {":serialized:": serialized}}))
    tracks = [evaluate_skills(source, PLANE, 2, episode_length=5, seed=0).tracks for source in (skills, "skills.zip")]
    np.testing.assert_array_equal(*tracks, strict=True)
    replace_member("skills.zip", "data", json.dumps(data | {"policy_kwargs": {":serialized:": serialized}}))
    with pytest.raises(ValueError, match=r"SnnSkills\.load\('skills.zip'\)"):
        SkillWrapper(gym.make(MAZE), "skills.zip", 5)
    assert not Path("marker").exists()


def test_commands_open_hierarchy_zip_without_unpickling(capsys, monkeypatch):
    task = SkillWrapper(make_env_batch(MAZE, 2), SnnSkills("MlpPolicy", PLANE), 5)
    Hierarchy(TRPO("MlpPolicy", task)).save("hierarchy")
    flags = f"hierarchy.zip --env {MAZE} --env-kwargs max_episode_steps:10"
    main(f"evaluate {flags} --entropy-features info:position --n-groups 1 --json".split())
    assert -15 < json.loads(capsys.readouterr().out)[0]["entropy"] < 0
    main(f"enjoy {flags} -n 20 --no-render".split())
    assert "2 Episodes" in capsys.readouterr().out
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    main(f"enjoy {flags} -n 10".split())
    assert "1 Episodes" in capsys.readouterr().out
    replace_member("hierarchy.zip", "agent_part.pkl", PAYLOAD)
    with pytest.raises(SystemExit, match=r"agent_part.*Hierarchy\.load"):
        main(f"evaluate {flags}".split())
    assert not Path("marker").exists()


@pytest.mark.parametrize("command", ["finetune explorer.zip -params n_steps:4", "train --algo a2c --eval-freq -1"])
def test_commands_ignore_pickles_in_the_working_directory(command):
    Mepol("MlpPolicy", "CartPole-v1").save("explorer")
    Path("CartPole-v1").mkdir()
    Path("CartPole-v1/vecnormalize.pkl").write_bytes(PAYLOAD)
    main(f"{command} --env CartPole-v1 -n 8 --eval-episodes 1 --verbose 0".split())
    assert list(Path("logs").rglob("CartPole-v1.zip")) and not Path("marker").exists()


def test_functions_of_this_python_version_load():
    skills = SnnSkills("MlpPolicy", PLANE, learning_rate=lambda progress: 0.5 * progress)
    skills.save("skills")
    assert SnnSkills.load("skills").lr_schedule(0.5) == 0.25
    task = SkillWrapper(make_env_batch(MAZE, 1), skills, 5, agent_part=lambda observations: observations[:, :4])
    Hierarchy(TRPO("MlpPolicy", task)).save("hierarchy")
    assert Hierarchy.load("hierarchy").controller.agent_part(np.ones((1, 9))).shape == (1, 4)
