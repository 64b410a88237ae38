"""Gradient-boosted trees on xgboost."""

from collections.abc import Iterator
from dataclasses import dataclass

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from uqsweep.methods.classical.base import OnFeatures
from uqsweep.methods.core import Context, Draw, Parts, State, register, searchable, setting


@register("gb")
@dataclass(frozen=True)
class GradientBoosting(OnFeatures):
    """Gradient-boosted trees."""

    rounds: PositiveInt = setting(
        200, "Number of boosting rounds. Each adds one tree for each class."
    )
    lr: PositiveFloat = searchable(
        0.05, "Factor that shrinks each tree's contribution (eta, no unit).", log=(0.01, 0.3)
    )
    depth: PositiveInt = searchable(
        5, "Greatest depth of a tree, in levels of splits.", linear=(2, 8)
    )

    def fit(self, context: Context) -> Parts:
        """Boost on the softmax loss, giving each tree 80% of the images and of the features."""
        import xgboost

        settings = {
            "objective": "multi:softprob",
            "num_class": context.problem.classes,
            "eta": self.lr,
            "max_depth": self.depth,
            "subsample": 0.8,
            "colsample_bytree": 0.8,
            "seed": context.seed % 2**31,
            "nthread": torch.get_num_threads(),
        }
        booster = xgboost.train(
            settings, xgboost.DMatrix(*self.training_data(context)), self.rounds
        )
        return {"booster": bytes(booster.save_raw("json"))}

    def draws(self, state: State, seed: int) -> Iterator[Draw]:
        """One draw: the softmax of the booster's margins."""
        import xgboost

        booster = xgboost.Booster(model_file=bytearray(state["booster"]))

        def log_probabilities(features: Tensor) -> Tensor:
            margins = booster.inplace_predict(features.numpy(), predict_type="margin")
            return torch.tensor(margins).log_softmax(-1)

        yield Draw(log_probabilities)
