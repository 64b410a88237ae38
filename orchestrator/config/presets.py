"""Starting points for a sweep's settings, in the form of a config file."""

from typing import Any

_TRAINERS = ("sgd", "het", "sngp", "quantile")
PRESETS: dict[str, dict[str, Any]] = {
    "smoke": {
        "archs": ["small"],
        "image_size": 16,
        "seeds": 1,
        "settings": {
            **{name: {"epochs": 5} for name in _TRAINERS},
            "mcd": {"samples": 8},
            **{name: {"members": 2} for name in ("de", "bagging", "bmc")},
            "hmc": {"chains": 2, "warm_up": 20, "samples": 6, "steps": 10},
            "swag": {"epochs": 3, "samples": 4},
            "mswag": {"members": 2},
            **{
                name: {"samples": 4, "burn_in": 1, "cycle": 1}
                for name in ("sgld", "psgld", "sghmc")
            },
            **{name: {"epochs": 3, "samples": 4} for name in ("bbb", "livi", "ivon")},
            "ssn": {"epochs": 3, "samples": 8},
            "vbll": {"rounds": 3, "samples": 8},
            **{name: {"samples": 8} for name in ("kfl", "dl")},
            "ll": {"samples": 8, "rank": 20, "passes": 1},
            "sl": {"samples": 8, "size": 300},
            "gb": {"rounds": 60},
            "rf": {"trees": 50},
            "gp": {"inducing": 50, "epochs": 5, "samples": 16},
        },
    },
    # 168 pixels are 12 of DINOv2's patches.
    "transfer": {"archs": ["dinov2_small@frozen"], "image_size": 168, "seeds": 5},
    "quick": {"archs": ["small"], "image_size": 64, "seeds": 1},
    "study": {
        "archs": ["alexnet", "resnet50"],
        "image_size": 224,
        "seeds": 5,
        "search": 8,
        "shift": True,
        "settings": {name: {"epochs": 30} for name in _TRAINERS},
    },
}
