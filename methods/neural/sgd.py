"""One network, trained by gradient descent: the baseline, and the parent of most other methods."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor

from uqsweep.methods.core import Context, Draw, Method, Parts, State, register, searchable, setting
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.networks.network import Network
from uqsweep.methods.networks.targets import EVERY_TARGET
from uqsweep.methods.networks.targets.base import Loss
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.augmentation import randomly_flipped, randomly_rotated
from uqsweep.methods.training.loop import epoch_steps, fit_link, scheduled, train


@register("sgd")
@dataclass(frozen=True)
class Sgd(Method):
    """One network: gradient descent with a warm-up, weight decay and small translations."""

    targets = EVERY_TARGET
    implied_defaults = {  # noqa: RUF012
        ("optimizer", "sgd"): {"lr": 0.03, "weight_decay": 5e-4},
        ("optimizer", "adamw"): {"lr": 1e-3, "weight_decay": 0.05},
    }
    epochs: PositiveInt = setting(20, descriptions.EPOCHS)
    lr: PositiveFloat = searchable(
        0.03,
        "Peak step size (no unit). With the sgd optimizer, some architectures scale it down.",
        log=(0.003, 0.3),
    )
    weight_decay: NonNegativeFloat = searchable(5e-4, descriptions.WEIGHT_DECAY, log=(1e-5, 1e-2))
    momentum: Fraction = setting(0.9, descriptions.MOMENTUM)
    batch_size: PositiveInt = setting(64, descriptions.BATCH_SIZE)
    shift: Fraction = setting(0.0625, descriptions.SHIFT)
    optimizer: Literal["sgd", "adamw"] = setting(
        "sgd",
        "`sgd` or `adamw`. Changing it also changes the defaults of lr and weight_decay. AdamW "
        "takes momentum as its first beta, and decays weights directly, sparing biases and norms.",
        earlier="sgd",
    )
    schedule: Literal["cosine", "linear", "constant"] = setting(
        "cosine",
        "The step size after the warm-up: a `cosine` or `linear` fall to zero, or `constant`.",
        earlier="cosine",
    )
    warm_up: Fraction = setting(
        0.3, "Share of the steps over which the step size rises to its peak.", earlier=0.3
    )
    body_lr_factor: PositiveFloat = setting(
        1.0, "Step size below the output layer, as a multiple of that layer's.", earlier=1.0
    )
    flip: Literal["none", "horizontal", "both"] = setting(
        "none",
        "Augmentation by mirroring: `none`, `horizontal`, or `both` horizontal and vertical.",
        earlier="none",
    )
    rotation: Annotated[float, Field(ge=0, le=180)] = setting(
        0.0, "Augmentation by rotation: the largest angle, in degrees.", earlier=0.0
    )
    class_weights: Literal["none", "balanced"] = setting(
        "none",
        "`balanced` gives each class an equal share of the loss, so that probabilities lean "
        "towards rare classes. `none` weights each image equally.",
        earlier="none",
    )

    def fit(self, context: Context) -> Parts:
        """Train a new network and return its weights after the last epoch."""
        return {"weights": self.optimise(context, context.new_network()).state_dict()}

    def optimise(self, context: Context, network: Network, least_steps: int = 1) -> Network:
        """Train this network in place, and return it in evaluation mode."""
        steps = self.epochs * epoch_steps(context, self.batch_size, least_steps)
        peak = self.lr * (context.problem.lr_scale if self.optimizer == "sgd" else 1.0)
        encoded = context.problem.encoder is not None
        if encoded and (self.flip != "none" or self.rotation):
            context.note("no augmentation, since the frozen layers' outputs are cached")
        network.link.reset()
        for _ in train(
            context,
            network,
            self._optimizer(network),
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            least_steps=least_steps,
            lr_at=scheduled(peak, steps, self.warm_up, self.schedule),
            augment=(lambda features: features) if encoded else self._augmented,
            loss=self._balanced_nll(context),
            gradient_limit=context.target.gradient_limit,
        ):
            pass
        fit_link(context, network.eval())
        return network

    def _optimizer(self, network: Network) -> torch.optim.Optimizer:
        alike: dict[tuple[float, float], list[Tensor]] = {}
        for name, tensor in network.named_parameters():
            factor = 1.0 if network.is_new(name) else self.body_lr_factor
            spared = self.optimizer == "adamw" and tensor.ndim < 2
            alike.setdefault((factor, 0.0 if spared else self.weight_decay), []).append(tensor)
        groups: list[dict[str, Any]] = [
            {"params": tensors, "lr_factor": factor, "weight_decay": decay}
            for (factor, decay), tensors in alike.items()
        ]
        if self.optimizer == "adamw":
            return torch.optim.AdamW(groups, betas=(self.momentum, 0.999), fused=True)
        return torch.optim.SGD(groups, momentum=self.momentum, fused=True)

    def _augmented(self, images: Tensor) -> Tensor:
        if self.flip != "none":
            images = randomly_flipped(images, vertically=self.flip == "both")
        return randomly_rotated(images, self.rotation) if self.rotation else images

    def _balanced_nll(self, context: Context) -> Loss | None:
        if self.class_weights == "none":
            return None
        if loss := context.target.balanced_nll(context.train.labels):
            context.note("balanced class weights, so probabilities lean towards rare classes")
        else:
            context.note("no class weights, since the labels have no classes")
        return loss

    def earliest_stop(self) -> int | None:
        """After two thirds of the epochs."""
        # While the step size is near its peak, the best settings often look the worst.
        return max(1, 2 * self.epochs // 3)

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """One draw: the trained network."""
        yield Draw(state.network().log_probabilities)
