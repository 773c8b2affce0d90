"""Tests of the command line, with the real RL Zoo."""

import itertools
import json
import re
import subprocess
import sys
from argparse import Namespace
from dataclasses import replace
from functools import partial, wraps
from pathlib import Path

import gymnasium as gym
import numpy as np
import optuna
import pytest
import torch as th
from conftest import get_weights
from gymnasium.envs.classic_control import PendulumEnv
from PIL import Image
from stable_baselines3 import SAC
from stable_baselines3.common.monitor import load_results
from stable_baselines3.common.vec_env import VecMonitor

import sb3_maxent
from sb3_maxent import HMepol, RecurrentTRPO, SnnSkills, load_explorer, make_env_batch
from sb3_maxent.envs.gridworld_batch import GridWorldBatch
from sb3_maxent.skills.evaluation import SkillEvalCallback
from sb3_maxent.zoo.algorithms import EXPLORERS
from sb3_maxent.zoo.cli import main
from sb3_maxent.zoo.entries import CONFIG_DIRECTORY, list_configs
from sb3_maxent.zoo.episode_logging import VecEpisodeLogger
from sb3_maxent.zoo.logs import read_curve
from sb3_maxent.zoo.manager import Manager
from sb3_maxent.zoo.validation import validate_entry
from sb3_maxent.zoo.yaml_files import read_mapping

GRID_SLOPE, RUN_DIRECTORY = "MaxEnt/GridSlope-v0", Path("logs/hmepol/MaxEnt-GridSlope-v0_1")
FINAL_MODEL_PATH = RUN_DIRECTORY / "MaxEnt-GridSlope-v0.zip"
SCORE_OFFSET = 100  # Larger than the range of any score.
SMALL_CONFIG = "default:\n  n_timesteps: 1200\n  trajectory_length: 40\n  n_trajectories: 10\n"


def run_command(command):
    main(command.split())


def run_train(flags="", algo="hmepol", config=SMALL_CONFIG, env=GRID_SLOPE):
    Path("small.yml").write_text(config, encoding="utf-8")
    run_command(f"train --algo {algo} --env {env} --conf-file small.yml --seed 0 --verbose 0 --eval-episodes 1 {flags}")


def test_zoo_run_has_the_same_weights_as_the_python_api(monkeypatch):
    training_envs, learn = [], HMepol.learn
    monkeypatch.setattr(HMepol, "learn", lambda self, *a, **k: training_envs.append(self.env) or learn(self, *a, **k))
    run_train("--eval-freq 400")
    assert isinstance(training_envs[0].unwrapped, GridWorldBatch)
    expected_model = HMepol("MlpPolicy", GRID_SLOPE, n_trajectories=10, trajectory_length=40, seed=0).learn(1200)
    np.testing.assert_array_equal(get_weights(load_explorer(FINAL_MODEL_PATH)), get_weights(expected_model))


def test_off_policy_explorer_trains_and_fine_tunes_sac_with_the_bonus():
    config = "default:\n  n_timesteps: 200\n  learning_starts: 150\n  batch_size: 8\n"
    run_train("--eval-freq -1", "off_policy_mepol", config, maze_id := "MaxEnt/Maze2d-v0")
    Path("task.yml").write_text(config + "  callback: sb3_maxent.EntropyBonusCallback\n  buffer_size: 200\n")
    explorer_path = "logs/off_policy_mepol/MaxEnt-Maze2d-v0_1/MaxEnt-Maze2d-v0.zip"
    run_command(f"finetune {explorer_path} --algo sac --env {maze_id} --conf-file task.yml -n 10 --eval-episodes 1")
    agent = SAC.load("logs/finetuned/sac/MaxEnt-Maze2d-v0_1/MaxEnt-Maze2d-v0.zip")
    assert agent._n_updates == 10 and agent.entropy_bonus_state["sparsity"] == 1


