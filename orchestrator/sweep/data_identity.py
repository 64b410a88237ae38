"""How `run.json` names the data that a run was planned with."""

from uqsweep.data.dataset import Dataset
from uqsweep.data.kinds import CLASSIFICATION
from uqsweep.orchestrator.storage.run_index import RunIndex

DATA = "the data"  # its key among the shared facts


def holds_data(index: RunIndex, test_set: str, dataset: Dataset) -> bool:
    """Whether a run was planned with exactly these images, labels, groups and splits."""
    return index.shared.get(DATA if test_set == "test" else test_set) == described_data(dataset)


def described_data(dataset: Dataset) -> str:
    """Its size, its labels and its hash, in words that a refusal can show."""
    images, classes = len(dataset.table), len(dataset.classes)
    labels = f"in {classes} classes"
    if dataset.kind != CLASSIFICATION:  # their names are not in the labels' texts, nor in the hash
        labels = f"for {dataset.kind} ({', '.join(dataset.classes)})"
    return f"{images:,} images {labels} with hash {dataset.fingerprint[:16]}"
