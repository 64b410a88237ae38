"""Methods that report where and when they run."""

import json
import os
import time
import uuid
from dataclasses import dataclass
from pathlib import Path

import ray
import torch

from uqsweep.methods import register
from uqsweep.methods.neural.sgd import Sgd


@register("probe")
@dataclass(frozen=True)
class Probe(Sgd):
    log: str = ""
    pause: float = 0.0
    least_gpu: float = 0.0

    def fit(self, context):
        runtime = ray.get_runtime_context()
        share = runtime.get_assigned_resources().get("GPU", 0)
        if share < self.least_gpu:
            raise torch.OutOfMemoryError("CUDA out of memory")
        file = Path(self.log, f"{uuid.uuid4().hex}.json")
        entry = {"node": runtime.get_node_id(), "gpus": ray.get_gpu_ids(), "share": share}
        entry |= {"pid": os.getpid(), "key": context.storage._key, "start": time.time()}
        file.write_text(json.dumps(entry))
        time.sleep(self.pause)
        parts = super().fit(context)
        file.write_text(json.dumps(entry | {"end": time.time()}))
        return parts
