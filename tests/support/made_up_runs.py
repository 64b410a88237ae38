"""Run folders with predictions of a chosen quality, and no training."""

import numpy as np
import pandas as pd
import pyarrow as pa

from uqsweep.orchestrator.planning.trial_id import TrialId
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.results import prediction_table, score
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult


def made_up_run(path, methods, seeds=1, count=400):
    """`methods` maps (method, arch) to validation accuracy, test accuracy and training seconds."""
    run, position = RunFolder(path), np.arange(3 * count)
    images = pd.DataFrame(
        {
            "image": position.astype(str),
            "label": np.array([*"abc"])[position % 3],
            "split": np.repeat(["validation", "calibration", "test"], count),
        }
    )
    run.index.shared = {"the data": "made up", "image_size": 1}
    for number, ((method, arch), (validation, test, seconds)) in enumerate(methods.items()):
        for seed in range(seeds):
            rng = np.random.default_rng([number, seed])
            right = np.concatenate(
                [rng.permutation(count) < round(a * count) for a in (validation, test, test)]
            )
            p = 0.1 + 0.7 * np.eye(3)[(position + ~right) % 3]
            identity = TrialId("multiclass", method, "base", arch, seed, "test")
            for trial, temperature in ((identity, None), (identity.scaled, 1.1)):
                table = prediction_table(images, "abc", p, metrics.entropy(p), 1, temperature)
                run.write(f"predictions/{trial.slug}.parquet", table.to_parquet())
                costs = {
                    "fit_seconds": seconds,
                    "predict_seconds": seconds / 100,
                    "predicted_images": 1000,
                }
                run.index.trials[trial.slug] = TrialResult(
                    id=trial,
                    status="ok",
                    fit="0",
                    recipe={},
                    predictions=f"predictions/{trial.slug}.parquet",
                    details=costs | {"draws": 1, "classical": arch == "pixels", "summary": ""},
                    scores=score("multiclass", Predicted.of(pa.table(table)), []),
                )
    run.write("groups.parquet", images.assign(group=images["image"], test_set="test").to_parquet())
    run.save()
    return run
