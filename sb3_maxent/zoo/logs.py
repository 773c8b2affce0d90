"""Learning curves from the zoo's log directories."""

import argparse
import json
import re
import zipfile
from pathlib import Path

import numpy as np

from sb3_maxent.plotting.curves import Curve, plot_curves

_EVALUATIONS_FILE, _MANIFEST_FILE = "evaluations.npz", "sb3_maxent.json"
_METRIC_NAMES = {"entropy": "entropy", "mutual_information": "mutual information", "ep_lengths": "mean reward"}


def read_curve(run_path: Path) -> tuple[str, Curve]:
    """Return the name of the run's evaluation metric, and its curve."""
    with np.load(run_path / _EVALUATIONS_FILE) as arrays:
        metric = next((name for key, name in _METRIC_NAMES.items() if key in arrays), "score")
        return metric, Curve(arrays["timesteps"], arrays.get("entropy", arrays["results"]).mean(axis=1))


def read_protocol(run_path: Path) -> dict[str, str]:
    """Return the evaluation arguments of the run that differ from their defaults, as text."""
    with np.load(run_path / _EVALUATIONS_FILE) as arrays:
        if "protocol" in arrays:
            return json.loads(arrays["protocol"].item())
        if "entropy" not in arrays or not (run_path / "best_model.zip").exists():
            return {}
    # In a run directory of 0.3.0, only the explorer's manifest has them.
    with zipfile.ZipFile(run_path / "best_model.zip") as archive:
        manifest = json.loads(archive.read(_MANIFEST_FILE)) if _MANIFEST_FILE in archive.namelist() else {}
    values = {name: manifest.get("hyperparameters", {}).get(name) for name in ("entropy_features", "trajectory_length")}
    return {name: json.dumps(value) for name, value in values.items() if value is not None}


def describe_differences(protocol: dict[str, str], protocols: list[dict[str, str]]) -> list[str]:
    """Format the entries of ``protocol`` as "name=value", for the names on which any of ``protocols`` differs."""
    names = {name for other in protocols for name, _ in other.items() ^ protocol.items()}
    return [f"{name}={protocol.get(name, 'default')}" for name in sorted(names)]


def plot_runs(args: argparse.Namespace) -> None:
    """Plot a panel for each environment and evaluation protocol, and a line for each parent directory of runs."""
    runs_by_panel: dict[tuple[str, str], list[tuple[str, Curve, dict[str, str]]]] = {}
    for directory in map(Path, args.directories):
        paths = sorted(path.parent for path in directory.rglob(_EVALUATIONS_FILE) if path.parent.name[:1] != ".")
        if not paths:
            raise FileNotFoundError(f"No {_EVALUATIONS_FILE} under {directory}: pass a log directory, such as logs.")
        for run_path in paths:
            metric, curve = read_curve(run_path)
            env_name = re.sub(r"_\d+(_[-\w]+)?$", "", run_path.name)
            is_nested = len(args.directories) == 1 and directory not in (run_path, run_path.parent)
            method = (run_path.parent.relative_to(directory) if is_nested else run_path.parent).as_posix()
            runs_by_panel.setdefault((env_name, metric), []).append((method, curve, read_protocol(run_path)))
    panels: dict[tuple[str, str], dict[str, list[Curve]]] = {}
    for (env_name, metric), entries in runs_by_panel.items():
        protocols = [protocol for *_, protocol in entries]
        for method, curve, protocol in entries:
            title = "\n".join([env_name, *describe_differences(protocol, protocols)])
            panels.setdefault((title, metric), {}).setdefault(method, []).append(curve)
    plot_curves(panels, args.output)
    print(f"Wrote {args.output}")
