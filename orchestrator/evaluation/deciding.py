"""Apply an imported model's temperature and decision rule to its outputs for new images."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from uqsweep.data.errors import InputError, unknown
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.recommendation import recommend
from uqsweep.orchestrator.evaluation.cells import Origin
from uqsweep.orchestrator.evaluation.kinds import READERS
from uqsweep.orchestrator.evaluation.kinds.base import COLUMNS
from uqsweep.orchestrator.export.choosing import require_meaningful
from uqsweep.orchestrator.export.targets import exporter_for
from uqsweep.orchestrator.export.targets.base import Fitted, Said
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.storage.run_index import TrialResult


def imported_trial(evidence: Evidence, method: str | None, seed: int | None) -> TrialResult:
    """The imported trial with its temperature: by default the best, and its first seed."""
    own = {c.method: c for c in evidence.scaled if evidence.records[c].first.is_imported}
    if not own:
        raise InputError("This run has no imported predictions. Export a model, and use predict.")
    if method is not None and method not in own:
        raise unknown("imported method", method, own)
    choice = own[method] if method else recommend(evidence, among=list(own.values())).choice
    seeds = evidence.records[choice].seeds
    if seed is not None and seed not in seeds:
        raise unknown("seed", str(seed), map(str, seeds))
    return seeds[min(seeds) if seed is None else seed][0]


def decisions(
    evidence: Evidence, trial: TrialResult, given: Mapping[str, np.ndarray], promises: Promises
) -> pd.DataFrame:
    """A row for each image. `given` maps `decide`'s keywords to draws × images × columns."""
    target, classes, details = evidence.target, evidence.classes, trial.details
    reader, exporter = READERS[target.kind], exporter_for(trial.id.task, classes)
    require_meaningful(promises, exporter)
    if wrong := given.keys() - reader.quantities.keys():
        raise InputError(
            f"{min(wrong)}= means nothing in the {trial.id.task} task. Pass one of: "
            f"{', '.join(f'{name}=' for name in reader.quantities)}."
        )
    named = {reader.quantities[keyword]: array for keyword, array in given.items()}
    cells, layout = reader.as_cells(named, trial.id.method, details)
    draws, count = details["draws"], len(cells) // details["draws"]
    cells.index = np.tile(np.arange(count), draws)
    each = reader.values(Origin(trial.id.method, "the predictions", "row"), cells, layout)
    arrays = reader.average(each.reshape(draws, count, -1).swapaxes(0, 1))
    completed = reader.completed(reader.arranged(arrays, details[COLUMNS], classes), details)
    calibration, validation = (evidence.cases(trial, s) for s in ("calibration", "validation"))
    rule = target.rule(calibration, validation, evidence.threshold_of(trial), promises)
    said = Said(completed, np.full(count, np.nan), np.zeros(count, bool))
    columns, decided = exporter.rows(Fitted(details["temperature"], {}, rule), said, draws, ())
    last = {"refer": decided.refer, "reason": exporter.reason_texts(decided)}
    return pd.DataFrame(columns | last).drop(columns=[*reader.undecided])