def record_evaluations(monkeypatch, callback_class, score_name):
    """Return a list that receives each result. The callback gets the second result with SCORE_OFFSET added."""
    results, evaluate_model = [], callback_class.evaluate_model

    @wraps(evaluate_model)
    def evaluate_with_offset(*args, **kwargs):
        results.append(result := evaluate_model(*args, **kwargs))
        return replace(result, **{score_name: getattr(result, score_name) + SCORE_OFFSET * (len(results) == 2)})

    monkeypatch.setattr(callback_class, "evaluate_model", staticmethod(evaluate_with_offset))
    return results


def test_best_model_has_the_highest_entropy(monkeypatch, training_seed):
    results = record_evaluations(monkeypatch, sb3_maxent.ExplorationEvalCallback, "entropy")
    run_train(f"--eval-freq 400 --seed {training_seed}")
    scores = np.load(RUN_DIRECTORY / "evaluations.npz")["results"].ravel()
    assert scores - [0, SCORE_OFFSET, 0, 0] == pytest.approx([result.entropy for result in results])
    best_model = load_explorer(RUN_DIRECTORY / "best_model.zip")
    assert best_model.num_timesteps == 800
    assert sb3_maxent.evaluate_exploration(best_model, GRID_SLOPE, 1, seed=0).entropy == pytest.approx(
        results[1].entropy
    )


@pytest.mark.parametrize("wrappers", ["", "normalize: true"])
def test_best_skills_have_the_highest_mutual_information(wrappers, monkeypatch, training_seed):
    results = record_evaluations(monkeypatch, SkillEvalCallback, "mutual_information")
    env_id, directory = "MaxEnt/PointPlane-v0", Path("logs/snn_skills/MaxEnt-PointPlane-v0_1")
    config = f"default:\n  n_timesteps: 24000\n  n_skills: 2\n  {wrappers}\n"
    run_train(f"--eval-freq 8000 --seed {training_seed}", "snn_skills", config, env_id)
    metric, curve = read_curve(directory)
    assert metric == "mutual information"
    assert curve.y - [0, SCORE_OFFSET, 0, 0] == pytest.approx([result.mutual_information for result in results])
    best_model = SnnSkills.load(directory / "best_model.zip")
    best_result = sb3_maxent.evaluate_skills(best_model, make_env_batch(env_id, 5), 5, seed=0)
    assert best_model.num_timesteps == 16_000
    assert best_result.mutual_information == pytest.approx(results[1].mutual_information)
    np.testing.assert_allclose(best_result.tracks, results[1].tracks, atol=1e-4)
    if not wrappers:
        expected_model = SnnSkills("MlpPolicy", env_id, n_skills=2, seed=training_seed).learn(24_000)
        final_model = SnnSkills.load(directory / f"{directory.name[:-2]}.zip")
        np.testing.assert_array_equal(get_weights(final_model), get_weights(expected_model))


@pytest.mark.parametrize(
    ("flags", "expected_group_count", "expected_interval"),
    [
        ("-n 100000", 2, 100_000),
        ("-n 5000000", 5, 250_000),
        # Explicit flags are kept, even with the zoo's default values or abbreviated.
        ("-n 100000 --eval-episodes 5", 5, 250_000),
        ("-n 100000 --eval-fr=25000", 5, 25_000),
    ],
)
def test_default_evaluation_takes_a_tenth_of_the_steps(flags, expected_group_count, expected_interval, monkeypatch):
    calls = []
    monkeypatch.setattr(Manager, "learn", lambda self, model: calls.append((self.callbacks[-1], model.n_envs)))
    run_command(f"train --algo hmepol --env Pendulum-v1 {flags} --hyperparams trajectory_length:1000 --verbose 0")
    [(callback, n_envs)] = calls
    assert callback.evaluation_kwargs["n_groups"] == expected_group_count
    assert callback.eval_freq == expected_interval // n_envs


