"""The figures of masks against plain loops, and the outer mask's promise by simulation."""

import itertools

import numpy as np
import pytest
import torch
from support.outline_simulations import interval_coverage, missed_shares

from uqsweep.orchestrator.scoring.outlines.figures import (
    CUTOFFS,
    Figures,
    Reading,
    aurc,
    outline_metrics,
)
from uqsweep.orchestrator.scoring.outlines.maps import Maps
from uqsweep.orchestrator.scoring.outlines.measuring import energy_distance, measured
from uqsweep.orchestrator.scoring.outlines.pictures import Picture


def maps_of(probabilities, **reading):
    p = torch.as_tensor(probabilities).float()
    arrays = {"probabilities": p, "aleatoric": torch.special.entr(p).sum(1)}
    return Maps.of(arrays, Reading(**reading))


def figures(probabilities, masks, **reading):
    found = measured(
        maps_of(probabilities, **reading), torch.tensor(masks), torch.zeros(len(masks))
    )
    return Figures.of(found.as_matrix())


def random_case(seed, images=5, side=6):
    rng = np.random.default_rng(seed)
    classes, readers = rng.integers(1, 4), rng.choice([1, 3])
    p = rng.dirichlet([0.4] * (classes + 1), (images, side, side)).transpose(0, 3, 1, 2)
    masks = rng.integers(classes + 1, size=(images, readers, side, side)).astype(np.uint8)
    masks[:2] = 0
    p[0] = np.eye(classes + 1)[0][:, None, None]
    return p, masks


@pytest.mark.parametrize("seed", range(12))
def test_the_figures_are_those_of_plain_loops(seed):
    p, masks = random_case(seed)
    found = figures(p, masks)
    for image, label in itertools.product(range(len(p)), range(1, p.shape[1])):
        truth, said = (masks[image] == label).mean(0) >= 0.5, p[image].argmax(0) == label
        both, either = (truth & said).sum(), (truth | said).sum()
        own = image, label - 1
        expected = [2 * both / (both + either), both / either] if either else [np.nan] * 2
        np.testing.assert_allclose([found.dice[own], found.iou[own]], expected, atol=1e-6)
        outer = said | (p[image, label] >= CUTOFFS[:, None, None])
        np.testing.assert_allclose(found.outer_area[own][1:], outer.mean((1, 2))[1:], atol=1e-6)
        missed = 1 - outer[:, truth].mean(1) if truth.any() else np.full(len(CUTOFFS), np.nan)
        np.testing.assert_allclose(found.missed[own], missed, atol=1e-6)
    losses = -np.log(np.take_along_axis(p, masks.astype(int), 1))
    assert outline_metrics(found)["nll"] == pytest.approx(losses.sum() / (masks > 0).sum(), 1e-4)
    assert found.image_dice[0] == 1


@pytest.mark.parametrize("seed", range(4))
def test_more_background_that_is_rightly_certain_changes_no_metric(seed):
    p, masks = random_case(seed)
    margin = [(0, 0), (0, 0), (0, 30), (0, 30)]
    wide = np.pad(p, margin)
    wide[:, 0] += 1 - wide.sum(1)
    before, after = map(outline_metrics, (figures(p, masks), figures(wide, np.pad(masks, margin))))
    for name in ("dice", "iou", "nll", "ece"):
        assert after[name] == pytest.approx(before[name], 1e-3)


def test_true_probabilities_have_the_least_nll_and_almost_no_ece():
    rng = np.random.default_rng(0)
    p = rng.beta(0.1, 1.5, (60, 1, 48, 48))
    masks = (rng.random((60, 2, 48, 48)) < p).astype(np.uint8)

    def scores(said):
        return outline_metrics(figures(np.concatenate([1 - said, said], 1), masks))

    right = scores(p)
    assert right["ece"] < 0.01
    for wrong in map(scores, (p**0.7, p**1.5)):
        assert wrong["nll"] > right["nll"]
        assert wrong["ece"] > 0.1


def test_the_energy_distance_is_zero_for_the_readers_own_masks_and_counts_lost_variety():
    some, none = torch.zeros(2, 1, 1, 4, 4, dtype=torch.uint8)
    some[..., :2] = 1
    read = torch.cat([some, none], 1)
    assert energy_distance(torch.cat([none, some, some, none], 1), read, 1).item() == 0
    assert energy_distance(some, read, 1).item() == pytest.approx(2 * 0.5 - 0 - 0.5)
    assert energy_distance(some, some, 1).isnan().all()


def test_the_aggregations_of_a_known_map():
    p = np.zeros((1, 2, 20, 20))
    p[0, 1, :5, :5], p[0, 1, 15:, 15:] = 0.5, 1
    p[:, 0] = 1 - p[:, 1]
    found = maps_of(p, entropy_threshold=0.1).aggregations[0]
    expected_dice = (2 * 25 / 400 + 5e-4) / ((25 + 37.5) / 400 + 5e-4)
    expected = [np.log(2) * 25 / 400, np.log(2) * 25 / 100, np.log(2), 1 - expected_dice]
    np.testing.assert_allclose(found, expected, atol=1e-5)


def test_a_lighter_background_widens_an_outline_and_invents_none():
    p = np.zeros((2, 2, 4, 4))
    p[:, 1, 0, :2] = [[0.6, 0.3], [0.3, 0.3]]
    p[:, 0] = 1 - p[:, 1]
    assert maps_of(p).mask().sum((1, 2)).tolist() == [1, 0]
    assert maps_of(p, background_weight=0.35).mask().sum((1, 2)).tolist() == [2, 0]


def test_the_aurc_is_the_mean_risk_over_all_coverages():
    dice = np.array([1.0, 0.5, 0.0])
    assert aurc(np.array([1, 2, 3]), dice) == pytest.approx((0 + 0.25 + 0.5) / 3)
    assert aurc(np.ones(3), dice) == pytest.approx(0.5)


def test_a_picture_keeps_masks_exactly_and_entropies_closely():
    rng = np.random.default_rng(0)
    picture = Picture(*rng.integers(3, size=(2, 8, 8)), *rng.uniform(0, 1, (2, 8, 8)))
    np.testing.assert_allclose(Picture.of(picture.png(2), 2), picture, atol=0.02)


@pytest.mark.parametrize(("patients", "most_images"), [(12, 1), (40, 1), (200, 1), (25, 8)])
def test_an_outer_mask_misses_no_more_than_it_promises(patients, most_images):
    by_image, by_patient = missed_shares(300, patients, most_images).mean(0)
    assert 0.1 - 2 / patients - 0.01 < max(by_image, by_patient) <= 0.1


def test_ignoring_patients_would_break_that_promise():
    assert missed_shares(300, 4, 30, by_patient=False)[:, 0].mean() > 0.11
    assert missed_shares(20, 4, 30).max() == 0  # too few patients, so it takes the whole image


@pytest.mark.slow
@pytest.mark.parametrize(("patients", "most_images"), [(100, 1), (60, 6)])
def test_intervals_hold_the_true_figures(patients, most_images):
    assert min(interval_coverage(400, patients, most_images).values()) > 0.91
