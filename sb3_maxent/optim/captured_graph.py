"""
Capture and replay of small CPU computations, on public torch API.

For small tensors, torch spends most of its time on dispatch, allocation and autograd. ``make_fx`` records the aten
operations once, and they are replayed as NumPy or ``out=`` calls on preallocated buffers, as in a CUDA graph.
"""

import re
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from operator import attrgetter, getitem
from typing import Any

import numpy as np
import torch as th
from torch import fx, nn
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.modules.module import register_module_forward_hook, register_module_forward_pre_hook
from torch.optim.optimizer import Optimizer, register_optimizer_step_post_hook, register_optimizer_step_pre_hook
from torch.overrides import TorchFunctionMode
from torch.utils.hooks import RemovableHandle

type Call = Callable[[], Any]
type Tensors = tuple[th.Tensor, ...]
_MAX_SIGNATURE_COUNT = 8
_MAX_NUMPY_PRODUCT_SIZE = 500_000  # Multiplications. Larger matrix products use torch and its thread pool.
_OUT_FUNCTIONS = {"addmm", "argmax", "cat", "gather", "mm", "scatter_add", "stack", "where"}
_MATRIX_PRODUCTS = (th.ops.aten.addmm.default, th.ops.aten.mm.default)
_IN_PLACE_OPERATIONS = (th.ops.aten.relu.default, th.ops.aten.threshold_backward.default)
_UFUNCS: dict[str, np.ufunc] = {"sub": np.subtract, "mul": np.multiply, "div": np.divide, "gt": np.greater}
_UFUNCS |= {name: getattr(np, name) for name in ("add", "exp", "tanh", "maximum", "minimum")}
# Convolutions gain nothing from a replay. The other excluded layers depend on the training mode.
_CAPTURABLE_CLASS = re.compile(
    r"sb3_maxent\.|stable_baselines3\.|torch\.nn\.modules\.(?!conv|dropout|batchnorm|instancenorm|.*RReLU)"
)
_temporary_hook_count = 0
_get_input_signature = attrgetter("shape", "dtype", "is_cpu", "requires_grad")


def is_capturable(module: nn.Module) -> bool:
    """Whether ``module`` and its submodules run only library code that is independent of the training mode."""
    return all(
        _CAPTURABLE_CLASS.match(f"{type(child).__module__}.{type(child).__name__}") and "forward" not in vars(child)
        for child in module.modules()
    )


