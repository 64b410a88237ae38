"""An exported model's card."""

import numpy as np

from uqsweep.orchestrator.comparison.statistics import Bootstrap, Estimate, proportion_interval
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.report.formats import markdown_text
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.predicted import Predicted
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult
from uqsweep.orchestrator.storage.store import Record


def model_card(run: RunFolder, trial: TrialResult, model: Description, record: Record) -> str:
    audit, size = run.audit(), record.problem["size"]
    tone = "grey" if record.problem["channels"] == 1 else "colour"
    limits = [
        "A research model, not a medical device. It has met only the classes above, and may be "
        "confident about anything else.",
        "Its coverage and error rate hold only for images like those it was calibrated on.",
        *model.caveats(),
        *(["It holds features of the training images."] if record.embeds_training_data else []),
        *filter(None, [trial.details["notes"]]),
        *(audit.warnings() if audit else []),
    ]
    facts = [
        f"Classes: {', '.join(model.classes)}",
        f"Data: {run.index.shared['the data']}",
        f"Input: any size, resized to {size}×{size}, in {tone}",
        f"Settings: {', '.join(f'{key}={value}' for key, value in record.settings.items())}",
        f"Temperature: {model.temperature:.3f}" if model.temperature else "No temperature scaling",
    ]
    sections = {
        f"# {markdown_text(str(trial.id))}": facts,
        "## On test images": _test_figures(run, trial, model),
        "## Limits": limits,
    }
    return "\n".join(
        "\n".join([heading, "", *(f"- {markdown_text(line)}" for line in lines), ""])
        for heading, lines in sections.items()
    )


def _test_figures(run: RunFolder, trial: TrialResult, model: Description) -> list[str]:
    table, groups = run.predictions(trial), run.groups().query("test_set == 'test'")
    probabilities, labels = Predicted.read(run, trial).in_split("test")
    images = table.loc[table["split"] == "test", "image"]
    bootstrap = Bootstrap(groups.set_index("image")["group"][images].to_numpy())
    correct = metrics.decide(probabilities, 0.5 if model.task == "binary" else None) == labels
    accuracy = Estimate.of(bootstrap.mean(correct)[None], bootstrap.groups)
    scores = metrics.probability_metrics(probabilities, labels)
    sets = probabilities >= np.array(model.conformal_cutoffs)
    figures = [
        "Accuracy {:.3f} (95% interval {:.3f} to {:.3f})".format(
            accuracy.value, *proportion_interval(accuracy)
        )
        + f" on {len(labels):,} images; NLL {scores['nll']:.3f}; ECE {scores['ece']:.3f}",
        f"Conformal sets aim at {model.coverage:.0%}{' in each class' if model.per_class else ''}: "
        f"they covered {sets[np.arange(len(labels)), labels].mean():.1%}, with "
        f"{sets.sum(1).mean():.2f} classes on average",
    ]
    if model.referral_threshold is not None:
        kept = probabilities.max(1) >= model.referral_threshold
        figures.append(
            f"Referral below a confidence of {model.referral_threshold:.3f} aims at "
            f"{model.target_error:.1%} errors: it referred {1 - kept.mean():.1%}, and left "
            f"{metrics.mean(~correct[kept]):.1%} errors"
        )
    return figures
