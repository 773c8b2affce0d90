"""The ``sb3-maxent`` command. Subcommands are imported on demand, so that ``--help`` does not load torch."""

import importlib
import os
import pkgutil
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path

import gymnasium as gym

from sb3_maxent.zoo.arguments import ZOO_COMMANDS, make_enjoy_parser, make_parser
from sb3_maxent.zoo.registration import register_with_zoo
from sb3_maxent.zoo.signals import interrupt_on_sigterm


def main(argv: Sequence[str] | None = None) -> None:
    sys.path.append(os.getcwd())  # As under `python train.py`, configs and --gym-packages can name local modules.
    try:
        with interrupt_on_sigterm() as received_sigterm:
            _run_command(list(sys.argv[1:] if argv is None else argv))
    except KeyboardInterrupt:
        print("Interrupted. Completed results are saved.", file=sys.stderr)
        raise SystemExit(128 + (signal.SIGTERM if received_sigterm.is_set() else signal.SIGINT)) from None
    except (ValueError, OSError, ModuleNotFoundError, gym.error.Error) as error:
        if isinstance(error, ValueError) and not _is_input_error(error):
            raise
        raise SystemExit(f"sb3-maxent: {error}") from None
    if received_sigterm.is_set():  # The zoo has caught the KeyboardInterrupt, and saved the model.
        raise SystemExit(128 + signal.SIGTERM)


def _is_input_error(error: ValueError) -> bool:
    """Whether a module that validates input raised ``error``. An error in the user's code needs its traceback."""
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    if (path := Path(frame.f_code.co_filename)).is_relative_to(Path(__file__).parents[1]):
        return True
    from stable_baselines3.common import base_class  # Loads torch.

    from sb3_maxent.zoo.entries import find_zoo_directory

    return find_zoo_directory() in path.parents or str(path) in (base_class.__file__, gym.envs.registration.__file__)


def _run_command(arguments: list[str]) -> None:
    is_enjoy_zip = arguments[:1] == ["enjoy"] and len(arguments) > 1 and not arguments[1].startswith("-")
    if arguments and arguments[0] in ZOO_COMMANDS and not is_enjoy_zip:
        register_with_zoo()
        return pkgutil.resolve_name(f"sb3_maxent.zoo.launch:run_zoo_{arguments[0]}")(arguments[1:])
    args = make_enjoy_parser().parse_args(arguments[1:]) if is_enjoy_zip else make_parser().parse_args(arguments)
    for package in getattr(args, "gym_packages", ()):
        importlib.import_module(package)
    if getattr(args, "needs_zoo", False):
        register_with_zoo()
    pkgutil.resolve_name(f"sb3_maxent.zoo.{args.handler}")(args)
