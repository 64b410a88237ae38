"""A model that predicts a mask."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from uqsweep.orchestrator.export.targets.base import Exporter, Fitted, Said
from uqsweep.orchestrator.scoring.decisions import Array
from uqsweep.orchestrator.scoring.outlines.figures import Reading
from uqsweep.orchestrator.scoring.referral import Promises
from uqsweep.orchestrator.scoring.rules.segmentation import REASONS, OutlineRule
from uqsweep.orchestrator.scoring.targets import Arrays

OUTLINE = "outline"  # the column of `Outline`s


class Segmentation(Exporter):
    """Its rows sum an image up, and hold its maps."""

    rule_type = OutlineRule
    reasons = REASONS
    unused_promises = ("per_class", "target_error", "assurance", "max_width")
    kept_details = ("reading", "mask_coding")
    # One pixel on a tie moves an image's uncertainty, and an entropy is steep near certainty.
    tolerances: ClassVar[Mapping[str, tuple[float, float]]] = {
        "uncertainty": (0.05, 0.02),
        **dict.fromkeys(("aleatoric", "epistemic"), (0.0, 1e-3)),
    }

    def rows(
        self, model: Fitted, said: Said, draws: int, shapes: Sequence[tuple[int, int]]
    ) -> tuple[dict[str, Any], Any]:
        """Each class's share of the image, mean entropies, the uncertainty and the `Outline`."""
        from uqsweep.orchestrator.export.outlines import Outline  # these import torch
        from uqsweep.orchestrator.scoring.outlines.maps import Maps

        found = self._maps(model, said.arrays)
        uncertainty = found.uncertainty.double().numpy()
        outlines = [
            Outline(Maps._make([*(m[[n]] for m in found[:3]), found.reading]), cutoffs, shape)
            for cutoffs in [model.rule.outer_cutoffs]
            for n, shape in enumerate(shapes)
        ]
        areas = np.array([outline.areas for outline in outlines])
        aleatoric, epistemic = (part.mean((1, 2)).double().numpy() for part in found[1:3])
        columns = {
            **{f"area:{name}": own for name, own in zip(self.classes, areas.T, strict=True)},
            "aleatoric": aleatoric,
            "epistemic": epistemic if draws > 1 else np.nan,
            "uncertainty": uncertainty,
            OUTLINE: outlines,
        }
        return columns, model.rule.apply(uncertainty[:, None], said.novelty, said.blank)

    def outputs(self, model: Fitted, said: Said, xp: Any) -> tuple[dict[str, Array], Any]:
        """The maps at the model's size."""
        import torch

        from uqsweep.orchestrator.scoring.outlines import maps

        found = self._maps(model, said.arrays)
        mask = found.mask()
        cutoffs = torch.tensor(model.rule.outer_cutoffs)[:, None, None]
        outputs = {
            "probabilities": found.probabilities,
            "mask": mask.byte(),
            "outer": maps.reach(found.probabilities, mask) >= cutoffs,
            "aleatoric": found.aleatoric,
            "epistemic": found.epistemic,
            "uncertainty": found.uncertainty,
        }
        arrays: dict[str, Any] = {k: v if xp is torch else v.numpy() for k, v in outputs.items()}
        return arrays, model.rule.apply(arrays["uncertainty"][:, None], *said[1:], xp)

    def facts(self, rule: OutlineRule, counts: dict[str, int]) -> Iterator[str]:
        """The classes, and the training images that have each."""
        yield f"It outlines {', '.join(self.classes)} in flat images, and not in volumes"
        each = (f"{name} {counts.get(name, 0):,}" for name in self.classes)
        yield f"Training images with each class: {', '.join(each)}"

    def promises(self, rule: OutlineRule, asked: Promises) -> Iterator[str]:
        """What the outer masks miss, and which outlines are referred."""
        yield (
            f"A class's outer mask misses at most {1 - asked.coverage:.1%} of its true pixels, on "
            "average over the images that have the class and over calibration sets. One image's "
            "can miss all of them. That counts referred images too"
        )
        yield (
            f"It refers an uncertainty above {rule.most_uncertainty:.4g}: one that is unusually "
            f"high, or at which held-out images had a Dice under {asked.min_dice:g}. That is an "
            "estimate, and no guarantee"
            if rule.most_uncertainty >= 0
            else f"It refers every image, since it cannot expect a Dice of {asked.min_dice:g}"
        )

    def _maps(self, model: Fitted, arrays: Arrays) -> Any:
        from uqsweep.orchestrator.scoring.outlines.maps import Maps

        return Maps.of(arrays, Reading(**model.details["reading"]))
