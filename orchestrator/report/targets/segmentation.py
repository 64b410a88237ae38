"""The words and tables for masks."""

import math
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from uqsweep.data.audit.shortcuts import Floor
from uqsweep.data.kinds import SEGMENTATION
from uqsweep.orchestrator.comparison.evidence import Evidence
from uqsweep.orchestrator.comparison.measures import LEAST_CASES, Outcome, Sample
from uqsweep.orchestrator.comparison.recommendation import Recommendation
from uqsweep.orchestrator.comparison.targets.segmentation import (
    OutlineSample,
    figures_of,
    of_class,
    outcome_of,
)
from uqsweep.orchestrator.report import cells
from uqsweep.orchestrator.report.subgroups import Subgroup, subgroup_table
from uqsweep.orchestrator.report.tables import Table
from uqsweep.orchestrator.report.targets import base
from uqsweep.orchestrator.scoring.decisions import Threshold
from uqsweep.orchestrator.scoring.guarantees import least_for_coverage
from uqsweep.orchestrator.scoring.outlines.figures import AGGREGATIONS, Figures, defined_mean
from uqsweep.orchestrator.scoring.referral import Cases, Promises
from uqsweep.orchestrator.scoring.rules.segmentation import REASONS
from uqsweep.orchestrator.scoring.targets.segmentation import MAPS
from uqsweep.orchestrator.scoring.uncertainty import REFERRED

if TYPE_CHECKING:
    from uqsweep.orchestrator.report.charts import Chart

_OVERLAP, _OUTER = ("dice", "iou"), ("outer_missed", "outer_size")
_CASES = 4  # of each sort, in the gallery
_DICE = (
    "Dice is of an image and a class, where the truth or the prediction has that class. With "
    "several readers, the truth is what at least half of them marked."
)
_PROMISE = (
    f"Outer masks are as exported, and aim to miss at most {1 - Promises.coverage:.0%} of a true "
    "mask on average."
)
_PIXELS = (
    "NLL is in nats over all pixels, for each pixel of true foreground. ECE is a share of the "
    "pixels that are marked or expected. Background that is rightly certain changes neither."
)


