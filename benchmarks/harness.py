"""Shared benchmark utilities: zoo config loading, worker processes, and Markdown tables in docs/."""

import argparse
import fcntl
import json
import multiprocessing
import re
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from stable_baselines3.common.utils import LinearSchedule

from sb3_maxent.zoo.entries import CONFIG_DIRECTORY, read_entry
from sb3_maxent.zoo.runner import Runner

ROOT = Path(__file__).parent.parent
RUN_DIRECTORY = ROOT / "runs" / "benchmarks"


def load_entry(name, env_id):
    return read_entry(str(CONFIG_DIRECTORY / f"{name}.yml"), env_id)


def load_config(name, env_id):
    """Return the constructor arguments in the ``env_id`` entry of zoo_configs/<name>.yml."""
    config = load_entry(name, env_id)
    for key in ("n_timesteps", "n_envs", "env_kwargs", "env_wrapper", "vec_env_wrapper"):
        config.pop(key, None)
    if isinstance(learning_rate := config.get("learning_rate"), str):
        config["learning_rate"] = LinearSchedule(float(learning_rate.removeprefix("lin_")), 0.0, 1.0)
    return config


def run_in_workers(function, jobs):
    """Return ``function(*job)`` for each job. The sweep runner uses one single-threaded process per core."""
    jobs_by_name = {str(index): lambda output_directory, job=job: function(*job) for index, job in enumerate(jobs)}
    with tempfile.TemporaryDirectory() as output_directory, Runner() as runner:
        results, errors = runner.run(jobs_by_name, Path(output_directory))
    if errors:
        raise RuntimeError("\n".join(errors.values()))
    return list(results.values())


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def get_peak_megabytes():
    """Return this process' peak resident memory from Linux's VmHWM, since child processes inherit ru_maxrss."""
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) / 1024


def time_call(function, *arguments):
    start_time = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start_time


def format_median_range(values, digits=2):
    """Format ``values`` as "median (minimum to maximum)"."""
    low, median, high = np.min(values), np.median(values), np.max(values)
    return f"{median:.{digits}f}" + (f" ({low:.{digits}f} to {high:.{digits}f})" if len(values) > 1 else "")


def format_verdict(is_met):
    return "met" if is_met else "**missed**"


def format_table(header, rows):
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in [header, ["---"] * len(header), *rows])


def run_parts(page, parts, description):
    """
    Measure the parts named on the command line, and rewrite their tables in docs/<page>.md.

    :param parts: for each name, a measurement function and a function that formats its result as Markdown
    """
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(parts)}; by default all")
    parser.add_argument("--redraw", action="store_true", help="use the saved measurements")
    arguments = parser.parse_args()
    if unknown_parts := set(arguments.parts) - set(parts):
        parser.error(f"unknown parts: {', '.join(unknown_parts)}. Choose from {', '.join(parts)}.")
    for name in arguments.parts or parts:
        measure, report = parts[name]
        result_path = ROOT / "benchmarks" / "results" / f"{name}.json"
        if not arguments.redraw:
            result_path.write_text(
                json.dumps(json.loads(json.dumps(measure()), parse_float=lambda x: round(float(x), 4)))
            )
        text = report(json.loads(result_path.read_text()))
        print(text, flush=True)
        replace_section(page, name, text)


@contextmanager
def update_results(name):
    """Yield the contents of results/<name>.json, and save them afterwards. A lock allows concurrent commands."""
    with (ROOT / "benchmarks" / "results" / f"{name}.json").open("r+") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield (results := json.load(file))
        Path(file.name).write_text(json.dumps(results, sort_keys=True) + "\n")


def replace_section(page, name, text):
    """Write ``text`` between the comments <!-- name --> and <!-- /name --> in docs/<page>.md."""
    page_path = ROOT / "docs" / f"{page}.md"
    prefix, start_marker, remainder = page_path.read_text().partition(f"<!-- {name} -->\n")
    _, end_marker, suffix = remainder.partition(f"<!-- /{name} -->")
    page_path.write_text(f"{prefix}{start_marker}{text}\n{end_marker}{suffix}")