def test_wrappers_env_kwargs_and_normalization_apply_to_every_command(capsys):
    config = (
        "default:\n  n_timesteps: 1000\n  n_envs: 10\n  n_trajectories: 10\n  normalize: true\n  frame_stack: 2\n"
        "  env_kwargs: {member: 1, max_episode_steps: 50}\n  env_wrapper: gymnasium.wrappers.TimeAwareObservation\n"
        "  entropy_features: [0, 1]\n"
    )
    run_train(config=config)
    assert load_results(RUN_DIRECTORY)["l"].tolist() == [50] * 20
    capsys.readouterr()
    run_command(f"evaluate {RUN_DIRECTORY} --json --n-groups 1")
    [result] = json.loads(capsys.readouterr().out)
    assert list(result["by_member"]) == ["north"]
    assert result["entropy"] == pytest.approx(np.load(RUN_DIRECTORY / "evaluations.npz")["results"][-1, 0])


def test_enjoy_samples_actions_and_reports_entropy(monkeypatch, capsys):
    run_train()
    deterministic_values, predict = set(), HMepol.predict
    monkeypatch.setattr(
        HMepol, "predict", lambda *a, **k: deterministic_values.add(k["deterministic"]) or predict(*a, **k)
    )
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    run_command(f"enjoy --algo hmepol --env {GRID_SLOPE} -n 3 --load-best")
    output = capsys.readouterr().out
    assert deterministic_values == {False} and "entropy" in output and "Reward" not in output


@pytest.mark.parametrize(
    ("algo", "score_name", "storage"),
    [("alphamepol", "cvar", "sqlite:///study.db"), ("hmepol", "entropy", "study.log")],
)
def test_optimization_shares_a_study_and_uses_the_final_score(algo, score_name, storage, monkeypatch, training_seed):
    results = record_evaluations(monkeypatch, sb3_maxent.ExplorationEvalCallback, score_name)
    study_flags, expected_values = f"--storage {storage} --study-name shared", []
    for seed in (2 * training_seed + 1, 2 * training_seed + 2):
        run_train(f"--optimize --n-trials 1 --n-evaluations 2 --no-optim-plots {study_flags} --seed {seed}", algo)
        expected_values.append(getattr(results[-1], score_name))
    if storage.endswith(".log"):
        storage = optuna.storages.JournalStorage(optuna.storages.journal.JournalFileBackend(storage))
    trials = optuna.load_study(study_name="shared", storage=storage).trials
    assert [trial.value for trial in trials] == expected_values
    assert trials[0].intermediate_values[2] == getattr(results[1], score_name) + SCORE_OFFSET

    run_train(f"{study_flags} --trial-id 0 -f selected -n 1", algo)
    model = load_explorer(next(Path("selected").rglob("best_model.zip")))
    assert (model.k, model.action_penalty) == (trials[0].params["k"], trials[0].params["action_penalty"])


def test_finetune_evaluate_and_plot(capsys, training_seed):
    run_train(f"--seed {training_seed}")
    explorer_path = RUN_DIRECTORY / "best_model.zip"
    explorer = load_explorer(explorer_path)
    # The goal is unreachable in 2 steps. All rewards are 0, so fine-tuning must keep the explorer's weights.
    task_flags = f"--env {GRID_SLOPE} --env-kwargs member:1 goal:(0.6,-0.6) max_episode_steps:2 --seed {training_seed}"
    run_command(f"finetune {explorer_path} {task_flags} -n 256 --hyperparams n_steps:8 --scratch --verbose 0")
    agent = RecurrentTRPO.load(next(Path("logs/finetuned/recurrent_trpo").glob("*/MaxEnt*.zip")))
    assert agent.num_timesteps == 256 and th.equal(agent.policy.action_net.weight, explorer.policy.action_net.weight)
    assert np.load(next(Path("logs/scratch/trpo").rglob("evaluations.npz")))["timesteps"][[0, -1]].tolist() == [0, 256]

    capsys.readouterr()
    run_command(f"evaluate random {explorer_path} --env {GRID_SLOPE} --n-groups 1")
    header, _, *rows = (re.split(r" *\| *", line)[1:3] for line in capsys.readouterr().out.splitlines())
    evaluate = partial(sb3_maxent.evaluate_exploration, env=GRID_SLOPE, n_groups=1, trajectory_length=40, seed=0)
    models = {str(explorer_path): explorer, "random": None}
    assert header == ["model", "entropy"]
    assert rows == [[name, f"{evaluate(model).entropy:.2f}"] for name, model in models.items()]

    for flags in (
        "curves logs",
        f"heatmap {explorer_path} --env {GRID_SLOPE}",
        f"trajectories {RUN_DIRECTORY}",
        f"rollout {RUN_DIRECTORY}",
    ):
        run_command(f"plot {flags}")
    assert all(np.array(Image.open(f"{name}.png")).std() > 10 for name in ("curves", "heatmap", "trajectories"))
    assert 40 < Image.open("rollout.gif").n_frames <= 80


