"""One network, trained by SGD: the baseline, and the parent of most other methods."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from uqsweep.methods.core import Context, Draw, Method, Parts, State, register, searchable, setting
from uqsweep.methods.core.settings import Fraction
from uqsweep.methods.networks.network import Network
from uqsweep.methods.networks.precision import in_mixed_precision
from uqsweep.methods.training import descriptions
from uqsweep.methods.training.loop import one_cycle, train


@register("sgd")
@dataclass(frozen=True)
class Sgd(Method):
    """One network: momentum SGD with a one-cycle step size, weight decay and small shifts."""

    epochs: PositiveInt = setting(20, descriptions.EPOCHS)
    lr: PositiveFloat = searchable(
        0.03,
        "Peak step size of the one-cycle schedule (no unit), scaled down for some architectures "
        "and for pretrained weights.",
        log=(0.003, 0.3),
    )
    weight_decay: NonNegativeFloat = searchable(5e-4, descriptions.WEIGHT_DECAY, log=(1e-5, 1e-2))
    momentum: Fraction = setting(0.9, descriptions.MOMENTUM)
    batch_size: PositiveInt = setting(64, descriptions.BATCH_SIZE)
    shift: Fraction = setting(0.0625, descriptions.SHIFT)

    def fit(self, context: Context) -> Parts:
        """Train a new network and return its weights after the last epoch."""
        return {"weights": self.optimise(context, context.new_network()).state_dict()}

    def optimise(self, context: Context, network: Network) -> Network:
        """Train this network in place, and return it in evaluation mode."""
        optimizer = torch.optim.SGD(
            network.parameters(), momentum=self.momentum, weight_decay=self.weight_decay, fused=True
        )
        steps = self.epochs * context.train.steps(self.batch_size)
        for _ in train(
            context,
            network,
            optimizer,
            epochs=self.epochs,
            batch_size=self.batch_size,
            translation=self.shift,
            lr_at=one_cycle(self.lr * context.problem.lr_scale, steps),
            forward=in_mixed_precision(network, context.device),
        ):
            pass
        return network.eval()

    def earliest_stop(self) -> int | None:
        """After two thirds of the epochs."""
        # While the step size is near its peak, the best settings often look the worst.
        return max(1, 2 * self.epochs // 3)

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """One draw: the trained network."""
        yield Draw(state.network().log_probabilities)
