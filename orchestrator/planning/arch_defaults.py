"""The methods' defaults that an architecture brings with it."""

import math
from collections.abc import Mapping

from uqsweep.methods.core.registry import default_settings, method_class
from uqsweep.methods.networks.architectures import PIXELS, TRAINERS
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.orchestrator.config.settings import MethodSettings
from uqsweep.orchestrator.planning.backbones import Pretrained


def own_defaults(arch: str, backbones: Mapping[str, Pretrained], images: int) -> MethodSettings:
    """By method, for this many training images."""
    if arch == PIXELS:
        return {}
    backbone = backbones[arch].backbone if arch in backbones else None
    found = ModelSpec(arch, classes=0, channels=0, size=0, backbone=backbone).architecture()
    defaults = {method: dict(values) for method, values in found.defaults.items()}
    for name in TRAINERS if found.least_steps else ():
        usual = default_settings(method_class(name)) | defaults.get(name, {})
        needed = math.ceil(found.least_steps / math.ceil(images / usual["batch_size"]))
        defaults.setdefault(name, {})["epochs"] = max(usual["epochs"], needed)
    return defaults
