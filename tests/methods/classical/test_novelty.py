from unittest import mock

import numpy as np
import pytest
import torch
from sklearn.covariance import EmpiricalCovariance
from support.tiny_fits import tiny_fits

from uqsweep.methods.classical import novelty
from uqsweep.methods.core.context import Context
from uqsweep.methods.core.method import run_fit
from uqsweep.methods.networks.images import EncodedImages
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.testing.local import MemoryStorage

CPU = torch.device("cpu")


def fitted_on(values, labels, groups=None):
    rows = np.arange(len(values))
    train = EncodedImages(values[:, None, None].astype("f4"), rows, labels, 0, CPU, groups)
    problem = ModelSpec("features", 2, values.shape[1], 1, encoder=mock.Mock(maps=()))
    return run_fit(novelty.Novelty(), Context(problem, train, train, [], 0, CPU, MemoryStorage()))


def scores(state, values):
    return novelty.scorer(state)(torch.tensor(values).float()[:, :, None, None]).numpy()


def test_with_few_features_it_is_the_mahalanobis_distance_to_the_nearest_class():
    rng, labels = np.random.default_rng(0), np.arange(600) % 2
    values = rng.normal(size=(600, 5)) @ (np.eye(5) + 0.2) + labels[:, None]
    means, new = [values[labels == c].mean(0) for c in (0, 1)], 3 * rng.normal(size=(20, 5))
    within = EmpiricalCovariance().fit(values - np.array(means)[labels])
    expected = np.sqrt(np.min([within.mahalanobis(new - mean) for mean in means], 0) / 5)
    np.testing.assert_allclose(scores(fitted_on(values, labels), new)[:, 0], expected, rtol=0.03)


def test_a_step_in_a_direction_that_no_training_image_takes_is_noticed():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(100, 10)) @ rng.normal(size=(10, 300))
    state = fitted_on(values, np.arange(100) % 2)
    assert (
        scores(state, values + rng.normal(size=300))[:, 0].min() > scores(state, values)[:, 0].max()
    )


def test_no_prototype_is_one_patient():
    rng, patient = np.random.default_rng(0), np.arange(400) // 20
    values = 10 * rng.normal(size=(20, 8))[patient] + 0.01 * rng.normal(size=(400, 8))
    assert scores(fitted_on(values, patient % 2, patient), values)[:, 1].min() > 0.1


@pytest.mark.parametrize(("parent", "uses_network"), [("sgd", True), ("sngp", True), ("de", False)])
def test_it_reads_any_fits_own_network_and_else_the_pixels(parent, uses_network):
    fits = tiny_fits("small")
    context = fits.context(novelty.Novelty())
    context.parents = [fits.fitted(parent)]
    width = len(run_fit(novelty.Novelty(), context)["summary"]["mean"])
    assert width == (2 * (16 + 32 + 64 + 64) + 64 if uses_network else 3 * (64 + 4 * 16))
