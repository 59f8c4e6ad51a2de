"""Running on PyTorch's tensors, on their device and under its autograd."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from itolab.engine.frameworks import Array, Framework
from itolab.expr.nodes import REAL_KINDS, Kind
from itolab.random.seeds import derive_key, resolve_seed


class _NumpySpelling:
    power, rint = staticmethod(torch.pow), staticmethod(torch.round)
    broadcast_arrays = staticmethod(torch.broadcast_tensors)

    def __init__(self, device: torch.device) -> None:
        self._device = device

    def __getattr__(self, name: str) -> Any:
        return getattr(torch, name)

    def asarray(self, value: Any, dtype: torch.dtype) -> Array:
        # PyTorch will not share a read-only array.
        value = value.copy() if isinstance(value, np.ndarray) else value
        return torch.as_tensor(value, dtype=dtype, device=self._device)

    def take(self, array: Array, index: Array, axis: int = 0, mode: str = "clip") -> Array:
        return array[index.clamp(0, len(array) - 1)]

    def take_along_axis(self, array: Array, index: Array, axis: int) -> Array:
        return torch.take_along_dim(array, index, axis)


class TorchFramework(Framework):
    name = "torch"
    module = torch

    def __init__(self, like: Array) -> None:
        self._real = like.dtype if like.is_floating_point() else torch.get_default_dtype()
        self._device, self.xp = like.device, _NumpySpelling(like.device)
        self.epsilon = torch.finfo(self._real).eps

    def dtype(self, kind: Kind) -> Any:
        return self._real if kind in REAL_KINDS else getattr(torch, kind.value)

    def special(self) -> Any:
        return torch.special

    def cast(self, value: Array, kind: Kind) -> Array:
        return value.to(self.dtype(kind))

    def array(self, value: Any) -> Array:
        is_ready = type(value) is torch.Tensor and value.dtype is self._real and value.device == self._device
        return value if is_ready else self.xp.asarray(value, self._real)

    def known(self, value: Array) -> np.ndarray:
        return (value.float() if value.dtype is torch.bfloat16 else value).numpy(force=True)

    def detached(self, value: Array) -> Array:
        return value.detach()

    def seed(self, rng: Any) -> int:
        if isinstance(rng, torch.Generator):
            return int(torch.randint(2**62, (), generator=rng, device=rng.device))
        return resolve_seed(rng)

    def noise(self, seed: int) -> Callable[[Any, tuple[int, ...]], Array]:
        generator = torch.Generator(self._device).manual_seed(derive_key(seed))
        return lambda _, shape: torch.randn(shape, generator=generator, dtype=self._real, device=self._device)

    def depends_on_input(self, function: Callable[[Array], Array], x: Array) -> bool:
        # Values decide as well, since a comparison or torch.no_grad hides a dependence from autograd.
        with torch.enable_grad():
            point = x.detach().clone().requires_grad_()
            value = function(point)
            if (
                value.requires_grad
                and not torch.is_inference_mode_enabled()
                and torch.autograd.grad(value.sum(), point, allow_unused=True)[0] is not None
            ):
                return True
            return not all(torch.equal(value, function(other)) for other in (0.9 * point + 0.1, -1 - point))

    def linearized(self, function: Callable[[Array], Array], x: Array) -> tuple[Array, Callable[..., Array]]:
        """The pull-back is linear, so its own pull-back is the derivative."""
        if torch.is_inference_mode_enabled():  # where autograd records nothing, even if it is enabled
            return super().linearized(function, x)
        is_recorded = torch.is_grad_enabled() and (x.requires_grad or function(x).requires_grad)
        with torch.enable_grad():
            point = x.view_as(x) if is_recorded and x.requires_grad else x.detach().requires_grad_()
            value, pulled = function(point), None
            weights = torch.zeros_like(value, requires_grad=True)
            if value.requires_grad:
                (pulled,) = torch.autograd.grad(value, point, weights, create_graph=True, allow_unused=True)

        def derivative(direction: Array) -> Array:
            if pulled is None or not pulled.requires_grad:
                return torch.zeros_like(value)
            options = {"retain_graph": True, "create_graph": is_recorded}
            return torch.autograd.grad(pulled, weights, direction.expand_as(x), **options)[0]

        return value if is_recorded else value.detach(), derivative
