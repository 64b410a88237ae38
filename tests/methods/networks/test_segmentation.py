"""The target of masks, and the methods that learn it."""

import weakref
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from uqsweep.data.errors import InputError
from uqsweep.methods import Draw
from uqsweep.methods.core.averaging import average, predict
from uqsweep.methods.core.map_averaging import MOST_OUTLINES
from uqsweep.methods.networks.images import Masks
from uqsweep.methods.networks.network import build_network, count_weights
from uqsweep.methods.networks.targets import Segmentation
from uqsweep.methods.neural.sgd import Sgd
from uqsweep.methods.neural.tta import TestTimeAugmentation as Tta
from uqsweep.methods.testing.local import LocalFits
from uqsweep.methods.testing.toys import TOYS, toy_outlines
from uqsweep.methods.training.augmentation import (
    randomly_flipped,
    randomly_rotated,
    randomly_translated,
)
from uqsweep.orchestrator.scoring.outlines.measuring import energy_distance

PROBLEM, TARGET, CPU = TOYS["segmentation"].problem, Segmentation(2), torch.device("cpu")
CHANGES = {
    "translation": partial(randomly_translated, fraction=0.3),
    "flip": partial(randomly_flipped, vertically=True),
    "rotation": partial(randomly_rotated, degrees=180),
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize("finer", [(1, 1), (2, 3)])
def test_augmentation_moves_image_and_masks_together(change, finer):
    torch.manual_seed(0)
    masks = 2 * torch.randint(2, (8, 1, 4, 4)).repeat_interleave(8, 2).repeat_interleave(8, 3)
    given = masks.repeat_interleave(finer[0], 2).repeat_interleave(finer[1], 3).byte()
    images, moved = TARGET.augmented(CHANGES[change], masks / 2, given.repeat(1, 2, 1, 1))
    assert moved.shape == (8, 2, 32, 32)
    assert set(moved.unique().tolist()) == {0, 2}  # no class between them is invented
    assert (moved != masks).any()
    inside = (images - images.round()).abs() < 1e-4  # a rotation blurs the image's edges
    assert ((2 * images.round() == moved) | ~inside).all()


def test_a_new_network_starts_at_the_classes_shares():
    train = toy_outlines(12, 0)
    network = LocalFits(PROBLEM, train, train).context(Sgd()).new_network()
    shares = np.bincount(train.masks.array.ravel()) / train.masks.array.size
    np.testing.assert_allclose(network.head.bias.detach().exp(), shares, rtol=1e-4)


@pytest.mark.parametrize("size", [4, 21, 64, 100])
def test_the_unet_gives_a_map_of_any_size(size):
    network = build_network(problem := replace(PROBLEM, size=size), CPU)
    assert network.log_probabilities(torch.rand(2, 1, size, size)).shape == (2, 3, size, size)
    assert count_weights(problem) == sum(p.numel() for p in network.parameters())


def test_a_classifier_is_refused():
    with pytest.raises(InputError, match=r"cannot outline.*--archs small"):
        replace(PROBLEM, arch="alexnet").architecture()


def test_each_view_of_tta_is_put_back_in_place():
    image = torch.rand(1, 1, 16, 16)
    for view in Tta(shift=0.125, flip="both").views():
        assert torch.equal(
            TARGET.unviewed(view, view(image))[..., 2:-2, 2:-2], image[..., 2:-2, 2:-2]
        )


@pytest.mark.parametrize("shared", [None, torch.clone])
def test_draws_are_averaged_as_they_come(shared):
    alive, most = weakref.WeakSet(), 0

    def drawn(label, images):
        nonlocal most
        alive.add(found := TARGET.finish(9 * torch.eye(3)[label].expand(len(images), 16, 16, 3)))
        most = max(most, len(alive))
        return found

    draws = (Draw(partial(drawn, 1 + (n >= 75)), shared=shared) for n in range(100))
    found = average(draws, toy_outlines(5, 0), TARGET)
    assert most <= 2
    np.testing.assert_allclose(found.probabilities.mean((0, 2, 3)), [0, 0.75, 0.25], atol=1e-3)
    assert found.aleatoric.max() < 0.01
    assert found.outlines.shape == (5, MOST_OUTLINES, 16, 16)
    assert 0.5 < (found.outlines == 1).mean() < 1


def test_the_last_layers_factors_are_its_exact_curvature_for_two_classes():
    torch.manual_seed(0)
    features, head = torch.randn(3, 4, 4, 5).double(), torch.randn(2, 5).double()
    masks, target = torch.randint(2, (3, 2, 4, 4)).byte(), Segmentation(1)
    exact = torch.func.hessian(lambda w: 3 * target.nll(features @ w.T, masks))(head)
    hessian, gram, weight = target.last_layer_factors(features @ head.T, features, masks)
    torch.testing.assert_close(torch.kron(hessian / weight, gram), exact.reshape(10, 10))


@pytest.mark.slow
def test_ssn_draws_whole_outlines_as_readers_who_disagree_do():
    def doubted(count, seed):
        images = toy_outlines(count, seed)
        masks = images.masks.array[:, :1]
        images.masks = Masks(np.concatenate([masks, masks * (masks == 1)], 1), images.masks.rows)
        return images

    settings = {"sgd": {"optimizer": "adamw", "lr": 0.01, "epochs": 10, "batch_size": 16}}
    fits, unseen = LocalFits(PROBLEM, doubted(192, 0), doubted(24, 1), settings), doubted(48, 2)
    sgd, ssn = (predict(fits.fitted(name), unseen) for name in ("sgd", "ssn"))
    read = torch.tensor(unseen.masks.array)
    plain, drawn = (energy_distance(torch.tensor(p.outlines), read, 2).mean() for p in (sgd, ssn))
    assert drawn < plain / 2
    entropy = torch.special.entr(torch.tensor(ssn.probabilities)).sum(1)
    np.testing.assert_allclose(ssn.aleatoric, entropy, atol=1e-6)
