"""Ray's Jobs API. Run as a module on a head, it answers one call from a machine on SSH."""

import json
import logging
import shlex
import sys
import time
from pathlib import Path
from typing import Any

from ray.job_submission import JobSubmissionClient

from uqsweep.orchestrator.scheduling import ANSWER


class JobsApi:
    """Submits, follows and stops sweeps through the Ray dashboard at `address`."""

    def __init__(self, address: str = "http://127.0.0.1:8265") -> None:
        logging.getLogger("ray").setLevel(logging.ERROR)
        self._client = JobSubmissionClient(address)

    def submit(self, job: str, code_folder: str, exchange: str) -> None:
        """Start a sweep named `job`, from the code in `code_folder` and request in `exchange`."""
        self._client.submit_job(
            submission_id=job,
            entrypoint=f"python -m uqsweep.orchestrator.cluster.driver {shlex.quote(exchange)}",
            runtime_env={"working_dir": str(Path(code_folder).expanduser())},
        )

    def poll(self, job: str, seen: int) -> dict[str, Any]:
        """Whether the job has ended, its exit status, and its output after `seen` characters."""
        if job not in {known.submission_id for known in self._client.list_jobs()}:
            return {"ended": True, "code": None, "output": ""}  # the cluster has restarted
        info = self._client.get_job_info(job)
        code = None if info.status == "STOPPED" else info.driver_exit_code
        output = self._client.get_job_logs(job)[seen:]
        return {"ended": info.status.is_terminal(), "code": code, "output": output}

    def stop(self, job: str) -> None:
        """Ask Ray to stop the job, unless it has already ended."""
        if not self.poll(job, 0)["ended"]:
            self._client.stop_job(job)

    def gpus(self) -> int:
        """How many GPUs the cluster has or can start, found by running a short job on it."""
        job = self._client.submit_job(
            entrypoint="python -m uqsweep.orchestrator.scheduling.capacity"
        )
        while not (state := self.poll(job, 0))["ended"]:
            time.sleep(1)
        if state["code"] != 0:
            raise RuntimeError(f"uqsweep does not run on the head: {state['output'][-300:]}")
        return int(state["output"].rpartition("gpus=")[2].split()[0])


if __name__ == "__main__":
    operation, *arguments = json.loads(sys.argv[1])
    print(ANSWER + json.dumps(getattr(JobsApi(), operation)(*arguments)))
