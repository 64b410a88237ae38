"""A plugin that lets workers compute on the CPU where Ray's GPUs exist in name only."""

import torch

from uqsweep.orchestrator.worker import setup

setup.working_gpu = lambda: torch.device("cpu")
