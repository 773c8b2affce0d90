from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from conftest import get_weights
from random_walk_envs import Walk, make_walk
from sb3_contrib import RecurrentPPO
from stable_baselines3 import SAC
from stable_baselines3.common.callbacks import StopTrainingOnRewardThreshold
from stable_baselines3.common.vec_env import VecNormalize

from sb3_maxent import (
    EnvClass,
    ExplorationEvalCallback,
    HMepol,
    Mepol,
    evaluate_exploration,
    make_env_batch,
    plot_trajectories,
    plot_visitation,
)

SLOPE_ENV_ID = "MaxEnt/GridSlope-v0"


class UniformStateEnv(Walk):
    """Each state is uniform in a box, independent of the action."""

    def __init__(self, scale):
        super().__init__(scale)
        self.observation_space = gym.spaces.Box(0, 2, (2,))

    def observe(self):
        return (self.np_random.random(2) * self.scale).astype(np.float32)


def test_metrics_match_analytic_values(training_seed):
    env = partial(EnvClass, [partial(UniformStateEnv, (2, 2)), partial(UniformStateEnv, (1, 1))], [0.9, 0.1])
    result = evaluate_exploration(None, env, n_groups=2, k=3, trajectory_length=600, seed=training_seed)
    assert result.by_member == pytest.approx({0: np.log(4), 1: 0}, abs=0.05)
    assert result.entropy == pytest.approx(0.9 * np.log(4), abs=0.05)
    assert result.worst == result.by_member[1]
    assert result.cvar == pytest.approx(np.log(4) / 2, abs=0.05)
    assert result.coverage == pytest.approx(0.9 + 0.1 / 4, abs=0.01)


def test_low_variance_feature_entropy_matches_analytic_value(training_seed):
    env = partial(UniformStateEnv, (2, 1e-5))
    result = evaluate_exploration(None, env, n_groups=2, k=3, trajectory_length=400, seed=training_seed)
    assert result.entropy == pytest.approx(np.log(2e-5), abs=0.08)


@pytest.mark.parametrize("make_model", [partial(SAC, "MlpPolicy"), partial(RecurrentPPO, "MlpLstmPolicy")])
def test_sb3_model_actions_are_stochastic_by_default(make_model, training_seed):
    evaluate = partial(
        evaluate_exploration, make_model(make_walk(), seed=training_seed), make_walk, n_groups=2, seed=training_seed
    )
    assert evaluate() == evaluate()
    assert evaluate().entropy > evaluate(deterministic=True).entropy + 0.3


def test_evaluation_applies_saved_vec_normalize_statistics():
    make_env = partial(make_walk, scale=(100, 100))
    env = VecNormalize(make_env_batch(make_env, 10))
    model = Mepol("MlpPolicy", env, n_trajectories=10, seed=0).learn(4000)
    model.save("model")
    expected_count = env.obs_rms.count
    expected = evaluate_exploration(model, env, n_groups=2, seed=0).entropy
    actual = evaluate_exploration(Mepol.load("model"), make_env, n_groups=2, seed=0).entropy
    assert actual == pytest.approx(expected, 1e-4)
    assert env.training
    assert env.obs_rms.count == expected_count


def test_callback_saves_best_model_without_affecting_training():
    callback = ExplorationEvalCallback(make_walk, eval_freq=90, log_path="log", best_model_save_path="best", n_groups=2)
    with_callback, without_callback = (
        HMepol("MlpPolicy", make_walk, n_trajectories=10, seed=0).learn(4000, c) for c in (callback, None)
    )
    np.testing.assert_array_equal(get_weights(with_callback), get_weights(without_callback))
    log = np.load("log/evaluations.npz")
    assert log["timesteps"].tolist() == [900, 1800, 2700, 3600, 4000]
    best = evaluate_exploration(HMepol.load("best/best_model"), make_walk, n_groups=2, seed=0)
    assert best.entropy == log["results"].max() == callback.best_score


def test_callback_can_stop_at_a_threshold():
    callback = ExplorationEvalCallback(make_walk, StopTrainingOnRewardThreshold(-50), eval_freq=7, n_groups=1)
    assert Mepol("MlpPolicy", make_walk, n_trajectories=10).learn(4000, callback).num_timesteps == 70


def test_invalid_arguments_raise_value_error():
    env = make_walk()
    model = Mepol("MlpPolicy", env)
    with pytest.raises(ValueError, match="training environment"):
        model.learn(1, ExplorationEvalCallback(env))
    with pytest.raises(ValueError, match="observation_space"):
        evaluate_exploration(model, "Pendulum-v1")
    with pytest.raises(ValueError, match="no predict"):
        evaluate_exploration("model.zip", make_walk)
    with pytest.raises(ValueError, match="k=999"):
        evaluate_exploration(model, make_walk, k=999)


def test_plots_have_one_panel_per_member(training_seed):
    heatmaps = plot_visitation(None, SLOPE_ENV_ID, "images/visits.png", n_trajectories=5, seed=training_seed)
    assert [axes.get_title() for axes in heatmaps.axes[:2]] == ["south", "north"]
    north_counts = heatmaps.axes[1].collections[0].get_array()
    assert north_counts[-4:].sum() > 10 * north_counts[:20].filled(0).sum()
    assert Path("images/visits.png").read_bytes().startswith(b"\x89PNG")
    assert [len(axes.lines) for axes in plot_trajectories(None, SLOPE_ENV_ID, n_trajectories=3).axes] == [3, 3]
    assert plot_trajectories(None, make_walk, entropy_features=[0]).axes[0].get_xlabel() == "step"
