"""Observations that hold codes: their extractor, their exact counts, and Dict observations with text."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from image_envs import CodeMaze, make_image_env
from sb3_contrib import TRPO
from stable_baselines3 import PPO

from sb3_maxent import CategoricalExtractor, HMepol, Mepol, evaluate_exploration, export_onnx, load_explorer, warm_start


@given(st.integers(0, 1000), st.sampled_from([(5,), (3, 4), (2, 3, 4), (4, 3, 2)]), st.integers(-3, 3))
def test_cells_are_sums_of_each_channels_embedding(seed, shape, low):
    extractor = CategoricalExtractor(spaces.Box(low, low + 5, shape, np.int64), embedding_dim=3)
    extractor.net = th.nn.Identity()
    codes = np.random.default_rng(seed).integers(6, size=shape)
    channels = codes[None] if len(shape) < 3 else np.moveaxis(codes, np.argmin(shape), 0)
    tables = extractor.table.detach().numpy().reshape(len(channels), 6, 3)
    expected = sum(table[channel.ravel()] for table, channel in zip(tables, channels, strict=True))
    features = extractor(th.tensor(codes + low).float()[None]).detach()
    np.testing.assert_allclose(features[0], expected.T.ravel(), atol=1e-6)


@pytest.mark.parametrize("normalize_images", [True, False])
def test_stock_policies_see_every_uint8_code(normalize_images):
    option = {"normalize_images": normalize_images}
    policy_kwargs = {"features_extractor_class": CategoricalExtractor, "features_extractor_kwargs": option, **option}
    policy = PPO("MlpPolicy", CodeMaze(), policy_kwargs=policy_kwargs).policy
    policy.features_extractor.net = th.nn.Identity()
    policy.features_extractor.table.data[:] = (th.arange(512) % 256)[:, None]
    images = np.tile(np.arange(256, dtype=np.uint8).reshape(-1, 1, 1, 1), (1, 6, 6, 2))
    assert policy.extract_features(policy.obs_to_tensor(images)[0])[:, 0].tolist() == list(range(0, 512, 2))


@pytest.mark.parametrize(
    ("space", "kwargs", "message"),
    [
        (spaces.Box(0, 9, (4, 4)), {}, "does not hold codes"),
        (spaces.Box(0, 2**31 - 1, (4, 4), np.int64), {}, "65,536"),
        (spaces.Box(0, 9, (4, 4, 2), np.uint8), {"continuous_channels": [2]}, "below 2"),
        (spaces.Box(0, 9, (4, 4, 2), np.uint8), {"continuous_channels": [0, 1]}, "at least one channel"),
    ],
)
def test_invalid_spaces_and_channels_raise_value_error(space, kwargs, message):
    with pytest.raises(ValueError, match=message):
        CategoricalExtractor(space, **kwargs)


def test_default_extractor_follows_from_the_values():
    def get_extractor_kwargs(make_env):
        return Mepol("CnnPolicy", make_env()).policy_kwargs.get("features_extractor_kwargs")

    assert get_extractor_kwargs(CodeMaze)["continuous_channels"] == []
    assert get_extractor_kwargs(partial(CodeMaze, has_noise=True))["continuous_channels"] == [2]
    assert get_extractor_kwargs(partial(make_image_env, shape=(6, 6, 3))) is None


def test_codes_are_counted_exactly():
    whole, position = (
        evaluate_exploration(None, CodeMaze, 3, entropy_features=f, seed=0) for f in (None, "info:position")
    )
    assert whole.entropy == pytest.approx(position.entropy) and whole.entropy > 1


def test_text_entries_need_no_wrapper():
    make_env = partial(CodeMaze, has_text=True)
    explorer = Mepol("MultiInputPolicy", make_env(), n_steps=40, seed=0).learn(80)
    explorer.save("explorer")
    observation, _ = make_env().reset()
    agent = warm_start(TRPO, "explorer", make_env, n_steps=8)
    logits = [
        model.policy.get_distribution(model.policy.obs_to_tensor(observation)[0]).distribution.logits.detach()
        for model in (explorer, load_explorer("explorer"), agent)
    ]
    assert logits[0].std() > 0 and all(th.allclose(other, logits[0]) for other in logits)
    assert agent.learn(1).predict(observation)[0] in range(8)


def test_minigrid_id_trains_and_exports():
    pytest.importorskip("minigrid")
    onnxruntime = pytest.importorskip("onnxruntime")
    env_id = "MiniGrid-Empty-5x5-v0"
    model = HMepol("MultiInputPolicy", env_id, n_steps=4, seed=0).learn(128)
    assert list(model.policy_kwargs["features_extractor_kwargs"]["code_kwargs"]) == ["image"]
    assert model.predict(gym.make(env_id).reset(seed=0)[0], episode_start=True)[0] in range(7)
    export_onnx(model, "explorer.onnx")
    assert len(onnxruntime.InferenceSession("explorer.onnx").get_inputs()) >= 3
