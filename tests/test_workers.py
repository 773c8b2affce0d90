"""Batches whose environments are divided between processes."""

import subprocess
import sys
from contextlib import closing
from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium.utils.env_checker import data_equivalence
from random_walk_envs import ProcessProbe, make_walk
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.monitor import Monitor

from sb3_maxent import EnvClass, HMepol, QLambda, make_env_batch


@pytest.fixture(autouse=True)
def set_two_threads(monkeypatch):
    monkeypatch.setattr(th, "get_num_threads", lambda: 2)


def collect_steps(batch):
    batch.seed(3)
    batch.action_space.seed(0)
    with closing(batch):
        steps = [batch.reset()]
        for _ in range(25):
            observations, rewards, dones, infos = batch.step(np.array([batch.action_space.sample() for _ in range(5)]))
            for info in infos:
                info.get("episode", {}).pop("t", None)
            steps.append((observations, rewards, dones, tuple(infos), tuple(batch.reset_infos)))
    return tuple(steps)


@pytest.mark.parametrize(
    ("env", "n_workers"),
    [
        (partial(make_walk, 7, reward=1.0, end_beyond=0.05, members=[1, 2]), 3),
        (partial(gym.make, "Hopper-v5"), 2),
        (partial(gym.make, "Blackjack-v1"), 1),
        (lambda: gym.wrappers.TimeAwareObservation(gym.make("CartPole-v1"), flatten=False), 1),
    ],
)
def test_batch_matches_dummy_vec_env(env, n_workers):
    actual, expected = collect_steps(make_env_batch(env, 5, n_workers=n_workers)), collect_steps(make_vec_env(env, 5))
    np.testing.assert_equal(actual, expected)


def test_training_is_independent_of_n_workers():
    def train_parameters(n_workers):
        env = make_env_batch(lambda: EnvClass([make_walk, partial(make_walk, end_beyond=0.1)]), 10, n_workers=n_workers)
        with closing(env):
            return HMepol("MlpPolicy", env, n_trajectories=10, seed=0).learn(800).policy.parameters_to_vector()

    assert data_equivalence(train_parameters(1), train_parameters(3), exact=True)


def test_attributes_and_errors_are_transferred_between_processes():
    with closing(make_env_batch(lambda: ProcessProbe(make_walk()), 4, n_workers=2)) as batch:
        assert batch.n_workers == 2 and len(set(batch.env_method("process_id"))) == 2
        batch.set_attr("reward", 5.0, [0, 3])
        assert batch.get_attr("reward", [3, 2, 0]) == [5.0, 0.0, 5.0]
        assert batch.has_attr("process_id") and not batch.has_attr("absent")
        assert all(batch.env_is_wrapped(ProcessProbe) + batch.env_is_wrapped(Monitor))
        assert not any(batch.env_is_wrapped(gym.wrappers.ClipAction))
        with pytest.raises(AttributeError, match="absent"):
            batch.get_attr("absent", 3)
        with pytest.raises(AttributeError, match="absent"):
            batch.get_attr("absent")  # Fails here first, which leaves the worker's result unread.
        assert batch.get_attr("reward", 3) == [5.0]
        with pytest.raises(RuntimeError, match=r"exit code 3.*n_workers=1"):
            batch.env_method("crash", indices=3)


@pytest.mark.parametrize(
    ("env", "n_envs", "expected_count"),
    [("Hopper-v5", 8, 2), ("Hopper-v5", 3, 1), ("CartPole-v1", 50, 1), (partial(gym.make, "Hopper-v5"), 8, 1)],
)
def test_default_process_count(env, n_envs, expected_count):
    with closing(make_env_batch(env, n_envs)) as batch:
        assert batch.n_workers == expected_count


def test_default_batch_reads_later_changes_to_variables():
    settings = {"reward": 0.0}
    batch = make_env_batch(lambda: gym.wrappers.TransformReward(make_walk(), lambda _: settings["reward"]), 16)
    settings["reward"] = 2.0
    batch.reset()
    assert batch.step(np.zeros((16, 2)))[1].tolist() == [2.0] * 16


def test_tabular_result_is_independent_of_n_workers():
    tables = [
        QLambda("TabularPolicy", make_env_batch("FrozenLake-v1", 4, n_workers=count), seed=0)
        .learn(20_000)
        .policy.values
        for count in (1, 2)
    ]
    assert tables[0].any() and th.equal(*tables)


def test_worker_error_that_pickle_cannot_transfer_keeps_its_message():
    with closing(make_env_batch(lambda: ProcessProbe(make_walk()), 2, n_workers=2)) as batch:
        for holds_lock in (False, True):
            with pytest.raises(RuntimeError, match=r"(?s)SolverError: diverged at 7.*in raise_solver_error"):
                batch.env_method("raise_solver_error", holds_lock, indices=1)
        assert batch.get_attr("reward") == [0.0, 0.0]


def test_workers_need_no_main_guard_and_do_not_import_torch(tmp_path):
    (tmp_path / "script.py").write_text(
        "import sys, gymnasium as gym, sb3_maxent\n"
        "from gymnasium.envs.classic_control import CartPoleEnv\n"
        "class CustomEnv(CartPoleEnv):\n"
        "    def has_torch(self): return 'torch' in sys.modules\n"
        "gym.register('CustomEnv-v0', '__main__:CustomEnv')\n"
        "batch = sb3_maxent.make_env_batch(lambda: gym.make('CustomEnv-v0'), 2, n_workers=2)\n"
        "print(batch.env_method('has_torch'))\n"
    )
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True, timeout=60)
    assert (result.stdout, result.stderr) == ("[True, False]\n", "")


def test_factory_that_reuses_an_env_raises_value_error():
    env = make_walk()
    with pytest.raises(ValueError, match="same environment twice"):
        make_env_batch(lambda: env, 2)
