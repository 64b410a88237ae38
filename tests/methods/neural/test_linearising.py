"""The quick ways to a network's changes and products give what torch's own do."""

import pytest
import torch
from torch.nn import functional

from uqsweep.methods.networks.architectures import Halving
from uqsweep.methods.networks.network import ModelSpec, build_network
from uqsweep.methods.networks.products import FastLinears
from uqsweep.methods.neural.laplace.linearising import in_forward_mode, through_the_chain
from uqsweep.methods.training.weights import Weights

PROBLEMS = [
    ModelSpec("small", 3, 1, 16),
    ModelSpec("small", 1, 3, 37, target="regression"),
    ModelSpec("features@frozen", 4, 20, 1, target="multilabel"),
]


@pytest.mark.parametrize("problem", PROBLEMS)
@pytest.mark.parametrize("share", [1, 0.5, 0.15])
@torch.no_grad()
def test_a_chain_changes_as_in_forward_mode(problem, share):
    torch.manual_seed(0)
    network = build_network(problem, torch.device("cpu"))
    for name, tensor in network.state_dict().items():  # so that BatchNorm is not the identity
        if tensor.ndim == 1 and tensor.is_floating_point():
            tensor.uniform_(0.5 if "var" in name else -1, 1)
    names = [name for name, _ in network.named_parameters() if torch.rand(()) < share]
    weights = Weights(network, names or ["head.bias"])
    offsets = [weights.split(torch.randn(len(weights))) for _ in range(3)]
    images = torch.rand(4, problem.channels, problem.size, problem.size)
    found, expected = (
        way(weights, offsets, images) for way in (through_the_chain, in_forward_mode)
    )
    kept = network.target.linearised_part
    torch.testing.assert_close(found[0], expected[0])
    torch.testing.assert_close(
        *(kept(f[1:].flatten(0, 1)) for f in (found, expected)), atol=1e-4, rtol=1e-4
    )


@pytest.mark.parametrize("side", [2, 7, 16])
@torch.no_grad()
def test_halving_is_max_pooling(side):
    maps = torch.randn(3, 4, side, side)
    assert torch.equal(Halving()(maps), functional.max_pool2d(maps, 2))


@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_a_large_dense_layer_gives_the_same_either_way(bias):
    layer, tokens = torch.nn.Linear(256, 512, bias), torch.randn(50, 4, 256).transpose(0, 1)
    with FastLinears():
        found = layer(tokens)
    torch.testing.assert_close(found, layer(tokens), atol=1e-5, rtol=1e-5)
