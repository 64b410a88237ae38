"""Predict with an exported model. Loading one runs no code from it."""

import re
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from uqsweep.data.decoding.pixel_cache import decode_all
from uqsweep.data.errors import InputError, listed
from uqsweep.data.reading.unlabelled import list_unlabelled
from uqsweep.methods.classical.projection import projected
from uqsweep.methods.core.averaging import predict
from uqsweep.methods.core.plugins import method_version
from uqsweep.methods.core.registry import method_classes
from uqsweep.methods.core.state import State
from uqsweep.methods.networks.images import EncodedImages, Images
from uqsweep.orchestrator.export.description import Description
from uqsweep.orchestrator.scoring.decisions import (
    confidence_in_decision,
    conformal_sets,
    decide,
    referred,
)
from uqsweep.orchestrator.scoring.results import prediction_table
from uqsweep.orchestrator.storage.store import Store
from uqsweep.orchestrator.worker.encoding import encode_new
from uqsweep.orchestrator.worker.execution import draw_seed, load_state


def predict_images(folder: Path, paths: Sequence[Path], skip_unreadable: bool) -> pd.DataFrame:
    """A row for each image under `paths`, from the exported model in `folder`.

    Unreadable images are refused, or with `skip_unreadable` listed in `attrs["skipped"]`. Masks
    and other files that are not predicted are in `attrs["set_aside"]`.
    """
    model, store = Description.read(folder), Store(str(folder / "store"))
    try:
        _check_fit(store, model.fit)
    except (OSError, ValueError):
        raise InputError(f"{folder} is incomplete or damaged. Copy or export it again.") from None
    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    state = load_state(store, model.fit, device)
    listing = list_unlabelled(paths)
    found_names = [entry.image for entry in listing.entries]
    size, unreadable = state.problem.image_size, list(listing.unusable)
    if not found_names:
        raise InputError(
            "Found no images. Pass image files, or folders that hold some." + listed(unreadable)
        )
    names: list[str] = []
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        pixels = np.memmap(
            Path(scratch, "pixels"), np.uint8, "w+", shape=(len(found_names), size, size, 3)
        )
        for name, result in zip(found_names, decode_all(listing, size, model.decoder), strict=True):
            if isinstance(result, str):
                unreadable.append(f"{name}: {result}")
            else:
                pixels[len(names)] = result.pixels
                names.append(name)
        if not names or (unreadable and not skip_unreadable):
            raise InputError(
                "Repair or remove these images, or go on without them with --skip-unreadable:"
                + listed(unreadable, 200)
            )
        images = _model_input(store, model.fit, state, pixels[: len(names)], Path(scratch))
        found = predict(state, images, draw_seed(model.fit))
    unlabelled = pd.DataFrame({"image": names, "label": "", "split": ""})
    table = prediction_table(
        unlabelled,
        model.classes,
        found.probabilities,
        found.aleatoric,
        found.draws,
        model.temperature,
    )
    table = _with_decisions(table, model)
    table.attrs["skipped"] = unreadable
    table.attrs["set_aside"] = listing.set_aside
    return table


def _model_input(store: Store, key: str, state: State, pixels: np.ndarray, scratch: Path) -> Images:
    """The images as the fit takes them: as they are, or through its encoder and projection."""
    rows, encoder = np.arange(len(pixels)), state.problem.encoder
    if encoder is None:
        return Images(pixels, rows, rows, state.problem.channels, state.device)
    images = Images(pixels, rows, rows, 3, state.device)
    features = encode_new(encoder, store, images, scratch / "features.npy")
    images = EncodedImages(features, rows, rows, 0, state.device)
    projection = store.record(key).projection
    return projected(load_state(store, projection, state.device), images) if projection else images


def _with_decisions(table: pd.DataFrame, model: Description) -> pd.DataFrame:
    classes, columns = np.array(model.classes), [f"p:{name}" for name in model.classes]
    probabilities = table[columns].to_numpy()
    sets = conformal_sets(probabilities, model.conformal_cutoffs)
    table = table.assign(
        prediction=classes[decide(probabilities, model.threshold)],
        conformal_set=["|".join(classes[included]) for included in sets],
        refer=referred(
            confidence_in_decision(probabilities, model.threshold), model.referral_threshold
        ),
    )
    return table[
        ["image", "prediction", *columns, "conformal_set", "aleatoric", "epistemic", "refer"]
    ]


def _check_fit(store: Store, key: str) -> None:
    record = store.record(key)
    for file in filter(None, [*record.files.values(), record.encoder_file]):
        if ".." in re.split(r"[\\/]", file) or not store.exists(file):
            raise ValueError(file)
    method = method_classes().get(record.method)
    if method is None or method_version(method) != record.version:
        raise InputError(
            f"This model needs the plugin that defines {record.method}, exactly as it was when the "
            "model was fitted. Install it, or pass its file with --plugin."
        )
    for parent in record.needs:
        _check_fit(store, parent)
