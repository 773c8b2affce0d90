"""
Reward-free exploration with default arguments: python -m benchmarks.hard_exploration COLUMN [TASK ...]

Each run is a new process with one thread. Results are added to benchmarks/results/hard_exploration.json, and the table
in docs/hard_exploration.md is rewritten. MiniGrid and PointMaze need the packages minigrid and gymnasium-robotics.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks import exploration_tasks
from benchmarks.harness import format_median_range, format_table, replace_section, update_results

# Each column's algorithm. The last needs --python.
COLUMNS = {"random": "random", "Mepol": "Mepol", "HMepol": "HMepol", "0.3.0": "HMepol"}


def run_in_process(python, task_name, algorithm, seed):
    # -P keeps the script's directory off the module search path, and the working directory is outside the checkout.
    command = [python, "-P", exploration_tasks.__file__, task_name, algorithm, str(seed)]
    with tempfile.TemporaryDirectory() as directory:
        variables = os.environ | {"OMP_NUM_THREADS": "1"}
        output = subprocess.run(command, cwd=directory, env=variables, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(output.stdout.splitlines()[-1])


def format_results(results):
    rows, columns = [], [column for column in COLUMNS if any(column in runs for runs in results.values())]
    for name, task in exploration_tasks.TASKS.items():
        runs = {column: list(results.get(name, {}).get(column, {}).values()) for column in columns}
        if not runs.get("Mepol"):
            continue
        unit, digits = exploration_tasks.UNITS[task.measure]
        cells = [
            f"{format_median_range([run['score'] for run in column_runs], digits)}, n = {len(column_runs)}"
            if column_runs
            else "not run"
            for column_runs in runs.values()
        ]
        seconds = f"{np.median([run['wall_seconds'] for run in runs['Mepol']]):.0f}"
        rows.append([name, f"{task.step_count:,}", unit, cells[0].removesuffix(", n = 1"), *cells[1:], seconds])
    return format_table(["task", "steps", "score", *columns, "Mepol's seconds"], rows)


def record_result(task_name, column, seed, result):
    with update_results("hard_exploration") as results:
        results.setdefault(task_name, {}).setdefault(column, {})[str(seed)] = result
        replace_section("hard_exploration", "results", format_results(results))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("column", choices=COLUMNS)
    parser.add_argument("tasks", nargs="*", choices=list(exploration_tasks.TASKS), help="by default all")
    parser.add_argument("--seeds", type=int, nargs="+", default=range(5))
    parser.add_argument("--python", default=sys.executable, help="the interpreter of the version to measure")
    arguments = parser.parse_args()
    for task_name in arguments.tasks or exploration_tasks.TASKS:
        for seed in arguments.seeds:
            result = run_in_process(str(Path(arguments.python).absolute()), task_name, COLUMNS[arguments.column], seed)
            print(task_name, arguments.column, seed, result, flush=True)
            record_result(task_name, arguments.column, seed, result)
