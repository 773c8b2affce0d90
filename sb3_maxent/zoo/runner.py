"""Execution of independent jobs on local processes or a Ray cluster. Completed jobs are stored and not repeated."""

import json
import os
import shutil
import signal
import tempfile
import traceback
import uuid
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import AbstractContextManager
from functools import partial
from pathlib import Path
from typing import Any

import loky

from sb3_maxent.atomic_files import open_atomically
from sb3_maxent.validation.extras import import_optional_module
from sb3_maxent.vec_env.worker import SINGLE_THREAD_ENVIRONMENT

# Receives an empty output directory, and returns a JSON-serializable value.
Job = Callable[[Path], Any]
RESULT_FILE, ERROR_FILE = "result.json", "error.txt"
_Files = dict[str, bytes]
_RAY_RETRIES = 3
_IGNORE_SIGINT = {"initializer": signal.signal, "initargs": (signal.SIGINT, signal.SIG_IGN)}
_create_pool = partial(loky.ProcessPoolExecutor, 1, env=SINGLE_THREAD_ENVIRONMENT, **_IGNORE_SIGINT)


class Runner(AbstractContextManager["Runner"]):
    """
    A context manager that runs jobs. Each job has one thread, so its result does not depend on ``n_workers``.

    :param n_workers: concurrent jobs; by default the number of cores of this machine or of the cluster
    :param address: of a Ray cluster
    """

    def __init__(self, n_workers: int | None = None, address: str | None = None):
        self.n_workers = n_workers or (loky.cpu_count() if address is None else None)
        self._workers = _LocalWorkers(self.n_workers or 1) if address is None else _RayWorkers(n_workers, address)

    def __exit__(self, *exception_info: object) -> None:
        self._workers.close()

    def run(
        self, jobs: Mapping[str, Job], directory: Path, report: Callable[[str, str | None], None] = lambda *_: None
    ) -> tuple[dict[str, Any], dict[str, str]]:
        """
        Run the jobs that have no result in ``directory / name`` yet, and store their files there.

        :param report: called with the name and the error, if any, of each job when it ends
        :return: the result of each completed job, in the order of ``jobs``, and the error of each failed job
        """
        errors = {}
        for name, files in self._workers.run({n: job for n, job in jobs.items() if not is_finished(directory / n)}):
            _store_files(files, directory / name)
            if not is_finished(directory / name):
                errors[name] = files.get(ERROR_FILE, b"A concurrent sweep stored a failed attempt.").decode()
            report(name, errors.get(name))
        result_paths = {name: directory / name / RESULT_FILE for name in jobs if name not in errors}
        return {name: json.loads(path.read_bytes()) for name, path in result_paths.items()}, errors


def is_finished(job_directory: Path) -> bool:
    return (job_directory / RESULT_FILE).exists()


def _execute_job(job: Job) -> _Files:
    """Return the job's files as bytes, so that the machines need no shared file system."""
    with tempfile.TemporaryDirectory() as directory:
        try:
            outcome = {RESULT_FILE: json.dumps(job(Path(directory)), default=lambda array: array.tolist()).encode()}
        except (Exception, SystemExit):
            outcome = {ERROR_FILE: traceback.format_exc().encode()}
        paths = filter(Path.is_file, Path(directory).rglob("*"))
        return {path.relative_to(directory).as_posix(): path.read_bytes() for path in paths} | outcome


def _store_files(files: _Files, directory: Path) -> None:
    """Create ``directory`` atomically. It replaces a failed attempt, but never another sweep's result."""
    temporary_directory = directory.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        for name, contents in files.items():
            with open_atomically(temporary_directory / name) as file:
                file.write(contents)
        if (directory / ERROR_FILE).exists():
            shutil.rmtree(directory, ignore_errors=True)
        temporary_directory.rename(directory)
    except OSError:
        if not is_finished(directory) and not (directory / ERROR_FILE).exists():
            raise
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


class _LocalWorkers:
    """One pool per process, since a worker crash fails every job of its pool."""

    def __init__(self, n_workers: int):
        self._pools = [_create_pool() for _ in range(n_workers)]

    def run(self, jobs: dict[str, Job]) -> Iterator[tuple[str, _Files]]:
        pending, idle_indices, running = list(jobs), [*range(len(self._pools))], dict[Future, tuple[str, int]]()
        while pending or running:
            while pending and idle_indices:
                name, pool_index = pending.pop(0), idle_indices.pop()
                running[self._pools[pool_index].submit(_execute_job, jobs[name])] = name, pool_index
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                name, pool_index = running.pop(future)
                idle_indices.append(pool_index)
                if (error := future.exception()) is not None:
                    self._pools[pool_index].shutdown(kill_workers=True)
                    self._pools[pool_index] = _create_pool()
                yield name, future.result() if error is None else {ERROR_FILE: f"{error!r}\n".encode()}

    def close(self) -> None:
        for pool in self._pools:
            pool.shutdown(kill_workers=True)


class _RayWorkers:
    def __init__(self, n_workers: int | None, address: str):
        os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
        self._ray, self._n_workers = import_optional_module("ray", "ray"), n_workers
        self._ray.init(address, log_to_driver=False)
        # Ray retries a job if its process or its node fails, and limits a job with num_cpus=1 to one thread.
        self._execute_job = self._ray.remote(num_cpus=1, max_retries=_RAY_RETRIES)(_execute_job)

    def run(self, jobs: dict[str, Job]) -> Iterator[tuple[str, _Files]]:
        pending, running = list(jobs), dict[Any, str]()
        while pending or running:
            while pending and len(running) < (self._n_workers or len(jobs)):
                name = pending.pop(0)
                running[self._execute_job.remote(jobs[name])] = name
            [reference], _ = self._ray.wait(list(running))
            try:
                files = self._ray.get(reference)
            except self._ray.exceptions.RayError as error:
                files = {ERROR_FILE: f"{error}\n".encode()}
            yield running.pop(reference), files

    def close(self) -> None:
        self._ray.shutdown()
