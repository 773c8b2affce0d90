"""Entropies that are compared share their features and floor, and members always form usable groups."""

import csv
import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from random_walk_envs import Walk, make_walk
from stable_baselines3.common.logger import configure

from sb3_maxent import EnvClass, ExplorationEvalCallback, HMepol, Mepol, evaluate_exploration
from sb3_maxent.rollout.member_labels import bin_labels
from sb3_maxent.zoo.cli import main

SLOPE = "MaxEnt/GridSlope-v0"


class UniformBox(Walk):
    """Each state is uniform in a box with sides `scale`, whatever the action."""

    def observe(self):
        return (self.np_random.random(2) * self.scale).astype(np.float32)


def measure_entropy(env, **kwargs):
    return evaluate_exploration(None, env, n_groups=2, k=3, trajectory_length=200, seed=0, **kwargs)


def test_entropy_falls_to_its_floor_as_a_feature_stops_changing():
    results = [measure_entropy(partial(UniformBox, (1, width))) for width in (1e-3, 1e-9, 1e-20, 0)]
    expected = np.log([1e-3, 1e-9, 1e-12, 1e-12])
    assert [result.entropy for result in results] == pytest.approx(expected, abs=0.5)
    assert results[2].entropy >= results[3].entropy - 0.1
    assert [result.constant_features for result in results] == [(), (), (), (1,)]


def test_constant_integer_feature_adds_nothing():
    result = measure_entropy(make_walk, entropy_features=lambda observations: np.full((len(observations), 2), 3))
    assert result.entropy == pytest.approx(0, abs=1e-9)


def test_rare_change_scores_above_no_change():
    def make_features(threshold):
        return lambda observations: np.maximum(observations - threshold, 0)

    touching, static = (measure_entropy(partial(UniformBox), entropy_features=make_features(t)) for t in (0.995, 2))
    assert touching.entropy > static.entropy


class RandomizedBox(UniformBox):
    """The box's width is drawn from [1, 4] at each reset, and reported through `make_label`."""

    def __init__(self, make_label):
        super().__init__()
        self.make_label = make_label

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.scale = np.array([self.np_random.uniform(1, 4), 1])
        self.info = {"member": self.make_label(self.scale[0])}
        return self.observe(), dict(self.info)


@pytest.mark.parametrize(
    "make_label",
    [float, lambda width: int(1e6 * width), lambda width: np.array([width, 0]), lambda width: {"w": width}],
)
def test_cvar_under_domain_randomisation_is_that_of_the_worst_range(make_label):
    result = evaluate_exploration(None, partial(RandomizedBox, make_label), 60, k=3, trajectory_length=40, seed=0)
    expected = np.log([1.3, 1.9, 2.5, 3.1, 3.7])  # The centres of five equal ranges of the width.
    assert list(result.by_member.values()) == pytest.approx(expected, abs=0.2)
    assert result.cvar == pytest.approx(expected[0], abs=0.2)


def test_continuous_member_learns_as_no_member_does():
    make_env = partial(make_walk, members=tuple(np.linspace(0, 1, 1000)))
    plain, randomized = (HMepol("MlpPolicy", env, seed=0).learn(20_000) for env in (make_walk, make_env))
    random, expected, entropy = (
        evaluate_exploration(m, make_walk, 6, seed=0).entropy for m in (None, plain, randomized)
    )
    assert entropy - random > 0.85 * (expected - random) > 0.7
    assert randomized._member_labels == []


@given(
    st.lists(st.floats(allow_nan=False) | st.text(max_size=2), min_size=1, max_size=40, unique=True), st.integers(1, 6)
)
def test_bins_are_ordered_and_balanced(labels, group_size):
    names, bins = bin_labels(labels, np.tile(np.arange(len(labels)), (3, 1)), group_size)
    assert len(set(names)) == len(np.unique(bins)) == min(max(len(labels) // group_size, 1), 5)
    assert np.ptp(np.bincount(bins[0])) <= 1
    numeric_bins = [bins[0, labels.index(label)] for label in sorted(x for x in labels if isinstance(x, float))]
    assert numeric_bins == sorted(numeric_bins)


@pytest.mark.parametrize("names", [("earth", "moon, windy"), ("1", 'a"\nb')])
def test_member_names_keep_progress_csv_rectangular(names):
    model = Mepol("MlpPolicy", lambda: EnvClass(dict.fromkeys(names, make_walk)), n_trajectories=10)
    model.set_logger(configure(".", ["csv"]))
    model.learn(800).logger.close()
    header, *rows = csv.reader(Path("progress.csv").read_text().splitlines())
    assert [len(row) for row in rows] == [len(header)] * 2
    assert sum(key.startswith("entropy/member_") for key in header) == 2


def test_evaluate_measures_all_models_on_the_last_explorers_features(capsys):
    for name, features in {"first": [0], "second": None}.items():
        Mepol("MlpPolicy", SLOPE, entropy_features=features, trajectory_length=30).save(name)
    main(["evaluate", "first.zip", "second.zip", "--env", SLOPE, "--n-groups", "1", "--json"])
    output = capsys.readouterr()
    first, second = (row["entropy"] for row in json.loads(output.out))
    assert first == second and "entropy_features of second.zip" in output.err


def test_curves_with_different_features_get_separate_panels(monkeypatch):
    for index, features in enumerate([[0], [0], None, lambda x: x[:, :1], lambda x: x[:, 1:]]):
        callback = ExplorationEvalCallback(make_walk, log_path=f"logs/mepol/Walk_{index}", n_groups=1, verbose=0)
        Mepol("MlpPolicy", make_walk, n_trajectories=5, entropy_features=features).learn(1, callback)
    panels = {}
    monkeypatch.setattr("sb3_maxent.zoo.logs.plot_curves", lambda found, path: panels.update(found))
    main(["plot", "curves", "logs"])
    assert [len(methods["mepol"]) for methods in panels.values()] == [2, 1, 1, 1]
    assert [title for title, _ in panels][:2] == ["Walk\nentropy_features=[0]", "Walk\nentropy_features=default"]


def test_sweep_has_a_table_for_each_set_of_features():
    algorithms = {
        name: {"algo": "mepol", "entropy_features": features} for name, features in {"a": [0], "b": [1]}.items()
    }
    hyperparams = {"n_trajectories": 5, "trajectory_length": 20}
    sweep = {"algorithms": algorithms, "envs": SLOPE, "seeds": 1, "n_timesteps": 100, "hyperparams": hyperparams}
    Path("sweep.yml").write_text(json.dumps(sweep))
    main(["sweep", "sweep.yml", "-f", "output", "--workers", "1"])
    captions = [line for line in Path("output/table.md").read_text("utf-8").splitlines() if line.endswith(":")]
    assert captions == [r"entropy_features=\[0]:", r"entropy_features=\[1]:"]
