"""Seeded simulations. Each bound allows two Monte Carlo standard errors."""

import math

import numpy as np
import pytest
from scipy.special import softmax
from scipy.stats import norm, t
from sklearn.metrics import roc_auc_score

from uqsweep.orchestrator.comparison.statistics import (
    Bootstrap,
    Estimate,
    holm,
    proportion_interval,
)
from uqsweep.orchestrator.scoring import calibration, metrics
from uqsweep.orchestrator.scoring.decisions import conformal_sets


def slack(rate, runs):
    return 2 * math.sqrt(rate * (1 - rate) / runs)


def hits(rng, difficulty, seeds, seed_spread, skill=1.3):
    """Which images each seed gets right. The true accuracy is `truth(seed_spread, skill)`."""
    luck = rng.normal(0, seed_spread, (seeds, 1))
    return skill + luck + rng.normal(0, 0.5, (seeds, len(difficulty))) > difficulty


def truth(seed_spread, skill=1.3):
    return norm.cdf(skill / math.sqrt(1 + 0.25 + seed_spread**2))


@pytest.mark.parametrize(
    ("seeds", "seed_spread", "per_patient", "skill"),
    [
        (3, 0, 1, 1.3),
        (3, 0.1, 1, 1.3),
        (3, 0.3, 1, 1.3),
        (5, 0.1, 1, 1.3),
        (3, 0.05, 5, 1.3),
        (3, 0, 1, 2.8),
    ],
)
def test_intervals_cover_the_truth_without_being_needlessly_wide(
    seeds, seed_spread, per_patient, skill
):
    rng, runs = np.random.default_rng(0), 1000
    patient = np.arange(300) // per_patient
    bootstrap = Bootstrap(patient)
    estimates = []
    for _ in range(runs):
        right = hits(rng, rng.normal(size=300)[patient], seeds, seed_spread, skill)
        estimates.append(
            Estimate.of(np.array([bootstrap.mean(r) for r in right]), bootstrap.groups)
        )
    low, high = np.array([proportion_interval(estimate) for estimate in estimates]).T
    true = truth(seed_spread, skill)
    assert np.mean((low <= true) & (true <= high)) >= 0.93
    # With only three seeds to go by, even an exact t interval is 1.95 times the ideal one.
    ideal = 2 * 1.96 * np.std([estimate.value for estimate in estimates])
    assert np.mean(high - low) <= (1.35 if (seed_spread, skill) == (0, 1.3) else 2) * ideal


def declared_different(rng, bootstrap, seeds, seed_spread, skills):
    difficulty = rng.normal(size=300)
    leader, *others = (
        np.array([bootstrap.mean(r) for r in hits(rng, difficulty, seeds, seed_spread, skill)])
        for skill in skills
    )
    return holm(np.array([Estimate.of(o - leader, 300).p_value for o in others])) <= 0.05


@pytest.mark.parametrize(("seeds", "seed_spread"), [(1, 0), (3, 0), (3, 0.15), (5, 0.4)])
def test_equal_methods_are_rarely_declared_different_and_unequal_ones_are(seeds, seed_spread):
    rng, runs, bootstrap = np.random.default_rng(1), 300, Bootstrap(np.arange(300))
    false_alarms = [
        declared_different(rng, bootstrap, seeds, seed_spread, [1.3] * 8).any() for _ in range(runs)
    ]
    assert np.mean(false_alarms) <= 0.05 + slack(0.05, runs)
    found = [
        declared_different(rng, bootstrap, seeds, seed_spread, [1.3, -0.3])[0] for _ in range(50)
    ]
    assert np.mean(found) > 0.8


@pytest.mark.parametrize("value", [0.01, -2.5, 6.0])
def test_with_one_source_of_variance_the_p_value_is_the_t_tests(value):
    assert Estimate(value, 1, 0, 30, 1).p_value == pytest.approx(2 * t.sf(abs(value), 29), 1e-4)
    assert Estimate(value, 0, 1, 30, 3).p_value == pytest.approx(2 * t.sf(abs(value), 2), 1e-4)


def test_p_values_without_variance_or_without_a_value():
    assert Estimate(0.1, 0, 0, 30, 1).p_value == pytest.approx(0, abs=1e-14)
    assert Estimate(0.1, math.nan, 0, 1, 1).p_value == 1
    assert Estimate(math.nan, 1, 0, 30, 1).p_value == 1


