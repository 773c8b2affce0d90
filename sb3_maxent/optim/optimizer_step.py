"""One optimizer step on one scalar loss."""

import math
from collections.abc import Callable, Iterable

import torch as th
from torch import nn

from sb3_maxent.optim.captured_graph import CapturedGraph

# The scalar to minimize, and the scalar to log.
type Losses = tuple[th.Tensor, th.Tensor]


class OptimizerStep:
    """
    Differentiates a loss inside a ``CapturedGraph``. The graph includes ``optimizer.step`` for fused CPU Adam only.

    :param policy: contains all modules that ``compute_loss`` uses
    :param modules: the modules to train. The optimizer's other parameters get no update, not even from momentum.
    """

    def __init__(
        self,
        compute_loss: Callable[..., Losses],
        policy: nn.Module,
        modules: Iterable[nn.Module],
        optimizer: th.optim.Optimizer,
        max_grad_norm: float = math.inf,
    ):
        self._compute_loss, self._optimizer, self._max_grad_norm = compute_loss, optimizer, max_grad_norm
        self._parameters = [parameter for parameter in nn.ModuleList(modules).parameters() if parameter.requires_grad]
        self._policy, self._graph_key = policy, tuple[object, ...]()

    def __call__(self, *inputs: th.Tensor) -> float:
        optimizer, group = self._optimizer, self._optimizer.param_groups[0]
        state = optimizer.state.get(self._parameters[0]) if self._parameters else None
        key = (id(state), len(optimizer.param_groups), *[group[name] for name in group if name not in ("params", "lr")])
        if key != self._graph_key:
            self._graph_key, self._state = key, state  # The reference keeps `id(state)` unique.
            is_adam = type(optimizer) is th.optim.Adam and len(optimizer.param_groups) == 1
            self._captures_step = is_adam and group["fused"] and group["params"][0].is_cpu
            self.graph = CapturedGraph(self._run_step, [self._policy], optimizer if self._captures_step else None)
        logged_loss, *gradients = self.graph(th.scalar_tensor(group["lr"], dtype=th.float64), *inputs)
        self._set_gradients(gradients)
        if not self._captures_step:
            optimizer.step()
        return logged_loss.item()

    def _set_gradients(self, gradients: Iterable[th.Tensor]) -> None:
        for group in self._optimizer.param_groups:  # `zero_grad` takes several times as long.
            for parameter in group["params"]:
                parameter.grad = None
        for parameter, gradient in zip(self._parameters, gradients, strict=False):
            parameter.grad = gradient

    @th.enable_grad()
    def _run_step(self, learning_rate: th.Tensor, *inputs: th.Tensor) -> tuple[th.Tensor, ...]:
        loss, logged_loss = self._compute_loss(*inputs)
        self._set_gradients([])
        if self._parameters:
            loss.backward(inputs=self._parameters)
        self._set_gradients(gradients := [th.zeros_like(p) if p.grad is None else p.grad for p in self._parameters])
        if self._max_grad_norm < math.inf:
            nn.utils.clip_grad_norm_(self._parameters, self._max_grad_norm)
        if self._captures_step:
            # As a graph input, the learning rate can follow a schedule without a new capture.
            group = self._optimizer.param_groups[0]
            scalar_learning_rate, group["lr"] = group["lr"], learning_rate
            try:
                self._optimizer.step()
            finally:
                group["lr"] = scalar_learning_rate
        return logged_loss.detach(), *gradients
