"""Write one trial's model as a folder that needs neither the run nor its store."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from uqsweep.data.errors import InputError, unknown
from uqsweep.orchestrator.cluster.heads import LauncherHead
from uqsweep.orchestrator.cluster.remote import Remote
from uqsweep.orchestrator.manifest import TrialResult
from uqsweep.orchestrator.models.card import model_card
from uqsweep.orchestrator.models.description import Description
from uqsweep.orchestrator.reporting.calibration import conformal_cutoffs, referral_threshold
from uqsweep.orchestrator.reporting.evidence import Evidence
from uqsweep.orchestrator.reporting.recommendation import recommend
from uqsweep.orchestrator.run_folder import RunFolder
from uqsweep.orchestrator.store import Store

CARD_FILE = "MODEL_CARD.md"


@dataclass(frozen=True)
class Promises:
    coverage: float
    per_class: bool
    target_error: float

    def __post_init__(self) -> None:
        if not (0 < self.coverage < 1 and 0 < self.target_error < 1):
            raise InputError("--coverage and --target-error are shares between 0 and 1, as in 0.9.")


def choose_trial(
    evidence: Evidence, wanted: dict[str, str | None], seed: int | None, calibrated: bool
) -> TrialResult:
    """The recommended trial among those with the wanted method, variant and arch."""
    candidates = evidence.unscaled
    for field, value in wanted.items():
        valid = sorted({getattr(candidate, field) for candidate in candidates})
        if value is not None and value not in valid:
            raise unknown(f"finished {field}", value, valid)
        candidates = [c for c in candidates if value in (None, getattr(c, field))]
    choice = recommend(evidence, among=candidates).choice
    # Never the seed that did best: its test figures would be too good.
    trials = {
        t.id.seed: t for t in evidence.records[choice.scaled if calibrated else choice].trials
    }
    if seed is not None and seed not in trials:
        raise unknown("finished seed", str(seed), map(str, trials))
    return trials[min(trials) if seed is None else seed]


def export_trial(
    run: RunFolder, trial: TrialResult, out: Path, promises: Promises, with_training_data: bool
) -> None:
    if out.exists() and not (out.is_dir() and not any(out.iterdir())):
        raise InputError(f"{out} already exists. Pass a new or empty --out.")
    predicted = run.predicted(trial)
    probabilities, labels = predicted.part("calibration")
    correct = probabilities.argmax(1) == labels
    cutoffs = conformal_cutoffs(probabilities, labels, promises.coverage, promises.per_class)
    description = Description(
        decoder=run.manifest.decoder,
        task=trial.id.task,
        classes=predicted.classes,
        fit=trial.fit,
        temperature=trial.details["temperature"],
        conformal_cutoffs=cutoffs.tolist(),
        referral_threshold=referral_threshold(probabilities.max(1), correct, promises.target_error),
        **vars(promises),
    )
    out.parent.mkdir(parents=True, exist_ok=True)
    partial = Path(tempfile.mkdtemp(dir=out.parent, prefix=".export-"))
    try:
        target = Store(str(partial / "store"))
        target.initialise()
        _copy_fit(_Source(run), target, trial.fit, with_training_data)
        (partial / "model.json").write_text(description.model_dump_json(indent=1), "utf-8")
        card = model_card(run, trial, description, target.record(trial.fit))
        (partial / CARD_FILE).write_text(card, "utf-8")
        partial.replace(out)
    finally:
        shutil.rmtree(partial, ignore_errors=True)


class _Source:
    """The run's store, with fits fetched from its cluster when they are only there."""

    def __init__(self, run: RunFolder) -> None:
        self._remote, self._run, settings = Remote.of(run.path), run, run.settings()
        on_cluster = bool(self._remote and self._remote.cluster)
        named = settings.store if settings and ("://" in settings.store or not on_cluster) else ""
        self.store = Store(named or str(run.path / "store"))

    def require(self, key: str) -> None:
        record = f"records/{key}/record.json"
        if (
            not self.store.exists(record)
            and self.store.local_path
            and self._remote
            and self._remote.cluster
        ):
            head = LauncherHead(Path(self._remote.cluster))
            there = (self._run.path / ".store").read_text("utf-8")
            with tempfile.TemporaryDirectory() as folder:
                head.fetch(f"{there}/records/{key}", Path(folder) / "records" / key)
                found = Store(folder).record(key)
            if found.files:
                head.fetch(f"{there}/files/{key}", self.store.local_path / "files" / key)
            self.store.commit(key, found)
        if not self.store.exists(record):
            raise InputError(
                f"The store {self.store.url} does not hold this model. Restore it, or sweep again "
                "with a new --out."
            )


def _copy_fit(source: _Source, target: Store, key: str, with_training_data: bool) -> None:
    if key in target.finished():
        return
    source.require(key)
    record = source.store.record(key)
    if record.embeds_training_data and not with_training_data:
        raise InputError(
            f"A {record.method} model holds features of the training images. Pass "
            "--include-training-data if they may be shared, or choose another --method."
        )
    for parent in record.parents:
        _copy_fit(source, target, parent, with_training_data)
    files = {part: file for part, file in record.files.items() if not part.startswith("training_")}
    for file in files.values():
        target.write(file, source.store.read(file))
    target.commit(key, record.model_copy(update={"files": files}))
