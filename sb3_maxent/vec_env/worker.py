"""A shard of environments in another process."""

import io
import multiprocessing.util
import os
import pickle
import signal
import traceback
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from multiprocessing.connection import Connection
from typing import Any

import cloudpickle
import gymnasium as gym
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator
from loky.backend.context import get_context

from sb3_maxent.vec_env.shard import Shard

_CLOSE_TIMEOUT_SECONDS = 10
SINGLE_THREAD_ENVIRONMENT = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class Worker:
    """
    Unlike multiprocessing's, a loky process does not run the user's script again, so the script needs no main guard.

    :param make_env: builds each environment in the new process. The first result is sent once all are built.
    """

    def __init__(self, make_env: Callable[[], gym.Env], n_envs: int):
        context = get_context("loky")
        self._connection, child_connection = context.Pipe()
        arguments = child_connection, _serialize((_build_portable_registry(), make_env, n_envs))
        self._process = context.Process(target=_run_worker, args=arguments, daemon=True, env=SINGLE_THREAD_ENVIRONMENT)
        self._process.start()
        # At exit, multiprocessing sends SIGTERM to its daemons and waits for them. Closing the connection comes first.
        multiprocessing.util.Finalize(self, self._connection.close, exitpriority=0)
        child_connection.close()
        self.n_envs, self._request_count = n_envs, 0

    def send_request(self, method_name: str, *arguments: Any) -> None:
        """Start the shard's method ``method_name``, without waiting for its result."""
        self._request_count += 1
        try:
            self._connection.send_bytes(_serialize((self._request_count, method_name, arguments)))
        except ConnectionError as error:
            raise self._make_exit_error() from error

    def receive_result(self) -> Any:
        request_id = None
        # Ctrl-C or an error may have left earlier results unread.
        while request_id != self._request_count:
            try:
                request_id, result, error = pickle.loads(self._connection.recv_bytes())
            except (EOFError, ConnectionError) as connection_error:
                raise self._make_exit_error() from connection_error
        if error is not None:
            raise _restore_error(*error)
        return result

    def _make_exit_error(self) -> RuntimeError:
        self._process.join(1)
        return RuntimeError(
            f"A worker process ended with exit code {self._process.exitcode}: to debug the environment in this "
            "process, build it with make_env_batch(..., n_workers=1)."
        )

    def close(self) -> None:
        self._connection.close()
        self._process.join(_CLOSE_TIMEOUT_SECONDS)
        if self._process.is_alive():
            os.kill(self._process.pid, getattr(signal, "SIGKILL", signal.SIGTERM))


def _build_portable_registry() -> dict[str, EnvSpec]:
    """Return ``gym.registry`` with the entry points in ``__main__`` resolved, since a worker's ``__main__`` differs."""
    return {
        name: replace(spec, entry_point=load_env_creator(spec.entry_point))  # type: ignore[arg-type]
        if isinstance(spec.entry_point, str) and spec.entry_point.startswith("__main__:")
        else spec
        for name, spec in gym.registry.items()
    }


def _run_worker(connection: Connection, shard_payload: bytes) -> None:
    # The parent handles signals to the process group, and this process ends when the connection closes.
    for signal_number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(signal_number, signal.SIG_IGN)
    shard: Shard | None = None

    def build_shard() -> None:
        nonlocal shard
        with warnings.catch_warnings(action="ignore"):  # The parent's copies have already emitted these warnings.
            registry, make_env, n_envs = pickle.loads(shard_payload)
            gym.registry.update(registry)
            shard = Shard([make_env() for _ in range(n_envs)])

    try:
        connection.send_bytes(_run_request(0, build_shard))
        while True:
            request_id, method_name, arguments = pickle.loads(connection.recv_bytes())
            connection.send_bytes(_run_request(request_id, getattr(shard, method_name), *arguments))
    except (EOFError, ConnectionError):
        for env in shard.envs if shard else ():
            env.close()


def _run_request(request_id: int, function: Callable[..., Any], *arguments: Any) -> bytes:
    try:
        return _serialize((request_id, function(*arguments), None))
    except Exception as error:
        payload = b""
        with suppress(Exception):
            payload = _serialize(error)
        return _serialize((request_id, None, (payload, f"{type(error).__name__}: {error}", traceback.format_exc())))


def _restore_error(payload: bytes, message: str, traceback_text: str) -> Exception:
    """Return a worker's exception with its traceback, or a RuntimeError with its message if unpickling fails."""
    try:
        error = pickle.loads(payload)
    except Exception:
        error = RuntimeError(message)
    error.add_note(f"In a worker process:\n{traceback_text}")
    return error


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        # MuJoCo's infos hold many NumPy scalars, whose default reducer is several times slower.
        if isinstance(value, np.float64 | np.float32):
            return type(value), (float(value),)
        return super().reducer_override(value)


def _serialize(value: object) -> bytes:
    with io.BytesIO() as buffer:
        _Pickler(buffer).dump(value)
        return buffer.getvalue()
