"""``sweep``: training of every run of a plan, and the summary of their results."""

import argparse
import gc
import importlib
import json
import sys
import tempfile
from collections import defaultdict
from dataclasses import asdict
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from sb3_maxent.atomic_files import open_atomically
from sb3_maxent.plotting.curves import Curve, align_curves, format_mean_with_interval, plot_curves
from sb3_maxent.validation.extras import require_optional_package
from sb3_maxent.zoo.logs import describe_differences, read_curve, read_protocol
from sb3_maxent.zoo.runner import ERROR_FILE, Job, Runner, is_finished
from sb3_maxent.zoo.sweep_plan import Run, plan_sweep
from sb3_maxent.zoo.tables import format_table


def run_sweep(args: argparse.Namespace) -> None:
    require_optional_package("rl_zoo3", "zoo")
    require_optional_package("matplotlib", "plot")
    runs = plan_sweep(args.file)
    directory = Path(args.log_folder or Path("logs") / "sweeps" / args.file.stem)
    pending = [run for run in runs if not is_finished(directory / run.name)]
    print(f"{len(runs)} runs, of which {len(runs) - len(pending)} are already in {directory}", flush=True)

    def print_status(name: str, error: str | None) -> None:
        print(f"done: {name}" if error is None else f"FAILED: {name}: {_extract_error_message(error)}", flush=True)

    results: dict[str, dict[str, float]] = {}
    read_bytes = cache(Path.read_bytes)  # One explorer is fine-tuned on many goals.
    with Runner(args.workers, args.ray_address) as runner:
        _check_runs(pending, runner)
        for is_finetuning in (False, True):
            jobs: dict[str, Job] = {}
            for run in runs:
                if run.is_finetuning == is_finetuning and (not run.explorer or run.explorer in results):
                    path = directory / f"{run.explorer}/{run.env.replace('/', '-')}.zip"
                    explorer_zip = read_bytes(path) if run.explorer and not is_finished(directory / run.name) else None
                    jobs[run.name] = partial(_call_in_worker, "train_run", run, explorer_zip)
            results |= runner.run(jobs, directory, print_status)[0]
    if results:
        _write_summary([run for run in runs if run.name in results], results, directory)
    if failure_count := len(runs) - len(results):
        raise SystemExit(f"{failure_count} of {len(runs)} runs have no result: see each {ERROR_FILE}, then run again.")


def _call_in_worker(function_name: str, *arguments: Any) -> Any:
    module_name = "sb3_maxent.zoo.sweep_jobs"
    if module_name not in sys.modules:
        # Garbage collection takes a sixth of the import time of torch.
        gc.disable()
        try:
            importlib.import_module(module_name)
            gc.freeze()
        finally:
            gc.enable()
    return getattr(sys.modules[module_name], function_name)(*arguments)


def _check_runs(runs: list[Run], runner: Runner) -> None:
    """Build each unique configuration in the workers, whose installed packages can differ from this process's."""
    unique_runs = list({repr((run.algo, run.env, run.entry)): run for run in runs}.values())
    # Repeat checks so that all workers import torch concurrently. A check is cheap compared with the import.
    unique_runs *= -(-min(runner.n_workers or 1, len(runs)) // max(len(unique_runs), 1))
    with tempfile.TemporaryDirectory() as temporary_directory:
        jobs = {str(index): partial(_call_in_worker, "check_run", run) for index, run in enumerate(unique_runs)}
        for index, error in sorted(runner.run(jobs, Path(temporary_directory))[1].items()):
            run, message = unique_runs[int(index)], _extract_error_message(error)
            raise ValueError(f"{run.label} on {run.env} cannot start, so nothing was trained. {message}")


def _extract_error_message(traceback: str) -> str:
    """Return the exception message, which follows the last indented line of ``traceback``."""
    lines = traceback.strip().splitlines()
    return " ".join(lines[max((i + 1 for i, line in enumerate(lines[:-1]) if line.startswith(" ")), default=0) :])


def _write_summary(runs: list[Run], results: dict[str, dict[str, float]], directory: Path) -> None:
    """Write tables and curves with intervals over seeds. A seed's goals share an explorer, and are averaged first."""
    groups: dict[tuple[bool, str, str], dict[int, list[Run]]] = defaultdict(lambda: defaultdict(list))
    for run in runs:
        groups[run.is_finetuning, run.env, run.label][run.seed].append(run)
    tables: dict[tuple[bool, str], list[dict[str, Any]]] = defaultdict(list)
    panels: dict[tuple[str, str], dict[str, list[Curve]]] = defaultdict(lambda: defaultdict(list))
    first_runs = {key: next(iter(seeds.values()))[0] for key, seeds in groups.items()}
    protocols = {key: read_protocol(directory / run.name) for key, run in first_runs.items()}
    for key, seeds in groups.items():
        is_finetuning, env, label = key
        differences = describe_differences(protocols[key], [protocols[k] for k in groups if k[:2] == key[:2]])
        title = "\n".join([env + ", goals" * is_finetuning, *differences])
        # The sweep's `evaluation` applies to the final scores, and not to the curves.
        caption = ", ".join(text for text in differences if text.partition("=")[0] not in first_runs[key].evaluation)
        scores = defaultdict(list)
        for seed_runs in seeds.values():
            metrics, curves = zip(*(read_curve(directory / run.name) for run in seed_runs), strict=True)
            x, values = align_curves(curves)
            panels[title, metrics[0]][label].append(Curve(x, values.mean(axis=0)))
            for name in results[seed_runs[0].name]:
                scores[name].append(np.mean([results[run.name][name] for run in seed_runs]))
        row = {"env": env, "start" if is_finetuning else "algorithm": label, "seeds": len(seeds)}
        row |= {"runs": sum(map(len, seeds.values()))} if is_finetuning else {}
        tables[is_finetuning, caption].append(
            row | {name: format_mean_with_interval(values) for name, values in scores.items()}
        )

    texts = [format_table(rows, caption).lstrip() for (_, caption), rows in tables.items()]
    text = "\n\n".join([*texts, "Means over seeds, with 95% t intervals."])
    records = [{**asdict(run), "folder": run.name, **results[run.name]} for run in runs]
    for name, contents in {"table.md": f"{text}\n", "results.json": json.dumps(records, indent=2)}.items():
        with open_atomically(directory / name) as file:
            file.write(contents.encode())
    plot_curves(panels, directory / "curves.png")
    print(f"\n{text}\nWrote table.md, results.json and curves.png in {directory}")
