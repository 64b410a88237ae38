"""Share a large run's report among processes."""

from collections.abc import Callable, Sequence

from threadpoolctl import threadpool_limits

from uqsweep.orchestrator.starting import collector_paused
from uqsweep.orchestrator.storage.run_folder import RunFolder

# A process takes a second to start, which is what the report spends on about 200 trials.
_LEAST_TRIALS = 800
_MOST_HELPERS = 2  # one for each task but the first


def processes_for(run: RunFolder) -> int:
    """How many processes, this one included, are worth using on the run."""
    if len(run.index.trials) < _LEAST_TRIALS:
        return 1
    from joblib import cpu_count

    return 1 + _MOST_HELPERS * (cpu_count() > 1)


def started[Result](
    run: RunFolder, calls: Sequence[Callable[[], Result]]
) -> Callable[[], list[Result]]:
    """Start the calls in other processes, and return a function that waits for their results.

    For a small run, that function makes the calls itself.
    """
    if not calls or processes_for(run) == 1:
        return lambda: [call() for call in calls]
    from joblib import Parallel, delayed

    helpers = Parallel(_MOST_HELPERS, "loky", return_as="generator", batch_size=1)
    results = helpers(delayed(_on_one_thread)(call) for call in calls)
    return lambda: list(results)


def _on_one_thread[Result](call: Callable[[], Result]) -> Result:
    with threadpool_limits(1), collector_paused():
        return call()