def test_user_script_trains_our_algorithms_and_the_zoos(monkeypatch):
    from rl_zoo3.train import train

    sb3_maxent.register_with_zoo()
    for algo, hyperparams in {"mepol": "trajectory_length:20", "a2c": "n_envs:1"}.items():
        arguments = f"train.py --algo {algo} --env CartPole-v1 -n 10 --verbose 0 --hyperparams {hyperparams}"
        monkeypatch.setattr(sys, "argv", arguments.split())
        train()
        assert Path(f"logs/{algo}/CartPole-v1_1/CartPole-v1.zip").exists()
    assert read_curve(Path("logs/mepol/CartPole-v1_1"))[0] == "entropy"


def test_registration_leaves_the_zoos_manager_class_unchanged():
    from rl_zoo3.exp_manager import ExperimentManager

    sb3_maxent.register_with_zoo()
    assert type(ExperimentManager(Namespace(), "ppo", "CartPole-v1", "logs")) is ExperimentManager


class CustomSkills(sb3_maxent.SkillWrapper):
    pass


class NotASkillWrapper(VecMonitor):
    pass


@pytest.mark.parametrize(
    ("wrappers", "expected"),
    [
        ("sb3_maxent.SkillWrapper", True),
        ([f"{__name__}.NotASkillWrapper", {f"{__name__}.CustomSkills": {"switch_time": 10}}], True),
        ([CustomSkills], True),
        ({f"{__name__}.NotASkillWrapper": {"filename": "SkillWrapper"}}, False),
    ],
)
def test_skill_wrapper_is_detected_by_class(wrappers, expected):
    manager = Manager.from_entry("ppo", "CartPole-v1", {"n_timesteps": 1, "vec_env_wrapper": wrappers}, "logs", 0)
    manager._preprocess_hyperparams(manager.read_hyperparameters()[0])
    assert manager.has_skills == manager.is_batched == expected


def raise_error(error, *args):
    raise error


def test_connection_error_is_ignored_only_when_closing(monkeypatch):
    monkeypatch.setattr(VecEpisodeLogger, "close", partial(raise_error, BrokenPipeError("close failed")))
    run_train("--eval-freq -1 -n 1")
    assert FINAL_MODEL_PATH.exists()
    monkeypatch.setattr(VecEpisodeLogger, "step_wait", partial(raise_error, BrokenPipeError("step failed")))
    with pytest.raises(SystemExit, match="step failed"):
        run_train("--eval-freq -1 -n 1")


def test_value_error_in_user_code_keeps_its_traceback(monkeypatch):
    monkeypatch.setattr(PendulumEnv, "step", partial(raise_error, ValueError("step failed")))
    with pytest.raises(ValueError, match="step failed"):
        run_train("--eval-freq -1", env="Pendulum-v1")


