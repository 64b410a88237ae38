"""A mask for each image. The worker has already measured the maps; see `outlines.measuring`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from uqsweep.data.kinds import SEGMENTATION
from uqsweep.orchestrator.scoring.decisions import Array, Threshold
from uqsweep.orchestrator.scoring.metrics import mean
from uqsweep.orchestrator.scoring.outlines import figures as of_images
from uqsweep.orchestrator.scoring.outlines.figures import AGGREGATIONS, Figures, Reading
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.results import defined
from uqsweep.orchestrator.scoring.rules.segmentation import OutlineRule, calibrated_outlines
from uqsweep.orchestrator.scoring.targets.base import (
    Arrays,
    Decided,
    Scores,
    Target,
    identity_columns,
)
from uqsweep.orchestrator.scoring.uncertainty import REFERRED
from uqsweep.orchestrator.storage.results_csv import COLLAPSED_BELOW

MAPS = "maps"  # the column of `Picture`s
_FIGURES, _DICE = "figures", "dice:"


class Segmentation(Target):
    """Its values are `Figures.as_matrix`."""

    kind = SEGMENTATION
    counted_by = "class"
    headline = ("dice", "iou", "nll", "ece", "aurc")
    under_shift = ("dice", "nll", "outer_missed")
    scores_need_rule = True

    def fit_temperature(self, arrays: Arrays, labels: np.ndarray) -> float:
        """The one that the worker fitted to the validation images' pixels."""
        return _reading(arrays, scaled=True).temperature

    def values(self, arrays: Arrays, temperature: Any, xp: Any = np) -> Array:
        """The figures without a temperature, or with the fitted one."""
        return arrays["figures"][:, int(temperature is not None)]

    def table(
        self,
        images: pd.DataFrame,
        classes: Sequence[str],
        arrays: Arrays,
        draws: int,
        temperature: Any = None,
    ) -> pd.DataFrame:
        """Entropies are means over the pixels. Only the scaled variant's test images have maps."""
        figures = Figures.of(values := self.values(arrays, temperature))
        aleatoric, epistemic = arrays["entropies"][:, int(temperature is not None)].T.astype(float)
        shown = (images["split"] == "test").to_numpy() & (temperature is not None)
        columns = {
            "dice": figures.image_dice,
            **{_DICE + name: own for name, own in zip(classes, figures.dice.T, strict=True)},
            "ged": figures.ged,
            "uncertainty": figures.uncertainty,
            **{f"uncertainty:{n}": figures.aggregations[:, i] for i, n in enumerate(AGGREGATIONS)},
            "aleatoric": aleatoric,
            "epistemic": epistemic if draws > 1 else np.nan,
            _FIGURES: list(values),
            MAPS: np.where(shown, arrays["pictures"], b"").tolist(),
        }
        return pd.DataFrame(identity_columns(images) | columns)

    def value_columns(self, classes: Sequence[str]) -> list[str]:
        """One column, whose cells are lists."""
        return [_FIGURES]

    def fitted(self, arrays: Arrays, temperature: Any) -> dict[str, Any]:
        """How its maps are read."""
        reading = _reading(arrays, scaled=temperature is not None)
        return {"reading": reading._asdict(), "aggregation": reading.aggregation}

    def classes_in(self, columns: Iterable[str], details: Mapping[str, Any]) -> list[str]:
        """The foreground classes."""
        return [name.removeprefix(_DICE) for name in columns if name.startswith(_DICE)]

    def score(self, predicted: Predicted, thresholds: Sequence[float], decided: Decided) -> Scores:
        """One entry. The outer mask is the one that export gives."""
        test, held = Figures.of(predicted.in_split("test")[0]), predicted.split == "validation"
        scores = of_images.outline_metrics(test)
        kept = of_images.most_certain(test.uncertainty, REFERRED)
        scores["dice_after_referral"] = of_images.class_mean(test.dice[kept])
        if referrals := decided():
            scores["outer_missed"] = of_images.class_mean(referrals.at_cutoffs(test.missed))
        if held.any():
            own = of_images.outline_metrics(Figures.of(predicted.scored.probabilities[held]))
            scores |= {f"validation_{name}": own[name] for name in ("dice", "nll", "ece")}
            # Most pixels are certain, so the limit applies to the epistemic share of the entropy.
            if (epistemic := mean(predicted.epistemic[held])) > 0:
                share = epistemic / (epistemic + mean(predicted.aleatoric[held]))
                scores |= {"epistemic": epistemic, "collapsed": share < COLLAPSED_BELOW}
        if np.isnan(scores["ged"]):
            del scores["ged"]
        return [defined(scores)]

    def counts(self, texts: Iterable[str], classes: Sequence[str]) -> dict[str, int]:
        """For each class, the images in which some reader marked it."""
        return dict(zip(classes, (self.labels(texts, classes) > 0).sum(0).tolist(), strict=True))

    def rule(
        self, calibration: Cases, validation: Cases, threshold: Threshold, promises: Promises
    ) -> OutlineRule:
        """An outer mask and a referral."""
        return calibrated_outlines(calibration, validation, promises)


def _reading(arrays: Arrays, scaled: bool) -> Reading:
    return Reading.of_numbers(arrays["readings"][0, int(scaled)])
