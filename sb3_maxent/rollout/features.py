"""Selecting the features of a state whose entropy is measured."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, cast

import numpy as np
import torch as th
from gymnasium import spaces
from stable_baselines3.common.preprocessing import is_image_space

from sb3_maxent.rollout.embedding import RandomEmbedding
from sb3_maxent.spaces.checks import check_spaces_supported
from sb3_maxent.spaces.codes import can_hold_codes, find_continuous_channels
from sb3_maxent.spaces.observations import Observations, convert_to_arrays, get_observation_parts, map_observations
from sb3_maxent.vec_env.tensor_env import Info

Indices = int | Sequence[int] | slice | np.ndarray
FeatureSpec = Indices | str | Sequence[str] | Mapping[str, Indices | None] | Callable[[Any], Any] | None
_INFO_PREFIX = "info:"


class _Source(NamedTuple):
    read: Callable[[Any, Sequence[Info]], th.Tensor]
    is_categorical: bool = False
    bounds: np.ndarray | None = None
    image_space: spaces.Box | None = None
    info_key: str | None = None


class EntropyFeatures:
    """
    :param spec: None for the whole observation; indices into the flattened observation; keys of a Dict observation,
        or a dict from keys to indices; ``"info:<key>"`` for a value in ``info``; or a function from a batch of
        observations to an array of shape (n, d)
    :param argument: the name under which the user gave ``spec``, for errors
    :param embed_images: whether pictures are replaced by their ``RandomEmbedding``. Grids of codes never are.
    :ivar image_shape: if the features are the entries of one image
    :ivar first_image: the first column and the shape of the first image among the features; known after the first call
    :ivar is_categorical: (d,) which features are labels with no order; known after the first call
    :ivar is_integer: (d,) which features have an integer or boolean dtype; likewise
    """

    def __init__(
        self, space: spaces.Space, spec: FeatureSpec, argument: str = "entropy_features", embed_images: bool = True
    ):
        self._sources, self._argument = _make_sources(space, spec, argument), argument
        self.info_keys = [source.info_key for source in self._sources if source.info_key is not None]
        if embed_images:
            self._sources = [_embed_source(source) if source.image_space else source for source in self._sources]
        image_space = self._sources[0].image_space if len(self._sources) == 1 else None
        self.image_shape = None if image_space is None else image_space.shape
        self.is_categorical = self.is_integer = np.zeros(0, dtype=bool)
        self.first_image: tuple[int, tuple[int, ...]] | None = None

    def __call__(self, observations: Observations, infos: Sequence[Info]) -> th.Tensor:
        """One step's features, shape (n, d)."""
        blocks = [source.read(observations, infos) for source in self._sources]
        if not self.is_integer.size:
            widths = [block.shape[1] for block in blocks]
            self.is_categorical = np.repeat([source.is_categorical for source in self._sources], widths)
            self.is_integer = np.repeat([not block.is_floating_point() for block in blocks], widths)
            images = ((sum(widths[:i]), x.image_space.shape) for i, x in enumerate(self._sources) if x.image_space)
            self.first_image = next(images, None)
        device = get_observation_parts(observations)[0].device
        return blocks[0].to(device) if len(blocks) == 1 else th.cat([x.to(device, th.float64) for x in blocks], 1)

    def get_bounds(self) -> np.ndarray | None:
        """(2, d) lowest and highest values, if the observation space declares them for every feature."""
        known = [source.bounds for source in self._sources if source.bounds is not None]
        return np.hstack(known) if len(known) == len(self._sources) else None

    def check_finite(self, features: th.Tensor) -> None:
        """:param features: (T, n, d)"""
        for step, row, column in (~features.isfinite()).nonzero()[:1].tolist():
            raise ValueError(
                f"Feature {column} is {features[step, row, column]} at step {step} of environment {row}: "
                f"{self._argument} must give finite values."
            )