def test_keyboard_interrupt_saves_the_last_update(monkeypatch):
    step_counter, step = itertools.count(), PendulumEnv.step

    def step_or_interrupt(self, action):
        if next(step_counter) == 600:  # In the second batch of 400 steps.
            raise KeyboardInterrupt
        return step(self, action)

    monkeypatch.setattr(PendulumEnv, "step", step_or_interrupt)
    run_train(env="Pendulum-v1")
    model = load_explorer("logs/hmepol/Pendulum-v1_1/Pendulum-v1.zip")
    initial_model = HMepol("MlpPolicy", "Pendulum-v1", n_trajectories=10, trajectory_length=40, seed=0)
    assert 400 <= model.num_timesteps < 800 and not model.policy.is_untrained
    assert not np.array_equal(get_weights(model), get_weights(initial_model))


def test_help_and_imports_need_no_torch_and_no_extra():
    code = (
        "import sys\nfrom sb3_maxent.zoo.cli import main\n"
        "try: main(['--help'])\nexcept SystemExit: print('torch' in sys.modules)\n"
        "sys.modules.update(dict.fromkeys(['rl_zoo3', 'optuna', 'matplotlib', 'ray', 'mujoco', 'onnx', 'pygame']))\n"
        "from sb3_maxent import *\nmain(['train'])"
    )
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.stdout.endswith("False\n") and "finetune" in result.stdout
    assert result.stderr.endswith('run: pip install ".[zoo]"\n') and "Traceback" not in result.stderr


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_yaml_number_formats_and_encodings(encoding):
    text = "# α\r\na: 1e-3\r\nb: 1_000_000\r\nc: 2E5\r\nd: .5e1\r\ne: None\r\nf: '1e-3'\r\ng: lin_1e-3\r\nh: 1.0e-5\r\n"
    Path("typed.yml").write_bytes(text.encode(encoding))
    values = list(read_mapping("typed.yml").values())
    assert repr(values) == repr([0.001, 1000000, 200000, 5, None, "1e-3", "lin_1e-3", 1e-5])


@pytest.mark.parametrize(
    ("config", "flags", "message"),
    [
        (SMALL_CONFIG + "  grup_size: 2", "", "Unknown key 'grup_size' in small.yml: did you mean 'group_size'"),
        (
            SMALL_CONFIG + "  policy_kwargs: {encodr: gru}",
            "",
            "'encodr' in policy_kwargs of small.yml: did you mean 'encoder'",
        ),
        (SMALL_CONFIG, "--hyperparams alpha:0.5", "Unknown key 'alpha'"),
        (SMALL_CONFIG, "--algo hmeple", "Unknown algorithm 'hmeple': did you mean 'hmepol'"),
        (SMALL_CONFIG, "--env MaxEnt/GridSlop-v0", f"did you mean '{GRID_SLOPE}'"),
        (
            SMALL_CONFIG + "MaxEnt/Gridslope-v0: {k: 3}",
            "",
            f"'MaxEnt/Gridslope-v0' in small.yml: did you mean '{GRID_SLOPE}'",
        ),
        (SMALL_CONFIG + "GridSlope-v0: {k: 3}", "", f"did you mean '{GRID_SLOPE}'"),
        (SMALL_CONFIG + "  n_trajectories: 20", "", "'n_trajectories' appears twice"),
        (SMALL_CONFIG + "\tk: 3", "", "line 5"),
        (SMALL_CONFIG + "  k:\N{NO-BREAK SPACE}3", "", "non-breaking spaces"),
        (SMALL_CONFIG + "  seed: 3", "", "use --seed"),
        (SMALL_CONFIG + "  learning_rate: 0,01", "", "learning_rate='0,01' in small.yml: use a number"),
        ("default:\n  n_timesteps: 1,000", "", "n_timesteps='1,000': use an integer"),
        ("default:\n  k: 3", "", "has no n_timesteps"),
        ("", "", "small.yml contains None"),
        ("Pendulum-v1: {k: 3}", "", f"no entry for {GRID_SLOPE}"),
        (SMALL_CONFIG + "  k: 0", "", "k=0"),
        (SMALL_CONFIG + "  policy: MlpPolcy", "", "MlpPolcy"),
        (SMALL_CONFIG + "  learning_rate: [1]", "", "learning_rate"),
        (SMALL_CONFIG + "  policy:", "", "policy=None in small.yml"),
    ],
)
def test_invalid_entry_is_reported_before_training(config, flags, message):
    with pytest.raises(SystemExit, match=re.escape(message)):
        run_train(flags, config=config)
    assert not list(Path().rglob("*.zip"))