class OutlinePresenter(base.Presenter):
    """For a mask an image."""

    kind = SEGMENTATION
    beside = ("nll", "aurc")
    unfit = "never finds one of the classes"

    def how_it_decides(self, threshold: Threshold, classes: Sequence[str]) -> str:
        """A mask and an outer mask."""
        return f"outlines {', '.join(classes[:5])}{', …' * (len(classes) > 5)}, with an outer mask"

    def how_good(self, found: Recommendation) -> str:
        """The overlap, and what the outer masks miss."""
        dice, missed, size = (base.brief(found.evidence, found, m) for m in ("dice", *_OUTER))
        if not dice:
            return "nothing is marked or predicted"
        return (
            f"its Dice is {dice}. Its outer masks miss {missed} of a true mask on average, and "
            f"cover {size} times the true area"
        )

    def on_external(self, external: Evidence, found: Recommendation) -> str:
        """Its Dice, and whether its outer masks keep their promise there."""
        missed = base.brief(external, found, "outer_missed")
        return f"{super().on_external(external, found)}, and its outer masks miss {missed}"

    def misses(self, found: Recommendation) -> Iterator[str]:
        """The worst class, and the objects that it misses or invents altogether."""
        evidence, seeds = found.evidence, found.evidence.outcomes(found.choice)
        figures = figures_of(Outcome.joined(seeds))
        worst = int(np.argmin(np.nan_to_num(defined_mean(figures.dice, 0), nan=2.0)))
        name, has = evidence.classes[worst], figures.true_area[:, worst] > 0
        if len(evidence.classes) > 1:
            dice = evidence.sample("test").interval("dice", [of_class(s, worst) for s in seeds])
            yield f"It does worst on {name}, with a Dice of {dice:.2f}."
        wrong = figures.dice[:, worst] == 0
        lost, invented, present, absent = (
            f"{marked.sum() / len(seeds):,.3g}"
            if marked.sum() < 100
            else marked.sum() // len(seeds)
            for marked in (wrong & has, wrong & ~has, has, ~has)
        )
        yield (
            f"It finds no pixel of {name} in {lost} of the {present} images that have it, and "
            f"marks some in {invented} of the {absent} that do not. gallery.html shows its best, "
            "typical and worst outlines."
        )

    def referral_answer(self, found: Recommendation) -> str:
        """The share referred, and whether the uncertainty picks out the bad outlines."""
        evidence, choice = found.evidence, found.choice
        trial = evidence.records[choice].first
        text = f"{choice.unscaled} refers every test image to a person."
        if rest := _text(evidence.sample("test"), evidence.outcomes(choice), "dice_if_answered"):
            text = (
                f"{choice.unscaled} refers a share of {base.brief(evidence, found, 'referred')} "
                f"of the test images to a person, and has a Dice of {rest} on the rest."
            )
        before, after = (evidence.value(choice, m) for m in ("dice", "dice_after_referral"))
        ordering = (
            f"Referring the {REFERRED:.0%} that are most uncertain takes its Dice from "
            f"{before:.3f} to {after:.3f}, a change of {evidence.text(choice, 'referral_gain')}."
        )
        calibration = evidence.cases(trial, "calibration")
        doubts = self.shortfalls(evidence.rule(trial), calibration, evidence.classes, Promises())
        return " ".join([text, ordering, *doubts])

    def shortfalls(
        self, rule: Any, calibration: Cases, classes: Sequence[str], promises: Promises
    ) -> Iterator[str]:
        """Why an outer mask is the whole image, or most images are referred, if so."""
        least, has = least_for_coverage(promises.coverage), Figures.of(calibration[0]).true_area > 0
        for name, cutoff, own in zip(classes, rule.outer_cutoffs, has.T, strict=True):
            if not cutoff:
                cases = len(np.unique(calibration.groups[own]))
                cause = f"needs {least}" if cases < least else "needs more, or a better model"
                yield (
                    f"The outer mask of {name} is the whole image. It has {cases:,} calibration "
                    f"cases (patients, or else images), and a coverage of {promises.coverage:g} "
                    f"{cause}."
                )
        if rule.apply(*calibration[:3]).failed[:, REASONS.index("unsure")].mean() > 0.5:
            yield (
                f"It expects a Dice under {promises.min_dice:g} on most images, so it refers them. "
                "To answer more, export with a lower --min-dice."
            )

    def model_figures(self, test: Cases, rule: Any, classes: Sequence[str]) -> Iterator[str]:
        """Its overlap, its probabilities, its outer masks and its referrals."""
        sample = OutlineSample(test.groups, test.labels, len(classes))
        decided = rule.apply(*test[:3])
        said = outcome_of(test.probabilities, test.labels, decided)

        def line(outcome: Outcome, *metrics: str) -> str:
            texts = ((sample.measures[m].name, _text(sample, [outcome], m)) for m in metrics)
            return "; ".join(f"{name} {base.in_parentheses(text)}" for name, text in texts if text)

        yield f"These count every image, referred or not. {_DICE} Brackets are 95% intervals"
        yield line(said, *_OVERLAP, "nll", "ece", "ged", "aurc") or "Nothing is marked in them"
        for label, name in enumerate(classes):
            yield f"{name}: {line(of_class(said, label), 'dice', *_OUTER) or 'not in these images'}"
        causes = (f"{n:,} {r}" for r, n in zip(REASONS, decided.failed.sum(0), strict=True))
        yield (
            f"{decided.refer.sum():,} of {len(test.labels):,} images are referred. An image can "
            f"have several reasons: {', '.join(causes)}. {line(said, 'dice_if_answered')}"
        ).strip()

    def model_tables(self, found: Recommendation) -> Iterator[Table]:
        """Its figures for each class."""
        evidence, sample = found.evidence, found.evidence.sample("test")
        seeds = evidence.outcomes(found.choice)
        rows = [
            {"class": name, "images": f"{(figures_of(seeds[0]).true_area[:, label] > 0).sum()}"}
            | {
                sample.measures[metric].name: _text(sample, own, metric)
                for own in [[of_class(seed, label) for seed in seeds]]
                for metric in (*_OVERLAP, "ece", *_OUTER)
            }
            for label, name in enumerate(evidence.classes)
        ]
        note = f"On test images. {_DICE} {_PROMISE} Brackets are 95% intervals."
        title = f"{found.choice.unscaled} by class"
        yield Table(f"{evidence.task}-classes", title, pd.DataFrame(rows), note)

    def model_charts(self, found: Recommendation) -> Iterator["Chart"]:
        """Dice against uncertainty, against size, and against the share referred."""
        from uqsweep.orchestrator.report.outline_charts import outline_charts

        return outline_charts(found)

    def task_tables(
        self, evidence: Evidence, floors: list[Floor], rows: pd.DataFrame
    ) -> Iterator[Table]:
        """Overlap, calibration, finding failures, and referral."""
        sample, ranked = evidence.sample("test"), evidence.ranked("dice", evidence.scaled)
        yield base.ranking_table(evidence, floors, ("iou",), "Overlap", _DICE)
        several_readers = not math.isnan(evidence.value(ranked[0], "ged"))
        energy = " The energy distance is 0 where draws vary just as the readers do."
        further = ("ece", *["ged"] * several_readers)
        yield base.loss_table(evidence, further, _PIXELS + energy * several_readers)

        def plain(metric: str) -> cells.Column:
            return lambda candidate: cells.number_text(evidence.value(candidate, metric))

        columns = cells.interval_columns(evidence, "aurc", "dice_after_referral", "referral_gain")
        columns["chosen"] = lambda candidate: ", ".join(
            dict.fromkeys(
                trial.details["aggregation"].replace("_", " ")
                for folds in evidence.records[candidate].seeds.values()
                for trial in folds
            )
        )
        columns |= {f"AURC by {n.replace('_', ' ')}": plain(f"aurc_{n}") for n in AGGREGATIONS}
        yield Table(
            f"{evidence.task}-uncertainty",
            "Finding failures",
            cells.candidate_cells(evidence, ranked, columns, as_exported=True),
            "AURC is 1 less the Dice of the images that are left, as a mean over all shares that "
            "might be referred, so lower is better. Validation images chose how each model turns "
            "its map into one uncertainty.",
        )

        def of_rule(metric: str) -> cells.Column:
            return lambda candidate: _text(sample, evidence.outcomes(candidate), metric)

        shown = (*_OUTER, "referred", "dice_if_answered")
        columns = {sample.measures[metric].name: of_rule(metric) for metric in shown}
        yield Table(
            f"{evidence.task}-referral",
            "Outer masks and referral",
            cells.candidate_cells(evidence, ranked, columns, as_exported=True),
            f"{_PROMISE} Each method's default export refers an image that is blank or unfamiliar, "
            f"or on which it expects a Dice under {Promises.min_dice:g}.",
        )

    def task_charts(
        self, found: Recommendation, floors: list[Floor], results: pd.DataFrame
    ) -> Iterator["Chart"]:
        """The ranking, the costs and any shifts."""
        from uqsweep.orchestrator.report.charts import overview_charts

        return overview_charts(found, floors, results, loss="nll")

    def external_table(self, evidence: Evidence, number: int) -> Table:
        """Overlap, and whether the outer masks keep their promise."""
        note = "Outer masks are calibrated on the main data, and promise nothing here."
        shown = (*_OVERLAP, "nll", "aurc", *_OUTER, "referred")
        return base.plain_external_table(evidence, number, shown, note)

    def subgroup_table(self, found: Recommendation, subgroups: Sequence[Subgroup]) -> Table:
        """Overlap, outer masks and referral."""
        note = f"A subgroup with under {LEAST_CASES} cases is too small to judge. {_PROMISE}"
        return subgroup_table(found, subgroups, (*_OVERLAP, "outer_missed", "referred"), note)

    def gallery(self, evidence: Evidence, table: pd.DataFrame) -> dict[str, pd.DataFrame]:
        """Test images by their Dice. Those that are rightly left empty have nothing to show."""
        marked = table.filter(like="dice:").notna().any(axis=1)
        table = table[marked & (table[MAPS] != b"")].sort_values("dice", kind="stable")
        each = zip(table["dice"], table["uncertainty"], strict=True)
        said = [f"Dice {dice:.2f}, uncertainty {doubt:.3g}" for dice, doubt in each]
        table, middle = table.assign(label="", said=said), max(0, (len(table) - _CASES) // 2)
        return {
            "Best outlines": table[::-1][:_CASES],
            "Typical outlines": table[middle : middle + _CASES],
            "Worst outlines: some may be label errors": table[:_CASES],
        }

    def picture(self, row: dict[str, Any], pixels: np.ndarray | None, classes: int) -> Any:
        """The image, the truth, the prediction, and the two parts of the uncertainty."""
        from uqsweep.orchestrator.report.outline_charts import case_png

        return case_png(pixels, row[MAPS], classes, not np.isnan(row["epistemic"]))


def _text(sample: Sample, seeds: Sequence[Outcome], metric: str) -> str:
    """A metric with its interval, over the seeds for which it is defined."""
    defined = [seed for seed in seeds if not np.isnan(sample.replicates(metric, [seed])[0, 0])]
    return str(sample.interval(metric, defined)) if defined else ""
