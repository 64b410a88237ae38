"""A network's outputs f(x), and their changes J(x) δ for several offsets δ of its weights.

torch's forward mode repeats the network's own pass for each δ. A plain chain of common layers needs
that pass once, which makes its Laplace methods about three times as fast.
"""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

from uqsweep.methods.networks.architectures import Halving
from uqsweep.methods.networks.precision import bfloat16_bodies, body_precision
from uqsweep.methods.training.weights import Weights

Offset = Mapping[str, Tensor]  # by the parameter's name; one that is left out stays as it is
# From the change to a layer's input, which is None for none, to the change to its output.
Push = Callable[[Any, Offset], Any]
_UNCHANGING = (nn.Dropout, nn.Identity)  # in evaluation mode
_KNOWN = (nn.Conv2d, nn.Linear, nn.BatchNorm2d, Halving, nn.ReLU, nn.GELU, nn.Flatten, *_UNCHANGING)


def linearised(weights: Weights, offsets: Sequence[Offset], images: Tensor) -> Tensor:
    """f(x), and then J(x) δ for each δ, along a new first axis. No Jacobian is stored."""
    body = weights.network.body
    if type(body) is nn.Sequential and all(type(layer) in _KNOWN for layer in body):
        return through_the_chain(weights, offsets, images)
    return in_forward_mode(weights, offsets, images)


def in_forward_mode(weights: Weights, offsets: Sequence[Offset], images: Tensor) -> Tensor:
    """`linearised` for any network."""
    point = {name: tensor.detach() for name, tensor in weights.tensors.items()}
    call = partial(torch.func.functional_call, weights.network, args=(images,))
    # Fused attention has no forward derivative, and torch warns about its own use of jit.
    with (
        sdpa_kernel(SDPBackend.MATH),
        bfloat16_bodies(images.device, allowed=False),
        warnings.catch_warnings(action="ignore", category=FutureWarning),
    ):
        passes = [torch.func.jvp(call, (point,), (dict(offset),)) for offset in offsets]
    return torch.stack([passes[0][0], *(found[1] for found in passes)])


@torch.no_grad()
def through_the_chain(weights: Weights, offsets: Sequence[Offset], images: Tensor) -> Tensor:
    """`linearised` for a body that is a sequence of `_KNOWN` layers.

    Changes skip the link, which alters only outputs that `Target.linearised_part` drops.
    """
    network: Any = weights.network
    pushes: list[Push] = []
    values = network.normalised(images)
    with body_precision():
        for number, layer in enumerate(network.body):
            values = _step(f"body.{number}", layer, values, pushes)
    features = values.flatten(1).to(images.dtype)
    head = partial(_linear, "head", network.head, features)
    found = [network.link(network.head(features))]
    for offset in offsets:
        change = None
        with body_precision():
            for push in pushes:
                change = push(change, offset)
        change = head(None if change is None else change.flatten(1).to(features), offset)
        found.append(torch.zeros_like(found[0]) if change is None else change)
    return torch.stack(found)


def _step(name: str, layer: Any, inputs: Tensor, pushes: list[Any]) -> Tensor:
    """Run one layer, and add its `Push`."""
    if isinstance(layer, Halving):
        pushes.append(_unless_none(pool := _pooling(inputs)))
        # BatchNorm treats all positions alike, so it can follow the pooling, at a quarter the work.
        if len(pushes) > 1 and getattr(pushes[-2], "func", None) is _normalised:
            *norm, before = pushes.pop(-2).args
            pushes.append(partial(_normalised, *norm, pool(before)))
    elif isinstance(layer, nn.Conv2d | nn.Linear):
        pushes.append(partial(_linear, name, layer, inputs))
    elif isinstance(layer, nn.BatchNorm2d):
        pushes.append(partial(_normalised, name, layer, inputs))
    elif isinstance(layer, nn.Flatten):
        pushes.append(_unless_none(layer))
    elif not isinstance(layer, _UNCHANGING):
        slope = _slope(layer, inputs)
        pushes.append(_unless_none(slope.mul))
    return layer(inputs)


def _unless_none(linear: Callable[[Tensor], Tensor]) -> Push:
    return lambda change, _: None if change is None else linear(change)


def _slope(activation: Any, inputs: Tensor) -> Tensor:
    if isinstance(activation, nn.ReLU):
        return (inputs > 0).to(inputs.dtype)
    ones = torch.ones_like(inputs)
    return torch.ops.aten.gelu_backward(ones, inputs, approximate=activation.approximate)


def _pooling(inputs: Tensor) -> Callable[[Tensor], Tensor]:
    """A function that takes, from maps like these, the positions that `Halving` chooses."""

    def halves(maps: Tensor, axis: int) -> tuple[Tensor, ...]:
        return (
            maps.narrow(axis, 0, maps.shape[axis] // 2 * 2)
            .unflatten(axis, (-1, 2))
            .unbind(axis + 1)
        )

    choices = {}
    for axis in (2, 3):
        first, second = halves(inputs, axis)
        choices[axis], inputs = (second > first).to(inputs.dtype), torch.maximum(first, second)

    def pool(maps: Tensor) -> Tensor:
        for axis, choice in choices.items():  # much quicker than a gather
            first, second = halves(maps, axis)
            maps = first.lerp(second, choice)
        return maps

    return pool


def _linear(name: str, layer: Any, inputs: Tensor, change: Any, offset: Offset) -> Any:
    apply = layer._conv_forward if isinstance(layer, nn.Conv2d) else functional.linear
    passed = None if change is None else apply(change, layer.weight, None)
    weight, bias = offset.get(f"{name}.weight"), offset.get(f"{name}.bias")
    if weight is None and bias is None:
        return passed
    own = apply(inputs, torch.zeros_like(layer.weight) if weight is None else weight, bias)
    return own if passed is None else own.add_(passed)


def _normalised(name: str, layer: Any, inputs: Tensor, change: Any, offset: Offset) -> Any:
    def apply(values: Tensor, mean: Tensor, weight: Any, bias: Any) -> Tensor:
        return functional.batch_norm(values, mean, layer.running_var, weight, bias, eps=layer.eps)

    zeros = torch.zeros_like(layer.running_mean)
    passed = None if change is None else apply(change, zeros, layer.weight, zeros)
    weight, bias = (offset.get(f"{name}.{part}", zeros) for part in ("weight", "bias"))
    if weight is zeros and bias is zeros:
        return passed
    own = apply(inputs, layer.running_mean, weight, bias)
    return own if passed is None else own.add_(passed)
