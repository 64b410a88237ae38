"""Gradient-boosted trees on xgboost."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor

from uqsweep.methods.classical.base import Learner
from uqsweep.methods.classical.targets.base import Estimate, Regressor
from uqsweep.methods.core import Context, Draw, Parts, State, register, searchable, setting
from uqsweep.methods.networks.targets import WHOLE_IMAGE_TARGETS


@register("gb")
@dataclass(frozen=True)
class GradientBoosting(Learner):
    """Gradient-boosted trees."""

    targets = WHOLE_IMAGE_TARGETS
    rounds: PositiveInt = setting(
        200, "Number of boosting rounds. Each adds one tree for each class."
    )
    lr: PositiveFloat = searchable(
        0.05, "Factor that shrinks each tree's contribution (eta, no unit).", log=(0.01, 0.3)
    )
    depth: PositiveInt = searchable(
        5, "Greatest depth of a tree, in levels of splits.", linear=(2, 8)
    )
    bins: Annotated[int, Field(ge=2)] = setting(
        64, "Number of quantiles of each feature at which a split is tried.", earlier=256
    )

    def fit_classifier(self, context: Context, features: np.ndarray, labels: np.ndarray) -> Parts:
        """Boost on the softmax loss."""
        loss = {"objective": "multi:softprob", "num_class": context.problem.classes}
        return self._boosted(loss, features, labels, context.seed)

    def classifier_draws(self, state: State, seed: int) -> Iterator[Draw]:
        """One draw: the softmax of the booster's margins."""
        margins = _margins(state)
        yield Draw(lambda features: margins(features).log_softmax(-1))

    def fit_regressor(self, context: Context, features: np.ndarray, values: np.ndarray) -> Parts:
        """Boost on the squared error."""
        return self._boosted({"objective": "reg:squarederror"}, features, values, context.seed)

    def regressor(self, state: State) -> Regressor:
        """One spread for all images."""
        margins = _margins(state)
        return lambda features: Estimate(margins(features).double())

    def _boosted(
        self, loss: dict[str, Any], features: np.ndarray, labels: np.ndarray, seed: int
    ) -> Parts:
        """Each tree gets 80% of the images and of the features."""
        import xgboost

        settings = loss | {
            "eta": self.lr,
            "max_depth": self.depth,
            "max_bin": self.bins,
            "subsample": 0.8,
            "colsample_bytree": 0.8,
            "seed": seed % 2**31,
            "nthread": torch.get_num_threads(),
        }
        booster = xgboost.train(settings, xgboost.DMatrix(features, labels), self.rounds)
        return {"booster": bytes(booster.save_raw("json"))}


def _margins(state: State) -> Callable[[Tensor], Tensor]:
    import xgboost

    booster = xgboost.Booster(model_file=bytearray(state["booster"]))
    return lambda rows: torch.tensor(booster.inplace_predict(rows.numpy(), predict_type="margin"))
