"""The methods' defaults that an architecture brings with it."""

import math
from collections.abc import Mapping
from dataclasses import replace

from uqsweep.data.kinds import CLASSIFICATION
from uqsweep.methods.core.registry import default_settings, method_class, supports
from uqsweep.methods.networks.architectures import PIXELS, TRAINERS
from uqsweep.methods.networks.checkpoints import is_checkpoint
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.networks.transfer import HEAD, HEAD_FOR_KIND
from uqsweep.orchestrator.config.settings import MethodSettings, merge
from uqsweep.orchestrator.planning.backbones import Pretrained


def own_defaults(
    arch: str,
    backbones: Mapping[str, Pretrained],
    images: int,
    features: int = 0,
    kind: str = CLASSIFICATION,
) -> MethodSettings:
    """By method, for this many training images, and features if that is what the data is."""
    if arch == PIXELS:
        return {}
    backbone = backbones[arch].backbone if arch in backbones else None
    spec = ModelSpec(arch, classes=0, channels=0, size=0, backbone=backbone, target=kind)
    found = replace(spec, encoder=backbones[arch].encoder if backbone else None).architecture()
    every = merge(found.defaults, HEAD_FOR_KIND.get(kind, {}) if found is HEAD else {})
    defaults = {method: dict(values) for method, values in every.items() if supports(method, kind)}
    if is_checkpoint(arch):  # no network of its own is trained
        return {method: values for method, values in defaults.items() if method not in TRAINERS}
    for name in [name for name in TRAINERS if found.least_steps and supports(name, kind)]:
        usual = default_settings(method_class(name)) | defaults.get(name, {})
        needed = math.ceil(found.least_steps / math.ceil(images / usual["batch_size"]))
        defaults.setdefault(name, {})["epochs"] = max(usual["epochs"], needed)
    if features:
        # A head's defaults suit a backbone's many components. Fewer have less variance in all.
        factor = max(1.0, defaults["features"]["components"] / features)
        for name, key in (("svm", "gamma"), ("lr", "c")):
            defaults[name][key] = float(f"{defaults[name][key] * factor:.2g}")
    return defaults
