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
        "search_budget": 0.3,
        "share_search": True,
        "shift": True,
        "shift_seeds": 1,
        "keep_seeds": 1,
        # The methods' own defaults suit 2,400 training images. An epoch on the study's has over
        # five times the steps, so those that start from sgd's network take half the epochs.
        "defaults": {
            **{name: {"burn_in": 2, "cycle": 1} for name in ("sgld", "psgld", "sghmc")},
            "swag": {"samples": 10},
            "bbb": {"epochs": 10, "samples": 10},
            "livi": {"epochs": 8, "samples": 10},
            **{name: {"samples": 10} for name in ("kfl", "dl", "ll", "sl")},
        },
    },
}
# The settings that save work, at the values that save none. Runs before 0.5.0 had these.
NO_SAVINGS = {"search_budget": 1.0, "share_search": False, "shift_seeds": 0, "keep_seeds": 0}
# What `study` fixed before 0.5.0.
FORMER_STUDY = {name: {"epochs": 30} for name in _TRAINERS}