def test_holm_matches_a_worked_example():
    assert holm(np.array([0.04, 0.01, 0.03, 0.005])) == pytest.approx([0.06, 0.03, 0.06, 0.02])


def test_resampled_metrics_equal_the_plain_ones_on_the_resampled_images():
    rng = np.random.default_rng(0)
    scores, positive = rng.integers(5, 11, 60) / 10, rng.random(60) < 0.5
    bootstrap = Bootstrap(np.arange(60) // 2)
    for resample in (0, 1, 2):
        rows = np.repeat(np.arange(60), bootstrap._weights[resample].astype(int))
        assert bootstrap.auroc(scores, positive)[resample] == pytest.approx(
            roc_auc_score(positive[rows], scores[rows])
        )
        assert bootstrap.ece(scores, positive)[resample] == pytest.approx(
            metrics.ece(scores[rows], positive[rows])
        )


def calibrated(rng, count, prior=(0, 0, 0)):
    p = softmax(rng.normal(prior, 2, (count, 3)), axis=1)
    return p, (rng.random((count, 1)) > p.cumsum(1)).sum(1)


@pytest.mark.parametrize("temperature", [0.5, 2.5])
def test_the_temperature_undoes_a_known_distortion(temperature):
    p, labels = calibrated(np.random.default_rng(0), 20_000)
    distorted = softmax(np.log(p) * temperature, axis=1)
    assert calibration.fit_temperature(distorted, labels) == pytest.approx(temperature, rel=0.03)


def test_a_faultless_validation_set_does_not_make_the_model_certain():
    p = np.tile([0.8, 0.2], (20, 1))
    scaled = calibration.with_temperature(p, calibration.fit_temperature(p, np.zeros(20, int)))
    assert scaled[0, 0] == pytest.approx(20.5 / 21)


@pytest.mark.parametrize(("confidence", "label", "limit"), [(0.501, 0, 0.05), (0.9, 1, 50)])
def test_a_temperature_with_no_best_value_stops_at_its_limit(confidence, label, limit):
    p = np.tile([confidence, 1 - confidence], (20, 1))
    assert calibration.fit_temperature(p, np.full(20, label)) == limit


def test_the_ece_of_a_perfect_model_is_what_one_scores():
    rng = np.random.default_rng(0)
    samples = [calibrated(rng, 500) for _ in range(200)]
    actual = np.mean([metrics.ece(p.max(1), p.argmax(1) == y) for p, y in samples])
    assert calibration.calibrated_ece(samples[0][0].max(1)) == pytest.approx(actual, rel=0.1)


def test_conformal_sets_cover_each_class_even_a_rare_one():
    rng, covered, marginal = np.random.default_rng(0), [], []
    for _ in range(600):
        known, (p, labels) = (calibrated(rng, count, (2, 0, -1)) for count in (200, 1000))
        for per_class, rates in ((True, covered), (False, marginal)):
            inside = conformal_sets(p, calibration.conformal_cutoffs(*known, 0.9, per_class))[
                range(1000), labels
            ]
            rates.append([inside[labels == c].mean() for c in range(3)])
    error = 2 * np.std(covered, 0) / math.sqrt(600)
    assert (np.mean(covered, 0) >= 0.9 - error).all()
    assert (np.mean(covered, 0) <= 0.95).all()
    assert np.mean(marginal, 0)[2] < 0.85


def test_a_class_with_too_few_calibration_images_is_in_every_set():
    p, labels = np.full((17, 2), 0.5), np.array([0] * 9 + [1] * 8)
    assert calibration.conformal_cutoffs(p, labels, 0.9).tolist() == [0.5, 0]
    assert calibration.least_calibration_images(0.9) == 9


def test_referral_keeps_the_error_rate_or_refers_everything():
    rng, errors = np.random.default_rng(0), []
    for _ in range(300):
        (p, labels), (new, new_labels) = calibrated(rng, 400), calibrated(rng, 1000)
        threshold = calibration.referral_threshold(p.max(1), p.argmax(1) == labels, 0.1)
        errors.append(np.mean((new.argmax(1) != new_labels)[new.max(1) >= threshold]))
    assert np.mean(errors) == pytest.approx(0.095, abs=0.01)
    assert calibration.referral_threshold(np.ones(10), np.ones(10, bool), 0.05) is None
    assert calibration.referral_threshold(np.ones(100), np.arange(100) > 20, 0.05) is None