class CapturedGraph:
    """
    Calls ``function`` under ``no_grad``. The first call with given input shapes and dtypes captures it, in about
    0.1 s. All calls replay it, so that rounding does not depend on their order. It runs eagerly if a tensor is not on
    the CPU, an operation cannot be captured, ``is_capturable`` rejects a module, or a hook is registered.

    :param function: runs the same torch operations for all input values, and modifies neither inputs nor weights.
        It may enable gradients and run a backward pass. The Python values that it reads must be constant.
    :param modules: all that ``function`` uses. Each call reads the current values of their parameters and buffers.
        Replacing a submodule or a ``Parameter`` object requires a call of ``refresh``.
    :param optimizer: required if ``function`` ends with its ``step``. Its state must consist of tensors. A change of
        its options, or ``load_state_dict``, requires a new ``CapturedGraph``.
    """

    def __init__(
        self, function: Callable[..., Tensors], modules: Iterable[nn.Module], optimizer: Optimizer | None = None
    ):
        self._function, self._modules, self._optimizer = function, nn.ModuleList(modules), optimizer
        self.is_replaying = False  # Whether the last call used a captured graph.
        self._reset()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._function, self._modules, self._optimizer)  # A copy needs its own buffers.

    def refresh(self) -> None:
        """Discard the graphs if a submodule, a weight or a ``forward`` method was replaced."""
        if list(map(id, self._list_parts())) != list(map(id, self._parts)) or not is_capturable(self._modules):
            self._reset()

    def _list_parts(self) -> list[object]:
        return [*self._modules.modules(), *self._modules.parameters(), *self._modules.buffers()]

    def _reset(self) -> None:
        self._parts = self._list_parts()
        self._weights = [*self._modules.parameters(), *self._modules.buffers()]
        self._addresses = list(map(th.Tensor.data_ptr, self._weights))
        self._is_capturable = is_capturable(self._modules) and all(weight.is_cpu for weight in self._weights)
        self._hook_registries = _get_hook_registries(self._modules, self._optimizer) if self._is_capturable else []
        self._hook_count = _count_registered_hooks()
        # With an optimizer, a signature maps to None after its first call, which is eager and creates the state.
        self._replays: dict[Hashable, Callable[..., Tensors] | None] = {}

    def __call__(self, *inputs: th.Tensor) -> Tensors:
        """Return the results of ``function``, which are valid until the next call."""
        if list(map(th.Tensor.data_ptr, self._weights)) != self._addresses:
            self._reset()
        # A module's backward hook registers an autograd hook in each forward pass, so it keeps the calls eager.
        previous_count, self._hook_count = self._hook_count, _count_registered_hooks()
        signature = (th.is_inference_mode_enabled(), *map(_get_input_signature, inputs))
        if previous_count != self._hook_count or not self._is_capturable or any(self._hook_registries):
            replay = self._function
        elif signature in self._replays:
            replay = self._replays[signature] = self._replays[signature] or self._capture(inputs)
        else:
            if len(self._replays) == _MAX_SIGNATURE_COUNT:
                del self._replays[next(iter(self._replays))]
            self._replays[signature] = None if self._optimizer else self._capture(inputs)
            replay = self._replays[signature] or self._function
        self.is_replaying = replay is not self._function
        if self.is_replaying:
            return replay(*inputs)
        with th.no_grad():
            return self._function(*inputs)

    def _capture(self, inputs: Tensors) -> Callable[..., Tensors]:
        def run_function(buffers: list[th.Tensor]) -> list[th.Tensor]:
            with _CaptureMode():
                outputs = self._function(*buffers)
            # A caller may pass outputs back as inputs, so they must not alias the input buffers.
            addresses = set(map(_get_storage_address, buffers))
            return [output.clone() if _get_storage_address(output) in addresses else output for output in outputs]

        if not all(tensor.is_cpu and not tensor.requires_grad for tensor in inputs):
            return self._function
        buffers = [tensor.clone(memory_format=th.contiguous_format) for tensor in inputs]
        # Capture evaluates `function` twice, so the optimizer's updates are reverted afterwards.
        states = self._optimizer.state.items() if self._optimizer else ()
        backups = [(x.data, x.data.clone()) for weight, state in states for x in (weight, *state.values())]
        try:
            with th.no_grad(), th.random.fork_rng(devices=[]):
                return _Replay(make_fx(run_function)(buffers), buffers, expand_weights=self._optimizer is None)
        except (RuntimeError, TypeError):  # An error of `function` itself is raised again by the eager call.
            return self._function
        finally:
            for tensor, backup in backups:
                tensor.copy_(backup)


def _count_registered_hooks() -> int:
    """How many hooks this process has ever registered, apart from the temporary ones of this module."""
    return RemovableHandle.next_id - _temporary_hook_count


def _get_hook_registries(modules: nn.Module, optimizer: Optimizer | None) -> list[Any]:
    """The dictionaries in which torch keeps forward, gradient and step hooks, from the handles of temporary hooks."""
    registrars: list[Any] = [register_module_forward_hook, register_module_forward_pre_hook]
    if optimizer is not None:
        registrars += [optimizer.register_step_pre_hook, register_optimizer_step_pre_hook]
        registrars += [optimizer.register_step_post_hook, register_optimizer_step_post_hook]
    for module in modules.modules():
        registrars += [module.register_forward_hook, module.register_forward_pre_hook]
    for parameter in modules.parameters():
        if parameter.requires_grad:
            registrars += [parameter.register_hook, parameter.register_post_accumulate_grad_hook]
    global _temporary_hook_count
    handles = [register(lambda *_: None) for register in registrars]
    _temporary_hook_count += len(handles)
    for handle in handles:
        handle.remove()
    return [handle.hooks_dict_ref() for handle in handles]


