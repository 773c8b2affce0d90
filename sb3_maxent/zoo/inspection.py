"""The commands that run a saved model: ``evaluate``, ``enjoy`` for a zip, and ``plot`` other than ``curves``."""

import argparse
import json
import sys
from collections.abc import Callable
from contextlib import closing, redirect_stdout
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from stable_baselines3.common.utils import set_random_seed
from stable_baselines3.common.vec_env import VecEnv

import sb3_maxent
from sb3_maxent.rollout.actors import make_actor
from sb3_maxent.rollout.collection import Decision, RolloutState, collect_rollout
from sb3_maxent.serialization.archive import identify_algorithm, read_zip
from sb3_maxent.serialization.manifest import describe_value
from sb3_maxent.vec_env.conversion import CPU, convert_to_tensor_env, convert_to_vec_env
from sb3_maxent.vec_env.tensor_env import StepResult
from sb3_maxent.zoo.name_validation import check_names
from sb3_maxent.zoo.tables import format_table

_MAX_ENVS = 50
_RANDOM = "random"
# An explorer has its own value of each. Results are comparable only if all models are measured with the same values.
_PROTOCOL_ARGUMENTS = ("entropy_features", "trajectory_length", "alpha")


class _ModelSource(NamedTuple):
    """
    :param model: None for random actions
    :param make_env: takes the number of environments, and arguments for them
    """

    model: Any
    env_id: str
    make_env: Callable[..., VecEnv]


def _load_source(name: str, args: argparse.Namespace) -> _ModelSource:
    """:param name: a run directory, the zip of an explorer or a ``Hierarchy``, or "random\""""
    if name != _RANDOM and Path(name).is_dir():
        if args.env is not None:
            raise ValueError(f"The run {name} has its own environment: to use --env {args.env}, name the run's zip.")
        sb3_maxent.register_with_zoo()
        from sb3_maxent.zoo.saved_runs import SavedRun  # Imports the zoo, which zips do not need.

        run = SavedRun(Path(name))
        return _ModelSource(run.load_model(), run.env_id, run.make_env)
    model: Any = None
    if name != _RANDOM:
        is_hierarchy = identify_algorithm(name, read_zip(name)) == "Hierarchy"
        model = sb3_maxent.Hierarchy.load(name, unpickle=False) if is_hierarchy else sb3_maxent.load_explorer(name)
    if args.env is None:
        raise ValueError(f"{name} names no environment: pass --env, or a run directory.")
    check_names([args.env], gym.registry, "environment")
    return _ModelSource(model, args.env, partial(sb3_maxent.make_env_batch, args.env))


def _open_env(source: _ModelSource, args: argparse.Namespace, n_envs: int, **env_kwargs: Any) -> closing[VecEnv]:
    with redirect_stdout(sys.stderr):  # The zoo's messages would corrupt --json.
        return closing(source.make_env(min(n_envs, _MAX_ENVS), **env_kwargs | args.env_kwargs))


def _get_sampling_arguments(args: argparse.Namespace) -> dict[str, Any]:
    features = args.entropy_features and [int(f) if f.lstrip("-").isdigit() else f for f in args.entropy_features]
    arguments = {name: getattr(args, name) for name in ("trajectory_length", "deterministic", "seed")}
    return arguments | {"entropy_features": features}


def evaluate_models(args: argparse.Namespace) -> None:
    sources = {name: _load_source(name, args) for name in args.models if name != _RANDOM}
    if _RANDOM in args.models:
        last_source = next(reversed(sources.values()), None) or _load_source(_RANDOM, args)
        sources[_RANDOM] = last_source._replace(model=None)
    env_ids = dict.fromkeys(source.env_id for source in sources.values())
    tables = {env_id: _evaluate_on_env(env_id, sources, args) for env_id in env_ids}
    if args.json:
        print(json.dumps([row for rows in tables.values() for row in rows], indent=2))
        return
    for env_id, rows in tables.items():
        for row in rows:
            members, constant_features = row.pop("by_member"), row.pop("constant_features")
            row["coverage"] = f"{row['coverage']:.0%}"
            row |= {f"member {name}": value for name, value in members.items() if len(members) > 1}
            row |= {"constant features": " ".join(map(str, constant_features))} if constant_features else {}
        print(format_table(rows, env_id if len(tables) > 1 else ""))


def _evaluate_on_env(env_id: str, sources: dict[str, _ModelSource], args: argparse.Namespace) -> list[dict[str, Any]]:
    """Evaluate the models of ``env_id``. Omitted ``_PROTOCOL_ARGUMENTS`` are taken from the last explorer."""
    sources = {name: source for name, source in sources.items() if source.env_id == env_id}
    arguments = _get_sampling_arguments(args) | {"alpha": args.alpha, "k": args.k}
    for argument_name in _PROTOCOL_ARGUMENTS:
        models = {name: source.model for name, source in sources.items() if hasattr(source.model, argument_name)}
        if arguments[argument_name] is None and models:
            *_, (last_name, last_model) = models.items()
            value = arguments[argument_name] = getattr(last_model, argument_name)
            if len({describe_value(getattr(model, argument_name)) for model in models.values()}) > 1:
                print(f"All models are measured with the {argument_name} of {last_name}: {value}", file=sys.stderr)
            for model in models.values():
                setattr(model, argument_name, value)  # A value of None would select each model's own.

    rows = []
    for name, source in sources.items():
        with _open_env(source, args, args.n_groups * args.group_size) as env:
            result = sb3_maxent.evaluate_exploration(source.model, env, args.n_groups, args.group_size, **arguments)
        row = {"model": name, **asdict(result)}
        member_names = row.pop("member_names")
        rows.append(row | {"by_member": {member_names[member]: value for member, value in result.by_member.items()}})
    return rows


def enjoy_model(args: argparse.Namespace) -> None:
    source = _load_source(args.model, args)
    set_random_seed(args.seed)
    with _open_env(source, args, 1, **({} if args.no_render else {"render_mode": "human"})) as env:
        tensor_env, returns = convert_to_tensor_env(convert_to_vec_env(env), CPU), []

        def print_episode(decision: Decision, step: StepResult) -> bool:
            if (episode := step.infos[0].get("episode")) is not None:
                returns.append(episode["r"])
                print(f"Episode Reward: {episode['r']:.2f}\nEpisode Length {episode['l']}")
            return True

        actor = make_actor(source.model, env.action_space, args.deterministic)
        state = RolloutState.from_reset(tensor_env, args.seed)
        collect_rollout(tensor_env, actor, state, args.n_timesteps, args.seed, print_episode)
    if returns:
        print(f"{len(returns)} Episodes\nMean reward: {np.mean(returns):.2f} +/- {np.std(returns):.2f}")


def plot_model(args: argparse.Namespace) -> None:
    source, arguments = _load_source(args.model, args), _get_sampling_arguments(args)
    if args.kind == "rollout":
        del arguments["entropy_features"]
        with _open_env(source, args, 1, render_mode="rgb_array") as env:
            sb3_maxent.animate_rollout(source.model, env, args.output, **arguments)
    else:
        plot = sb3_maxent.plot_visitation if args.kind == "heatmap" else sb3_maxent.plot_trajectories
        with _open_env(source, args, args.n_trajectories) as env:
            plot(source.model, env, args.output, args.n_trajectories, **arguments)
    print(f"Wrote {args.output}")
