"""The head's written-out backpropagation against autograd."""

import copy

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

from uqsweep.methods.networks.network import ModelSpec, build_network
from uqsweep.methods.training.head_gradients import head_backward

CPU = torch.device("cpu")
LABELS = {
    "classification": (3, lambda n: torch.randint(3, (n,))),
    "regression": (1, torch.randn),
    "multilabel": (3, lambda n: torch.tensor([0, 1, torch.nan])[torch.randint(3, (n, 3))]),
}


def head(kind="classification", width=20):
    return build_network(ModelSpec("features@frozen", LABELS[kind][0], width, 1, target=kind), CPU)


@given(
    st.sampled_from(list(LABELS)),
    st.integers(1, 70),
    st.integers(1, 40),
    st.booleans(),
    st.integers(0, 99),
)
def test_the_gradients_are_autograds_to_the_last_bit(kind, batch, width, dropout, seed):
    torch.manual_seed(seed)
    ours = head(kind, width).train(dropout)
    theirs, backward = copy.deepcopy(ours), head_backward(ours, ours.target)
    for step in range(2):  # the second adds to the first
        features = torch.randn(batch, 1, 1, width).permute(0, 3, 1, 2)
        labels = LABELS[kind][1](batch)
        torch.manual_seed(step)
        found = *backward(features, labels), torch.get_rng_state()
        torch.manual_seed(step)
        (nll := theirs.target.nll(outputs := theirs(features), labels)).backward()
        assert all(map(torch.equal, found, (outputs, nll, torch.get_rng_state())))
    for own, expected in zip(ours.parameters(), theirs.parameters(), strict=True):
        assert torch.equal(own.grad, expected.grad)


@pytest.mark.parametrize(
    "alter",
    [
        lambda network: network.body[2].register_forward_hook(lambda *seen: 2 * seen[2]),
        lambda network: network.head.weight.register_hook(torch.neg),
        lambda network: network.head.bias.requires_grad_(False),
        lambda network: network.deviation.fill_(2.0),
        lambda network: network.body.append(nn.Tanh()),
        lambda network: nn.utils.parametrizations.spectral_norm(network.body[2]),
        lambda network: setattr(network, "head", nn.Linear(64, 3, bias=False)),
        lambda network: setattr(network, "forward", network.features),
    ],
)
def test_a_head_that_a_plugin_has_altered_is_left_to_autograd(alter):
    alter(network := head())
    assert head_backward(network, network.target) is None
