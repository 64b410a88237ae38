"""A finished fit."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from uqsweep.methods.interface import Draw, Method
from uqsweep.methods.network import Network, Problem, build_network


@dataclass(frozen=True)
class State:
    """`state[name]` loads a part that `fit` returned or kept, with its tensors on `device`."""

    method: Method
    problem: Problem
    parts: Mapping[str, Any]
    parents: Sequence["State"]
    device: torch.device

    def __getitem__(self, name: str) -> Any:
        return on_device(self.parts[name], self.device)

    def network(self, part: str = "weights") -> Network:
        """A new network in evaluation mode, loaded from a part that holds its `state_dict`."""
        return build_network(self.problem, self.device, self.parts[part])

    def draws(self, seed: int) -> Iterator[Draw]:
        return self.method.draws(self, seed)


def on_device(part: Any, device: torch.device) -> Any:
    if isinstance(part, dict):
        return {k: v.to(device) if isinstance(v, Tensor) else v for k, v in part.items()}
    return part
