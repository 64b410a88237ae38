"""Write one trial's model as a folder that needs neither the run nor its store."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import pandas as pd

from uqsweep.data.errors import InputError
from uqsweep.orchestrator.comparison.pairing import PairedPredictions
from uqsweep.orchestrator.export.card import Card
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.export.targets import exporter_for
from uqsweep.orchestrator.report.targets import presenter_for
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.novelty import FOR_REFERRAL
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.targets import target_for
from uqsweep.orchestrator.storage.checksums import seal_folder
from uqsweep.orchestrator.storage.files import new_folder
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult
from uqsweep.orchestrator.storage.store import Record, Store

CARD_FILE, ONNX_FILE = "MODEL_CARD.md", "model.onnx"
# From a job's key to a store that holds its result.
StoreWith = Callable[[str], Store]


@dataclass(frozen=True)
class Novelty:
    """A trial's novelty fit. One that was added after the sweep brings its scores, by image."""

    fit: str
    scores: pd.DataFrame | None = None
    why_none: str = ""


@dataclass(frozen=True)
class Export:
    """One trial, and what is asked of its model."""

    run: RunFolder
    trial: TrialResult
    novelty: Novelty
    threshold: Threshold
    promises: Promises
    with_training_data: bool
    onnx: bool

    def write(self, store_with: StoreWith, out: Path) -> None:
        """Calibrate the decision rule and write the model to `out`, whole or not at all.

        A fit that holds features of the training images is refused without `with_training_data`.
        """
        with new_folder(out) as partial:
            store = Store(str(partial / "store"))
            store.initialise()
            for key in filter(None, [self.trial.fit, self.novelty.fit]):
                _copy_fit(store_with, store, key, self.with_training_data)
            card = self._calibrated(store.record(self.trial.fit))
            (partial / "model.json").write_text(card.model.model_dump_json(indent=1), "utf-8")
            (partial / CARD_FILE).write_text(card.markdown(), "utf-8")
            if self.onnx:
                (partial / ONNX_FILE).write_bytes(self._as_onnx(card.model, store))
            seal_folder(partial, editable=[CARD_FILE])

    def _calibrated(self, record: Record) -> Card:
        paired = PairedPredictions(self.run, self.trial)
        predicted, groups = paired.read(self.trial), paired.images["group"].to_numpy()
        if (scores := self.novelty.scores) is not None:
            scores = scores.loc[paired.images.index].rename(columns={FOR_REFERRAL: "novelty"})
            columns = {name: scores[name].to_numpy() for name in ("novelty", "blank")}
            predicted = replace(predicted, familiarity=columns)
        calibration, validation, test = (
            Cases.of(predicted, groups, split) for split in ("calibration", "validation", "test")
        )
        task = self.trial.id.task
        rule = target_for(task).rule(calibration, validation, self.threshold, self.promises)
        caveats = presenter_for(task).shortfalls(rule, calibration, paired.classes, self.promises)
        kept = exporter_for(task, paired.classes).kept_details
        description = Description(
            **rule.model_dump(),
            decoder=self.run.index.decoder,
            task=task,
            classes=paired.classes,
            fit=self.trial.fit,
            novelty_fit=self.novelty.fit,
            temperature=self.trial.details["temperature"],
            details={name: self.trial.details[name] for name in kept},
            caveats=(*caveats, *filter(None, [self.novelty.why_none])),
        )
        return Card(self.run, self.trial, description, record, self.promises, calibration, test)

    def _as_onnx(self, description: Description, store: Store) -> bytes:
        from uqsweep.orchestrator.export.onnx_model import onnx_file  # slow to import

        settings = self.run.settings()
        return onnx_file(description, store, settings.data if settings else "")


def _copy_fit(store_with: StoreWith, target: Store, key: str, with_training_data: bool) -> None:
    if key in target.finished():
        return
    source = store_with(key)
    record = source.record(key)
    if record.dropped:
        raise InputError(
            f"This seed's {record.method} weights were not kept, to save disk. Export the first "
            "seed, or repeat the sweep with --set keep_seeds=N, where N is above this seed's "
            "number. That trains what is missing again."
        )
    if record.embeds_training_data and not with_training_data:
        raise InputError(
            f"A {record.method} model holds features of the training images. Pass "
            "--include-training-data if they may be shared, or choose another --method."
        )
    if (weights := record.encoder_file) and not target.exists(weights):
        target.write(weights, source.read(weights))
    for parent in record.needs:
        _copy_fit(store_with, target, parent, with_training_data)
    files = {part: file for part, file in record.files.items() if not part.startswith("training_")}
    for file in files.values():
        target.write(file, source.read(file))
    target.commit(key, record.model_copy(update={"files": files}))
