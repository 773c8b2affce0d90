"""Tests that need a new process: signals, thread limits, and numba's cache."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest

import sb3_maxent
from sb3_maxent import load_explorer
from sb3_maxent.zoo.runner import Runner

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
REPORTING_ENV_MODULE = """
import os, pathlib, gymnasium as gym
from gymnasium.envs.classic_control import PendulumEnv

class ReportingEnv(PendulumEnv):
    step_count = 0

    def step(self, action):
        self.step_count += 1
        if self.step_count == 100:
            pathlib.Path(f"{os.getpid()}.pid").touch()
        return super().step(action)

gym.register("Reporting-v0", ReportingEnv, max_episode_steps=20)
"""


def wait_until(condition, timeout_seconds=90):
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def is_running(process_id):
    with suppress(OSError):
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


@contextmanager
def start_training(command, process_count):
    """Yield the process once `process_count` processes step environments, and check that all of them terminate."""
    Path("reporting.py").write_text(REPORTING_ENV_MODULE)
    process = subprocess.Popen([sys.executable, "-m", "sb3_maxent", *command.split()], process_group=0)
    try:
        wait_until(lambda: len(list(Path().glob("*.pid"))) == process_count or process.poll() is not None)
        yield process
        assert process.wait(60) == 128 + signal.SIGTERM
        wait_until(lambda: not any(is_running(path.stem) for path in Path().glob("*.pid")), 20)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


@linux_only
def test_sigterm_to_process_group_saves_model_and_terminates_workers():
    flags = "--env Reporting-v0 --gym-packages reporting -n 100000000 --eval-freq -1 --verbose 0 -params n_workers:2"
    with start_training(f"train --algo mepol {flags}", 2) as process:
        os.killpg(process.pid, signal.SIGTERM)
    assert not load_explorer("logs/mepol/Reporting-v0_1/Reporting-v0.zip").policy.is_untrained


@linux_only
def test_sigterm_terminates_sweep_workers():
    sweep = {"algorithms": "mepol", "envs": "Reporting-v0", "gym_packages": "reporting", "n_timesteps": 10**8}
    Path("sweep.yml").write_text(json.dumps(sweep))
    with start_training("sweep sweep.yml --workers 1", 1) as process:
        process.terminate()
    assert not list(Path().rglob("result.json"))


def test_result_of_a_concurrent_sweep_is_kept(tmp_path):
    def finish_after_concurrent_job(directory):
        (tmp_path / "job").mkdir()
        (tmp_path / "job/result.json").write_text('"first"')
        return "second"

    with Runner(1) as runner:
        assert runner.run({"job": finish_after_concurrent_job}, tmp_path) == ({"job": "first"}, {})
    assert os.listdir(tmp_path) == ["job"]


def run_script(script, **variables):
    environment = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_", "OMP_"))} | variables
    result = subprocess.run([sys.executable, "-B", "-c", script], env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    return result.stdout.split()


def test_numba_cache_depends_on_imported_files_and_is_optional():
    package = Path(shutil.copytree(sb3_maxent.__path__[0], "sb3_maxent", ignore=shutil.ignore_patterns("__pycache__")))
    header = "from sb3_maxent.compilation import compile_cached\n"
    (package / "caller.py").write_text(
        f"{header}from sb3_maxent.callee import get_value\n@compile_cached()\ndef call(): return get_value()"
    )
    script = "from sb3_maxent.caller import call; print(call(), len(call.stats.cache_hits))"
    for value, expected_hit_count in [("1", "0"), ("1", "1"), ("2", "0")]:
        (package / "callee.py").write_text(f"{header}@compile_cached()\ndef get_value(): return {value}")
        assert run_script(script) == [value, expected_hit_count]
    shutil.rmtree(package / "__pycache__")
    for path in (package / "__pycache__", Path("home")):
        path.touch()  # No directory can be created here, even by root.
    assert run_script(script, HOME=str(Path("home").resolve())) == ["2", "0"]


@linux_only
def test_neighbor_search_respects_torch_thread_limit():
    script = """
import os, pykdtree.kdtree, numpy as np, torch
from sb3_maxent import knn_entropy
torch.set_num_threads(1)
points = np.random.default_rng(0).random((2000, 2))
import scipy.special
thread_count = len(os.listdir("/proc/self/task"))
knn_entropy(points)
print(len(os.listdir("/proc/self/task")) - thread_count)
"""
    assert run_script(script, OMP_NUM_THREADS="4") == ["0"]
