"""A sweep on a real Ray cluster of two nodes, one of which is killed during a run."""

import json
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

SWEEP = """
algorithms: [mepol]
envs: [MaxEnt/GridSlope-v0]
seeds: 4
n_timesteps: 2e5
hyperparams: {n_trajectories: 50}
goals: [{member: 0, goal_seed: 1}]
finetune: {n_timesteps: 4096}
"""


@pytest.fixture
def cluster(monkeypatch):
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "Run this through `make test-ray`."
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    from ray.cluster_utils import Cluster

    cluster = Cluster(initialize_head=True, head_node_args={"num_cpus": 1, "include_dashboard": False})
    yield cluster
    cluster.shutdown()


def test_node_failure_does_not_change_results(cluster):
    second_node = cluster.add_node(num_cpus=1)
    Path("sweep.yml").write_text(SWEEP)
    command = [sys.executable, "-m", "sb3_maxent", "sweep", "sweep.yml", "-f"]
    with subprocess.Popen([*command, "ray", "--ray-address", cluster.address], stdout=subprocess.PIPE) as driver:
        assert any(line.startswith(b"done") for line in driver.stdout)
        raylet_pid = second_node.all_processes["raylet"][0].process.pid
        worker_commands = subprocess.check_output(["ps", "--ppid", str(raylet_pid), "-o", "args="], text=True)
        while "ray::_execute_job" not in worker_commands:
            worker_commands = subprocess.check_output(["ps", "--ppid", str(raylet_pid), "-o", "args="], text=True)
        cluster.remove_node(second_node, allow_graceful=False)
        driver.communicate(timeout=300)
    assert driver.returncode == os.EX_OK

    subprocess.run([*command, "local"], check=True)
    ray_results, local_results = (json.loads(Path(name, "results.json").read_text()) for name in ("ray", "local"))
    assert ray_results == local_results and len(local_results) == 8
    assert len(list(Path("ray").rglob("MaxEnt-GridSlope-v0.zip"))) == 8
