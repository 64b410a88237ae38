"""An exported model's card."""

from collections import defaultdict

from uqsweep.orchestrator.comparison.measures import Outcome, Sample
from uqsweep.orchestrator.comparison.pairing import PairedPredictions
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.report.clinical import clinical_figures
from uqsweep.orchestrator.report.formats import markdown_text
from uqsweep.orchestrator.scoring import metrics
from uqsweep.orchestrator.scoring.decisions import conformal_sets, decide, referred, threshold_text
from uqsweep.orchestrator.storage.run_folder import RunFolder
from uqsweep.orchestrator.storage.run_index import TrialResult
from uqsweep.orchestrator.storage.store import Record


def model_card(run: RunFolder, trial: TrialResult, model: Description, record: Record) -> str:
    """The Markdown text of `MODEL_CARD.md`: what the model is, its test metrics and its limits."""
    audit, problem = run.audit(), record.problem
    size = problem["backbone"]["image_size"] if problem.get("backbone") else problem["size"]
    tone = "grey" if problem["channels"] == 1 and not problem.get("encoder") else "colour"
    origin = run.index.backbones.get(trial.id.arch, {})
    limits = [
        "A research model, not a medical device. It has met only the classes above, and may be "
        "confident about anything else.",
        "Its coverage and error rate hold only for images like those it was calibrated on.",
        *model.caveats(),
        *(
            [
                f"It is the model of fold {trial.id.fold} of {run.index.folds}, and the figures "
                "above are from that fold's test images. The report's, over all folds, describe "
                "the method."
            ]
            * bool(trial.id.fold)
        ),
        *(["It holds features of the training images."] if record.embeds_training_data else []),
        *filter(None, [trial.details["notes"]]),
        *(audit.warnings() if audit else []),
    ]
    facts = [
        f"Classes: {', '.join(model.classes)}",
        f"Data: {run.index.shared['the data']}",
        f"Input: any size, resized to {size}×{size}, in {tone}",
        *([f"Backbone: {', '.join(f'{k} {v}' for k, v in origin.items() if v)}"] if origin else []),
        f"Settings: {', '.join(f'{key}={value}' for key, value in record.settings.items())}",
        f"Temperature: {model.temperature:.3f}" if model.temperature else "No temperature scaling",
        f"It {threshold_text(model.threshold, model.classes)}",
    ]
    sections = {
        f"# {markdown_text(str(trial.id))}": facts,
        "## On test images": _test_results(run, trial, model),
        "## Limits": limits,
    }
    return "\n".join(
        "\n".join([heading, "", *(f"- {markdown_text(line)}" for line in lines), ""])
        for heading, lines in sections.items()
    )


def _test_results(run: RunFolder, trial: TrialResult, model: Description) -> list[str]:
    paired = PairedPredictions(run, trial)
    probabilities, labels = test = paired.read(trial).in_split("test")
    sample = Sample(paired.images_in("test")["group"].to_numpy(), labels, len(model.classes))
    decisions, correct = decide(probabilities, model.threshold), test.hits(model.threshold)
    kept = ~referred(test.confidence(model.threshold), model.referral_threshold)
    # Its own decisions stand in for the most probable class, so that the accuracy is theirs too.
    said = [Outcome(probabilities, labels, decisions, decisions, ~kept)]
    scores = metrics.probability_metrics(probabilities, labels)
    scores |= metrics.set_metrics(conformal_sets(probabilities, model.conformal_cutoffs), labels)
    by_class = defaultdict(list)
    for name, figure, value, count in clinical_figures(sample, said, model.classes):
        by_class[name].append(f"{figure} {_plain(value)}" + f", {count}" * (" of " in count))
    lines = [
        "Accuracy {:.3f} (95% interval {:.3f} to {:.3f})".format(*sample.interval("accuracy", said))
        + f" on {len(labels):,} images; NLL {scores['nll']:.3f}; ECE {scores['ece']:.3f}",
        f"Balanced accuracy {_plain(str(sample.interval('balanced_accuracy', said)))}",
        *(f"{name}: {'; '.join(figures)}" for name, figures in by_class.items()),
        f"Conformal sets aim at {model.coverage:.0%}{' in each class' if model.per_class else ''}: "
        f"they covered {scores['coverage']:.1%}, with "
        f"{scores['set_size']:.2f} classes on average",
    ]
    if model.referral_threshold is not None:
        lines.append(
            f"Referral below a confidence of {model.referral_threshold:.3f} aims at "
            f"{model.target_error:.1%} errors: it referred {1 - kept.mean():.1%}, and left "
            f"{metrics.mean(~correct[kept]):.1%} errors"
        )
    return lines


def _plain(interval: str) -> str:
    """An interval without brackets, which Markdown would need escaped."""
    return interval.replace("[", "(").replace(", ", " to ").replace("]", ")")
