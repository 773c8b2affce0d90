"""The SB3 API contract, tested on every algorithm. Add an entry to CASES for each new algorithm."""

import io
import os
import threading
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from stable_baselines3.common import callbacks
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.logger import configure
from stable_baselines3.common.vec_env import VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_maxent import (
    MCESP,
    AlphaMepol,
    CEQLambda,
    DualHeadDQN,
    DualHeadTD3,
    HMepol,
    Mepol,
    OffPolicyMepol,
    QLambda,
    RecurrentTRPO,
    SarsaLambda,
    SnnSkills,
)

# Each case updates after every 80 steps.
EXPLORER_KWARGS = {"n_trajectories": 4, "group_size": 2, "trajectory_length": 20, "k": 3, "batch_size": 40}
OFF_POLICY_KWARGS = {
    "train_freq": 40,
    "gradient_steps": 3,
    "learning_starts": 20,
    "batch_size": 16,
    "buffer_size": 1000,
}
TABULAR_KWARGS = {"n_steps": 40, "callback_interval": 1}
CASES = {
    "Mepol": partial(Mepol, **EXPLORER_KWARGS),
    "AlphaMepol": partial(AlphaMepol, **EXPLORER_KWARGS, alpha=0.6),
    "HMepol": partial(HMepol, **EXPLORER_KWARGS),
    "HMepol-importance": partial(HMepol, **EXPLORER_KWARGS, gradient="importance", max_gradient_steps=2),
    "OffPolicyMepol": partial(OffPolicyMepol, **OFF_POLICY_KWARGS),
    "RecurrentTRPO": partial(RecurrentTRPO, n_steps=40, cg_max_steps=3),
    "SnnSkills": partial(SnnSkills, n_skills=2, n_steps=40, cg_max_steps=3),
    "DualHeadDQN": partial(DualHeadDQN, **OFF_POLICY_KWARGS),
    "DualHeadTD3": partial(DualHeadTD3, **OFF_POLICY_KWARGS, schedule="pretrain", pretrain_updates=2),
    "CEQLambda": partial(CEQLambda, **TABULAR_KWARGS),
    "SarsaLambda": partial(SarsaLambda, **TABULAR_KWARGS, compile_env=False),
    "QLambda": partial(QLambda, **TABULAR_KWARGS),
    "MCESP": partial(MCESP, **TABULAR_KWARGS),
}
# An environment with negative rewards, and one with different spaces. Other cases use DEFAULT_ENV_IDS.
ENV_IDS = {"DualHeadDQN": ("Acrobot-v1", "MountainCar-v0")}
ENV_IDS |= dict.fromkeys(["CEQLambda", "SarsaLambda", "QLambda", "MCESP"], ("Taxi-v4", "CliffWalking-v1"))
DEFAULT_ENV_IDS = ("Pendulum-v1", "MountainCarContinuous-v0")
TOTAL_TIMESTEPS = 160


class AlgorithmCase:
    def __init__(self, name):
        self.constructor = CASES[name]
        self.env_id, self.other_env_id = ENV_IDS.get(name, DEFAULT_ENV_IDS)
        self.is_tabular = "TabularPolicy" in self.constructor.func.policy_aliases

    def make_envs(self, n_envs=2):
        return make_vec_env(self.env_id, n_envs, env_kwargs={"max_episode_steps": 20})

    def make_model(self, env=None, **kwargs):
        policy = "TabularPolicy" if self.is_tabular else "MlpPolicy"
        return self.constructor(policy, self.make_envs() if env is None else env, **{"seed": 0, **kwargs})


@pytest.fixture(params=CASES)
def case(request):
    return AlgorithmCase(request.param)


def get_weights(model):
    return np.concatenate([tensor.numpy().ravel() for tensor in model.policy.state_dict().values()])


def predict_actions(model):
    space = getattr(model, "agent_space", model.observation_space)
    space.seed(0)
    return model.predict(np.array([space.sample() for _ in range(100)]), episode_start=True, deterministic=True)[0]


class EventRecorder(callbacks.BaseCallback):
    def __init__(self, stop_timestep=None):
        super().__init__()
        self.events, self.stop_timestep = [], stop_timestep

    def _on_training_start(self):
        self.events.append("start")

    def _on_rollout_start(self):
        self.events.append("rollout_start")

    def _on_step(self):
        assert self.num_timesteps == self.n_calls * self.training_env.num_envs
        for name in ("new_obs", "rewards", "dones", "infos", "actions"):
            assert len(self.locals[name]) == self.training_env.num_envs
        return self.num_timesteps != self.stop_timestep

    def _on_rollout_end(self):
        self.events.append("rollout_end")

    def _on_training_end(self):
        self.events.append("end")


def test_learn_updates_weights_and_counts_timesteps(case):
    model = case.make_model()
    initial_weights = get_weights(model)
    assert model.learn(TOTAL_TIMESTEPS, log_interval=None, progress_bar=True) is model
    assert model.num_timesteps == TOTAL_TIMESTEPS
    assert not np.array_equal(initial_weights, get_weights(model))
    assert model.learn(TOTAL_TIMESTEPS, reset_num_timesteps=False).num_timesteps == 2 * TOTAL_TIMESTEPS
    assert model.learn(TOTAL_TIMESTEPS).num_timesteps == TOTAL_TIMESTEPS


def test_callbacks_run_at_every_step_and_can_stop_training(case):
    recorder = EventRecorder()
    case.make_model().learn(TOTAL_TIMESTEPS, recorder)
    assert recorder.n_calls == TOTAL_TIMESTEPS // 2
    assert recorder.events == ["start", *["rollout_start", "rollout_end"] * 2, "end"]
    assert case.make_model().learn(TOTAL_TIMESTEPS, EventRecorder(stop_timestep=30)).num_timesteps == 30