def test_zoo_entries_pass_validation():
    from rl_zoo3 import ALGOS

    sb3_maxent.register_with_zoo()
    for algo, path in list_configs().items():
        for env_id, entry in read_mapping(path).items() if algo in ALGOS else ():
            assert validate_entry(entry, ALGOS[algo], env_id)["n_timesteps"] > 0


def test_enjoy_opens_a_run_whose_observation_has_text(capsys):
    flags = "--algo mepol --env MiniGrid-Empty-5x5-v0"
    run_command(f"train {flags} -n 1 --eval-freq -1 --verbose 0 --hyperparams n_envs:2 n_steps:4")
    run_command(f"enjoy {flags} -f logs -n 101 --no-render")
    assert re.search(r"entropy \d", capsys.readouterr().out)


def list_shipped_entries():
    for path in sorted(CONFIG_DIRECTORY.rglob("*.yml")):
        is_tabular = re.search("lambda|mcesp", path.stem)
        default_env_id = "Taxi-v4" if is_tabular else "CartPole-v1" if "dqn" in path.stem else "Pendulum-v1"
        for env_id in read_mapping(path):
            yield pytest.param(path, default_env_id if env_id == "default" else env_id, id=f"{path.stem}-{env_id}")


@pytest.mark.parametrize(("path", "env_id"), list(list_shipped_entries()))
def test_shipped_entry_trains(path, env_id, monkeypatch):
    models, save = [], Manager.save_trained_model
    monkeypatch.setattr(Manager, "save_trained_model", lambda self, model: models.append(model) or save(self, model))
    common_flags = f"--env {env_id} --conf-file {path} -n 1 --verbose 0 --hyperparams n_envs:2"
    if path.parent.name == "finetune":
        HMepol("MlpPolicy", gym.make(env_id)).save("explorer")
        run_command(f"finetune explorer.zip --eval-episodes 1 {common_flags} n_steps:4")
    elif path.parent.name == "manager":
        plane_env_id = re.sub("Maze.|Gather", "Plane", env_id)
        directory = plane_env_id.replace("/", "-")
        SnnSkills("MlpPolicy", gym.make(plane_env_id)).save(f"logs/snn_skills/{directory}_1/{directory}.zip")
        run_command(
            f"train --algo trpo --eval-freq -1 {common_flags.replace(str(path), 'manager')} n_steps:2 batch_size:4"
        )
    elif path.stem.startswith(("dual_head", "off_policy")):
        size_flags = "learning_starts:0 buffer_size:100" + " --gym-packages gymnasium_robotics" * (
            "PointMaze" in env_id
        )
        run_command(f"train --algo {path.stem} --eval-freq -1 {common_flags} {size_flags}")
    elif path.stem not in EXPLORERS:
        run_command(f"train --algo {path.stem} --eval-freq -1 {common_flags} n_steps:4")
    else:
        has_groups = path.parent.name == "published" or "n_trajectories" in read_mapping(path).get(env_id, {})
        size_flags = "trajectory_length:12 max_gradient_steps:1" + " n_trajectories:20" * has_groups
        size_flags += " --gym-packages gymnasium_robotics" * env_id.startswith("PointMaze")
        run_command(f"train --algo {path.stem} --eval-freq -1 {common_flags} {size_flags}")
    assert models[0].num_timesteps > 0 and (models[0]._n_updates > 0 or models[0].is_compiled)


