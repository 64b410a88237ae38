"""How much to hold at once. A GPU is only quick on large pieces of work."""

import torch


def memory_budget(device: torch.device, on_cpu: int, of_card: float) -> int:
    """In bytes: a fixed amount on a CPU, and on a GPU this share of its memory."""
    if device.type == "cuda":
        return int(of_card * torch.cuda.get_device_properties(device).total_memory)
    return on_cpu