def _make_sources(space: spaces.Space, spec: Any, argument: str) -> list[_Source]:
    if callable(spec):

        def read(observations: Observations, infos: Sequence[Info]) -> th.Tensor:
            arrays = map_observations(np.copy, convert_to_arrays(observations))
            return _convert_features(spec(arrays), len(infos), argument)

        return [_Source(read)]
    keys = list(space.spaces) if isinstance(space, spaces.Dict) else []
    if isinstance(spec, str):
        spec = [spec]
    elif spec is None and keys:
        spec = keys
    if isinstance(spec, Sequence) and all(isinstance(name, str) for name in spec):
        spec = dict.fromkeys(spec)
    if not isinstance(spec, Mapping) and not keys:
        return [_make_observation_source(space, None, spec, argument)]
    if not isinstance(spec, Mapping) or not spec:
        raise ValueError(f"{argument}={spec!r} selects nothing: {_describe_choices(keys)}.")

    sources = []
    for name, indices in spec.items():
        if name in keys:
            sources.append(_make_observation_source(space[name], name, indices, argument))  # type: ignore[index]
        elif str(name).startswith(_INFO_PREFIX):
            sources.append(_make_info_source(name.removeprefix(_INFO_PREFIX), indices, argument))
        else:
            raise ValueError(
                f"{argument} names {name!r}, which the observation does not have: {_describe_choices(keys)}."
            )
    return sources


def _describe_choices(keys: list[str]) -> str:
    return f"give {f'keys from {keys}' if keys else 'indices'}, 'info:<key>' for a value in info, or a function"


def _make_observation_source(space: spaces.Space, key: str | None, indices: Indices | None, argument: str) -> _Source:
    check_spaces_supported(space)
    columns = select_columns(indices, int(np.prod(space.shape or ())), argument)

    def read(observations: Any, infos: Sequence[Info]) -> th.Tensor:
        part = observations if key is None else observations[key]
        flat = part if part.ndim == 2 else part.reshape(len(part), -1)
        return flat if indices is None else flat[:, columns]

    is_image = indices is None and isinstance(space, spaces.Box) and is_image_space(space, normalized_image=True)
    bounds = _get_space_bounds(space)[:, columns]
    return _Source(read, not isinstance(space, spaces.Box), bounds, cast(spaces.Box, space) if is_image else None)


def _embed_source(source: _Source) -> _Source:
    """The first observations decide whether the images are pictures, or grids of codes that stay as they are."""
    space = source.image_space
    assert space is not None
    embed, has_codes = RandomEmbedding(space), None if can_hold_codes(space) else False

    def read(observations: Any, infos: Sequence[Info]) -> th.Tensor:
        nonlocal has_codes
        images = source.read(observations, infos).unflatten(1, space.shape)
        if has_codes is None:
            has_codes = find_continuous_channels(space, convert_to_arrays(images)) is not None
        return images.flatten(1) if has_codes else embed(images)

    return _Source(read)


def _get_space_bounds(space: Any) -> np.ndarray:
    if isinstance(space, spaces.Box):
        bounds = space.low, space.high
    elif isinstance(space, spaces.MultiBinary):
        bounds = np.zeros(space.shape), np.ones(space.shape)
    else:
        bounds = space.start, space.start + (space.n if isinstance(space, spaces.Discrete) else space.nvec) - 1
    return np.array(bounds, dtype=np.float64).reshape(2, -1)


def _make_info_source(key: str, indices: Indices | None, argument: str) -> _Source:
    def read(observations: Any, infos: Sequence[Info]) -> th.Tensor:
        for info in infos:
            if key not in info:
                raise ValueError(f"{argument} names 'info:{key}', but info has only the keys {list(info)}.")
        values = _convert_features([info[key] for info in infos], len(infos), argument)
        return values[:, select_columns(indices, values.shape[1], argument)]

    return _Source(read, info_key=key)


def select_columns(indices: Indices | None, size: int, argument: str) -> np.ndarray | slice:
    if indices is None:
        return slice(None)
    error_message = f"{argument}={indices!r} is out of range for {size} features: use indices from 0 to {size - 1}."
    try:
        columns = np.arange(size)[indices if isinstance(indices, slice) else np.ravel(indices)]
    except IndexError as error:
        raise ValueError(error_message) from error
    if columns.size == 0:
        raise ValueError(error_message)
    return columns


def _convert_features(values: Any, n_envs: int, argument: str) -> th.Tensor:
    features = np.array(values)
    features = features if features.dtype.kind in "iub" else features.astype(np.float64)
    if features.shape[:1] != (n_envs,) or features.size == 0:
        raise ValueError(
            f"{argument} gave shape {features.shape} for a batch of {n_envs} observations: it must give one "
            "row for each, as `lambda observations: observations[:, :2]` does."
        )
    return th.from_numpy(features.reshape(n_envs, -1))