@pytest.mark.parametrize(
    ("algo", "env", "settings", "expected_timesteps"),
    [
        ("dual_head_dqn", "MaxEnt/SwingUp-v0", "learning_starts: 50", [50, 100]),
        ("ceq_lambda", "MaxEnt/AliasedGrid-v0", "env_kwargs: {agent: memory, max_episode_steps: 20}", [50, 100]),
        (
            "snn_skills",
            "MaxEnt/PointPlane-v0",
            "n_envs: 2\n  n_steps: 50",
            [50, 100, 100],
        ),  # Again after the last update.
    ],
)
def test_non_explorers_support_train_enjoy_and_optimize(algo, env, settings, expected_timesteps, monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    config, directory = (
        f"default:\n  n_timesteps: 100\n  {settings}\n",
        Path("logs", algo, f"{env.replace('/', '-')}_1"),
    )
    run_train("--eval-freq 50", algo, config, env)
    assert np.load(directory / "evaluations.npz")["timesteps"].tolist() == expected_timesteps
    run_command(f"enjoy --algo {algo} --env {env} -n 2 --load-best")
    run_train(
        "--optimize --n-trials 1 --n-evaluations 1 --no-optim-plots --storage sqlite:///study.db --study-name s",
        algo,
        config,
        env,
    )
    assert np.isfinite(optuna.load_study(study_name="s", storage="sqlite:///study.db").best_value)


def test_default_policy_follows_the_observation_space():
    config = SMALL_CONFIG + "  env_wrapper: {gymnasium.wrappers.TimeAwareObservation: {flatten: false}}\n"
    run_train("--eval-freq -1", config=config)
    assert type(load_explorer(FINAL_MODEL_PATH).policy).__name__ == "MultiInputHistoryPolicy"


def test_keys_without_a_value_take_their_defaults():
    keys = [
        "gamma",
        "n_envs",
        "env_kwargs",
        "monitor_kwargs",
        "env_wrapper",
        "callback",
        "frame_stack",
        "policy_kwargs",
    ]
    run_train("--eval-freq -1", config=SMALL_CONFIG + "  normalize: true\n" + "".join(f"  {key}:\n" for key in keys))
    assert load_explorer(FINAL_MODEL_PATH).num_timesteps == 1200


def test_subproc_flag_sets_n_workers_to_the_core_count(monkeypatch):
    worker_counts = []

    def make_batch_without_workers(env, n_envs, n_workers):
        worker_counts.append(n_workers)
        return make_env_batch(env, n_envs)

    monkeypatch.setattr("loky.cpu_count", lambda: 3)
    monkeypatch.setattr("sb3_maxent.zoo.manager.make_env_batch", make_batch_without_workers)
    run_train("--eval-freq -1 --vec-env subproc -n 1", env="Pendulum-v1")
    assert worker_counts == [3]


def test_random_model_uses_the_environment_of_a_run(capsys):
    run_train("--eval-freq -1")
    capsys.readouterr()
    run_command(f"evaluate {RUN_DIRECTORY} random --json --n-groups 1")
    trained, random = json.loads(capsys.readouterr().out)
    assert random["model"] == "random" and list(random["by_member"]) == list(trained["by_member"]) == ["south", "north"]


def test_failed_trial_is_pruned_and_the_study_continues(monkeypatch):
    errors, learn = [ValueError("NaN observation")], HMepol.learn

    def fail_once(self, *args):
        if errors:
            raise errors.pop()
        return learn(self, *args)

    monkeypatch.setattr(HMepol, "learn", fail_once)
    run_train("--optimize --n-trials 2 --n-evaluations 1 --no-optim-plots --storage sqlite:///study.db --study-name s")
    trials = optuna.load_study(study_name="s", storage="sqlite:///study.db").trials
    assert [trial.state.name for trial in trials] == ["PRUNED", "COMPLETE"]
    with pytest.raises(SystemExit, match="remove --trained-agent"):
        Path("agent.zip").touch()
        run_train("--optimize -i agent.zip")