def _get_storage_address(tensor: th.Tensor) -> int:
    return tensor.untyped_storage().data_ptr()


class _CaptureMode(TorchFunctionMode):
    """Rejects conversions to Python values, which the graph would hold as constants."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__ in ("numpy", "tolist", "item", "__array__", "__bool__", "__int__", "__float__"):
            raise RuntimeError(f"Tensor.{function.__name__} cannot be captured.")
        if function is nn.functional.one_hot and (class_count := [*args, *(kwargs or {}).values(), -1][1]) > 0:
            # The range check of `one_hot` reads the indices. That of `scatter_` runs inside its kernel.
            return args[0].new_zeros(*args[0].shape, class_count).scatter_(-1, args[0].unsqueeze(-1), 1)
        return function(*args, **(kwargs or {}))


class _Replay:
    """Evaluates ``module`` once, to allocate a buffer for each node, and lowers its operations onto those buffers."""

    def __init__(self, module: fx.GraphModule, inputs: list[th.Tensor], expand_weights: bool):
        self._inputs, self._calls = inputs, list[Call]()
        self._weight_addresses, self._scalars = set[int](), dict[Hashable, np.ndarray]()
        # The weights that ufuncs broadcast, their copies at full shape, and their contents when they were copied.
        self._vectors, self._expanded_vectors, self._vector_bytes = list[memoryview](), list[np.ndarray](), b""
        values: dict[fx.Node, Any] = dict(zip(module.graph.find_nodes(op="placeholder"), inputs, strict=True))
        for node in module.graph.nodes:
            args, kwargs = fx.map_arg((node.args, node.kwargs), values.__getitem__)
            if node.op == "get_attr":
                values[node] = attrgetter(node.target)(module).detach()
                if expand_weights:
                    self._weight_addresses.add(values[node].data_ptr())
            elif node.op == "output":
                self._outputs = tuple(args[0])
            elif node.op == "call_function":
                values[node] = node.target(*args, **kwargs)
                if node.target in _MATRIX_PRODUCTS and any("unsafe_split" in u.name for u in node.users):
                    values[node] = values[node].T.contiguous().T  # Makes each gate of a recurrent cell contiguous.
                source = node.all_input_nodes[0] if node.target in _IN_PLACE_OPERATIONS else None
                if source and source.target in _MATRIX_PRODUCTS and len(source.users) == 1:
                    values[node] = values[source]  # Reusing the buffer reduces cache misses.
                if node.target is not getitem:
                    self._calls += self._lower(node.target, args, kwargs, values[node])

    @np.errstate(all="ignore")
    def __call__(self, *inputs: th.Tensor) -> Tensors:
        if (vector_bytes := b"".join(self._vectors)) != self._vector_bytes:
            self._vector_bytes = vector_bytes
            for expanded, vector in zip(self._expanded_vectors, self._vectors, strict=True):
                expanded[...] = vector.obj
        for buffer, tensor in zip(self._inputs, inputs, strict=True):
            buffer.copy_(tensor)
        for call in self._calls:
            call()
        return self._outputs

    def _lower(self, operation: Any, args: Any, kwargs: Any, result: Any) -> list[Call]:
        """The calls that write the value of ``operation`` for the current contents of ``args`` into ``result``."""
        if th.Tag.dynamic_output_shape in operation.tags or th.Tag.inplace_view in operation.tags:
            raise RuntimeError(f"{operation} cannot be captured: it has no fixed output shape.")
        name = operation.overloadpacket.__name__
        if name == "_foreach_add_" and isinstance(args[1], int) and not kwargs:  # Adam's step counters.
            return [partial(np.add, x, np.full_like(x, args[1]), x) for x in map(th.Tensor.numpy, args[0])]
        if operation.is_view or operation.namespace == "profiler" or name.endswith(("unsafe_view", "unsafe_split")):
            return []
        if isinstance(result, th.Tensor) and (calls := self._lower_to_numpy(name, args, kwargs, result.numpy())):
            return calls
        if name.endswith("_") or "out" in kwargs:
            return [partial(operation, *args, **kwargs)]
        if name in ("mse_loss_backward", "tanh_backward", "threshold_backward"):
            return [partial(operation.overloadpacket.grad_input, *args, grad_input=result)]
        if name in _OUT_FUNCTIONS or operation is th.ops.aten.sum.dim_IntList:
            return [partial(getattr(th, name), *args, **kwargs, out=result)]
        return [partial(_copy_results, partial(operation, *args, **kwargs), result)]

    def _lower_to_numpy(self, name: str, args: Any, kwargs: Any, out: np.ndarray) -> list[Call] | None:
        def bind(ufunc: np.ufunc, *operands: Any) -> Call:
            return partial(ufunc, *(self._expand(operand, out) for operand in operands), out=out)

        name = name.rstrip("_")
        arrays = [x.numpy() if isinstance(x, th.Tensor) else x for x in args]
        if re.fullmatch(r"(new_)?(zeros|ones|full)(_like)?|arange|eye|scalar_tensor", name):
            return [partial(np.copyto, out, out.copy())]
        if name in ("_to_copy", "clone"):
            return [partial(np.copyto, out, arrays[0], "unsafe")]
        if kwargs or out.dtype.kind not in "fb" or any(array is None for array in arrays):
            return None
        if name in _UFUNCS and len(args) == _UFUNCS[name].nin:
            return [bind(_UFUNCS[name], *arrays)]
        if name == "cat" and all(part.ndim == out.ndim for part in arrays[0]):
            return [partial(np.concatenate, [part.numpy() for part in args[0]], (*args, 0)[1], out)]
        if name == "relu":
            return [bind(np.maximum, arrays[0], 0)]
        if name == "rsub" and len(args) == 2:
            return [bind(np.subtract, *arrays[::-1])]
        if name == "clamp" and len(args) == 3:
            return [bind(np.maximum, *arrays[:2]), bind(np.minimum, out, arrays[2])]
        if name == "sigmoid":
            return [bind(np.negative, arrays[0]), bind(np.exp, out), bind(np.add, out, 1), bind(np.reciprocal, out)]
        if name in ("addmm", "mm") and out.size * len(arrays[-1]) <= _MAX_NUMPY_PRODUCT_SIZE:
            *biases, left, right = arrays
            factors = (left, right, out) if out.flags.c_contiguous else (right.T, left.T, out.T)
            return [partial(np.dot, *factors), *(bind(np.add, out, bias) for bias in biases)]
        return None

    def _expand(self, operand: Any, out: np.ndarray) -> Any:
        """NumPy broadcasts slowly, so scalars and weights are copied at the shape of ``out``."""
        if np.isscalar(operand):
            key = (operand, out.shape, out.strides, out.dtype)
            return self._scalars.setdefault(key, np.full_like(out, operand)) if out.dtype.kind == "f" else operand
        if operand.size == out.size or out.dtype.kind != "f":
            return np.array(operand, copy=False, ndmin=out.ndim)
        if operand.ctypes.data not in self._weight_addresses or not operand.flags.c_contiguous:
            return operand
        self._vectors.append(operand.data)
        self._expanded_vectors.append(np.empty_like(out))
        return self._expanded_vectors[-1]


def _copy_results(compute: Call, buffers: Any) -> None:
    pairs = [(buffers, compute())] if isinstance(buffers, th.Tensor) else zip(buffers, compute(), strict=True)
    for buffer, result in pairs:
        if buffer is not None:
            buffer.copy_(result)
