"""Backpropagation through a frozen backbone's head, written out.

The head is so small that autograd's bookkeeping costs as much as its arithmetic. These are the
kernels that autograd would call, in its order, so on a CPU the gradients are equal to the last bit.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from uqsweep.methods.networks.network import Network
from uqsweep.methods.networks.targets import Classification, Target
from uqsweep.methods.networks.targets.base import Link

# Adds a batch's gradient to the weights' `grad`. From images and labels, to outputs and mean NLL.
Backward = Callable[[Tensor, Tensor], tuple[Tensor, Tensor]]
_BODY = [nn.Flatten, nn.Dropout, nn.Linear, nn.GELU, nn.Dropout]
# What a plugin can attach to one module.
_ALTERATIONS = (
    *("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks"),
    *("forward", "features", "normalised"),
)
_MEAN, _NO_CLASS = 1, -100  # ATen's code for a mean over the batch, and its `ignore_index`
_aten = torch.ops.aten


def head_backward(network: Any, target: Target) -> Backward | None:
    """The `Backward` of the target's NLL. None unless the network is such a head, unaltered."""
    if not _is_plain_head(network):
        return None
    _, first_dropout, hidden, activation, second_dropout = network.body
    weights = hidden.weight, hidden.bias, network.head.weight, network.head.bias
    w1, b1, w2, b2 = (tensor.detach() for tensor in weights)
    is_softmax = type(target) is Classification and type(network.link) is Link
    loss = _cross_entropy if is_softmax else partial(_by_autograd, network.link, target)

    def backward(images: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        inputs = images.flatten(1)
        inputs = first_dropout(inputs) if first_dropout.training else inputs
        sums = functional.linear(inputs, w1, b1)
        features = functional.gelu(sums, approximate=activation.approximate)
        if is_dropping := second_dropout.training:
            features *= (mask := second_dropout(torch.ones_like(features)))
        outputs, nll, of_outputs = loss(functional.linear(features, w2, b2), labels)
        of_features = (of_outputs @ w2).mul_(mask) if is_dropping else of_outputs @ w2
        of_sums = _aten.gelu_backward.default(of_features, sums, approximate=activation.approximate)
        gradients = of_sums.T @ inputs, of_sums.sum(0), of_outputs.T @ features, of_outputs.sum(0)
        for tensor, gradient in zip(weights, gradients, strict=True):
            if (earlier := tensor.grad) is None:
                tensor.grad = gradient
            else:
                earlier += gradient
        return outputs, nll

    return backward


def _is_plain_head(network: Any) -> bool:
    if type(network) is not Network or type(network.body) is not nn.Sequential:
        return False
    layers = [type(layer) for layer in (*network.body, network.dropout, network.head)]
    return (
        layers == [*_BODY, nn.Identity, nn.Linear]
        and [t.requires_grad and not t._backward_hooks for t in network.parameters()] == [True] * 4
        and not any(vars(layer).get(name) for layer in network.modules() for name in _ALTERATIONS)
        and network.body_channels == len(network.mean)
        and bool((network.mean == 0).all() and (network.deviation == 1).all())
    )


def _cross_entropy(logits: Tensor, labels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    logs = logits.log_softmax(1)
    nll, count = _aten.nll_loss_forward.default(logs, labels, None, _MEAN, _NO_CLASS)
    one = torch.ones_like(nll)
    of_logs = _aten.nll_loss_backward.default(one, logs, labels, None, _MEAN, _NO_CLASS, count)
    return logits, nll, torch._log_softmax_backward_data(of_logs, logs, 1, logs.dtype)


def _by_autograd(
    link: nn.Module, target: Target, raw: Tensor, labels: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    nll = target.nll(outputs := link(raw.requires_grad_()), labels)
    return outputs, nll.detach(), torch.autograd.grad(nll, raw)[0]