def test_sb3_callbacks_save_checkpoints(case):
    evaluation = callbacks.EvalCallback(case.make_envs(1), n_eval_episodes=1, eval_freq=30, best_model_save_path="best")
    sb3_callbacks = [evaluation, callbacks.CheckpointCallback(30, "checkpoints"), callbacks.LogEveryNTimesteps(50)]
    model = case.make_model().learn(TOTAL_TIMESTEPS, sb3_callbacks)
    assert {path.name for path in Path("checkpoints").iterdir()} == {f"rl_model_{n}_steps.zip" for n in (60, 120)}
    assert type(model).load("best/best_model").num_timesteps in (60, 120)


def test_seed_determines_weights(case):
    first, repeated, other = (get_weights(case.make_model(seed=seed).learn(TOTAL_TIMESTEPS)) for seed in (1, 1, 2))
    np.testing.assert_array_equal(first, repeated)
    assert not np.array_equal(first, other)


def test_save_and_load(case):
    model, buffer = case.make_model().learn(TOTAL_TIMESTEPS), io.BytesIO()
    for target in ("model", Path("new/directory/model.zip"), buffer):
        model.save(target)
        loaded = type(model).load(target, device="cpu")
        np.testing.assert_array_equal(predict_actions(loaded), predict_actions(model))
    assert (
        type(model).load("model", case.make_envs(4)).learn(TOTAL_TIMESTEPS, reset_num_timesteps=False).num_timesteps
        >= 2 * TOTAL_TIMESTEPS
    )
    model.policy.save("policy.pth")
    np.testing.assert_array_equal(predict_actions(type(model.policy).load("policy.pth")), predict_actions(model))


def test_failed_save_preserves_existing_file(case, monkeypatch):
    model = case.make_model()
    save_functions = {"model.zip": model.save, "policy.pth": model.policy.save}
    if hasattr(model, "save_replay_buffer"):
        save_functions["buffer.pkl"] = model.save_replay_buffer
    for name, save in save_functions.items():
        save(name)
    expected_contents = {name: Path(name).read_bytes() for name in save_functions}

    def raise_disk_full(descriptor):
        raise OSError("No space left on device")

    model.learn(TOTAL_TIMESTEPS).lock = threading.Lock()
    with pytest.raises(TypeError, match="lock"):
        model.save("model")
    del model.lock
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for name, save in save_functions.items():
        with pytest.raises(OSError, match="No space"):
            save(name)
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == expected_contents


def test_numpy_integers_equal_python_integers(case):
    converted = {name: np.int64(value) for name, value in case.constructor.keywords.items() if type(value) is int}
    model = case.make_model(seed=np.int64(0), **converted).learn(np.int64(TOTAL_TIMESTEPS))
    model.save("model")
    np.testing.assert_array_equal(
        get_weights(type(model).load("model")), get_weights(case.make_model().learn(TOTAL_TIMESTEPS))
    )


def test_get_and_set_parameters(case):
    model = case.make_model().learn(TOTAL_TIMESTEPS)
    model.save("model")
    for source in (model.get_parameters(), "model.zip"):
        other = case.make_model(seed=5)
        other.set_parameters(source)
        np.testing.assert_array_equal(predict_actions(other), predict_actions(model))
    with pytest.raises(ValueError, match="Names of parameters"):
        model.set_parameters({})


def test_set_env_checks_spaces(case):
    model = case.make_model()
    model.set_env(VecNormalize(case.make_envs(), norm_obs=not case.is_tabular))
    assert model.learn(TOTAL_TIMESTEPS).get_vec_normalize_env().ret_rms.count > TOTAL_TIMESTEPS
    with pytest.raises(ValueError, match="spaces do not match"):
        model.set_env(make_vec_env(case.other_env_id, 2))


def test_predict_returns_valid_actions(case):
    model = case.make_model(gym.make(case.env_id), device="cpu").learn(TOTAL_TIMESTEPS)
    assert model.device == th.device("cpu")
    observation = model.observation_space.sample()
    assert all(model.predict(observation, episode_start=True)[0] in model.action_space for _ in range(20))
    actions, state = model.predict(np.stack([observation] * 3), None, np.ones(3, bool), deterministic=True)
    assert actions.shape == (3, *model.action_space.shape)
    actions_after_reset, _ = model.predict(np.stack([observation] * 3), state, np.ones(3, bool), deterministic=True)
    np.testing.assert_array_equal(actions_after_reset, actions)
    assert evaluate_policy(model, case.make_envs(), n_eval_episodes=2)[0] < 0


def test_learning_rate_schedule(case):
    progress_values = []

    def record_progress(progress_remaining):
        progress_values.append(progress_remaining)
        return 1e-4 * (1 + progress_remaining)

    case.make_model(learning_rate=record_progress).learn(2 * TOTAL_TIMESTEPS)
    assert progress_values == sorted(progress_values, reverse=True)
    assert 0 <= progress_values[-1] < 0.5 < progress_values[0] <= 1


def test_logger_writes_standard_keys(case):
    case.make_model(tensorboard_log="tensorboard").learn(TOTAL_TIMESTEPS, log_interval=1, tb_log_name="run")
    tags = EventAccumulator("tensorboard/run_1").Reload().Tags()["scalars"]
    assert {"rollout/ep_rew_mean", "rollout/ep_len_mean", "time/fps", "train/learning_rate"} <= set(tags)
    model = case.make_model()
    model.set_logger(configure("log", ["csv"]))
    model.learn(TOTAL_TIMESTEPS)
    assert "time/total_timesteps" in Path("log/progress.csv").read_text()
