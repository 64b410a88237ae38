import numpy as np

from uqsweep.orchestrator.scoring.decisions import (
    conformal_sets,
    decide,
    default_threshold,
    referred,
)


def test_an_even_binary_prediction_is_positive():
    p = np.array([[0.5, 0.5], [0.6, 0.4]])
    assert decide(p, default_threshold("binary")).tolist() == [1, 0]
    assert decide(p, default_threshold("multiclass")).tolist() == [0, 0]


def test_sets_forgive_rounding_but_respect_a_tiny_cutoff():
    p = np.array([[np.nextafter(0.6, 0), 1e-30, 0.4], [0.599, 1e-19, 0.401], [1, 0, 0]])
    assert conformal_sets(p, [0.6, 1e-20, 0]).tolist() == [
        [True, False, True],
        [False, True, True],
        [True, False, True],
    ]


def test_images_below_the_threshold_are_referred_and_all_are_without_one():
    confidence = np.array([0.799, np.nextafter(0.8, 0), 0.8, 1])
    p = np.c_[1 - confidence, confidence]
    assert referred(p, 0.8).tolist() == [True, False, False, False]
    assert referred(p, None).all()
