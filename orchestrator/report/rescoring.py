"""Score a run's stored predictions again, and know when that would change nothing."""

from collections.abc import Callable
from functools import partial

from threadpoolctl import threadpool_limits

from uqsweep.data.digest import digest, sha256_of
from uqsweep.orchestrator.planning.trial_id import TrialId
from uqsweep.orchestrator.report.processes import processes_for, started
from uqsweep.orchestrator.scoring.targets.base import Scores
from uqsweep.orchestrator.scoring.trials import scores_of_each
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult
from uqsweep.orchestrator.storage.stamps import source_stamp, stamps

_SCORED_FILE = ".scored"


def rescore(run: RunFolder, chosen: Callable[[TrialResult], bool] = lambda trial: True) -> None:
    """Recompute the chosen trials' metrics from their predictions. The caller saves the run."""
    # A trial's twins on other test sets stay with it, since their scores may need its rule.
    shares: list[list[TrialResult]] = [[] for _ in range(processes_for(run))]
    places: dict[TrialId, int] = {}
    for trial in filter(chosen, sorted(run.index.finished, key=_images_of)):
        place = places.setdefault(trial.id._replace(test_set="test"), len(places))
        shares[place % len(shares)].append(trial)
    own, *others = shares
    scored = started(run, [partial(_scores, run.only(share)) for share in others])
    for share, scores in zip(shares, [_scores(run.only(own)), *scored()], strict=True):
        for trial, found in zip(share, scores, strict=True):
            trial.scores = found


def scores_are_current(run: RunFolder) -> bool:
    """Whether this code made all the saved scores, from the files as they are now."""
    try:
        noted = (run.path / _SCORED_FILE).read_bytes()
        return noted == _scored_state(run)
    except OSError:
        return not run.index.finished


def note_scores_current(run: RunFolder) -> None:
    """Make `scores_are_current` true until anything changes. Save the run first."""
    if run.index.finished:
        run.write(_SCORED_FILE, _scored_state(run))


def _scored_state(run: RunFolder) -> bytes:
    files = [sha256_of(run.path / name) for name in ("run.json", "results.csv", "groups.parquet")]
    predictions = sorted(stamps(str(run.path.resolve() / "predictions")))
    return digest(source_stamp(), files, predictions).encode()


def _images_of(trial: TrialResult) -> tuple[str, str, int]:
    return trial.id.task, trial.id.test_set, trial.id.fold


def _scores(run: RunFolder) -> list[Scores]:
    with threadpool_limits(1):
        return list(scores_of_each(run, run.index.finished))
