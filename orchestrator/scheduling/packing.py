"""Share a GPU among small jobs, by the memory that jobs of their kind were seen to take."""

from collections.abc import Hashable
from dataclasses import replace

import torch

from uqsweep.orchestrator.planning.jobs import EncodeJob, Job, fit_of
from uqsweep.orchestrator.scheduling.resources import Capacity, Request

_SHARES = (0.125, 0.25, 0.5, 1.0)  # the fractions of a GPU that a job can be given
_HEADROOM = 1.25  # a safety factor on the largest peak seen
_CONTEXT_BYTES = 1e9  # an allowance for a process's CUDA context, which torch does not count


class Packing:
    """Remembers each kind of job's peak GPU memory, and sizes later requests by it."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self._peaks: dict[Hashable, float] = {}

    def request_for(self, job: Job) -> Request:
        """The job's request, with the smallest share of a GPU that its kind is known to fit in."""
        request = self._capacity.request_for(job)
        # A large job fills a card's cores by itself, so sharing would only distort its time.
        if not 0 < request.gpus < 1 or (peak := self._peaks.get(_kind(job))) is None:
            return request
        return replace(request, gpus=next((s for s in _SHARES if s >= peak * _HEADROOM), 1.0))

    def observe(self, job: Job, peak: float) -> bool:
        """Note the fraction of a card that a job took. True if its kind now needs another share."""
        before = self.request_for(job)
        self._peaks[_kind(job)] = max(peak, self._peaks.get(_kind(job), 0.0))
        return self.request_for(job) != before


def release_card(device: torch.device) -> float | None:
    """Give back the last job's memory, and return its peak as a fraction of the card."""
    if device.type != "cuda":
        return None
    peak = torch.cuda.max_memory_reserved(device) + _CONTEXT_BYTES
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(device)
    return peak / torch.cuda.get_device_properties(device).total_memory


def _kind(job: Job) -> Hashable:
    if isinstance(job, EncodeJob):
        return job.encoder
    fit = fit_of(job)
    return type(job).__name__, fit.method, repr(fit.settings), fit.problem
