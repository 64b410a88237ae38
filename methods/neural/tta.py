"""Test-time augmentation: one network's predictions, averaged over views of the image."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal

from pydantic import Field
from torch import Tensor

from uqsweep.methods.core import Context, Draw, Method, Parent, Parts, State, register, setting
from uqsweep.methods.networks.targets import EVERY_TARGET
from uqsweep.methods.networks.views import View

_MIRRORINGS: dict[str, list[tuple[int, ...]]] = {
    "none": [()],
    "horizontal": [(), (3,)],
    "both": [(), (3,), (2,), (2, 3)],
}


@register("tta")
@dataclass(frozen=True)
class TestTimeAugmentation(Method):
    """Test-time augmentation: sgd's network on the image and on four translations of it.

    It is not Bayesian: its epistemic part is how much the views disagree.
    """

    targets = EVERY_TARGET
    shift: Annotated[float, Field(gt=0, lt=0.5)] = setting(
        0.03125,
        "How far the image is moved towards each corner, as a share of its side and by at least "
        "a pixel. Unrelated to --shift, which corrupts test images.",
    )
    flip: Literal["none", "horizontal", "both"] = setting(
        "none",
        "Also mirror each view: `none`, `horizontal`, or `both` horizontal and vertical. That "
        "makes 5, 10 or 20 views.",
    )

    def parents(self, arch: str) -> list[Parent]:
        """sgd, whose network is used unchanged."""
        return [Parent("sgd")]

    def views(self) -> list[View]:
        """The image and its four diagonal translations, under each mirroring."""
        moves = [(0.0, 0.0), *itertools.product((-self.shift, self.shift), repeat=2)]
        return [View(down, right, axes) for axes in _MIRRORINGS[self.flip] for down, right in moves]

    def fit(self, context: Context) -> Parts:
        """Learn nothing more."""
        return {}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """One draw for each view. Behind an encoder, the input holds the features of every view."""
        network, views = state.parents[0].network(), self.views()

        def log_probabilities(number: int, inputs: Tensor) -> Tensor:
            if state.problem.encoder is None:
                seen = views[number](inputs)
            elif inputs.shape[2] == len(views):
                seen = inputs[:, :, number : number + 1]
            else:
                raise ValueError("tta needs the features of each view, and was given one image's")
            return network.target.unviewed(views[number], network.log_probabilities(seen))

        return (Draw(partial(log_probabilities, number)) for number in range(len(views)))

    def effort(self) -> float:
        """Next to nothing."""
        return 0.01

    def stored_values(self, weights: int) -> float:
        """Nothing: sgd stores the network."""
        return 0.0
