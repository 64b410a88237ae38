"""Run folders with predictions of a chosen quality, and no training."""

from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from uqsweep.orchestrator.planning.trial_id import TrialId
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.calibration import fit_temperature
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.results import prediction_table, score
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import RunIndex, TrialResult

PARTS = ["validation", "calibration", "test"]


class RunInMemory(RunFolder):
    """For simulations, which make thousands. It writes nothing and scores no trial."""

    def __init__(self):
        self.path, self.index, self.tables = Path("nowhere"), RunIndex(), {}

    def groups(self):
        return self.tables["groups.parquet"]

    def prediction_table(self, trial, without=()):
        return pa.table(self.tables[trial.predictions])


def keep(run, name, table):
    if isinstance(run, RunInMemory):
        run.tables[name] = table
    else:
        run.write(name, table.to_parquet())


def add_images(run, images):
    """`images` has the columns image, label and split, and may have group and subgroups."""
    run.index.shared = {"the data": "made up", "image_size": 1}
    run.index.thresholds, run.index.complete = [0.5], True
    groups = images.drop(columns=["label", "split"]).assign(test_set="test")
    keep(run, "groups.parquet", groups.assign(group=groups.get("group", groups["image"])))


def add_trial(run, identity, images, classes, p, seconds=1, temperature=None, **details):
    """Add a trial and its scaled twin. The temperature is fitted unless one is given."""
    chosen = (images["split"] == "validation").to_numpy()
    labels = pd.Index([*classes]).get_indexer(images["label"])
    temperature = temperature or fit_temperature(p[chosen], labels[chosen])
    usual = {"fit_seconds": seconds, "predict_seconds": seconds / 100, "predicted_images": 1000}
    usual |= {"work": seconds, "draws": 1, "classical": identity.arch == "pixels", "summary": "A"}
    for trial, applied in ((identity, None), (identity.scaled, temperature)):
        table = prediction_table(images, classes, p, metrics.entropy(p), 1, applied)
        keep(run, file := f"predictions/{trial.slug}.parquet", table)
        result = TrialResult(
            id=trial, status="ok", fit="0", recipe={}, predictions=file, details=usual | details
        )
        if not isinstance(run, RunInMemory):
            result.scores = score(trial.task, Predicted.of(pa.table(table)), [0.5])
        run.index.trials[trial.slug] = result


def made_up_run(path, methods, seeds=1, count=400):
    """`methods` maps (method, arch) to validation accuracy, test accuracy and cost."""
    run, position = RunFolder(path), np.arange(3 * count)
    images = pd.DataFrame(
        {
            "image": position.astype(str),
            "label": np.array([*"abc"])[position % 3],
            "split": np.repeat(PARTS, count),
        }
    )
    add_images(run, images)
    for number, ((method, arch), (validation, test, seconds)) in enumerate(methods.items()):
        for seed in range(seeds):
            rng = np.random.default_rng([number, seed])
            right = np.concatenate(
                [rng.permutation(count) < round(a * count) for a in (validation, test, test)]
            )
            p = 0.1 + 0.7 * np.eye(3)[(position + ~right) % 3]
            identity = TrialId("multiclass", method, "base", arch, seed, "test")
            add_trial(run, identity, images, "abc", p, seconds, temperature=1.1)
    run.save()
    return run


def screening_images(prevalence, count):
    """Three parts of `count` images of the classes "well" and "ill", and whether each is ill."""
    ill = np.tile(np.arange(count) < max(1, round(prevalence * count)), 3)
    names = np.arange(3 * count).astype(str)
    labels, split = np.where(ill, "ill", "well"), np.repeat(PARTS, count)
    return pd.DataFrame({"image": names, "label": labels, "split": split}), ill


def add_screener(run, method, images, p, seed=0, fold=0, **options):
    """Add a binary trial that gives each image this probability of being ill."""
    identity = TrialId("binary", method, "base", "small", seed, "test", fold)
    add_trial(run, identity, images, ["well", "ill"], np.c_[1 - p, p], **options)
