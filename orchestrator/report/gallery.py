"""The images most worth a second look. This page names and shows them, so it is not for sharing."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.data.decoding.pixel_cache import PIXELS_FILE, TABLE_FILE
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.report.targets import presenter_for
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult


def gallery_sections(evidence: Evidence, trial: TrialResult) -> dict[str, list[dict[str, Any]]]:
    """By title, the rows of the trial's predictions to show, each with a `png` if it has one."""
    presenter, classes = presenter_for(evidence.task), len(evidence.classes)
    sections = presenter.gallery(evidence, evidence.paired[trial.id.fold].table(trial))
    pixels = _pixels(evidence.run, {name for rows in sections.values() for name in rows["image"]})
    return {
        title: [
            row | {"png": presenter.picture(row, pixels.get(row["image"]), classes)}
            for row in rows.to_dict("records")
        ]
        for title, rows in sections.items()
    }


def _pixels(run: RunFolder, names: set[str]) -> dict[str, np.ndarray]:
    """As the model saw them, if the decoded images are on this machine."""
    try:
        folder = Path((run.path / ".decoded").read_text("utf-8"))
        images = pd.read_parquet(folder / TABLE_FILE, columns=["image"])["image"]
        pixels = np.load(folder / PIXELS_FILE, mmap_mode="r")
    except (OSError, ValueError):
        return {}
    return {name: pixels[row] for row, name in images[images.isin(names)].items()}
