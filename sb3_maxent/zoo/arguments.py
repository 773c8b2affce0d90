"""Argument parsers. A flag that has an equivalent in the zoo uses the zoo's name."""

import ast
from argparse import Action, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import suppress
from pathlib import Path
from typing import Any

# These take the zoo's own flags.
ZOO_COMMANDS = {
    "train": "train from a YAML entry, through RL Zoo",
    "enjoy": "watch a run through RL Zoo, or with `enjoy ZIP` a Hierarchy or an explorer",
}
_COUNT_HELP = "per member (default: %(default)s)"
_MODEL_HELP = 'the zip of an explorer or a Hierarchy, a run directory, or "random"'


class _KeyValueAction(Action):
    def __call__(self, parser: ArgumentParser, namespace: Namespace, values: Any, option_string: Any = None) -> None:
        pairs = dict(getattr(namespace, self.dest))
        for key, separator, text in (value.partition(":") for value in values):
            if not (separator and text):
                parser.error(f"{option_string} {key!r}: write key:value, with no space")
            try:
                pairs[key] = ast.literal_eval({"true": "True", "false": "False"}.get(text, text))
            except (ValueError, SyntaxError):
                pairs[key] = text
        setattr(namespace, self.dest, pairs)


_KEY_VALUE_OPTIONS: dict[str, Any] = {"nargs": "+", "action": _KeyValueAction, "default": {}, "metavar": "KEY:VALUE"}


def _parse_count(text: str) -> int:
    with suppress(ValueError):
        if (number := float(text)) >= 1 and number.is_integer():
            return int(number)
    raise ArgumentTypeError(f"{text!r}: use an integer of at least 1, such as 200000 or 2e5")


def make_parser() -> ArgumentParser:
    parser = ArgumentParser("sb3-maxent", description="Reward-free pre-training and transfer for SB3.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in ZOO_COMMANDS.items():
        commands.add_parser(name, help=summary)
    _add_evaluate_arguments(commands.add_parser("evaluate", help="measure how well models explore"))
    _add_finetune_arguments(commands.add_parser("finetune", help="train an explorer on a task's reward"))
    _add_sweep_arguments(commands.add_parser("sweep", help="run algorithms × environments × seeds × goals"))
    _add_plot_arguments(commands.add_parser("plot", help="draw learning curves, heatmaps, trajectories or a rollout"))
    return parser


def make_enjoy_parser() -> ArgumentParser:
    """For ``enjoy ZIP``. Without a zip, ``enjoy`` takes the zoo's flags."""
    parser = ArgumentParser("sb3-maxent enjoy")
    parser.add_argument("model", help=_MODEL_HELP)
    _add_rollout_arguments(parser, "inspection:enjoy_model")
    parser.add_argument("-n", "--n-timesteps", type=_parse_count, default=1000)
    parser.add_argument("--no-render", action="store_true")
    return parser


def _add_env_arguments(parser: ArgumentParser, required: bool) -> None:
    parser.add_argument("--env", required=required, help="environment id")
    parser.add_argument("--env-kwargs", help="arguments of the environment", **_KEY_VALUE_OPTIONS)
    parser.add_argument("--gym-packages", nargs="+", default=[], metavar="MODULE", help="that register environments")


def _add_rollout_arguments(parser: ArgumentParser, handler: str) -> None:
    _add_env_arguments(parser, required=False)
    parser.add_argument("--deterministic", action="store_true", help="take the most likely actions")
    parser.add_argument("--seed", type=int, default=0)
    parser.set_defaults(handler=handler)


def _add_sampling_arguments(parser: ArgumentParser, handler: str) -> None:
    _add_rollout_arguments(parser, handler)
    parser.add_argument("--entropy-features", nargs="+", metavar="FEATURE", help="indices, keys or info:KEY")
    parser.add_argument("--trajectory-length", type=_parse_count, help="default: the explorer's, or the episode limit")


def _add_evaluate_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("models", nargs="+", metavar="MODEL", help=_MODEL_HELP)
    _add_sampling_arguments(parser, "inspection:evaluate_models")
    parser.add_argument("--n-groups", type=_parse_count, default=20, help=_COUNT_HELP)
    parser.add_argument("--group-size", type=_parse_count, default=5, help="trajectories in a group (default: 5)")
    parser.add_argument("-k", type=_parse_count, default=30, help="the rank of the nearest neighbor (default: 30)")
    parser.add_argument("--alpha", type=float, help="the tail probability of the CVaR")
    parser.add_argument("--json", action="store_true", help="print JSON instead of a table")


def _add_finetune_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("explorer", help="an explorer's zip")
    _add_env_arguments(parser, required=True)
    parser.add_argument("--algo", default="trpo", help="trpo (the default), ppo, ppo_lstm, sac, td3 or dqn")
    parser.add_argument("--scratch", action="store_true", help="also train from scratch, with the same settings")
    parser.add_argument("-conf", "--conf-file", help="with an entry for the task, or a default one")
    parser.add_argument("-params", "--hyperparams", help="override keys of the entry", **_KEY_VALUE_OPTIONS)
    parser.add_argument("-n", "--n-timesteps", type=_parse_count, help="overrides the entry's value")
    parser.add_argument("-f", "--log-folder", default="logs")
    parser.add_argument("-tb", "--tensorboard-log", default="")
    parser.add_argument("--eval-episodes", type=_parse_count, default=20)
    parser.add_argument("--seed", type=int)
    parser.add_argument("--device", default="auto")
    parser.add_argument("--verbose", type=int, default=1)
    parser.add_argument("-P", "--progress", action="store_true", help="show a progress bar")
    parser.set_defaults(handler="launch:finetune_explorer", needs_zoo=True)


def _add_sweep_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="the sweep's YAML file")
    parser.add_argument("-f", "--log-folder", help="by default logs/sweeps/<the file's name>")
    parser.add_argument("--workers", type=_parse_count, help="concurrent runs; by default the number of cores")
    parser.add_argument("--ray-address", help='of a Ray cluster: "auto", HOST:PORT or ray://HOST:PORT')
    parser.set_defaults(handler="sweep:run_sweep")


def _add_plot_arguments(parser: ArgumentParser) -> None:
    subparsers = parser.add_subparsers(dest="kind", required=True)
    curves_parser = subparsers.add_parser("curves", help="evaluations over training, with 95%% intervals over runs")
    curves_parser.add_argument("directories", nargs="+", metavar="FOLDER", help="searched for runs")
    curves_parser.add_argument("-o", "--output", default="curves.png")
    curves_parser.set_defaults(handler="logs:plot_runs")
    for name, summary, suffix, count in [
        ("heatmap", "a model's state visitation", "png", 100),
        ("trajectories", "a line for each episode", "png", 5),
        ("rollout", "an animation of the environment", "gif", None),
    ]:
        subparser = subparsers.add_parser(name, help=summary)
        subparser.add_argument("model", help=_MODEL_HELP)
        subparser.add_argument("-o", "--output", default=f"{name}.{suffix}")
        if count is not None:
            subparser.add_argument("--n-trajectories", type=_parse_count, default=count, help=_COUNT_HELP)
        _add_sampling_arguments(subparser, "inspection:plot_model")
