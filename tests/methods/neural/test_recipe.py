"""sgd's optimiser, schedule, augmentation and class weights."""

import numpy as np
import pytest
import torch
from support.known_models import as_images

from uqsweep.methods.core.averaging import predict
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.testing.checks import toy_images
from uqsweep.methods.testing.local import LocalFits
from uqsweep.methods.training.augmentation import randomly_flipped, randomly_rotated
from uqsweep.methods.training.loop import scheduled

SMALL = ModelSpec("small", 3, 1, 16)


def fitted(train, **settings):
    return LocalFits(SMALL, train, toy_images(6, 1), {"sgd": settings}).fitted("sgd")


@pytest.mark.parametrize(
    ("decay", "expected"), [("cosine", 0.853553), ("linear", 0.75), ("constant", 1)]
)
def test_the_step_size_warms_up_and_then_follows_its_schedule(decay, expected):
    lr_at = scheduled(2.0, 100, 0.2, decay)
    assert [lr_at(step) for step in (0, 20, 40)] == pytest.approx([0.08, 2, 2 * expected])
    assert scheduled(2.0, 100, 0, decay)(0) == 2


def test_adamws_first_step_has_the_rate_of_its_layer_and_spares_biases_from_decay():
    one_step = {"optimizer": "adamw", "epochs": 1, "warm_up": 0, "lr": 0.01, "body_lr_factor": 0.1}
    start, plain, decayed = (
        fitted(toy_images(12, 0), **one_step | more)["weights"]
        for more in ({"lr": 1e-30}, {"weight_decay": 0}, {"weight_decay": 5})
    )
    for name, step in (("head.weight", 0.01), ("body.0.weight", 0.001)):
        assert (plain[name] - start[name]).abs().max() == pytest.approx(step, rel=1e-3)
        torch.testing.assert_close(plain[name] - decayed[name], 5 * step * start[name])
    assert torch.equal(plain["head.bias"], decayed["head.bias"])


@pytest.mark.parametrize(
    ("weights", "expected"), [("none", [0.8, 0.15, 0.05]), ("balanced", [1 / 3] * 3)]
)
def test_on_blank_images_the_probabilities_are_the_weighted_class_shares(weights, expected):
    blank = as_images(np.zeros((40, 16, 16, 1)), np.repeat([0, 1, 2], [32, 6, 2]))
    state = fitted(blank, class_weights=weights, epochs=150, lr=0.05, weight_decay=0)
    assert predict(state, blank).probabilities[0] == pytest.approx(expected, abs=0.03)


def dot_positions(augment):
    images = torch.zeros(400, 1, 33, 33)
    images[:, :, 6, 16 + 10] = 1
    torch.manual_seed(0)
    brightest = augment(images).flatten(1).argmax(1)
    return (brightest // 33 - 16).numpy(), (brightest % 33 - 16).numpy()


@pytest.mark.parametrize(("vertically", "rows"), [(False, [-10]), (True, [-10, 10])])
def test_each_image_is_mirrored_on_its_own(vertically, rows):
    found = set(zip(*dot_positions(lambda x: randomly_flipped(x, vertically)), strict=True))
    assert found == {(row, column) for row in rows for column in (-10, 10)}


def test_each_image_is_turned_about_its_centre_by_at_most_the_angle():
    rows, columns = dot_positions(lambda images: randomly_rotated(images, 30))
    angles = np.degrees(np.arctan2(-rows, columns)) - 45
    assert (angles.min(), angles.max()) == pytest.approx((-30, 30), abs=3)
    assert np.hypot(rows, columns) == pytest.approx(200**0.5, abs=1)


def test_training_uses_the_augmentation_that_is_set():
    # The classes are bands at the top, middle and bottom, so a vertical flip confuses two.
    train, test = toy_images(192, 0), toy_images(90, 2)
    accuracy = {
        flip: (
            predict(fitted(train, flip=flip, epochs=8), test).probabilities.argmax(1)
            == test.labels.numpy()
        ).mean()
        for flip in ("horizontal", "both")
    }
    assert accuracy["both"] < 0.8 < 0.95 < accuracy["horizontal"]
    plain, turned = (fitted(train, rotation=angle, epochs=1)["weights"] for angle in (0, 20))
    assert not torch.equal(plain["head.weight"], turned["head.weight"])
