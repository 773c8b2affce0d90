"""Reading zips, and writing those that hold a JSON manifest."""

import io
import json
import os
import platform
import zipfile
import zlib
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from stable_baselines3.common.save_util import open_path

from sb3_maxent.atomic_files import PathOrFile, open_atomically

FORMAT_VERSION = 1
MANIFEST_NAME = "sb3_maxent.json"
EXPLORER_NAMES = ("Mepol", "AlphaMepol", "HMepol", "OffPolicyMepol", "EntropyPretrainer")
# An SB3 zip does not name its class. The first row whose attributes it has identifies it.
_IDENTIFYING_ATTRIBUTES = {
    "SnnSkills": {"n_skills"},
    "RecurrentTRPO": {"cg_max_steps", "freeze_encoder"},
    "RolloutTRPO": {"cg_max_steps", "_last_state"},
    "TRPO": {"cg_max_steps"},
    "PPO": {"clip_range_vf"},
}


def write_archive(path: PathOrFile, contents: io.BytesIO, manifest: dict[str, Any]) -> None:
    """Add ``manifest`` to the zip ``contents``, and write the result to ``path`` atomically."""
    versions = {"format_version": FORMAT_VERSION, "python_version": platform.python_version()}
    with zipfile.ZipFile(contents, "a") as archive:
        archive.writestr(MANIFEST_NAME, json.dumps(versions | manifest, allow_nan=False))
    with open_atomically(path, ".zip") as file:
        file.write(contents.getbuffer())


@contextmanager
def _report_damage(path: PathOrFile) -> Iterator[None]:
    try:
        yield
    except (zipfile.BadZipFile, zlib.error, json.JSONDecodeError, EOFError, KeyError, TypeError) as error:
        raise ValueError(f"{path} is truncated or damaged ({error}): copy it again, or use an earlier save.") from error


def read_zip(path: PathOrFile) -> io.BytesIO:
    """Read a zip into memory and verify its checksums. As in SB3, the suffix of ``path`` is optional."""
    if isinstance(path, str | os.PathLike):
        location = Path(f"{path}.zip") if Path(path).is_dir() else Path(path)
        with open_path(location, "r", suffix=None if location.suffix == ".zip" else "zip") as file:
            contents = io.BytesIO(file.read())
    else:
        path.seek(0)
        contents = io.BytesIO(path.read())
    with _report_damage(path), zipfile.ZipFile(contents) as archive:
        if (damaged_member := archive.testzip()) is not None:
            raise zipfile.BadZipFile(f"bad checksum of {damaged_member}")
    return contents


def read_json_member(path: PathOrFile, contents: io.BytesIO, member_name: str) -> dict[str, Any]:
    with _report_damage(path), zipfile.ZipFile(contents) as archive:
        return {**json.loads(archive.read(member_name))}


def identify_algorithm(path: PathOrFile, contents: io.BytesIO) -> str | None:
    """The name of the class that saved the zip ``contents``, or None if that is unknown."""
    if MANIFEST_NAME in zipfile.ZipFile(contents).namelist():
        name = read_json_member(path, contents, MANIFEST_NAME).get("algorithm")
        if name not in (*EXPLORER_NAMES, "Hierarchy", "SequentialTransfer"):
            raise ValueError(f"{path} names the algorithm {name!r:.40}: it is damaged, or from a newer release.")
        return name
    attribute_names = read_json_member(path, contents, "data").keys()
    return next((name for name, required in _IDENTIFYING_ATTRIBUTES.items() if required <= attribute_names), None)


def read_archive(path: PathOrFile, algorithm_names: Collection[str]) -> tuple[dict[str, Any], io.BytesIO]:
    """
    Return the manifest and the whole zip. Nothing is unpickled.

    :param algorithm_names: the classes whose zips the caller accepts
    """
    contents = read_zip(path)
    if MANIFEST_NAME in zipfile.ZipFile(contents).namelist():
        manifest = read_json_member(path, contents, MANIFEST_NAME)
        if (version := manifest.get("format_version")) != FORMAT_VERSION:
            raise ValueError(f"{path} has format version {version!r}; this release reads {FORMAT_VERSION}: upgrade it.")
        if manifest.get("algorithm") in tuple(algorithm_names):
            return manifest, contents
    expected_name = "an explorer" if algorithm_names == EXPLORER_NAMES else " or ".join(algorithm_names)
    raise ValueError(describe_wrong_algorithm(path, contents, expected_name))


def describe_wrong_algorithm(path: PathOrFile, contents: io.BytesIO, expected_name: str) -> str:
    name = identify_algorithm(path, contents)
    loader = "its own algorithm's load()" if name is None else f"{name}.load({str(path)!r})"
    return f"{path} was not saved by {expected_name}: if you trust it, open it with {loader}, and use that model."
