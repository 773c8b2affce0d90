"""Exporting a policy to ONNX."""

from pathlib import Path
from typing import Any

import torch as th
from gymnasium import spaces

from sb3_maxent.atomic_files import add_default_suffix, open_atomically
from sb3_maxent.common.policies import MlpPolicy
from sb3_maxent.spaces.observations import get_observation_parts, map_observations
from sb3_maxent.transfer.loading import copy_standalone_policy
from sb3_maxent.validation.extras import import_optional_module


class _PolicyStep(th.nn.Module):
    """One step of a policy, with flat tensors in and named tensors out."""

    def __init__(self, policy: MlpPolicy):
        super().__init__()
        self.policy = policy

    def forward(self, *inputs: th.Tensor) -> dict[str, th.Tensor]:
        policy, space = self.policy, self.policy.observation_space
        observation = dict(zip(space, inputs, strict=False)) if isinstance(space, spaces.Dict) else inputs[0]
        latent, next_state = policy.advance(observation, inputs[-1])
        parameters = policy.action_parameters(latent)
        outputs = {"logits": parameters}
        if isinstance(policy.action_space, spaces.Box):
            mean, log_std = (part.reshape(-1, *policy.action_space.shape) for part in policy.gaussian(parameters))
            outputs = {"action_mean": mean, "action_std": log_std.exp()}
        return {**outputs, "next_state": next_state} if policy.state_dim else outputs


def export_onnx(explorer: Any, path: str | Path) -> Path:
    """
    Write one step of the policy, input scaling included, as an ONNX graph for batches of any size.

    Inputs: ``observation`` (``observation.<key>`` for Dict observations), and for history policies ``state``, which is
    zeros at an episode's start. Outputs: ``action_mean`` and ``action_std``, whose samples are to be clipped to the
    action bounds, or ``logits`` for discrete actions; and for history policies ``next_state``.

    :param explorer: an explorer, the path of its zip, or a model that ``warm_start`` returned
    :param path: the output path; ".onnx" is added if it has no suffix
    """
    import_optional_module("onnxscript", "onnx")
    policy = copy_standalone_policy(explorer)
    space = policy.observation_space
    # Two rows, since the exporter treats a batch size of 1 as a constant.
    example_batch = map_observations(lambda part: th.cat([part, part]), policy.obs_to_tensor(space.sample())[0])
    names = [f"observation.{key}" for key in space] if isinstance(space, spaces.Dict) else ["observation"]
    inputs = dict(zip(names, get_observation_parts(example_batch), strict=True))
    if policy.state_dim:
        inputs["state"] = th.zeros(2, policy.state_dim)

    step, arguments = _PolicyStep(policy).eval(), tuple(inputs.values())
    program = th.onnx.export(
        step, arguments, input_names=list(inputs), output_names=list(step(*arguments)),
        dynamic_shapes=(tuple({0: "batch"} for _ in inputs),), dynamo=True, verbose=False,
    )  # fmt: skip
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # Stack traces, with the paths of the exporting machine.
    output_path = add_default_suffix(path, ".onnx")
    with open_atomically(output_path) as file:
        file.write(program.model_proto.SerializeToString())
    return output_path
