"""Measure pre-training's entropies, speed and memory, and write them into docs/pretraining_results.md."""

import numpy as np

import sb3_maxent
from benchmarks import pretraining_speed
from benchmarks.harness import (
    format_median_range,
    format_table,
    format_verdict,
    get_peak_megabytes,
    load_config,
    run_in_workers,
    run_parts,
)

SEEDS = range(5)
# Algorithm, environment name, steps in millions, whether the zoo config is used, and the target entropies.
CASES = [
    ("HMepol", "GridSlope", 1, False, {"weighted": 1.10, "north": 0.95}),
    ("HMepol", "GridSlope", 10, True, {"south": 1.18, "north": 1.15}),
    ("HMepol", "MultiGrid", 1, False, {"weighted": 1.00}),
    ("HMepol", "MultiGrid", 10, True, {"weighted": 1.06}),
    ("HMepol", "Corridor", 5, True, {"clockwise": 1.18, "counterclockwise": 1.18}),
    ("Mepol", "GridSlope", 5, True, {"weighted": 0.95, "worst": None}),
    ("AlphaMepol", "GridSlope", 5, True, {"worst": 0.70}),
    ("Mepol", "FourRooms", 2.4, True, {"weighted": 4.40}),
    ("Mepol", "FourRooms", 10, True, {"weighted": 4.52}),
]


def run_case(case_index, seed):
    name, env_name, million_steps, uses_zoo_config, _ = CASES[case_index]
    env_id = f"MaxEnt/{env_name}-v0"
    config = load_config(name.lower(), env_id) if uses_zoo_config else {}
    model = getattr(sb3_maxent, name)("MlpPolicy", env_id, seed=seed, **config)
    model.learn(int(million_steps * 1e6))
    evaluation_kwargs = pretraining_speed.FOUR_ROOMS_EVALUATION_KWARGS if env_name == "FourRooms" else {}
    result = sb3_maxent.evaluate_exploration(model, env_id, seed=1000 + seed, **evaluation_kwargs)
    return {
        **{result.member_names[member]: entropy for member, entropy in result.by_member.items()},
        "weighted": result.entropy, "worst": result.worst, "coverage": result.coverage,
        "steps": model.num_timesteps, "megabytes": get_peak_megabytes(),
    }  # fmt: skip


def measure_entropies():
    runs = run_in_workers(run_case, [(case_index, seed) for case_index in range(len(CASES)) for seed in SEEDS])
    return [runs[start_index : start_index + len(SEEDS)] for start_index in range(0, len(runs), len(SEEDS))]


def report_entropies(results):
    rows, worst_entropies = [], {}
    for (name, env_name, million_steps, uses_zoo_config, targets), runs in zip(CASES, results, strict=True):
        values = {key: [run[key] for run in runs] for key in runs[0]}
        worst_entropies[name, env_name] = np.median(values["worst"])
        label = f"{name}, {env_name}, {million_steps}M" + ("" if uses_zoo_config else ", defaults")
        coverage_cells = [f"{np.median(values['coverage']):.0%}"]
        for key, target in targets.items():
            target_cell = "" if target is None else f"{target:.2f}, {format_verdict(np.median(values[key]) >= target)}"
            rows.append([label, key, format_median_range(values[key], 3), target_cell, *coverage_cells])
            label, coverage_cells = "", [""]
    is_above = worst_entropies["AlphaMepol", "GridSlope"] > worst_entropies["Mepol", "GridSlope"]
    peak_memory = max(run["megabytes"] for runs in results for run in runs)
    return (
        format_table(["run", "member", "entropy", "target", "coverage"], rows)
        + f"\n\nAlphaMepol's worst member above Mepol's: {format_verdict(is_above)}. "
        + f"Peak memory of any run: {peak_memory:.0f} MB (under 1 GB: {format_verdict(peak_memory < 1000)})."
    )


if __name__ == "__main__":
    parts = {"entropies": (measure_entropies, report_entropies), **pretraining_speed.PARTS}
    run_parts("pretraining_results", parts, __doc__)
