"""How close each method comes to HMC over all weights of a tiny network, on digits."""

import math
from typing import Any

import numpy as np
import torch
from torch import nn

from uqsweep.data.dataset import load_dataset
from uqsweep.methods import register_architecture
from uqsweep.methods.core.averaging import average, predict
from uqsweep.methods.core.diagnostics import split_rhat
from uqsweep.methods.networks.images import Images
from uqsweep.methods.networks.network import ModelSpec
from uqsweep.methods.testing.local import LocalFits

PRIOR, HIDDEN = 4.0, 16


def body(channels: int, size: int, pretrained: bool) -> nn.Module:
    """One hidden layer, small enough for HMC over all its weights."""
    return nn.Sequential(nn.Flatten(), nn.Linear(size * size, HIDDEN), nn.Tanh())


def same_posterior(images: int) -> dict[str, dict[str, Any]]:
    """Every method at temperature 1, with one prior and no augmentation, run to convergence."""
    prior = {"prior_precision": PRIOR}
    descent = {"shift": 0, "weight_decay": PRIOR / images}
    sampler = prior | {"shift": 0, "temperature": 1, "burn_in": 100, "samples": 200, "cycle": 10}
    return {
        "hmc": prior | {"over": "all", "chains": 2, "warm_up": 150, "samples": 400, "steps": 100},
        "sgd": descent | {"epochs": 200, "lr": 0.1},
        "mcd": {"samples": 400},
        "swag": descent | {"epochs": 100, "lr": 0.1, "samples": 200},
        "sgld": sampler | {"lr": 0.2},
        "psgld": sampler | {"lr": 0.002},
        "sghmc": sampler | {"lr": 0.05},
        "bbb": prior | {"shift": 0, "kl_weight": 1, "epochs": 500, "lr": 0.003, "samples": 400},
        "livi": prior | {"shift": 0, "epochs": 100, "samples": 400, "hidden_side": 48},
        **{name: prior | {"samples": 400} for name in ("kfl", "dl", "lll")},
        "ll": prior | {"samples": 400},
        "sl": prior | {"samples": 400, "size": 300},
    }


def main() -> None:
    """Fit HMC and every other method, and print how far their test predictions are from HMC's."""
    torch.set_num_threads(1)
    register_architecture("tiny", added_dropout=0.0)(body)
    register_architecture("tiny_dropout")(body)
    dataset = load_dataset("digits", 8)
    pixels = np.load(dataset.pixels_file)

    def images(part: str) -> Images:
        rows = dataset.select(dataset.classes, [part])
        labels = rows["label"].astype(int).to_numpy()
        return Images(pixels, rows.index.to_numpy(), labels, 1, torch.device("cpu"))

    train, validation, test = map(images, ("train", "validation", "test"))
    settings = same_posterior(len(train))
    fits, with_dropout = (
        LocalFits(ModelSpec(arch, 10, 1, 8), train, validation, settings)
        for arch in ("tiny", "tiny_dropout")
    )
    hmc = fits.fitted("hmc")
    reference = predict(hmc, test)
    assert reference.traces is not None
    rhat = split_rhat(reference.traces)
    print(f"hmc: R-hat median {np.median(rhat):.3f}, largest {rhat.max():.3f}\n")
    print("| Method | Top-1 agreement | Total variation | NLL |\n|---|---|---|---|")

    def print_row(name: str, ours: np.ndarray, theirs: np.ndarray) -> None:
        agreement = (ours.argmax(1) == theirs.argmax(1)).mean()
        variation = np.abs(ours - theirs).sum(1).mean() / 2
        nll = -np.mean([math.log(p[y]) for p, y in zip(ours, test.labels.tolist(), strict=True)])
        print(f"| {name} | {agreement:.3f} | {variation:.3f} | {nll:.3f} |", flush=True)

    chains = [
        average((d for d in hmc.draws(0) if d.chain == c), test).probabilities for c in (0, 1)
    ]
    print_row("one hmc chain against the other", *chains)
    for name in [*list(settings)[1:], "de", "mswag", "bagging", "bmc"]:
        state = (with_dropout if name == "mcd" else fits).fitted(name)
        print_row(name, predict(state, test).probabilities, reference.probabilities)


if __name__ == "__main__":
    main()
