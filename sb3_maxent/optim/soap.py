"""The SOAP optimizer (Vyas et al., 2024)."""

from collections.abc import Iterable

import torch as th

_MAX_ROTATED_SIZE = 256
_MAX_UNSCALED_FAN_IN = 128


class Soap(th.optim.Optimizer):
    """
    Adam, run in the eigenbases of each weight matrix's gradient covariances, G Gᵀ and Gᵀ G.

    A policy's hidden units are strongly correlated, so this learns as much in one pass over a batch as Adam does in
    several. Vectors and axes longer than 256 are not rotated. Updates are scaled down where fan-in exceeds 128 (ours).

    :param covariance_decay: decay rate of the running covariances
    :param refresh_interval: steps between eigendecompositions
    :param warmup_steps: length of the linear ``lr`` warmup. The first updates have magnitude ``lr`` for any gradient.
    :param weight_decay: L2 penalty, as in Adam
    :param foreach: ignored, like ``fused``. Both exist for compatibility with Adam.
    """

    def __init__(
        self,
        params: Iterable[th.Tensor],
        lr: float = 1e-2,
        betas: tuple[float, float] = (0.7, 0.99),
        eps: float = 1e-6,
        covariance_decay: float = 0.95,
        refresh_interval: int = 16,
        warmup_steps: int = 32,
        weight_decay: float = 0.0,
        foreach: bool | None = None,
        fused: bool | None = None,
    ):
        adam_defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        schedule = {"refresh_interval": refresh_interval, "warmup_steps": warmup_steps, "steps_taken": 0}
        super().__init__(params, {**adam_defaults, **schedule, "covariance_decay": covariance_decay})

    @th.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            group["steps_taken"] += 1
            step_count, (beta1, beta2) = group["steps_taken"], group["betas"]
            # Layers before a zero-initialized output layer get their first nonzero gradient at step 2.
            refresh_bases = step_count in (2, 4, 8) or step_count % group["refresh_interval"] == 0
            parameters = [parameter for parameter in group["params"] if parameter.grad is not None]
            states = [self.state[parameter] or self._initialize_state(parameter) for parameter in parameters]
            gradients = [parameter.grad for parameter in parameters]
            if weight_decay := group.get("weight_decay"):
                gradients = list(th._foreach_add(gradients, parameters, alpha=weight_decay))
            gradients = [
                _rotate_gradient(gradient, state, group["covariance_decay"], refresh_bases)
                for gradient, state in zip(gradients, states, strict=True)
            ]

            means, squares = [state["mean"] for state in states], [state["square"] for state in states]
            th._foreach_lerp_(means, gradients, 1 - beta1)
            th._foreach_lerp_(squares, th._foreach_mul(gradients, gradients), 1 - beta2)
            bias_correction = (1 - beta2**step_count) ** 0.5
            denominators = th._foreach_sqrt(squares)
            th._foreach_add_(denominators, group["eps"] * bias_correction)
            updates = []
            for update, state, parameter in zip(th._foreach_div(means, denominators), states, parameters, strict=True):
                update = _change_basis(update, state.get("left"), state.get("right")).view_as(parameter)
                # Without this factor, a unit's pre-activation changes in proportion to `fan_in`.
                if update.ndim > 1 and (fan_in := update.numel() // len(update)) > _MAX_UNSCALED_FAN_IN:
                    update *= _MAX_UNSCALED_FAN_IN / fan_in
                updates.append(update)
            learning_rate = group["lr"] * min(1.0, step_count / group["warmup_steps"])
            th._foreach_add_(parameters, updates, alpha=-learning_rate * bias_correction / (1 - beta1**step_count))

    def _initialize_state(self, parameter: th.Tensor) -> dict[str, th.Tensor]:
        state = self.state[parameter]
        matrix = parameter.flatten(1) if parameter.ndim > 1 else parameter
        state.update(mean=th.zeros_like(matrix), square=th.zeros_like(matrix))
        for side, size in zip(("left", "right"), matrix.shape if matrix.ndim == 2 else (), strict=False):
            if 1 < size <= _MAX_ROTATED_SIZE:
                state[side] = th.eye(size, dtype=matrix.dtype, device=matrix.device)
                state[f"{side}_covariance"] = matrix.new_zeros(size, size)
        return state


def _rotate_gradient(gradient: th.Tensor, state: dict[str, th.Tensor], decay: float, refresh_bases: bool) -> th.Tensor:
    """Add ``gradient`` to the running covariances, and return it in their eigenbases."""
    if gradient.ndim < 2:
        return gradient
    gradient = gradient.flatten(1)
    transposed = gradient.T
    rotations = {}
    for side, factors in (("left", (gradient, transposed)), ("right", (transposed, gradient))):
        if side in state:
            covariance = state[f"{side}_covariance"].addmm_(*factors, beta=decay)
            if refresh_bases:
                # The ridge term prevents a failure of `eigh` when inactive units make the covariance singular.
                ridge = 1e-7 * th.eye(len(covariance), device=covariance.device)
                basis = th.linalg.eigh(covariance / (covariance.trace() + 1e-30) + ridge).eigenvectors.contiguous()
                rotations[side], state[side] = basis.T @ state[side], basis
    if rotations:
        state["mean"] = _change_basis(state["mean"], **rotations)
        state["square"] = _change_basis(state["square"], **{side: r.square() for side, r in rotations.items()})
    return _change_basis(gradient, *(state[side].T if side in state else None for side in ("left", "right")))


def _change_basis(matrix: th.Tensor, left: th.Tensor | None = None, right: th.Tensor | None = None) -> th.Tensor:
    """left · matrix · rightᵀ, where None is the identity."""
    matrix = matrix if left is None else left.mm(matrix)
    return matrix if right is None else matrix.mm(right.T)
