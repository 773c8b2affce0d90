"""Tests of sweeps: planning, execution and summary tables."""

import json
import os
import re
import signal
import subprocess
import sys
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from sb3_maxent.plotting.curves import Curve, align_curves, compute_confidence_interval
from sb3_maxent.zoo.cli import main
from sb3_maxent.zoo.runner import Runner
from sb3_maxent.zoo.sweep_plan import plan_sweep
from sb3_maxent.zoo.tables import format_table

SWEEP = """
algorithms: [mepol, {with lstm: {algo: hmepol, policy_kwargs: {encoder: lstm}}}, scratch]
envs: [MaxEnt/GridSlope-v0]
seeds: 2
n_timesteps: 6e2
hyperparams: {k: 8, n_trajectories: 10, env_kwargs: {max_episode_steps: 30}}
evaluation: {n_groups: 1}
goals: [{member: 0, goal_seed: 1}]
finetune: {n_timesteps: 128, n_steps: 4}
"""


@pytest.fixture(scope="module")
def runner():
    """One worker for all tests, since each new worker takes seconds to import torch and the zoo."""
    with Runner(1) as runner:
        yield runner


def run_sweep_on(runner, *flags):
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("sb3_maxent.zoo.sweep.Runner", lambda *args: nullcontext(runner))
        main(["sweep", "sweep.yml", *flags])


def write_and_plan_sweep(text):
    Path("sweep.yml").write_text(text)
    return plan_sweep(Path("sweep.yml"))


def test_interrupted_sweep_resumes_and_results_are_independent_of_worker_count(runner, capsys):
    write_and_plan_sweep(SWEEP)
    command = [sys.executable, "-m", "sb3_maxent", "sweep", "sweep.yml", "-f", "interrupted", "--workers", "1"]
    # A shell's background job inherits an ignored SIGINT.
    kwargs = {"start_new_session": True, "preexec_fn": lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, **kwargs) as process:
        assert any(line.startswith(b"done") for line in process.stdout)
        os.killpg(process.pid, signal.SIGINT)
        assert b"Traceback" not in process.communicate(timeout=60)[1] and process.returncode == 130
    modification_times = {path: path.stat().st_mtime_ns for path in Path("interrupted").rglob("result.json")}
    assert 0 < len(modification_times) < 10

    run_sweep_on(runner, "-f", "interrupted")
    assert capsys.readouterr().out.count("done: ") == 10 - len(modification_times)
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    main(["sweep", "sweep.yml", "--workers", "2"])
    results = json.loads(Path("logs/sweeps/sweep/results.json").read_text())
    assert results == json.loads(Path("interrupted/results.json").read_text()) and len(results) == 10

    entropies = [run["entropy"] for run in results if run["label"] == "mepol" and "entropy" in run]
    half_width = 12.7062 * abs(entropies[0] - entropies[1]) / 2
    assert f"{np.mean(entropies):.2f} ± {half_width:.2f}" in Path("interrupted/table.md").read_text(encoding="utf-8")
    assert Path("interrupted/curves.png").stat().st_size > 10_000


def test_unknown_key_stops_the_sweep_before_training(runner):
    write_and_plan_sweep(SWEEP.replace("n_steps", "nsteps"))
    with pytest.raises(SystemExit, match="Unknown key 'nsteps' in the sweep: did you mean 'n_steps'"):
        run_sweep_on(runner)
    assert not Path("logs").exists()


def test_failed_jobs_are_isolated_and_retried(tmp_path):
    jobs = {
        "crash": lambda directory: os._exit(1),
        "good": lambda directory: (directory / "note").write_text("kept"),
        "error": lambda directory: 1 / 0,
    }
    with Runner(1) as runner:
        results, errors = runner.run(jobs, tmp_path)
        assert results == {"good": 4} and (tmp_path / "good/note").read_text() == "kept"
        assert "ZeroDivisionError" in errors["error"] and "terminated" in errors["crash"]
        assert runner.run(dict.fromkeys(jobs, lambda _: 0), tmp_path) == ({"crash": 0, "good": 4, "error": 0}, {})


def test_run_names_depend_on_settings_but_not_on_key_order():
    names = {run.name for run in write_and_plan_sweep(SWEEP)}
    reordered = SWEEP.replace("k: 8, n_trajectories: 10", "n_trajectories: 10, k: 8")
    assert names == {run.name for run in write_and_plan_sweep(reordered)}
    assert names < {run.name for run in write_and_plan_sweep(SWEEP.replace("seeds: 2", "seeds: 3"))}
    unchanged_names = names & {run.name for run in write_and_plan_sweep(SWEEP.replace("6e2", "7e2"))}
    assert {name.split("/")[1] for name in unchanged_names} == {"scratch"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("seeds:", "seed:", "did you mean 'seeds'"),
        ("[mepol", "[mepl", "did you mean 'mepol'"),
        ("[mepol", "[dqn", "Hyperparameters|no entry|not an explorer"),
        ("with lstm", "../up", "names a directory"),
        ("seeds: 2", "seeds: 0.5", "seeds=0.5"),
        ("seeds: 2", "seeds: 1e9", "keep a sweep to"),
        ("goals:", "# goals:", "has no goals"),
        ("envs:", "# envs:", "has no envs"),
    ],
)
def test_invalid_sweep_is_rejected(old, new, message):
    with pytest.raises(ValueError, match=message):
        write_and_plan_sweep(SWEEP.replace(old, new))


@given(st.integers(0, 1000), st.integers(2, 9))
def test_interval_matches_the_t_test(seed, sample_count):
    values = np.random.default_rng(seed).normal(size=sample_count)
    mean, half_width = compute_confidence_interval(values)
    np.testing.assert_allclose(
        [mean - half_width, mean + half_width], stats.ttest_1samp(values, 0).confidence_interval()
    )


def test_curves_are_aligned_on_their_common_range():
    x, values = align_curves(
        [Curve(np.array([0, 2, 4, 4]), np.array([0, 2, 9, 4])), Curve(np.array([1, 5]), np.array([1, 9]))]
    )
    assert (x.tolist(), values.tolist()) == ([1, 2, 4], [[1, 2, 4], [1, 3, 7]])


def test_table_cells_escape_markup():
    row = format_table([{"name": "a|<b>\nc", "value": 0.5}]).splitlines()[-1]
    assert re.split(r" +\| ", row) == [r"| a\|\<b> c", "0.50  |"]
