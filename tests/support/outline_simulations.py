"""Seeded simulations of the outer mask's promise, and of the intervals for masks."""

from functools import cache

import numpy as np
import torch
from scipy.special import expit

from uqsweep.orchestrator.comparison.targets.segmentation import OutlineSample, outcome_of
from uqsweep.orchestrator.scoring.outlines.figures import Figures, Reading, outline_metrics
from uqsweep.orchestrator.scoring.outlines.maps import Maps
from uqsweep.orchestrator.scoring.outlines.measuring import measured
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.rules.segmentation import calibrated_outlines

_PATIENTS, _SIDE = 1500, 12


@cache
def population(most_images):
    """Each image's figures and patient. A model misjudges all of one patient's discs alike.

    Patients with more images are harder, and a fifth of the images show nothing.
    """
    rng = np.random.default_rng(0)
    counts = rng.integers(1, most_images + 1, _PATIENTS)
    patient = np.arange(_PATIENTS).repeat(counts)
    error = (rng.normal(size=_PATIENTS) + counts / most_images - 0.5)[patient]
    radius = rng.uniform(1.5, 5, len(patient)) * (rng.random(len(patient)) > 0.2)
    distance = np.hypot(*np.indices((_SIDE, _SIDE)) - 5.5)
    noise = rng.normal(0, 0.4, (len(patient), _SIDE, _SIDE))
    p = torch.tensor(expit(2 * ((radius - error)[:, None, None] - distance + noise))).float()
    p = torch.stack([1 - p, p], 1)
    said = Maps.of({"probabilities": p, "aleatoric": torch.special.entr(p).sum(1)}, Reading())
    masks = torch.tensor(distance < radius[:, None, None, None]).byte()
    return measured(said, masks, torch.zeros(len(p))).as_matrix().astype(float), patient


def _drawn(rng, patients, most_images):
    values, patient = population(most_images)
    chosen = np.isin(patient, rng.choice(_PATIENTS, patients, replace=False))
    own, none = values[chosen], np.zeros(chosen.sum())
    return Cases(own, none, none > 0, Figures.of(own).true_area, patient[chosen])


def missed_shares(runs, patients, most_images, by_patient=True):
    """For each calibration set, what its outer masks miss of everyone: by image, and by patient."""
    rng, (values, patient) = np.random.default_rng(1), population(most_images)
    missed = Figures.of(values).missed
    has = ~np.isnan(missed[:, 0, 0])
    missed, weights, found = missed[has], 1 / np.bincount(patient[has])[patient[has]], []
    for _ in range(runs):
        cases = _drawn(rng, patients, most_images)
        cases = cases if by_patient else cases._replace(groups=np.arange(len(cases.groups)))
        own = calibrated_outlines(cases, cases, Promises()).apply(*cases[:3]).at_cutoffs(missed)
        found.append([own.mean(), np.average(own[:, 0], weights=weights)])
    return np.array(found)


def interval_coverage(runs, patients, most_images):
    """By figure, the share of 95% intervals that hold its value in the whole population."""
    rng, truth = np.random.default_rng(2), outline_metrics(Figures.of(population(most_images)[0]))
    del truth["ged"]
    held = []
    for _ in range(runs):
        cases = _drawn(rng, patients, most_images)
        sample, said = OutlineSample(cases.groups, cases.labels, 1), outcome_of(*cases[::3])
        ends = [(sample.interval(metric, [said]), value) for metric, value in truth.items()]
        held.append([found.low <= value <= found.high for found, value in ends])
    return dict(zip(truth, np.mean(held, 0), strict=True))
