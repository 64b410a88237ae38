import math

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import beta, binom
from support.referral_simulations import WORLDS, World, kept_promises

from uqsweep.orchestrator.report.referrals import shortfalls
from uqsweep.orchestrator.scoring import guarantees, referral
from uqsweep.orchestrator.scoring.decisions import REASONS, Rule
from uqsweep.orchestrator.scoring.referral import Promises, calibrated_rule

RUNS = 150
ALLOWED = 0.1 + 1.65 * math.sqrt(0.1 * 0.9 / RUNS)  # the promised 10%, and the simulation's noise
RULE = Rule(threshold=0.5, conformal_cutoffs=[0.3, 0.1], referral_threshold=0.8, novelty_cutoff=2)


@pytest.mark.parametrize("world", [name for name in WORLDS if name != "2,000 images"])
def test_the_error_target_and_each_classs_coverage_hold(world):
    found = kept_promises(WORLDS[world], RUNS)
    assert found["error target missed"] <= ALLOWED
    assert found["least coverage"] >= 0.89
    assert found["most answered wrongly"] <= 0.1


def test_the_promises_are_not_kept_by_referring_everything():
    assert kept_promises(WORLDS["374 images"], 40)["referred"] < 0.4


def test_the_error_target_would_fail_if_patients_were_ignored():
    world = WORLDS["60 patients with 12, 6% confidently wrong"]
    assert kept_promises(world, RUNS, ignore_patients=True)["error target missed"] > ALLOWED


@pytest.mark.parametrize("images", [1, 5])
def test_a_target_sensitivity_holds(images):
    world, asked = World(150, images, shares=(0.6, 0.4)), Promises(target_sensitivity=0.9)
    assert 0 < kept_promises(world, RUNS, asked)["sensitivity missed"] <= ALLOWED


@given(st.integers(1, 300), st.integers(0, 20), st.integers(1, 4))
def test_the_test_is_the_exact_binomial_one_however_often_each_image_is_copied(n, errors, copies):
    failed, groups = np.repeat(np.arange(n) < errors, copies), np.repeat(np.arange(n), copies)
    expected = binom.cdf(errors, n, 0.05)
    assert guarantees.rate_p_value(failed, groups, 0.05) == pytest.approx(expected, abs=1e-6)


@given(st.integers(0, 10**6), st.integers(0, 60))
def test_testing_subsets_at_once_weighs_each_ones_own_patients(seed, n):
    rng = np.random.default_rng(seed)
    failed, groups, kept = rng.random(n) < 0.1, rng.integers(20, size=n), rng.random((5, n)) < 0.5

    def expected(failed, groups):
        sizes = np.array([(groups == patient).sum() for patient in groups])
        weightings = np.ones(len(sizes)) / sizes.mean(), 1 / sizes  # of an effective patient
        return max(beta.cdf(0.8, max(w @ ~failed, 1e-9), w @ failed + 1) for w in weightings)

    assert guarantees.rate_p_values(failed, groups, 0.2, kept) == pytest.approx(
        [expected(failed[row], groups[row]) if row.any() else 1 for row in kept], abs=1e-6
    )


@given(st.lists(st.floats(0, 9), min_size=1, max_size=200), st.floats(0.01, 0.99))
def test_the_novelty_cutoff_is_a_quantile_rounded_down(values, share):
    expected = np.quantile(values, share, method="lower") * (1 + referral.MARGIN)
    assert referral.novelty_cutoff(np.array([np.nan, *values]), share) == expected


@given(st.integers(0, 10**6), st.integers(1, 60), st.integers(1, 4))
def test_a_cutoff_is_split_conformal_however_often_each_image_is_copied(seed, n, copies):
    own = np.random.default_rng(seed).random(n)
    p, groups = np.repeat(np.c_[own, 1 - own], copies, 0), np.repeat(np.arange(n), copies)
    expected = [0, *np.sort(own)][(n + 1) // 10]
    assert guarantees.conformal_cutoffs(p, 0 * groups, groups, 0.9).tolist() == [expected, 0]


def test_the_numbers_of_cases_that_are_said_to_be_needed_are_the_least_that_do():
    def shown(n):
        return guarantees.rate_p_value(np.zeros(n), np.arange(n), 0.05) <= 0.1

    least = guarantees.least_for_rate(0.05, 0.9)
    assert (least, shown(least), shown(least - 1)) == (45, True, False)
    assert guarantees.least_for_coverage(0.9) == 9


def test_a_rare_class_with_few_patients_is_never_ruled_out_however_many_images_it_has():
    rng, world = np.random.default_rng(0), World(300, 10, shares=(0.99, 0.01), apart=5)
    known, new = world.cases(rng, 300), world.cases(rng, 500)
    rule = calibrated_rule(known, new, 0.02, Promises())
    decided, patients = rule.apply(*new[:3]), (known.labels == 1).sum() // 10
    assert decided.refer[decided.prediction == 0].all()
    said = next(shortfalls(rule, known, ["well", "ill"], Promises()))
    assert "ill cannot be ruled out" in said
    assert f"It has {patients} calibration cases" in said
    assert "needs 9" in said


def test_a_sensitivity_that_cannot_be_shown_clears_nobody():
    rng, world = np.random.default_rng(0), World(100, shares=(0.8, 0.2), apart=5)
    known, new = world.cases(rng, 100), world.cases(rng, 500)
    asked = Promises(target_sensitivity=0.95)
    rule = calibrated_rule(known, new, 0.5, asked)
    assert rule.apply(*new[:3]).sets[:, 1].all()
    assert "a sensitivity of 0.95 needs 45" in next(shortfalls(rule, known, "ab", asked))


@pytest.mark.parametrize(
    ("positive", "novelty", "blank", "reasons"),
    [
        (0.05, 1, False, []),
        (0.9, 2, False, []),
        (0.05, 1, True, ["blank"]),
        (0.05, 2.1, False, ["unfamiliar"]),
        (0.05, math.nan, False, ["unfamiliar"]),
        (0.15, 1, False, ["ambiguous"]),
        (0.75, 1, False, ["unsure"]),
        (0.5, 9, True, list(REASONS)),
    ],
)
def test_each_check_alone_refers_in_numpy_and_in_torch(positive, novelty, blank, reasons):
    inputs = np.array([[1 - positive, positive]]), np.array([novelty]), np.array([blank])
    for decided in (RULE.apply(*inputs), RULE.apply(*map(torch.tensor, inputs), torch)):
        assert np.array(REASONS)[np.asarray(decided.failed[0])].tolist() == reasons
        assert decided.refer.tolist() == [bool(reasons)]


def test_an_empty_set_and_a_set_of_another_class_are_referred():
    rule = RULE.model_copy(update={"conformal_cutoffs": [0.99, 0.1], "referral_threshold": 0})
    decided = rule.apply(np.array([[0.95, 0.05], [0.8, 0.2]]), np.ones(2), np.zeros(2, bool))
    assert decided.sets.tolist() == [[False, False], [False, True]]
    assert decided.refer.all()


def test_strays_and_blanks_among_the_calibration_images_do_not_let_strangers_through():
    rng, world = np.random.default_rng(0), World(30)
    known = world.cases(rng, 30)
    known.novelty[:3], known.blank[:2] = 100, True
    assert calibrated_rule(known, known, None, Promises()).novelty_cutoff < 1.01
